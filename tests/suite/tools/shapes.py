"""Tools with arguments, results and names that hosts could treat differently."""

import datetime
import decimal

from pydantic import BaseModel

from tests.suite.effects import perform


class Scope(BaseModel):
    older_than: int = 0


class Box(BaseModel):
    w: int


async def purge(customer: int, dry_run: bool = False, scope: Scope | None = None) -> list:
    """Deletes a customer's records."""
    await perform("purge", given := [customer, dry_run, scope and scope.older_than])
    return given


async def pack(box: Box) -> int:
    """Returns the width."""
    return box.w


async def picture() -> dict:
    """Returns what JSON lacks."""
    await perform("picture", 0)
    when, price = datetime.date(2024, 3, 5), decimal.Decimal("19.99")
    return {"data": b"\x89PNG", "big": 2**70, "when": when, "price": price, "five": "5"}


async def measure(data: bytes) -> list[int]:
    """Returns the bytes as numbers."""
    return list(data)


def _named(name):
    async def function() -> str:
        """Returns its own name."""
        return name

    function.__name__ = name
    return function


dashed, snake, camel, dotted, keyword = map(_named, ["get-pet", "get_pet", "getPet", "3d.render", "delete"])
