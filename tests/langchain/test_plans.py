"""`approvals="plan"`: one interrupt for all that a paused script would do."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import forkpoint
from forkpoint import UsageError
from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware, calls_of, fork_agent
from tests.langchain.agents import APPROVE, REJECT, counting_tools, deep_agent, plain_agent, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, thread

LOOP = "let sum = 0; for (const n of [1, 2, 3]) sum += await tools.gated({n}).catch(() => 0); sum"
ALL = [("gated", 1), ("gated", 2), ("gated", 3)]


def plan_in(output):
    [question] = output["__interrupt__"]
    assert question.value["type"] == "plan", question.value
    return question


def lines(question):
    """The ids of a plan's lines, by their argument."""
    return {call["args"].get("n"): call["id"] for call in question.value["calls"]}


def guarded(ran, rule, tools=None):
    tools = tools or counting_tools(ran.append)
    ours = CodeInterpreterMiddleware(ptc=[each.name for each in tools], approvals="plan")
    middleware = [HumanInTheLoopMiddleware({"gated": rule}), ours]
    return create_agent(ScriptedModel(), tools, middleware=middleware, checkpointer=InMemorySaver())


@pytest.mark.parametrize("sync", [True, False])
async def test_a_tools_own_approval_is_planned_under_js_eval(sync):
    ran = []

    @tool
    @forkpoint.tool(approval=True)
    def refund(n: int) -> int:
        """Refunds."""
        ran.append(n)
        return n

    middleware = [SandboxPtcMiddleware(approvals="plan")]
    agent = create_agent(ScriptedModel(), [refund], middleware=middleware, checkpointer=InMemorySaver())

    async def send(input):
        return agent.invoke(input, thread()) if sync else await agent.ainvoke(input, thread())

    plan = plan_in(await send(asking('for (let n = 0; n < 50; n++) await toolCall("refund", {n}); "done"')))
    assert (list(lines(plan)), ran) == (list(range(50)), [])
    assert "refund (50)" in plan.value["description"]
    assert answer(await send(Command(resume=APPROVE))) == "<result>done</result>"
    assert ran == list(range(50))


async def test_amendments_add_up_and_an_answer_to_an_earlier_plan_changes_nothing(checkpointer):
    ran = []

    def agent():
        return plain_agent(checkpointer, ran, approvals="plan")

    first = plan_in(await agent().ainvoke(asking(LOOP), thread()))
    ids = lines(first)
    second = plan_in(await resume(agent(), {"type": "edit", "reject": [ids[1], ids[2]], "by": "ann"}))
    third = plan_in(await resume(agent(), {"type": "edit", "edit": {ids[3]: {"n": 4}}, "restore": [ids[2]]}))
    assert (list(lines(second)), list(lines(third))) == ([3], [2, 4])
    assert plan_in(await resume(agent(), {first.id: APPROVE})).value == third.value
    with pytest.raises(UsageError, match="stale"):
        await resume(agent(), APPROVE | {"plan": first.value["id"]})
    assert ran == []
    reply = answer(await resume(agent(), {third.id: APPROVE | {"by": "bob"}}))
    assert reply.startswith("<result>60</result>") and "n was 3, and is now 4" in reply
    assert ran == [("gated", 2), ("gated", 4)]
    assert {call.decided_by for call in await calls_of(agent(), thread())} == {"ann, bob"}


async def test_an_approval_that_is_sent_twice_does_not_approve_the_next_plan():
    ran = []
    agent = plain_agent(InMemorySaver(), ran, approvals="plan")
    first = plan_in(
        await agent.ainvoke(asking("await tools.gated({n: await tools.gated({n: 1})})"), thread())
    )
    assert first.value["incomplete"]
    second = plan_in(await resume(agent, {first.id: APPROVE}))
    assert plan_in(await resume(agent, {first.id: APPROVE})).id == second.id != first.id
    assert (list(lines(second)), ran) == ([10], [("gated", 1)])


async def test_a_rejected_plan_runs_none_of_its_lines():
    ran = []
    agent = plain_agent(InMemorySaver(), ran, approvals="plan")
    await agent.ainvoke(asking(f"{LOOP}; await tools.stamp()"), thread())
    reply = answer(await resume(agent, REJECT | {"message": "not today"}))
    assert "not today" in reply and "Rejected, and not run: gated (3), stamp (1)" in reply
    assert ran == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("yes", "not a decision about a plan"),
        (APPROVE | {"reject": ["1"]}, "has no 'reject'"),
        ({"type": "edit"}, "changes no line"),
        ({"type": "edit", "reject": ["9"]}, "no line '9'"),
        ({"type": "edit", "reject": "1"}, "list"),
        ({"type": "edit", "edit": {"1": {"n": "many"}}}, "Bad arguments"),
        (APPROVE | {"by": 5}, "by names who"),
    ],
)
async def test_an_answer_that_does_not_fit_leaves_the_plan_waiting(given, message):
    ran = []
    agent = plain_agent(InMemorySaver(), ran, approvals="plan")
    plan = plan_in(await agent.ainvoke(asking(LOOP), thread()))
    with pytest.raises(UsageError, match=message):
        await resume(agent, {plan.id: given})
    assert ran == []
    assert answer(await resume(agent, {plan.id: APPROVE})) == "<result>60</result>"


