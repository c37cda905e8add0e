"""Tools for the sandbox's tests, and short ways to run something that must succeed."""

import asyncio
from typing import Any

from forkpoint import current_call, tool


class Desk:
    """Records what ran. `gate` blocks until `opened` is set; `meet` until enough callers are in it."""

    def __init__(self):
        self.ran = []
        self.keys = []
        self.serial = 0
        self.entered = asyncio.Event()
        self.opened = asyncio.Event()
        self._barriers = {}

        async def echo(value: Any) -> Any:
            self.ran.append(value)
            return value

        async def double(number: int) -> int:
            self.ran.append(number)
            return number * 2

        async def serial() -> int:
            self.serial += 1
            return self.serial - 1

        async def fail() -> None:
            raise ValueError("out of stock")

        async def gate() -> str:
            self.ran.append("gate")
            self.entered.set()
            await self.opened.wait()
            return "through"

        async def meet(party: int) -> int:
            await self._barriers.setdefault(party, asyncio.Barrier(party)).wait()
            return party

        async def task(description: str, subagent_type: str) -> str:
            return f"{subagent_type} did {description}"

        @tool(approval=True)
        async def refund(order: int) -> str:
            self.ran.append(f"refund {order}")
            self.keys.append(current_call().idempotency_key)
            return f"refunded {order}"

        self.tools = [echo, double, serial, fail, gate, meet, task, refund]


async def shell(box, command):
    result = await box.execute(command)
    assert result.exit_code == 0, result.output
    return result.output


async def value(box, code):
    result = await box.python(code)
    assert result.status == "done", str(result)
    return result.value


async def until_exists(box, path):
    await shell(box, f"until test -e {path}; do sleep 0.01; done")
