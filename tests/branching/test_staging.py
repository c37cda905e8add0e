"""Staged branches plan their effects, and adopting one carries its plan out."""

import asyncio
import json

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import BusyError, ConflictError, UsageError
from forkpoint.langchain import (
    CodeInterpreterMiddleware,
    SandboxBackend,
    SandboxPtcMiddleware,
    branches_of,
    calls_of,
    explore,
    fork_agent,
)
from tests.branching.rig import Rig, answer, counting, results, thread
from tests.branching.shop import Shop, asking, direct, script, task

APPROVE = Command(resume={"type": "approve"})


def lines(plan):
    return [f"{call.tool} {next(iter(call.args.values()))}" for call in plan.calls]


def delegating(calls):
    return f"await task({{description: {json.dumps(json.dumps(calls))}}})"


async def staged(shop, calls, names=("a", "b")):
    await shop.ask(script("let kept = 1"))
    return await explore(shop.agent, thread(), names, input=asking(calls), effects="stage")


async def test_best_of_three_sends_the_customer_one_offer(checkpointer):
    shop = Shop(checkpointer)
    await shop.ask([])
    forks = await fork_agent(shop.agent, thread(), ["1", "2", "3"], effects="stage")
    for name, config in forks.items():
        state = await shop.ask(direct("price", n=int(name)) + direct("offer", n=int(name)), config)
        assert "NOT run" in results(state["messages"])[-1] and answer(state) == "done"
    assert shop.done == ["price 1", "price 2", "price 3"]

    later = Shop(checkpointer)
    found = await branches_of(later.agent, thread())
    assert lines(await found.plan("2")) == ["offer 2"]
    assert (await found.adopt("2")).status == "done"
    adopted = await later.messages()
    for name in found:
        with pytest.raises(ConflictError, match="adopted already" if name == "2" else "'2' of this fork"):
            await found.adopt(name, force=True)
    assert (later.done, later.requests, await later.messages()) == (["offer 2"], [], adopted)

    await found.drop()
    await later.ask(direct("offer", n=4))
    assert [each.text for each in later.requests[0][-3:-1]] == [
        "offer-2",
        "The plan has been carried out, with the results above. These calls were made: offer (1).",
    ]
    assert later.done == ["offer 2", "offer 4"]


@pytest.mark.parametrize("guard", ["batched", "per_call"])
async def test_every_callers_effects_are_staged_and_one_approval_runs_them_in_order(guard):
    shop = Shop(InMemorySaver())
    if guard == "per_call":
        asker = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
        shop = Shop(InMemorySaver(), guard=None, middleware=[asker])
    inner = delegating(direct("refund", n=4) + direct("price", n=1))
    found = await staged(
        shop,
        script("const id = await tools.offer({n: 1})")
        + direct("refund", n=2)
        + script(f"await tools.refund({{n: 3}}); const said = {inner}; await tools.mail({{text: id + said}})")
        + direct("write_file", file_path="/notes", content="x")
        + task(direct("offer", n=5) + direct("refund", n=6)),
        ["a"],
    )
    plan = found["a"].plan
    expected = ["offer 1", "refund 2", "refund 3", "refund 4", "mail offer-1done", "offer 5", "refund 6"]
    assert lines(plan) == [each.replace("offer-1", "fp-stand-in-1") for each in expected] and plan.incomplete
    assert plan.calls[1].needs_approval and plan.calls[2].needs_approval
    assert (found["a"].status, shop.done, list(found["a"].state["files"])) == (
        "done",
        ["price 1"],
        ["/notes"],
    )
    asked = len(shop.requests)

    result = await found.adopt("a", approve=plan, by="sales")

    assert (result.status, shop.done[1:], len(shop.requests)) == ("done", expected, asked)
    refunds = [
        each for each in await calls_of(shop.agent, thread()) if each.tool == "refund" and each.attempts
    ]
    assert [each.decided_by for each in refunds] == ["sales"] * 4
    assert "refund (1)" in results(result.messages)[2] and "refund: refunded" in results(result.messages)[3]
    assert results((await shop.ask(script("kept + id")))["messages"])[-1] == "<result>1offer-1</result>"


