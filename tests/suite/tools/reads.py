"""A read that can be caught in the act."""

from forkpoint import tool
from tests.suite.effects import perform


@tool(read_only=True)
async def stare(n: int = 0, until: str = "") -> int:
    """Returns n."""
    await perform("stare", n, until)
    return n
