"""Branches of a paused script with 150,000 small objects on its heap, and many paused interpreters."""

import ctypes
import gc
import time

import quickjs_rs
from pydantic_monty import AsyncMonty

from benchmarks.measure import Row, main, proportional_mib
from forkpoint import Interpreter, tool

OBJECTS = 150_000
BRANCHES = 100
PEER_BRANCHES = 20
PAUSED = 10_000

BUILD = f"var rows = Array.from({{length: {OBJECTS}}}, (_, id) => ({{id, name: 'row ' + id, tags: [id]}}));"


@tool(approval=True)
async def choose() -> int:
    raise AssertionError("every branch answers this call itself")


def allocated_mib():
    """Without files' pages, which come and go, or freed memory, which would hide growth."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return proportional_mib(field="Pss_Anon")


async def ours():
    async with Interpreter(tools=[choose]) as js:
        [call] = (await js.run(f"{BUILD} rows[await tools.choose()].name")).pending
        heap_mib = js._run._replica.machine.guest.size / 2**20
        before, start, branches = allocated_mib(), time.perf_counter(), []
        for index in range(BRANCHES):
            branches.append(await js.fork())
            assert (await branches[-1].resume(results={call.id: index})).value == f"row {index}"
        elapsed, grown = time.perf_counter() - start, allocated_mib() - before
        for branch in branches:
            await branch.close()
    # The branches also share one frozen copy of the heap, which is a file in memory.
    return elapsed / BRANCHES * 1000, (grown + heap_mib) / BRANCHES, heap_mib


def quickjs():
    """It cannot take a snapshot during an await, so its heap is at rest. Only restoring is timed."""
    with quickjs_rs.Runtime(memory_limit=2**28) as runtime:
        context = runtime.new_context()
        context.eval(f"{BUILD} 0")
        snapshot = context.create_snapshot()
        before, start = allocated_mib(), time.perf_counter()
        for index in range(PEER_BRANCHES):
            branch = runtime.new_context()
            runtime.restore_snapshot(snapshot, branch)
            assert branch.eval(f"rows[{index}].name") == f"row {index}"
        elapsed, grown = time.perf_counter() - start, allocated_mib() - before
    return elapsed / PEER_BRANCHES * 1000, grown / PEER_BRANCHES


async def monty():
    code = f"rows = [{{'id': n, 'name': f'row {{n}}', 'tags': [n]}} for n in range({OBJECTS})]\n"
    async with AsyncMonty() as pool:
        async with pool.checkout() as session:
            state = (await session.feed_start(code + "rows[choose()]['name']")).dump()
        start = time.perf_counter()
        for index in range(PEER_BRANCHES):
            async with pool.checkout() as session:
                paused = await session.load_snapshot(state)
                assert (await paused.resume({"return_value": index})).output == f"row {index}"
        return (time.perf_counter() - start) / PEER_BRANCHES * 1000


async def paused_interpreters():
    """The memory of the whole process, with each of them paused. Then every one is resumed."""
    waiting = []
    for index in range(PAUSED):
        js = Interpreter(tools=[choose])
        waiting.append((js, await js.run(f"const mine = {index}; mine + await tools.choose()")))
    total = proportional_mib()
    for index, (js, result) in enumerate(waiting):
        assert (await js.resume(results={result.pending[0].id: 1})).value == index + 1
        await js.close()
    return total


async def rows():
    our_ms, our_mib, heap_mib = await ours()
    total = await paused_interpreters()
    their_ms, their_mib = quickjs()
    work = f"A branch of a paused {heap_mib:.0f} MiB heap"
    return [
        Row(f"{work}: fork and resume", our_ms, "ms", "quickjs-rs", their_ms, 1 / 15),
        Row(f"{work}: fork and resume", our_ms, "ms", "pydantic-monty", await monty()),
        Row(f"{work}: memory", our_mib, "MiB", at_most=1),
        Row(f"{work}: memory", our_mib, "MiB", "quickjs-rs", their_mib),
        Row(f"{PAUSED:,} paused interpreters in one process", total, "MiB", at_most=1024),
    ]


if __name__ == "__main__":
    main(rows)
