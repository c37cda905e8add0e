"""Activities that note their executions. Workflows import this module passed through the sandbox."""

import asyncio
from dataclasses import dataclass
from typing import Any

from temporalio import activity

from forkpoint import current_call, tool

executions: list[tuple[str, Any]] = []


def ran(name):
    return [detail for each, detail in executions if each == name]


@dataclass
class Order:
    id: int
    total: float


@activity.defn
async def echo(value: Any = None) -> Any:
    executions.append(("echo", value))
    return value


@activity.defn
async def ticket() -> int:
    executions.append(("ticket", current_call().idempotency_key))
    return len(ran("ticket"))


@activity.defn
async def wait(ms: int) -> int:
    executions.append(("wait", ms))
    try:
        await asyncio.sleep(ms / 1000)
    except asyncio.CancelledError:
        executions.append(("cancelled", ms))
        raise
    return ms


@tool(timeout=0.3)
@activity.defn
async def slow() -> None:
    await asyncio.sleep(30)


@tool(approval=True)
@activity.defn
async def refund(order: int) -> str:
    executions.append(("refund", order))
    return f"refunded {order}"


@activity.defn
async def broken() -> None:
    executions.append(("broken", current_call().idempotency_key))
    raise ValueError("the database is down")


@activity.defn
@tool(once=True)
async def charge() -> None:
    executions.append(("charge", None))
    raise ValueError("the card was declined")


@activity.defn
async def text(size: int) -> str:
    executions.append(("text", size))
    return "x" * size


async def in_workflow(value: int) -> int:
    return value


class Orders:
    def __init__(self, total):
        self._total = total

    @activity.defn
    async def lookup(self, order: int, discount: float = 0) -> Order:
        return Order(order, self._total - discount)


_FUNCTIONS = [echo, ticket, wait, slow, refund, broken, charge, text]
TOOLS = [*_FUNCTIONS, Orders.lookup, in_workflow]
ACTIVITIES = [*_FUNCTIONS, Orders(40).lookup]
