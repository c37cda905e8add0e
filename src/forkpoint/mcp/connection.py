"""One MCP server, kept apart so that its failures are only its own."""

import asyncio
import contextlib
import logging
import re
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client import Transport
from mcp.client.oauth import Challenge, OAuthError, UserAuth, authorize_in_browser
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from forkpoint.driver.dispatcher import describe_exception
from forkpoint.mcp.config import ServerConfig
from forkpoint.mcp.mending import answer_for, mender
from forkpoint.mcp.signing_in import auth_for, explain
from forkpoint.tools.tool import CallFailed
from forkpoint.values import MAX_VALUE_CHARS

# Shorter than the half minute for which clients wait, in turn, for `forkpoint mcp`.
START_SECONDS = 25.0
_MAX_TOOLS = 10_000
_ANY_HTTP_ERROR = "Server returned an error response"
"""All that the SDK says of an HTTP error."""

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
        self._lost = False
        self._calls = 0
        self._http_error = 0
        self._seconds_to_start = config.timeout or START_SECONDS
        self._deadline = asyncio.timeout(self._seconds_to_start)
        self.task = asyncio.create_task(self._hold())

    @property
    def ended(self) -> bool:
        return self._stop.is_set() or self._lost

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise CallFailed(f"The MCP server {self._config.name!r} is not available: {self._problem}.")
        return self._client

    async def call(self, tool: str, arguments: dict[str, Any], key: str) -> types.CallToolResult:
        server = f"The MCP server {self._config.name!r}"
        self._calls += 1
        try:
            client = await self.client()
            return await client.call_tool(tool, arguments, meta=cast(Any, {"forkpoint/idempotencyKey": key}))
        except SessionNotFoundError:
            self._lose()
            raise
        except OAuthError as error:
            raise CallFailed(f"{server} did not take the call: {self._reason(error)}.") from error
        except ConnectionClosedError as error:
            # Over HTTP each call has a connection of its own, and the others may be well.
            if self._config.transport != "http":
                self._lose()
            if isinstance(error.__cause__, httpx2.ConnectError):
                raise CallFailed(f"{server} cannot be reached: {self._reason(error.__cause__)}.") from error
            raise CallFailed(
                f"{server} went away ({self._reason(error)}). "
                "The call may have taken effect. The next call will connect again.",
                unsure=True,
            ) from error
        except MCPError as error:
            if str(error) != _ANY_HTTP_ERROR:
                raise
            raise CallFailed(f"{server} failed: {self._reason(error)}.") from error
        finally:
            self._calls -= 1
            self._end_if_lost()

    def end(self) -> None:
        if not self._settled.is_set() and not self._stop.is_set():
            self.task.cancel()
        self._stop.set()

    async def _hold(self) -> None:
        seconds = self._seconds_to_start
        try:
            async with self._deadline as deadline, self._connect() as client:
                self.tools = await _all_tools(client)
                deadline.reschedule(None)
                self._client = client
                self._settled.set()
                await self._stop.wait()
        except TimeoutError:
            self._problem = f'it did not answer within {seconds:g} s. If it is just slow, set its "timeout"'
        except Exception as error:
            self._problem = self._reason(error)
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
        # Off a terminal there is nobody to sign in, and waiting would only hold up a service's start.
        auth = auth_for(config, self._sign_in if sys.stderr and sys.stderr.isatty() else None)
        if config.transport == "stdio":
            process = StdioServerParameters(
                command=config.command,
                args=config.args,
                env=config.env | config.lineage,
                cwd=config.workspace / config.cwd,
            )
            transport = stdio_client(process, errlog=sys.__stderr__ or sys.stderr)
        elif config.transport == "sse":
            transport = sse_client(
                config.url, config.headers, auth=auth, max_sse_event_size=2 * MAX_VALUE_CHARS
            )
        else:
            # Calls have their own timeout, and the number at once is limited by the run.
            http = httpx2.AsyncClient(
                headers=config.headers,
                auth=auth,
                timeout=httpx2.Timeout(None),
                limits=httpx2.Limits(max_connections=None),
                event_hooks={"response": [self._inspect]},
            )
            transport = streamable_http_client(
                config.url,
                http_client=await stack.enter_async_context(http),
                max_sse_event_size=2 * MAX_VALUE_CHARS,
                keep_open_on_network_error=True,
            )
        # A result that strays from its schema is still the result of a call that has taken effect.
        return await stack.enter_async_context(
            Client(
                _watched(transport, self._lose),
                mode=mode,
                cache=None,
                validate_tool_results=False,
                middleware=[mender(config.name)],
            )
        )

    async def _sign_in(self, auth: UserAuth, challenge: Challenge | None) -> None:
        """The time that a person takes does not count against the server's start."""
        if not self._settled.is_set():
            self._deadline.reschedule(None)
        await authorize_in_browser(auth, challenge)
        if not self._settled.is_set():
            self._deadline.reschedule(asyncio.get_running_loop().time() + self._seconds_to_start)

    def _lose(self) -> None:
        self._lost = self._client is not None  # before that, `_connect` may yet try again
        self._end_if_lost()

    def _end_if_lost(self) -> None:
        """Not under calls in flight, each of which has yet to learn whether the server saw it."""
        if self._lost and not self._calls:
            self.end()

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.request.method != "POST" or not response.is_error:
            return
        self._http_error = response.status_code
        # Many servers, the reference one among them, answer 400 for a lost session, where 404 is specified.
        in_session = response.status_code == 400 and "mcp-session-id" in response.request.headers
        if in_session and re.search(rb"(?i)session|not initialized", await response.aread()):
            response.status_code = 404

    def _reason(self, error: BaseException) -> str:
        cause = _leaf(error)
        if isinstance(cause, OAuthError):
            return explain(self._config, cause)
        status = self._http_error if str(cause) == _ANY_HTTP_ERROR else 0
        if isinstance(cause, httpx2.HTTPStatusError):  # its text has the URL, which may hold a key
            status = cause.response.status_code
        if status:
            advice = '. Check the token in its "headers"' if status in (401, 403) else ""
            return f"it answered HTTP {status}{advice}"
        if isinstance(cause, OSError) and cause.filename:
            return f"{cause.filename}: {cause.strerror}"
        return " ".join(describe_exception(cause).split())[:300].rstrip(".")


