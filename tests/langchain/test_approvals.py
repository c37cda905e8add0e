from types import SimpleNamespace

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import AutoModeMiddleware, HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import TypeAdapter, ValidationError

from forkpoint import UsageError
from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware
from tests.langchain.agents import APPROVE, REJECT, counting_tools, deep_agent, pending, plain_agent, resume
from tests.langchain.scripted import SEPARATOR, ScriptedModel, answer, asking, run, thread


async def test_a_pause_repeats_nothing(checkpointer):
    ran = []
    agent = plain_agent(checkpointer, ran)
    await run(agent, "globalThis.laps = 0")
    paused = await agent.ainvoke(asking("laps++; await tools.stamp(); await tools.gated(); laps"), thread())
    [question] = paused["__interrupt__"]
    assert (question.value["type"], question.value["name"]) == ("tool_approval", "gated")
    assert answer(await resume(plain_agent(checkpointer, ran), APPROVE)) == "<result>1</result>"
    assert ran == [("stamp", 0), ("gated", 0)]


async def test_a_catch_cannot_swallow_a_sub_agents_pause(checkpointer):
    ran = []
    agent = deep_agent(checkpointer, ran)
    code = 'try { await task({description: "call gated 4"}) } catch { "gave up" }'
    [question] = (await agent.ainvoke(asking(code), thread()))["__interrupt__"]
    assert question.value["action_requests"][0]["name"] == "gated"
    assert answer(await resume(agent, {"decisions": [APPROVE]})) == "<result>40</result>"
    assert ran == [("gated", 4)]


async def test_an_answer_without_an_id_is_used_once(checkpointer):
    ran = []
    agent = plain_agent(checkpointer, ran)
    await agent.ainvoke(asking("await tools.gated({n: 1}); await tools.gated({n: 2})"), thread())
    assert list(pending(await resume(agent, APPROVE))) == [2]
    assert list(pending(await agent.ainvoke(None, thread()))) == [2]
    assert ran == [("gated", 1)]
    assert answer(await resume(agent, APPROVE)) == "<result>20</result>"


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("sync", [True, False])
async def test_a_guard_holds_in_any_order_and_mode(mode, first, sync):
    ran = []
    guard, ours = HumanInTheLoopMiddleware({"gated": True}, interrupt_mode=mode), SandboxPtcMiddleware()
    agent = create_agent(
        ScriptedModel(),
        counting_tools(ran.append),
        middleware=[guard, ours] if first else [ours, guard],
        checkpointer=InMemorySaver(),
    )

    async def send(input):
        return agent.invoke(input, thread()) if sync else await agent.ainvoke(input, thread())

    assert list(pending(await send(asking('await toolCall("gated", {n: 1})')))) == [1]
    assert ran == []
    edit = {"type": "edit", "edited_action": {"name": "gated", "args": {"n": 3}}}
    result, note = answer(await send(Command(resume=edit))).split("\n")
    assert result == "<result>30</result>" and "n was 1, and is now 3" in note
    assert ran == [("gated", 3)]


async def test_code_written_for_plain_interrupt_on_can_answer(checkpointer):
    ran = []
    agent = deep_agent(checkpointer, ran)
    code = "await Promise.all([1, 2, 3].map(n => tools.gated({n}).catch(e => e.name)))"
    edit = {"type": "edit", "edited_action": {"name": "gated", "args": {"n": 4}}}
    answers = {}
    for question in (await agent.ainvoke(asking(code), thread()))["__interrupt__"]:
        [action], [review] = question.value["action_requests"], question.value["review_configs"]
        assert review["action_name"] == action["name"] == "gated" and "edit" in review["allowed_decisions"]
        answers[question.id] = {"decisions": [[APPROVE, REJECT, edit][action["args"]["n"] - 1]]}
    assert answer(await resume(agent, answers)).startswith('<result>[10, "RejectedError", 40]</result>')
    assert sorted(ran) == [("gated", 1), ("gated", 4)]


async def test_a_guards_own_rules_apply():
    ran = []
    rule = {"allowed_decisions": ["reject"], "when": lambda request: request.tool_call["args"]["n"] > 1}
    middleware = [HumanInTheLoopMiddleware({"gated": rule}), CodeInterpreterMiddleware(ptc=["gated"])]
    tools = counting_tools(ran.append)
    agent = create_agent(ScriptedModel(), tools, middleware=middleware, checkpointer=InMemorySaver())
    code = "await tools.gated({n: 1}); await tools.gated({n: 2})"
    assert list(pending(await agent.ainvoke(asking(code), thread()))) == [2]
    with pytest.raises(ValidationError):
        await resume(agent, {"decisions": [APPROVE]})
    assert "too much" in answer(await resume(agent, REJECT | {"message": "too much"}))
    assert ran == [("gated", 1)]


