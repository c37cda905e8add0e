"""Sync calls that hang."""

import asyncio
import subprocess
import sys
import threading

import pytest

from forkpoint import Interpreter, Limits, tool
from forkpoint.driver import threads


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


async def hang(count, release):
    """Starts calls that block until `release`, and gives up on them once all are running."""
    running = asyncio.Semaphore(0)
    loop = asyncio.get_running_loop()

    def block():
        loop.call_soon_threadsafe(running.release)
        release.wait(60)

    calls = [asyncio.create_task(threads.threads.run(block)) for _ in range(count)]
    for _ in calls:
        await running.acquire()
    return calls


async def give_up(calls):
    for call in calls:
        call.cancel()
    await asyncio.gather(*calls, return_exceptions=True)


async def test_other_tools_run_after_hundreds_of_calls_have_hung(release):
    @tool(timeout=0.2)
    def stuck() -> None:
        release.wait(60)

    @tool(timeout=20)
    def fine() -> int:
        return 1

    code = "await Promise.allSettled(Array(600).fill().map(() => tools.stuck())); await tools.fine()"
    async with Interpreter(tools=[stuck, fine], limits=Limits(concurrency=300)) as js:
        assert (await js.run(code)).value == 1


async def test_a_call_that_waits_its_turn_starts_when_another_is_abandoned_but_never_once_cancelled(release):
    ran, hung = [], await hang(threads.MAX_AT_ONCE, release)
    cancelled = asyncio.create_task(threads.threads.run(lambda: ran.append("cancelled")))
    waiting = asyncio.create_task(threads.threads.run(lambda: ran.append("waiting")))
    await asyncio.sleep(0)
    await give_up([cancelled])
    await give_up(hung)
    await waiting
    assert ran == ["waiting"]


async def test_past_the_limit_a_call_fails_with_the_cause(release, monkeypatch):
    monkeypatch.setattr(threads, "threads", threads.Threads())
    monkeypatch.setattr(threads, "MAX_ABANDONED", 3)
    await give_up(await hang(3, release))
    with pytest.raises(Exception, match=r"did not run\. 3 earlier calls to sync tools timed out"):
        await threads.threads.run(lambda: pytest.fail("it ran"))
    release.set()
    threads.threads.finish()
    assert await threads.threads.run(lambda: 1) == 1


async def test_a_call_fails_with_the_cause_if_the_system_has_no_thread(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch, pytest.raises(Exception, match="allows no further thread"):
        patch.setattr(threading.Thread, "start", refuse)
        await threads.Threads().run(lambda: 1)


PROGRAM = """
import asyncio, threading, forkpoint

@forkpoint.tool(timeout=0.05)
def stuck() -> None:
    "Never returns."
    threading.Event().wait()

code = "await tools.stuck().catch(e => e.name)"
"""
PLAIN = """
async def main():
    async with forkpoint.Interpreter(tools=[stuck]) as js:
        print((await js.run(code)).value)
asyncio.run(main())
"""
AGENT = """
from langchain.agents import create_agent
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.scripted import ScriptedModel, answer, asking, calling

def respond(messages, tools):
    if len(messages) > 2:
        return " ".join(each.text for each in messages[3:])
    return calling("eval", {"code": code}) if messages[-1].text == "script" else calling("stuck", {})

scripts = CodeInterpreterMiddleware(ptc=["stuck"])
agent = create_agent(ScriptedModel(respond=respond), [stuck], middleware=[scripts])
for way in ("script", "direct"):
    print(answer(agent.invoke(asking(way))))
    print(answer(asyncio.run(agent.ainvoke(asking(way)))))
"""


@pytest.mark.parametrize(
    ("rest", "scripts", "direct"), [(PLAIN, 1, 0), (AGENT, 2, 2)], ids=["plain", "agent"]
)
def test_a_program_with_a_hung_call_exits(rest, scripts, direct, pytestconfig):
    command = [sys.executable, "-c", PROGRAM + rest]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("TimeoutError"), done.stdout.count("did not finish")) == (scripts, direct)
