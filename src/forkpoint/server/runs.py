"""Advances the runs of one store: scripts, decisions, branches, and what a crash cut off."""

import asyncio
import contextlib
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.results import Result, result_of
from forkpoint.driver.run import Run, Setup, require_same
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, ForkpointError, NotFoundError
from forkpoint.interpreter import Branch, Interpreter
from forkpoint.journal import BRANCH_TOOL, Fork, Results
from forkpoint.server.replies import is_refusal
from forkpoint.server.views import Views
from forkpoint.server.watcher import POLL_SECONDS
from forkpoint.server.work import Work, finishes, outcome
from forkpoint.store.base import RunInfo, Store, StoredJournal
from forkpoint.tools.toolbox import Toolbox

_KEPT_RUNS = 1024
_SECONDS_TO_STOP = 5

log = logging.getLogger("forkpoint.server")

T = TypeVar("T")


class ToolMissing(ConflictError):
    """The script needs a tool that this server lacks. Another process may have it."""


@dataclass(eq=False)
class Job(Generic[T]):
    """One turn at a run, which ends when its script does or pauses, or the running of its branches."""

    task: asyncio.Future[T]
    is_under_way: Callable[[], Awaitable[bool]] | None = None
    """Whether what was asked for is in the journal, and a script is running because of it."""
    script: tuple[str, str] | None = None
    """The id and code of a script that this job starts."""

    async def result(self, seconds: float | None) -> T | None:
        """None if it is under way by then. A result that only has to be looked up is always given."""
        await finishes(self.task, seconds)
        while not self.task.done():
            if self.is_under_way is None or await self.is_under_way():
                return None
            await finishes(self.task, 0.01)
        return await outcome(self.task)


@dataclass
class _Open:
    run: Run
    jobs: list[Job[Result]] = field(default_factory=list)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    step: asyncio.Task[Result] | None = None
    """What the job whose turn it is awaits. Cancelling this cancels the script."""


