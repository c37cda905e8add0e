"""The record of calls as users read it: what was asked, who decided, and what came of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from forkpoint import values
from forkpoint.driver.timeline import CallRecord
from forkpoint.journal import BRANCH_TOOL


@dataclass(frozen=True, kw_only=True)
class Call:
    """One call that a script asked for."""

    id: str
    tool: str
    args: Any
    """As it ran: after any edit."""
    original_args: Any
    """As the script asked for it."""
    line: int | None
    """The line of the script that made it."""
    read_only: bool
    state: str
    """waiting, running, done, failed, staged (it got a stand-in), withdrawn (its script ended before it
    started), cut_off (it started, and its result is unknown), or the reason why it is held."""
    source: str | None
    """Where its result came from: `tool`, `record`, `stand_in` or `decision`. None if it has none."""
    result: Any
    """For a call that failed, an object with `name` and `message`."""
    attempts: int
    """How often its tool was started."""
    idempotency_key: str | None
    decision: str | None
    """approve, edit, reject, results or retry, if a person decided on it. Or answer, if its tool asked."""
    decided_by: str | None
    decided: datetime | None
    earlier: str | None
    """The id of the call whose record answered it, or which it tried again, repeats or took back."""
    reverted: bool
    position: int
    end_position: int | None
    asked: datetime
    started: datetime | None
    ended: datetime | None


def calls_of(records: Iterable[CallRecord]) -> list[Call]:
    return [
        Call(
            id=str(call.id),
            tool="branch" if call.tool == BRANCH_TOOL else call.tool,
            args=_arguments(call.args),
            original_args=_arguments(call.asked_args),
            line=call.line,
            read_only=call.read_only,
            state=call.state,
            source=source_of(call),
            result=call.outcome and _decoded(call.outcome.value),
            attempts=call.attempts,
            idempotency_key=call.key,
            decision=call.decision,
            decided_by=call.decided_by,
            decided=_time(call.decided),
            earlier=None if call.earlier is None else str(call.earlier),
            reverted=call.reverted,
            position=call.position,
            end_position=call.end_position,
            asked=datetime.fromtimestamp(call.asked / 1000, UTC),
            started=_time(call.started),
            ended=_time(call.ended),
        )
        for call in records
    ]


def call_json(call: Call) -> dict[str, Any]:
    """A call as strict JSON data."""
    return {
        name: value.isoformat() if isinstance(value, datetime) else values.to_json(value)
        for name, value in vars(call).items()
    }


def source_of(call: CallRecord) -> str | None:
    if call.outcome is None:
        return None
    if call.how == "record":
        return "record"
    if call.decision in ("reject", "results"):
        return "decision"
    return "stand_in" if call.is_staged else "tool" if call.attempts else None


def _arguments(text: str) -> Any:
    args = _decoded(text)
    return {} if args is None else args  # a script may pass null for no arguments


def _decoded(text: str) -> Any:
    try:
        return values.decode(text)
    except values.UNREADABLE:
        return text


def _time(milliseconds: int | None) -> datetime | None:
    return None if milliseconds is None else datetime.fromtimestamp(milliseconds / 1000, UTC)
