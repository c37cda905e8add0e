"""Previewing and repairing a script of many trivial calls, beside running it."""

import tempfile
import time
from pathlib import Path

from benchmarks.measure import Row, main, race
from forkpoint import Interpreter, Limits


async def send(n: int) -> int:
    return n


def script(count):
    return f"for (let n = 0; n < {count}; n++) await tools.send({{n}}); 'sent'"


async def running(js, count):
    start = time.perf_counter()
    assert (await js.run(script(count))).value == "sent"
    return time.perf_counter() - start


async def previewing(js, count):
    start = time.perf_counter()
    plan = await js.preview(script(count))
    seconds = time.perf_counter() - start
    assert (len(plan.calls), plan.incomplete) == (count, False)
    return seconds


async def repairing(js, count):
    assert (await js.run(f"{script(count)}.x.y")).status == "error"
    start = time.perf_counter()
    result = await js.repair(script(count))
    seconds = time.perf_counter() - start
    assert result.value == "sent" and {call.source for call in result.calls} == {"record"}
    return seconds


def timed(work, count, store):
    async def run():
        async with Interpreter(tools=[send], store=store, limits=Limits(max_calls=None)) as js:
            await js.run("await tools.send({n: 0})")
            return await work(js, count)

    return run


async def rows():
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for where, store in (("on SQLite", Path(folder, "runs.db")), ("no store", None)):
            works = [timed(work, 1000, store) for work in (running, previewing, repairing)]
            ran, *others = await race(*works, rounds=9)
            large = await race(timed(previewing, 10_000, store), timed(repairing, 10_000, store), rounds=2)
            for what, small, big in zip(("Previewing", "Repairing"), others, large, strict=True):
                found += [
                    Row(f"{what} 1,000 calls, {where}", small, "ms", "running them", ran, 1),
                    Row(f"{what} 10,000 calls, {where}: each", big / 10, "µs", "of 1,000", small, 1.5),
                ]
    return found


if __name__ == "__main__":
    main(rows)
