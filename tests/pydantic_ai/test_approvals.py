"""A script's waiting calls are an agent's `DeferredToolRequests`."""

import pytest
from pydantic import TypeAdapter
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolApproved,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import repair_messages
from pydantic_ai.models.function import FunctionModel

from forkpoint import Interpreter, NotFoundError, current_call
from forkpoint.pydantic_ai import CodeMode
from tests.pydantic_ai.scripted import agent_with, scripts, told, value

TWO_REFUNDS = scripts("[await refund(order=1), await refund(order=2)]")


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def refund(refunded):
    async def refund(order: int) -> int:
        refunded.append(order)
        return order

    return Tool(refund, requires_approval=True)


def answer(agent, paused, results=None, **options):
    """Through JSON, as a web application would."""
    messages = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    adapter = TypeAdapter(DeferredToolRequests)
    requests = adapter.validate_json(adapter.dump_json(paused.output))
    results = results or requests.build_results(approve_all=True)
    return agent.run(message_history=messages, deferred_tool_results=results, **options)


def shown(result):
    return [(call.tool_name, call.args) for call in result.output.approvals]


async def test_an_answer_that_is_sent_twice_never_approves_the_next_call(refund, refunded):
    agent = agent_with(refund)
    first = await agent.run(TWO_REFUNDS)
    assert shown(first) == [("refund", {"order": 1})]
    second, again = await answer(agent, first), await answer(agent, first)
    assert (shown(second), refunded) == ([("refund", {"order": 2})], [1])
    assert again.output == second.output
    for _ in range(2):
        assert value(await answer(agent, second)) == "[1, 2]"
    assert refunded == [1, 2]


async def test_an_answer_that_is_sent_twice_does_not_repeat_the_scripts_after_it(refund, refunded):
    agent = agent_with(refund, Tool(refund.function, name="credit"))
    paused = await agent.run(
        scripts(*(f"await {e}(order={n})" for n, e in enumerate(["refund", "credit"] * 2)))
    )
    first, again = await answer(agent, paused), await answer(agent, paused)
    assert (again.output, told(again)) == (first.output, told(first))
    assert [value(await answer(agent, each)) for each in (again, first)] == ["3", "3"]
    assert refunded == [0, 1, 2, 3]


async def test_a_prompt_that_comes_with_an_answer_outlasts_the_next_pause(refund):
    seen = []
    agent = agent_with(refund, instructions="Be brief.")
    paused = await answer(agent, await agent.run(TWO_REFUNDS), user_prompt="Then tell Ann.")
    model = FunctionModel(lambda messages, _: seen.extend(messages[2:]) or ModelResponse([TextPart("Done.")]))
    await answer(agent, paused, model=model)
    assert [part.content for each in seen for part in each.parts] == [
        "<result>[1, 2]</result>",
        "Then tell Ann.",
    ]


async def test_approving_the_script_tools_own_call_approves_nothing(refund, refunded):
    agent = agent_with(refund)
    paused = await agent.run(TWO_REFUNDS)
    again = await answer(agent, paused, DeferredToolResults(approvals={"call_0": True}))
    assert (again.output, refunded) == (paused.output, [])


async def test_denying_the_script_tools_own_call_cancels_it_and_tells_the_model_its_effects(refund):
    agent = agent_with(refund)
    paused = await answer(agent, await agent.run(TWO_REFUNDS))
    [text] = told(await answer(agent, paused, DeferredToolResults(approvals={"call_0": False})))
    assert "denied" in text and "Cancelled" in text and "refund (1)" in text


async def test_a_branch_that_gives_a_script_up_leaves_the_original_waiting(refund, refunded):
    agent = agent_with(refund)
    paused = await agent.run(scripts("x = 1", "x = await refund(order=5)"))
    messages = repair_messages(paused.all_messages())
    branch = await agent.run(scripts("x"), message_history=messages, conversation_id="new")
    assert (value(branch), refunded) == ("1", [])
    await answer(agent, paused)
    assert refunded == [5]


