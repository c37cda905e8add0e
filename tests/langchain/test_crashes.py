"""Kills, cancellations and second writers. Each `invoke` and `crash` of `Processes` is a new process."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import UsageError
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.agents import APPROVE, REJECT, deep_agent, resume
from tests.langchain.checkpointers import new_address
from tests.langchain.processes import Processes
from tests.langchain.scripted import SEPARATOR, ScriptedModel, answer, asking, run, thread


@pytest.fixture
def processes(durable_address, tmp_path):
    return Processes(durable_address, tmp_path)


@pytest.fixture
def on_sqlite(request, tmp_path):
    return Processes(new_address("sqlite", request), tmp_path)


@pytest.mark.parametrize(("decision", "reply", "runs"), [({"type": "retry"}, 10, 2), (REJECT, "no", 1)])
def test_an_uncertain_call_can_be_retried_or_rejected(on_sqlite, decision, reply, runs):
    on_sqlite.invoke(asking("await tools.gated({n: 1}).catch(() => 'no')"))
    on_sqlite.crash(Command(resume=APPROVE), at=("gated", 1))
    # Sending the approval again, as a client does whose request failed, must not decide this.
    [question] = on_sqlite.invoke(Command(resume=APPROVE))["__interrupt__"]
    assert question.value["type"] == "uncertain_call"
    output = on_sqlite.invoke(Command(resume=decision))
    assert answer(output).startswith(f"<result>{reply}</result>")
    assert on_sqlite.counts()["gated", 1] == runs


def test_no_call_starts_before_its_scripts_checkpoint_is_stored(processes):
    code = "await tools.stamp({n: 1}) + await tools.stamp({n: 2})"
    processes.crash(asking(code), at=("stamp", 2), lag=0.1)
    assert answer(processes.invoke(None)) == "<result>3</result>"
    assert processes.repeated() == {("stamp", 2)}


def test_a_killed_sub_agent_goes_on_from_its_own_checkpoint(processes):
    code = 'await task({description: "call stamp 1"}) + await task({description: "call stamp 2"})'
    processes.crash(asking(code), at=("model again", "call stamp 2"), durability="sync")
    assert answer(processes.invoke(None)) == "<result>12</result>"
    assert processes.repeated() == {("model again", "call stamp 2")}


def test_files_written_before_a_kill_are_kept(processes):
    code = """await tools.writeFile({file_path: "/a.txt", content: "first"});
        await tools.stamp();
        await tools.editFile({file_path: "/a.txt", old_string: "first", new_string: "second"}); 0"""
    processes.crash(asking(code), at=("stamp", 0))
    assert processes.invoke(None)["files"]["/a.txt"]["content"] == "second"


def test_a_kill_in_the_second_script_of_a_turn_repeats_nothing_of_the_first(on_sqlite):
    on_sqlite.crash(
        asking("let v = await tools.stamp({n: 1}); v", "v + await tools.stamp({n: 2})"), at=("stamp", 2)
    )
    assert answer(on_sqlite.invoke(None)).split(SEPARATOR) == ["<result>1</result>", "<result>3</result>"]
    assert on_sqlite.repeated() == {("stamp", 2)}


def test_durability_exit_loses_the_turn_and_nothing_before_it(on_sqlite):
    on_sqlite.invoke(asking("let v = 1"), durability="exit")
    on_sqlite.crash(asking("v = 2; await tools.stamp()"), at=("stamp", 0), durability="exit")
    assert answer(on_sqlite.invoke(asking("v"), durability="exit")) == "<result>1</result>"


async def test_a_tool_marked_once_is_uncertain_after_a_cancellation():
    started = asyncio.Event()

    @tool
    async def send() -> None:
        """Never ends."""
        started.set()
        await asyncio.Event().wait()

    send.metadata = {"once": True}
    middleware = [CodeInterpreterMiddleware(ptc=[send])]
    agent = create_agent(ScriptedModel(), middleware=middleware, checkpointer=InMemorySaver())
    working = asyncio.create_task(run(agent, "await tools.send()"))
    await started.wait()
    working.cancel()
    await asyncio.gather(working, return_exceptions=True)
    [question] = (await agent.ainvoke(None, thread()))["__interrupt__"]
    assert question.value["type"] == "uncertain_call"
    with pytest.raises(UsageError, match="may have taken effect"):
        await resume(agent, APPROVE)
    assert answer(await resume(agent, {"type": "respond", "message": 1})).startswith("<result>1</result>")


@pytest.mark.parametrize("naming_the_checkpoint", [False, True])
async def test_a_cancelled_invocation_can_be_carried_on(naming_the_checkpoint, checkpointer):
    ran = []
    agent = deep_agent(checkpointer, ran)
    code = "await tools.stamp({n: 1}) + await task({description: 'x'}) + await tools.wait({ms: 200})"
    working = asyncio.create_task(run(agent, code))
    while ("wait", 200) not in ran:
        await asyncio.sleep(0.001)
    working.cancel()
    await asyncio.gather(working, return_exceptions=True)
    config = (await agent.aget_state(thread())).config if naming_the_checkpoint else thread()
    assert answer(await agent.ainvoke(None, config)) == "<result>1answer to x200</result>"
    assert ran.count(("stamp", 1)) == 1
