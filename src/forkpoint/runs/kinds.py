"""What a kind of run implements: script runs in a store, agent runs in a store, or runs on Temporal.

A `Kind` lists, finds and deletes its runs. All else is a method of the `Handle` that it finds. To add a
verb, add a method to `Handle` that refuses, and override it in the kinds that can do it.
"""

import abc
import asyncio
import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NoReturn, cast

from forkpoint.checks import check_number
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.effects import transcripts
from forkpoint.driver.history import Moment, moments
from forkpoint.driver.plans import Plan
from forkpoint.driver.record import Call, calls_of
from forkpoint.driver.results import PendingCall, Result, pending_json
from forkpoint.driver.timeline import Timeline
from forkpoint.errors import ConflictError, UsageError
from forkpoint.journal import End, Entry, Open, Script
from forkpoint.languages import registry
from forkpoint.runs.views import View
from forkpoint.runs.work import POLL_SECONDS
from forkpoint.store.memory import MemoryJournal
from forkpoint.store.names import check_labels
from forkpoint.store.status import now

STATUSES = ("new", "running", "interrupted", "paused", "done", "error", "damaged", "unknown")


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """A run, as it was when it was looked at."""

    name: str
    kind: str = "script"
    """`"script"`, or `"agent"` for a run of `forkpoint agent`. There may be more in future."""
    status: str
    """One of `STATUSES`. There may be more in future."""
    labels: Mapping[str, str] = field(default_factory=dict)
    pending: list[PendingCall] = field(default_factory=list)
    """The calls that wait for a decision. A run can have some while it is running others."""
    parent: str | None = None
    """The nearest run that it descends from and that has not been deleted."""
    forked_at: int | None = None
    position: int = 0
    created: datetime
    updated: datetime
    _asked: list[int] = field(default_factory=list, repr=False)
    """For each pending call, a number that differs if the same call begins to wait again."""
    _id: int = field(default=0, repr=False)
    """Grows with each new run of the kind. A page of a listing begins after one."""
    _report: int | None = field(default=None, repr=False)
    """Of an agent run, whose position does not show every change: the number of its latest report."""

    @property
    def cursor(self) -> str:
        """Of a run in a listing: give this as `after` to get the runs that follow it."""
        return str(self._id)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which runs are wanted: those that meet every condition."""

    status: str | None = None
    labels: Mapping[str, str] | None = None
    older_than: float | timedelta | None = None
    """For how long, in seconds if it is a number, nothing has happened in them."""

    def __post_init__(self) -> None:
        check_labels(self.labels)
        if self.status is not None and self.status not in STATUSES:
            raise UsageError(f"A status is one of {', '.join(STATUSES)}, not {self.status!r:.80}.")
        if isinstance(self.older_than, timedelta):
            object.__setattr__(self, "older_than", self.older_than.total_seconds())
        if self.older_than is not None:
            check_number("older_than", self.older_than, 0, 10**11, whole=False)

    @property
    def updated_before(self) -> int | None:
        age = cast(float | None, self.older_than)
        return None if age is None else now() - round(age * 1000) + 1

    def has(self, run: RunRecord) -> bool:
        before = self.updated_before
        return (
            self.status in (None, run.status)
            and (self.labels or {}).items() <= run.labels.items()
            and (before is None or round(run.updated.timestamp() * 1000) < before)
        )


ALL = Selection()


@dataclass(frozen=True)
class Unfinished:
    """In place of a result: what was asked for is stored, but the script has not ended or paused."""

    status: Literal["running", "interrupted"]
    """Whether some process is carrying the script on."""
    note: str = ""
    """For a person: why this process does not carry it on, and what will."""


Progress = Result | Unfinished


@dataclass(frozen=True, kw_only=True)
class BranchEnd:
    """How far one branch of a `branch([...])` got."""

    name: str
    values: list[Any]
    result: Result


class Handle(abc.ABC):
    """One run. A method raises a `ForkpointError` if it refuses, or if the run has gone.

    Given `wait`, a method that advances a script returns after about that many seconds, once what it was
    asked is stored. The script goes on, as it does if the caller is cancelled, until its kind is closed.
    """

    name: str
    kind = "script"

    @abc.abstractmethod
    async def record(self) -> RunRecord: ...

    @abc.abstractmethod
    async def result(self) -> Result | None:
        """Of the latest script, if that has ended or is paused."""

    @abc.abstractmethod
    async def family(self) -> list[RunRecord]:
        """This run and every run that is related to it by forks, parents first."""

    @abc.abstractmethod
    async def decide(self, decisions: Decisions, *, wait: float | None = None) -> Progress:
        """Stores the decisions, all or none. Then carries the script on, if that can be done from here.

        They say who decided (`by`), and may approve a plan.
        """

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        """The entries of its journal, from position `after + 1`."""
        self.refuse("show the scripts of")

    async def has_ended(self, script_id: str) -> bool:
        """Whether `script` would only give a recorded result. False if that is not known."""
        return False

    async def latest_script(self) -> tuple[Script, End | None] | None:
        """With its end, if it has ended. None if there has been no script, or if that is not known."""
        return None

    async def language(self) -> str | None:
        """None until its first script, unless it was given one when it was made."""
        match await self.read(0, 1):
            case [Open(runtime=runtime)]:
                return registry.language_of(runtime)
        return None

    async def is_staged(self) -> bool:
        """Whether it is a branch that only plans its effects, until it is committed."""
        return False

    async def history(self) -> list[Moment]:
        return list(moments(await self.read(0)))

    async def calls(self) -> list[Call]:
        """Every call that its scripts have asked for, oldest first."""
        return calls_of(Timeline(await self.read(0)).calls.values())

    async def export(self) -> str:
        """The text of the file that `transcripts.replay` runs."""
        copy = MemoryJournal()
        for position, entry in enumerate(await self.read(0), 1):
            copy.add(position, entry)
        return await transcripts.export(copy, self.name)

    async def view(self) -> View:
        """Its scripts and their calls."""
        view = View(self.read)
        await view.catch_up()
        return view

    async def settled(self, seconds: float | None) -> RunRecord:
        """The run once no process is advancing it, or else after that long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (await self.record()).status == "running":
                    await asyncio.sleep(POLL_SECONDS)
        return await self.record()

    async def script(self, code: str, id: str, *, wait: float | None = None) -> Progress:
        """Runs a script. A known id continues that script, or gives its recorded result."""
        self.refuse("run a script in")

    async def repair(
        self, code: str, id: str, *, allow_changed: bool = False, wait: float | None = None
    ) -> Progress:
        """Runs a script in place of the latest one, which failed. A known id is as for `script`."""
        self.refuse("repair a script of")

    async def preview(
        self,
        code: str | None = None,
        *,
        repair: bool = False,
        allow_changed: bool = False,
        reject: Iterable[str] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        earlier: Plan | None = None,
    ) -> Plan:
        """As `driver.effects.preview.preview`. The plan is kept, for `kept_plan`."""
        self.refuse("preview")

    async def kept_plan(self, id: str) -> Plan:
        """A plan that `preview` or `plan` gave, in any process. It may be stale. Raises NotFoundError."""
        self.refuse("approve a plan of")

    async def plan(self) -> Plan:
        """Of a staged branch: the effects that `commit` would have. It is kept, for `kept_plan`."""
        self.refuse("show the plan of")

    async def commit(
        self, *, approve: Plan | None = None, by: str | None = None, wait: float | None = None
    ) -> Progress:
        """Runs a staged branch's scripts again with their effects, or carries on with doing so."""
        self.refuse("commit")

    async def revert(
        self, *, since: int | None = None, by: str | None = None, wait: float | None = None
    ) -> Progress:
        """Takes back the latest script's effects, or all after a position. An unfinished revert goes on."""
        self.refuse("revert")

    async def resume(self, decisions: Decisions | None = None, *, wait: float | None = None) -> Progress:
        """Carries on after any decisions. Unlike `decide`, it stores nothing if it cannot carry on."""
        self.refuse("carry on with")

    async def cancel(self) -> Result:
        self.refuse("cancel")

    async def fork(self, branch: str | None = None, at: int | None = None, *, stage: bool = False) -> str:
        """Returns the branch's name, which is made up if none is given. A `stage`d one plans its effects."""
        self.refuse("fork")

    async def branches(self, *, stage: bool = False, wait: float | None = None) -> list[BranchEnd] | None:
        """Runs every branch that the paused script offers, or finds them again. None if `wait` ran out."""
        self.refuse("run the branches of")

    def refuse(self, verb: str) -> NoReturn:
        """A kind overrides this to say what to do instead."""
        raise ConflictError(f"Cannot {verb} {self.name!r}: this kind of run does not offer that.")


