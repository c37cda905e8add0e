"""Tools for `forkpoint agent`. Each logs its execution, and waits while a file is named after it."""

import asyncio
from pathlib import Path

from forkpoint import tool


async def _log(line):
    with open("calls.log", "a") as log:
        log.write(f"{line}\n")
    while Path(f"hold {line}").exists():
        await asyncio.sleep(0.01)


async def step(n: int) -> int:
    """Returns n."""
    await _log(f"step {n}")
    return n


@tool(approval=lambda amount: amount > 10)
async def refund(amount: int) -> str:
    """Gives money back."""
    await _log(f"refund {amount}")
    return f"refunded {amount}"


def echo(config: dict, data: bytes) -> str:
    return config["a"] + data.decode()


@tool(timeout=0.01)
async def slow() -> None:
    await asyncio.sleep(60)


async def _unbook(args, result):
    await _log(f"unbook {args['n']}")


@tool(revert=_unbook)
async def book(n: int) -> None:
    await _log(f"book {n}")
