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
from forkpoint.journal import Decided, Outcome
from forkpoint.tools.tool import Tool

BY = "expiry"
"""Who the record says has rejected such a call."""


def deadline(tool: Tool, world: World) -> int | None:
    return None if tool.approval_timeout is None else world.now() + round(tool.approval_timeout * 1000)


def has_expired(call: OpenCall, now: int) -> bool:
    return call.state == "held" and call.expires is not None and call.expires <= now


def rejection(call: OpenCall) -> Outcome:
    message = f"The call to {call.tool} was rejected: its approval expired before anybody gave it."
    return Outcome(call.id, False, values.dump_json({"name": "RejectedError", "message": message}))


def rejections(ledger: Ledger, now: int) -> Decided | None:
    """The entry that rejects every call whose deadline has passed, if there is such a call."""
    if ledger.expires is None or ledger.expires > now or ledger.taken_by:
        return None
    outcomes = [rejection(call) for call in ledger.held() if has_expired(call, now)]
    return Decided(now, [], outcomes, BY) if outcomes else None


def require_in_time(calls: Iterable[OpenCall], now: int) -> None:
    if late := next((call for call in calls if has_expired(call, now)), None):
        raise ConflictError(
            f"The approval of call {late.id} to {late.tool} has expired, so nothing was decided. "
            "The call is rejected when the run is next resumed or recovered."
        )
