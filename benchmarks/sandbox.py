"""Forking a sandbox that has pandas and a data frame loaded, beside a bare os.fork and cold starts."""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Row, main, proportional_mib, race
from forkpoint.sandbox import Sandbox
from tests.sandbox.leaks import descendants

CHILDREN = 100
ROWS = 1_000_000
LOAD = f"""
import numpy, pandas
frame = pandas.DataFrame({{"n": numpy.arange({ROWS}), "x": numpy.random.rand({ROWS})}})
"""
# Each side is timed until every child is ready for work.
BARE_FORKS = f"""{LOAD}
import os, signal, time
ready, announce = os.pipe()
while input():
    start, children = time.perf_counter(), []
    for _ in range({CHILDREN}):
        children.append(os.fork() or (os.write(announce, b"."), signal.pause()))
    assert [os.read(ready, 1) for _ in children] == [b"."] * {CHILDREN}
    seconds = time.perf_counter() - start
    for child in children:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    print(seconds, flush=True)
"""


def memory_below():
    """Of every process under this one, with its page tables."""
    total = 0
    for pid in descendants(os.getpid()):
        status = Path(f"/proc/{pid}/status").read_text()
        total += proportional_mib(pid) + int(status.partition("VmPTE:")[2].split()[0]) / 1024
    return total


async def python(code, **options):
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, stdin=pipe, stdout=pipe, **options
    )


async def cold_starts():
    """With bytecode cached, as it may not be in this environment: compiling would flatter the forks."""
    cores = asyncio.Semaphore(len(os.sched_getaffinity(0)))

    async def start(cache):
        variables = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        async with cores:
            output, _ = await (await python(f"{LOAD}print(len(frame))", env=variables)).communicate()
            assert int(output) == ROWS

    with tempfile.TemporaryDirectory() as cache:
        await start(cache)
        began = time.perf_counter()
        await asyncio.gather(*(start(cache) for _ in range(CHILDREN)))
        return (time.perf_counter() - began) * 1000


async def rows():
    bare = await python(BARE_FORKS)
    sizes = []

    async def bare_forks():
        bare.stdin.write(b"go\n")
        return float(await bare.stdout.readline())

    async with Sandbox() as box:
        assert (await box.python(LOAD)).status == "done"

        async def forks(count=CHILDREN):
            before, began = memory_below(), time.perf_counter()
            branches = await asyncio.gather(*(box.fork(hint=str(number)) for number in range(count)))
            seconds = time.perf_counter() - began
            check = "[len(frame), int(open('/run/hint').read())]"
            results = await asyncio.gather(*(branch.python(check) for branch in branches))
            assert [result.value for result in results] == [[ROWS, number] for number in range(count)]
            sizes.append((memory_below() - before) / count)
            await asyncio.gather(*(branch.close() for branch in branches))
            return seconds

        ours, theirs = await race(forks, bare_forks, rounds=5)
        each = max(sizes)
        [one] = await race(lambda: forks(1))
    await bare.communicate(b"\n")

    work = f"Fork {CHILDREN} sandboxes with pandas and a data frame loaded"
    return [
        Row(work, ours, "ms", "os.fork, with no isolation", theirs, at_most=4),
        Row(work, ours, "ms", "cold starts of Python, on every core", await cold_starts(), at_most=1 / 20),
        Row("Memory of each of them, after a script", each, "MiB", at_most=5),
        Row("Fork one such sandbox", one, "ms"),
    ]


if __name__ == "__main__":
    main(rows)