@pytest.mark.parametrize("sync", [True, False])
async def test_a_decision_holds_though_the_script_has_made_the_guards_rule_lapse(sync):
    ran = []
    rule = {"allowed_decisions": ["approve", "edit", "reject"], "when": lambda call: not call.state["files"]}
    agent = create_deep_agent(
        ScriptedModel(),
        counting_tools(ran.append),
        middleware=[CodeInterpreterMiddleware(ptc=["gated", "write_file", "wait"])],
        interrupt_on={"gated": rule},
        checkpointer=InMemorySaver(),
    )
    code = """const asked = [1, 2, 3].map(n => tools.gated({n}).catch(error => error.name));
        await tools.wait({ms: 1}); await tools.writeFile({file_path: "/a", content: ""});
        await Promise.all(asked)"""
    ids = pending(await agent.ainvoke(asking(code), thread()))
    edit = {"type": "edit", "edited_action": {"name": "gated", "args": {"n": 4}}}
    command = Command(resume={ids[1]: REJECT, ids[2]: edit, ids[3]: APPROVE})
    output = agent.invoke(command, thread()) if sync else await agent.ainvoke(command, thread())
    assert answer(output).startswith('<result>["RejectedError", 40, 30]</result>')
    assert sorted(ran) == [("gated", 3), ("gated", 4), ("wait", 1)]


async def test_a_guard_whose_rules_read_only_the_models_reply_is_refused():
    class Custom(HumanInTheLoopMiddleware):
        def after_model(self, state, runtime):
            return HumanInTheLoopMiddleware({"gated": True}).after_model(state, runtime)

    middleware = [CodeInterpreterMiddleware(ptc=["gated"]), Custom({})]
    with pytest.raises(UsageError, match=r"Custom overrides after_model.*interrupt_on"):
        await run(create_agent(ScriptedModel(), counting_tools(print), middleware=middleware), "0")


@pytest.mark.parametrize("first", [True, False])
async def test_auto_mode_judges_each_call_once_in_any_order(first):
    ran, judged = [], []

    async def scripted_judge(question):
        judged.append(n := question["state"]["tool_call"]["args"]["n"])
        return SimpleNamespace(nouls={id: SimpleNamespace(noul=n) for id in question["questions"]})

    guard = AutoModeMiddleware(tools=["gated"], classifier=SimpleNamespace(ainvoke=scripted_judge))
    ours = CodeInterpreterMiddleware(ptc=counting_tools(ran.append))
    agent = create_agent(ScriptedModel(), middleware=[guard, ours] if first else [ours, guard])
    assert "was blocked" in await run(agent, "await tools.gated({n: 0}); await tools.gated({n: 1})")
    assert (judged, ran) == ([0, 1], [("gated", 0)])


async def test_an_approved_tool_that_fails_is_an_error_and_not_a_question():
    @tool
    def gated(n: int) -> int:
        """Fails its own validation."""
        return TypeAdapter(int).validate_python("x")

    middleware = [CodeInterpreterMiddleware(ptc=[gated]), HumanInTheLoopMiddleware({"gated": True})]
    agent = create_agent(ScriptedModel(), middleware=middleware, checkpointer=InMemorySaver())
    await agent.ainvoke(asking("await tools.gated({n: 1})"), thread())
    assert answer(await resume(agent, APPROVE)).startswith('<error type="ToolError">')


async def test_two_script_middlewares_are_refused():
    guard = HumanInTheLoopMiddleware({"gated": True}, interrupt_mode="per_call")
    middleware = [CodeInterpreterMiddleware(ptc=["gated"]), guard, SandboxPtcMiddleware()]
    with pytest.raises(UsageError, match="one script middleware"):
        await run(create_agent(ScriptedModel(), counting_tools(print), middleware=middleware), "0")


