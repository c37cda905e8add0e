import asyncio
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from forkpoint import Interpreter, Limits
from forkpoint.languages.protocol import SLICE_FUEL

FIRST_SCRIPT = "import asyncio, forkpoint; print(asyncio.run(forkpoint.Interpreter().run('6 * 7')).value)"


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_a_missing_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    cache = tmp_path / "cache"
    assert python(FIRST_SCRIPT, FORKPOINT_CACHE_DIR=str(cache)) == "42"
    files = {path: path.read_bytes() for path in cache.glob("*.cache")}
    assert len(files) == 3
    for path, whole in files.items():
        path.write_bytes(whole[:5000] + bytes(100) + whole[5100:-1])
    assert python(FIRST_SCRIPT, FORKPOINT_CACHE_DIR=str(cache)) == "42"
    assert {path: path.read_bytes() for path in cache.glob("*.cache")} == files
    # Under a file, since root may write anywhere else.
    assert python(FIRST_SCRIPT, FORKPOINT_CACHE_DIR=str(next(iter(files)) / "cache")) == "42"


def test_importing_loads_no_integration():
    heavy = (
        "langchain langchain_core langgraph temporalio mcp fastapi starlette click rich quickjs_rs pydantic"
    )
    assert python(f"import sys, forkpoint; print(set(sys.modules) & set({heavy.split()}))") == "set()"


def test_threads_with_interpreters_of_their_own_while_another_collects():
    def double(n: int) -> int:
        return n * 2

    async def scripts(thread):
        found = []
        for n in range(50):
            async with Interpreter(tools=[double]) as js:
                found.append((await js.run(f"await tools.double({{n: {n}}}) + {thread}")).value)
        return found

    stop = threading.Event()

    def collect():
        while not stop.wait(0.002):
            gc.collect(1)

    with ThreadPoolExecutor(9) as pool:
        pool.submit(collect)
        try:
            results = list(pool.map(lambda thread: asyncio.run(scripts(thread)), range(8)))
        finally:
            stop.set()
    assert results == [[n * 2 + thread for n in range(50)] for thread in range(8)]


def test_recursion_reaches_2000_on_a_small_stack():
    code = """
import asyncio, threading, forkpoint
threading.stack_size(512 * 1024)
script = "const depth = n => n ? depth(n - 1) + 1 : 0; depth(2000)"
threading.Thread(target=lambda: print(asyncio.run(forkpoint.Interpreter().run(script)).value)).start()
[thread.join() for thread in threading.enumerate() if thread.name.startswith("Thread")]
"""
    assert python(code) == "2000"


async def test_a_spinning_script_gives_the_event_loop_a_turn_after_every_slice():
    async with Interpreter(limits=Limits(compute_seconds=0.2)) as js:
        await js.run("0")
        spinning, turns = asyncio.create_task(js.run("for (;;) {}")), 0
        while not spinning.done():
            await asyncio.sleep(0)
            turns += 1
    assert spinning.result().error.type == "Timeout"
    assert turns >= 0.2 * 5e9 / SLICE_FUEL - 1


async def test_a_script_can_be_cancelled_in_the_middle_of_a_step():
    async with Interpreter() as js:
        await js.run("let n = 0")
        running = asyncio.create_task(js.run("for (let i = 0; i < 1e6; i++) n++; n"))
        for _ in range(10):
            await asyncio.sleep(0)
        assert running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        assert (await js.resume()).value == 1e6


async def test_a_result_is_committed_while_a_long_step_runs(desk):
    async with Interpreter(tools=desk.tools) as js:
        code = "const slow = tools.block(); await tools.echo(); for (let i = 0; i < 2e6; i++); await slow"
        running = asyncio.create_task(js.run(code))
        await desk.blocked.wait()
        for turn in range(20):
            await asyncio.sleep(0)
            if turn == 5:
                desk.release.set()
        assert [moment.kind for moment in await js.history()][-2:] == ["results", "results"]
        assert not running.done()
        assert (await running).value == "released"
