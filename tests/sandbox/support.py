"""Tools for the sandbox's tests, and short ways to run something that must succeed."""

import asyncio
import ctypes
import functools
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from forkpoint import current_call, tool
from forkpoint.sandbox import Sandbox, SandboxUnavailableError
from tests.needs import missing

# Busy, for longer than any test needs, but not for ever if what should stop it is broken.
SPIN = "import time\nend = time.time() + 30\nwhile time.time() < end: pass"
# Landlock's version 6 came with Linux 6.12.
HAS_WALLS = sys.platform == "linux" and ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1) >= 6


@functools.cache
def require_isolation():
    """Tests write to paths such as /workspace. This only reads, and stops them if those are the host's."""
    kinds = [f"/proc/self/ns/{kind}" for kind in ("mnt", "pid", "net")]

    async def look(marker):
        command = f"readlink {' '.join(kinds)}; test -e {marker} || echo hidden"
        async with Sandbox() as box:
            await value(box, "import os")
            async with await box.fork() as branch:
                for each in (box, branch):
                    script = await each.python(f"os.system({command!r})")
                    for printed in (await shell(each, command), script.stdout):
                        *namespaces, last = printed.split()
                        assert (len(namespaces), last) == (3, "hidden")
                        assert not set(namespaces) & set(map(os.readlink, kinds))

    with tempfile.NamedTemporaryFile() as marker, ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(asyncio.run, look(marker.name)).result()
        except SandboxUnavailableError as error:
            missing(str(error))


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
