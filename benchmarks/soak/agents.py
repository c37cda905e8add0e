"""Two workers race to carry on the same threads of an agent with sub-agents, and are killed at random.

A thread's script has a few *lanes* that run side by side. A lane makes its calls one after another, some
itself and some through sub-agents. Every execution of a tool, and every kill, is a line in one log. So the
log shows:

- A finished call that ran again: it comes after a later call of its lane.
- A live call that was taken for a crashed one: it ran again although its process had not been killed.
- A once-only or approved call that ran twice, a call that was lost, and a key that changed or was shared.
"""

import asyncio
import contextlib
import json
import random
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.soak.agent_worker import TOOLS, Worker, result_of
from tests.langchain import checkpointers
from tests.store import servers
from tests.suite import effects
from tests.suite.adapters import Setup
from tests.suite.forkserver import ForkServer
from tests.suite.replies import Killed, Reply

PAIRS = 10
"""Of workers, each with its own threads. Others work while one pair waits for a lease to run out."""
THREADS, LANES, STEPS = 3, 2, 5
CALLS_PER_LANE = 100
"""A call's number, divided by this, is its lane."""
MOST_EFFECTS_BETWEEN_KILLS = 6
STUCK_SECONDS = 600


def plan(dice, thread):
    """A script, the value that it must come to, and the tool of each of its calls."""
    lanes, values, calls = [], [], {}
    for lane in range(thread * LANES, (thread + 1) * LANES):
        numbers, steps, value = iter(range(lane * CALLS_PER_LANE, (lane + 1) * CALLS_PER_LANE)), [], []
        for _ in range(STEPS):
            mine = {next(numbers): dice.choice(TOOLS) for _ in range(dice.choice([1, 1, 1, 2, 3]))}
            if len(mine) == 1:
                steps += [f"await tools.{tool}({{n: {n}}})" for n, tool in mine.items()]
                value += map(result_of, mine)
            else:
                description = "; ".join(f"{tool} n={n}" for n, tool in mine.items())
                steps.append(f"await task({{description: {json.dumps(description)}}})")
                value.append(f"got {', '.join(map(result_of, mine))}")
            calls |= mine
        lanes.append(f"(async () => [{', '.join(steps)}])()")
        values.append(value)
    return f"await Promise.all([{', '.join(lanes)}])", values, calls


def check(log, calls):
    """Raises AssertionError at the first execution that breaks a guarantee."""
    killed, latest, executions = set(), {}, defaultdict(list)
    for effect in log:
        if effect.tool == "kill":
            killed.add(effect.n)
        elif effect.tool in TOOLS:
            lane, earlier = effect.n // CALLS_PER_LANE, executions[effect.n]
            assert effect.n >= latest.get(lane, 0), f"a finished call ran again: {effect}"
            if earlier:
                assert effect.tool == "stamp", f"a once-only or approved call ran twice: {effect}"
                assert earlier[-1].pid in killed, f"a call ran again while its worker lived: {effect}"
                assert earlier[-1].key == effect.key, f"a retry had another key: {effect}"
            latest[lane] = effect.n
            earlier.append(effect)
    assert {n: each[0].tool for n, each in executions.items()} == calls, "a call was lost"
    assert len({each[0].key for each in executions.values()} - {None}) == len(calls), "two calls share a key"
    return {
        "calls": len(calls),
        "retried after a kill": sum(map(len, executions.values())) - len(calls),
        "uncertain, and found to have run": len({each.n for each in log if each.tool == "uncertain"}),
    }


class Round:
    """A few threads, from their start to their end, and the two workers that race over them."""

    def __init__(self, soak, seed, folder):
        self._soak, self._dice = soak, random.Random(seed)
        self._setup = Setup(folder, address=soak.address or str(folder / "checkpoints.db"))
        self._plans = {f"{self._setup.id}-{n}": plan(self._dice, n) for n in range(THREADS)}
        self._finished = set()

    async def play(self):
        async with self._worker() as worker:
            for name, (code, _, _) in self._plans.items():
                await worker.ask("submit", name, code)
        async with asyncio.timeout(STUCK_SECONDS), asyncio.TaskGroup() as group:
            for _ in range(2):
                group.create_task(self._keep_a_worker())
        calls = {n: tool for _, _, each in self._plans.values() for n, tool in each.items()}
        self._soak.counts.update(check(effects.read(self._setup.folder), calls))
        sub_agents = sum(code.count("task(") for code, _, _ in self._plans.values())
        self._soak.counts.update({"threads": THREADS, "sub-agents": sub_agents})

    @contextlib.asynccontextmanager
    async def _worker(self):
        worker = Worker(self._setup, self._soak.fork_server)
        await worker.start(FORKPOINT_LEASE_SECONDS=str(self._soak.lease))
        try:
            yield worker
        finally:
            await worker.kill()

    async def _keep_a_worker(self):
        while unfinished := self._plans.keys() - self._finished:
            async with self._worker() as worker, asyncio.TaskGroup() as group:
                work = [group.create_task(self._finish(worker, name)) for name in sorted(unfinished)]
                killer = group.create_task(self._kill_at_work(worker))
                await asyncio.wait(work)
                killer.cancel()

    async def _finish(self, worker, name):
        try:
            result, counts = await worker.ask("finish", name)
        except Killed:
            assert worker.processes[0].killed, f"a worker died: {worker.processes[0].log.read_text()}"
            return
        assert Reply.from_json(result).done == self._plans[name][1], f"{name} came to {result}"
        self._finished.add(name)
        self._soak.counts.update(counts)

    async def _kill_at_work(self, worker):
        """Soon after one of its effects, so that no kill is spent on a worker that is only waiting."""
        pid, folder = worker.processes[0].pid, self._setup.folder
        quota = self._dice.randint(1, MOST_EFFECTS_BETWEEN_KILLS)
        await effects.eventually(lambda: sum(each.pid == pid for each in effects.read(folder)) >= quota)
        await asyncio.sleep(self._dice.uniform(0, self._dice.choice([0.01, 0.1])))
        if self._soak.counts["kills"] < self._soak.kills:
            self._soak.counts["kills"] += 1
            effects.record("kill", pid, where=folder)
            await asyncio.shield(worker.kill())


class Soak:
    def __init__(self, fork_server, address, kills, seed, lease):
        self.fork_server, self.address, self.kills, self.lease = fork_server, address, kills, lease
        self.counts, self._seed = Counter(), seed

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for _ in range(min(PAIRS, 1 + self.kills // 30)):
                group.create_task(self._play_rounds())
        return self.counts

    async def _play_rounds(self):
        while self.counts["kills"] < self.kills:
            seed, self._seed, folder = self._seed, self._seed + 1, Path(tempfile.mkdtemp(prefix="soak"))
            try:
                await Round(self, seed, folder).play()
            except asyncio.CancelledError:  # it was another round that failed
                shutil.rmtree(folder)
                raise
            except Exception as error:
                error.add_note(f"The round with the seed {seed} has left its logs in {folder}.")
                raise
            shutil.rmtree(folder)


def soak(checkpointer, kills, seed, lease):
    with contextlib.ExitStack() as stack:
        address = None
        if checkpointer == "postgres":
            server = stack.enter_context(servers.own_postgres())
            asyncio.run(_make_tables(address := f"{server} dbname=postgres"))
        fork_server = stack.enter_context(contextlib.closing(ForkServer()))
        return asyncio.run(Soak(fork_server, address, kills, seed, lease).run())


async def _make_tables(address):
    async with checkpointers.open_checkpointer(address):
        pass
