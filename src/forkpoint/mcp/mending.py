"""Mends what a server sends, so that a flaw costs only the part that has it.

The SDK refuses a whole reply for one flaw: every tool of a server for one odd schema, or the result of a call
that has taken effect for one odd block.
"""

import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from mcp.shared.message import SessionMessage
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

_log = logging.getLogger("forkpoint.mcp")

_Reply = dict[str, Any]
_Flaw = Callable[[_Reply], tuple[int | str, ...] | None]
"""The path to a reply's first flaw, if it has one."""


def mender(server: str) -> Callable[[Any, Callable[[Any], Awaitable[_Reply]]], Awaitable[_Reply]]:
    """Middleware for the SDK's client."""

    async def mend(message: Any, call_next: Callable[[Any], Awaitable[_Reply]]) -> _Reply:
        def flaw(reply: _Reply) -> tuple[int | str, ...] | None:
            try:
                validate_server_result(message.method, message.context.protocol_version, reply)
            except ValidationError as error:
                return error.errors()[0]["loc"]
            return None

        reply = await call_next(message)
        if message.method not in ("tools/list", "tools/call") or flaw(reply) is None:
            return reply
        return _listing(reply, flaw, server) if message.method == "tools/list" else _result(reply, flaw)

    return mend


def answer_for(message: SessionMessage | Exception) -> SessionMessage | Exception:
    """An error in place of an answer that is not JSON-RPC. Its call would wait for another."""
    if isinstance(message, ValidationError):
        for error in message.errors():
            sent = error["input"]  # the whole message, where what is missing is the method of a request
            if (
                error["loc"][1:] == ("method",)
                and isinstance(sent, dict)
                and type(sent.get("id")) in (int, str)
            ):
                text = "The server's answer is not valid MCP. The call may have taken effect."
                problem = types.ErrorData(code=types.PARSE_ERROR, message=text)
                return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=sent["id"], error=problem))
    return message


def _listing(reply: _Reply, flaw: _Flaw, server: str) -> _Reply:
    page: _Reply = {key: value for key, value in reply.items() if value is not None} | {"tools": []}
    if not isinstance(listed := reply.get("tools") or [], list) or flaw(page):
        return reply
    tools = []
    for given in listed:
        if not (isinstance(given, dict) and isinstance(given.get("name"), str)):
            _log.warning("The MCP server %r lists a tool that has no name. It is left out.", server)
            continue
        tool = given | {"inputSchema": _object_schema(given.get("inputSchema"))}
        while path := flaw(page | {"tools": [tool]}):
            field, *inner = path[2:]
            # One bad hint leaves the others, and one bad keyword the rest of the arguments' schema.
            if field in ("annotations", "inputSchema") and inner:
                tool[field] = {key: value for key, value in tool[field].items() if key != inner[0]}
            else:
                del tool[field]
        tools.append(tool)
    return page | {"tools": tools}


def _object_schema(given: Any) -> _Reply:
    schema = (given if isinstance(given, dict) else {}) | {"type": "object"}
    if isinstance(fields := schema.get("properties"), dict):
        schema["properties"] = {
            name: each if isinstance(each, dict | bool) else {} for name, each in fields.items()
        }
    return schema


def _result(reply: _Reply, flaw: _Flaw) -> _Reply:
    """What does not fit becomes text, and a script gets text that is JSON as its value."""
    result: _Reply = {"content": [], "isError": bool(reply.get("isError"))}
    result |= {key: reply[key] for key in ("resultType",) if key in reply}
    if flaw(result):
        return reply

    def block(given: Any) -> Any:
        if isinstance(given, dict):
            bare = {key: value for key, value in given.items() if key not in ("annotations", "_meta")}
            if flaw(result | {"content": [bare]}) is None:
                return bare
        return {"type": "text", "text": given if isinstance(given, str) else json.dumps(given)}

    content = reply.get("content")
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    if (structured := reply.get("structuredContent")) is not None:
        if flaw(result | {"structuredContent": structured}) is None:
            result["structuredContent"] = structured
        else:  # it stands for the text, as sound structured content does
            others = [each for each in blocks if isinstance(each, dict) and each.get("type") != "text"]
            blocks = [json.dumps(structured), *others]
    return result | {"content": [block(each) for each in blocks]}
