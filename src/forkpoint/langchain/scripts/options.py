"""Checks and defaults that both middlewares' arguments share."""

import difflib
from collections.abc import Collection, Iterable

from forkpoint.errors import UsageError

CONCURRENCY = 256
"""How many of a script's calls run at once."""


def require_known(names: Iterable[str], tools: Collection[str]) -> None:
    for name in names:
        if name not in tools:
            nearest = difflib.get_close_matches(name, list(tools), n=1)
            advice = f"Did you mean {nearest[0]!r}?" if nearest else f"It has: {', '.join(tools):.500}."
            raise UsageError(f"ptc names the tool {name!r:.100}, which this agent does not have. {advice}")


def signing_key(key: str | bytes | None) -> bytes | None:
    if key is not None and (not isinstance(key, str | bytes) or not key):
        raise UsageError("snapshot_signing_key must be a string or bytes, and not empty.")
    return key.encode() if isinstance(key, str) else key
