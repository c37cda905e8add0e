"""Python scripts: beside pydantic-monty, beside the CPython that runs this, and beside our JavaScript."""

import asyncio
import contextlib
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

from pydantic_monty import AsyncMonty

from benchmarks import calls
from benchmarks.branches import choose
from benchmarks.measure import Row, main, race
from forkpoint import Interpreter, Limits
from forkpoint.driver.world import warm

LIMITS = Limits(compute_seconds=60, memory_bytes=2**28)
OBJECTS = 180_000
BRANCHES = 5

# Each defines `work`, in the part of Python that Monty has.
COMPUTING = {
    "arithmetic in a loop": """
def work():
    total = 0
    for n in range(400_000):
        total = (total * 31 + n) % 1_000_003
    return total""",
    "function calls": """
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def work():
    return fib(26)""",
    "grouping and sorting records": """
def work():
    rows = [{"id": n, "name": f"row {n * 7919 % 1000}", "total": n % 97} for n in range(30_000)]
    totals = {}
    for row in sorted(rows, key=lambda row: row["name"]):
        totals[row["name"]] = totals.get(row["name"], 0) + row["total"]
    return max(totals.values())""",
    "`json`": """
import json
def work():
    rows = [{"id": n, "name": "row", "tags": [n, 1.5, None]} for n in range(2000)]
    return sum(len(json.loads(json.dumps(rows))) for _ in range(8))""",
    "`re`": r"""
import re
def work():
    text = "GET /api/users/17 200 12ms from ada@example.com\n" * 8000
    return len(re.findall(r"(\w+)@(\w+)\.com", text)) + len(re.sub(r"\d+", "#", text))""",
}

START = """
import asyncio, sys, forkpoint
assert asyncio.run(forkpoint.Interpreter(language=sys.argv[1]).run("6 * 7")).value == 42
"""


async def calling(pool):
    found = []
    for way, _, code, target in calls.WAYS:
        ours, theirs = await race(calls.ours(code, language="python"), calls.monty(pool, code), rounds=11)
        at_most = target if way == "in sequence" else None
        found.append(Row(f"{calls.COUNT:,} calls {way}", ours, "ms", "pydantic-monty", theirs, at_most))
    return found


async def branching(pool):
    build = f"rows = [{{'id': n, 'name': f'row {{n}}', 'tags': [n]}} for n in range({OBJECTS})]\n"
    async with pool.checkout() as session:
        state = (await session.feed_start(f"{build}rows[choose()]['name']")).dump()

    async def theirs():
        async with pool.checkout() as session:
            paused = await session.load_snapshot(state)
            assert (await paused.resume({"return_value": 7})).output == "row 7"

    async with Interpreter(language="python", tools=[choose], limits=LIMITS) as py:
        [call] = (await py.run(f"{build}rows[await choose()]['name']")).pending
        machine = py._run._replica.machine
        mib = (machine.heap_bytes - machine.runtime.image.size) / 2**20

        async def ours():
            async with await py.fork() as branch:
                assert (await branch.resume(results={call.id: 7})).value == "row 7"

        start = time.perf_counter()
        await ours()
        first = (time.perf_counter() - start) * 1000
        later, monty = await race(ours, theirs, rounds=BRANCHES)
    work = f"Fork and resume a paused {mib:.0f} MiB heap"
    return [
        Row(work, later, "ms", "pydantic-monty", monty, 1 / 20),
        Row(f"{work}: the first branch, which freezes it", first, "ms", "pydantic-monty", monty),
    ]


async def computing(pool, name, code):
    exec(code, scope := {})
    expected = scope["work"]()

    async with Interpreter(language="python", limits=LIMITS) as py, pool.checkout() as session:
        await py.run(code)
        await session.feed_run(code)

        async def ours():
            assert (await py.run("work()")).value == expected

        async def native():
            assert scope["work"]() == expected

        async def monty():
            assert await session.feed_run("work()") == expected

        our_ms, native_ms, monty_ms = await race(ours, native, monty, rounds=5)
    cpython = f"CPython {sys.version_info.major}.{sys.version_info.minor}"
    return [
        Row(f"Computing: {name}", our_ms, "ms", cpython, native_ms, 5),
        Row(f"Computing: {name}", our_ms, "ms", "pydantic-monty", monty_ms),
    ]


async def storing(pool):
    """A store takes a snapshot only when replaying would cost more, so this counts one as well."""
    code = "import asyncio\nlate = list(range(20))\nawait asyncio.gather(choose(), choose(), choose())"
    with tempfile.TemporaryDirectory() as folder:
        async with Interpreter("a", store=Path(folder, "runs.db"), language="python", tools=[choose]) as py:
            assert len((await py.run(code)).pending) == 3
            await py._run._replica.snapshot()
        size = stored_bytes(Path(folder, "runs.db"))
    async with pool.checkout() as session:
        theirs = len((await session.feed_start(code)).dump())
    work = "A small paused script, with a snapshot"
    return [
        Row(work, size / 1024, "KiB", at_most=50),
        Row(work, size / 1024, "KiB", "pydantic-monty", theirs / 1024),
    ]


def stored_bytes(path):
    """Of every value in the journal and the snapshots."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        found = [
            row for table in ("entries", "snapshots") for row in database.execute(f"SELECT * FROM {table}")
        ]
    return sum(len(value) if isinstance(value, str | bytes) else 8 for row in found for value in row)


async def starting():
    def process(language):
        async def start():
            child = await asyncio.create_subprocess_exec(sys.executable, "-c", START, language)
            assert await child.wait() == 0

        return start

    python, javascript = await race(process("python"), process("javascript"), rounds=5)
    return [Row("A new process runs its first script", python, "ms", "our JavaScript", javascript, 2)]


async def rows():
    warm("python")
    async with AsyncMonty() as pool:
        found = [*await calling(pool), *await branching(pool)]
        for name, code in COMPUTING.items():
            found += await computing(pool, name, code)
        found += await storing(pool)
    return [*found, *await starting()]


if __name__ == "__main__":
    main(rows)
