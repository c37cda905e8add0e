"""An MCP server's tools as tools for scripts."""

import asyncio
import contextlib
import dataclasses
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
from forkpoint.tools.functions import as_tool
from forkpoint.tools.patterns import gated, matches, require_matches
from forkpoint.tools.tool import Attempt, BadArguments, CallFailed, Tool, schema_validator


@contextlib.asynccontextmanager
async def mcp_tools(
    *configs: Config,
    tools: Iterable[Callable[..., Any] | Tool] = (),
    approval: Iterable[str] = (),
    timeout: float = 120,
) -> AsyncIterator[list[Tool]]:
    """Starts MCP servers, and yields their tools and a `search_tools` to pass as `tools=`.

    A server that does not start is logged as a warning and left out.

    Args:
        configs: Each the path of an `mcpServers` file, or its content as a mapping.
        tools: Your own tools, to be included in the list and in the search.
        approval: Patterns such as `"github.create_*"`. Calls to tools that match wait for a person.
        timeout: Seconds after which a call fails, for servers that do not set their own.
    """
    if isinstance(approval, str):
        raise UsageError(f"approval takes a list of patterns, as in approval=[{approval!r}].")
    check_number("timeout", timeout, 0.001, whole=False)
    patterns = list(approval)
    found = [gated(as_tool(each), patterns) for each in tools]
    connections = [Connection(server) for server in _servers(configs)]
    try:
        listings = await asyncio.gather(*(connection.list_tools() for connection in connections))
        absent = []
        for connection, listing in zip(connections, listings, strict=True):
            if listing is None:
                absent.append(connection.config.name)
            for listed in filter(functools.partial(_is_wanted, connection.config), listing or ()):
                tool = _tool(connection, listed, connection.config.timeout or timeout)
                # The server's word on whether a retry is safe holds with or without approval.
                found.append(dataclasses.replace(gated(tool, patterns), once=tool.once))
        require_matches(found, [pattern for pattern in patterns if not _may_mean(pattern, absent)])
        yield with_search(found)
    finally:
        await asyncio.gather(*(connection.close() for connection in connections))


def _servers(configs: Sequence[Config]) -> list[ServerConfig]:
    servers: dict[str, ServerConfig] = {}
    for server in (server for config in configs for server in read_servers(config)):
        if servers.setdefault(server.name, server) != server:
            raise UsageError(f"Two MCP files each have a server named {server.name!r}. Rename one of them.")
    return list(servers.values())


def _is_wanted(config: ServerConfig, listed: types.Tool) -> bool:
    if listed.execution and listed.execution.task_support == "required":  # every plain call would fail
        return False
    included = config.included is None or listed.name in config.included
    return included and listed.name not in config.excluded and listed.name.isprintable()


def _may_mean(pattern: str, servers: list[str]) -> bool:
    """Whether a pattern might have matched a tool of one of these servers, had it started."""
    prefixes = [pattern[:end] for end in range(1, len(pattern) + 1)]
    return any(matches(name, prefix) for name in servers for prefix in prefixes)


def _tool(connection: Connection, listed: types.Tool, timeout: float) -> Tool:
    checker = functools.cache(lambda: schema_validator(listed.input_schema))

    def validate(args: dict[str, Any]) -> Any:
        plain = values.to_json(args)
        text = json.dumps(plain, ensure_ascii=False)
        if values.well_formed(text) != text:
            raise BadArguments("they hold half of a surrogate pair, which MCP cannot carry")
        try:
            return checker()(plain)
        except BadArguments:
            raise
        except Exception:  # a schema that Python cannot apply, such as a pattern in JavaScript's dialect
            return plain

    async def invoke(arguments: dict[str, Any], attempt: Attempt) -> Any:
        return _value(await connection.call(listed.name, arguments, attempt.key))

    hints = listed.annotations
    return Tool(
        name=f"{connection.config.name}.{listed.name}",
        invoke=invoke,
        validate=validate,
        description=listed.description or listed.title or "",
        schemas=lambda: (listed.input_schema, listed.output_schema),
        once=not (hints and (hints.read_only_hint or hints.idempotent_hint)),
        timeout=timeout,
    )


def _value(result: types.CallToolResult) -> Any:
    if result.is_error:
        texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
        detail = "" if result.structured_content is None else json.dumps(result.structured_content)
        raise CallFailed("\n".join(texts) or detail or "The tool failed, and its server did not say why.")
    if result.structured_content is not None:
        return result.structured_content
    parts = [_part(block) for block in result.content]
    return parts[0] if len(parts) == 1 else parts or None


def _part(block: types.ContentBlock) -> Any:
    if not isinstance(block, types.TextContent):
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    # Only objects and arrays: text such as "1.10" or "null" is more likely to be just that.
    if block.text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(block.text)
    return block.text