async def test_a_guards_allowed_decisions_bind_a_plan():
    ran = []
    agent = guarded(
        ran, {"allowed_decisions": ["reject"], "when": lambda call: call.tool_call["args"]["n"] == 2}
    )
    plan = plan_in(await agent.ainvoke(asking(LOOP), thread()))
    assert [call["needs_approval"] for call in plan.value["calls"]] == [True, False]
    for given in (APPROVE, {"type": "edit", "edit": {lines(plan)[2]: {"n": 5}}}):
        with pytest.raises(UsageError, match="guard of gated does not allow"):
            await resume(agent, {plan.id: given})
    await resume(agent, {plan.id: {"type": "edit", "reject": [lines(plan)[2]]}})
    assert answer(await resume(agent, APPROVE)).startswith("<result>40</result>")
    assert ran == [("gated", 1), ("gated", 3)]


async def test_a_preview_runs_no_read_that_a_guard_gates():
    ran = []
    gated = counting_tools(ran.append)[1].model_copy(update={"metadata": {"read_only": True}})
    agent = guarded(ran, True, [gated])
    assert (list(lines(plan_in(await agent.ainvoke(asking(LOOP), thread())))), ran) == ([1, 2, 3], [])
    assert (answer(await resume(agent, APPROVE)), ran) == ("<result>60</result>", ALL)


async def test_a_preview_sees_its_own_files_and_leaves_none():
    ran = []
    agent = deep_agent(InMemorySaver(), ran, approvals="plan")
    code = """await tools.gated({n: 1}); await tools.writeFile({file_path: "/a", content: "7"});
        await tools.gated({n: +(await tools.readFile({file_path: "/a"})).includes("7") + 1})"""
    plan = plan_in(await agent.ainvoke(asking(code), thread()))
    assert [(call["tool"], call["args"]) for call in plan.value["calls"]] == [
        ("gated", {"n": n}) for n in (1, 2)
    ]
    assert not (await resume(agent, REJECT))["files"]


async def test_a_preview_runs_no_sub_agent_and_says_so():
    ran = []
    agent = deep_agent(InMemorySaver(), ran, approvals="plan")
    code = 'await tools.gated({n: 1}); await task({description: "call gated 2"})'
    plan = plan_in(await agent.ainvoke(asking(code), thread()))
    assert (list(lines(plan)), plan.value["incomplete"], ran) == ([1], True, [])
    assert "sub-agents" in plan.value["notes"][-1]
    [question] = (await resume(agent, APPROVE))["__interrupt__"]
    assert (question.value["action_requests"][0]["name"], ran) == ("gated", ALL[:1])
    assert (answer(await resume(agent, APPROVE)), ran) == ("<result>20</result>", ALL[:2])


@pytest.mark.parametrize("how", ["fork", "update"])
async def test_a_plan_that_is_still_the_same_can_be_approved_after(how):
    ran, config = [], thread()
    agent = deep_agent(InMemorySaver(), ran, approvals="plan")
    first = plan_in(await agent.ainvoke(asking(LOOP), config))
    plan = plan_in(await resume(agent, {"type": "edit", "reject": [lines(first)[2]]}))
    if how == "fork":
        config = (await fork_agent(agent, config, ["b"]))["b"]
    else:
        await agent.aupdate_state(config, {"files": {}})
    assert answer(await resume(agent, {plan.id: APPROVE}, config)).startswith("<result>40</result>")
    assert ran == [("gated", 1), ("gated", 3)]


@pytest.mark.parametrize("approvals", ["plan", "each"])
async def test_an_update_as_the_model_does_not_start_a_paused_script_again(approvals):
    ran, config = [], thread()
    agent = deep_agent(InMemorySaver(), ran, approvals=approvals)
    paused = await agent.ainvoke(asking("await tools.stamp({n: 9}); await tools.gated({n: 1})"), config)
    for _ in range(2):
        await agent.aupdate_state(config, {"messages": paused["messages"][-1:]}, as_node="model")
        assert (await agent.ainvoke(None, config))["__interrupt__"]
    assert answer(await resume(agent, APPROVE, config)) == "<result>10</result>"
    assert ran == [("stamp", 9), ("gated", 1)]


async def test_a_plan_that_has_changed_in_a_fork_is_shown_again():
    ran, late = [], [2]

    @tool
    @forkpoint.tool(read_only=True)
    def latest() -> int:
        """Reads."""
        return late[0]

    agent = guarded(ran, True, [latest, *counting_tools(ran.append)])
    await agent.ainvoke(
        asking("await tools.gated({n: 1}); await tools.gated({n: await tools.latest()})"), thread()
    )
    branch, late[0] = (await fork_agent(agent, thread(), ["b"]))["b"], 9
    assert (list(lines(plan_in(await resume(agent, APPROVE, branch)))), ran) == ([1, 9], [])


async def test_the_custom_stream_announces_the_plan_and_not_its_calls():
    agent = plain_agent(InMemorySaver(), [], approvals="plan")
    [event] = [each async for each in agent.astream(asking(LOOP), thread(), stream_mode="custom")]
    [question] = (await agent.aget_state(thread())).interrupts
    assert (event["id"], event["value"]) == (question.id, question.value)


def test_an_unknown_way_to_approve_is_refused():
    with pytest.raises(UsageError, match='"each" or "plan"'):
        create_deep_agent(ScriptedModel(), middleware=[CodeInterpreterMiddleware(approvals=True)])
