"""The tools that every scenario has. A call with `until` keeps running until that name is released."""

from typing import Any

from forkpoint import tool
from tests.suite.effects import perform


async def stamp(n: int = 0, until: str = "") -> int:
    """Returns n."""
    await perform("stamp", n, until)
    return n


@tool(approval=True)
async def gated(n: int = 0, until: str = "") -> int:
    """Needs approval, and returns ten times n."""
    await perform("gated", n, until)
    return 10 * n


@tool(once=True)
async def charge(n: int = 0, until: str = "") -> int:
    """Must not be retried unasked. Returns n."""
    await perform("charge", n, until)
    return n


async def echo(v: Any = None) -> Any:
    """Returns v."""
    await perform("echo", repr(v))
    return v


@tool(once=True)  # or else Temporal would try it three times
async def fail(n: int = 0) -> int:
    """Always raises."""
    await perform("fail", n)
    raise ValueError(f"order {n} is closed")
