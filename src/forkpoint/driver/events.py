"""Telling an application of calls as they start, wait and end."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from forkpoint import values
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.open_calls import OpenCall
from forkpoint.journal import Calls, Decided, End, Entry, Outcome, Results

log = logging.getLogger("forkpoint")

_UNFINISHED = "The script ended before this call did."


@dataclass(frozen=True, kw_only=True)
class CallEvent:
    """Something that has happened to a call, and has been recorded."""

    kind: Literal["start", "wait", "end"]
    """There may be more in future."""
    run: str | None
    """The name of the run or session. None for an `Interpreter` that has no store."""
    id: str
    tool: str
    args: dict[str, Any]
    result: Any = None
    error: str | None = None
    """The message, if the call has ended without a result."""


OnCall = Callable[[CallEvent], object]


class Events:
    """Follows the entries that one operation commits. Replay commits none, so nothing is told twice."""

    def __init__(
        self, on_call: OnCall, run: str | None, ledger: Ledger, also: Callable[[int, Entry], None] | None
    ) -> None:
        self._on_call, self._run, self._ledger, self._also = on_call, run, ledger, also
        self._open = dict(ledger.calls)  # by the time that we hear of its end, the ledger has dropped a call

    def __call__(self, position: int, entry: Entry) -> None:
        if self._also:
            self._also(position, entry)
        if isinstance(entry, Calls):
            self._open |= {ask.id: self._ledger.calls[ask.id] for ask in entry.asked}
            for hold in entry.held:
                self._tell("wait", self._open[hold.id])
            for id in entry.started:
                self._tell("start", self._open[id])
        elif isinstance(entry, Results | Decided):
            for outcome in entry.outcomes:
                self._tell("end", self._open.pop(outcome.id), outcome)
        elif isinstance(entry, End):
            unfinished, self._open = self._open, {}
            for call in unfinished.values():
                self._tell("end", call, Outcome(call.id, False, values.dump_json({"message": _UNFINISHED})))

    def _tell(
        self, kind: Literal["start", "wait", "end"], call: OpenCall, end: Outcome | None = None
    ) -> None:
        try:
            value: Any = end and values.decode(end.value)
            ending = {"error": value["message"]} if end and not end.ok else {"result": value}
            own = call.as_asked()
            self._on_call(
                CallEvent(kind=kind, run=self._run, id=own.id, tool=own.tool, args=own.args, **ending)
            )
        except Exception:  # a display that fails must not cut a script off
            log.exception("on_call failed for call %s to %s.", call.id, call.tool)
