"""One MCP server, kept apart so that its failures are only its own."""

import asyncio
import contextlib
import logging
import sys
from collections.abc import AsyncIterator
from typing import Any, cast

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from forkpoint.driver.dispatcher import describe_exception
from forkpoint.driver.tools import CallFailed
from forkpoint.mcp.config import ServerConfig
from forkpoint.values import MAX_VALUE_CHARS

# Shorter than the half minute for which clients wait, in turn, for `forkpoint mcp`.
START_SECONDS = 25.0
_MAX_TOOLS = 10_000

_log = logging.getLogger("forkpoint.mcp")


class _Session:
    """The SDK's task groups cancel the task that entered them when a transport fails, so it is our own."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._stop = asyncio.Event()
        self.tools: list[types.Tool] = []
        self._client: Client | None = None
        self._problem = "it was closed"
        self._settled = asyncio.Event()
        self.task = asyncio.create_task(self._hold())

    @property
    def ended(self) -> bool:
        return self._stop.is_set()

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise CallFailed(f"The MCP server {self._config.name!r} is not available: {self._problem}.")
        return self._client

    def end(self) -> None:
        if not self._settled.is_set() and not self.ended:
            self.task.cancel()
        self._stop.set()

    async def _hold(self) -> None:
        seconds = self._config.timeout or START_SECONDS
        try:
            async with asyncio.timeout(seconds) as deadline, self._connect() as client:
                self.tools = await _all_tools(client)
                deadline.reschedule(None)
                self._client = client
                self._settled.set()
                await self._stop.wait()
        except TimeoutError:
            self._problem = f'it did not answer within {seconds:g} s. If it is just slow, set its "timeout"'
        except Exception as error:
            self._problem = _reason(error)
        finally:
            self._client = None
            self._stop.set()
            self._settled.set()

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        async with contextlib.AsyncExitStack() as stack:
            try:
                client = await self._enter(stack, "auto")
            except Exception as error:
                # Some older servers exit when their first request is not `initialize`.
                if self._config.transport != "stdio" or not isinstance(_leaf(error), ConnectionClosedError):
                    raise
                client = await self._enter(stack, "legacy")
            yield client

    async def _enter(self, stack: contextlib.AsyncExitStack, mode: str) -> Client:
        config = self._config
        if config.transport == "stdio":
            process = StdioServerParameters(
                command=config.command, args=config.args, env=config.env, cwd=config.cwd
            )
            transport = stdio_client(process, errlog=sys.__stderr__ or sys.stderr)
        elif config.transport == "sse":
            transport = sse_client(config.url, config.headers, max_sse_event_size=2 * MAX_VALUE_CHARS)
        else:
            # Calls have their own timeout, and the number at once is limited by the run.
            http = httpx2.AsyncClient(
                headers=config.headers,
                timeout=httpx2.Timeout(None),
                limits=httpx2.Limits(max_connections=None),
            )
            transport = streamable_http_client(
                config.url,
                http_client=await stack.enter_async_context(http),
                max_sse_event_size=2 * MAX_VALUE_CHARS,
                keep_open_on_network_error=True,
            )
        # A result that strays from its schema is still the result of a call that has taken effect.
        return await stack.enter_async_context(
            Client(transport, mode=mode, cache=None, validate_tool_results=False)
        )


class Connection:
    """Connects when it is first needed, and again on the next call after the server has gone."""

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self._sessions: list[_Session] = []
        self._closed = False

    async def list_tools(self) -> list[types.Tool] | None:
        """None, after a warning, if the server cannot be reached."""
        session = self._current()
        try:
            await session.client()
        except CallFailed as error:
            _log.warning("%s Its tools are left out.", error)
            return None
        return session.tools

    async def call(self, tool: str, arguments: dict[str, Any], key: str) -> types.CallToolResult:
        try:
            return await self._call(tool, arguments, key)
        except SessionNotFoundError:  # the server has restarted, and refused the call unseen
            return await self._call(tool, arguments, key)

    async def close(self) -> None:
        self._closed = True
        for session in self._sessions:
            session.end()
        if self._sessions:
            await asyncio.wait([session.task for session in self._sessions])

    async def _call(self, tool: str, arguments: dict[str, Any], key: str) -> types.CallToolResult:
        session = self._current()
        client = await session.client()
        try:
            return await client.call_tool(tool, arguments, meta=cast(Any, {"forkpoint/idempotencyKey": key}))
        except SessionNotFoundError:
            session.end()
            raise
        except ConnectionClosedError as error:
            # Over HTTP each call has a connection of its own, and the others may be well.
            if self.config.transport != "http":
                session.end()
            raise CallFailed(
                f"The MCP server {self.config.name!r} went away ({_reason(error)}). "
                "The call may have taken effect. The next call will connect again."
            ) from error

    def _current(self) -> _Session:
        if self._closed:
            raise CallFailed(f"The MCP server {self.config.name!r} was closed when its `async with` ended.")
        if not self._sessions or self._sessions[-1].ended:
            self._sessions = [*(old for old in self._sessions if not old.task.done()), _Session(self.config)]
        return self._sessions[-1]


async def _all_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, types.Tool] = {}
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:  # a list ends with no cursor, or by going round again
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > _MAX_TOOLS:
            raise CallFailed(f"it lists more than {_MAX_TOOLS:,} tools")
        cursor = page.next_cursor or None
    return list(tools.values())


def _leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _reason(error: BaseException) -> str:
    cause = _leaf(error)
    if isinstance(cause, httpx2.HTTPStatusError):  # its text has the URL, which may hold a key
        return f"it answered HTTP {cause.response.status_code}"
    if isinstance(cause, OSError) and cause.filename:
        return f"{cause.filename}: {cause.strerror}"
    return " ".join(describe_exception(cause).split())[:300].rstrip(".")
