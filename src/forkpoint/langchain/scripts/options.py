"""Checks and defaults that both middlewares' arguments share."""

import difflib
from collections.abc import Mapping

from langchain_core.tools import BaseTool

from forkpoint.errors import UsageError
from forkpoint.langchain.scripts.exposed import Exposed

CONCURRENCY = 256
"""How many of a script's calls run at once."""


def named(name: str, tools: Mapping[str, BaseTool]) -> BaseTool:
    """One of the agent's tools, by LangChain's name for it or by the one that `@forkpoint.tool` gave it."""
    if name in tools:
        return tools[name]
    renamed = {Exposed(tool).options.name or own: tool for own, tool in tools.items()}
    if name in renamed:
        return renamed[name]
    nearest = difflib.get_close_matches(name, list(renamed), n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"It has: {', '.join(renamed):.500}."
    raise UsageError(f"ptc names the tool {name!r:.100}, which this agent does not have. {advice}")


def signing_key(key: str | bytes | None) -> bytes | None:
    if key is not None and (not isinstance(key, str | bytes) or not key):
        raise UsageError("snapshot_signing_key must be a string or bytes, and not empty.")
    return key.encode() if isinstance(key, str) else key