class Kind(abc.ABC):
    @abc.abstractmethod
    async def find(self, name: str) -> Handle:
        """Raises NotFoundError."""

    async def find_or_create(self, name: str, labels: Mapping[str, str] | None = None) -> Handle:
        """For a first script. The run need not exist until that begins. An old one must have the labels."""
        if labels:
            raise UsageError("This kind of run cannot be given labels.")
        return await self.find(name)

    @abc.abstractmethod
    async def list(
        self, *, after: int = 0, limit: int | None = None, wanted: Selection = ALL
    ) -> Sequence[RunRecord]:
        """Oldest first. `after` is the `_id` of the last run on the previous page."""

    @abc.abstractmethod
    async def delete(self, *names: str) -> None:
        """All of them, or none if one is unknown or running. Their branches live on."""

    async def scrub(self) -> None:  # noqa: B027 (only a store has files)
        """Makes sure that what has been deleted is in none of our files. That may mean rewriting them."""

    async def close(self) -> None:  # noqa: B027 (most kinds have nothing to end)
        """Ends the work that this process is doing for its runs, as a crash would."""


def record_json(run: RunRecord) -> dict[str, Any]:
    """Strict JSON data, the same on the command line and over HTTP but for how each writes a time."""
    fields = {name: value for name, value in vars(run).items() if not name.startswith("_")}
    times = {"created": run.created.isoformat(), "updated": run.updated.isoformat()}
    return {**fields, **times, "labels": dict(run.labels), "pending": pending_json(run.pending)}


def id_after(after: object) -> int:
    """Reads the `after` of a listing."""
    cursor = after.cursor if isinstance(after, RunRecord) else "0" if after is None else after
    if not (isinstance(cursor, str) and cursor.isascii() and cursor.isdigit() and len(cursor) < 20):
        raise UsageError(f"after takes the last run of the previous page, or its cursor, not {after!r:.80}.")
    return int(cursor)


def moment_of(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
