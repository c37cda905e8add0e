"""The public `Runs`: what a program can do to all the runs of a store, whichever process has them."""

import builtins
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Self

from forkpoint.checks import check_number
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.limits import Limits
from forkpoint.driver.plans import Plan
from forkpoint.driver.results import Result
from forkpoint.driver.run import Setup
from forkpoint.driver.setup import check_options
from forkpoint.errors import UsageError
from forkpoint.runs import deploys, erasure
from forkpoint.runs.deploys import Breakage
from forkpoint.runs.kinds import RunRecord, Selection, id_after
from forkpoint.runs.recovery import Recovered, Recovery
from forkpoint.runs.scripts import ScriptRuns
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.waiting import Announcer, Waiting, Watch
from forkpoint.store import open_store
from forkpoint.store.names import check_labels
from forkpoint.tools.catalog import with_search
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import Toolbox


class Runs:
    """The runs in a store, whichever process made them or is running them. Use it with `async with`.

    Args:
        store: The path of an SQLite file, or a Postgres address. Looking never creates a run.
        create: Make the store if there is none, as a service must at its first start.
        fsync: Wait for the disk at each commit, so that a power cut loses nothing.
    """

    def __init__(self, store: str | os.PathLike[str], *, create: bool = False, fsync: bool = False) -> None:
        if store is None:
            raise UsageError("Runs needs a store. A run in memory is reached by its Interpreter.")
        self._location, self._create, self._fsync = store, create, fsync
        self._open: StoredRuns | None = None
        self._has_deleted = False

    async def __aenter__(self) -> Self:
        if self._open:
            raise UsageError("This Runs is already open. Share it, or make another.")
        self._open = StoredRuns(await open_store(self._location, create=self._create, fsync=self._fsync))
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

    async def recover(
        self,
        *,
        tools: Iterable[Callable[..., Any] | Tool],
        context: Callable[[RunRecord], Any] | None = None,
        labels: Mapping[str, str] | None = None,
        limits: Limits = Limits(),  # noqa: B008 (it is immutable)
        redact: Callable[[str, Exception], str] | None = None,
    ) -> builtins.list[Recovered]:
        """Carries on each run that was cut off, has decisions stored, or has a timer or a deadline due.

        It returns once those scripts have ended or paused. Any number of workers may call it at once, and one
        of them takes each run. A run that cannot go on is returned with its `error`, and stops no other.

        Args:
            tools: A run whose script began with any other tool is left alone.
            context: Takes a run whose script began with a context, and returns one. It may be async.
            labels: Only the runs that have all of these.
            limits: As for `Interpreter`. A script keeps the compute, memory and calls that it began with.
            redact: As for `Interpreter`.
        """
        check_options(store=None, tools=tools, limits=limits, redact=redact)
        check_labels(labels)
        if context is not None and not callable(context):
            raise UsageError(
                "Each run has its own context. Give a function that takes a run and returns that."
            )
        setup = Setup(toolbox=_toolbox(tools), limits=limits, redact=redact)
        scripts = ScriptRuns(self._runs.store, setup)
        try:
            return await Recovery(scripts, labels=labels, context_of=context).once()
        finally:
            await scripts.close()

    async def check(
        self, *, tools: Iterable[Callable[..., Any] | Tool], labels: Mapping[str, str] | None = None
    ) -> builtins.list[Breakage]:
        """Before a deploy: what these tools would break in the unfinished scripts. No tool runs."""
        check_options(store=None, tools=tools, limits=Limits(), redact=None)
        return await deploys.check(self._runs, _toolbox(tools), labels)

    async def pending(self, *, labels: Mapping[str, str] | None = None) -> AsyncIterator[Waiting]:
        """Each call that waits for a decision now, and then for ever each that begins to, in any process."""
        async for news in Watch(self._runs, labels).follow():
            for waiting in news:
                yield waiting

    async def announce(
        self,
        hook: Callable[[Waiting], object],
        *,
        name: str = "default",
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Calls `hook` for each call that `pending` would give, until this is cancelled.

        The store notes each call for which the hook has returned. So after a restart it gets only those that
        it missed, and of many workers only one gets each. If it raises or is cut off, it is called again.

        Args:
            hook: Sync or async.
            name: Workers with one name share the work. A hook with another name gets every call too.
            labels: Only the runs that have all of these.
        """
        if not callable(hook):
            raise UsageError(f"hook is a function that takes a waiting call, not {hook!r:.80}.")
        if not (isinstance(name, str) and 0 < len(name) <= 100):
            raise UsageError(f"A hook's name is 1 to 100 characters, not {name!r:.80}.")
        await Announcer(self._runs, hook, name, labels).run()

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

    async def erase(self, *names: str, labels: Mapping[str, str] | None = None) -> erasure.Erasure:
        """Removes these runs, or all that have these labels, with their branches and stored HTTP replies.

        When it returns, they are in none of an SQLite store's files. The result's `erased` has their names,
        and its `held_by` those of runs that still hold what they inherited, such as their ancestors.
        If one of them is running, none is erased. If it is cut off, call it again.
        """
        return await erasure.erase(self._runs, names, labels)

    async def prune(
        self, *, older_than: float | timedelta, labels: Mapping[str, str] | None = None, dry_run: bool = False
    ) -> builtins.list[str]:
        """Deletes the runs that are `done` or `error` and have not changed for so long. Returns their names.

        A number is of seconds. Their branches live on. With `dry_run`, nothing is deleted.
        """
        return await erasure.prune(
            self._runs, Selection(labels=labels, older_than=older_than), dry_run=dry_run
        )

    @property
    def _runs(self) -> StoredRuns:
        if self._open is None:
            raise UsageError("This Runs is not open. Use it as in `async with Runs(store) as runs:`.")
        return self._open


def _toolbox(tools: Iterable[Callable[..., Any] | Tool]) -> Toolbox:
    """A `ScriptTool` with many tools adds the search tool by itself, so its sessions began with that too."""
    return Toolbox(with_search(tools))
