"""A model's script fails or is abandoned after it has had effects. None of them happens twice."""

import asyncio
import operator
from typing import Annotated

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, before_model, wrap_model_call
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware, calls_of
from forkpoint.langchain.scripts.sessions import Home, home
from tests.langchain.agents import APPROVE, counting_tools, deep_agent, plain_agent, resume
from tests.langchain.scripted import (
    ALLOW_CHANGED,
    REPAIR,
    SEPARATOR,
    ScriptedModel,
    answer,
    asking,
    calling,
    run,
    thread,
)

FAILS = "for (const n of [1, 2, 3]) { if (n === 3) null.name; await tools.stamp({n}) }"
FIXED = 'for (const n of [1, 2, 3]) await tools.stamp({n}); "sent"'
STAMPS = [("stamp", 1), ("stamp", 2), ("stamp", 3)]
PAUSES = "await tools.stamp({n: 1}); await tools.stamp({n: 2}); await tools.gated({n: 3})"


def told_of_the_script(output):
    """In the turn before the latest."""
    return next(each.text for each in output["messages"] if isinstance(each, ToolMessage))


@pytest.mark.parametrize("mode", ["thread", "turn", "call"])
@pytest.mark.parametrize("sync", [True, False])
async def test_a_repair_repeats_nothing_in_any_mode(mode, sync):
    ran, saver = [], InMemorySaver()

    async def send(script):
        agent = plain_agent(saver, ran, mode=mode)
        return answer(agent.invoke(asking(script), thread())) if sync else await run(agent, script)

    reply = await send(FAILS)
    assert "These effects happened: stamp (2)" in reply and "repair: true" in reply
    assert (await send(REPAIR + FIXED)).startswith("<result>sent</result>")
    assert "nothing to repair" in await send(REPAIR + FIXED)
    assert ran == STAMPS


@pytest.mark.parametrize("mode", ["thread", "call"])
async def test_a_repair_needs_no_checkpointer(mode):
    ran = []
    replies = (await run(plain_agent(None, ran, mode=mode), REPAIR + "1", FAILS, REPAIR + FIXED)).split(
        SEPARATOR
    )
    assert "nothing to repair" in replies[0] and replies[2].startswith("<result>sent</result>")
    assert ran == STAMPS


async def test_js_eval_repairs_and_can_allow_changed_calls():
    ran = []
    agent = create_agent(ScriptedModel(), counting_tools(ran.append), middleware=[SandboxPtcMiddleware()])
    changed = 'await toolCall("stamp", {n: 2})'
    scripts = ['await toolCall("stamp", {n: 1}); null.x', REPAIR + changed, REPAIR + ALLOW_CHANGED + changed]
    _, stopped, allowed, refused = (await run(agent, *scripts, ALLOW_CHANGED + "1")).split(SEPARATOR)
    assert "ChangedCallError" in stopped and "allow_changed: true" in stopped
    assert allowed.startswith("<result>2</result>") and "goes with repair" in refused
    assert ran == STAMPS[:2]


@pytest.mark.parametrize("mode", ["thread", "turn", "call"])
async def test_a_script_that_is_sent_again_shows_its_repeats(mode):
    agent = plain_agent(InMemorySaver(), [], mode=mode)
    await agent.ainvoke(asking("globalThis.old = await tools.gated({n: 1}); null.x"), thread())
    await resume(agent, APPROVE)
    again = await agent.ainvoke(asking("await tools.gated({n: 1}); typeof old"), thread())
    [question] = again["__interrupt__"]
    assert question.value["repeats"] == "1" and "repeats call 1" in question.value["description"]
    kind = "number" if mode == "thread" else "undefined"
    assert answer(await resume(agent, APPROVE)) == f"<result>{kind}</result>"


def logging_agent(ran):
    """Its state has a list to which each call of `log` adds."""

    class State(AgentState):
        lines: Annotated[list[int], operator.add]

    @tool
    def log(n: int, runtime: ToolRuntime) -> Command:
        """Adds a line."""
        return Command(
            update={"lines": [n], "messages": [ToolMessage("", tool_call_id=runtime.tool_call_id)]}
        )

    return create_deep_agent(
        ScriptedModel(),
        [log, *counting_tools(ran.append)],
        middleware=[CodeInterpreterMiddleware(ptc=["log", "gated"]), _with_state(State)],
        interrupt_on={"gated": True},
        checkpointer=InMemorySaver(),
    )


def _with_state(schema):
    return type("WithState", (AgentMiddleware,), {"state_schema": schema})()


@pytest.mark.parametrize("ending", ["null.x", "await tools.gated({n: 1})"])
async def test_what_a_recorded_call_wrote_to_the_state_is_there_once(ending):
    agent = logging_agent([])
    await agent.ainvoke(asking(f"await tools.log({{n: 1}}); {ending}"), thread())
    output = await agent.ainvoke(
        asking(REPAIR + "await tools.log({n: 1}); await tools.log({n: 2})"), thread()
    )
    assert output["lines"] == [1, 2]