@pytest.mark.parametrize("first", [True, False])
async def test_the_script_tool_itself_can_be_guarded(first):
    ran = []
    guard = HumanInTheLoopMiddleware({"eval": True, "gated": True}, interrupt_mode="per_call")
    ours = CodeInterpreterMiddleware(ptc=counting_tools(ran.append))
    middleware = [guard, ours] if first else [ours, guard]
    agent = create_agent(ScriptedModel(), middleware=middleware, checkpointer=InMemorySaver())
    paused = await agent.ainvoke(asking("await tools.stamp(); await tools.gated({n: 1})"), thread())
    assert (paused["__interrupt__"][0].value["name"], ran) == ("eval", [])
    assert (list(pending(await resume(agent, APPROVE))), ran) == ([1], [("stamp", 0)])
    assert answer(await resume(agent, APPROVE)) == "<result>10</result>"


async def test_task_can_be_guarded():
    model = ScriptedModel()
    guard = HumanInTheLoopMiddleware({"task": True}, interrupt_mode="per_call")
    agent = deep_agent(InMemorySaver(), [], model=model, middleware=[SandboxPtcMiddleware(), guard])
    [question] = (await agent.ainvoke(asking('await spawnAgent("x")'), thread()))["__interrupt__"]
    assert (question.value["name"], len(model.requests)) == ("task", 1)
    assert answer(await resume(agent, APPROVE)) == "<result>answer to x</result>"


async def test_a_set_up_whose_guards_cannot_be_found_is_refused():
    ran = []
    agent = plain_agent(InMemorySaver(), ran)
    node = agent.nodes["tools"].bound
    chain = node._awrap_tool_call
    node._awrap_tool_call = lambda request, handler: chain(request, handler)
    with pytest.raises(UsageError, match="interrupt_on"):
        await run(agent, "await tools.gated()")
    assert ran == []


async def test_an_answer_that_does_not_fit_leaves_the_call_waiting():
    ran = []
    agent = plain_agent(InMemorySaver(), ran)
    ids = pending(await agent.ainvoke(asking("await tools.gated().catch(() => 'caught')"), thread()))
    with pytest.raises(ValidationError):
        await resume(agent, {"type": "aprove"})
    assert (pending(await agent.ainvoke(None, thread())), ran) == (ids, [])
    reply = answer(await resume(agent, {"type": "respond", "message": "done"}))
    assert reply == "<result>done</result>\n<note>Answered by a reviewer, and not run: gated (1).</note>"


@pytest.mark.parametrize("supplied", ["directly", "by later middleware", "as a changed copy"])
async def test_a_tool_can_ask_its_own_questions(supplied):
    @tool
    def ask(n: int) -> list[str]:
        """Asks twice."""
        return [interrupt({"args": {"n": n}}), interrupt({"args": {"n": -n}})]

    @wrap_tool_call
    async def supply(request, handler):
        if request.tool_call["name"] == "ask":
            copy = request.tool.model_copy(update={"func": ask.func})
            request = request.override(tool=ask if supplied == "by later middleware" else copy)
        return await handler(request)

    middleware = [CodeInterpreterMiddleware(ptc=[ask])]
    if supplied != "directly":
        middleware = [CodeInterpreterMiddleware(ptc=[ask.model_copy(update={"func": print})]), supply]
    agent = create_agent(ScriptedModel(), middleware=middleware, checkpointer=InMemorySaver())
    output = await agent.ainvoke(asking("await Promise.all([1, 2].map(n => tools.ask({n})))"), thread())
    for n in (2, -2, 1, -1):
        output = await resume(agent, {pending(output)[n]: str(n)})
    assert answer(output) == '<result>[["1", "-1"], ["2", "-2"]]</result>'


async def test_a_second_script_waits_for_a_paused_one(checkpointer):
    agent = plain_agent(checkpointer, [])
    scripts = ["let v = await tools.gated({n: 1}); v", "v += await tools.gated({n: 2})", "v + 1"]
    assert list(pending(await agent.ainvoke(asking(*scripts), thread()))) == [1]
    assert list(pending(await resume(agent, APPROVE))) == [2]
    replies = answer(await resume(plain_agent(checkpointer, []), APPROVE)).split(SEPARATOR)
    assert replies == [f"<result>{n}</result>" for n in (10, 30, 31)]


async def test_branch_offers_its_values():
    agent = plain_agent(InMemorySaver(), [])
    [question] = (await agent.ainvoke(asking('await branch(["a", "b"]) + "!"'), thread()))["__interrupt__"]
    assert question.value == {"type": "branch", "values": ["a", "b"]}
    with pytest.raises(UsageError, match="offers the branches"):
        await resume(agent, "c")
    assert answer(await resume(agent, "b")) == "<result>b!</result>"
