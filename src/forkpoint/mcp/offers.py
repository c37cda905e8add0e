"""The tools that our MCP server offers, as a model reads about them."""

from typing import Any

from mcp import types

_EVAL = """\
Run JavaScript (top-level await works) and get its console output and the value of its last expression. \
Call tools with `await tools.someTool({...})`, in loops or with Promise.all, and return only what you need. \
A failed call throws. Variables persist between scripts. There are no files, network or imports except \
through tools. `await branch([a, b])` runs the rest of the script once for each value. Some calls wait for \
a person's approval, which you cannot give.

"""

_NAME = {
    "type": "string",
    "description": "The interpreter. Without a name, one that lasts as long as this connection.",
}


def offers(overview: str) -> list[types.Tool]:
    return [
        _offer("eval", _EVAL + overview, ["code"], code={"type": "string"}, name=_NAME),
        _offer(
            "resume",
            "Wait for a script that is still running, or carry on with one that was interrupted or that a "
            "person has decided on. "
            "No finished call runs again. If the script has ended, returns its result.",
            name=_NAME,
        ),
        _offer(
            "cancel",
            "Give up a running, paused or interrupted script. Variables are as they were before it.",
            name=_NAME,
        ),
        _offer(
            "fork",
            "Copy an interpreter, with its variables and any paused script, to try something in the copy.",
            name=_NAME,
            branch={"type": "string", "description": "A name for the copy."},
            at={"type": "integer", "description": "A position from `history`. By default, now."},
        ),
        _offer("history", "The latest positions in an interpreter's history.", read_only=True, name=_NAME),
        _offer("interpreters", "List the interpreters and their states.", read_only=True),
        _offer(
            "search_tools",
            "Find the tools that scripts can call, by keywords or by name, and read their signatures.",
            ["query"],
            read_only=True,
            query={"type": "string"},
            limit={"type": "integer", "minimum": 1, "maximum": 50, "default": 5},
        ),
    ]


def _offer(
    tool: str,
    description: str,
    required: list[str] | None = None,
    /,
    *,
    read_only: bool = False,
    **fields: Any,
) -> types.Tool:
    schema = {
        "type": "object",
        "properties": fields,
        "required": required or [],
        "additionalProperties": False,
    }
    return types.Tool(
        name=tool,
        description=description,
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=read_only),
    )
