"""The options of `@forkpoint.tool` hold whoever makes the call: a script, the model or a sub-agent."""

import threading

import pytest
from deepagents import create_deep_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import forkpoint
from forkpoint import UsageError
from forkpoint.langchain import CodeInterpreterMiddleware, fork_agent
from tests.langchain.agents import APPROVE, REJECT, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, thread
from tests.langchain.workers import ROUTES, follow, pay, plan, script

CALLERS = {
    "model": lambda n: plan(pay(n)),
    "script": lambda n: plan(script(f"await tools.pay({{n: {n!r}}})")),
    "sub-agent": lambda n: ROUTES["script"](pay(n)),
}
callers = pytest.mark.parametrize("caller", CALLERS)


def agent_with(saver, paid, *, middleware=(), interrupt_on=None, **options):
    @tool("pay")
    @forkpoint.tool(**options)
    def paying(n: int) -> str:
        """Pays an order."""
        paid(n)
        return f"paid {n}"

    return create_deep_agent(
        ScriptedModel(respond=follow),
        [paying],
        middleware=[CodeInterpreterMiddleware(ptc=["pay"]), *middleware],
        interrupt_on=interrupt_on,
        checkpointer=saver,
    )


@callers
async def test_approval_is_asked_as_a_guard_would_ask(worker, caller):
    paid = []
    agent = agent_with(worker.saver, paid.append, approval=lambda n: n > 1)
    assert "paid 1" in answer(await worker.send(agent, CALLERS[caller](1)))
    assert "__interrupt__" not in await worker.send(agent, CALLERS[caller]("no number"))

    [asked] = (await worker.send(agent, CALLERS[caller](2)))["__interrupt__"]
    assert (asked.value["type"], asked.value["name"], asked.value["args"]) == (
        "tool_approval",
        "pay",
        {"n": 2},
    )
    assert asked.value["action_requests"][0]["args"] == {"n": 2}
    assert asked.response_schema["discriminator"]["mapping"].keys() == {
        "approve",
        "edit",
        "reject",
        "respond",
    }
    for bad in ({"type": "retry"}, edit("no number"), edit(3, name="ls")):
        with pytest.raises(UsageError):
            await worker.answer(agent, {asked.id: bad})
    for decision, reply in [
        (REJECT | {"message": "too much"}, "too much"),
        ({"type": "respond", "message": "paid by hand"}, "paid by hand"),
        ({"decisions": [edit(3)]}, "paid 3"),
    ]:
        branch = (await fork_agent(agent, thread(), ["branch"]))["branch"]
        assert reply in answer(await worker.answer(agent, {asked.id: decision}, branch))
    await worker.call(agent, "update_state", thread(), {"files": {}})
    assert "paid 2" in answer(await worker.answer(agent, APPROVE | {"by": "ops"}))
    assert paid == [1, 3, 2]


def edit(n, name="pay"):
    return {"type": "edit", "edited_action": {"name": name, "args": {"n": n}}}


@pytest.mark.parametrize(
    ("caller", "mode"),
    [*((each, "batched") for each in CALLERS), ("model", "per_call"), ("script", "per_call")],
)
@pytest.mark.parametrize("when", [None, lambda request: request.tool_call["args"]["n"] == 1])
async def test_a_person_is_asked_once_if_a_guard_applies_too(worker, caller, mode, when):
    paid, rules = (
        [],
        {"pay": {"allowed_decisions": ["approve", "reject"], **({"when": when} if when else {})}},
    )
    guard = {"interrupt_on": rules}
    if mode == "per_call":
        guard = {"middleware": [HumanInTheLoopMiddleware(rules, interrupt_mode=mode)]}
    agent = agent_with(worker.saver, paid.append, approval=True, **guard)
    for n in (1, 2):
        [asked] = (await worker.send(agent, CALLERS[caller](n)))["__interrupt__"]
        with pytest.raises(ValueError, match="edit"):
            await worker.answer(agent, {asked.id: edit(9)})
        assert n not in paid
        assert f"paid {n}" in answer(await worker.answer(agent, APPROVE))
    assert paid == [1, 2]


@callers
async def test_timeout(worker, caller):
    release = threading.Event()
    agent = agent_with(worker.saver, lambda n: release.wait(60), timeout=0.05)
    try:
        assert "did not finish within 0.05 s" in answer(await worker.send(agent, CALLERS[caller](1)))
    finally:
        release.set()


@pytest.mark.parametrize(("once", "interrupt_on"), [(True, None), (False, {"pay": True})])
async def test_once_decides_whether_a_direct_call_that_failed_is_retried_unasked(worker, once, interrupt_on):
    def paid(n):
        attempts.append(n)
        if len(attempts) == 1:
            raise ConnectionError("The bank hung up.")

    attempts = []
    agent = agent_with(worker.saver, paid, once=once, interrupt_on=interrupt_on)
    if interrupt_on:
        await worker.send(agent, plan(pay(1)))
    with pytest.raises(ConnectionError):
        await (worker.answer(agent, APPROVE) if interrupt_on else worker.send(agent, plan(pay(1))))
    assert ("__interrupt__" in await worker.send(agent, None)) == once
    assert len(attempts) == (1 if once else 2)


@pytest.mark.parametrize("caller", ["model", "script"])
async def test_a_tool_that_middleware_supplies_is_refused_rather_than_run_unasked(caller):
    @tool("pay")
    @forkpoint.tool(approval=True)
    def supplied(n: int) -> str:
        """Pays an order."""
        paid.append(n)

    @wrap_tool_call
    async def supply(request, handler):
        return await handler(request.override(tool=supplied) if request.tool.name == "pay" else request)

    paid = []
    agent = agent_with(None, paid.append, middleware=[supply])
    with pytest.raises(UsageError, match="Give the tool to the agent"):
        await agent.ainvoke({"messages": [("user", CALLERS[caller](1))]})
    assert paid == []


@callers
@pytest.mark.parametrize("mode", [None, "batched", "per_call"])
async def test_an_external_call_goes_to_the_application_after_any_guard(caller, mode):
    paid = []
    guards = {
        "batched": {"interrupt_on": {"pay": True}},
        "per_call": {"middleware": [HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")]},
    }
    agent = agent_with(InMemorySaver(), paid.append, external=True, **guards.get(mode, {}))
    output = await agent.ainvoke(asking(CALLERS[caller](1)), thread())
    if mode == "batched" or (mode and caller != "sub-agent"):  # a sub-agent inherits only `interrupt_on`
        output = await resume(agent, APPROVE)
    [question] = output["__interrupt__"]
    assert (question.value["type"], question.value["args"]) == ("external_call", {"n": 1})
    assert "by hand" in answer(await resume(agent, {"type": "respond", "message": "by hand"}))
    assert paid == []


async def test_a_model_s_direct_call_is_told_that_it_cannot_ask():
    agent = agent_with(InMemorySaver(), lambda n: forkpoint.current_call().ask("Sure?"), once=True)
    with pytest.raises(UsageError, match="interrupt"):
        await agent.ainvoke(asking(CALLERS["model"](1)), thread())


def test_a_script_s_call_can_ask_under_invoke():
    answers = []
    agent = agent_with(
        InMemorySaver(), lambda n: answers.append(forkpoint.current_call().ask("Sure?")), once=True
    )
    [asked] = agent.invoke(asking(CALLERS["script"](1)), thread())["__interrupt__"]
    assert (asked.value["type"], asked.value["args"]) == ("question", {"question": "Sure?"})
    assert "paid 1" in answer(agent.invoke(Command(resume={"type": "respond", "message": "yes"}), thread()))
    assert answers == ["yes"]
