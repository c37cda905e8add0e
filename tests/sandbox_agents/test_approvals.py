"""A call that needs approval holds its command, across runs of the agent."""

import asyncio
import os
import signal
import threading

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config
from langgraph.types import Command
from pydantic import ValidationError

from forkpoint.langchain import SandboxBackend, SandboxPtcMiddleware
from forkpoint.langchain.internals import GraphTask
from forkpoint.sandbox import SandboxLimits
from tests.langchain.scripted import ScriptedModel, answer, asking, run, thread
from tests.sandbox.leaks import descendants, until_no_process_but
from tests.sandbox_agents.office import APPROVE, REJECT, Office, printed, questions, refund, run_commands


async def resume(agent, decision, config=None):
    return await agent.ainvoke(Command(resume=decision), config or thread())


async def test_a_pause_repeats_nothing_and_keeps_what_calls_wrote(backend, checkpointer):
    office = Office(backend, checkpointer)
    command = f"""echo lap >> laps; tool_call note '{{"text": "a"}}'; {refund(7)} || echo caught; cat laps"""
    paused = await office.agent().ainvoke(asking(command), thread())
    [question] = paused["__interrupt__"]
    assert (question.value["name"], question.value["args"], office.ran) == ("refund", {"n": 7}, [])
    assert questions(await office.agent().ainvoke(None, thread())) == {7: question.id}
    output = await resume(office.agent(), APPROVE)
    assert (printed(answer(output)), output["notes"], office.ran) == ("refunded 7lap\n", ["a"], ["refund 7"])


async def test_parallel_calls_are_decided_by_id(office):
    agent = office.agent()
    command = "".join(f"{refund(n)} &> out{n} & " for n in (5, 6, 7)) + "wait; tail -n+1 out*"
    ids = questions(await agent.ainvoke(asking(command), thread()))
    while len(ids) < 3:  # a call may come after the pause
        ids = questions(await agent.ainvoke(None, thread()))
    assert questions(await resume(agent, {ids[7]: APPROVE})) == {5: ids[5], 6: ids[6]}
    assert questions(await resume(agent, {ids[5]: REJECT})) == {6: ids[6]}
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"n": 60}}}
    five, six, seven = printed(answer(await resume(agent, {ids[6]: edit}))).split("==>")[1:]
    assert ("reject" in five, six.strip()[-11:], seven[-10:]) == (True, "refunded 60", "refunded 7")
    assert office.ran == ["refund 7", "refund 60"]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_one_answer_approves_one_call(office, mode):
    guard = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=mode)
    agent = office.agent(guard, interrupt_on=None)
    await agent.ainvoke(asking(f"{refund(1)}; {refund(2)}"), thread())
    assert list(questions(await resume(agent, APPROVE))) == [2]
    assert list(questions(await agent.ainvoke(None, thread()))) == [2]
    assert office.ran == ["refund 1"]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_approving_a_command_does_not_approve_its_calls(office, mode):
    guard = HumanInTheLoopMiddleware({"execute": True, "refund": True}, interrupt_mode=mode)
    agent = office.agent(guard, interrupt_on=None)
    await agent.ainvoke(asking(refund(1)), thread())
    paused = await resume(agent, {"decisions": [APPROVE]} if mode == "batched" else APPROVE)
    assert (list(questions(paused)), office.ran) == ([1], [])
    assert printed(answer(await resume(agent, APPROVE))) == "refunded 1"


async def test_an_answer_that_does_not_fit_loses_nothing(office):
    agent = office.agent()
    await agent.ainvoke(asking(refund(1)), thread())
    with pytest.raises((ValidationError, ValueError)):
        await resume(agent, {"type": "maybe"})
    assert office.ran == []
    assert printed(answer(await resume(agent, APPROVE))) == "refunded 1"


async def test_a_sub_agents_approval_pauses_the_command(office):
    agent = office.agent(delegates=True)
    paused = await agent.ainvoke(asking("spawn_agent 'call refund 4' || echo gave up"), thread())
    assert paused["__interrupt__"][0].value["action_requests"][0]["name"] == "refund"
    assert printed(answer(await resume(agent, {"decisions": [APPROVE]}))) == "refunded 4"
    assert (office.ran, len(office.model.requests)) == (["refund 4"], 4)


async def test_a_sub_agents_own_command_can_pause(office):
    clerk = {
        "name": "clerk",
        "description": "Runs commands.",
        "system_prompt": "",
        "model": ScriptedModel(respond=run_commands),
        "middleware": [SandboxPtcMiddleware(office.backend)],
    }
    agent = office.agent(subagents=[clerk])
    await office.backend.for_thread("main").awrite("/workspace/job", f"echo lap >> f; {refund(3)}; cat f")
    assert list(questions(await agent.ainvoke(asking("spawn_agent - clerk < job"), thread()))) == [3]
    assert printed(printed(answer(await resume(agent, APPROVE)))) == "refunded 3lap\n"


