"""Each kind of work at its usual size and at ten times that. Cost may grow no faster than the work.

A row is the cost for each unit of work at the larger size, beside the same at the smaller.
"""

import asyncio
import contextlib
import functools
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Any

from benchmarks.measure import Row, main, race
from forkpoint import Interpreter, Limits, tool

# A cost that grew with the square of the work would show as 10. This allows for caches and noise.
IN_PROPORTION = 1.5
LIMITS = Limits(compute_seconds=600, memory_bytes=2**30, max_calls=None)


async def echo(v: Any) -> Any:
    return v


@tool(approval=True)
async def choose() -> int:
    raise AssertionError("every branch answers this call itself")


def interpreter(store, name=None):
    return Interpreter(name, store=store, tools=[echo, choose], limits=LIMITS)


def rows_of(count):
    return f"var rows = Array.from({{length: {count}}}, (_, id) => ({{id, name: 'row ' + id, tags: [id]}}));"


async def timed(js, code, expected):
    start = time.perf_counter()
    assert (await js.run(code)).value == expected
    return time.perf_counter() - start


async def calls_in_sequence(store, count):
    async def work():
        async with interpreter(store) as js:
            return await timed(
                js, f"let n = 0; while (n < {count}) n += await tools.echo({{v: 1}}); n", count
            )

    return work


async def calls_in_parallel(store, count):
    code = f"(await Promise.all(Array.from({{length: {count}}}, (_, v) => tools.echo({{v}})))).length"

    async def work():
        async with interpreter(store) as js:
            return await timed(js, code, count)

    return work


async def round_trip(store, count):
    async def work():
        async with interpreter(store) as js:
            await js.run(rows_of(count))
            return await timed(js, "(await tools.echo({v: rows})).at(-1).id", count - 1)

    return work


async def reopening(store, code, expected):
    async with interpreter(store, "run") as js:
        assert (await js.run(code)).value == expected


async def heap(store, count):
    async with interpreter(store, "run") as js:
        await js.run(rows_of(count))
    return functools.partial(reopening, store, "rows.length", count)


async def history(store, count):
    """Reopens at ten lengths up to `count`, because the distance from the last snapshot varies."""
    names = []
    async with interpreter(store, "run") as js:
        await js.run("let n = 0")
        for done in range(1, count + 1):
            await js.run("n += await tools.echo({v: 1})")
            if count - done < 500 and done % 50 == 0:
                names.append((f"at-{done}", done))
                await (await js.fork(names[-1][0])).close()

    async def work():
        start = time.perf_counter()
        for name, done in names:
            async with interpreter(store, name) as js:
                assert (await js.run("n")).value == done
        return (time.perf_counter() - start) / len(names)

    return work


async def branches(store, count):
    async def work():
        async with interpreter(store) as js, contextlib.AsyncExitStack() as opened:
            [call] = (await js.run(f"{rows_of(5000)} rows[await tools.choose()].id")).pending
            start = time.perf_counter()
            for index in range(count):
                branch = await opened.enter_async_context(await js.fork())
                assert (await branch.resume(results={call.id: index})).value == index
            return time.perf_counter() - start

    return work


async def runs_per_store(store, count):
    async def add_runs(how_many):
        start = time.perf_counter()
        for index in range(how_many):
            async with interpreter(store) as js:
                assert (await js.run(f"await tools.echo({{v: {index}}})")).value == index
        return (time.perf_counter() - start) / how_many

    await add_runs(count)
    return functools.partial(add_runs, 20)


# The work, its usual size, and whether its cost should be in proportion to that or not depend on it.
KINDS = [
    ("{:,} calls in sequence, for each", calls_in_sequence, 1000, True),
    ("{:,} calls in parallel, for each", calls_in_parallel, 1000, True),
    ("{:,} rows to a tool and back, for each", round_trip, 5000, True),
    ("Reopening a heap of {:,} rows, for each", heap, 50_000, True),
    ("Reopening after {:,} scripts", history, 1000, False),
    ("{:,} branches, for each", branches, 100, True),
    ("A new run in a store of {:,}", runs_per_store, 1000, False),
]


async def compare_sizes(work, prepare, usual, per_unit):
    sizes = usual, 10 * usual
    with tempfile.TemporaryDirectory() as folder:
        stores = [Path(folder, f"{size}.db") for size in sizes]
        # These keep the files open, as a long-lived program would.
        async with interpreter(stores[0]), interpreter(stores[1]):
            rivals = [await prepare(store, size) for store, size in zip(stores, sizes, strict=True)]
            times = await race(*rivals, rounds=5)
    small, large = (ms * 1000 / (size if per_unit else 1) for ms, size in zip(times, sizes, strict=True))
    return Row(work.format(sizes[1]), large, "µs", f"{usual:,}", small, IN_PROPORTION)


async def bytes_per_row(count):
    """The growth of the script's heap, and the peak of Python's."""
    async with interpreter(None) as js:
        await js.run("await tools.echo({v: 0})")
        guest = js._run._replica.machine.guest
        before = guest.size
        tracemalloc.start()
        await timed(js, f"{rows_of(count)} (await tools.echo({{v: rows}})).at(-1).id", count - 1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return (guest.size - before + peak) / count


async def longest_delay(code):
    """How late a timer on the caller's loop is, at worst, while a script runs to its limit."""
    async with Interpreter() as js:
        await js.run("0")
        spinning, worst = asyncio.create_task(js.run(code)), 0
        while not spinning.done():
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            worst = max(worst, time.perf_counter() - start - 0.001)
        assert spinning.result().error.type == "Timeout"
        return worst * 1000


SPINS = [
    "for (;;);",
    "for (;;) await null",
    "/(a+)+$/.test('a'.repeat(99) + '!')",
    "const all = Array.from({length: 1e6}, Math.random); for (;;) all.toSorted()",
]


async def rows():
    found = [await compare_sizes(*kind) for kind in KINDS]
    small, large = await bytes_per_row(5000), await bytes_per_row(50_000)
    delay = max([await longest_delay(code) for code in SPINS])
    return [
        *found,
        Row("50,000 rows to a tool and back: memory for each", large, "bytes", "5,000", small, IN_PROPORTION),
        Row("The event loop's longest delay while a script spins", delay, "ms", at_most=100),
    ]


if __name__ == "__main__":
    main(rows)