@pytest.mark.parametrize("on_disk", [True, False])
async def test_a_file_is_an_effect_only_outside_the_state(on_disk, tmp_path):
    agent = create_deep_agent(
        ScriptedModel(),
        backend=FilesystemBackend(root_dir=tmp_path, virtual_mode=True) if on_disk else None,
        middleware=[CodeInterpreterMiddleware(ptc=["write_file"])],
        checkpointer=InMemorySaver(),
    )
    reply = await run(agent, 'await tools.writeFile({file_path: "/a", content: "a"}); null.x')
    assert ("These effects happened: write_file (1)" in reply) == on_disk
    assert [call.read_only for call in await calls_of(agent, thread())] == [not on_disk]


async def test_a_repair_does_not_repeat_what_a_sub_agent_did():
    ran = []
    agent = deep_agent(InMemorySaver(), ran)
    delegates = 'await task({description: "call stamp 1"})'
    reply = await run(agent, f"{delegates}; null.x")
    assert "Its sub-agents had these effects: stamp (1)" in reply and "repair: true" in reply
    assert "ChangedCallError" in await run(agent, REPAIR + delegates.replace("1", "01"))
    assert (await run(agent, REPAIR + delegates)).startswith("<result>1</result>")
    assert ran == [("stamp", 1)]


async def test_a_sub_agent_that_had_no_effect_may_be_asked_something_else():
    agent = deep_agent(InMemorySaver(), [])
    assert "<note>" not in await run(agent, 'await task({description: "a"}); null.x')
    assert await run(agent, REPAIR + 'await task({description: "b"})') == "<result>answer to b</result>"


async def test_a_sub_agent_that_failed_after_an_effect_is_not_started_again_unasked():
    ran = []

    @tool
    def stamp(n: int) -> int:
        """Has its effect, and then fails."""
        ran.append(n)
        raise ConnectionError("lost")

    middleware = [CodeInterpreterMiddleware()]
    agent = create_deep_agent(ScriptedModel(), [stamp], middleware=middleware, checkpointer=InMemorySaver())
    code = 'await task({description: "call stamp 1"})'
    assert "lost" in await run(agent, code)
    [question] = (await agent.ainvoke(asking(REPAIR + code), thread()))["__interrupt__"]
    assert (question.value["type"], ran) == ("uncertain_call", [1])


@pytest.mark.parametrize("make", [plain_agent, deep_agent])
@pytest.mark.parametrize(("sync", "mode"), [(True, "thread"), (False, "turn"), (False, "call")])
async def test_a_new_message_tells_the_model_what_an_abandoned_script_did(make, sync, mode):
    ran, saver, model = [], InMemorySaver(), ScriptedModel()
    await make(saver, ran, mode=mode).ainvoke(asking(PAUSES), thread())
    agent, message = make(saver, ran, model=model, mode=mode), asking(REPAIR + FIXED)
    output = agent.invoke(message, thread()) if sync else await agent.ainvoke(message, thread())
    read = model.requests[0][0]
    assert [each.type for each in read[-3:]] == ["ai", "tool", "human"]
    assert "their effects remain: stamp (2)" in read[-2].text and "repair: true" in read[-2].text
    assert answer(output).startswith("<result>sent</result>")
    assert ran == STAMPS
    record = [(call.tool, call.state, call.source) for call in await calls_of(agent, thread())]
    assert record[:4] == [
        *[("stamp", "done", "tool")] * 2,
        ("gated", "withdrawn", None),
        ("stamp", "done", "record"),
    ]


async def test_the_model_is_told_of_an_abandoned_sub_agents_effects_and_of_a_script_beside_it(checkpointer):
    agent = deep_agent(checkpointer, [])
    delegates = 'await task({description: "call stamp 2"}); await task({description: "call gated 3"})'
    await agent.ainvoke(asking("await tools.stamp({n: 1})", delegates), thread())
    output = await agent.ainvoke(asking("0"), thread())
    first, second = (each.text for each in output["messages"][2:4])
    assert "<result>1</result>" in first
    assert "Its sub-agents had these effects: stamp (1)" in second


def hooked_agent(saver, ran, model):
    """A step of its own comes before each of the model's."""
    middleware = [
        before_model(lambda state, runtime: None),
        CodeInterpreterMiddleware(ptc=["stamp", "gated"]),
    ]
    return deep_agent(saver, ran, model=model, middleware=middleware)


