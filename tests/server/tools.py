"""The tools that the server under test is started with. Each execution is a line in calls.log."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

from forkpoint import current_call, tool


def _log(name: str, /, **fields: Any) -> None:
    with open("calls.log", "a") as log:
        log.write(json.dumps({"tool": name, "key": current_call().idempotency_key, **fields}) + "\n")


async def echo(value: Any = None) -> Any:
    _log("echo", value=repr(value))
    return value


async def count(n: int) -> int:
    return n


async def gate(name: str) -> str:
    """Runs until the test makes a file of that name."""
    _log("gate", name=name)
    while not Path(name).exists():
        await asyncio.sleep(0.05)
    return name


@tool(once=True)
async def gate_once(name: str) -> str:
    return await gate(name)


@tool(approval=True)
async def refund(order: int, note: str = "") -> str:
    _log("refund", order=order)
    return f"refunded {order}"


async def awkward() -> dict[str, Any]:
    return {"big": 2**64 + 1, "nan": float("nan"), "bytes": b"\x00hi", "lone": "a\ud800b"}


async def fail(message: str) -> None:
    raise RuntimeError(message)


async def environment() -> list[str]:
    return list(os.environ)


async def pretend_to_be_on(machine: str) -> None:
    other = os.uname_result((*os.uname()[:4], machine))
    os.uname = lambda: other


@tool(approval=True)
async def pay(memo: str, amount: float) -> str:
    _log("pay", amount=amount)
    return "paid"


@tool(external=True)
def locate(parcel: int) -> str:
    raise AssertionError("An external tool never runs.")


async def interview() -> Any:
    return current_call().ask("Which address?")


async def _unbook(args: dict[str, Any], result: int) -> None:
    if args.get("gate"):
        await gate(args["gate"])
    _log("unbook", seat=args["seat"])


@tool(revert=_unbook)
async def book(seat: int, gate: str = "") -> int:
    """Taking it back waits at the gate, if it names one."""
    _log("book", seat=seat)
    return seat
