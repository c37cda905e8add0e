"""Carrying on the runs that can go on by themselves, and that nobody is carrying on.

Those are the runs that a crash cut off, that have decisions stored, or whose timer or deadline has come. Any
number of workers may do this at once. Each looks without owning the run, so a worker that lacks its tools is
in nobody's way. It then looks again as the owner, so only one of them acts.
"""

import asyncio
import contextlib
import inspect
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from forkpoint.driver import contexts
from forkpoint.driver.results import Result, result_json
from forkpoint.driver.run import Run
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, ForkpointError, NotFoundError
from forkpoint.journal import UNNOTED
from forkpoint.runs import needs
from forkpoint.runs.agents import AgentRuns
from forkpoint.runs.finding import every, is_nested, one
from forkpoint.runs.kinds import RunRecord, Selection
from forkpoint.runs.scripts import ScriptRuns
from forkpoint.runs.work import Stopping
from forkpoint.store.base import RunInfo, StoredJournal
from forkpoint.store.leases import lease_seconds
from forkpoint.store.locations import is_postgres
from forkpoint.store.sql.store import SqlStore
from forkpoint.store.status import now

log = logging.getLogger("forkpoint.runs")

ContextOf = Callable[[RunRecord], Any]
"""Gives a run's context. It may be async."""

_AT_ONCE = 64
_SWEEP_SECONDS, _WATCH_SECONDS = 1, 0.25
_SKIPPED_SECONDS, _FAILED_SECONDS = 5, 60
"""How long a server leaves a run alone that it did not carry on, unless the run changes."""


@dataclass(frozen=True, kw_only=True)
class Recovered:
    """What became of one run."""

    name: str
    result: Result | None = None
    """How far its script got. None if there is an `error`."""
    error: Exception | None = None
    """Why it could not be carried on, such as a missing tool. A script's own failure is in `result`."""

    @property
    def status(self) -> str:
        """That of the result, or else `"stuck"`."""
        return self.result.status if self.result else "stuck"


