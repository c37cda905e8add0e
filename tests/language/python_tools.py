"""Tools for the tests of Python scripts, and a short way to run one."""

import asyncio
import datetime
import decimal
import uuid
from dataclasses import dataclass

from forkpoint import Interpreter, tool


@dataclass
class Order:
    id: uuid.UUID
    total: decimal.Decimal
    due: datetime.date | None
    code: str
    parts: list["Order"]


class Shop:
    def __init__(self):
        self.ran = []

        async def echo(v=None, w=None):
            self.ran.append(v)
            return v if w is None else [v, w]

        async def add(a: int, b: int = 1) -> int:
            return a + b

        async def slow(seconds: float) -> float:
            await asyncio.sleep(seconds)
            return seconds

        async def fail(message: str):
            raise ValueError(message)

        @tool(approval=True)
        async def refund(order: int) -> str:
            self.ran.append(f"refund {order}")
            return f"refunded {order}"

        async def orders() -> list[Order]:
            part = Order(uuid.UUID(int=2), decimal.Decimal("0.10"), None, "19.99", [])
            return [Order(uuid.UUID(int=1), decimal.Decimal("19.99"), datetime.date(2024, 3, 5), "7", [part])]

        async def typed(
            amount: decimal.Decimal, at: datetime.datetime, wait: datetime.timedelta, data: bytes
        ) -> tuple[decimal.Decimal, dict[str, datetime.datetime], datetime.timedelta, bytes]:
            return amount, {"at": at}, wait, data

        self.tools = [
            echo,
            add,
            slow,
            fail,
            refund,
            orders,
            typed,
            tool(name="sum")(add),
            tool(name="a-b")(add),
        ]

    def interpreter(self, *args, **options):
        return Interpreter(*args, tools=self.tools, language="python", **options)

    async def run(self, *scripts, **options):
        """The result of the last."""
        async with self.interpreter(**options) as py:
            return [await py.run(code) for code in scripts][-1]
