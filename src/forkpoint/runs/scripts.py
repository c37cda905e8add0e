"""The script runs of a store: finding them, and carrying on those that a crash cut off."""

import asyncio
import contextlib
import weakref
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from forkpoint.driver.limits import Limits
from forkpoint.driver.run import Run, Setup
from forkpoint.driver.scripts import opening
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, NotFoundError
from forkpoint.runs.advancing import Host, ScriptRun
from forkpoint.runs.kinds import ALL, Kind, RunRecord, Selection
from forkpoint.runs.latest import Latest
from forkpoint.runs.views import Views
from forkpoint.runs.work import Work
from forkpoint.store.base import NESTED_RUNS, RunInfo, Store, StoredJournal
from forkpoint.store.names import require_labels
from forkpoint.tools.toolbox import Toolbox

_KEPT_RUNS = 1024


class ScriptRuns(Kind):
    def __init__(
        self, store: Store, setup: Setup | None = None, *, work: Work | None = None, serving: bool = False
    ) -> None:
        """See `Host` for the arguments. With no `setup`, a decision is stored and no script goes on."""
        self._store = store
        self._host = Host(
            store=store,
            setup=setup or Setup(toolbox=Toolbox(()), limits=Limits()),
            carries_on=setup is not None,
            serving=serving,
            work=work or Work(),
            latest=Latest(store),
            views=Views(),
            handle_of=self._handle_of,
        )
        # By id, since another process may delete a run and give its name to a new one.
        self._handles = weakref.WeakValueDictionary[int, ScriptRun]()
        self._recent: OrderedDict[int, ScriptRun] = OrderedDict()

    @property
    def host(self) -> Host:
        return self._host

    async def find(self, name: str) -> ScriptRun:
        return self._opened(await self._store.journal(name))

    async def find_or_create(self, name: str, labels: Mapping[str, str] | None = None) -> ScriptRun:
        journal = await self._store.journal(name, create=True, labels=labels)
        require_labels(name, journal.labels, labels)
        return self._opened(journal)

    async def create(
        self, name: str, language: str | None = None, labels: Mapping[str, str] | None = None
    ) -> ScriptRun:
        """With no language, its first script chooses."""
        entries = [opening(World(), replace(self._host.setup, language=language))] if language else []
        return self._opened(await self._store.create(name, labels=labels, entries=entries))

    async def list(
        self, *, after: int = 0, limit: int | None = None, wanted: Selection = ALL
    ) -> Sequence[RunRecord]:
        if wanted.status == "unknown":  # only other kinds of run can be that
            return []
        found = await self._store.runs(
            after=after,
            limit=limit,
            status=wanted.status,
            labels=wanted.labels,
            updated_before=wanted.updated_before,
        )
        return await self._host.latest.records(found)

    async def delete(self, *runs: str | RunInfo, erase: bool = False) -> None:
        """The arguments are those of `Store.delete`. Whoever erases finds the nested runs themselves."""
        doomed = [await self.find(run.name if isinstance(run, RunInfo) else run) for run in runs]
        nested = [] if erase else await self._nested_in([run.name for run in doomed])
        doomed += [await self.find(name) for name in nested]
        for run in doomed:
            if run.is_ours:
                raise BusyError(f"The run {run.name!r} is running. Cancel its script first.")
        await self._store.delete(*runs, *nested, erase=erase)
        for run in doomed:
            self._recent.pop(run.id, None)
            run.close()

    async def _nested_in(self, names: Sequence[str]) -> Sequence[str]:
        """The runs that go with these, since nothing else may carry them on.

        A branch that stays may yet need to copy one, so it takes that over instead.
        """
        records, going = self._store.records(NESTED_RUNS), [*names]
        for name in going:  # which grows, since a nested run may have nested runs
            if not (nested := await records.list(about=name)):
                continue
            family = await self._store.runs(family=(await self._store.get(name)).family)
            line = {name}
            for info in family:
                line |= {info.name} if info.parent in line else set()
            heir = next((info.name for info in family if info.name in line and info.name not in going), None)
            for record in nested:
                with contextlib.suppress(NotFoundError):
                    await self._store.get(record.key)
                    if heir:
                        await records.update(record._replace(about=heir))
                    elif record.key not in going:
                        going.append(record.key)
        return going[len(names) :]

    async def wind_down(self, seconds: float) -> None:
        """Starts no more calls, and gives running ones a moment to finish, so that fewer are uncertain."""
        await asyncio.gather(*(run.halt(seconds) for run in list(self._handles.values()) if run.is_ours))

    async def close(self) -> None:
        await self._host.work.stop()
        for run in list(self._handles.values()):
            run.close()
        self._recent.clear()

    def _opened(self, journal: StoredJournal) -> ScriptRun:
        return self._handle_of(Run(journal, World(), self._host.setup))

    def _handle_of(self, run: Run) -> ScriptRun:
        """A run has one handle at a time, which keeps its machine and lines up the requests for it."""
        fresh = ScriptRun(run, self._host)
        handle = self._recent[fresh.id] = self._handles.setdefault(fresh.id, fresh)
        self._recent.move_to_end(handle.id)
        if len(self._recent) > _KEPT_RUNS:
            self._recent.popitem(last=False)
        return handle
