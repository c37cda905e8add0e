"""An agent run's report: how it stands and what it waits for, as data that needs no framework to read."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from forkpoint import values
from forkpoint.driver.decisions import Decision, require_fit
from forkpoint.driver.results import PendingCall
from forkpoint.errors import UsageError
from forkpoint.runs.agent_plans import PLAN_TOOL, check_amendment


class Standing(NamedTuple):
    """How an agent stands. `status` is as in a `RunRecord`."""

    status: str
    pending: Sequence[PendingCall] = ()
    answer: str | None = None
    position: int = 0


def report_of(standing: Standing, before: dict[str, Any], number: int) -> dict[str, Any]:
    """JSON data. Reports are numbered, and each pending call has the number of the one that first asked."""
    now = time.time_ns() // 10**6
    pending = {
        call.id: {
            "tool": call.tool,
            "args": values.encode(call.args),
            "reason": call.reason,
            "repeats": call.repeats,
            "asked_in": before[call.id]["asked_in"] if call.id in before else number,
            "since": before[call.id].get("since") if call.id in before else now,
        }
        for call in standing.pending
    }
    return standing._asdict() | {"pending": pending, "number": number, "updated": now}


def pending_in(report: dict[str, Any]) -> Iterable[PendingCall]:
    for id, call in report["pending"].items():
        args, repeats = values.decode(call["args"]), call.get("repeats")
        yield PendingCall(id=id, tool=call["tool"], args=args, reason=call["reason"], repeats=repeats)


def are_alike(one: PendingCall, other: PendingCall) -> bool:
    return (one.tool, one.reason, repr(one.args)) == (other.tool, other.reason, repr(other.args))


def verbs_allowed(call: PendingCall) -> list[str] | None:
    """None if an agent takes every verb that fits the call's reason."""
    if call.tool == PLAN_TOOL:
        return ["approve", "reject", "edit"]
    return ["results"] if call.reason == "branch" else None


def check_decision(call: PendingCall, decision: Decision) -> None:
    """Refuses now what LangGraph would refuse later, when the person who decided has gone."""
    is_plan = call.tool == PLAN_TOOL
    require_fit(decision.verb, call.id, call.reason, verbs_allowed(call))
    if decision.verb == "edit" and not isinstance(decision.value, dict):
        raise UsageError(
            f"The new arguments of call {call.id} must be a mapping, not {decision.value!r:.80}."
        )
    if decision.verb == "edit" and is_plan:
        check_amendment(call, decision.value)
    if decision.verb == "results" and call.reason == "approval" and not isinstance(decision.value, str):
        raise UsageError(
            f"The result of an agent's call that has not run is text, as in '{call.id}=\"done\"'."
        )
    if call.reason == "branch" and decision.value not in call.args["values"]:
        raise UsageError(f"The script offers {call.args['values']!r:.300}, not {decision.value!r:.100}.")