class Recovery:
    def __init__(
        self,
        runs: ScriptRuns,
        *,
        labels: Mapping[str, str] | None = None,
        context_of: ContextOf | None = None,
    ) -> None:
        self._runs, self._host, self._store = runs, runs.host, runs.host.store
        self._labels, self._context_of = labels, context_of
        self._slots = asyncio.Semaphore(self._host.work.limit or _AT_ONCE)
        self._has_leases = is_postgres(self._store.location)

    async def once(self) -> list[Recovered]:
        """Returns when each run that it took has ended or paused. Oldest first, and agent runs last."""
        tasks: dict[int, asyncio.Task[Recovered | None]] = {}
        try:
            async for info in self._ownerless():
                if info.id not in tasks:
                    tasks[info.id] = asyncio.create_task(self._recover(info))
            outcomes = [outcome for id in sorted(tasks) if (outcome := await tasks[id])]
            return outcomes + await self._stuck_agents()
        finally:
            for task in tasks.values():
                task.cancel()

    async def _stuck_agents(self) -> list[Recovered]:
        """Only their own command has their model. A branch that has never run has made no report."""
        agents, stuck = AgentRuns(self._store), []
        for record in await agents.list(wanted=Selection(status="interrupted", labels=self._labels)):
            if record._report and (run := await agents.look_up(record.name)):
                error = ConflictError(f"It is an agent run, which needs its model. {run.next_step}")
                stuck.append(Recovered(name=record.name, error=error))
        return stuck

    async def _ownerless(self) -> AsyncIterator[RunInfo]:
        """An owner that has just died looks alive until its lease runs out, so running runs are watched.

        That is done without asking for the lease, which could turn its next rightful owner away.
        """

        async def running() -> set[tuple[int, int]]:
            found = every(self._store, status="running", labels=self._labels)
            return {(info.id, info.position) async for info in found}

        silent = await running() if self._has_leases else set()
        deadline = time.monotonic() + (lease_seconds() if silent else 0)
        for info in await self._candidates("interrupted"):
            yield info
        watched, is_last = {id for id, _ in silent}, False
        while silent and not is_last:
            await asyncio.sleep(_WATCH_SECONDS)
            is_last = time.monotonic() > deadline
            silent &= await running()
            async for info in every(self._store, status="interrupted", labels=self._labels):
                if info.id in watched:
                    yield info

    async def for_ever(self) -> None:
        """For a server. It takes what is due whenever that is, and what was cut off at its start.

        On Postgres, where servers stand in for each other, it also takes what is cut off later.
        """
        busy: set[int] = set()
        resting: dict[tuple[int, int], float] = {}

        async def take(info: RunInfo) -> None:
            outcome = await self._recover(info)
            busy.remove(info.id)
            error, key = outcome and outcome.error, (info.id, info.position)
            if error and key not in resting:
                log.warning("Could not carry on the run %r: %s", info.name, error)
            resting[key] = time.monotonic() + (_FAILED_SECONDS if error else _SKIPPED_SECONDS)

        statuses = ["interrupted"]
        while True:
            with contextlib.suppress(ForkpointError):  # the store may be back by the next time
                found = {(info.id, info.position): info for info in await self._candidates(*statuses)}
                statuses = statuses if self._has_leases else []
                resting = {key: until for key, until in resting.items() if key in found}
                for key, info in found.items():
                    if info.id not in busy and resting.get(key, 0) <= time.monotonic():
                        self._host.work.start(take(info), counted=False)
                        busy.add(info.id)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _candidates(self, *statuses: str) -> list[RunInfo]:
        if isinstance(self._store, SqlStore) and not self._has_leases:
            await self._store.index_older_runs()  # an earlier release may be writing beside us
        found: dict[int, RunInfo] = {}
        conditions: list[dict[str, Any]] = [*({"status": each} for each in statuses), {"due_by": now()}]
        for wanted in conditions:
            found |= {info.id: info async for info in every(self._store, labels=self._labels, **wanted)}
        return [found[id] for id in sorted(found)]

    async def _recover(self, info: RunInfo) -> Recovered | None:
        """None if there was nothing to do, or another process does it."""
        try:
            async with self._slots:
                result = await self._carry_on(info)
        except (BusyError, Stopping):
            return None
        except Exception as error:
            with contextlib.suppress(ForkpointError):
                if isinstance(error, NotFoundError) and not await one(self._store, info.id):
                    return None  # deleted meanwhile
            return Recovered(name=info.name, error=error)
        return Recovered(name=info.name, result=result) if result else None

    async def _carry_on(self, info: RunInfo) -> Result | None:
        journal = await self._store.journal(info.name)
        if journal.id != info.id or await is_nested(self._store, info.name):
            return None
        if info.due == UNNOTED and isinstance(self._store, SqlStore):
            await self._store.note_due(info, await self._due_by_replay(journal))
        if not await needs.can_go_on(journal, now()):
            return None
        ledger = await self._host.latest.ledger(journal)
        if ledger.paused and any(call.reason == "branch" for call in ledger.held()):
            return None  # it goes on in its branches, which have its timers too
        context, script = None, ledger.script
        if not ledger.stopped:  # or else it only has to be ended
            surface = await needs.latest_surface(journal, ledger)
            needs.require_tools(surface, self._host.setup.toolbox, "Resume it where those are.")
            # In a commit, a later script may need one.
            if script is None or script.has_context or (script.redo and script.redo.kind == "commit"):
                context = await self._context(journal)
            with contexts.giving(context):
                contexts.require(script is not None and script.has_context)
        run = await self._runs.find(info.name)
        with contexts.giving(context):
            return await run.recover() if run.id == info.id else None

    async def _due_by_replay(self, journal: StoredJournal) -> int | None:
        with contextlib.closing(Run(journal, World(), self._host.setup)) as run:
            async with run.quiet() as replica:
                await replica.ready()
                return replica.due

    async def _context(self, journal: StoredJournal) -> Any:
        if self._context_of is None:
            return None
        [record] = await self._host.latest.records([await journal.info()])
        context = self._context_of(record)
        return await context if inspect.isawaitable(context) else context


def recovered_json(each: Recovered, shown: Callable[[Result], object] = result_json) -> dict[str, Any]:
    return {
        "name": each.name,
        "status": each.status,
        "result": each.result and shown(each.result),
        "error": each.error and str(each.error),
    }
