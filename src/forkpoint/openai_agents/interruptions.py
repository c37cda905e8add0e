"""A paused script's questions as a run's interruptions, and the decisions on those as its answers.

The SDK passes up the interruptions of a nested run, and keeps that run in a `RunState`. So a pause is a
nested run of one turn, whose stand-in for a model asks for the waiting calls. That run is never resumed. It
only carries the questions out, and the decisions back.
"""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    Tool,
    ToolApprovalItem,
    Usage,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from forkpoint import values
from forkpoint.agents.reviews import PLAN, Answer, Question
from forkpoint.driver.decisions import Decision, check_by
from forkpoint.errors import UsageError
from forkpoint.openai_agents import internals

# A decision that the SDK has no word for travels as the message of a rejection, after this.
_CARRIED = "\0forkpoint decision\0"
_SHOWN_AS_THEY_ARE = ("approval", "branch", PLAN)


class Pause(NamedTuple):
    """What the nested run remembers, as its `tool_input`."""

    key: str
    conversation: str | None
    position: int | None
    asked: dict[str, list[str]]
    """By the id of each question: the name of its interruption, and its reason."""


class Asker(Agent[Any]):
    """The nested run's agent. It has a tool for each name that its run asks about."""

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        names = {name for name, _ in Pause(**(run_context.tool_input or {})).asked.values()}
        return [
            FunctionTool(name, "", {}, _never, strict_json_schema=False, needs_approval=True)
            for name in names
        ]


def decide(
    state: RunState[Any], item: ToolApprovalItem, decision: Mapping[str, Any], *, by: str | None = None
) -> None:
    """Decides on an interruption of a script, in ways that `state.approve` and `state.reject` cannot.

    Args:
        decision: `{"type": "approve"}`, `{"type": "reject", "message": WHY}`,
            `{"type": "edit", "args": ARGS}`, `{"type": "respond", "message": RESULT}` or `{"type": "retry"}`.
        by: Who decided, for the record.
    """
    if not isinstance(item.agent, Asker):
        raise UsageError(f"This call to {item.name} is not a script's. Use state.approve or state.reject.")
    check_by(by)
    state.reject(item, rejection_message=_CARRIED + values.encode([*Decision.read(decision), by], "decision"))


async def interrupt(
    context: ToolContext[Any], asker: Asker, pause: Pause, questions: Sequence[Question]
) -> None:
    calls = [_as_call(question) for question in questions]
    asked = {call.call_id: [call.name, q.call.reason] for call, q in zip(calls, questions, strict=True)}
    nested = internals.nested_context(context)
    nested.tool_input = pause._replace(asked=asked)._asdict()
    config = RunConfig(model=_Asking(calls), tracing_disabled=True)
    internals.interrupt(context, await Runner.run(asker, "", context=nested, run_config=config))


def resumed(context: ToolContext[Any], agent: Agent[Any]) -> tuple[Pause | None, dict[str, Answer]]:
    """The pause at which this call was interrupted, if any, and the answers that it has got."""
    if (found := internals.interrupted(context)) is None:
        return None, {}
    state, nested = found
    pause, answers = Pause(**(nested.tool_input or {})), {}
    for item in state.get_interruptions():
        call = item.raw_item
        assert isinstance(call, ResponseFunctionToolCall)
        if answer := _answer(nested, item.agent, call):
            answers[call.call_id] = answer
        another = call.model_copy(update={"call_id": f"{call.call_id}-again"})
        if pause.asked[call.call_id][1] == "approval" and (always := _answer(nested, item.agent, another)):
            # `always_approve` and `always_reject` last for the whole run, and the nested one ends here.
            ours = ToolApprovalItem(agent, another)
            if always.decision.verb == "approve":
                context.approve_tool(ours, always_approve=True)
            else:
                context.reject_tool(ours, always_reject=True, rejection_message=always.decision.value)
    return pause, answers


def standing(
    context: ToolContext[Any], agent: Agent[Any], questions: Sequence[Question]
) -> dict[str, Answer]:
    """The answers that follow from an earlier `always_approve` or `always_reject`."""
    found = {q.id: _answer(context, agent, _as_call(q)) for q in questions if q.call.reason == "approval"}
    return {id: answer for id, answer in found.items() if answer}


def _answer(
    context: RunContextWrapper[Any], agent: Agent[Any], call: ResponseFunctionToolCall
) -> Answer | None:
    item = ToolApprovalItem(agent, call)
    approved = context.get_approval_status(call.name, call.call_id, current_invocation=item)
    if approved is not False:
        return Answer(Decision("approve")) if approved else None
    message = context.get_rejection_message(call.name, call.call_id, existing_pending=item)
    if message is None or not message.startswith(_CARRIED):
        return Answer(Decision("reject", message))
    verb, value, by = values.decode(message.removeprefix(_CARRIED))
    return Answer(Decision(verb, value), by)


def _as_call(question: Question) -> ResponseFunctionToolCall:
    """A call that cannot simply be approved does not look like one that can."""
    call = question.call
    name, args = call.tool, values.to_json(call.args)
    if call.reason not in _SHOWN_AS_THEY_ARE:
        name, args = f"{call.reason}_call", {"name": name, "args": args}
    return ResponseFunctionToolCall(
        type="function_call", call_id=question.id, name=name, arguments=json.dumps(args)
    )


class _Asking(Model):
    def __init__(self, calls: list[ResponseFunctionToolCall]) -> None:
        self._calls = calls

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        return ModelResponse([*self._calls], Usage(), None)

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("The nested run is never streamed.")


async def _never(context: ToolContext[Any], arguments: str) -> None:
    raise AssertionError("The nested run is never resumed.")
