import asyncio
from collections import Counter

import pytest

from forkpoint import Interpreter, current_call, tool
from forkpoint.driver import checkpoints


class Desk:
    """Tools that count their executions."""

    def __init__(self):
        self.counts, self.keys, self.seen = Counter(), [], []
        self.release = asyncio.Event()
        self.blocked = asyncio.Event()
        self.tools = [self.stamp, self.gated, self.wait, self.echo, self.block]

    def _count(self, name):
        self.counts[name] += 1
        self.keys.append(current_call().idempotency_key)
        return self.counts[name]

    def stamp(self) -> int:
        return self._count("stamp")

    @tool(approval=True)
    async def gated(self, n: int = 0) -> int:
        self._count("gated")
        self.seen.append(n)
        return n

    async def wait(self, ms: int) -> int:
        self._count("wait")
        await asyncio.sleep(ms / 1000)
        return ms

    async def echo(self, v=None):
        self._count("echo")
        return v

    async def block(self) -> str:
        self._count("block")
        self.blocked.set()
        await self.release.wait()
        return "released"


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def open_run(store, desk):
    """Each call is a new Interpreter that knows only what is in the store."""
    return lambda name="run", **options: Interpreter(name, **{"store": store, "tools": desk.tools, **options})


@pytest.fixture
def eager_snapshots(monkeypatch):
    monkeypatch.setattr(checkpoints, "is_due", lambda debt, machine, mid_script: debt > 0)
