"""The tools that our MCP server offers, as a model reads about them."""

from typing import Any

from mcp import types

from forkpoint import values
from forkpoint.agents.offer import Offer
from forkpoint.tools.toolbox import Toolbox

_EVAL = """\
Runs a script that calls tools. `await branch([a, b])` runs the rest of the script once for each value. \
Some calls wait for a person's approval, which you cannot give.

"""

_NAME = {
    "type": "string",
    "description": "The interpreter. By default, this connection's own.",
}


def offers(scripts: Offer, toolbox: Toolbox) -> list[types.Tool]:
    description = values.well_formed(_EVAL + scripts.instructions(toolbox, searchable=True))
    return [
        _offer(scripts.name, description, ["code"], **scripts.input_schema["properties"], name=_NAME),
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