@pytest.mark.parametrize(
    "way",
    [
        direct("refund", n=1),
        script("await tools.refund({n: 1})"),
        task(direct("refund", n=1)),
        script(delegating(direct("refund", n=1))),
    ],
)
async def test_without_the_plans_approval_a_call_asks_as_usual(way):
    shop = Shop(InMemorySaver())
    found = await staged(shop, way + direct("offer", n=2))
    result = await found.adopt("a")
    assert (result.status, len(result.interrupts), shop.done) == ("paused", 1, [])
    with pytest.raises(ConflictError, match="carrying out a plan"):
        await fork_agent(shop.agent, thread(), ["late"])
    await asyncio.to_thread(shop.agent.invoke, APPROVE, thread())
    assert shop.done == ["refund 1", "offer 2"]


async def test_a_call_into_which_the_model_copied_a_stand_in_waits_for_a_person():
    shop = Shop(InMemorySaver())
    found = await staged(shop, direct("offer", n=1) + direct("mail", text="LAST"))
    assert [call.uses_stand_in for call in found["a"].plan.calls] == [False, True]
    [question] = (await found.adopt("a", approve=found["a"].plan)).interrupts
    assert (question.value["name"], shop.done) == ("mail", ["offer 1"])
    edit = {"type": "edit", "edited_action": {"name": "mail", "args": {"text": "offer-1"}}}
    await shop.agent.ainvoke(Command(resume=edit), thread())
    assert shop.done == ["offer 1", "mail offer-1"]
    assert "__interrupt__" in await shop.ask(direct("mail", text=question.value["args"]["text"]))


@pytest.mark.parametrize(
    "failing", [direct("offer", n=1), script("await tools.offer({n: 1})"), task(direct("offer", n=1))]
)
async def test_if_a_call_fails_the_rest_wait_and_the_reason_is_shown(failing):
    shop = Shop(InMemorySaver())
    found = await staged(shop, failing + direct("offer", n=2))
    shop.refuse(1)
    for _ in range(2):
        [question] = (await found.adopt("a")).interrupts
        assert "opted out" in question.value["reason"] and shop.done == []
    with pytest.raises(ValueError, match="approve"):
        await shop.agent.ainvoke(Command(resume={"type": "retry"}), thread())
    await shop.agent.ainvoke(APPROVE, thread())
    assert shop.done == ["offer 2"]


async def test_a_plan_that_is_given_up_leaves_no_stand_in_in_the_variables():
    shop = Shop(InMemorySaver())
    found = await staged(shop, direct("refund", n=1) + script("const id = await tools.offer({n: 2})"))
    assert (await found.adopt("a")).status == "paused"
    state = await shop.ask(script("kept + typeof id"))
    assert results(state["messages"])[-1] == "<result>1undefined</result>"
    with pytest.raises(ConflictError, match="given up"):
        await found.adopt("a")
    assert shop.done == []


async def test_a_commit_that_is_cut_off_goes_on_and_time_travel_repeats_none_of_it(checkpointer):
    shop = Shop(checkpointer)
    found = await staged(shop, direct("offer", n=1) + direct("offer", n=2))
    shop.broken[2] = OSError("no network")
    with pytest.raises(OSError, match="no network"):
        await found.adopt("a")
    assert (await found.adopt("a")).status == "done"
    history = [state async for state in shop.agent.aget_state_history(thread())]
    for state in [each for each in history if each.next in (("model",), ("tools",))][:5]:
        await shop.agent.ainvoke(None, state.config)
    assert shop.done == ["offer 1", "offer 2"]


@pytest.mark.parametrize("mode", ["thread", "turn", "call"])
async def test_a_repaired_script_is_committed_once_in_every_mode(mode):
    shop = Shop(InMemorySaver(), mode=mode)
    start = f"await tools.offer({{n: 1}}); {delegating(direct('offer', n=2))};"
    found = await staged(
        shop,
        script(f"{start} null.x") + script(start, repair=True) + script("await tools.offer({n: 3})"),
        ["a"],
    )
    assert lines(found["a"].plan) == ["offer 1", "offer 2", "offer 3"]
    assert (await found.adopt("a")).status == "done"
    assert shop.done == ["offer 1", "offer 2", "offer 3"]


