"""`calls_of`: what was asked, who decided, and what ran, whoever made the call."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import forkpoint
from forkpoint import NotFoundError
from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware, calls_of, fork_agent
from tests.langchain.agents import APPROVE, REJECT, counting_tools, deep_agent, pending, plain_agent, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, calling, run, thread

CUT = {"type": "edit", "edited_action": {"name": "gated", "args": {"n": 5}}}


def calls_directly(messages, tools):
    return messages[-1].text if isinstance(messages[-1], ToolMessage) else calling("gated", {"n": 50})


def direct_agent(guard, ran):
    @tool
    @forkpoint.tool(approval=guard == "tool")
    def gated(n: int) -> int:
        """Refunds."""
        ran.append(n)
        return n

    rule = {"allowed_decisions": ["approve", "edit", "reject", "respond"]}
    rule["when"] = lambda request: request.tool_call["args"]["n"] > 10
    guards = [] if guard == "tool" else [HumanInTheLoopMiddleware({"gated": rule}, interrupt_mode=guard)]
    middleware = [CodeInterpreterMiddleware(snapshot_signing_key="key"), *guards]
    model = ScriptedModel(respond=calls_directly)
    return create_agent(model, [gated], middleware=middleware, checkpointer=InMemorySaver())


@pytest.mark.parametrize("guard", ["batched", "per_call", "tool"])
@pytest.mark.parametrize(
    ("given", "decision", "ran_with", "told", "sync"),
    [
        (CUT | {"by": "ann"}, "edit", [5], "5", True),
        ({"decisions": [CUT], "by": "ann"}, "edit", [5], "5", False),
        ({"decisions": [APPROVE | {"by": "ann"}]}, "approve", [50], "50", False),
        (REJECT | {"by": "ann", "message": "too much"}, "reject", [], "too much", False),
        ({"type": "respond", "message": "paid", "by": "ann"}, "results", [], "paid", True),
    ],
)
async def test_a_decision_about_a_models_call_is_recorded(guard, given, decision, ran_with, told, sync):
    ran = []
    agent = direct_agent(guard, ran)
    await agent.ainvoke(asking("refund"), thread())
    reply = answer(agent.invoke(Command(resume=given), thread()) if sync else await resume(agent, given))
    [call] = await calls_of(agent, thread())
    assert (call.caller, call.decision, call.decided_by) == ("model", decision, "ann")
    assert (call.original_args, call.args) == ({"n": 50}, {"n": 5 if decision == "edit" else 50})
    assert (ran, call.attempts) == (ran_with, len(ran_with))
    assert told in reply and ("edited a call" in reply or "replaced this tool call" in reply) == (ran == [5])
    assert told in str(call.result)


async def test_the_record_has_the_calls_of_scripts_and_sub_agents(checkpointer):
    agent = deep_agent(checkpointer, [])
    await run(agent, "await tools.stamp({n: 1})")
    await agent.ainvoke(asking('await task({description: "call gated 50"})'), thread())
    assert "5" in answer(await resume(agent, CUT | {"by": "ann"}))
    record = await calls_of(deep_agent(checkpointer, []), thread())
    assert [(call.caller, call.tool, call.read_only, call.decision, call.decided_by) for call in record] == [
        ("script", "stamp", False, None, None),
        ("script", "task", True, None, None),
        ("subagent", "gated", False, "edit", "ann"),
    ]
    assert (record[2].original_args, record[2].args) == ({"n": "50"}, {"n": 5})


async def test_each_decision_is_recorded_with_its_own_reviewer():
    agent = plain_agent(InMemorySaver(), [])
    ids = pending(
        await agent.ainvoke(asking("await Promise.allSettled([1, 2].map(n => tools.gated({n})))"), thread())
    )
    assert [call.state for call in await calls_of(agent, thread())] == ["approval"] * 2
    await resume(agent, {ids[1]: REJECT | {"by": "ann"}, ids[2]: APPROVE | {"by": "bob"}})
    record = [(call.decision, call.decided_by, call.attempts) for call in await calls_of(agent, thread())]
    assert record == [("reject", "ann", 0), ("approve", "bob", 1)]


async def test_a_branch_has_what_it_inherited_once_and_ids_are_distinct():
    agent = plain_agent(InMemorySaver(), [], mode="call")
    await run(agent, "await tools.stamp({n: 1})")
    await agent.ainvoke(asking("await tools.stamp({n: 2}); await tools.gated({n: 3})"), thread())
    branch = (await fork_agent(agent, thread(), ["b"]))["b"]
    await resume(agent, APPROVE, branch)
    record = [(call.id, call.args["n"], call.state) for call in await calls_of(agent, branch)]
    assert record == [("1", 1, "done"), ("1-2", 2, "done"), ("2", 3, "done")]
    with pytest.raises(NotFoundError):
        await calls_of(agent, thread("nobody"))


@pytest.mark.parametrize("verb", ["edit", "reject"])
async def test_a_decision_at_the_guard_of_task_is_recorded(verb):
    guard = HumanInTheLoopMiddleware({"task": True}, interrupt_mode="per_call")
    agent = deep_agent(InMemorySaver(), [], middleware=[SandboxPtcMiddleware(), guard])
    await agent.ainvoke(asking('await spawnAgent("x")'), thread())
    action = {"name": "task", "args": {"description": "y", "subagent_type": "general-purpose"}}
    reply = answer(await resume(agent, {"type": verb, "edited_action": action, "by": "ann"}))
    [call] = await calls_of(agent, thread())
    assert (call.decision, call.decided_by, call.attempts) == (verb, "ann", int(verb == "edit"))
    assert ("answer to y" in reply, call.args["description"]) == (
        (True, "y") if verb == "edit" else (False, "x")
    )


async def test_a_guard_asks_again_about_a_call_that_middleware_changed_after_its_approval():
    ran = []

    @wrap_tool_call
    async def double(request, handler):
        call = request.tool_call
        changed = call | {"args": {"n": 2 * call["args"]["n"]}} if call["name"] == "gated" else call
        return await handler(request.override(tool_call=changed))

    guard = HumanInTheLoopMiddleware({"gated": True}, interrupt_mode="per_call")
    middleware = [CodeInterpreterMiddleware(ptc=counting_tools(ran.append)), double, guard]
    agent = create_agent(ScriptedModel(), middleware=middleware, checkpointer=InMemorySaver())
    await agent.ainvoke(asking("await tools.gated({n: 1})"), thread())
    assert (list(pending(await resume(agent, APPROVE))), ran) == ([2], [])
    assert "effects happened" not in answer(await resume(agent, REJECT))


@pytest.mark.parametrize("how", ["eval", "pay"])
async def test_two_messages_at_once_leave_each_effect_in_the_conversation_or_the_record(how, checkpointer):
    both_read, read = asyncio.Barrier(2), checkpointer.aget_tuple

    @tool
    def pay(n: int) -> str:
        """Needs no journal if the model calls it."""
        return f"paid {n}"

    def respond(messages, tools):
        if isinstance(messages[-1], ToolMessage):
            return "Done."
        n = int(messages[-1].text)
        return calling(how, {"n": n} if how == "pay" else {"code": f"await tools.pay({{n: {n}}})"})

    async def read_together(config):
        stored = await read(config)
        await both_read.wait()
        checkpointer.aget_tuple = read
        return stored

    middleware, model = [CodeInterpreterMiddleware(ptc=["pay"])], ScriptedModel(respond=respond)
    agent = create_agent(model, [pay], middleware=middleware, checkpointer=checkpointer)
    await run(agent, "0")
    checkpointer.aget_tuple = read_together
    await asyncio.gather(run(agent, "1"), run(agent, "2"))

    told = [
        each.text for each in (await agent.aget_state(thread())).values["messages"] if each.type == "tool"
    ]
    recorded = [call.result for call in await calls_of(agent, thread())]
    assert len(told) == 2
    assert sorted(recorded + told * (how == "pay")) == ["paid 0", "paid 1", "paid 2"]