class Runs:
    def __init__(self, store: Store, setup: Setup, work: Work) -> None:
        self.store, self.views = store, Views()
        self._setup, self._work, self._world = setup, work, World()
        self._open: OrderedDict[int, _Open] = OrderedDict()
        """By id, since another process may delete a run and give its name to a new one."""
        self._exploring: dict[int, Job[list[Branch]]] = {}

    async def delete(self, source: StoredJournal) -> None:
        if self._opened(source).jobs:
            raise BusyError(f"The run {source.name!r} is running. Cancel its script first.")
        await self.store.delete(source.name)
        self._open.pop(source.id).run.close()

    async def script(self, source: StoredJournal, code: str, id: str) -> Job[Result]:
        current = (await self.views.of(source)).ledger.script if self._opened(source).jobs else None
        if ended := await source.find(id):
            require_same(id, ended[0].source, code)
            recorded = asyncio.get_running_loop().create_future()
            recorded.set_result(result_of(ended[1]))
            return Job(recorded)
        if jobs := self._opened(source).jobs:
            running = jobs[0].script or (current and (current.id, current.source))
            if not running or running[0] != id:
                raise BusyError(f"The run {source.name!r} is running another script. Wait for it, or fork.")
            require_same(id, running[1], code)
            return jobs[0]

        async def is_under_way() -> bool:
            ledger = (await self.views.of(source)).ledger
            return ledger.script is not None and ledger.script.id == id and not ledger.paused

        job = self._start(source, lambda run: _with_tools(source, run.script(code, id)))
        job.is_under_way, job.script = is_under_way, (id, code)
        return job

    def resume(
        self,
        source: StoredJournal,
        decisions: Decisions | None,
        *,
        counted: bool = True,
        insist: bool = False,
    ) -> Job[Result]:
        """Without `insist`, a script that began with tools which this server lacks is not carried on."""
        jobs = self._opened(source).jobs
        if decisions is None and jobs:
            return jobs[-1]
        decided = False

        async def carry_on(run: Run) -> Result:
            nonlocal decided
            # Recorded on their own, so that a person can decide on a run whose tools are elsewhere.
            await run.decide(decisions or Decisions())
            if not insist:
                await _require_ours(run, self._setup.toolbox)
            decided = True
            return await _with_tools(source, run.resume())

        async def is_under_way() -> bool:
            return decided and (await source.info()).status == "running"

        job = self._start(source, carry_on, counted=counted)
        job.is_under_way = is_under_way
        return job

    async def await_turn(self, source: StoredJournal, seconds: float) -> None:
        """Decisions are recorded only between turns, and one that is queued could not be answered in time."""
        await self.settled(source, seconds)
        if self._opened(source).jobs:
            raise BusyError(
                f"The run {source.name!r} is still running other calls, so nothing was decided. "
                "Repeat this when it has paused, or leave out `wait`."
            )

    async def cancel(self, source: StoredJournal) -> Result:
        opened = self._opened(source)
        if opened.jobs:
            job = opened.jobs[0]
            with contextlib.suppress(ForkpointError):  # that is for its own client to hear
                await job.result(0)
            if opened.step and not job.task.done():
                if not opened.step.cancelling():
                    opened.step.cancel()
                return await outcome(job.task)
        return await outcome(self._start(source, Run.cancel, counted=False).task)

    async def fork(self, source: StoredJournal, name: str, at: int | None) -> None:
        self.adopt(await outcome(self._work.start(self._opened(source).run.fork(name, at))))

    def branches(self, source: StoredJournal) -> Job[list[Branch]]:
        jobs: list[Job[Result]] = []

        async def is_under_way() -> bool:
            unfinished = [job.is_under_way for job in jobs if job.is_under_way and not job.task.done()]
            return any([await each() for each in unfinished])

        async def explore() -> list[Branch]:
            try:
                async with _Explorer(self, source, self._setup, jobs) as parent:
                    branches = await parent.run_branches()
                for branch in branches:
                    await branch.interpreter.close()
                return branches
            finally:
                del self._exploring[source.id]

        if source.id not in self._exploring:
            self._exploring[source.id] = Job(self._work.start(explore()), is_under_way)
        return self._exploring[source.id]

    async def settled(self, source: StoredJournal, seconds: float) -> RunInfo:
        """The run once nobody, here or elsewhere, is advancing it, or else after that long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (await self.info(source)).status == "running" and not self._work.stopping:
                    opened = self._open.get(source.id)
                    if opened and opened.jobs:
                        await finishes(opened.jobs[-1].task, None)
                    else:
                        await asyncio.sleep(POLL_SECONDS)
        return await self.info(source)

    async def info(self, source: StoredJournal) -> RunInfo:
        info, opened = await source.info(), self._open.get(source.id)
        return info._replace(status="running") if opened and opened.jobs else info

    async def recover(self) -> None:
        """Carries on the runs that were cut off, as many at a time as the server may run."""
        after = 0
        while page := await self.store.runs(after=after, limit=100):
            after = page[-1].id
            for info in page:
                if info.status == "interrupted":
                    while self._work.full:
                        await asyncio.sleep(POLL_SECONDS)
                    with contextlib.suppress(ForkpointError):  # deleted or damaged meanwhile
                        await self._recover(await self.store.journal(info.name))
            await asyncio.sleep(0)

    async def stop(self) -> None:
        """Gives running calls a moment to finish, so that fewer are left uncertain."""

        async def halt(opened: _Open) -> None:
            with contextlib.suppress(ForkpointError, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_STOP), opened.run.quiet(None):
                    for job in opened.jobs:
                        job.task.cancel()

        await asyncio.gather(*(halt(opened) for opened in self._open.values() if opened.jobs))

    def adopt(self, run: Run) -> None:
        """Keeps a new branch, whose memory is shared with its parent, in place of replaying it."""
        assert isinstance(run.journal, StoredJournal)
        self._open.setdefault(run.journal.id, _Open(run))

    async def _recover(self, source: StoredJournal) -> None:
        def report(task: asyncio.Future[Result]) -> None:
            if not task.cancelled() and (error := task.exception()) and is_refusal(error):
                log.warning("Could not carry on the run %r: %s", source.name, error)

        info = await source.info()
        if info.status != "interrupted":
            return
        match await source.read(max(info.position - 2, 0)):
            # A branch that nobody has resumed was not cut off, and running it could repeat real effects.
            case [_, Fork()]:
                return
            case [Fork() as fork, Results() as inherited] if fork.time == inherited.time:
                return
        self.resume(source, None).task.add_done_callback(report)

    def _opened(self, source: StoredJournal) -> _Open:
        opened = self._open.pop(source.id, None) or _Open(Run(source, self._world, self._setup))
        while len(self._open) >= _KEPT_RUNS:
            oldest = next((id for id, each in self._open.items() if not each.jobs), None)
            if oldest is None:
                break
            del self._open[oldest]
        self._open[source.id] = opened
        return opened

    def _start(
        self, source: StoredJournal, action: Callable[[Run], Awaitable[Result]], *, counted: bool = True
    ) -> Job[Result]:
        opened = self._opened(source)

        async def take_turn() -> Result:
            async with opened.turn:
                opened.step = asyncio.ensure_future(action(opened.run))
                try:
                    return await opened.step
                except asyncio.CancelledError:
                    if task.cancelling():
                        raise
                finally:
                    opened.step = None
                return await opened.run.cancel()

        task = self._work.start(take_turn(), counted=counted)
        job = Job(task)
        opened.jobs.append(job)
        task.add_done_callback(lambda _: opened.jobs.remove(job))
        task.add_done_callback(lambda _: _report(source.name, task))
        return job


class _Explorer(Interpreter):
    """Runs each branch as a job, so that it can be awaited and cancelled like any other script."""

    def __init__(self, runs: Runs, source: StoredJournal, setup: Setup, jobs: list[Job[Result]]) -> None:
        tools = setup.toolbox.tools.values()
        super().__init__(source.name, store=source.store, tools=tools, limits=setup.limits)
        self._runs, self._jobs = runs, jobs

    async def resume(self, **decisions: Any) -> Result:
        self._runs.adopt(self._opened())
        source = await self._runs.store.journal(self.name)
        self._jobs.append(job := self._runs.resume(source, Decisions(**decisions), counted=False))
        return await outcome(job.task)


async def _require_ours(run: Run, toolbox: Toolbox) -> None:
    """Another program's tool may share its name with one of ours, and do something else."""
    ledger = await run.ledger()
    if ledger.script is None or ledger.paused or ledger.stopped or ledger.surface is None:
        return  # no call would be made
    for name in [*ledger.surface.tools.values(), *(each.tool for each in ledger.surface.shortcuts)]:
        if name and name != BRANCH_TOOL and toolbox.get(name) is None:
            raise ToolMissing(
                f"It began with other tools than the server's, such as {name!r}. Resume it where those are."
            )


async def _with_tools(source: StoredJournal, advancing: Awaitable[Result]) -> Result:
    try:
        return await advancing
    except NotFoundError as error:
        await source.store.journal(source.name)  # raises if it is the run that is missing
        raise ToolMissing(str(error)) from error


def _report(name: str, task: asyncio.Future[Result]) -> None:
    """Its client may have stopped waiting, and then nobody else would hear of this."""
    if not task.cancelled() and (error := task.exception()) and not is_refusal(error):
        unexpected = None if isinstance(error, ForkpointError) else error
        log.error("The run %r was cut off: %s", name, error, exc_info=unexpected)
