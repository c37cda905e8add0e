"""Random failures, repairs, plans, commits and reverts, in a process that is killed at random commits."""

import contextlib
import os
import random
import signal
from collections import defaultdict

import pytest

from forkpoint import Plan, tool
from forkpoint.driver.results import result_json
from forkpoint.store.sql.journal import SqlJournal
from tests.suite import effects
from tests.suite.adapters import Setup
from tests.suite.forkserver import ForkServer
from tests.suite.hosts import sqlite
from tests.suite.replies import Killed, Refused

JOBS = 8


def effect(name, **options):
    async def act(n: int, token: str, tainted: bool) -> str:
        effects.record("tainted" if tainted else name, n)
        return f"done-{n}"

    return tool(name=name, **options)(act)


async def take_back(args, result):
    assert result == f"done-{args['n']}"
    effects.record("take_back", args["n"])


@tool(read_only=True)
async def look(items: list) -> list:
    return items


class Worker(sqlite.Adapter):
    async def open(self, stack):
        self._open = {}
        self._tools = [look, effect("mail"), effect("pay", approval=True), effect("book", revert=take_back)]

    async def arm(self, steps):
        """This process dies just before or after one of its next commits."""
        append, left = SqlJournal.append, iter(range(steps, -1, -1))

        async def dying(*arguments):
            next(left) or os.kill(os.getpid(), signal.SIGKILL)
            await append(*arguments)
            next(left) or os.kill(os.getpid(), signal.SIGKILL)

        SqlJournal.append = dying

    async def call(self, name, method, *arguments, plan=None, **options):
        options |= {"approve": Plan.load(plan)} if plan else {}
        found = await getattr(self.interpreter(name), method)(*arguments, **options)
        return found.dump() if isinstance(found, Plan) else method != "fork" and result_json(found)


def script(items, fail_at=None, together=False):
    """`seen` has every result that this heap has been given."""
    each = f"""async ([tool, n]) => {{
        if (n === {"null" if fail_at is None else fail_at}) null.x
        seen.push(await tools[tool]({{n, token: tokens[n % 10], tainted}}))
    }}"""
    loop = (
        f"await Promise.all(items.map({each}))" if together else f"for (const i of items) await ({each})(i)"
    )
    return f"""
        globalThis.seen ??= []
        const tainted = seen.some(result => !result.startsWith("done-"))
        const items = await tools.look({{items: {[list(item) for item in items]}}})
        const tokens = Array.from({{length: 10}}, () => crypto.randomUUID() + Date.now());
        {loop};
        "ok\""""