async def test_a_paused_script_is_finished_in_the_branch_and_its_earlier_effects_are_not_repeated():
    shop = Shop(InMemorySaver())
    await shop.ask(script("await tools.offer({n: 0}); await tools.refund({n: await branch([1, 2])})"))
    found = await explore(shop.agent, thread(), effects="stage")
    assert [lines(each.plan) for each in found.values()] == [["refund 1"], ["refund 2"]]
    with pytest.raises(ConflictError, match="stale"):
        await found.adopt("2", approve=found["1"].plan)
    await found.adopt("2", approve=found["2"].plan)
    assert shop.done == ["offer 0", "refund 2"]


async def test_a_sub_agents_own_scripts_are_staged_and_run_again_with_real_results():
    scripts = CodeInterpreterMiddleware(ptc=["offer", "mail"])
    clerk = {"name": "general-purpose", "description": "", "system_prompt": "", "middleware": [scripts]}
    shop = Shop(InMemorySaver(), subagents=[clerk])
    work = script("const id = await tools.offer({n: 1})") + script("await tools.mail({text: id})")
    found = await staged(shop, task(work), ["a"])
    assert (lines(found["a"].plan), shop.done) == (["offer 1", "mail fp-stand-in-1"], [])
    assert (await found.adopt("a")).status == "done"
    assert shop.done == ["offer 1", "mail offer-1"]


async def test_two_adoptions_at_once_carry_out_one_plan(checkpointer):
    shop = Shop(checkpointer)
    found = await staged(shop, direct("offer", n=1))
    outcomes = await asyncio.gather(*map(found.adopt, "aab"), return_exceptions=True)
    assert sum(isinstance(each, BusyError | ConflictError) for each in outcomes) == 2
    assert shop.done == ["offer 1"]


async def test_a_sub_agent_that_was_waiting_for_an_approval_at_the_fork_is_staged():
    shop = Shop(InMemorySaver())
    await shop.ask(task(direct("offer", n=0) + direct("refund", n=1)))
    found = await explore(shop.agent, thread(), ["a"], effects="stage")
    assert (found["a"].status, lines(found["a"].plan)) == ("done", ["refund 1"])
    await found.adopt("a", approve=found["a"].plan)
    assert shop.done == ["offer 0", "refund 1"]


async def test_a_branch_with_no_effects_is_adopted_with_its_variables():
    shop = Shop(InMemorySaver())
    found = await staged(shop, script("kept += await tools.price({n: 1})"), ["a"])
    assert (await found.adopt("a")).answer == "done"
    await shop.ask(script("await tools.offer({n: kept})"))
    assert shop.done == ["price 1", "offer 11"]


async def test_a_branch_of_a_staged_branch_is_staged_and_an_unfinished_one_is_not_adopted():
    shop = Shop(InMemorySaver())
    await shop.ask([])
    outer = await fork_agent(shop.agent, thread(), ["a"], effects="stage")
    await shop.ask(direct("offer", n=1) + direct("offer", n=2), outer["a"], interrupt_after=["tools"])
    with pytest.raises(ConflictError, match="has not ended"):
        await outer.adopt("a")
    await (await explore(shop.agent, outer["a"], ["b"])).adopt("b")
    assert (shop.done, lines(await outer.plan("a"))) == ([], ["offer 1", "offer 2"])
    await outer.adopt("a")
    assert shop.done == ["offer 1", "offer 2"]


async def test_staging_is_refused_where_it_cannot_hold():
    opaque = {"name": "clerk", "description": "", "runnable": RunnableLambda(lambda state: state)}
    async with SandboxBackend() as backend:
        sandboxed = {"deep": True, "backend": backend, "middleware": [SandboxPtcMiddleware(backend)]}
        for agent, why in [
            (Rig(InMemorySaver(), counting(0)).agent, "script middleware"),
            (Rig(InMemorySaver(), counting(0), **sandboxed).agent, "sandbox"),
            (Shop(InMemorySaver(), subagents=[opaque]).agent, "'clerk'"),
            (Shop(InMemorySaver(), tools=[{"type": "mcp"}]).agent, "provider runs"),
        ]:
            with pytest.raises(UsageError, match=f"Cannot stage.*{why}"):
                await fork_agent(agent, thread(), ["a"], effects="stage")