async def test_a_denial_is_an_exception_and_an_edit_is_recorded(refund, refunded, tmp_path):
    agent = agent_with(refund, mode=CodeMode(store=tmp_path / "runs.db"))
    script = "await asyncio.gather(*[refund(order=n) for n in (1, 2, 3)], return_exceptions=True)"
    paused = await agent.run(scripts(script), conversation_id="chat")
    one, two, three = (call.tool_call_id for call in paused.output.approvals)
    approvals = {one: ToolDenied("Too late."), two: ToolApproved(override_args={"order": 20}), three: True}
    by = {one: "support", two: "finance", three: "finance"}
    result = await answer(agent, paused, DeferredToolResults(approvals=approvals, answered_by=by))
    assert "RejectedError('The call to refund was rejected: Too late.'), 20, 3]" in value(result)
    assert sorted(refunded) == [3, 20]
    async with Interpreter("chat", store=tmp_path / "runs.db") as run:
        assert [call.decided_by for call in await run.calls()] == ["support", "finance", "finance"]


async def test_a_tool_asks_as_it_runs_and_gets_the_metadata_of_its_answer():
    async def pay(ctx: RunContext, amount: int) -> str:
        if amount > 100 and not ctx.tool_call_approved:
            raise ApprovalRequired({"why": "large"})
        return str(ctx.tool_call_metadata)

    agent = agent_with(pay)
    paused = await agent.run(scripts("[await pay(amount=5), await pay(amount=500)]"))
    [call] = paused.output.approvals
    assert paused.output.metadata == {
        call.tool_call_id: {"why": "large", "forkpoint": {"reason": "approval"}}
    }
    results = paused.output.build_results(approve_all=True, metadata={call.tool_call_id: {"ticket": 7}})
    assert value(await answer(agent, paused, results)) == """['None', "{'ticket': 7}"]"""


async def test_an_answer_to_a_question_is_no_approval_and_does_not_undo_one():
    paid = []

    async def pay(ctx: RunContext) -> None:
        account = current_call().ask("From which account?")
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        paid.append(account)

    async def pay_later(ctx: RunContext) -> None:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        paid.append(current_call().ask("From which account?"))

    agent = agent_with(pay, pay_later)
    result, steps = await agent.run(scripts("await pay(); await pay_later()")), []
    while isinstance(requests := result.output, DeferredToolRequests) and len(steps) < 9:
        [call] = requests.approvals + requests.calls
        steps.append((call.tool_name, requests.metadata[call.tool_call_id]["forkpoint"]["reason"], len(paid)))
        calls = {each.tool_call_id: "savings" for each in requests.calls}
        result = await answer(agent, result, requests.build_results(approve_all=True, calls=calls))
    assert steps == [
        ("pay", "question", 0),
        ("pay", "approval", 0),
        ("pay_later", "approval", 1),
        ("pay_later", "question", 1),
    ]
    assert paid == ["savings", "savings"]


@pytest.mark.parametrize("approvals", ["each", "plan"])
async def test_an_edit_keeps_the_bytes_that_it_leaves_as_they_were_shown(approvals):
    sent = []

    async def send(files: list[bytes], to: str) -> None:
        sent.append((files, to))

    agent = agent_with(Tool(send, requires_approval=True), mode=CodeMode(approvals=approvals))
    paused = await agent.run(scripts("await send(files=[b'total: 7'], to='ann')"))
    [call] = paused.output.approvals
    if approvals == "plan":
        [line] = call.args["calls"]
        args = {"edit": {line["id"]: line["args"] | {"to": "bob"}}}
    else:
        args = call.args | {"to": "bob"}
    edit = DeferredToolResults(approvals={call.tool_call_id: ToolApproved(override_args=args)})
    edited = await answer(agent, paused, edit)
    if approvals == "plan":
        await answer(agent, edited)
    assert sent == [([b"total: 7"], "bob")]


async def test_a_call_that_only_asked_is_not_reported_as_an_effect():
    async def pay(ctx: RunContext, amount: int) -> None:
        if amount > 100:
            raise ApprovalRequired

    agent = agent_with(pay)
    paused = await agent.run(scripts("await pay(amount=5); await pay(amount=500)"))
    for id in (paused.output.approvals[0].tool_call_id, "call_0"):
        denial = DeferredToolResults(approvals={id: False})
        [text] = told(await answer(agent, paused, denial, conversation_id=None if id == "call_0" else "new"))
        assert "pay (1)" in text and "pay (2)" not in text and "may have taken effect" not in text


