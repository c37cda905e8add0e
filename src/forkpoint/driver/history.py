"""A journal as people read it: a line for each position, or each script with its calls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from forkpoint import journal
from forkpoint.journal import Calls, Decided, End, Entry, Fork, Outcome, Paused, Results, Script, Stopped


@dataclass(frozen=True, kw_only=True)
class Moment:
    """A position at which a run can be forked."""

    position: int
    """For `fork(at=...)`. The branch starts from the state just after this moment."""
    kind: str
    """open, fork, script, calls, results, decided, paused, stopped or end. There may be more in future."""
    time: datetime
    summary: str
    """For people. Its wording may change."""


@dataclass(slots=True)
class CallRecord:
    id: int
    tool: str
    args: str
    asked: int
    position: int
    """Where it was asked for."""
    state: str = "waiting"
    """waiting, running, done, failed, withdrawn, or the reason why it is held."""
    started: int | None = None
    ended: int | None = None
    end_position: int | None = None
    attempts: int = 0
    outcome: Outcome | None = None


@dataclass(slots=True)
class ScriptRecord:
    position: int
    script: Script
    calls: list[CallRecord] = field(default_factory=list)
    end: End | None = None
    end_position: int | None = None


class Timeline:
    """Scripts and their calls. Entries can be added as they come, for a live view."""

    def __init__(self, entries: Iterable[Entry] = (), *, after: int = 0) -> None:
        self.position = after
        self.scripts: list[ScriptRecord] = []
        self.calls: dict[int, CallRecord] = {}
        self._released: dict[int, str] = {}
        """Why each call that was let go had been held. A fork holds it again unless it has started."""
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self.position += 1
        if isinstance(entry, Script):
            self.scripts.append(ScriptRecord(self.position, entry))
        elif isinstance(entry, Calls):
            self._add_calls(entry)
        elif isinstance(entry, Results | Decided):
            self._add_outcomes(entry)
        elif isinstance(entry, Fork):
            for id, reason in self._released.items():
                if self.calls[id].state == "waiting":
                    self.calls[id].state = reason
        elif isinstance(entry, End) and self.scripts:
            self.scripts[-1].end, self.scripts[-1].end_position = entry, self.position
            for call in self.scripts[-1].calls:
                call.state = call.state if call.outcome else "withdrawn"

    def _add_calls(self, entry: Calls) -> None:
        for ask in entry.asked:
            self.calls[ask.id] = CallRecord(*ask[:3], asked=entry.time, position=self.position)
            if self.scripts:
                self.scripts[-1].calls.append(self.calls[ask.id])
        for hold in entry.held:
            if call := self.calls.get(hold.id):
                call.state = hold.reason
        for id in entry.started:
            if call := self.calls.get(id):
                call.state, call.started, call.attempts = "running", entry.time, call.attempts + 1

    def _add_outcomes(self, entry: Results | Decided) -> None:
        for release in entry.released if isinstance(entry, Decided) else ():
            if call := self.calls.get(release.id):
                self._released[release.id] = call.state
                call.state, call.args = "waiting", release.args or call.args
        for outcome in entry.outcomes:
            if call := self.calls.get(outcome.id):
                call.state, call.outcome = "done" if outcome.ok else "failed", outcome
                call.ended, call.end_position = entry.time, self.position


def moments(entries: Iterable[Entry], *, after: int = 0) -> Iterator[Moment]:
    timeline = Timeline(after=after)
    for entry in entries:
        timeline.add(entry)
        time = datetime.fromtimestamp(entry.time / 1000, UTC)
        yield Moment(
            position=timeline.position,
            kind=journal.KINDS[type(entry)],
            time=time,
            summary=summary(entry, timeline),
        )


def summary(entry: Entry, timeline: Timeline) -> str:
    """One line about an entry that has been added to the timeline."""

    def listed(verb: str, ids: list[int]) -> str:
        names = [f"{timeline.calls[id].tool} #{id}" if id in timeline.calls else f"#{id}" for id in ids[:3]]
        more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
        return f"{verb} {', '.join(names)}{more}" if ids else ""

    parts: list[str]
    match entry:
        case Script():
            parts = [_one_line(entry.source)]
        case Calls():
            parts = [listed("started", entry.started), listed("held", [hold.id for hold in entry.held])]
            parts = parts if any(parts) else [listed("asked for", [ask.id for ask in entry.asked])]
        case Results() | Decided():
            released = [release.id for release in entry.released] if isinstance(entry, Decided) else []
            good, bad = ([each.id for each in entry.outcomes if each.ok is ok] for ok in (True, False))
            verbs = ("answered", "rejected") if isinstance(entry, Decided) else ("finished", "failed")
            parts = [listed("approved", released), listed(verbs[0], good), listed(verbs[1], bad)]
        case Paused():
            parts = ["waiting for a decision"]
        case Stopped() | End() if entry.failure:
            parts = [_one_line(f"{entry.failure.type}: {entry.failure.message}")]
        case End():
            parts = [_one_line(entry.text) or '""']
        case _:
            parts = ["branched off" if isinstance(entry, Fork) else "created"]
    return "; ".join(filter(None, parts)) or "a timer fired"


def _one_line(text: str) -> str:
    line = " ".join(text[:400].split())
    return line if len(line) <= 80 else f"{line[:79]}…"
