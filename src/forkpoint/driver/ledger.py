"""What a journal says about its run, without running any script: a fold over its entries."""

import copy
from dataclasses import dataclass, field
from typing import Any

from forkpoint import journal, values
from forkpoint.driver.open_calls import OpenCall as OpenCall
from forkpoint.driver.results import Result, result_of
from forkpoint.driver.tally import Tally
from forkpoint.errors import ConflictError
from forkpoint.journal import (
    BRANCH_TOOL,
    EXTERNAL,
    Calls,
    Claimed,
    Commit,
    Decided,
    End,
    Entry,
    Fork,
    Grant,
    Line,
    Open,
    Paused,
    Redo,
    Results,
    Script,
    Span,
    Stage,
    Stopped,
    Surface,
)

_FAILURES_KEPT = 8
"""A repair is matched against this many scripts that failed in a row, besides their own repairs."""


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
    forked_at: int = 0
    """The position of the latest `Fork`."""
    started_at: int = 0
    """The latest position at which a call started."""
    clock: int = 0
    """The time that the script was last told."""
    lag: int = 0
    """How far that was behind the real time."""
    context_at: int = 0
    """The position of the latest script that began with a context."""

    latest: Redo | None = None
    """How to start the latest script again. Once it has ended, its own entries are in the record."""
    failed: bool = False
    """The latest script has failed, and can be repaired."""
    starts: tuple[int, ...] = ()
    """The position before each of the scripts that have failed in a row, not counting their repairs."""
    finished_by: str | None = None
    """The name of the branch that has committed the rest of the latest script, or a repair of it."""
    plan: dict[int, Line] = field(default_factory=dict)
    """The lines of an approved plan that no call has used yet."""
    plan_by: str | None = None
    plan_clock: int | None = None
    stage: Stage | None = None
    """Set while this is a staged branch."""
    staged_from: int = 0
    """The position before the first script that may have seen a stand-in."""
    to_commit: tuple[Span, ...] = ()
    """The staged scripts that a commit has yet to run again."""
    halted: bool = False
    """A script of that commit has failed, so the rest wait."""
    committed: bool = False
    claims: dict[int, Claimed] = field(default_factory=dict)
    """By the position of a fork: which of its staged branches commits."""

    # The script that has not ended.
    script: Script | None = None
    script_position: int = 0
    paused: bool = False
    stopped: Stopped | None = None
    stdout: str = ""
    """Its output up to its latest pause."""
    ran: dict[str, int] = field(default_factory=dict)
    """How many of its calls were started, by tool. In a commit, it and `tally` span all the scripts."""
    ticks: int = 0
    branch_depth: int = 0
    branch_width: int = 1
    script_uid: str = ""
    tally: Tally = field(default_factory=Tally)
    taken_by: str | None = None
    """The name of the branch that has committed it."""
    expires: int | None = None
    """The earliest deadline of its waiting calls."""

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
        twin.ran, twin.plan, twin.claims = dict(self.ran), dict(self.plan), dict(self.claims)
        twin.tally = copy.deepcopy(self.tally) if self.tally.any else Tally()
        return twin

    def dump(self) -> dict[str, Any]:
        """JSON data that `journal.parse(Ledger, ...)` reads. Snapshots store it."""
        calls = {
            id: {name: getattr(call, name) for name in call.__slots__} for id, call in self.calls.items()
        }
        return {name: getattr(self, name) for name in self.__slots__} | {
            "calls": calls,
            "tally": vars(self.tally),
        }

    @property
    def is_reverting(self) -> bool:
        """The unfinished script is no script, but the calls that take earlier ones back."""
        return bool(self.script and self.script.redo and self.script.redo.kind == "revert")

    @property
    def span(self) -> Span:
        """Of the unfinished script, if the next entry ends it."""
        return Span(self.script_position - 1, self.position + 1, self.script_uid or self.uid)

    @property
    def heap(self) -> int:
        """The position whose variables the unfinished script started with."""
        known = None if self.is_reverting else self.latest and self.latest.heap
        return self.script_position - 1 if known is None else known

    def require_not_taken(self) -> None:
        if self.taken_by is not None:
            raise ConflictError(
                f"The branch {self.taken_by!r} has committed this script, so going on here would repeat its "
                "effects. Carry on in that branch, or cancel the script here."
            )

    def halts_at(self, failure: journal.Failure | None) -> bool:
        """Whether the rest of a commit must wait, if the unfinished script ends like this."""
        if self.is_reverting:
            return self.halted
        expected = self.script and self.script.redo and self.script.redo.failure
        return failure is not None and (not expected or failure[:2] != expected[:2])

    def _apply(self, entry: Entry) -> None:
        if self.script is not None and isinstance(entry, (Calls, Results)):  # nearly every entry
            self.paused = False
            self._apply_in_script(entry)
        elif isinstance(entry, Open) != (self.position == 0):
            raise ValueError("a journal has one Open, at its start")
        elif isinstance(entry, Open):
            self.runtime, self.uid = entry.runtime, entry.uid
        elif isinstance(entry, Fork):
            self._apply_fork(entry)
        elif isinstance(entry, Claimed):
            self._apply_claim(entry)
        elif isinstance(entry, Commit):
            self._apply_commit(entry)
        elif isinstance(entry, Script) != (self.script is None):
            raise ValueError("scripts do not overlap, and nothing happens between them")
        else:
            self.paused = False
            self._apply_in_script(entry)

    def _apply_fork(self, entry: Fork) -> None:
        self.uid, self.reseed, self.forked_at = entry.uid, True, self.position + 1
        self.claims, self.committed = {}, False
        if entry.stage and not self.stage:
            self.stage = entry.stage
            self.staged_from = self.script_position - 1 if self.script else self.position + 1
        # An approval counts once, and those that were given so far were the parent's.
        self._void_approvals()
        for call in self.calls.values():
            if call.state == "released":
                call.state, call.answer = "held" if call.reason else "asked", None
        self._find_deadline()

    def _find_deadline(self) -> None:
        self.expires = min((call.expires for call in self.held() if call.expires), default=None)

    def _apply_claim(self, entry: Claimed) -> None:
        self.claims[entry.at] = entry
        if not entry.took_script:
            return
        if self.script:
            self.taken_by = entry.name if self.heap < entry.at else self.taken_by
        elif self.failed and self.latest and min([self.latest.heap or 0, *self.starts]) < entry.at:
            self.failed, self.finished_by = False, entry.name

    def _apply_commit(self, entry: Commit) -> None:
        if self.script is not None:
            raise ValueError("a commit comes between scripts")
        self.stage, self.committed = None, True
        self.to_commit, self.halted = tuple(entry.scripts), False
        if entry.heap is not None:
            self.latest, self.failed = None, False
        self.ran, self.tally = {}, Tally()
        if entry.grant:
            self._grant(entry.grant)

    def _apply_in_script(self, entry: Entry) -> None:
        if isinstance(entry, Calls):
            self._apply_calls(entry)
        elif isinstance(entry, Results):
            for outcome in entry.outcomes:
                call = self.calls.pop(outcome.id)
                self.running -= call.state == "running"
                if call.how or not outcome.ok:
                    self.tally.add_outcome(call.tool, call.how, outcome, started=call.state == "running")
            if self.expires:  # in a staged branch, a waiting call gets a stand-in
                self._find_deadline()
            self.ticks += not entry.outcomes
            self.reseed = False
            self._tell_time(entry.time, entry.clock)
        elif isinstance(entry, Decided):
            self._apply_decisions(entry)
            if self.expires:
                self._find_deadline()
        elif isinstance(entry, Script):
            self._apply_script(entry)
        elif isinstance(entry, Paused):
            self.paused = True
            self.stdout += entry.printed
        elif isinstance(entry, Stopped):
            self.stopped = entry
        elif isinstance(entry, End):
            self._apply_end(entry)

    def _apply_script(self, entry: Script) -> None:
        self.script, self.script_position, self.script_uid = entry, self.position + 1, self.uid
        self.surface = entry.surface or self.surface
        self.context_at = self.script_position if entry.has_context else self.context_at
        redo = entry.redo
        if self.is_reverting:
            return
        self.reseed, self.clock = False, 0
        self._tell_time(entry.time, redo and redo.clock)
        if redo and redo.kind == "commit":
            self.to_commit = self.to_commit[1:]
        elif entry.grant or not (redo and redo.kind == "repair"):
            self._grant(entry.grant)

        own = redo or Redo("repair", None, f"{self.uid}:{self.position + 1}", entry.time)
        heap = self.position if own.heap is None else own.heap
        record, starts = own.record, self.starts if self.failed else ()
        if own.heap is None:
            self.starts = (*starts[-_FAILURES_KEPT:], self.position)
        # What a failed script did stays on record past a script that was sent in place of its repair.
        if not record and self.latest and self.failed:
            oldest = self.starts[0] if len(starts) > _FAILURES_KEPT else 0
            record = tuple(span for span in self.latest.record if span.after >= oldest)
        self.latest = Redo("repair", heap, own.seed, own.clock, record)
        self.failed, self.finished_by = False, None

    def _apply_end(self, entry: End) -> None:
        self.halted = bool(self.to_commit) and self.halts_at(entry.failure)
        if self.latest is None and self.script and self.script.redo is None:
            # The script began before a snapshot from a release that did not keep this.
            seed = f"{self.span.uid}:{self.script_position}"
            self.latest = Redo("repair", self.heap, seed, self.script.time)
        if self.latest and (self.is_reverting or self.ran or self.tally.any):
            self.latest = self.latest._replace(record=(*self.latest.record, self.span))
        if not self.is_reverting:
            self.failed, self.finished_by = entry.failure is not None and not self.taken_by, self.taken_by
        if self.plan and (self.halted or not self.to_commit):
            self._void_approvals()
        self.last_end, self.script, self.stopped, self.taken_by = entry, None, None, None
        self.calls, self.stdout, self.expires = {}, "", None
        if not entry.goes_on:
            self.ran, self.tally = {}, Tally()
        self.running = self.ticks = self.branch_depth = 0
        self.branch_width = 1

    def _tell_time(self, time: int, clock: int | None) -> None:
        told = time if clock is None else clock
        if told > self.clock:
            self.clock = told
        self.lag = 0 if clock is None else time - self.clock

    def _grant(self, grant: Grant | None) -> None:
        self.plan = dict(enumerate(grant.lines)) if grant else {}
        self.plan_by, self.plan_clock = (grant.by, grant.clock) if grant else (None, None)

    def _void_approvals(self) -> None:
        """Lines that keep a call from running as it was asked for stay, for a branch or a repair."""
        self.plan = {
            index: line if line.verb == "reject" else line._replace(verb="ask", value=None)
            for index, line in self.plan.items()
            if line.verb != "approve"
        }
        self.plan_clock = None

    def _apply_calls(self, entry: Calls) -> None:
        for ask in entry.asked:
            if ask.id != self.next_call_id:
                raise ValueError("call ids count up")
            self.calls[ask.id] = OpenCall(ask.id, ask.tool, ask.args, line=ask.line)
            self.next_call_id += 1
        for divert in entry.diverted:
            call = self.calls[divert.id]
            if divert.editor and divert.args and call.how is None:
                self.tally.add_edit(call.tool, call.args, divert.args, divert.editor)
            call.how, call.key = divert.how, divert.key or call.key
            call.change_args(divert.args)
        for hold in entry.held:
            call = self.calls[hold.id]
            self.running -= call.state == "running"
            call.state, call.reason, call.answer = "held", hold.reason, None
            call.detail, call.repeats, call.held_at = hold.detail, hold.repeats, self.position + 1
            call.question = hold.question or call.question
            call.change_args(hold.args)
            call.expires = hold.expires
            if hold.is_at_guard:
                call.owner = None
                self._uncount(call.tool)
            if hold.expires:
                self.expires = min(self.expires or hold.expires, hold.expires)
        for id in entry.started:
            call = self.calls[id]
            self.running += call.state != "running"
            if call.owner is None:
                self.ran[call.tool] = self.ran.get(call.tool, 0) + 1
            # Retrying an uncertain call is another attempt at the same act, in whichever branch.
            if call.owner is None or (call.state == "released" and call.reason != "uncertain"):
                call.owner = self.uid
                if call.how is None and (entry.deferrable or call.key):
                    call.key = (
                        journal.key_of_read(self.uid, id, call.tool, call.args) if entry.deferrable else None
                    )
            if call.state != "asked":
                call.note_start()
            call.state, self.started_at = "running", self.position + 1

    def _apply_decisions(self, entry: Decided) -> None:
        if entry.grant:
            self._grant(entry.grant)
        for index in entry.used:
            del self.plan[index]
        if entry.outcomes or entry.grant:
            self._tell_time(entry.time, entry.clock)
        for release in entry.released:
            call = self.calls[release.id]
            if release.args and not (call.how and release.args == call.args):
                self.tally.add_edit(call.tool, call.args, release.args, entry.by)
            call.state, call.answer = "released", release.answer
            call.change_args(release.args)
        for outcome in entry.outcomes:
            call = self.calls.pop(outcome.id)
            if call.tool == BRANCH_TOOL and outcome.ok:
                self.branch_depth += 1
                self.branch_width *= len(values.decode(call.args)["values"])
            elif call.reason == "uncertain":
                self.tally.add_verdict(call.tool, started=call.owner is not None, ok=outcome.ok)
            elif call.tool != BRANCH_TOOL and not (call.reason == EXTERNAL and outcome.ok):
                self.tally.add("answered" if outcome.ok else "rejected", call.tool)
                # It got only as far as the application, or as a guard that asked before the tool could run.
                only_began = call.reason == EXTERNAL or (call.detail and call.reason == "approval")
                if only_began and call.owner is not None:
                    self._uncount(call.tool)
            self.reseed = False

    def _uncount(self, tool: str) -> None:
        if count := self.ran.pop(tool, 1) - 1:
            self.ran[tool] = count
