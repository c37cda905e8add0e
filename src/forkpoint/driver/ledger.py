"""What a journal says about its run, without running any JavaScript: a fold over its entries."""

import copy
from dataclasses import dataclass, field
from typing import Any, Literal

from forkpoint import journal, values
from forkpoint.driver.results import PendingCall, Result, result_of
from forkpoint.journal import (
    BRANCH_TOOL,
    Calls,
    Decided,
    End,
    Entry,
    Fork,
    Open,
    Paused,
    Results,
    Script,
    Stopped,
    Surface,
)


@dataclass(slots=True)
class OpenCall:
    """A call that has been asked for and has no outcome yet."""

    id: int
    tool: str
    args: str
    state: Literal["asked", "held", "released", "running"] = "asked"
    reason: str = ""
    detail: str | None = None
    answer: str | None = None
    owner: str | None = None
    """The uid of the branch that started it."""

    def pending(self) -> PendingCall:
        tool = "branch" if self.tool == BRANCH_TOOL else self.tool
        args = values.decode(self.args) or {}  # a script may pass null for no arguments
        return PendingCall(id=str(self.id), tool=tool, args=args, reason=self.reason)


@dataclass(slots=True)
class Ledger:
    position: int = 0
    time: int = 0
    runtime: str = ""
    uid: str = ""
    surface: Surface | None = None
    next_call_id: int = 1
    calls: dict[int, OpenCall] = field(default_factory=dict)
    running: int = 0
    quiet_position: int = 0
    """The latest position at which no call was running."""
    reseed: bool = False
    """There has been a fork since the last event."""
    last_end: End | None = None

    # The script that has not ended.
    script: Script | None = None
    script_position: int = 0
    paused: bool = False
    stopped: Stopped | None = None
    stdout: str = ""
    """Its output up to its latest pause."""
    ran: dict[str, int] = field(default_factory=dict)
    """How many of its calls were started, by tool."""
    ticks: int = 0
    branch_depth: int = 0
    branch_width: int = 1

    def apply(self, entry: Entry) -> None:
        try:
            self._apply(entry)
        except values.UNREADABLE as error:
            raise journal.damaged(self.position + 1, "its entry does not follow from those before") from error
        self.position += 1
        if entry.time > self.time:
            self.time = entry.time
        if not self.running:
            self.quiet_position = self.position

    def held(self) -> list[OpenCall]:
        return [] if self.stopped else [call for call in self.calls.values() if call.state == "held"]

    def result(self) -> Result | None:
        """The latest script's result. None if there is none, or it is running or was interrupted."""
        if self.script is None:
            return self.last_end and result_of(self.last_end)
        if not self.paused:
            return None
        return Result(status="paused", stdout=self.stdout, pending=[call.pending() for call in self.held()])

    def clone(self) -> "Ledger":
        twin = copy.copy(self)
        twin.calls = {id: copy.copy(call) for id, call in self.calls.items()}
        twin.ran = dict(self.ran)
        return twin

    def dump(self) -> dict[str, Any]:
        """JSON data that `journal.parse(Ledger, ...)` reads. Snapshots store it."""
        calls = {
            id: {name: getattr(call, name) for name in call.__slots__} for id, call in self.calls.items()
        }
        return {name: getattr(self, name) for name in self.__slots__} | {"calls": calls}

    def _apply(self, entry: Entry) -> None:
        if isinstance(entry, Open) != (self.position == 0):
            raise ValueError("a journal has one Open, at its start")
        if isinstance(entry, Open):
            self.runtime, self.uid = entry.runtime, entry.uid
        elif isinstance(entry, Fork):
            self.uid, self.reseed = entry.uid, True
            for call in self.calls.values():
                if call.state == "released":  # that decision was the parent's, and counts once
                    call.state, call.answer = "held", None
        elif isinstance(entry, Script) != (self.script is None):
            raise ValueError("scripts do not overlap, and nothing happens between them")
        else:
            self.paused = False
            self._apply_in_script(entry)

    def _apply_in_script(self, entry: Entry) -> None:
        if isinstance(entry, Calls):
            self._apply_calls(entry)
        elif isinstance(entry, Results):
            for outcome in entry.outcomes:
                self.running -= self.calls.pop(outcome.id).state == "running"
            self.ticks += not entry.outcomes
            self.reseed = False
        elif isinstance(entry, Decided):
            self._apply_decisions(entry)
        elif isinstance(entry, Script):
            self.script, self.script_position = entry, self.position + 1
            self.surface = entry.surface or self.surface
            self.reseed = False
        elif isinstance(entry, Paused):
            self.paused = True
            self.stdout += entry.printed
        elif isinstance(entry, Stopped):
            self.stopped = entry
        elif isinstance(entry, End):
            self.last_end, self.script, self.stopped = entry, None, None
            self.calls, self.ran, self.stdout = {}, {}, ""
            self.running = self.ticks = self.branch_depth = 0
            self.branch_width = 1

    def _apply_calls(self, entry: Calls) -> None:
        for ask in entry.asked:
            if ask.id != self.next_call_id:
                raise ValueError("call ids count up")
            self.calls[ask.id] = OpenCall(ask.id, ask.tool, ask.args)
            self.next_call_id += 1
        for hold in entry.held:
            call = self.calls[hold.id]
            self.running -= call.state == "running"
            call.state, call.reason, call.answer = "held", hold.reason, None
            call.detail = hold.detail
        for id in entry.started:
            call = self.calls[id]
            self.running += call.state != "running"
            if call.owner is None:
                self.ran[call.tool] = self.ran.get(call.tool, 0) + 1
            # Retrying an uncertain call is another attempt at the same act, in whichever branch.
            if call.owner is None or (call.state == "released" and call.reason != "uncertain"):
                call.owner = self.uid
            call.state = "running"

    def _apply_decisions(self, entry: Decided) -> None:
        for release in entry.released:
            call = self.calls[release.id]
            call.state, call.args, call.answer = "released", release.args or call.args, release.answer
        for outcome in entry.outcomes:
            call = self.calls.pop(outcome.id)
            if call.tool == BRANCH_TOOL and outcome.ok:
                self.branch_depth += 1
                self.branch_width *= len(values.decode(call.args)["values"])
            self.reseed = False