@pytest.mark.parametrize("make", [plain_agent, hooked_agent])
@pytest.mark.parametrize("has_reply", [True, False])
@pytest.mark.parametrize("then", ["invoke", "ainvoke", "a new message"])
async def test_an_update_in_place_of_the_tools_tells_the_model_what_the_script_did(make, has_reply, then):
    ran, model = [], ScriptedModel()
    agent = make(InMemorySaver(), ran, model=model)
    await agent.ainvoke(asking(PAUSES), thread())
    replies = [ToolMessage("Skipped.", tool_call_id="call_0")] * has_reply
    await agent.aupdate_state(thread(), {"messages": replies}, as_node="tools")
    if then != "a new message":
        agent.invoke(None, thread()) if then == "invoke" else await agent.ainvoke(None, thread())
    output = await agent.ainvoke(asking(REPAIR + FIXED), thread())

    for messages in (model.requests[1][0], output["messages"]):
        asked, told = [each for each in messages if each.type != "system"][1:3]
        assert (asked.type, told.type, told.text.count("their effects remain: stamp (2)")) == (
            "ai",
            "tool",
            1,
        )
        assert told.text.startswith("Skipped.") == has_reply
    assert [each.type for each in output["messages"]].count("tool") == 2
    assert answer(output).startswith("<result>sent</result>") and ran == STAMPS


async def test_a_reply_that_is_rewritten_by_going_back_stays_as_the_user_wrote_it():
    agent = plain_agent(InMemorySaver(), [])
    await run(agent, FIXED)
    [before] = [each.config async for each in agent.aget_state_history(thread()) if each.next == ("tools",)]
    update = {"messages": [ToolMessage("What if.", tool_call_id="call_0")]}
    assert answer(await agent.ainvoke(None, await agent.aupdate_state(before, update, "tools"))) == "What if."


async def test_the_model_is_told_what_a_script_did_before_its_code_was_changed():
    agent = deep_agent(InMemorySaver(), [])
    code = 'await tools.stamp({n: 1}); await task({description: "call stamp 2"}); await tools.gated({n: 3})'
    paused = await agent.ainvoke(asking(code), thread())
    edited = calling("eval", {"code": "await tools.gated({n: 4})"})
    edited.id = paused["messages"][-1].id
    await agent.aupdate_state(thread(), {"messages": [edited]})
    await agent.ainvoke(None, thread())
    reply = answer(await resume(agent, APPROVE))
    assert (
        reply.startswith("<result>40</result>") and "old code's calls remain in effect: stamp (2)." in reply
    )


async def test_an_abandoned_script_can_still_be_answered_at_its_pause():
    ran = []
    agent = plain_agent(InMemorySaver(), ran)
    await agent.ainvoke(asking(PAUSES), thread())
    pause = (await agent.aget_state(thread())).config
    assert "cancelled" in told_of_the_script(await agent.ainvoke(asking("0"), thread()))
    assert answer(await resume(agent, APPROVE, pause)) == "<result>30</result>"
    assert ran == [*STAMPS[:2], ("gated", 3)]


@pytest.mark.parametrize("mode", ["thread", "turn", "call"])
@pytest.mark.parametrize("first", [FAILS, PAUSES])
async def test_a_host_that_keeps_the_interpreter_repairs_too(mode, first):
    ran = []
    agent = plain_agent(InMemorySaver(), ran, mode=mode)

    async def turns():
        home.set(Home())
        await agent.ainvoke(asking(f"globalThis.old = 1; {first}"), thread())
        output = await agent.ainvoke(asking(REPAIR + FIXED, "globalThis.old = 1; null.x"), thread())
        assert "stamp (2)" in told_of_the_script(output)
        assert answer(output).startswith("<result>sent</result>")
        return await run(agent, "typeof old")

    assert (
        await asyncio.create_task(turns())
        == f"<result>{'number' if mode == 'thread' else 'undefined'}</result>"
    )
    assert ran == STAMPS


async def test_a_sub_agent_that_was_cut_off_is_taken_to_have_had_effects():
    reached = asyncio.Event()

    async def respond_slowly(request, handler):
        if not reached.is_set() and request.messages[-1].type == "tool":
            reached.set()
            await asyncio.Event().wait()
        return await handler(request)

    ran = []
    slow = {
        "name": "slow",
        "description": "",
        "system_prompt": "",
        "middleware": [wrap_model_call(respond_slowly)],
    }
    agent = create_deep_agent(
        ScriptedModel(),
        counting_tools(ran.append),
        subagents=[slow],
        middleware=[CodeInterpreterMiddleware()],
        checkpointer=InMemorySaver(),
    )
    code = 'await task({description: "call stamp 1", subagentType: "slow"}); null.x'
    turn = asyncio.create_task(agent.ainvoke(asking(code), thread()))
    await reached.wait()
    turn.cancel()
    await asyncio.wait([turn])
    reply = answer(await agent.ainvoke(None, thread()))
    assert "remains in effect" in reply and "repair: true" in reply
    assert ran == [("stamp", 1)]
