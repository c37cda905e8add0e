"""One script run in a store, and what this process can do to it."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from forkpoint.driver import branches, contexts, names, scripts
from forkpoint.driver.decisions import Decisions, check_by
from forkpoint.driver.effects import staging, undo
from forkpoint.driver.effects.preview import preview
from forkpoint.driver.plans import Plan, terms_of
from forkpoint.driver.results import Result, result_of
from forkpoint.driver.run import Run, Setup, require_same
from forkpoint.driver.seen import require_same_script
from forkpoint.errors import BusyError, ConflictError, ForkpointError, NotFoundError, UsageError
from forkpoint.journal import End, Entry, Script
from forkpoint.runs import needs
from forkpoint.runs.finding import require_decidable
from forkpoint.runs.kinds import BranchEnd, Handle, Progress, RunRecord, Unfinished
from forkpoint.runs.latest import Latest
from forkpoint.runs.needs import ToolMissing as ToolMissing
from forkpoint.runs.plans import KeptPlans
from forkpoint.runs.turns import Turns
from forkpoint.runs.views import View, Views
from forkpoint.runs.work import POLL_SECONDS, Job, Work, finishes, outcome
from forkpoint.store.base import Store, StoredJournal
from forkpoint.store.names import check_name

_RUNNING = Unfinished("running")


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
        self._turns = Turns(self.name, host.work, logs=host.serving)
        self._jobs, self._start = self._turns.jobs, self._turns.start
        self._plans = KeptPlans(self._journal)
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

    async def latest_script(self) -> tuple[Script, End | None] | None:
        ledger = await self._host.latest.ledger(self._journal)
        if ledger.script or not ledger.last_end:
            return ledger.script and (ledger.script, None)
        return await self._journal.find(ledger.last_end.id)

    async def is_staged(self) -> bool:
        return (await self._run.ledger()).stage is not None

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

    async def script(
        self, code: str, id: str, *, wait: float | None = None, seen: int | None = None
    ) -> Progress:
        return await self._script(code, id, wait, seen=seen)

    async def repair(
        self,
        code: str,
        id: str,
        *,
        allow_changed: bool = False,
        wait: float | None = None,
        seen: int | None = None,
    ) -> Progress:
        script = await self.unfinished()
        if script and script.id == id and not (script.redo and script.redo.kind == "repair"):
            raise ConflictError(
                "This script has been started as an ordinary one, which repeats the failed script's calls. "
                "Cancel it, and repair under another id."
            )
        return await self._script(code, id, wait, repair=True, allow_changed=allow_changed, seen=seen)

    async def _script(self, code: str, id: str, wait: float | None, **how: Any) -> Progress:
        if ended := await self._journal.find(id):
            require_same(id, ended[0].source, code)
            return result_of(ended[1])
        current = await self.unfinished() if self._jobs else None
        for job, started in self._jobs.items():
            running = started or (current and (current.id, current.source))
            # A job for another script than the unfinished one is about to be refused, and is in nobody's way.
            if job.task.done() or (current and started and current.id == id != started[0]):
                continue
            if not running or running[0] != id:
                raise BusyError(f"The run {self.name!r} is running another script. Wait for it, or fork.")
            require_same(id, running[1], code)
            return await job.result(wait) or _RUNNING

        async def is_under_way() -> bool:
            ledger = await self._host.latest.ledger(self._journal)
            return ledger.script is not None and ledger.script.id == id and not ledger.paused

        job = self._start(lambda: self._carry_on((id, code), **how), is_under_way, script=(id, code))
        return await job.result(wait) or _RUNNING

    async def resume(self, decisions: Decisions | None = None, *, wait: float | None = None) -> Progress:
        await require_decidable(self._host.store, self.name, decisions)
        return await self.pass_down(decisions, wait=wait)

    async def pass_down(self, decisions: Decisions | None, *, wait: float | None = None) -> Progress:
        """`resume`, also of a nested run, for the call that it belongs to."""
        if decisions is None:
            job = next(reversed(self._jobs), None) or self._start(self._carry_on, self._is_running)
        elif _starts_script(decisions) or self.is_ours or await self._is_running():
            job = self._deciding(decisions)
        else:
            job = self._start(lambda: self._run.resume(decisions), self._is_running)
        return await job.result(wait) or _RUNNING

    async def decide(self, decisions: Decisions, *, wait: float | None = None) -> Progress:
        await require_decidable(self._host.store, self.name, decisions)
        return await self._deciding(decisions).result(wait) or _RUNNING

    async def cancel(self, *, seen: int | None = None, by: str | None = None) -> Result:
        check_by(by)
        if oldest := next(iter(self._jobs), None):
            with contextlib.suppress(ForkpointError):  # that is for its own client to hear
                await oldest.result(0)  # so that its script has begun
        stop, step = functools.partial(self._run.stop, seen=seen, by=by), self._turns.step
        if step and seen is not None:
            require_same_script(await self._host.latest.ledger(self._journal), seen)
            if step is not self._turns.step:
                return await self.cancel(seen=seen, by=by)
        job = self._turns.interrupt(stop) if step else self._start(stop, self._is_running, counted=False)
        ending = await outcome(job.task)
        return ending if isinstance(ending, Result) else await self.cancel(seen=seen, by=by)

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
        async def rehearse() -> Plan:
            if (ledger := await self._run.ledger()).position == 0 and code is not None and not repair:
                # This fixes the run's language, which whoever approves the plan need not know.
                async with self._run.writing() as replica:
                    if replica.ledger.position == 0:
                        await replica.commit(scripts.opening(self._run.world, self._run.setup))
            if code is None and ledger.script:
                await self._require_tools("Nothing was previewed.")
            async with self._run_for(earlier if code is not None else None) as run:
                how: dict[str, Any] = {"repair": repair, "allow_changed": allow_changed}
                plan = await preview(run, code, reject=reject, edit=edit, earlier=earlier, **how)
                return await self._plans.keep(plan, run.setup)

        if self.is_ours or await self._is_running():
            raise BusyError(f"The run {self.name!r} is running. Preview it once it has paused or ended.")
        task = self._host.work.start(rehearse())
        try:
            return await outcome(task)
        finally:
            task.cancel()  # if its client has left: a loop that waits for a real result would never end

    async def kept_plan(self, id: str) -> Plan:
        return await self._plans.get(id)

    async def plan(self) -> Plan:
        return await self._plans.keep(await staging.plan(self._run), self._run.setup)

    async def commit(
        self, *, approve: Plan | None = None, by: str | None = None, wait: float | None = None
    ) -> Progress:
        async def commit() -> Result:
            ledger = await self._run.ledger()
            if ledger.stage or (ledger.committed and needs.has_calls_to_make(ledger)):
                await self._require_tools("Nothing was committed.")
            return await staging.commit(self._run, self.name, approve=approve, by=by)

        return await self._at_once(commit, wait)

    async def revert(
        self,
        *,
        since: int | None = None,
        by: str | None = None,
        wait: float | None = None,
        seen: int | None = None,
    ) -> Progress:
        return await self._at_once(lambda: undo.revert(self._run, since=since, by=by, seen=seen), wait)

    async def recover(self) -> Result | None:
        """Carries the script on if it can go on. None if it cannot, or if someone else does so."""
        while self._host.work.full:
            await asyncio.sleep(POLL_SECONDS)
        acted = False

        async def carry_on() -> Progress:  # a client's `resume` may wait for this too
            nonlocal acted
            with contextlib.suppress(BusyError):
                async with self._run.writing() as replica:
                    if acted := await needs.can_go_on(self._journal, self._run.world.now()):
                        return await self._run.carry_on(replica)
                    return replica.ledger.result() or Unfinished("interrupted")
            return _RUNNING

        ending = None if self._jobs else await outcome(self._start(carry_on, self._is_running).task)
        return ending if acted and isinstance(ending, Result) else None

    async def halt(self, seconds: float) -> None:
        """Ends our jobs once no call is running. After that many seconds it gives up."""
        with contextlib.suppress(ForkpointError, TimeoutError):
            async with asyncio.timeout(seconds), self._run.quiet(None):
                for job in self._jobs:
                    job.task.cancel()

    async def cut_off(self) -> None:
        """Ends our jobs at once, as a crash would."""
        if tasks := [job.task for job in self._jobs if job.task.cancel()]:
            await asyncio.wait(tasks)

    def close(self) -> None:
        self._run.close()

    def _deciding(self, decisions: Decisions | None, *, counted: bool = True) -> Job[Progress]:
        """Stores the decisions first, so that a person can decide on a run whose tools are elsewhere."""
        decided = False

        async def store() -> None:
            nonlocal decided
            if decisions and _starts_script(decisions):
                if not self._host.carries_on:
                    raise UsageError("This plan starts a script. Approve it where that script's tools are.")
                async with self._run_for(decisions.plan) as run:
                    await run.decide(decisions)
            elif decisions:
                await self._run.decide(decisions)
            decided = True

        async def carry_on() -> Progress:
            while await self._is_running():
                if not self._host.serving:
                    return Unfinished("running", "Another process is running the script, and carries it on.")
                await asyncio.sleep(POLL_SECONDS)
            try:
                if not self._host.carries_on:
                    raise ToolMissing("It goes on when it is next resumed.")
                if needs.has_calls_to_make(await self._run.ledger()):
                    await self._require_tools("Resume it where those are.")
                return await self._carry_on()
            except (ToolMissing, contexts.ContextMissing) as error:
                return Unfinished("interrupted", str(error))

        async def is_under_way() -> bool:
            return decided and await self._is_running()

        return self._start(carry_on, is_under_way, first=store, counted=counted)

    async def _at_once(
        self, action: Callable[[], Coroutine[Any, Any, Result]], wait: float | None
    ) -> Progress:
        """For what is asked of the run as it is now, and so must not wait behind a script."""
        if self.is_ours:
            raise BusyError(f"The run {self.name!r} is running. Wait for it to pause or end.")
        return await self._start(action, self._is_running).result(wait) or _RUNNING

    @contextlib.asynccontextmanager
    async def _run_for(self, plan: Plan | None) -> AsyncIterator[Run]:
        """This run, set up as it was when the plan was made."""
        ours = self._run.setup
        if plan is None or (setup := await self._plans.setup_for(plan, ours)) is ours:
            yield self._run
        else:
            with contextlib.closing(Run(self._journal, self._run.world, setup)) as run:
                yield run

    async def _require_tools(self, advice: str) -> None:
        needs.require_tools((await self._run.ledger()).surface, self._host.setup.toolbox, advice)

    async def _carry_on(self, script: tuple[str, str] | None = None, **how: Any) -> Result:
        """With the script that has this id and code, or else with whichever is unfinished."""
        while True:
            try:
                return await (self._run.script(script[1], script[0], **how) if script else self._run.resume())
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


def _starts_script(decisions: Decisions) -> bool:
    return decisions.plan is not None and terms_of(decisions.plan).code is not None
