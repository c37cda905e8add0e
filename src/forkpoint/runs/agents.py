"""The runs of `forkpoint agent`: names for LangGraph threads, and what can be done without LangGraph.

The process that runs an agent owns its record, and keeps a *report* there of how it stands, so listing
needs no framework. A decision from another process is a record of its own, which the owner *takes* when the
agent next pauses. It strikes the call from the report before it acts, so a crash can make it ask again but
never act twice. What only the thread knows, such as the scripts, comes from `Threads`.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from forkpoint import values
from forkpoint.driver.decisions import Decision, Decisions
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.plans import Plan
from forkpoint.driver.record import Call
from forkpoint.driver.results import PendingCall, Result
from forkpoint.driver.seen import require_same_wait
from forkpoint.errors import (
    BusyError,
    ConflictError,
    MissingExtraError,
    NotFoundError,
    StoreError,
    UsageError,
)
from forkpoint.journal import Entry
from forkpoint.runs.agent_plans import AMENDMENT, PLAN_TOOL, AskedPlan, check_going_on
from forkpoint.runs.agent_protocol import Manner as Manner
from forkpoint.runs.agent_protocol import OpenThreads as OpenThreads
from forkpoint.runs.agent_protocol import Threads as Threads
from forkpoint.runs.agent_reports import Standing as Standing
from forkpoint.runs.agent_reports import are_alike, check_decision, pending_in, report_of
from forkpoint.runs.agent_threads import LooseThreads, ancestors_in
from forkpoint.runs.kinds import ALL, Handle, Kind, Progress, RunRecord, Selection, Unfinished, moment_of
from forkpoint.store.base import AGENT_DECISIONS, AGENT_RUNS, Record, Store
from forkpoint.store.names import check_name

_FORMAT = 1
_IDS_SHOWN = 20
_ADVICE = {"repair a script of": "Its model is told of a failure, and repairs the script itself."}


class NewRun(NamedTuple):
    name: str
    thread: str
    parent: "AgentRun | None" = None
    origin: str | None = None
    """Of a branch: where it was forked, and with what hint."""
    shared: int = 0
    """How many of a branch's messages are from before the cut."""
    manner: Manner = Manner()
    staged: bool = False
    """Whether it is a branch that only plans its effects."""


def new_thread() -> str:
    return os.urandom(12).hex()


