"""The host's end of a connection to a process in the sandbox."""

import asyncio
import itertools
import socket
from collections import deque
from collections.abc import Sequence
from os import dup

from forkpoint.sandbox.inside import wire
from forkpoint.sandbox.inside.wire import Message

# Shared by all channels, since a branch answers a request that was sent to its parent.
_identities = itertools.count(1)


class Gone(Exception):
    """The process at the other end has ended."""


class Refused(Exception):
    """The process at the other end could not do what was asked."""

    def __init__(self, reply: Message) -> None:
        self.reason = str(reply["failed"])[:1000]
        super().__init__(f"{self.reason}: {reply['path']!s:.1000}" if reply.get("path") else self.reason)
        self.errno = reply["errno"] if isinstance(reply.get("errno"), int) else None


class Reply:
    """Descriptors that nobody takes are closed with it."""

    def __init__(self, message: Message, descriptors: list[int]) -> None:
        self.message = message
        self._descriptors = descriptors

    def take(self, count: int) -> list[int]:
        if "failed" in self.message:
            raise Refused(self.message)
        if len(self._descriptors) != count:
            raise Refused({"failed": "a reply lacked its descriptors; the host may have too many open files"})
        taken, self._descriptors = self._descriptors, []
        return taken

    def __del__(self) -> None:
        wire.close_all(self._descriptors)


def new_identity() -> int:
    return next(_identities)


class Channel:
    """Matches replies to requests by id. A process's first message, its greeting, has none."""

    def __init__(self) -> None:
        self._socket, self._far = wire.pair()
        self._socket.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[int | None, asyncio.Future[Reply | None]] = {}
        self._unsent: deque[tuple[Message, list[int]]] = deque()
        self.closed = False
        self._greeting = self.expect(None)
        self._loop.add_reader(self._socket, self.read)

    @property
    def far_end(self) -> int:
        return self._far.fileno()

    async def greeting(self, *, descriptors: int = 0) -> list[int]:
        """Call this once the far end has been handed over. The caller closes what it returns."""
        self._far.close()
        try:
            return await _descriptors_of(self._greeting, descriptors)
        except BaseException:
            self.close()
            raise

    def expect(self, identity: int | None) -> asyncio.Future[Reply | None]:
        """A future for a reply, or for None if the process ends first."""
        future: asyncio.Future[Reply | None] = self._loop.create_future()
        if self.closed:
            future.set_result(None)
        else:
            self._waiting[identity] = future
        return future

    async def ask(self, do: str, *descriptors: int, returning: int = 0, **fields: object) -> list[int]:
        """Returns as many descriptors as `returning` says, for the caller to close."""
        identity = new_identity()
        future = self.expect(identity)
        self.send({"do": do, "id": identity, **fields}, descriptors)
        return await _descriptors_of(future, returning)

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        """The caller may close the descriptors at once."""
        if self.closed:
            return
        if self._unsent or not self._try_sending(message, descriptors):
            self._unsent.append((message, [dup(descriptor) for descriptor in descriptors]))
            self._loop.add_writer(self._socket, self._flush)

    def _try_sending(self, message: Message, descriptors: Sequence[int]) -> bool:
        try:
            wire.send(self._socket, message, descriptors)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass  # Reading finds the end, after any last words.
        return True

    def _flush(self) -> None:
        while self._unsent and self._try_sending(*self._unsent[0]):
            wire.close_all(self._unsent.popleft()[1])
        if not self._unsent:
            self._loop.remove_writer(self._socket)

    def read(self) -> None:
        try:
            message, descriptors = wire.receive(self._socket, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except (EOFError, OSError):
            self.close()
            return
        identity = message.get("id")
        future = self._waiting.pop(identity, None) if isinstance(identity, int | None) else None
        reply = Reply(message, descriptors)
        if future and not future.done():
            future.set_result(reply)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        # Closing alone would go unnoticed if the host has forked, as multiprocessing does.
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._far.close()
        for _, descriptors in self._unsent:
            wire.close_all(descriptors)
        for future in self._waiting.values():
            if not future.done():
                future.set_result(None)
        self._waiting.clear()


async def _descriptors_of(future: asyncio.Future[Reply | None], count: int) -> list[int]:
    reply = await future
    if reply is None:
        raise Gone
    return reply.take(count)
