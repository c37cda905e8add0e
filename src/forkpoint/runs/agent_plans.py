"""The plan at which an agent waits. Only its own process can preview, so others get it as a pending call.

That call's tool is `PLAN_TOOL`, and its arguments are the plan as `plan_json` gives it. Approving or
rejecting the call does so to the plan. An edit names the lines to change, and the agent then asks again.
"""

from typing import Any

from forkpoint import values
from forkpoint.driver.decisions import Decision, Decisions
from forkpoint.driver.plans import Plan, Step, Terms
from forkpoint.driver.results import PendingCall
from forkpoint.errors import UsageError

PLAN_TOOL = "plan()"
REST_TOOL = "rest_of_plan()"
"""Where a commit waits after one of its calls has failed. Approving it goes on without that call."""
AMENDMENT = '{"reject": [LINE, ...], "edit": {LINE: ARGS}, "restore": [LINE, ...]}'


class AskedPlan(Plan):
    """For showing, and for finding the pending call again. The agent has the plan itself."""

    def __init__(self, call: PendingCall, position: int = 0) -> None:
        shown = call.args
        steps = [_step(line, "edit" if line["edited"] else "approve") for line in shown["calls"]]
        steps += [_step(line, "reject") for line in shown["left_out"]]
        super().__init__(Terms("", position, steps, shown["notes"], clock=0))
        self.id = shown["id"]


def check_amendment(call: PendingCall, amendment: dict[str, Any]) -> None:
    if not amendment or amendment.keys() - {"reject", "edit", "restore"}:
        raise UsageError(f"Call {call.id} is a plan. To change it, give {AMENDMENT}.")
    changes = Decisions(
        approve=amendment.get("restore", ()), reject=amendment.get("reject", ()), edit=amendment.get("edit")
    )
    lines = [line["id"] for line in (*call.args["calls"], *call.args["left_out"])]
    for id, _ in changes.each():
        if id not in lines:
            raise UsageError(f"The plan has no line {id!r:.80}. `forkpoint preview` lists its lines.")


def check_going_on(call: PendingCall, decision: Decision) -> None:
    if call.tool == REST_TOOL and decision.verb != "approve":
        raise UsageError(
            f"Call {call.id} stands for the rest of a plan, which waits since one of its calls failed. "
            "Approve it to go on, or give the agent another task to give up the rest."
        )


def answer_to_plan(decision: Decision) -> dict[str, Any]:
    return {"type": "edit", **decision.value} if decision.verb == "edit" else decision.as_answer(PLAN_TOOL)


def _step(line: dict[str, Any], verb: str) -> Step:
    return Step(
        id=line["id"],
        tool=line["tool"],
        asked_args=values.encode(line["original_args"]),
        args=values.encode(line["args"]),
        verb=verb,
        why=None,
        gated=line["needs_approval"],
        line=line["line"],
        repeats=line["repeats"] and int(line["repeats"]),
    )
