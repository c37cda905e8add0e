"""The public interpreter."""

import asyncio
import concurrent.futures
import contextlib
import copy
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from forkpoint.checks import check_number
from forkpoint.driver import contexts, names
from forkpoint.driver.branches import run_branches
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.effects import staging
from forkpoint.driver.effects.preview import preview
from forkpoint.driver.effects.staging import Effects
from forkpoint.driver.effects.undo import revert
from forkpoint.driver.events import OnCall
from forkpoint.driver.history import Moment, moments
from forkpoint.driver.limits import Limits
from forkpoint.driver.nesting import Nest
from forkpoint.driver.plans import Plan
from forkpoint.driver.record import Call
from forkpoint.driver.results import Result
from forkpoint.driver.run import FORK_TIMEOUT, Run, Setup
from forkpoint.driver.setup import check_options
from forkpoint.driver.world import current_world
from forkpoint.errors import BusyError, UsageError
from forkpoint.languages.registry import check_language
from forkpoint.store import Location, open_store
from forkpoint.store.base import Store, StoredJournal, first_position
from forkpoint.store.memory import MemoryJournal
from forkpoint.store.names import check_labels, check_name, require_labels
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import CurrentCall, Tool
from forkpoint.tools.toolbox import Toolbox


@dataclass(frozen=True, kw_only=True)
class Branch:
    """One way that a script went after `branch([...])`."""

    values: list[Any]
    """What `branch()` returned on the way here: one value, or more if the branch branched again."""
    result: Result
    interpreter: "Interpreter"
    """Open, and yours to close."""


class _Activity:
    """The operations under way on one interpreter. They share an event loop, and keep its store open."""

    def __init__(self) -> None:
        self.count = 0
        self.loop: asyncio.AbstractEventLoop | None = None
        self.mutex = threading.RLock()
        self.closers: list[concurrent.futures.Future[None]] = []


