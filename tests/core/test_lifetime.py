"""Closing, cancelling, other event loops and child processes."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys

import pytest

from forkpoint import BusyError, Interpreter, UsageError, current_call
from forkpoint.store import open_store


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_closing_cuts_a_script_off_and_frees_the_run(elsewhere, open_run, desk):
    js = open_run()
    running = asyncio.create_task(js.run("[await tools.stamp(), await tools.block()]"))
    queued = asyncio.create_task(js.run("await tools.stamp()"))
    await desk.blocked.wait()
    await (asyncio.to_thread(asyncio.run, js.close()) if elsewhere else js.close())
    desk.release.set()
    async with open_run() as again:
        assert (await again.resume()).value == [1, "released"]
    for task in (running, queued):
        with pytest.raises(UsageError, match="was closed"):
            await task
    assert desk.counts == {"stamp": 1, "block": 2}


async def test_a_tool_that_closes_or_forks_its_own_interpreter_does_not_hang():
    async def close():
        await js.close()

    async def fork():
        await js.fork(timeout=3600)

    js = Interpreter(tools=[close, fork])
    assert "its own call" in (await js.run("await tools.fork()")).error.message
    with pytest.raises(UsageError, match="was closed"):
        await js.run("await tools.close()")


async def test_a_fork_that_its_parent_is_closed_under_is_open(open_run, desk):
    js = open_run()
    running = asyncio.create_task(js.run("await tools.block()"))
    await desk.blocked.wait()
    forking = asyncio.create_task(js.fork())
    await asyncio.sleep(0)
    await js.close()
    await asyncio.gather(running, return_exceptions=True)
    desk.release.set()
    async with await forking as branch:
        assert (await branch.resume()).value == "released"


async def test_cancelling_at_any_await_repeats_no_finished_call(open_run, eager_snapshots):
    finished = []

    async def work(n: int):
        for _ in range(n):
            await asyncio.sleep(0)
        finished.append(current_call().idempotency_key)
        return n

    code = """const slow = tools.work({n: 3}); await tools.work({n: 0})
        await Promise.allSettled(Array.from({length: 200}, () => tools.work({n: "bad"})))
        await slow + await tools.work({n: 1})"""
    for turns in itertools.count():
        finished.clear()
        async with open_run(f"run {turns}", tools=[work]) as js:
            task = asyncio.create_task(js.run(code, id="job"))
            for _ in range(turns):
                await asyncio.sleep(0)
            was_done = not task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            assert (await js.run(code, id="job")).value == 4
        assert len(finished) == len(set(finished)) == 3
        if was_done:
            break


async def test_a_second_cancellation_loses_no_finished_call(open_run):
    async def cancel_twice():
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        task.cancel()
        return "finished"

    async with open_run(tools=[cancel_twice]) as js:
        task = asyncio.create_task(js.run("await tools.cancelTwice()"))
        await asyncio.gather(task, return_exceptions=True)
        assert (await js.history())[-1].summary == "finished cancel_twice #1"


def test_an_interpreter_moves_between_event_loops_but_is_not_shared(desk):
    js = Interpreter(tools=desk.tools)

    async def two_at_once():
        first = asyncio.create_task(js.run("await tools.wait({ms: 1})"))
        return [result.value for result in await asyncio.gather(first, js.run("2"))]

    assert asyncio.run(two_at_once()) == asyncio.run(two_at_once()) == [1, 2]

    async def from_two_loops():
        running = asyncio.create_task(js.run("await tools.block()"))
        await desk.blocked.wait()
        with pytest.raises(BusyError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, js.run("1"))
        desk.release.set()
        return (await running).value

    assert asyncio.run(from_two_loops()) == "released"


FORKING = """
import asyncio, os, sys
from forkpoint import Interpreter

def run(js, code):
    return asyncio.run(js.run(code)).value

inherited = Interpreter("inherited", store=sys.argv[1])
run(inherited, "var x = 1")
(written, has_written), (closed, has_closed) = os.pipe(), os.pipe()
if os.fork() == 0:
    own = Interpreter("own", store=sys.argv[1])
    run(own, "var x = 1")
    os.write(has_written, b".")
    os.read(closed, 1)
    os._exit(run(own, "x = 2") - run(inherited, "x = 2"))
os.close(has_written)
os.read(written, 1)
asyncio.run(inherited.close())
os.write(has_closed, b".")
print(os.wait()[1], *(run(Interpreter(name, store=sys.argv[1]), "x") for name in ("own", "inherited")))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_a_child_process_keeps_its_commits_when_its_parent_closes_the_store(store):
    assert subprocess.check_output([sys.executable, "-c", FORKING, store], text=True, timeout=80) == "0 2 2\n"


ABANDONING = """
import asyncio, gc, logging, sys
from forkpoint import Interpreter

async def start(js):
    await js.run("1", id="first")
    js.task = asyncio.create_task(js.run("for (;;);"))
    for _ in range(5):
        await asyncio.sleep(0)

def abandon(js):
    loop = asyncio.new_event_loop()
    loop.run_until_complete(start(js))
    loop.close()
    return js

logging.disable()
abandon(Interpreter("run", store=sys.argv[1]))
gc.collect()
print(asyncio.run(Interpreter("run", store=sys.argv[1]).cancel()).error.type)
left_for_the_exit = abandon(Interpreter())
"""


def test_a_script_that_is_abandoned_in_the_middle_of_a_step_is_collected_safely(store):
    environment = {**os.environ, "MALLOC_PERTURB_": "165"}  # glibc then overwrites what is freed
    command = [sys.executable, "-c", ABANDONING, store]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=80)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Cancelled\n", "")


async def test_closing_a_store_waits_for_no_lock(store):
    """The garbage collector may do it on a thread that holds any."""
    first, second = await open_store(store), await open_store(store)
    with first.database._mutex:
        await asyncio.wait_for(asyncio.to_thread(second.close), 30)
    assert await first.runs() == []
    first.close()


async def test_an_empty_id_is_an_id(open_run):
    async with open_run() as js:
        assert [(await js.run("await tools.stamp()", id="")).value for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("options", [{"store": 3}, {"store": "a\0b"}, {"store": ""}, {"redact": True}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(UsageError):
        Interpreter(**options)
