"""Approvals that expire.

A call that waits for approval may have a deadline, which is in the journal from the moment it begins to wait.
Whoever next advances the script rejects it once that has passed. Until then it only looks as if it could be
approved: a decision that is made after the deadline loses, whether or not anything was running at the time.
"""

from collections.abc import Iterable

from forkpoint import values
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError
from forkpoint.journal import QUESTION, Decided, Outcome, Release
from forkpoint.tools.questions import answer_text
from forkpoint.tools.tool import Tool

BY = "expiry"
"""Who the record says has rejected such a call."""

_WHY = "its approval expired before anybody gave it."


def deadline(tool: Tool, world: World) -> int | None:
    return None if tool.approval_timeout is None else world.now() + round(tool.approval_timeout * 1000)


def has_expired(call: OpenCall, now: int) -> bool:
    return call.state == "held" and call.expires is not None and call.expires <= now


def rejecting(calls: Iterable[OpenCall], now: int) -> Decided:
    """A tool that passed up a nested run's call goes on, so that the nested script hears of the rejection."""
    entry = Decided(now, [], [], BY)
    for call in calls:
        if call.reason == QUESTION:
            entry.released.append(Release(call.id, None, answer_text("reject", _WHY, BY)))
        else:
            error = {"name": "RejectedError", "message": f"The call to {call.tool} was rejected: {_WHY}"}
            entry.outcomes.append(Outcome(call.id, False, values.dump_json(error)))
    return entry


def rejections(ledger: Ledger, now: int) -> Decided | None:
    """The entry that rejects every call whose deadline has passed, if there is such a call."""
    if ledger.expires is None or ledger.expires > now or ledger.taken_by:
        return None
    late = [call for call in ledger.held() if has_expired(call, now)]
    return rejecting(late, now) if late else None


def require_in_time(calls: Iterable[OpenCall], now: int) -> None:
    if late := next((call for call in calls if has_expired(call, now)), None):
        raise ConflictError(
            f"The approval of call {late.pending_id} to {late.pending().tool} has expired, so nothing was "
            "decided. The call is rejected when the run is next resumed or recovered."
        )
