"""A paused script's questions as `DeferredToolRequests`, and `DeferredToolResults` as its answers.

Pydantic AI can defer only the model's own call, and does not run a tool whose call was denied. So the script
tool defers itself, and the inner calls are put in its place before the run ends. In the next run, the answers
to those are taken out, and travel to the script tool with an approval of its own call.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RetryPromptPart,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
    ToolReturn,
)
from pydantic_ai.exceptions import ToolFailed

from forkpoint import values
from forkpoint.agents.reviews import PLAN, Answer, Question
from forkpoint.driver.decisions import Decision

OURS = "forkpoint"
"""Our key in any `metadata`."""

_BETWEEN = "__"


class Answered(dict[str, Answer]):
    """By the id of the question."""

    def __init__(self) -> None:
        super().__init__()
        self.metadata: dict[str, Any] = {}
        """What the application gave with each answer, for `RunContext.tool_call_metadata`."""


def inner_id(outer: str, id: object) -> str:
    return f"{outer}{_BETWEEN}{id}"


def requests_of(outer: str, questions: Sequence[Question]) -> DeferredToolRequests:
    """What cannot simply be approved is among `calls`, so that approving everything never repeats a call."""
    requests = DeferredToolRequests()
    for question in questions:
        call, id = question.call, inner_id(outer, question.id)
        asks = requests.approvals if call.reason in ("approval", PLAN) else requests.calls
        asks.append(ToolCallPart(call.tool, values.to_json(call.args), id))
        requests.validated_args[id] = values.to_json(call.args)
        about = {
            "reason": call.reason,
            "repeats": call.repeats,
            "expires": call.expires and str(call.expires),
        }
        own = next(iter((question.detail or {}).values()), None) or {}  # see `InnerCalls._call`
        requests.metadata[id] = values.to_json(own) | {OURS: {k: v for k, v in about.items() if v}}
    return requests


def with_inner_calls(requests: DeferredToolRequests, inner: dict[str, DeferredToolRequests]) -> None:
    """Replaces each call of the script tool. `inner` has its requests, by its id."""
    for outer, own in inner.items():
        if any(call.tool_call_id == outer for call in requests.approvals):
            requests.approvals = [call for call in requests.approvals if call.tool_call_id != outer]
            requests.metadata.pop(outer, None)
            requests.validated_args.pop(outer, None)
            requests.approvals += own.approvals
            requests.calls += own.calls
            requests.metadata |= own.metadata
            requests.validated_args |= own.validated_args


def with_outer_calls(results: DeferredToolResults, outers: Collection[str]) -> DeferredToolResults:
    """Replaces the answers about inner calls, in a copy. `outers` are the ids of calls of the script tool."""
    for outer in outers:
        if answered := answers_in(results, outer):
            inner = {inner_id(outer, id) for id in answered}
            results = replace(
                results,
                calls={id: each for id, each in results.calls.items() if id not in inner},
                approvals={outer: True}
                | {id: each for id, each in results.approvals.items() if id not in inner},
                metadata=results.metadata | {outer: {OURS: answered}},
            )
    return results


def answers_in(results: DeferredToolResults, outer: str) -> Answered:
    answered, prefix = Answered(), inner_id(outer, "")
    for id, result in results.to_tool_call_results().items():
        if id.startswith(prefix):
            metadata = results.metadata.get(id)
            own = (metadata or {}).get(OURS)
            retries = isinstance(own, dict) and own.get("retry") is True and isinstance(result, ToolApproved)
            decision = Decision("retry") if retries else _decision(result)
            answered[id.removeprefix(prefix)] = Answer(decision, results.answered_by.get(id))
            answered.metadata[id.removeprefix(prefix)] = metadata
    return answered


def _decision(result: object) -> Decision:
    match result:
        case ToolApproved(override_args=None):
            return Decision("approve")
        case ToolApproved(override_args=args):
            return Decision("edit", args)
        case ToolDenied(message=message) if message == ToolDenied().message:
            return Decision("reject")
        case ToolDenied() | ModelRetry() | ToolFailed():
            return Decision("reject", result.message)
        case RetryPromptPart():
            return Decision("reject", str(result.content))
    assert isinstance(result, ToolReturn)
    return Decision("results", result.return_value)
