"""Activities that note their executions. Workflows import this module passed through the sandbox."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, model_serializer
from temporalio import activity, workflow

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


@activity.defn
async def held(turn: int) -> None:
    """Until the test has noted "released" more often than that."""
    while len(ran("released")) <= turn:
        await asyncio.sleep(0.01)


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
async def charge(ms: int = 0) -> None:
    executions.append(("charge", None))
    await asyncio.sleep(ms / 1000)
    raise ValueError("the card was declined")


@activity.defn
async def text(size: int) -> str:
    executions.append(("text", size))
    return "x" * size


@activity.defn
async def picture() -> dict:
    executions.append(("picture", None))
    return {"data": b"\x89PNG", "ratio": float("nan"), "id": 2**60, "half": "\ud83d"}


@activity.defn
async def photo(name: str) -> dict:
    return await picture()


@activity.defn
async def declined(card: str) -> None:
    executions.append(("declined", card))
    raise ValueError("the card was declined")


class Options(BaseModel):
    dry_run: bool = False


class Stubborn(BaseModel):
    @model_serializer
    def refuse(self):
        raise ValueError("not today")


@activity.defn
async def odd(kind: str) -> Any:
    executions.append(("odd", kind))
    return Stubborn() if kind == "serialiser" else object()


async def through_workflow() -> Any:
    """Workflow code that calls an activity itself, and so gets its result through the SDK's converter."""
    return await workflow.execute_activity(odd, "nested", start_to_close_timeout=timedelta(minutes=1))


@tool(timeout=7200)
@activity.defn
async def patient() -> float:
    return activity.info().start_to_close_timeout.total_seconds()


@activity.defn
async def unbook(args: dict, result: Order) -> None:
    executions.append(("unbook", (args, result, current_call().idempotency_key)))


@tool(revert=unbook, stand_in=lambda room: Order(room, 0))
@activity.defn
async def book(room: int, nights: int = 1) -> Order:
    executions.append(("book", room))
    return Order(room, 80 * nights)


@tool(read_only=True)
@activity.defn
async def nested(options: Options) -> bool:
    return options.dry_run


async def in_workflow(value: int) -> int:
    return value


@tool(approval=True)
async def ship(size: Annotated[str, AfterValidator(lambda size: {"small": 1}[size])]) -> Any:
    """Its validator raises KeyError, which pydantic lets through."""
    return size


class Orders:
    def __init__(self, total):
        self._total = total

    @activity.defn
    async def lookup(self, order: int, discount: float = 0) -> Order:
        return Order(order, self._total - discount)


_FUNCTIONS = [echo, ticket, wait, held, slow, refund, broken, charge, text]
TOOLS = [*_FUNCTIONS, Orders.lookup, in_workflow, ship]
MORE_TOOLS = [picture, odd, through_workflow, patient, nested]
"""Not in TOOLS, since the committed histories were recorded without them."""
ACTIVITIES = [*_FUNCTIONS, Orders(40).lookup, picture, photo, declined, odd, patient, book, unbook, nested]
