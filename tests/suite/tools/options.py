"""Tools whose options are given with forkpoint's `@tool`, on every host."""

import asyncio

from forkpoint import tool
from tests.suite.effects import perform


@tool(approval=True)
async def refund(order: int) -> int:
    """Always needs approval."""
    await perform("refund", order)
    return order


@tool(approval=lambda n: n > 100)
async def transfer(n: int) -> int:
    """Needs approval above 100."""
    await perform("transfer", n)
    return n


@tool(once=True)
async def wire(n: int, until: str = "") -> int:
    """Must not be retried unasked."""
    await perform("wire", n, until)
    return n


@tool(timeout=0.2)
async def hang() -> None:
    """Outlasts its timeout."""
    await asyncio.sleep(10)
