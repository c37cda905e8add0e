"""A journal as people read it: a line for each position."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from forkpoint import journal
from forkpoint.driver.timeline import Timeline
from forkpoint.journal import (
    Calls,
    Claimed,
    Commit,
    Decided,
    End,
    Entry,
    Fork,
    Paused,
    Results,
    Script,
    Stopped,
)


@dataclass(frozen=True, kw_only=True)
class Moment:
    """A position at which a run can be forked."""

    position: int
    """For `fork(at=...)`. The branch starts from the state just after this moment."""
    kind: str
    """open, fork, script, calls, results, decided, paused, stopped, end, commit or claimed. More may come."""
    time: datetime
    summary: str
    """For people. Its wording may change."""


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
            parts += [
                listed("planned", [each.id for each in entry.diverted if each.how in ("staged", "gated")])
            ]
            parts = parts if any(parts) else [listed("asked for", [ask.id for ask in entry.asked])]
        case Results() | Decided():
            released = [release.id for release in entry.released] if isinstance(entry, Decided) else []
            good, bad = ([each.id for each in entry.outcomes if each.ok is ok] for ok in (True, False))
            verbs = ("answered", "rejected") if isinstance(entry, Decided) else ("finished", "failed")
            asking = [
                id for id in released if id in timeline.calls and timeline.calls[id].decision == "answer"
            ]
            good, released = good + asking, [id for id in released if id not in asking]
            parts = [listed("approved", released), listed(verbs[0], good), listed(verbs[1], bad)]
            parts += (
                [f"approved a plan of {len(entry.grant.lines)} calls"]
                if isinstance(entry, Decided) and entry.grant
                else []
            )
        case Commit():
            parts = ["began to commit" if entry.heap is not None else "gave up the rest of the commit"]
        case Claimed():
            parts = [_one_line(f"the branch {entry.name} commits")]
        case Paused():
            parts = ["waiting for a decision"]
        case Stopped() | End() if entry.failure:
            parts = [_one_line(f"{entry.failure.type}: {entry.failure.message}")]
        case End():
            parts = [_one_line(entry.shown or entry.text) or '""']
        case _:
            parts = ["branched off" if isinstance(entry, Fork) else "created"]
    return "; ".join(filter(None, parts)) or "a timer fired"


def _one_line(text: str) -> str:
    line = " ".join(text[:400].split())
    return line if len(line) <= 80 else f"{line[:79]}…"
