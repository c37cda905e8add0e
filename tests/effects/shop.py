"""Tools that remember what they did."""

import asyncio

from typing_extensions import TypedDict

from forkpoint import current_call, tool


class Receipt(TypedDict):
    id: str
    amount: int
    flagged: bool


class Shop:
    def __init__(self):
        self.mails, self.refunds, self.taken_back, self.keys = [], [], [], []
        self.reads, self.orders_left = 0, 5
        self.broken = set()
        """Orders whose mail, refund or revert raises."""
        self.hang, self.hanging = set(), asyncio.Event()
        self.tools = [
            tool(read_only=True)(self.orders),
            tool(read_only=True)(self.wait),
            tool(read_only=True, approval=True)(self.secret),
            self.mail,
            tool(approval=True, revert=self.take_back)(self.refund),
            tool(timeout=0.01)(self.slow),
        ]

    async def orders(self, count: int | None = None) -> list[int]:
        self.reads += 1
        return list(range(self.orders_left if count is None else count))

    async def wait(self, ms: int) -> int:
        await asyncio.sleep(ms / 1000)
        return ms

    async def secret(self) -> str:
        self.reads += 1
        return "swordfish"

    async def mail(self, to: int, text: str = "hello") -> str:
        await self._act(to)
        self.mails.append((to, text))
        return f"mail-{len(self.mails)}"

    async def refund(self, order: int, amount_due: int = 50) -> Receipt:
        await self._act(order)
        self.refunds.append((order, amount_due))
        return {"id": f"r{order}", "amount": amount_due, "flagged": order == 3}

    async def take_back(self, args: dict, result: Receipt) -> None:
        await self._act(args["order"])
        self.taken_back.append(result["id"])

    async def slow(self) -> None:
        self.keys.append(current_call().idempotency_key)
        await asyncio.Event().wait()

    async def _act(self, order):
        self.keys.append(current_call().idempotency_key)
        if order in self.broken:
            raise RuntimeError(f"order {order} is broken")
        if order in self.hang:
            self.hanging.set()
            await asyncio.Event().wait()

    async def crash(self, order, work):
        """Cuts `work` off while it is acting on that order."""
        self.hang.add(order)
        self.hanging.clear()
        task = asyncio.ensure_future(work)
        await self.hanging.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        self.hang.clear()
