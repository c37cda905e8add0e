"""One script run in a store, and the jobs that this process does on it.

Each request that advances the run becomes a `Job`. Jobs take turns, and go on if their client leaves.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, cast

from forkpoint.driver import branches, names
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.results import Result, result_of
from forkpoint.driver.run import Run, Setup, require_same
from forkpoint.errors import BusyError, ConflictError, ForkpointError, NotFoundError, UsageError
from forkpoint.journal import BRANCH_TOOL, Entry, Fork, Results, Script
from forkpoint.runs.kinds import BranchEnd, Handle, Progress, RunRecord, Unfinished
from forkpoint.runs.latest import Latest
from forkpoint.runs.views import View, Views
from forkpoint.runs.work import POLL_SECONDS, Job, Work, finishes, outcome
from forkpoint.store.base import Store, StoredJournal
from forkpoint.store.names import check_name

log = logging.getLogger("forkpoint.runs")

_RUNNING = Unfinished("running")


class ToolMissing(NotFoundError):
    """The script needs a tool that this process lacks. Another process may have it."""


@dataclass(frozen=True, kw_only=True)
class Host:
    """What the script runs of one store share in this process."""

    store: Store
    setup: Setup
    carries_on: bool
    """Whether a decision is followed by carrying the script on."""
    serving: bool
    """Whether this is a server. A server waits for another process that is already doing what it was asked,
    where a command refuses. And it logs failures, since its client may have left."""
    work: Work
    latest: Latest
    views: Views
    handle_of: Callable[[Run], "ScriptRun"]


class ScriptRun(Handle):
    def __init__(self, run: Run, host: Host) -> None:
        self._run, self._host, self._journal = run, host, cast(StoredJournal, run.journal)
        self.id, self.name = self._journal.id, self._journal.name
        self._jobs: dict[Job[Progress], tuple[str, str] | None] = {}
        """Oldest first, each with the id and code of any script that it starts."""
        self._turn = asyncio.Lock()
        self._step: tuple[Job[Progress], asyncio.Task[Progress]] | None = None
        """The job whose turn it is, and the task that it awaits. Cancelling that task cancels the script."""
        self._exploring: Job[list[BranchEnd]] | None = None

    @property
    def is_ours(self) -> bool:
        """Whether this process has a job on the run."""
        return any(not job.task.done() for job in self._jobs)

    # Reading

    async def record(self) -> RunRecord:
        [record] = await self._host.latest.records([await self._journal.info()])
        return replace(record, status="running") if self.is_ours else record

    async def result(self) -> Result | None:
        return (await self._host.latest.ledger(self._journal)).result()

    async def family(self) -> list[RunRecord]:
        related = await self._host.store.runs(family=(await self._journal.info()).family)
        return await self._host.latest.records(related)

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        return await self._journal.read(after, upto)

    async def view(self) -> View:
        return await self._host.views.of(self.id, self._journal.read)

    async def unfinished(self) -> Script | None:
        """The script that has begun and not ended."""
        return (await self._host.latest.ledger(self._journal)).script

    async def unfinished_entries(self) -> list[Entry]:
        """What that script has written so far."""
        ledger = await self._host.latest.ledger(self._journal)
        return await self._journal.read(ledger.script_position - 1) if ledger.script else []

    async def last_ended(self) -> str | None:
        """The id of the latest script, if it has ended."""
        ledger = await self._host.latest.ledger(self._journal)
        return ledger.last_end.id if ledger.last_end and not ledger.script else None

    async def has_ended(self, script_id: str) -> bool:
        return await self._journal.find(script_id) is not None

    async def settled(self, seconds: float | None) -> RunRecord:
        deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
        while (record := await self.record()).status == "running" and not self._host.work.stopping:
            left = None if deadline is None else deadline - asyncio.get_running_loop().time()
            if left is not None and left <= 0:
                break
            if self._jobs:
                await finishes(next(reversed(self._jobs)).task, left)
            else:
                await asyncio.sleep(POLL_SECONDS)
        return record

    # Advancing

    async def script(self, code: str, id: str, *, wait: float | None = None) -> Progress:
        current = await self.unfinished() if self._jobs else None
        if ended := await self._journal.find(id):
            require_same(id, ended[0].source, code)
            return result_of(ended[1])
        for job, started in self._jobs.items():
            running = started or (current and (current.id, current.source))
            if job.task.done():
                continue
            if not running or running[0] != id:
                raise BusyError(f"The run {self.name!r} is running another script. Wait for it, or fork.")
            require_same(id, running[1], code)
            return await job.result(wait) or _RUNNING

        async def is_under_way() -> bool:
            ledger = await self._host.latest.ledger(self._journal)
            return ledger.script is not None and ledger.script.id == id and not ledger.paused

        job = self._start(lambda: self._carry_on((id, code)), is_under_way, script=(id, code))
        return await job.result(wait) or _RUNNING

    async def resume(self, decisions: Decisions | None = None, *, wait: float | None = None) -> Progress:
        if decisions is None:
            job = next(reversed(self._jobs), None) or self._start(self._carry_on, self._is_running)
        elif self.is_ours or await self._is_running():
            job = self._deciding(decisions)
        else:
            job = self._start(lambda: self._run.resume(decisions), self._is_running)
        return await job.result(wait) or _RUNNING

    async def decide(self, decisions: Decisions, *, wait: float | None = None) -> Progress:
        return await self._deciding(decisions).result(wait) or _RUNNING

    async def cancel(self) -> Result:
        if oldest := next(iter(self._jobs), None):
            with contextlib.suppress(ForkpointError):  # that is for its own client to hear
                await oldest.result(0)  # so that its script has begun
        if self._step:
            job, step = self._step
            if not step.cancelling():
                step.cancel()
        else:
            job = self._start(self._run.stop, self._is_running, counted=False)
        ending = await outcome(job.task)
        return ending if isinstance(ending, Result) else await self.cancel()

    async def fork(self, branch: str | None = None, at: int | None = None, *, stage: bool = False) -> str:
        name = names.new_branch_name(self._run.world, self.name) if branch is None else branch
        check_name(name)
        # Kept, since its memory is shared with ours, and it would otherwise have to be replayed.
        self._host.handle_of(await outcome(self._host.work.start(self._run.fork(name, at, stage=stage))))
        return name

    async def branches(self, *, stage: bool = False, wait: float | None = None) -> list[BranchEnd] | None:
        jobs: list[Job[Progress]] = []

        async def advance(branch: Run, decisions: Decisions | None) -> Result:
            handle = self._host.handle_of(branch)
            if not self._host.serving:  # a command is given its tools by the person who asks for this
                return await handle._run.resume(decisions)
            jobs.append(job := handle._deciding(decisions, counted=False))
            if isinstance(ending := await outcome(job.task), Unfinished):
                raise ToolMissing(ending.note) if ending.status == "interrupted" else BusyError(ending.note)
            return ending

        async def is_under_way() -> bool:
            return any([await job.is_under_way() for job in jobs if not job.task.done()])

        async def explore() -> list[BranchEnd]:
            found = await branches.run_branches(self._run, self.name, advance, stage=stage)
            return [BranchEnd(name=each.name, values=each.values, result=each.result) for each in found]

        if self._exploring is None or self._exploring.task.done():
            self._exploring = Job(self._host.work.start(explore()), is_under_way)
        return await self._exploring.result(wait)

    async def recover(self) -> None:
        """Starts to carry the script on, if it was cut off and began with no tool that we lack."""

        def report(task: asyncio.Future[Progress]) -> None:
            if not task.cancelled():
                why = task.exception() or task.result()
                if isinstance(why, Unfinished | ConflictError | UsageError):
                    log.warning("Could not carry on the run %r: %s", self.name, getattr(why, "note", why))

        info = await self._journal.info()
        if info.status != "interrupted":
            return
        match await self._journal.read(max(info.position - 2, 0)):
            # A branch that nobody has resumed was not cut off, and running it could repeat real effects.
            case [_, Fork()]:
                return
            case [Fork() as fork, Results() as inherited] if fork.time == inherited.time:
                return
        if not self._jobs:
            self._deciding(None).task.add_done_callback(report)

    async def halt(self, seconds: float) -> None:
        """Ends our jobs once no call is running. After that many seconds it gives up."""
        with contextlib.suppress(ForkpointError, TimeoutError):
            async with asyncio.timeout(seconds), self._run.quiet(None):
                for job in self._jobs:
                    job.task.cancel()

    def close(self) -> None:
        self._run.close()

    def _deciding(self, decisions: Decisions | None, *, counted: bool = True) -> Job[Progress]:
        """Stores the decisions first, so that a person can decide on a run whose tools are elsewhere."""
        decided = False

        async def store() -> None:
            nonlocal decided
            if decisions is not None:
                await self._run.decide(decisions)
            decided = True

        async def carry_on() -> Progress:
            while await self._is_running():
                if not self._host.serving:
                    return Unfinished("running", "Another process is running the script, and carries it on.")
                await asyncio.sleep(POLL_SECONDS)
            try:
                await self._require_its_tools()
                return await self._carry_on()
            except ToolMissing as error:
                return Unfinished("interrupted", str(error))

        async def is_under_way() -> bool:
            return decided and await self._is_running()

        return self._start(carry_on, is_under_way, first=store, counted=counted)

    async def _require_its_tools(self) -> None:
        """Another program's tool may share its name with one of ours, and do something else."""
        if not self._host.carries_on:
            raise ToolMissing("It goes on when it is next resumed.")
        ledger, toolbox = await self._run.ledger(), self._host.setup.toolbox
        if ledger.script is None or ledger.paused or ledger.stopped or ledger.surface is None:
            return  # no call would be made
        for name in [*ledger.surface.tools.values(), *(each.tool for each in ledger.surface.shortcuts)]:
            if name and name != BRANCH_TOOL and toolbox.get(name) is None:
                raise ToolMissing(
                    f"It began with other tools than ours, such as {name!r}. Resume it where those are."
                )

    async def _carry_on(self, script: tuple[str, str] | None = None) -> Result:
        """With the script that has this id and code, or else with whichever is unfinished."""
        while True:
            try:
                return await (self._run.script(script[1], script[0]) if script else self._run.resume())
            except NotFoundError as error:
                await self._journal.info()  # raises if it is the run that is missing
                raise ToolMissing(str(error)) from error
            except BusyError:
                theirs = await self.unfinished()
                if not self._host.serving or (script and theirs and theirs.id != script[0]):
                    raise
                if script and theirs:
                    require_same(theirs.id, theirs.source, script[1])
            await asyncio.sleep(POLL_SECONDS)

    async def _is_running(self) -> bool:
        """In any process."""
        return (await self._journal.info()).status == "running"

    def _start(
        self,
        action: Callable[[], Coroutine[Any, Any, Progress]],
        is_under_way: Callable[[], Awaitable[bool]],
        *,
        first: Callable[[], Awaitable[None]] | None = None,
        script: tuple[str, str] | None = None,
        counted: bool = True,
    ) -> Job[Progress]:
        """`first` is done at once, and `action` when the jobs before it have ended."""

        async def take_turn() -> Progress:
            if first:
                await first()
            async with self._turn:
                self._step = job, (step := asyncio.create_task(action()))
                try:
                    return await step
                except asyncio.CancelledError:
                    if job.task.cancelling():
                        raise
                finally:
                    self._step = None
                return await self._run.stop()  # we may only have been waiting for another process

        def ended(task: asyncio.Task[Progress]) -> None:
            del self._jobs[job]
            error = self._host.serving and not task.cancelled() and task.exception()
            if error and not isinstance(error, UsageError | NotFoundError | ConflictError):
                unexpected = None if isinstance(error, ForkpointError) else error
                log.error("The run %r was cut off: %s", self.name, error, exc_info=unexpected)

        job = Job(self._host.work.start(take_turn(), counted=counted), is_under_way)
        self._jobs[job] = script
        job.task.add_done_callback(ended)
        return job
