"""One run on Temporal. Each of its scripts is a workflow, which starts from the journal of the one before."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from temporalio.client import Client, WorkflowFailureError
from temporalio.client import WorkflowExecutionStatus as Status

from forkpoint.driver import scripts
from forkpoint.driver.branches import run_branches
from forkpoint.driver.decisions import Decisions, check_by
from forkpoint.driver.effects import staging
from forkpoint.driver.history import Moment, moments
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.limits import Limits, budget_of
from forkpoint.driver.names import new_branch_name
from forkpoint.driver.plans import Plan, grant_of
from forkpoint.driver.results import Result, result_of
from forkpoint.driver.run import Run
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.journal import End, Entry, Script
from forkpoint.languages import registry
from forkpoint.runs.kinds import BranchEnd, Handle, Progress, RunRecord, Unfinished
from forkpoint.store.names import check_name
from forkpoint.temporal.client import listing, notes
from forkpoint.temporal.client.connection import task_queue
from forkpoint.temporal.client.execution import Description, Execution, LocalRun, NoWorkerError
from forkpoint.temporal.wire import answers, journals, names
from forkpoint.temporal.workflows.jobs import Job


@dataclasses.dataclass(frozen=True, kw_only=True)
class Site:
    """What all runs of one connection share."""

    client: Client
    limits: Limits
    """For new scripts."""
    language: str | None
    watch: Callable[[Entry], None] | None
    """Gets the entries of a run while it is being waited for."""
    say: Callable[[str], None]
    """Tells a person why nothing is happening."""


class RemoteRun(Handle):
    def __init__(self, site: Site, name: str, labels: Mapping[str, str] | None = None) -> None:
        """`labels` are for a run that does not exist yet."""
        check_name(name)
        self.name, self._site, self._labels = name, site, labels
        self._latest = Execution(site.client, name)

    async def record(self) -> RunRecord:
        found, client = await self._latest.describe(), self._site.client
        ancestors = listing.ancestors_in(dict(await found.memo()))
        known = {self.name: listing.Listed(found.start_time, ancestors, [])} | await listing.search(
            client, self.name
        )
        for name, _ in ancestors:
            if parent := await listing.search(client, name, most=1):
                known = parent | known
                break
        if not (records := await listing.records(client, known, [self.name])):
            raise NotFoundError(f"The run {self.name!r} has just been deleted.")
        return records[0]

    async def result(self) -> Result | None:
        is_running = (await self._latest.describe()).status == Status.RUNNING
        if is_running and not (await self._latest.page(0, 0)).fields["waiting"]:
            return None
        return (await self._latest.journal()).ledger.result()

    async def family(self) -> list[RunRecord]:
        return await listing.family_of(self._site.client, await self._latest.describe())

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        start, entries = await self._entries(after)
        if after < start:
            raise NotFoundError(
                f"The server has the history of {self.name!r} only from position {start + 1}."
            )
        return entries[after - start : None if upto is None else max(upto - start, 0)]

    async def history(self) -> list[Moment]:
        start, entries = await self._entries(0)
        return list(moments(entries, after=start))

    async def latest_script(self) -> tuple[Script, End | None] | None:
        """An ordinary script is in its workflow's input. It is given from there, without its end."""
        if await self._latest.find() is None:
            return None
        if (job := await self._latest.input())["code"] is not None and "method" not in job:
            budget = budget_of(Limits(**job.get("limits", {})), keep_value=True)
            return Script(0, job.get("id", ""), job["code"], None, budget, None), None
        carried = await self._latest.journal()
        if (ledger := carried.ledger).script:
            return ledger.script, None
        if (end := ledger.last_end) is None or (found := await carried.find(end.id)):
            return found if end else None
        _, entries = await self._entries(end.span.after if end.span else 0)
        return next(((each, end) for each in entries if isinstance(each, Script) and each.id == end.id), None)

    async def language(self) -> str | None:
        runtime = (await self._latest.journal()).ledger.runtime
        return registry.language_of(runtime) if runtime else None

    async def is_staged(self) -> bool:
        is_branch = names.PARENT_MEMO in await (await self._latest.describe()).memo()  # needs no worker
        return is_branch and (await self._latest.journal()).ledger.stage is not None

    async def has_ended(self, script_id: str) -> bool:
        found = await self._latest.find()
        return found is not None and script_id in (await self._latest.input()).get("earlier", ())

    async def script(self, code: str, id: str, *, wait: float | None = None) -> Progress:
        return await self._carry_out(Job(code=code, id=id), wait)

    async def repair(
        self, code: str, id: str, *, allow_changed: bool = False, wait: float | None = None
    ) -> Progress:
        await self._latest.describe()
        options = {"repair": True, "allow_changed": allow_changed}
        return await self._carry_out(Job(code=code, id=id, method="repair", options=options), wait)

    async def commit(
        self, *, approve: Plan | None = None, by: str | None = None, wait: float | None = None
    ) -> Progress:
        check_by(by)
        options = {"approve": approve and approve.dump(), "by": by}
        return await self._carry_out(Job(code=None, method="commit", options=options), wait)

    async def revert(
        self, *, since: int | None = None, by: str | None = None, wait: float | None = None
    ) -> Progress:
        return await self._carry_out(
            Job(code=None, method="revert", options={"since": since, "by": by}), wait
        )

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
        request = _given(Decisions(reject=reject, edit=edit))
        request |= {"code": code, "repair": repair, "allow_changed": allow_changed}
        request["earlier"] = earlier and earlier.dump()
        if (found := await self._found()) and found.status == Status.RUNNING:
            return await self._kept(answers.plan_in(await self._latest.update(names.PREVIEW, request)))
        id = f"{notes.prefix(self.name)}preview-{World().token()}"
        copy = Execution(self._site.client, id, kind=names.PREVIEW_WORKFLOW)
        await copy.start(
            self._job(Job(code=None, options=request)),
            await self._local() if found else None,
            dict(await found.memo()) if found else names.labels_memo(self._labels),
            after=found,
        )
        try:
            return await self._kept(answers.plan_in(await copy.handle.result()))
        except WorkflowFailureError as error:
            raise answers.error_in(error.cause) from None

    async def plan(self) -> Plan:
        return await self._kept(await staging.plan(await self._local()))

    async def kept_plan(self, id: str) -> Plan:
        if (
            text := id.isalnum()
            and len(id) < 100
            and await notes.read(self._site.client, self.name, f"plan-{id}")
        ):
            return Plan.load(text)
        raise NotFoundError(f"The run {self.name!r} has no plan {id!r:.80}. Make the plan again.")

    async def decide(self, decisions: Decisions, *, wait: float | None = None) -> Progress:
        return await self.resume(decisions, wait=wait)

    async def resume(self, decisions: Decisions | None = None, *, wait: float | None = None) -> Progress:
        decisions = decisions or Decisions()
        found = await self._found()
        if (plan := decisions.plan) and not (found and found.status == Status.RUNNING):
            grant_of(plan, (await self._latest.journal()).ledger if found else Ledger(), None)
            options = {"approve": plan.dump(), "by": decisions.by}
            return await self._carry_out(Job(code=None, method="resume", options=options), wait)
        if (given := _given(decisions)).keys() - {"by"}:
            if (found or await self._latest.describe()).status != Status.RUNNING:
                raise ConflictError(f"The run {self.name!r} has ended, so no call is waiting for a decision.")
            await self._latest.update(names.DECIDE, given)
        await self._latest.describe()
        return await self._follow_for(wait)

    async def cancel(self) -> Result:
        found = await self._latest.describe()
        if found.status == Status.RUNNING:
            await self._latest.ask(names.JOB)
            await self._latest.handle.cancel()
            return await self._outcome()
        run = await self._local()  # it may have been terminated, or have failed, in mid-script
        result = await run.cancel()
        await self._latest.keep(run, found)
        await self._outcome()
        return result

    async def fork(self, branch: str | None = None, at: int | None = None, *, stage: bool = False) -> str:
        """The same driver cuts the journal here, so the parent may have ended, and is not disturbed."""
        child = RemoteRun(self._site, new_branch_name(World(), self.name) if branch is None else branch)
        source, carried = self._latest, await self._latest.journal()
        while at is not None and at < carried.start and (earlier := await source.previous()):
            source, carried = earlier, await earlier.journal()
        await self._copy(LocalRun(carried, self.name), await source.describe(), child, at, stage)
        return child.name

    async def branches(self, *, stage: bool = False, wait: float | None = None) -> list[BranchEnd] | None:
        async def find_or_fork(parent: Run, name: str, stage: bool) -> Run:
            source, child = RemoteRun(self._site, parent.name or ""), RemoteRun(self._site, name)
            uid, existing = (await parent.ledger()).uid, await child._latest.find()
            if not (existing and (await existing.memo_value(names.OFFER_MEMO, "")).startswith(uid)):
                await source._copy(parent, await source._latest.describe(), child, None, stage, offer=uid)
            await child._follow()
            return await child._local()

        async def carry_on(copy: Run, decisions: Decisions | None) -> Result:
            assert isinstance(copy, LocalRun)
            child = RemoteRun(self._site, copy.name)
            result = await child.resume(decisions)
            assert isinstance(result, Result)
            if result.status == "paused":  # it may offer branches of its own
                copy.journal = copy.carried = await child._latest.journal()
            return result

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait):
                run = await self._local()
                ends = await run_branches(run, self.name, carry_on, stage=stage, find_or_fork=find_or_fork)
                return [BranchEnd(name=end.name, values=end.values, result=end.result) for end in ends]
        return None

    async def _copy(
        self, run: Run, source: Description, child: "RemoteRun", at: int | None, stage: bool, offer: str = ""
    ) -> None:
        ours: Job = await self._latest.ask(names.JOB)
        job = Job(code=None, limits=ours.get("limits", {}))
        branch = await run.fork(child.name, at, stage=stage)
        script = (await branch.ledger()).script
        if script and script.id == ours.get("id"):
            job["id"] = script.id
        if "tools" in ours and (at is None or "id" in job):
            job["tools"] = ours["tools"]
        copied = journals.CarriedJournal(await journals.pack_whole(branch.journal))
        job["earlier"] = LocalRun(copied, child.name).earlier(ours if at is None or "id" in job else job)
        memo = listing.memo_for_branch(
            self.name, dict(await source.memo()), at or (await run.ledger()).quiet_position
        )
        await child._latest.start(
            job, branch, memo | {names.OFFER_MEMO: offer} if offer else memo, after=source
        )

    async def _local(self) -> LocalRun:
        return LocalRun(await self._latest.journal(), self.name, await self._latest.input())

    async def _kept(self, plan: Plan) -> Plan:
        await notes.write(self._site.client, self.name, f"plan-{plan.id}", plan.dump(), task_queue())
        return plan

    def _job(self, job: Job) -> Job:
        job["limits"], job["language"] = dataclasses.asdict(self._site.limits), self._site.language
        return job

    async def _found(self) -> Description | None:
        """Its latest workflow. One that is there only to hold the run, as a new fork is, has then ended."""
        found = await self._latest.find()
        if found and found.status == Status.RUNNING:
            job = await self._latest.input()
            if (
                job["code"] is None
                and "method" not in job
                and not (await self._latest.journal()).ledger.script
            ):
                await self._latest.outcome()
                return await self._latest.describe()
        return found

    async def _carry_out(self, job: Job, wait: float | None) -> Progress:
        """Starts a job, unless it has been started."""
        job, code, id = self._job(job), job["code"], job.get("id")
        if (found := await self._found()) is None and job.get("method") in (None, "resume"):
            with contextlib.suppress(ConflictError):  # the same command got there first, or else:
                memo = names.labels_memo(self._labels)
                return await self._follow_for(wait, await self._latest.start(job, None, memo))
        found = found or await self._latest.describe()
        pinned = Execution(self._site.client, self.name, found.run_id)
        before, ended = await pinned.input(), found.status != Status.RUNNING
        is_same = before.get("id") == id if id else before.get("method") == job["method"] != "resume"
        if is_same and id and code is not None and before["code"] is not None:
            scripts.require_same(id, before["code"], code)
        if is_same and not ended:
            return await self._follow_for(wait, pinned)
        if is_same and id and found.status == Status.COMPLETED:
            with contextlib.suppress(ConflictError, NotFoundError, UsageError):  # it was refused that time
                return await self._outcome(pinned)

        run = LocalRun(await pinned.journal(), self.name)
        ledger, job["earlier"] = run.carried.ledger, run.earlier(before)
        if id and code is not None and (recorded := await run.carried.find(id)):
            scripts.require_same(id, recorded[0].source, code)
            return result_of(recorded[1])
        if ledger.last_end and ledger.last_end.id == id:
            return result_of(ledger.last_end)
        if id in job["earlier"]:
            raise ConflictError(
                f"The script {id!r} has run, but its result is in an earlier history of this workflow. "
                "To run it again, give it a new --id."
            )
        if not ended or ledger.script:
            advice = "Cancel it" if ended else "Resume or cancel it"
            raise ConflictError(f"An earlier script is unfinished. {advice} before running another.")
        return await self._follow_for(
            wait, await self._latest.start(job, run, dict(await found.memo()), after=found)
        )

    async def _follow_for(self, seconds: float | None, asked: Execution | None = None) -> Progress:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._follow(asked)
        return Unfinished("running")

    async def _follow(self, asked: Execution | None = None) -> Result:
        """Waits for the end or the next pause. If we `asked` a workflow for a job, it may refuse that."""
        ending, watch = asyncio.ensure_future(self._outcome(asked)), self._site.watch
        asking: asyncio.Future[Any] = ending
        delay, seen, complained = 0.05, 0, False
        try:
            while not (await asyncio.wait([ending], timeout=delay))[0]:
                delay = min(delay * 1.5, 0.5)
                asking = asyncio.ensure_future(self._latest.page(seen, 2**20 if watch else 0))
                await asyncio.wait([asking, ending], return_when=asyncio.FIRST_COMPLETED)
                if asking.cancel():
                    break
                try:
                    page = asking.result()
                except NoWorkerError as error:
                    if not complained:
                        self._site.say(f"{error} Waiting.")
                    complained = True
                    continue
                entries, seen = journals.entries_in(page), page.fields["next"]
                if watch:
                    for entry in entries:
                        watch(entry)
                    seen += not entries and seen < page.fields["position"]  # too large to be worth watching
                if page.fields["waiting"] and (result := (await self._latest.journal()).ledger.result()):
                    return result
            return await ending
        finally:
            asking.cancel()
            ending.cancel()

    async def _outcome(self, asked: Execution | None = None) -> Result:
        result, _ = await (asked or self._latest).outcome(asked=asked is not None)
        if result is None:
            raise ConflictError("There is nothing to resume: this run has had no script.")
        return result

    async def _entries(self, after: int) -> tuple[int, list[Entry]]:
        """Back to a position, or as far as the server has them: the position before the first, and them."""
        execution, latest = self._latest, await self._latest.journal()
        start, entries = latest.start, latest.since(latest.start)
        while start > after and (earlier := await execution.previous()):
            execution, before = earlier, await earlier.journal()
            if before.ledger.position < start:  # it only waited for a fork's state
                break
            entries[:0], start = await before.read(before.start, start), before.start
        return start, entries


def _given(decisions: Decisions) -> dict[str, Any]:
    """As the argument of an update."""
    if plan := decisions.plan:
        return {"plan": plan.dump(), "by": decisions.by}
    given = vars(decisions).items()
    return {verb: each if isinstance(each, dict | str) else list(each) for verb, each in given if each}