@pytest.mark.parametrize("durability", ["sync", "exit"])
async def test_a_pause_works_with_any_durability(office, durability):
    agent = office.agent()
    output = await agent.ainvoke(asking(f"{refund(1)}; {refund(2)}"), thread(), durability=durability)
    for order in (1, 2):
        decision = {questions(output)[order]: APPROVE}
        output = await agent.ainvoke(Command(resume=decision), thread(), durability=durability)
    assert printed(answer(output)) == "refunded 1refunded 2"


async def test_a_call_made_during_a_pause_is_asked_about_when_the_agent_is_next_run(office):
    agent = office.agent()
    late = f"until test -e go; do sleep 0.01; done; {refund(2)}"
    output = await agent.ainvoke(asking(f"{refund(1)} & {late}"), thread())
    await office.backend.for_thread("main").aexecute("touch go")
    async with asyncio.timeout(30):
        while list(questions(output)) != [1, 2]:
            output = await agent.ainvoke(None, thread())
    assert office.ran == []


def test_a_pause_outlasts_the_event_loop_and_is_not_timed():
    limits = SandboxLimits(timeout=2)
    with SandboxBackend(limits=limits) as backend, SqliteSaver.from_conn_string(":memory:") as saver:
        office, files = Office(backend, saver), backend.for_thread("main")
        late = """until test -e go; do sleep 0.01; done; touch asking; tool_call double '{"n": 2}'"""
        office.agent().invoke(asking(f"({late}) > late & {refund(1)}; wait; cat late"), thread())
        files.execute("touch go; until test -e asking; do sleep 0.01; done; sleep 2.1", timeout=30)
        assert office.ran == []
        output = office.agent().invoke(Command(resume=APPROVE), thread())
    assert printed(answer(output)) == "refunded 14\n"


@pytest.mark.parametrize("way_out", ["new message", "no checkpointer"])
async def test_a_pause_that_nobody_will_answer_ends_its_command(office, way_out):
    agent = office.agent(**{"checkpointer": None} if way_out == "no checkpointer" else {})
    await run(agent, "true")
    idle = descendants(os.getpid())
    assert questions(await agent.ainvoke(asking(f"{refund(1)}; touch went-on"), thread()))
    if way_out == "new message":
        await run(agent, "true")
    await until_no_process_but(idle)
    assert (printed(await run(agent, "ls")), office.ran) == ("", [])


@pytest.mark.parametrize("shares_backend", [False, True])
async def test_a_thread_of_the_same_id_in_another_checkpointer_leaves_a_paused_command_alone(
    office, shares_backend
):
    agent = office.agent()
    await agent.ainvoke(asking(refund(1)), thread())
    async with SandboxBackend() as own:
        await run(Office(office.backend if shares_backend else own).agent(), "true")
    assert printed(answer(await resume(agent, APPROVE))) == "refunded 1"


async def test_going_back_to_before_a_command_asks_again(office):
    agent = office.agent()
    await agent.ainvoke(asking(refund(1)), thread())
    await resume(agent, APPROVE)
    [before] = [state async for state in agent.aget_state_history(thread()) if state.next == ("tools",)]
    assert list(questions(await agent.ainvoke(None, before.config))) == [1]
    assert office.ran == ["refund 1"]


async def test_a_waiting_call_is_announced_while_another_runs(office):
    agent, heard = office.agent(), []
    command = f"tool_call gate '{{}}' & {refund(7)}; wait"
    async for event in agent.astream(asking(command), thread(), stream_mode="custom"):
        heard.append(event["id"])
        office.opened.set()
    assert heard == [each.id for each in (await agent.aget_state(thread())).interrupts]
    assert "refunded 7" in answer(await resume(agent, APPROVE))


def test_ctrl_c_under_invoke_ends_a_command(office):
    def step(n: int) -> None:
        """Is where Ctrl-C comes, at 3."""
        office.ran.append(n)
        if n == 3:
            noticed = threading.Event()
            GraphTask(get_config(), sync=True).abandonments[0].add_done_callback(lambda _: noticed.set())
            os.kill(os.getpid(), signal.SIGINT)
            assert noticed.wait(60)

    office.tools.append(step)
    command = """for n in $(seq 60); do tool_call step "{\\"n\\": $n}"; done"""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            office.agent().invoke(asking(command), thread())
    finally:
        signal.signal(signal.SIGINT, before)
    assert office.ran == [1, 2, 3]
