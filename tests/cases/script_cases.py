"""The cases of scripts.toml and their tools, for every host that runs scripts."""

import asyncio
import itertools
import json
import tomllib
from pathlib import Path
from typing import Any

COMPUTE_SECONDS = 1
MEMORY_BYTES = 64 * 2**20


def load(name="scripts.toml"):
    """From `group.case` to its cells. A cell is the code, then texts that the reply must contain."""
    groups = tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
    return {f"{group}.{case}": cells for group, cases in groups.items() for case, cells in cases.items()}


def make_tools():
    tickets = itertools.count(1)

    async def echo(v: Any) -> Any:
        """Returns v."""
        return v

    async def wait(ms: int) -> int:
        """Sleeps, then returns ms."""
        await asyncio.sleep(ms / 1000)
        return ms

    def fail(message: str) -> None:
        """Raises an error."""
        raise ValueError(message)

    async def ticket() -> int:
        """Returns 1, 2, 3, ... on successive calls."""
        return next(tickets)

    def parse(text: str) -> Any:
        """Parses JSON in Python."""
        return json.loads(text)

    return [echo, wait, fail, ticket, parse]
