"""1,000 trivial async calls: beside pydantic-monty, and on SQLite beside no store."""

import tempfile
import time
from pathlib import Path

from pydantic_monty import AsyncMonty

from benchmarks.measure import Row, main, race
from forkpoint import Interpreter

COUNT = 1000
TOTAL = sum(range(COUNT))
STREAMING = "pydantic-monty, `stream_async_calls`"

# The work, our script, Monty's, and the target for ours / Monty's.
WAYS = [
    (
        "in sequence",
        f"let total = 0; for (let n = 0; n < {COUNT}; n++) total += await tools.echo({{n}}); total",
        f"total = 0\nfor n in range({COUNT}):\n    total += await echo(n=n)\ntotal",
        1 / 1.2,
    ),
    (
        "in parallel",
        f"(await Promise.all(Array.from({{length: {COUNT}}}, (_, n) => tools.echo({{n}}))))"
        ".reduce((a, b) => a + b)",
        f"import asyncio\nsum(await asyncio.gather(*[echo(n=n) for n in range({COUNT})]))",
        1 / 2,
    ),
]


async def echo(n: int) -> int:
    return n


def ours(code, **options):
    async def run():
        async with Interpreter(tools=[echo], **options) as js:
            await js.run('await tools.echo({"n": 0})')
            start = time.perf_counter()
            assert (await js.run(code)).value == TOTAL
            return time.perf_counter() - start

    return run


def monty(pool, code):
    async def run():
        async with pool.checkout(limits={"max_suspensions": 10 * COUNT}) as session:
            await session.feed_run("await echo(n=0)", external_lookup={"echo": echo})
            start = time.perf_counter()
            assert await session.feed_run(code, external_lookup={"echo": echo}) == TOTAL
            return time.perf_counter() - start

    return run


async def rows():
    found = []
    async with AsyncMonty() as pool, AsyncMonty(stream_async_calls=True) as streaming:
        for way, code, python, target in WAYS:
            with tempfile.TemporaryDirectory() as folder:
                stored = ours(code, store=Path(folder, "runs.db"))
                rivals = ours(code), stored, monty(pool, python), monty(streaming, python)
                memory, sqlite, theirs, streamed = await race(*rivals, rounds=15)
            work = f"{COUNT:,} calls {way}"
            found += [
                Row(f"{work}, on SQLite", sqlite, "ms", "no store", memory, 2),
                Row(f"{work}, no store", memory, "ms", "pydantic-monty", theirs, target),
                Row(f"{work}, no store", memory, "ms", STREAMING, streamed, 1 / 1.1),
            ]
    return found


if __name__ == "__main__":
    main(rows)
