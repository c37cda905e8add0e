"""Kills a mixed workload on an SQLite store at random, and compares it with the uninterrupted run."""

import asyncio
import contextlib
import json
import multiprocessing
import random
import sqlite3
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks import python_workload, workload
from forkpoint import ConflictError, Interpreter, NotFoundError, current_call, tool
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.world import warm
from forkpoint.store import open_store

WORKLOADS = {"javascript": workload, "python": python_workload}
STEPS_PER_ROUND = 40
MAX_KILLS_PER_ROUND = 150


def plan(seed, scripts):
    """Steps that can each be done again after a crash."""
    dice = random.Random(seed)
    steps, runs = [("script", "r0", scripts.SETUP)], ["r0"]
    while len(steps) < STEPS_PER_ROUND:
        run, tag = dice.choice(runs), f"s{len(steps)}"
        kind = dice.choices(["script", "fork", "delete", "lose"], weights=[6, 2, 1, 1])[0]
        if kind == "script":
            steps.append(("script", run, scripts.script(dice, tag)))
        elif kind == "fork":
            runs.append(f"r{len(steps)}")
            steps += [("pause", run, scripts.script(dice, tag, gate=True)), ("fork", run, runs[-1])]
            steps += [("approve", run, None), ("reject", runs[-1], None)]
        elif kind == "delete" and len(runs) > 1:
            runs.remove(run)
            steps.append(("delete", run, None))
        else:
            steps.append(("lose snapshots", run, None))
    return [*steps, *(("script", run, scripts.SUMMARY) for run in runs)]


class Round:
    """One plan in one folder: the store, a log of the tools' executions, and a log of the steps' results."""

    def __init__(self, folder, seed, language):
        self.steps, self.store = plan(seed, WORKLOADS[language]), Path(folder, "runs.db")
        self._options = {"store": self.store, "limits": workload.LIMITS, "language": language}
        self._logs = {name: Path(folder, name) for name in ("executions", "results")}

    def read(self, log):
        path = self._logs[log]
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def write(self, log, record):
        with self._logs[log].open("ab", buffering=0) as file:
            file.write(json.dumps(record).encode() + b"\n")

    def work(self):
        for index in range(len(self.read("results")), len(self.steps)):
            self.write("results", asyncio.run(self._step(index, *self.steps[index])))

    async def _step(self, index, kind, run, argument):
        if kind == "delete":
            with (
                contextlib.closing(await open_store(self.store)) as store,
                contextlib.suppress(NotFoundError),
            ):
                await store.delete(run)
            return None
        if kind == "lose snapshots":
            with contextlib.closing(sqlite3.connect(self.store)) as database, database:
                database.execute("DELETE FROM snapshots WHERE key % 3 = ?", (index % 3,))
            return None
        async with Interpreter(run, tools=self._tools(run), **self._options) as js:
            if kind == "fork":
                with contextlib.suppress(ConflictError):  # it was made before the kill
                    await (await js.fork(argument)).close()
                return None
            result = await (js.run(argument, id=str(index)) if argument else js.resume())
            while result.pending and kind != "pause":
                result = await self._decide(
                    js, result.pending[0], "reject" if kind == "reject" else "approve"
                )
            return [result.status, result.value, result.stdout, result.error and result.error.message]

    async def _decide(self, js, call, verdict):
        if call.reason == "approval":
            return await js.resume(**{verdict: [call.id]})
        # Uncertain: do as a person would, and look whether it took effect.
        if any(each[:2] == [js.name, call.args["label"]] for each in self.read("executions")):
            return await js.resume(results={call.id: "sent"})
        return await js.resume(retry=[call.id])

    def _tools(self, run):
        async def work(label: str, n: float) -> float:
            self.write("executions", [run, label, current_call().idempotency_key])
            await asyncio.sleep(random.random() / 500)
            return n * 2

        @tool(approval=True)
        def gated(label: str) -> str:
            self.write("executions", [run, label, current_call().idempotency_key])
            return "sent"

        return [work, gated]

    async def running_keys(self):
        keys = []
        with contextlib.closing(await open_store(self.store)) as store:
            for info in await store.runs():
                ledger = Ledger()
                for entry in await (await store.journal(info.name)).read(0):
                    ledger.apply(entry)
                keys += [f"{c.owner}-{c.id}" for c in ledger.calls.values() if c.state == "running"]
        return keys


def run_until_killed(round, seconds):
    """True if it was killed."""
    process = multiprocessing.get_context("fork").Process(target=round.work)
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), f"the workload failed with exit code {process.exitcode}"
    return process.exitcode != 0


def soak_round(seed, kills, counts, language):
    dice = random.Random(seed)
    with tempfile.TemporaryDirectory() as calm_folder, tempfile.TemporaryDirectory() as rough_folder:
        calm, rough = Round(calm_folder, seed, language), Round(rough_folder, seed, language)
        assert not run_until_killed(calm, 300)
        assert calm.read("results")[-1][0] == "done", f"seed {seed}: the workload itself is broken"
        cut_off = Counter()
        for _ in range(min(kills, MAX_KILLS_PER_ROUND)):
            if not run_until_killed(rough, dice.uniform(0.005, dice.choice([0.05, 0.1, 0.3]))):
                break
            counts["kills"] += 1
            cut_off.update(asyncio.run(rough.running_keys()))
        assert not run_until_killed(rough, 300)

        assert rough.read("results") == calm.read("results"), f"seed {seed}: the results differ"
        executions = Counter(map(tuple, rough.read("executions")))
        # One key for each call of the uninterrupted run, and no call besides.
        assert sorted(each[:2] for each in executions) == sorted(
            tuple(e[:2]) for e in calm.read("executions")
        )
        for (_, label, key), times in executions.items():
            allowed = 1 if label.endswith(".gate") else 1 + cut_off[key]
            assert times <= allowed, f"seed {seed}: {label} ran {times} times"
        counts.update(Counter(f"{step[0]} steps" for step in rough.steps))
        counts.update(
            {"calls": len(executions), "retried after a kill": executions.total() - len(executions)}
        )


def soak(kills, seed=0, language="javascript"):
    asyncio.run(warm_up(language))  # so that each child process starts work at once
    counts = Counter()
    for round_seed in range(seed, seed + kills):
        if counts["kills"] < kills:
            soak_round(round_seed, kills - counts["kills"], counts, language)
    return counts


async def warm_up(language):
    warm(language)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            store = Path(folder, "runs.db")
            async with Interpreter("warm", store=store, tools=[echo], language=language) as js:
                await js.run('await tools.echo({"n": 1})')


async def echo(n: int) -> int:
    return n
