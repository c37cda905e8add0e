"""Four workers share a Postgres store, and are killed and have their connections dropped at random.

Every other round goes through PgBouncer. A script has *lanes* that run side by side, each making its calls
one after another. Each execution of a tool returns a new receipt, and is a line in one log, as is each fault.
So the log shows a call that ran again although it had finished or its worker lived, a once-only call that ran
twice, one that ran without approval, and a script whose value is not the receipts of its calls.
"""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psycopg

from benchmarks.soak.interpreter import warm_up
from benchmarks.soak.service_worker import Log, Worker, is_approved
from tests.store import servers

WORKERS = 4
MOST_RUNS, SCRIPTS, LANES, STEPS = 24, 2, 2, 5
TOOLS = {"stamp": 6, "charge": 3, "refund": 1}
"""With their weights. The first may be retried, the second is once-only, and the third needs approval."""
MOST_EFFECTS_BETWEEN_FAULTS = 4
STUCK_SECONDS = 120
"""Without any effect or result."""

_DROP = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = %s"


def plan(dice):
    """For each script of a run, its lanes. A lane has the tool of each of its calls, by the call's number."""
    numbers = iter(range(SCRIPTS * LANES * STEPS))
    return [
        [
            {next(numbers): dice.choices([*TOOLS], TOOLS.values())[0] for _ in range(STEPS)}
            for _ in range(LANES)
        ]
        for _ in range(SCRIPTS)
    ]


def code_of(lanes):
    """Its value is the receipts of its run so far, so it depends on the variables of earlier scripts."""
    calls = [
        [f"await tools.{tool}({{n: {n}}}).catch(e => e.name)" for n, tool in lane.items()] for lane in lanes
    ]
    work = ", ".join(f"(async () => [{', '.join(lane)}])()" for lane in calls)
    return f"(globalThis.receipts ??= []).push(...(await Promise.all([{work}])).flat()); receipts"