class AgentRuns(Kind):
    def __init__(self, store: Store, threads: OpenThreads | None = None) -> None:
        """`threads` is opened only when it is needed. Without it, what needs it is refused."""
        self.store = store
        self.names, self.decisions = store.records(AGENT_RUNS), store.records(AGENT_DECISIONS)
        self.loose_threads = LooseThreads(store)
        self._open_threads, self._opening = threads, asyncio.Lock()
        self._threads: Threads | None = None
        self._stack = contextlib.AsyncExitStack()
        self._unreported: dict[str, Standing] = {}

    async def look_up(self, name: str) -> "AgentRun | None":
        check_name(name)
        record = await self.names.get(name)
        if record and record.fields["format"] > _FORMAT:
            raise StoreError(f"The run {name!r} is from a newer release of forkpoint. Upgrade forkpoint.")
        return record and self._handle(record)

    def _handle(self, record: Record) -> "AgentRun":
        return AgentRun(self, record)

    async def find(self, name: str) -> "AgentRun":
        if run := await self.look_up(name):
            return run
        known = ", ".join(record.key for record in (await self.names.list())[: -_IDS_SHOWN - 1 : -1])
        advice = f"The latest are: {known}." if known else "Give it a TASK to start it."
        raise NotFoundError(f"There is no agent run named {name!r} in {self.store.location}. {advice}")

    async def add(self, *runs: NewRun) -> bool:
        """All of them, or none and False if a name is taken. Add a run only once its thread is whole."""
        records = []
        for run in runs:
            check_name(run.name)
            fields = {"format": _FORMAT, "thread": run.thread, "origin": run.origin, "shared": run.shared}
            fields |= (run.parent.manner if run.parent else run.manner)._asdict()
            fields["staged"] = run.staged or bool(run.parent and run.parent.staged)
            report = report_of(Standing("interrupted" if run.parent else "new"), {}, 0)
            parent = run.parent and [run.parent.name, run.parent.thread]
            fields["ancestors"] = [run.parent.thread, *run.parent.ancestors] if run.parent else []
            records.append(Record(run.name, fields | {"parent": parent, "report": report}, about=run.name))
        return await self.names.add(*records)

    async def list(
        self, *, after: int = 0, limit: int | None = None, wanted: Selection = ALL
    ) -> Sequence[RunRecord]:
        stored = await self.names.list(after=after, limit=limit if wanted == ALL else None)
        records = [await AgentRun(self, each).described(each) for each in stored]
        return [record for record in records if wanted.has(record)][:limit]

    async def delete(self, *names: str) -> None:
        async with self.deleting(*names):
            pass

    @contextlib.asynccontextmanager
    async def deleting(self, *names: str) -> AsyncIterator[None]:
        """Owns the runs during the block, and deletes them if it succeeds."""
        async with contextlib.AsyncExitStack() as stack:
            runs = [await stack.enter_async_context((await self.find(name)).own()) for name in {*names}]
            await self.loose_threads.note({run.thread: run for run in runs})
            yield
            if runs:
                # The names go first: a name whose thread had gone would start its task again from nothing.
                await self.names.delete(*names)
                await self.loose_threads.sweep()

    async def close(self) -> None:
        self._threads = None
        await self._stack.aclose()

    async def threads(self, verb: str) -> Threads:
        if self._open_threads is None:
            raise UsageError(f"Only the `forkpoint` command and its HTTP API can {verb} an agent run.")
        async with self._opening:
            self._threads = self._threads or await self._stack.enter_async_context(self._open_threads())
        return self._threads

    async def report_in(self, record: Record) -> dict[str, Any]:
        """The first release kept no report, so its runs are read from their threads until they next run."""
        thread = record.fields["thread"]
        if record.fields["format"] > _FORMAT:
            return report_of(Standing("unknown"), {}, 0) | {"updated": record.time}
        if report := record.fields.get("report"):
            return dict(report)
        if thread not in self._unreported:
            try:
                self._unreported[thread] = await (await self.threads("read")).standing(thread)
            except (UsageError, MissingExtraError):
                self._unreported[thread] = Standing("unknown")
            except StoreError:
                self._unreported[thread] = Standing("damaged")
        return report_of(self._unreported[thread], {}, 0) | {"updated": record.time}