class Operator:
    """Works as a careful person would: after a kill, asks for the same thing again."""

    def __init__(self, folder, fork_server, seed):
        self.folder, self.dice, self.kills = folder, random.Random(seed), 0
        self._new_worker = lambda: Worker(Setup(folder), fork_server)
        self.name, self.wanted, self.reverted = "run", {}, set()

    async def start(self):
        self.worker = self._new_worker()
        await self.worker.start()
        await self.worker.ask("arm", self.dice.randint(1, 90))

    async def ask(self, method, *arguments, name=None, **options):
        """None if it was refused after a kill, because it had been done."""
        was_killed = False
        while True:
            try:
                return await self.worker.ask("call", name or self.name, method, *arguments, **options)
            except Killed:
                await self.worker.kill()
                await self.start()
                was_killed, self.kills = True, self.kills + 1
            except Refused:
                if not was_killed:
                    raise
                return None

    async def settle(self, result):
        while result is None or result["status"] == "paused":
            result = await self.ask("resume", **self.decision(result["pending"][0]) if result else {})
        return result

    def decision(self, call):
        if call["reason"] == "approval":
            return {"approve": [call["id"]]}
        n = call["args"]["n"] if "n" in call["args"] else call["args"]["args"]["n"]
        tool = "take_back" if call["tool"].startswith("revert") else call["tool"]
        ran = any(each[:2] == (tool, n) for each in effects.read(self.folder))
        return {"results": {call["id"]: f"done-{n}"}} if ran else {"retry": [call["id"]]}

    def items(self, number):
        return [
            (self.dice.choice(["mail", "pay", "book"]), 10 * number + i)
            for i in range(self.dice.randint(1, 4))
        ]

    async def finish(self, items, id, name=None):
        """Runs a script that may fail, and repairs it until it does not."""
        together, dice = self.dice.random() < 0.3, self.dice
        failures = sorted(dice.choice(items)[1] for _ in range(dice.choice([0, 0, 1, 2])))
        if together:  # calls after the failure are made too, so to leave out another is a changed call
            failures = failures[:1] * len(failures)
        for turn, fail_at in enumerate([*failures, None]):
            code, method = script(items, fail_at, together), "repair" if turn else "run"
            if name:  # staged, so nothing waits
                result = await self.ask(method, code, id=f"{id}.{turn}", name=name)
            elif dice.random() < 0.4:
                plan = await self.ask("preview", code, repair=bool(turn))
                result = await self.settle(await self.ask("resume", plan=plan))
            else:
                result = await self.settle(await self.ask(method, code, id=f"{id}.{turn}"))
            assert (result["error"] or {}).get("type") == (None if fail_at is None else "TypeError"), result

    async def job(self, number):
        if self.dice.random() < 0.35:
            return await self.staged_job(number)
        await self.finish(items := self.items(10 * number), f"job-{number}")
        self.wanted |= {n: tool for tool, n in items}
        if self.dice.random() < 0.4:
            await self.settle(await self.ask("revert"))
            self.reverted |= {n for tool, n in items if tool == "book"}
        return None

    async def staged_job(self, number):
        branches = {
            f"branch-{number}-{side}": [self.items(10 * number + 2 * side + i) for i in (0, 1)]
            for side in (0, 1)
        }
        for name, scripts in branches.items():
            await self.ask("fork", name, effects="stage")
            for index, items in enumerate(scripts):
                await self.finish(items, f"{name}-{index}", name)
        self.name, loser = self.dice.sample(sorted(branches), 2)
        plan = await self.ask("plan") if self.dice.random() < 0.5 else None
        assert (await self.settle(await self.ask("commit", plan=plan)))["value"] == "ok"
        with pytest.raises(Refused, match="only one may"):
            await self.worker.ask("call", loser, "commit")
        self.wanted |= {n: tool for items in branches[self.name] for tool, n in items}


@pytest.fixture(scope="module")
def fork_server():
    with contextlib.closing(ForkServer()) as server:
        yield server


@pytest.mark.parametrize("seed", range(int(os.environ.get("FORKPOINT_TEST_SEEDS", 8))))
async def test_every_effect_is_recorded_happens_once_and_sees_no_stand_in(tmp_path, fork_server, seed):
    (tmp_path / "store").mkdir()
    operator = Operator(tmp_path, fork_server, seed)
    await operator.start()
    for number in range(JOBS):
        await operator.job(number)
    record = await operator.worker.ask("calls", operator.name)
    await operator.worker.kill()

    keys = defaultdict(list)
    for each in effects.read(tmp_path):
        keys[each.tool, each.n].append(each.key)
    wanted = {(tool, n) for n, tool in operator.wanted.items()} | {
        ("take_back", n) for n in operator.reverted
    }
    assert keys.keys() == wanted
    # Only a call that a kill cut off runs again, under its key, and never one that needs approval or reverts.
    assert all(len(set(each)) == 1 for each in keys.values())
    assert all(len(each) == 1 for (tool, _), each in keys.items() if tool in ("pay", "take_back"))
    assert sum(map(len, keys.values())) - len(keys) <= 4 * operator.kills
    started = [call for call in record if call["attempts"] and not call["read_only"]]
    assert sorted(call["idempotency_key"] for call in started) == sorted(each[0] for each in keys.values())
    assert operator.kills > 0
