"""Each script with its calls, and all that became of them: a fold over entries, or over stretches of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from forkpoint.driver.open_calls import OpenCall
from forkpoint.journal import (
    BRANCH_TOOL,
    EXTERNAL,
    QUESTION,
    Calls,
    Decided,
    Divert,
    End,
    Entry,
    Fork,
    Open,
    Outcome,
    Question,
    Results,
    Script,
    Span,
    Stopped,
    Surface,
    key_of_read,
)
from forkpoint.store.base import Journal


@dataclass(slots=True)
class CallRecord:
    id: int
    tool: str
    args: str
    """As it ran, or would run."""
    asked_args: str
    line: int | None
    asked: int
    position: int
    """Where it was asked for."""
    read_only: bool = False
    state: str = "waiting"
    """waiting, running, done, failed, staged, withdrawn, cut_off, or the reason why it is held."""
    started: int | None = None
    start_position: int = 0
    ended: int | None = None
    end_position: int | None = None
    attempts: int = 0
    key: str | None = None
    outcome: Outcome | None = None
    clock: int = 0
    """The time that the script was told with the outcome."""
    rank: int = 0
    """Where its outcome stands among all that the script was given."""
    decision: str | None = None
    """The latest verb with which a person decided on it."""
    decided_by: str | None = None
    decided: int | None = None
    how: str | None = None
    earlier: int | None = None
    """`how` and `earlier` are as in `journal.Divert`."""
    reverted: bool = False
    question: Question | None = None
    """The latest that its tool has asked, in this call or in the one that it makes again."""

    @property
    def is_staged(self) -> bool:
        return self.how in ("staged", "gated")


@dataclass(slots=True)
class ScriptRecord:
    position: int
    script: Script
    uid: str = ""
    calls: list[CallRecord] = field(default_factory=list)
    end: End | None = None
    end_position: int | None = None
    stopped: bool = False
    """It hit a limit or was cancelled, and was undone."""

    @property
    def seed(self) -> str:
        return self.script.redo.seed if self.script.redo else f"{self.uid}:{self.position}"

    @property
    def clock(self) -> int:
        return self.script.redo.clock if self.script.redo else self.script.time

    @property
    def heap(self) -> int:
        """The position whose variables it started with."""
        redo = self.script.redo
        return redo.heap if redo and redo.heap is not None else self.position - 1

    @property
    def kind(self) -> str | None:
        return self.script.redo.kind if self.script.redo else None


class Timeline:
    """Scripts and their calls. Entries can be added as they come, for a live view."""

    def __init__(
        self, entries: Iterable[Entry] = (), *, after: int = 0, uid: str = "", surface: Surface | None = None
    ) -> None:
        """`uid` and `surface` are the run's at `after`, if the entries begin later than the journal."""
        self.position = after
        self.scripts: list[ScriptRecord] = []
        self.calls: dict[int, CallRecord] = {}
        self.ticks: list[tuple[int, int]] = []
        """The position and the script's time, for each time that a timer woke a script."""
        self.seeds: list[tuple[int, str]] = []
        """The position and the seed, for each time that a fork restarted the random stream in mid-script."""
        self.surface = surface
        self._uid, self._reseed, self._rank = uid, False, 0
        self._reads = frozenset(surface.reads if surface else ())
        self._released: dict[int, str] = {}
        """Why each call that was let go had been held. A fork holds it again unless it has started."""
        self._ended: dict[int, int] = {}
        """As `Fork.ended`."""
        for entry in entries:
            self.add(entry)

    async def read(self, journal: Journal, spans: Iterable[Span]) -> None:
        """Adds the entries of these scripts, and passes over those between them."""
        for span in spans:
            self.position, self._uid = span.after, span.uid
            for entry in await journal.read(span.after, span.upto):
                self.add(entry)

    def take_up(self, calls: Iterable[OpenCall]) -> None:
        """Begins with calls that were asked for before the first entry."""
        for call in calls:
            asked, read_only = (
                call.asked_args or call.args,
                call.tool in self._reads or call.tool == BRANCH_TOOL,
            )
            self.calls[call.id] = CallRecord(
                call.id, call.tool, call.args, asked, call.line, 0, self.position, read_only, call.reason
            )

    def add(self, entry: Entry) -> None:
        self.position += 1
        if isinstance(entry, Calls):
            self._add_calls(entry)
        elif isinstance(entry, Results):
            if not entry.outcomes:
                self.ticks.append((self.position, entry.clock or entry.time))
            self._add_outcomes(entry)
        elif isinstance(entry, Decided):
            self._add_decisions(entry)
        elif isinstance(entry, Script):
            self.scripts.append(ScriptRecord(self.position, entry, self._uid))
            self._reseed = False
            if entry.surface:
                self.surface, self._reads = entry.surface, frozenset(entry.surface.reads)
        elif isinstance(entry, Open | Fork):
            self._uid, self._reseed = entry.uid, True
            self._ended = dict(entry.ended) if isinstance(entry, Fork) else {}
            for id, reason in self._released.items():
                if (call := self.calls[id]).state == "waiting":
                    call.state = reason
                    if call.decision != "edit":
                        call.decision = call.decided_by = call.decided = None
        elif isinstance(entry, Stopped) and self.scripts:
            self.scripts[-1].stopped = True
        elif isinstance(entry, End) and self.scripts:
            self.scripts[-1].end, self.scripts[-1].end_position = entry, self.position
            self._released = {}
            for call in self.scripts[-1].calls:
                if call.outcome is None:
                    has_begun = call.state in ("running", "uncertain", EXTERNAL, QUESTION)
                    call.state = "cut_off" if has_begun else "withdrawn"

    def _add_calls(self, entry: Calls) -> None:
        for ask in entry.asked:
            read_only = ask.tool in self._reads or ask.tool == BRANCH_TOOL
            call = CallRecord(
                ask.id, ask.tool, ask.args, ask.args, ask.line, entry.time, self.position, read_only
            )
            self.calls[ask.id] = call
            if self.scripts:
                self.scripts[-1].calls.append(call)
        for divert in entry.diverted:
            if diverted := self.calls.get(divert.id):
                self._divert(diverted, divert)
        for hold in entry.held:
            if held := self.calls.get(hold.id):
                held.state, held.args = hold.reason, hold.args or held.args
                held.question = hold.question or held.question
                if hold.is_at_guard:
                    held.attempts, held.started, held.key = 0, None, held.key if held.how else None
        for id in entry.started:
            if started := self.calls.get(id):
                # As in the ledger: only retrying an uncertain call is the same act in another branch.
                anew = started.state == "waiting" and self._released.get(id, "uncertain") != "uncertain"
                if started.key is None or (anew and started.how is None):
                    is_read = entry.deferrable and started.how is None
                    started.key = (
                        key_of_read(self._uid, id, started.tool, started.args)
                        if is_read
                        else f"{self._uid}-{id}"
                    )
                started.state, started.started, started.start_position = "running", entry.time, self.position
                started.attempts += 1

    def _divert(self, call: CallRecord, divert: Divert) -> None:
        call.how, call.earlier = divert.how, divert.earlier
        if divert.how == "again" and (earlier := self.calls.get(divert.earlier or 0)):
            call.question = earlier.question
        if divert.how == "revert" and self.scripts and (grant := self.scripts[-1].script.grant):
            call.decided_by = grant.by
        call.key, call.args = divert.key or call.key, divert.args or call.args

    def _add_decisions(self, entry: Decided) -> None:
        def decide(call: CallRecord, verb: str) -> None:
            if verb != "approve" or call.decision != "edit":  # who edited it matters more
                call.decision, call.decided_by, call.decided = verb, entry.by, entry.time

        for release in entry.released:
            if call := self.calls.get(release.id):
                if call.state != QUESTION:
                    verb = "retry" if call.state == "uncertain" else "approve"
                    decide(call, "edit" if release.args else verb)
                elif call.decision in (None, "answer"):  # who let it start matters more
                    decide(call, "answer")
                self._released[release.id] = call.state
                call.state, call.args = "waiting", release.args or call.args
        for outcome in entry.outcomes:
            if call := self.calls.get(outcome.id):
                decide(call, "results" if outcome.ok else "reject")
        if entry.outcomes:
            self._add_outcomes(entry)

    def _add_outcomes(self, entry: Results | Decided) -> None:
        if entry.seed or self._reseed:
            self.seeds.append((self.position, entry.seed or f"{self._uid}:{self.position}"))
            self._reseed = False
        for outcome in entry.outcomes:
            if call := self.calls.get(outcome.id):
                self._rank += 1
                call.state = "failed" if not outcome.ok else "staged" if call.is_staged else "done"
                call.outcome, call.end_position = outcome, self.position
                call.ended = self._ended.get(call.id, entry.time)
                call.clock, call.rank = entry.clock or entry.time, self._rank
                if call.how == "revert" and outcome.ok and (undone := self.calls.get(call.earlier or 0)):
                    undone.reverted = True