async def test_external_calls_wait_for_their_results():
    async def queue() -> int:
        raise CallDeferred({"job": 4})

    agent = agent_with(queue, toolsets=[ExternalToolset([ToolDefinition(name="locate")])])
    paused = await agent.run(scripts("await asyncio.gather(queue(), locate(), return_exceptions=True)"))
    ids = {call.tool_name: call.tool_call_id for call in paused.output.calls}
    assert paused.output.metadata[ids["queue"]]["job"] == 4
    results = paused.output.build_results(calls={ids["queue"]: 9, ids["locate"]: ModelRetry("No signal.")})
    assert value(await answer(agent, paused, results)).startswith("[9, RejectedError(")


async def test_a_handler_answers_what_it_can_within_the_run(refund, refunded):
    def small_ones(ctx, requests):
        small = [call.tool_call_id for call in requests.approvals if call.args.get("order", 9) < 3]
        return requests.build_results(approvals=dict.fromkeys(small, True))

    agent = agent_with(refund, capabilities=[HandleDeferredToolCalls(small_ones)])
    paused = await agent.run(scripts("[await refund(order=n) for n in (1, 2, 3)]"))
    assert (shown(paused), refunded) == ([("refund", {"order": 3})], [1, 2])


async def test_direct_calls_and_scripts_in_one_turn(refund, refunded):
    direct = Tool(refund.function, name="direct", requires_approval=True)
    agent = agent_with(refund, direct, mode=CodeMode(["refund"]))
    turn = ["x = 1", "x += await refund(order=1)", "x = 0", ["direct", {"order": 9}]]
    paused = await agent.run(scripts(turn, "x"))
    assert sorted(shown(paused)) == [("direct", {"order": 9}), ("refund", {"order": 1})]
    assert "was not started" in told(paused)[-1]
    assert (value(await answer(agent, paused)), sorted(refunded)) == ("2", [1, 9])


async def test_streaming(refund):
    agent = agent_with(refund)
    async with agent.run_stream(scripts("await refund(order=1)")) as streamed:
        requests, messages = await streamed.get_output(), streamed.all_messages()
    assert [call.tool_name for call in requests.approvals] == ["refund"]
    results = requests.build_results(approve_all=True)
    async with agent.run_stream(message_history=messages, deferred_tool_results=results) as streamed:
        assert await streamed.get_output() == "Done."
    assert value(streamed) == "1"


async def test_a_plan_is_amended_and_the_old_one_no_longer_counts(refund, refunded):
    agent = agent_with(refund, mode=CodeMode(approvals="plan"))
    first = await agent.run(TWO_REFUNDS)
    [plan] = first.output.approvals
    assert (plan.tool_name, [call["args"]["order"] for call in plan.args["calls"]]) == ("plan", [1, 2])
    edit = ToolApproved(override_args={"edit": {plan.args["calls"][1]["id"]: {"order": 5}}})
    second = await answer(agent, first, DeferredToolResults(approvals={plan.tool_call_id: edit}))
    assert ((await answer(agent, first)).output, refunded) == (second.output, [])
    assert (value(await answer(agent, second)), refunded) == ("[1, 5]", [1, 5])


async def test_a_plan_that_is_denied_runs_nothing(refund, refunded):
    agent = agent_with(refund, mode=CodeMode(approvals="plan"))
    paused = await agent.run(TWO_REFUNDS)
    results = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: ToolDenied("No.")})
    assert "rejected: No." in value(await answer(agent, paused, results))
    assert refunded == []


@pytest.mark.parametrize("results", [None, DeferredToolResults(approvals={"call_0": True})])
async def test_answers_for_a_script_that_the_store_lacks_start_nothing(refund, results):
    paused = await agent_with(refund).run(TWO_REFUNDS)
    with pytest.raises(NotFoundError, match="same store"):
        await answer(agent_with(refund), paused, results)


async def test_a_branch_at_a_pause_stays_a_branch(refund, refunded):
    agent = agent_with(refund)
    paused = await agent.run(TWO_REFUNDS)
    branch = await answer(agent, paused, conversation_id="new")
    ended = await answer(agent, branch)
    assert (value(ended), ended.conversation_id) == ("[1, 2]", branch.conversation_id)
    denial = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: False})
    assert "RejectedError" in value(await answer(agent, paused, denial))
    assert refunded == [1, 2]
