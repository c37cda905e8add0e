"""A script's waiting calls are a run's interruptions. `tests/suite` resumes them in other processes."""

import asyncio
import json

import pytest
from agents import Agent, Runner, RunState, UserError, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ScriptedModel, assistant_message, function_call

from forkpoint import Interpreter, NotFoundError, UsageError
from forkpoint.openai_agents import decide
from tests.openai_agents.scripted import agent_with, script, told, value

TWO_REFUNDS = script("[await tools.refund({order: 1}), await tools.refund({order: 2})].join()")


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def refund(refunded):
    @function_tool(needs_approval=True)
    async def refund(order: int) -> int:
        refunded.append(order)
        return order

    return refund


async def approving(agent, paused, *, stored=True, **how):
    state = await RunState.from_string(agent, paused.to_state().to_string()) if stored else paused.to_state()
    for item in state.get_interruptions():
        state.approve(item, **how)
    return await Runner.run(agent, state)


def shown(result):
    return [(item.name, json.loads(item.arguments)) for item in result.interruptions]


@pytest.mark.parametrize("stored", [False, True])
async def test_an_answer_that_is_sent_twice_never_approves_the_next_call(refund, refunded, stored):
    agent = agent_with(refund)
    first = await Runner.run(agent, TWO_REFUNDS)
    assert shown(first) == [("refund", {"order": 1})]
    again, second = await approving(agent, first), await approving(agent, first, stored=stored)
    assert shown(second) == shown(again) == [("refund", {"order": 2})]
    assert refunded == [1]
    for paused in (second, again):
        ended = await approving(agent, paused, stored=stored)
        assert (value(ended), ended.final_output, ended.interruptions) == ("1,2", "Done.", [])
    assert refunded == [1, 2]


async def test_a_state_that_is_resumed_twice_does_not_repeat_the_scripts_after_it(refund, refunded):
    running, may_end = asyncio.Event(), asyncio.Event()

    @function_tool
    async def credit(order: int) -> int:
        running.set()
        await may_end.wait()
        refunded.append(order)
        return order

    agent = agent_with(refund, credit)
    paused = await Runner.run(agent, script("await tools.refund({order: 1})"))

    def resume(code, id):
        agent.model = ScriptedModel(
            [[function_call("run_code", {"code": code}, call_id=id)], [assistant_message("Done.")]]
        )
        return approving(agent, paused)

    first = asyncio.create_task(resume("await tools.credit({order: 2})", "a"))
    await running.wait()
    model = agent.model
    with pytest.raises(UserError, match="sent before"):
        await resume("await tools.credit({order: 1 + 1})", "b")
    agent.model = model
    may_end.set()
    assert value(await first) == value(await resume("await tools.credit({order: 2})", "c")) == "2"
    report = told(await resume("await tools.credit({order: 1 + 1})", "d"))[-1]
    assert "Your script was not run" in report and "credit (1)" in report
    assert refunded == [1, 2]


async def test_a_rejection_is_an_exception_with_its_message(refund, refunded):
    agent = agent_with(refund)
    state = (await Runner.run(agent, script("await tools.refund({order: 1}).catch(String)"))).to_state()
    state.reject(state.get_interruptions()[0], rejection_message="Too late.")
    result = await Runner.run(agent, await RunState.from_json(agent, state.to_json()))
    assert (value(result), refunded) == ("RejectedError: The call to refund was rejected: Too late.", [])


async def test_always_approve_lasts_for_the_run_and_for_that_tool_alone(refund, refunded):
    other = function_tool(lambda: 0, name_override="other", needs_approval=True)
    agent = agent_with(refund, other)
    code = """for (const order of [1, 2]) await tools.refund({order});
    await tools.other(); await tools.refund({order: 3})"""
    paused = await approving(agent, await Runner.run(agent, script(code)), always_approve=True)
    assert (shown(paused), refunded) == ([("other", {})], [1, 2])
    ended = await approving(agent, paused)
    assert value(ended) == "3"
    assert shown(await Runner.run(agent, script("await tools.refund({order: 4})", ended)))


async def test_always_reject(refund, refunded):
    agent = agent_with(refund)
    code = "for (const order of [1, 2]) console.log(await tools.refund({order}).catch(e => e.message))"
    state = (await Runner.run(agent, script(code))).to_state()
    state.reject(state.get_interruptions()[0], always_reject=True, rejection_message="Never.")
    assert (told(await Runner.run(agent, state))[0].count("rejected: Never."), refunded) == (2, [])


