"""The tools that our MCP server offers, as a model reads about them."""

import re
from typing import Any

from mcp import types

from forkpoint import values
from forkpoint.agents.offer import ATTACHING, Offer
from forkpoint.tools.catalog import Catalog
from forkpoint.tools.toolbox import Toolbox

MAX_DESCRIPTION_CHARS = 2048
"""Claude Code cuts a tool's description there."""

_APPROVALS = "Some calls wait for a person's approval, which you cannot give."
_BRANCH = "`await branch([a, b])` runs the rest of the script once for each value."
_SEARCH = "Find the tools that scripts can call, by plain words or by name, and read their signatures."

_NAME = {
    "type": "string",
    "description": "The interpreter. By default, this connection's own.",
}


def offers(scripts: Offer, toolbox: Toolbox) -> list[types.Tool]:
    description = scripts.condensed(toolbox, MAX_DESCRIPTION_CHARS, _APPROVALS)
    arguments = scripts.input_schema["properties"]
    arguments["code"]["description"] += (
        f" Output is cut at {scripts.limits.max_output_chars:,} characters, so keep large data in variables. "
        f"{scripts.allowance} {ATTACHING} {_BRANCH}"
    )
    return [
        _offer(scripts.name, description, ["code"], **arguments, name=_NAME),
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
            _about_search(Catalog(toolbox, scripts.language), description),
            ["query"],
            read_only=True,
            query={"type": "string"},
            limit={"type": "integer", "minimum": 1, "maximum": 50, "default": 5},
        ),
    ]


def _about_search(catalog: Catalog, shown: str) -> str:
    """It has room for names that did not fit in what is `shown` already."""
    known = set(re.findall(r"\w+", shown))
    lines = catalog.names(MAX_DESCRIPTION_CHARS - len(_SEARCH) - 1).splitlines()
    news = [line for line in lines if not known.issuperset(re.findall(r"\w+", line.partition(": ")[2]))]
    return "\n".join([_SEARCH, *news])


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
        description=values.well_formed(description),
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=read_only),
    )