class AgentRun(Handle):
    kind = "agent"

    def __init__(self, runs: AgentRuns, record: Record) -> None:
        self._runs, self.name = runs, record.key
        self.thread: str = record.fields["thread"]
        self.origin: str | None = record.fields.get("origin")
        self.ancestors = ancestors_in(record)
        self.shared: int = record.fields.get("shared", 0)
        self.staged: bool = record.fields.get("staged", False)
        self.manner = Manner(
            **{name: record.fields[name] for name in Manner._fields if name in record.fields}
        )
        self._reporting = asyncio.Lock()
        self._entries: tuple[object, list[Entry]] | None = None

    # For anybody

    async def record(self) -> RunRecord:
        return await self.described(await self._stored())

    async def described(self, stored: Record) -> RunRecord:
        report = await self._runs.report_in(stored)
        status, decided = report["status"], await self._decided(report)
        if status == "running" and not await self._runs.names.is_owned(self.name):
            status = "interrupted"
        if status == "paused" and decided:
            status = "interrupted"  # as a script run is, between a decision and its next resume
        parent, thread = stored.fields.get("parent") or (None, None)
        alive = parent and await self._runs.names.get(parent)
        return RunRecord(
            name=self.name,
            kind=self.kind,
            status=status,
            labels=dict(self.manner.labels or {}),
            pending=[call for call in pending_in(report) if call.id not in decided],
            parent=parent if alive and alive.fields["thread"] == thread else None,
            position=report["position"],
            created=moment_of(stored.time),
            updated=moment_of(report["updated"]),
            _asked=[call["asked_in"] for id, call in report["pending"].items() if id not in decided],
            _id=stored.id,
            _report=report["number"],
        )

    async def result(self) -> Result | None:
        """Of the agent, whose answer is the value."""
        stored = await self._stored()
        record, answer = await self.described(stored), (await self._runs.report_in(stored))["answer"]
        if record.status == "done":
            return Result(status="done", value=answer, _text=answer or "")
        return Result(status="paused", pending=record.pending) if record.status == "paused" else None

    async def language(self) -> str:
        return self.manner.language

    async def family(self) -> list[RunRecord]:
        root = [self.thread, *self.ancestors][-1]  # even if that has been deleted
        everyone = await self._runs.names.list()
        stored = [each for each in everyone if root in (each.fields["thread"], *ancestors_in(each))]
        return [await AgentRun(self._runs, each).described(each) for each in stored]

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        """The journal of the agent's own interpreter. A sub-agent's work is one call to `task` in it."""
        threads, revision = await self._runs.threads("read"), await self._runs.store.revision()
        if self._entries is None or self._entries[0] != revision:
            await self._stored()
            self._entries = revision, await threads.entries(self.thread)
        return self._entries[1][after:upto]

    async def calls(self) -> list[Call]:
        """Also those of its sub-agents."""
        if (await self.record()).status == "new":
            return []
        return [*await (await self._runs.threads("read")).calls(self.thread)]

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
        """The plan at which it waits."""
        record = await self.record()
        call = next((call for call in record.pending if call.tool == PLAN_TOOL), None)
        if call is None or code is not None or repair or allow_changed:
            raise ConflictError(
                f"{self.name!r} is an agent run, which makes its own plans if `forkpoint agent` began it "
                "with --plans. It can only show one at which it is waiting."
            )
        if reject or edit:
            raise ConflictError(
                f"Only the agent can preview again. Edit its waiting call {call.id} with {AMENDMENT}, as "
                f"with `forkpoint resume --edit`. It shows the new plan when {self._again()}."
            )
        return AskedPlan(call, record.position)

    async def kept_plan(self, id: str) -> Plan:
        return AskedPlan(await self._asking_about(id), (await self.record()).position)

    async def is_staged(self) -> bool:
        return self.staged and not (await self._stored()).fields.get("adopted")

    async def decide(self, decisions: Decisions, *, wait: float | None = None) -> Progress:
        if decisions.plan:
            decisions = Decisions(approve=[(await self._asking_about(decisions.plan.id)).id], by=decisions.by)
        report = await self._runs.report_in(await self._stored())
        if report["status"] == "unknown":
            raise UsageError(
                f"Decide on {self.name!r} with the `forkpoint` command, which can read its thread."
            )
        waiting = {call.id: call for call in pending_in(report)}
        records: dict[str, Record] = {}
        for id, decision in decisions.each():
            call = waiting.get(str(id)) or await self._by_journal_id(str(id), waiting)
            if call.id in records:
                raise UsageError(f"Call {id} was given more than one decision.")
            require_same_wait(call.id, report["pending"][call.id]["asked_in"], decisions.seen)
            check_going_on(call, decision)
            check_decision(call, decision)
            fields = {"verb": decision.verb, "value": values.encode(decision.value), "by": decisions.by}
            records[call.id] = Record(self._key(report, call.id), fields, about=self.name)
        if not await self._runs.decisions.add(*records.values()):
            raise ConflictError("One of these calls has already been decided, so none was decided now.")
        if (await self.record()).status == "running":
            return Unfinished("running", "The agent is running, and acts on this when it next has to wait.")
        return Unfinished("interrupted", self.next_step)

    @property
    def next_step(self) -> str:
        return f"The agent goes on when {self._again()}."

    async def resume(self, decisions: Decisions | None = None, *, wait: float | None = None) -> Progress:
        if decisions is None:
            self.refuse("carry on with")
        return await self.decide(decisions)

    def refuse(self, verb: str) -> NoReturn:
        raise ConflictError(
            f"Cannot {verb} {self.name!r} this way, because it is an agent run. "
            + _ADVICE.get(verb, f"It goes on, or with --fork is forked, when {self._again()}.")
        )

    # For its owner

    @contextlib.asynccontextmanager
    async def own(self) -> AsyncIterator["AgentRun"]:
        async with contextlib.AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self._runs.names.own(self.name))
            except BusyError as error:
                raise BusyError(
                    f"Another process is running {self.name!r}. Wait for it, or stop it."
                ) from error
            await self._stored()
            yield self

    async def report(self, standing: Standing, *, keep: bool = False) -> None:
        """With `keep`, calls that were pending before stay so."""
        async with self._reporting:
            stored = await self._stored()
            old = await self._runs.report_in(stored)
            pending = {call.id: call for call in [*(pending_in(old) if keep else ()), *standing.pending]}
            report = report_of(
                standing._replace(pending=[*pending.values()]), old["pending"], old["number"] + 1
            )
            await self._runs.names.update(stored._replace(fields={**stored.fields, "report": report}))

    async def mark(self, **fields: bool) -> None:
        async with self._reporting:
            stored = await self._stored()
            await self._runs.names.update(stored._replace(fields={**stored.fields, **fields}))

    async def take(self, ids: Collection[str]) -> dict[str, tuple[Decision, str | None]]:
        """The stored decisions about these calls, each with who made it. None is given twice."""
        async with self._reporting:
            stored = await self._stored()
            report = await self._runs.report_in(stored)
            taken = {id: each for id, each in (await self._decided(report)).items() if id in ids}
            if taken:
                left = {id: call for id, call in report["pending"].items() if id not in taken}
                report |= {"status": "running", "pending": left}
                await self._runs.names.update(stored._replace(fields={**stored.fields, "report": report}))
        return {
            id: (Decision(each.fields["verb"], values.decode(each.fields["value"])), each.fields["by"])
            for id, each in taken.items()
        }

    async def _stored(self) -> Record:
        record = await self._runs.names.get(self.name)
        if record is None or record.fields["thread"] != self.thread:
            raise NotFoundError(f"The run {self.name!r} has been deleted.")
        return record

    async def _decided(self, report: dict[str, Any]) -> dict[str, Record]:
        found = {id: await self._runs.decisions.get(self._key(report, id)) for id in report["pending"]}
        return {id: record for id, record in found.items() if record}

    def _key(self, report: dict[str, Any], id: str) -> str:
        """A call that is uncertain again after another crash has its old id, but needs a new decision."""
        return f"{self.thread} {id} {report['pending'][id]['asked_in']}"

    async def _asking_about(self, plan_id: str) -> PendingCall:
        for call in (await self.record()).pending:
            if call.tool == PLAN_TOOL and call.args["id"] == plan_id:
                return call
        raise ConflictError(
            f"{self.name!r} is not waiting at a plan with the id {plan_id!r:.80}. If it was, that plan is "
            "stale. Nothing was done."
        )

    async def _by_journal_id(self, id: str, waiting: dict[str, PendingCall]) -> PendingCall:
        """The list of scripts shows a call under its number in the journal, so that names it too."""
        if waiting and id.isascii() and id.replace(".", "", 1).isdigit():
            ledger = Ledger()
            for entry in await self.read(0):
                ledger.apply(entry)
            held = [call.pending() for call in ledger.held()]
            for meant in (call for call in held if call.id == id):
                twins = [call.id for call in held if are_alike(call, meant)]
                asked = [call for call in waiting.values() if are_alike(call, meant)]
                if len(asked) == len(twins):
                    return asked[twins.index(id)]
        known = ", ".join(f"{call.id} ({call.tool})" for call in [*waiting.values()][:_IDS_SHOWN]) or "none"
        raise NotFoundError(f"No waiting call has the id {id!r:.80}. The waiting calls are: {known}.")

    def _again(self) -> str:
        return f"`forkpoint agent` is given the --name {self.name!r}, with its --store, --model and tools"
