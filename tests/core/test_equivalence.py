"""Random scripts, completion orders, restarts, forks and lost snapshots, beside the uninterrupted run."""

import asyncio
import contextlib
import random
import sqlite3
from collections import Counter

import pytest

from benchmarks import workload
from forkpoint import Interpreter, current_call, tool
from forkpoint.driver import checkpoints
from forkpoint.store.sql.journal import SqlJournal


class Crash(BaseException):
    pass


def make_tools(dice, started):
    async def work(label: str, n: float) -> float:
        started.append((label, current_call().idempotency_key))
        for _ in range(dice.randrange(6)):
            await asyncio.sleep(0)
        return n * 2

    @tool(approval=True, once=False)
    async def gated(label: str) -> str:
        started.append((label, current_call().idempotency_key))
        return "sent"

    return [work, gated]


async def finish(js, code, id):
    result = await js.run(code, id=id)
    while result.pending:
        result = await js.resume(approve=[call.id for call in result.pending])
    return str(result)


@pytest.mark.parametrize("seed", range(12))
async def test_no_interruption_changes_a_result(seed, store, monkeypatch):
    dice = random.Random(seed)
    scripts = [workload.SETUP, *(workload.script(dice, f"s{n}") for n in range(5)), "[sum, seen.length]"]
    calm_started = []
    async with Interpreter(tools=make_tools(dice, calm_started), limits=workload.LIMITS) as js:
        expected = [await finish(js, code, str(index)) for index, code in enumerate(scripts)]

    started, finished, crashed = [], set(), False
    append = SqlJournal.append

    async def unreliable(self, position, entry):
        nonlocal crashed
        if crashed := crashed or dice.random() < 0.04:
            raise Crash
        await append(self, position, entry)
        finished.update((self.id, outcome.id) for outcome in getattr(entry, "outcomes", ()))
        for id in getattr(entry, "started", ()):
            assert (self.id, id) not in finished
        if crashed := dice.random() < 0.04:
            raise Crash

    monkeypatch.setattr(SqlJournal, "append", unreliable)
    monkeypatch.setattr(checkpoints, "is_due", lambda debt, machine, mid_script: dice.random() < 0.2)

    def open_run(name):
        return Interpreter(name, store=store, tools=make_tools(dice, started), limits=workload.LIMITS)

    async def replies(name):
        nonlocal crashed
        found = []
        while len(found) < len(scripts):
            crashed = False
            with contextlib.suppress(Crash):
                async with open_run(name) as js:
                    while len(found) < len(scripts):
                        found.append(await finish(js, scripts[len(found)], str(len(found))))
            damage = dice.choice(["DELETE FROM snapshots", "UPDATE snapshots SET blob = substr(blob, 1, 99)"])
            with contextlib.closing(sqlite3.connect(store)) as database, database:
                database.execute(f"{damage} WHERE key % 7 = ?", (dice.randrange(7),))
        return found

    assert await replies("run") == expected
    assert Counter(label for label, _ in set(started)) == Counter(label for label, _ in calm_started)

    parent = "run"
    for name in ("branch", "branch of a branch"):
        async with open_run(parent) as js:
            await (await js.fork(name, at=dice.choice(await js.history()).position)).close()
        assert await replies(name) == expected
        parent = name