async def test_needs_approval_gets_the_context_and_the_arguments_as_the_tool_will():
    async def above_limit(run, args, call_id):
        return args["amount"] > run.context["limit"]

    @function_tool(needs_approval=above_limit)
    def pay(amount: int = 1000) -> int:
        return amount

    code = "await Promise.all([tools.pay({amount: 5}), tools.pay({amount: '500'}), tools.pay()])"
    result = await Runner.run(agent_with(pay), script(code), context={"limit": 100})
    assert shown(result) == [("pay", {"amount": "500"}), ("pay", {})]


async def test_decide_edits_answers_and_says_who_decided(refund, refunded, tmp_path):
    agent = agent_with(refund, store=tmp_path / "runs.db", conversation="chat")
    code = "(await Promise.all([1, 2].map(order => tools.refund({order})))).join()"
    state = (await Runner.run(agent, script(code))).to_state()
    one, two = state.get_interruptions()
    decide(state, one, {"type": "edit", "args": {"order": 10}}, by="finance")
    decide(state, two, {"type": "respond", "message": 99}, by="support")
    result = await Runner.run(agent, await RunState.from_json(agent, state.to_json()))
    assert (value(result), refunded) == ("10,99", [10])
    async with Interpreter("chat", store=tmp_path / "runs.db") as run:
        assert [call.decided_by for call in await run.calls()] == ["finance", "support"]


async def test_direct_calls_and_scripts_in_one_turn(refund, refunded):
    direct = function_tool(lambda: "sent", name_override="direct", needs_approval=True)
    agent = agent_with(refund, direct, tools=["refund"])
    codes = ["let x = 1", "x += await tools.refund({order: 1})", "x = 0"]
    paused = await Runner.run(
        agent, json.dumps([*(["run_code", {"code": each}] for each in codes), ["direct", {}]])
    )
    assert sorted(shown(paused)) == [("direct", {}), ("refund", {"order": 1})]
    assert "was not started" in told(paused)[-1]
    with pytest.raises(UsageError, match="not a script's"):
        decide(
            paused.to_state(), next(e for e in paused.interruptions if e.name == "direct"), {"type": "retry"}
        )
    ended = await approving(agent, paused)
    assert (value(await Runner.run(agent, script("x", ended))), refunded) == ("2", [1])


@pytest.mark.parametrize("way", ["tool", "handoff"])
async def test_an_agent_that_another_one_reaches(refund, refunded, way):
    clerk = agent_with(refund)
    if way == "tool":
        call = function_call("clerk", {"input": TWO_REFUNDS[0]["content"]}, call_id="ask")
        options = {"tools": [clerk.as_tool("clerk", "Refunds.")]}
    else:
        call = function_call("transfer_to_clerk", {}, call_id="ask")
        options = {"handoffs": [handoff(clerk, input_filter=remove_all_tools)]}
    boss = Agent("boss", model=ScriptedModel([[call], [assistant_message("Done.")]]), **options)
    result = await Runner.run(boss, TWO_REFUNDS)
    for order in (1, 2):
        assert shown(result) == [("refund", {"order": order})]
        result = await approving(boss, result)
    assert (result.final_output, refunded) == ("Done.", [1, 2])


async def test_streaming(refund):
    agent = agent_with(refund)
    request = TWO_REFUNDS
    for _ in range(3):
        streamed = Runner.run_streamed(agent, request)
        async for _ in streamed.stream_events():
            pass
        request = streamed.to_state()
        for item in streamed.interruptions:
            request.approve(item)
    assert value(streamed) == "1,2"


async def test_a_context_of_the_applications_own_type(refund):
    class User:
        name = "ann"

    agent = agent_with(refund, conversation=lambda run: run.context.name)
    paused = await Runner.run(agent, script("await tools.refund({order: 1})"), context=User())
    saved = paused.to_state().to_json(
        context_serializer=lambda user: {"name": user.name}, strict_context=True
    )
    state = await RunState.from_json(agent, saved, context_deserializer=lambda _: User(), strict_context=True)
    state.approve(state.get_interruptions()[0])
    assert value(await Runner.run(agent, state)) == "1"


async def test_answers_for_a_script_that_the_store_lacks_start_nothing(refund):
    paused = await Runner.run(agent_with(refund), TWO_REFUNDS)
    with pytest.raises(UserError, match="same store") as raised:
        await approving(agent_with(refund), paused)
    assert isinstance(raised.value.__cause__, NotFoundError)