def check(events, plans):
    """Raises AssertionError at the first event that breaks a guarantee."""
    crashed = {(each.pid, each.run) for each in events if each.kind == "crash"}
    never_ran = {(each.run, each.n) for each in events if each.kind == "uncertain" and not each.value}
    killed, approved, latest, executions = set(), set(), {}, defaultdict(list)
    for event in events:
        call, lane = (event.run, event.n), (event.run, event.n // STEPS)
        if event.kind == "kill":
            killed.add(event.pid)
        elif event.kind == "approve":
            approved.add(call)
        elif event.kind in TOOLS:
            assert event.n >= latest.get(lane, 0), f"a finished call ran again: {event}"
            assert event.kind != "refund" or call in approved, f"a call ran without approval: {event}"
            assert call not in never_ran, f"a call ran after it was taken for crashed: {event}"
            for earlier in executions[call][-1:]:
                assert event.kind == "stamp", f"a once-only or approved call ran twice: {event}"
                assert earlier.key == event.key, f"a retry had another key: {event}"
                has_stopped = earlier.pid in killed or (earlier.pid, event.run) in crashed
                assert has_stopped, f"a call ran again while its worker lived: {event}"
            latest[lane] = event.n
            executions[call].append(event)
    assert len({each[0].key for each in executions.values()}) == len(executions), "two calls share a key"

    def receipt(run, n, tool):
        if tool == "refund" and not is_approved(n):
            return "RejectedError"
        if (run, n) in never_ran:
            return "never ran"
        assert (run, n) in executions, f"call {n} of {run} was lost"
        return executions[run, n][-1].value

    for event in events:
        if event.kind == "result":
            lanes = [lane for script in plans[event.run][: event.n + 1] for lane in script]
            expected = [receipt(event.run, n, tool) for lane in lanes for n, tool in lane.items()]
            assert event.value == expected, f"a script should have come to {expected}: {event}"
    return {
        "runs": len(plans),
        "calls": len(executions),
        "retried after a crash": sum(map(len, executions.values())) - len(executions),
        "uncertain": len({(each.run, each.n) for each in events if each.kind == "uncertain"}),
        "operations that a drop ended": sum(each.kind == "crash" for each in events),
    }


class Round:
    """A new store, and runs from their start to their end. `counts` are those of the whole soak."""

    def __init__(self, server, admin, folder, seed, kills, counts):
        self._dice, self._admin, self._kills, self._counts = random.Random(seed), admin, kills, counts
        runs = min(MOST_RUNS, 2 + (kills - counts["kills"]) // 4)
        self._plans = {f"run{n}": plan(self._dice) for n in range(runs)}
        self._log, self._address = Log(folder / "log"), servers.address_of(server)
        scripts = {name: [*map(code_of, each)] for name, each in self._plans.items()}
        self._worker, self._processes = Worker(self._address, self._log, scripts), {}

    def play(self):
        try:
            for _ in range(WORKERS):
                self._start()
            self._cause_faults()
        finally:
            for pid in [*self._processes]:
                self._kill(pid)
        self._counts.update(check(self._log.events(), self._plans))

    def _cause_faults(self):
        """Each soon after an effect, and to the worker that had it, so that none is spent on an idle one."""
        seen, quota, ended, deadline = 0, 1, set(), time.monotonic() + STUCK_SECONDS
        while len(ended) < len(self._plans):
            time.sleep(0.01)
            assert time.monotonic() < deadline, f"these runs are stuck: {sorted(self._plans.keys() - ended)}"
            assert all(each.is_alive() for each in self._processes.values()), "a worker has failed"
            events = self._log.events()[seen:]
            seen += len(events)
            ended |= {each.run for each in events if (each.kind, each.n) == ("result", SCRIPTS - 1)}
            busy = [each.pid for each in events if each.kind in TOOLS and each.pid in self._processes]
            if not busy:
                continue
            deadline = time.monotonic() + STUCK_SECONDS
            if (quota := quota - len(busy)) <= 0:
                quota = self._dice.randint(1, MOST_EFFECTS_BETWEEN_FAULTS)
                time.sleep(self._dice.uniform(0, self._dice.choice([0.003, 0.03])))
                self._fault(busy[-1])

    def _fault(self, pid):
        counts = self._counts
        due = [kind for kind in ("kills", "drops") if counts[kind] < self._kills]
        if due and self._dice.choice(due) == "kills":
            self._kill(pid)
            self._start()
            counts["kills"] += 1
        elif due:
            self._log.add("drop", pid)
            [dropped] = self._admin.execute(_DROP, [f"worker{pid}"]).fetchone()
            counts.update({"drops": int(dropped > 0), "connections dropped": dropped})

    def _start(self):
        process = multiprocessing.get_context("fork").Process(target=self._worker.work)
        process.start()
        self._processes[process.pid] = process

    def _kill(self, pid):
        with contextlib.closing(self._processes.pop(pid)) as process:
            process.kill()
            process.join()
        self._log.add("kill", pid)


def soak(kills, seed, lease):
    """There are as many drops as kills. A drop ends all of one worker's connections."""
    import forkpoint.store.postgres.database  # noqa: F401 (so that each worker starts at once)

    asyncio.run(warm_up("javascript"))
    os.environ["FORKPOINT_LEASE_SECONDS"] = str(lease)
    counts = Counter()
    gc.freeze()  # or each worker's first collection would copy all that it inherited
    with (
        servers.own_postgres() as server,
        servers.pgbouncer_before(server) as bouncer,
        psycopg.connect(f"{server} dbname=postgres", autocommit=True) as admin,
    ):
        while min(counts["kills"], counts["drops"]) < kills:
            folder = Path(tempfile.mkdtemp(prefix="soak"))
            try:
                Round(bouncer if seed % 2 else server, admin, folder, seed, kills, counts).play()
            except Exception as error:
                error.add_note(f"The round with the seed {seed} has left its log in {folder}.")
                raise
            shutil.rmtree(folder)
            seed += 1
    return counts