class Connection:
    """Connects when it is first needed, and again on the next call after the server has gone."""

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self._sessions: list[_Session] = []
        self._closed = False

    async def list_tools(self) -> list[types.Tool] | None:
        """None, after a warning, if the server cannot be reached."""
        if self.config.problem:
            _log.warning("%s Its tools are left out.", self.config.problem)
            return None
        session = self._current()
        try:
            await session.client()
        except CallFailed as error:
            _log.warning("%s Its tools are left out.", error)
            return None
        return session.tools

    async def call(self, tool: str, arguments: dict[str, Any], key: str) -> types.CallToolResult:
        try:
            return await self._current().call(tool, arguments, key)
        except SessionNotFoundError:  # the server has restarted, and refused the call unseen
            return await self._current().call(tool, arguments, key)

    async def close(self) -> None:
        self._closed = True
        for session in self._sessions:
            session.end()
        if self._sessions:
            await asyncio.wait([session.task for session in self._sessions])

    def _current(self) -> _Session:
        if self._closed:
            raise CallFailed(f"The MCP server {self.config.name!r} was closed when its `async with` ended.")
        if not self._sessions or self._sessions[-1].ended:
            self._sessions = [*(old for old in self._sessions if not old.task.done()), _Session(self.config)]
        return self._sessions[-1]


@contextlib.asynccontextmanager
async def _watched(transport: Transport, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK tells nobody of a server that goes away between calls, so the next would fail needlessly."""
    sender, relayed = anyio.create_memory_object_stream[Any]()

    async def relay() -> None:
        with sender, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in reader:
                await sender.send(answer_for(message))
        on_end()

    async with transport as (reader, writer), relayed, anyio.create_task_group() as tasks:
        tasks.start_soon(relay)
        yield relayed, writer
        tasks.cancel_scope.cancel()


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
