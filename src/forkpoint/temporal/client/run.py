"""One run on Temporal. Each of its scripts is a workflow, which starts from the journal of the one before."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from temporalio.client import Client
from temporalio.client import WorkflowExecutionStatus as Status

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.history import Moment, moments
from forkpoint.driver.limits import Limits
from forkpoint.driver.names import branch_name, new_branch_name, offer_label
from forkpoint.driver.results import PendingCall, Result, result_of
from forkpoint.driver.run import Run, Setup
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError
from forkpoint.journal import Entry
from forkpoint.runs.kinds import BranchEnd, Handle, Progress, RunRecord, Unfinished
from forkpoint.store.names import check_name
from forkpoint.temporal.client import listing
from forkpoint.temporal.client.execution import Description, Execution, NoWorkerError
from forkpoint.temporal.wire import journals, names
from forkpoint.temporal.workflows.jobs import Job
from forkpoint.tools.toolbox import Toolbox

_BRANCHES_AT_ONCE = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Site:
    """What all runs of one connection share."""

    client: Client
    limits: Limits
    """For new scripts."""
    watch: Callable[[Entry], None] | None
    """Gets the entries of a run while it is being waited for."""
    say: Callable[[str], None]
    """Tells a person why nothing is happening."""


class RemoteRun(Handle):
    def __init__(self, site: Site, name: str) -> None:
        check_name(name)
        self.name, self._site = name, site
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

    async def script(self, code: str, id: str, *, wait: float | None = None) -> Progress:
        return await self._begin(code, id) or await self._follow_for(wait)

    async def decide(self, decisions: Decisions, *, wait: float | None = None) -> Progress:
        return await self.resume(decisions, wait=wait)

    async def resume(self, decisions: Decisions | None = None, *, wait: float | None = None) -> Progress:
        await self._decide(decisions or Decisions())
        return await self._follow_for(wait)

    async def cancel(self) -> Result:
        found = await self._latest.describe()
        if found.status == Status.RUNNING:
            await self._latest.ask(names.JOB)
            await self._latest.handle.cancel()
            return await self._outcome()
        run = _local(
            await self._latest.journal()
        )  # it may have been terminated, or have failed, in mid-script
        result = await run.cancel()
        job = Job(code=None, tools=[], earlier=_earlier(await self._latest.job(), run))
        await self._latest.start(job, run, dict(await found.memo()), after=found)
        await self._outcome()
        return result

    async def fork(self, branch: str | None = None, at: int | None = None, *, stage: bool = False) -> str:
        """The same driver cuts the journal here, so the parent may have ended, and is not disturbed."""
        if stage:
            self.refuse("stage a branch of")
        child = RemoteRun(self._site, new_branch_name(World(), self.name) if branch is None else branch)
        source, carried = self._latest, await self._latest.journal()
        while at is not None and at < carried.start and (earlier := await source.previous()):
            source, carried = earlier, await earlier.journal()
        await self._copy(_local(carried), await source.describe(), child, at)
        return child.name

    async def branches(self, *, stage: bool = False, wait: float | None = None) -> list[BranchEnd] | None:
        if stage:
            self.refuse("stage the branches of")
        result = await self.result()
        if not (offer := result and _offer_in(result)):
            raise ConflictError("The script is not paused at a branch([...]).")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait):
                return await self._explore(offer, [], asyncio.Semaphore(_BRANCHES_AT_ONCE))
        return None

    async def _explore(
        self, offer: PendingCall, path: list[Any], slots: asyncio.Semaphore
    ) -> list[BranchEnd]:
        """Each branch's name follows from its offer, so a second time this continues the same ones."""
        found, carried = await self._latest.describe(), await self._latest.journal()
        run, mark = _local(carried), {names.OFFER_MEMO: f"{carried.ledger.uid}-{offer.id}"}

        async def follow(index: int, value: Any) -> list[BranchEnd]:
            child = RemoteRun(self._site, branch_name(self.name, offer_label(offer.id, index, value)))
            async with slots:
                existing = await child._latest.find()
                if not (existing and mark.items() <= (await existing.memo()).items()):
                    await self._copy(run, found, child, None, mark)
                result = await child._follow()
                if offer.id in (call.id for call in result.pending):
                    await child._decide(Decisions(results={offer.id: value}))
                    result = await child._follow()
            if further := _offer_in(result):
                return await child._explore(further, [*path, value], slots)
            return [BranchEnd(name=child.name, values=[*path, value], result=result)]

        offered = offer.args["values"]
        most = Limits(**(await self._latest.job()).get("limits", {})).max_branches
        if carried.ledger.branch_width * len(offered) > most:
            raise ConflictError(f"The script offers more than {most} branches in all.")
        ends = await asyncio.gather(*map(follow, range(len(offered)), offered), return_exceptions=True)
        if failures := [each for each in ends if isinstance(each, BaseException)]:
            raise failures[0]
        return [end for each in ends if isinstance(each, list) for end in each]

    async def _copy(
        self,
        run: Run,
        source: Description,
        child: "RemoteRun",
        at: int | None,
        mark: dict[str, str] | None = None,
    ) -> None:
        job: Job = await self._latest.ask(names.JOB)
        branch = await run.fork(child.name, at)
        script = (await branch.ledger()).script
        if at is not None and not (script and script.id == job.get("id")):
            job = Job(code=None, limits=job.get("limits", {}))
        job["earlier"] = _earlier(
            job, _local(journals.CarriedJournal(await journals.pack_whole(branch.journal)))
        )
        at = at or (await run.ledger()).quiet_position
        memo = listing.memo_for_branch(self.name, dict(await source.memo()), at) | (mark or {})
        await child._latest.start(job, branch, memo, after=source)

    async def _begin(self, code: str, id: str) -> Result | None:
        """Starts a script, unless it has been started. Returns its result if it has ended."""
        job = Job(code=code, id=id, limits=dataclasses.asdict(self._site.limits))
        if (found := await self._latest.find()) is None:
            with contextlib.suppress(ConflictError):  # the same command got there first, or else:
                await self._latest.start(job, None, {})
                return None
            found = await self._latest.describe()
        before = await Execution(self._site.client, self.name, found.run_id).job()
        ended = found.status != Status.RUNNING
        if before.get("id") == id and found.status in (Status.RUNNING, Status.COMPLETED):
            if before["code"] not in (code, None):
                raise ConflictError(f"The id {id!r} belongs to a script with other code. Use a new id.")
            return None

        carried = await self._latest.journal()
        if recorded := await carried.find(id):
            if recorded[0].source != code:
                raise ConflictError(f"The id {id!r} belongs to a script with other code. Use a new id.")
            return result_of(recorded[1])
        ledger, run = carried.ledger, _local(carried)
        if ledger.last_end and ledger.last_end.id == id:
            return result_of(ledger.last_end)
        job["earlier"] = _earlier(before, run)
        if id in job["earlier"]:
            raise ConflictError(
                f"The script {id!r} has run, but its result is in an earlier history of this workflow. "
                "To run it again, give it a new --id."
            )
        if not ended or ledger.script:
            advice = "Cancel it" if ended else "Resume or cancel it"
            raise ConflictError(f"An earlier script is unfinished. {advice} before running another.")
        await self._latest.start(job, run, dict(await found.memo()), after=found)
        return None

    async def _decide(self, decisions: Decisions) -> None:
        given = {
            verb: each if isinstance(each, dict | str) else list(each)
            for verb, each in vars(decisions).items()
            if each
        }
        found = await self._latest.describe()
        if given.keys() - {"by"}:
            if found.status != Status.RUNNING:
                raise ConflictError(f"The run {self.name!r} has ended, so no call is waiting for a decision.")
            await self._latest.update(names.DECIDE, given)

    async def _follow_for(self, seconds: float | None) -> Progress:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._follow()
        return Unfinished("running")

    async def _follow(self) -> Result:
        """Waits for the end or the next pause."""
        ending, watch = asyncio.ensure_future(self._outcome()), self._site.watch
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

    async def _outcome(self) -> Result:
        result, _ = await self._latest.outcome()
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


def _local(carried: journals.CarriedJournal) -> Run:
    return Run(carried, World(), Setup(toolbox=Toolbox(()), limits=Limits()))


def _earlier(job: Job, run: Run) -> list[str]:
    assert isinstance(run.journal, journals.CarriedJournal)
    return sorted({*job.get("earlier", ()), *run.journal.ended()})


def _offer_in(result: Result) -> PendingCall | None:
    return next((call for call in result.pending if call.reason == "branch"), None)
