"""The public `Runs`: what a program can do to the runs of a store without having their tools."""

import builtins
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Self

from forkpoint.checks import check_number
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.plans import Plan
from forkpoint.driver.results import Result
from forkpoint.errors import UsageError
from forkpoint.runs.kinds import RunRecord, Selection, id_after
from forkpoint.runs.stored import StoredRuns
from forkpoint.store import open_store


class Runs:
    """The runs in a store, whichever process made them or is running them. Use it with `async with`.

    Args:
        store: The path of an SQLite file, or a Postgres address. Looking never creates a store or a run.
        fsync: Wait for the disk at each commit, so that a power cut loses nothing.
    """

    def __init__(self, store: str | os.PathLike[str], *, fsync: bool = False) -> None:
        if store is None:
            raise UsageError("Runs needs a store. A run in memory is reached by its Interpreter.")
        self._location, self._fsync = store, fsync
        self._open: StoredRuns | None = None
        self._has_deleted = False

    async def __aenter__(self) -> Self:
        if self._open:
            raise UsageError("This Runs is already open. Share it, or make another.")
        self._open = StoredRuns(await open_store(self._location, create=False, fsync=self._fsync))
        return self

    async def __aexit__(self, *_: object) -> None:
        runs, self._open = self._runs, None
        try:
            if self._has_deleted:  # once for all deletions, since it takes as long as copying the store
                self._has_deleted = False
                await runs.scrub()
        finally:
            await runs.close()

    async def list(
        self,
        *,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        older_than: float | timedelta | None = None,
        limit: int | None = None,
        after: RunRecord | str | None = None,
    ) -> builtins.list[RunRecord]:
        """The runs that meet every condition, oldest first.

        Args:
            labels: A run must have all of these.
            older_than: For how long nothing has happened in a run. A number is seconds.
            limit: The size of a page.
            after: The last run of the previous page, or its `cursor`.
        """
        if limit is not None:
            check_number("limit", limit, 1, 10**9)
        wanted = Selection(status=status, labels=labels, older_than=older_than)
        return [*await self._runs.list(after=id_after(after), limit=limit, wanted=wanted)]

    async def get(self, name: str) -> RunRecord:
        return await (await self._runs.find(name)).record()

    async def decide(
        self,
        name: str,
        *,
        approve: Iterable[str] | Plan = (),
        reject: Iterable[str] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        results: Mapping[str, Any] | None = None,
        retry: Iterable[str] = (),
        by: str | None = None,
    ) -> RunRecord:
        """Stores decisions on pending calls, all or none. The arguments are those of `Interpreter.resume`.

        No tool runs here. A process that is running the script acts on them at once, or else the next to
        resume it does.
        """
        decisions = Decisions(approve=approve, reject=reject, edit=edit, results=results, retry=retry, by=by)
        run = await self._runs.find(name)
        await run.decide(decisions)
        return await run.record()

    async def cancel(self, name: str) -> Result:
        """Gives up a running, paused or interrupted script. Variables are as they were before it."""
        return await (await self._runs.find(name)).cancel()

    async def fork(self, name: str, branch: str | None = None, *, at: int | None = None) -> RunRecord:
        """Copies a run, as it is now or was at a position. The copy does nothing until it is resumed."""
        return await self.get(await (await self._runs.find(name)).fork(branch, at))

    async def delete(self, name: str, *, branches: bool = False) -> builtins.list[str]:
        """Deletes a run, and with `branches` all that descend from it. Returns their names.

        If one of them is running, none is deleted. The last traces of them leave an SQLite store's files
        when the `async with` block ends.
        """
        run = await self._runs.find(name)
        doomed = {name: None}
        for relative in await run.family() if branches else ():
            if relative.parent in doomed:
                doomed[relative.name] = None
        await (self._runs.agents if run.kind == "agent" else self._runs.scripts).delete(*doomed)
        self._has_deleted = True
        return [*doomed]

    @property
    def _runs(self) -> StoredRuns:
        if self._open is None:
            raise UsageError("This Runs is not open. Use it as in `async with Runs(store) as runs:`.")
        return self._open