class Interpreter:
    """An interpreter whose scripts survive a crash, wait for approvals, and can be forked.

    Args:
        name: The run to open in the store, or to create there. By default a new one. Inside a tool,
            `current_call()` gives that call a run of its own, whose pending calls are passed up.
        store: The path of an SQLite file, or a Postgres address. Without one, the run lives in memory.
        tools: Sync or async functions that scripts can call.
        language: "javascript" or "python". A run keeps its language, and cannot be opened in another.
            By default it is the run's own, or JavaScript for a new run.
        labels: Say whose run it is, such as `{"tenant": "acme"}`. They are stored, and branches inherit them.
            A run that exists must have them already.
        context: What tools get as `current_call().context`, such as credentials. It is never stored, and a
            script that began with one goes on only with one. A method that runs tools can take another.
        limits: What each new script may use.
        fsync: Wait for the disk at each commit, so that a power cut loses nothing.
        redact: Takes a tool's name and its exception, and returns the message to record instead.
        on_call: Gets an event as each call starts, waits and ends. It must not block.
    """

    def __init__(
        self,
        name: str | CurrentCall | None = None,
        *,
        store: Location | None = None,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        language: str | None = None,
        labels: Mapping[str, str] | None = None,
        context: Any = None,
        limits: Limits = Limits(),  # noqa: B008 (it is immutable)
        fsync: bool = False,
        redact: Callable[[str, Exception], str] | None = None,
        on_call: OnCall | None = None,
    ) -> None:
        self._nest: Nest | None = None
        check_labels(labels)
        if isinstance(name, CurrentCall):
            if store is None:
                raise UsageError("A nested interpreter needs a store, to outlast its tool's questions.")
            self._nest = nest = Nest(name)
            name, labels = nest.name, {**nest.labels, **(labels or {})}
        if name is not None:
            check_name(name)
        check_options(store=store, tools=tools, limits=limits, redact=redact, on_call=on_call)
        if language is not None:
            check_language(language)
        self._world = current_world()
        self._context = self._checked(context)
        if store is not None and self._world.deterministic:
            raise UsageError("In a workflow, history is the journal. Leave out `store`.")
        if on_call is not None and self._world.deterministic:
            raise UsageError("A workflow would call on_call again at each replay. Leave it out.")
        toolbox = Toolbox(self._world.adapt(as_tool(each)) for each in tools)
        self._setup = Setup(
            toolbox=toolbox,
            limits=limits,
            redact=redact,
            language=language,
            labels=dict(labels or {}),
            on_call=on_call,
        )
        self._name = names.new_name(self._world) if name is None else name
        self._location, self._fsync = store, fsync
        self._run: Run | None = None
        self._release: Callable[[], object] | None = None
        self._plan: Plan | None = None
        """The latest preview, whose lines the next one may amend."""
        self._closed = False
        self._activity = _Activity()

    @property
    def name(self) -> str:
        return self._name

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def run(self, code: str, *, id: str | None = None, context: Any = None) -> Result:
        """Runs a script until it ends or pauses.

        A known `id` continues that script, or returns its recorded result.
        """
        async with self._using(context) as run:
            return await self._script(run, code, id)

    async def repair(
        self, code: str, *, id: str | None = None, allow_changed: bool = False, context: Any = None
    ) -> Result:
        """Runs a corrected script in place of the latest one, which failed, from the variables before that.

        Calls that the failed script made get their recorded results, and do not run again.

        Args:
            id: As for `run`.
            allow_changed: Also run effects that may be changed forms of ones that have happened.
        """
        async with self._using(context) as run:
            return await self._script(run, code, id, repair=True, allow_changed=allow_changed)

    async def preview(
        self,
        code: str | None = None,
        *,
        reject: Iterable[str] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        repair: bool = False,
        allow_changed: bool = False,
        context: Any = None,
    ) -> Plan:
        """The effects that a script would have, or the rest of the paused one. Only reads run.

        Args:
            reject: Lines of the plan to leave out, by id.
            edit: Lines of the plan to give other arguments.
            repair: Preview the script as `repair` would run it.
            allow_changed: As for `repair`.
        """
        async with self._using(context) as run:
            self._plan = await preview(
                run,
                code,
                repair=repair,
                allow_changed=allow_changed,
                reject=reject,
                edit=edit,
                earlier=self._plan,
            )
            return self._plan

    async def resume(
        self,
        *,
        approve: Iterable[str] | Plan = (),
        reject: Iterable[str] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        results: Mapping[str, Any] | None = None,
        retry: Iterable[str] = (),
        by: str | None = None,
        context: Any = None,
    ) -> Result:
        """Decides on pending calls, by id, and carries the script on. Either all are recorded or none.

        Args:
            approve: Calls to run, or a plan from `preview`.
            reject: Calls that fail in the script. A mapping gives each a reason.
            edit: Calls to run with other arguments.
            results: Calls to answer without running the tool.
            retry: Uncertain calls to run again.
            by: Who decided, for the record.
        """
        decisions = Decisions(approve=approve, reject=reject, edit=edit, results=results, retry=retry, by=by)
        async with self._using(context) as run:
            return await run.resume(decisions)

    async def cancel(self) -> Result:
        """Gives up a paused or interrupted script. Variables are as they were before it."""
        async with self._using() as run:
            return await run.cancel()

    async def fork(
        self,
        name: str | None = None,
        *,
        at: int | None = None,
        timeout: float = FORK_TIMEOUT,
        effects: Effects = "run",
    ) -> "Interpreter":
        """An open copy of this interpreter, as it is now or was at a position from `history()`.

        If calls are running, this holds new ones back and waits up to `timeout` seconds for them. With
        `effects="stage"`, the copy only plans its effects, until it is committed.
        """
        name = names.new_branch_name(self._world, self._name) if name is None else name
        check_name(name)
        if timeout is not None:
            check_number("timeout", timeout, 0, whole=False)
        async with self._using() as run:
            return self._branch(name, await run.fork(name, at, timeout, stage=staging.is_staging(effects)))

    async def run_branches(self, *, effects: Effects = "run", context: Any = None) -> list[Branch]:
        """Runs every branch that the paused script offers through `branch([...])`, and their branches.

        This interpreter stays paused. Calling this again continues the same branches.
        """
        async with self._using(context) as run:
            leaves = await run_branches(run, self._name, stage=staging.is_staging(effects))
            return [
                Branch(values=leaf.values, result=leaf.result, interpreter=self._branch(leaf.name, leaf.run))
                for leaf in leaves
            ]

    async def plan(self) -> Plan:
        """In a staged branch: the effects that `commit` would have."""
        async with self._using() as run:
            return await staging.plan(run)

    async def commit(
        self, *, approve: Plan | None = None, by: str | None = None, context: Any = None
    ) -> Result:
        """In a staged branch: runs its scripts again, with their effects. One branch of a fork may do this.

        After a crash, calling this again carries on.

        Args:
            approve: The branch's `plan()`, which approves the calls in it. Without it they ask as usual.
            by: Who approved it, for the record.
        """
        async with self._using(context) as run:
            return await staging.commit(run, self._name, approve=approve, by=by)

    async def revert(self, *, since: int | None = None, by: str | None = None, context: Any = None) -> Result:
        """Takes back the latest script's effects, or all since a position, with their tools' `revert`.

        The result's value has the ids that were `reverted`, and what was `not_reverted`, with the reasons.
        """
        async with self._using(context) as run:
            return await revert(run, since=since, by=by)

    async def calls(self) -> list[Call]:
        """Every call that this run's scripts have asked for, oldest first."""
        async with self._using() as run:
            return await run.calls()

    async def history(self) -> list[Moment]:
        """Everything that has happened in this run, oldest first."""
        journal = (await self._open()).journal
        start = first_position(journal)
        return list(moments(await journal.read(start), after=start))

    async def close(self) -> None:
        """Frees this interpreter's memory. Its stored run and its branches live on.

        A script that is advancing is cut off as by a crash, and its `run` raises.
        """
        activity = self._activity
        with activity.mutex:
            self._closed = True
            if not (activity.count and activity.loop and self._run):
                return self._free()
            activity.closers.append(freed := concurrent.futures.Future[None]())
            error = UsageError(f"The interpreter {self._name!r} was closed during this script.")
            if activity.loop is asyncio.get_running_loop():
                self._run.interrupt(error)
            elif activity.loop.is_running():
                activity.loop.call_soon_threadsafe(self._run.interrupt, error)
            else:  # its task was left behind, and nothing will end it
                return self._free()
        return await asyncio.wrap_future(freed)

    @contextlib.asynccontextmanager
    async def _using(self, context: Any = None) -> AsyncIterator[Run]:
        context = self._context if context is None else self._checked(context)
        await self._open()
        activity = self._activity
        with activity.mutex:
            run = self._opened()
            self._claim_loop()
            activity.count += 1
        try:
            with contexts.giving(context):
                yield run
        finally:
            with activity.mutex:
                activity.count -= 1
                if self._closed and not activity.count:
                    self._free()

    def _checked(self, context: Any) -> Any:
        if context is not None and self._world.deterministic:
            raise UsageError(
                "In a workflow, all that an activity is given is stored in history, so there can be no "
                "context. Give labels, and have the activity look up the rest by them."
            )
        return context

    async def _script(self, run: Run, code: str, id: str | None, **how: bool) -> Result:
        return await (self._nest.script(run, code, id, **how) if self._nest else run.script(code, id, **how))

    def _claim_loop(self) -> None:
        activity, loop = self._activity, asyncio.get_running_loop()
        if activity.loop not in (None, loop):
            if activity.count:
                raise BusyError(
                    f"The interpreter {self._name!r} is in use on another event loop. Wait, or open another."
                )
            if self._run:
                self._run.move(self._run.journal, self._run.setup)
        activity.loop = loop

    def _free(self) -> None:
        if self._run:
            self._run.close()
        if self._release:
            self._release()
        self._run = None
        while self._activity.closers:
            if (closer := self._activity.closers.pop()).set_running_or_notify_cancel():
                closer.set_result(None)

    async def _open(self) -> Run:
        if self._run is None and self._location is not None and not self._closed:
            with contextlib.closing(await open_store(self._location, fsync=self._fsync)) as store:
                if self._nest:
                    await self._nest.prepare(store, self._setup)
                journal = await store.journal(self._name, create=True, labels=self._setup.labels)
                require_labels(self._name, journal.labels, self._setup.labels)
                with self._activity.mutex:
                    if self._run is None and not self._closed:  # either may have changed while we waited
                        self._hold(store.share())
                        self._run = Run(journal, self._world, self._setup)
        return self._opened()

    def _opened(self) -> Run:
        """With a store, `_open` comes first."""
        with self._activity.mutex:
            if self._closed:
                raise UsageError(
                    f"The interpreter {self._name!r} is closed. Open it again with Interpreter(...)."
                )
            if self._run is None:
                assert self._location is None
                self._run = Run(MemoryJournal(), self._world, self._setup)
            return self._run

    def _hold(self, store: Store) -> None:
        self._release = weakref.finalize(self, store.close)

    def _branch(self, name: str, run: Run) -> "Interpreter":
        child = copy.copy(self)
        child._name, child._run, child._release = name, run, None
        child._closed, child._activity, child._nest = False, _Activity(), None
        if isinstance(run.journal, StoredJournal):
            child._hold(run.journal.store.share())
        return child
