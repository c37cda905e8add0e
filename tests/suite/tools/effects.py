"""Tools of each class of effect."""

from forkpoint import tool
from tests.suite.effects import perform


@tool(read_only=True)
async def count(n: int) -> list[int]:
    """Returns the numbers below n."""
    await perform("count", n)
    return list(range(n))


async def _take_back(args: dict, result: int) -> None:
    await perform("take_back", args["n"])


@tool(revert=_take_back)
async def book(n: int) -> int:
    """Can be taken back. Returns n."""
    await perform("book", n)
    return n
