"""Receives the calls that programs in one sandbox make. `inside.clients` describes the protocol."""

import asyncio
import contextlib
import json
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

_LARGEST_REQUEST = 64 * 1024 * 1024
_TOKEN_BYTES = 16
# Each connection costs the host a descriptor. Any more wait their turn in the kernel's queue.
_MOST_CONNECTIONS = 256
_SECONDS_TO_SEND = 30


class Request(NamedTuple):
    key: str
    tool: str
    arguments: str


class Answer(NamedTuple):
    form: Literal["text", "json", "error"]
    body: str

    @classmethod
    def of(cls, value: object) -> "Answer":
        if isinstance(value, str):
            return cls("text", value)
        return cls("json", json.dumps(value, ensure_ascii=False))


Handler = Callable[[Request], Awaitable[Answer]]

NOBODY_LISTENS = Answer(
    "error",
    "Tools can be called only while the command or script that started this process is running. "
    "Wait for background work before you finish.",
)


class Gateway:
    """A token ties each call to the command or script that made it, and keeps out the host's other users."""

    def __init__(self, listener: int) -> None:
        self._listener = socket.socket(fileno=listener)
        self._listener.setblocking(False)
        self._port = self._listener.getsockname()[1]
        self._handlers: dict[bytes, Handler] = {}
        self._connections: dict[asyncio.Task[None], socket.socket] = {}
        self._loop = asyncio.get_running_loop()
        self._closed = False
        self._listen()

    def open_address(self, handler: Handler) -> str:
        token = secrets.token_hex(_TOKEN_BYTES)
        self._handlers[token.encode()] = handler
        return f"{self._port}:{token}"

    def close_address(self, address: str) -> None:
        self._handlers.pop(address.partition(":")[2].encode(), None)

    def _listen(self) -> None:
        if not self._closed:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        if len(self._connections) >= _MOST_CONNECTIONS:
            self._loop.remove_reader(self._listener)
            return
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # The host is out of descriptors for now.
            self._loop.remove_reader(self._listener)
            self._loop.call_later(0.05, self._listen)
            return
        connection.setblocking(False)
        task = self._loop.create_task(self._serve(connection))
        self._connections[task] = connection
        task.add_done_callback(self._hang_up)

    def _hang_up(self, task: asyncio.Task[None]) -> None:
        self._connections.pop(task).close()
        if len(self._connections) == _MOST_CONNECTIONS - 1:
            self._listen()

    async def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            answer = await self._answer(connection)
            body = answer.body.encode(errors="replace")
            await self._loop.sock_sendall(connection, f"{answer.form} {len(body)}\n".encode() + body)

    async def _answer(self, connection: socket.socket) -> Answer:
        received, size, fields = bytearray(), 0, 0
        async with asyncio.timeout(_SECONDS_TO_SEND):
            while fields < 5:
                chunk = await self._loop.sock_recv(connection, 256 * 1024)
                if not chunk:
                    raise ConnectionError
                size, fields = size + len(chunk), fields + chunk.count(0)
                # The rest of a refused request is read and dropped, or its sender would miss the reason.
                known = len(received) <= 2 * _TOKEN_BYTES or self._handler(received)
                if known and size <= _LARGEST_REQUEST:
                    received += chunk
        handler = self._handler(received)
        if not handler:
            return NOBODY_LISTENS
        if size > _LARGEST_REQUEST:
            return Answer("error", "A call's input is limited to 64 MiB. Send less at a time.")
        try:
            _, key, kind, name, body, *_ = received.decode().split("\0")
        except UnicodeDecodeError:
            return Answer("error", "A call's input must be UTF-8. Encode binary data, as base64 for example.")
        if kind == "agent":
            name, body = "task", json.dumps({"description": body, "subagent_type": name})
        return await handler(Request(key, name, body))

    def _handler(self, request: bytearray) -> Handler | None:
        return self._handlers.get(bytes(request[: 2 * _TOKEN_BYTES]))

    async def close(self) -> None:
        self._closed = True
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)
