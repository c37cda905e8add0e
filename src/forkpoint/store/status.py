"""A run's status, which its last entry decides, and the conditions by which runs are listed.

A store indexes each run's *state*. That is its status, except that a run with an unfinished script is just
`ACTIVE`: whether it is running or was interrupted depends on whether its owner is alive. So the state
changes a few times in a script, and not with each call.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from forkpoint.errors import UsageError
from forkpoint.journal import Calls, Claimed, Commit, End, Entry, Fork, Open, Paused, Results
from forkpoint.store.base import RunInfo
from forkpoint.store.names import check_labels

STATUSES = ("new", "running", "interrupted", "paused", "done", "error", "damaged")
UNFINISHED = ("running", "interrupted", "paused")
ACTIVE = "active"

State = tuple[str, int | None]
"""A state, and the time at which a paused run is due."""

NEW: State = ("new", None)
_ACTIVE: State = (ACTIVE, None)


def state_after(entry: Entry) -> State | None:
    """None if the entry leaves the state as it was."""
    if isinstance(entry, (Calls, Results)):  # nearly every commit
        return _ACTIVE
    if isinstance(entry, End):
        return _ACTIVE if entry.goes_on else ("error" if entry.failure else "done", None)
    if isinstance(entry, Paused):
        return "paused", entry.due
    if isinstance(entry, Open):
        return NEW
    if isinstance(entry, Commit) and not entry.scripts:
        return None
    return None if isinstance(entry, Fork | Claimed) else _ACTIVE


def status_of(state: str, *, owned: bool) -> str:
    return state if state != ACTIVE else "running" if owned else "interrupted"


def now() -> int:
    return time.time_ns() // 1_000_000


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The arguments of `Store.runs` that choose runs."""

    status: str | None = None
    labels: Mapping[str, str] | None = None
    family: int | None = None
    updated_before: int | None = None
    due_by: int | None = None

    def __post_init__(self) -> None:
        check_labels(self.labels)
        if self.status is not None and self.status not in STATUSES:
            raise UsageError(f"A status is one of {', '.join(STATUSES)}, not {self.status!r:.80}.")

    def hold_for(self, run: RunInfo) -> bool:
        return (
            self.status in (None, run.status)
            and self.family in (None, run.family)
            and (not self.labels or self.labels.items() <= run.labels.items())
            and (self.updated_before is None or run.updated < self.updated_before)
            and (self.due_by is None or (run.due is not None and run.due <= self.due_by))
        )
