"""An MCP server's tools as tools for scripts."""

import asyncio
import contextlib
import functools
import json
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from mcp import types

from forkpoint import values
from forkpoint.checks import check_number
from forkpoint.errors import UsageError
from forkpoint.mcp.config import Config, ServerConfig, read_servers
from forkpoint.mcp.connection import Connection
from forkpoint.tools.catalog import with_search
from forkpoint.tools.described import SchemaParameters
from forkpoint.tools.functions import as_tool
from forkpoint.tools.mcp_results import REST, value_of
from forkpoint.tools.options import Options, make_tool
from forkpoint.tools.patterns import gated, matches, reading, require_matches
from forkpoint.tools.tool import Attempt, BadArguments, Tool


@contextlib.asynccontextmanager
async def mcp_tools(
    *configs: Config,
    tools: Iterable[Callable[..., Any] | Tool] = (),
    approval: Iterable[str] = (),
    read_only: Iterable[str] = (),
    timeout: float = 120,
) -> AsyncIterator[list[Tool]]:
    """Starts MCP servers, and yields their tools and a `search_tools` to pass as `tools=`.

    A server that does not start, or whose entry has a mistake, is logged as a warning and left out.

    Args:
        configs: Each the path of an `mcpServers` file, or its content as a mapping.
        tools: Your own tools, to be included in the list and in the search.
        approval: Patterns such as `"github.create_*"`. Calls to tools that match wait for a person.
        read_only: Patterns for tools that have no effect, besides those whose server says so.
        timeout: Seconds after which a call fails, for servers that do not set their own.
    """
    for option, given in (("approval", approval), ("read_only", read_only)):
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise UsageError(f"{option} takes a list of patterns, as in {option}=[{given!r}].")
    check_number("timeout", timeout, 0.001, whole=False)
    asking, readers = list(approval), list(read_only)
    found = [gated(reading(as_tool(each), readers), asking) for each in tools]
    connections = [Connection(server) for server in _servers(configs)]
    try:
        listings = await asyncio.gather(*(connection.list_tools() for connection in connections))
        absent = []
        for connection, listing in zip(connections, listings, strict=True):
            if listing is None:
                absent.append(connection.config.name)
            for listed in filter(functools.partial(_is_wanted, connection.config), listing or ()):
                found.append(_tool(connection, listed, connection.config.timeout or timeout, asking, readers))
        for what, patterns in (("approval", asking), ("read-only", readers)):
            require_matches(found, [pattern for pattern in patterns if not _may_mean(pattern, absent)], what)
        yield with_search(found)
    finally:
        await asyncio.gather(*(connection.close() for connection in connections))


def _servers(configs: Sequence[Config]) -> list[ServerConfig]:
    servers: dict[str, ServerConfig] = {}
    for server in (server for config in configs for server in read_servers(config)):
        if servers.setdefault(server.name, server) != server:
            raise UsageError(f"Two MCP files each have a server named {server.name!r}. Rename one of them.")
    if servers and all(server.problem for server in servers.values()):
        raise UsageError(" ".join(server.problem for server in servers.values()))
    return list(servers.values())


def _is_wanted(config: ServerConfig, listed: types.Tool) -> bool:
    if listed.execution and listed.execution.task_support == "required":  # every plain call would fail
        return False
    page = (listed.meta or {}).get("ui")  # a tool may be meant only for the buttons of its server's own page
    if isinstance(page, dict) and isinstance(users := page.get("visibility"), list) and "model" not in users:
        return False
    included = config.included is None or listed.name in config.included
    return included and listed.name not in config.excluded and listed.name.isprintable()


def _may_mean(pattern: str, servers: list[str]) -> bool:
    """Whether a pattern might have matched a tool of one of these servers, had it started."""
    prefixes = [pattern[:end] for end in range(1, len(pattern) + 1)]
    return any(matches(name, prefix) for name in servers for prefix in prefixes)


class _Parameters(SchemaParameters):
    def own_names(self, args: dict[str, Any]) -> dict[str, Any]:
        theirs, ours = self.split(args)
        return super().own_names(theirs) | ours

    def split(self, args: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The server's arguments, and the one that asks for every block of the result."""
        if args.get(REST) is not True or REST in self.known():
            return args, {}
        return {name: value for name, value in args.items() if name != REST}, {REST: True}

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        args, ours = self.split(args)
        plain = values.to_json(args)
        text = json.dumps(plain, ensure_ascii=False)
        if values.well_formed(text) != text:
            raise BadArguments("they hold half of a surrogate pair, which MCP cannot carry")
        return super().check(plain) | ours


def _tool(
    connection: Connection, listed: types.Tool, timeout: float, asking: list[str], readers: list[str]
) -> Tool:
    async def invoke(arguments: dict[str, Any], attempt: Attempt) -> Any:
        theirs, ours = parameters.split(arguments)
        return value_of(await connection.call(listed.name, theirs, attempt.key), whole=bool(ours))

    name, hints = f"{connection.config.name}.{listed.name}", listed.annotations or types.ToolAnnotations()
    read_only = bool(hints.read_only_hint) or any(matches(name, pattern) for pattern in readers)
    options = Options(
        approval=any(matches(name, pattern) for pattern in asking),
        once=not (read_only or hints.idempotent_hint),  # with or without approval
        timeout=timeout,
        read_only=read_only,
    )
    parameters = _Parameters(listed.input_schema, listed.output_schema)
    return make_tool(name, listed.description or listed.title or "", parameters, invoke, options)
