"""A process that kills itself at a named point, such as `after:results:2`. See test_crashes.py.

python -m tests.core.victim FOLDER [POINT]
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

from forkpoint import ConflictError, Interpreter, Limits, NotFoundError, current_call, journal, tool
from forkpoint.driver import checkpoints
from forkpoint.store import open_store
from forkpoint.store.sql.journal import SqlJournal
from forkpoint.store.sql.store import SqlStore


def arm(point):
    passed = Counter()

    def reach(name):
        passed[name] += 1
        if f"{name}:{passed[name]}" == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def around(method, name_of):
        original = getattr(SqlJournal, method)

        async def watched(*args):
            reach(f"before:{name_of(*args)}")
            result = await original(*args)
            reach(f"after:{name_of(*args)}")
            return result

        setattr(SqlJournal, method, watched)

    around("append", lambda _, position, entry: journal.KINDS[type(entry)])
    around("save_snapshot", lambda *_: "snapshot")
    around("fork", lambda *_: "fork")
    # Inside the transactions of a fork and of a deletion.
    for name, method in [("inside:insert", "insert"), ("inside:delete", "_trim")]:
        original = getattr(SqlStore, method)
        setattr(SqlStore, method, lambda *a, name=name, original=original: (original(*a), reach(name))[0])
    return reach


def executions(folder):
    log = Path(folder, "executions")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


async def main(folder, point=None):
    reach = arm(point)
    checkpoints.is_due = lambda debt, machine, mid_script: not mid_script

    def record(label):
        with Path(folder, "executions").open("a") as log:
            print(label, current_call().idempotency_key, file=log)
        reach(f"inside:{label.rstrip('0123456789')}")

    async def step(n: int) -> int:
        record(f"step{n}")
        return n * 10

    @tool(approval=True)
    async def pay() -> str:
        record("pay")
        return "paid"

    def open_run(name):
        return Interpreter(
            name, store=Path(folder, "runs.db"), tools=[step, pay], limits=Limits(concurrency=2)
        )

    done = Path(folder, "parent-done")
    if not done.exists():
        async with open_run("parent") as js:
            await js.run("let laps = 0; const first = await tools.step({n: 1})", id="one")
            await js.run("laps = 99; await tools.step({n: 2}); (function f() { f() })()", id="limit")
            code = """laps++; const all = await Promise.all([3, 4, 5].map(n => tools.step({n})));
                await new Promise(done => setTimeout(done, 2));
                [laps, first, all, await tools.pay(), await tools.step({n: 6})]"""
            result = await js.run(code, id="two")
            while result.pending:
                [call] = result.pending
                if call.reason == "approval":
                    result = await js.resume(approve=[call.id])
                elif any(label == "pay" for label, _ in executions(folder)):
                    result = await js.resume(results={call.id: "paid"})
                else:
                    result = await js.resume(retry=[call.id])
            with contextlib.suppress(ConflictError):
                await js.fork("child")
            Path(folder, "value").write_text(json.dumps(result.value))
            done.touch()
    with contextlib.suppress(NotFoundError):
        await (await open_store(Path(folder, "runs.db"))).delete("parent")
    reach("after:delete")
    async with open_run("child") as js:
        print(
            json.dumps([json.loads(Path(folder, "value").read_text()), (await js.run("[laps, all]")).value])
        )


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
