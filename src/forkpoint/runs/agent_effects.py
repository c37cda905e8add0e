"""Committing a staged branch of an agent run, and reverting a run. Both need its tools, and no model."""

from collections.abc import Coroutine
from typing import Any

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.plans import Plan, stale
from forkpoint.driver.results import Result
from forkpoint.errors import ConflictError
from forkpoint.runs.agents import AgentRun, AgentRuns, OpenThreads
from forkpoint.runs.kinds import Progress, Unfinished
from forkpoint.runs.needs import ToolMissing
from forkpoint.runs.work import Work, finishes, outcome
from forkpoint.store.base import Record, Store
from forkpoint.tools.toolbox import Toolbox


class EquippedRuns(AgentRuns):
    """Agent runs in a process that may have their tools."""

    def __init__(self, store: Store, threads: OpenThreads | None, toolbox: Toolbox, work: Work) -> None:
        super().__init__(store, threads)
        self.toolbox, self.work = toolbox, work

    def _handle(self, record: Record) -> AgentRun:
        return EquippedRun(self, record)


class EquippedRun(AgentRun):
    _runs: EquippedRuns

    async def plan(self) -> Plan:
        if not self.staged:
            raise ConflictError(
                f"{self.name!r} is an agent run that is not staged. `forkpoint agent --effects stage` makes "
                "branches that are, and `forkpoint preview` shows a plan at which a run is waiting."
            )
        return await (await self._runs.threads("show the plan of")).plan(self.thread)

    async def kept_plan(self, id: str) -> Plan:
        if not self.staged:
            return await super().kept_plan(id)
        if (plan := await self.plan()).id != id:
            raise stale()
        return plan

    async def commit(
        self, *, approve: Plan | None = None, by: str | None = None, wait: float | None = None
    ) -> Progress:
        return await self._within(wait, self._commit(approve, by))

    async def revert(
        self, *, since: int | None = None, by: str | None = None, wait: float | None = None
    ) -> Progress:
        if since != 0:
            raise ConflictError(
                f"{self.name!r} is an agent run, which takes back the effects of all its turns or none. "
                "For all of them, revert since position 0. Nothing was done."
            )
        return await self._within(wait, self._revert(Decisions(by=by)))

    async def decide(self, decisions: Decisions, *, wait: float | None = None) -> Progress:
        if (await self._stored()).fields.get("reverting") and (await self.record()).status == "done":
            return await self._within(wait, self._revert(decisions))
        return await super().decide(decisions, wait=wait)

    async def trunk(self) -> AgentRun:
        """The nearest of it and its ancestors that is not staged. A plan is carried out there."""
        run: AgentRun = self
        while run.staged:
            if (parent := (await run.record()).parent) is None:
                raise ConflictError(f"The run that {run.name!r} was forked from has been deleted.")
            run = await self._runs.find(parent)
        return run

    async def _within(self, wait: float | None, job: Coroutine[Any, Any, Result]) -> Progress:
        """The job goes on if whoever asked for it stops waiting."""
        if await finishes(task := self._runs.work.start(job), wait):
            return await outcome(task)
        return Unfinished("running", "It is under way. The run's calls show how far it has got.")

    async def _commit(self, approve: Plan | None, by: str | None) -> Result:
        async with self.own():
            _require_same_tools(await self.plan(), self._runs.toolbox)
            threads = await self._runs.threads("commit")
            async with (await self.trunk()).own() as trunk:
                before = await threads.standing(trunk.thread)
                await trunk.report(before._replace(status="running"), keep=True)
                try:
                    await threads.commit(
                        trunk.thread, self.thread, self.manner, self._runs.toolbox, approve, by
                    )
                finally:
                    await trunk.report(standing := await threads.standing(trunk.thread))
                await self.mark(adopted=True)
        if standing.pending:
            return Result(status="paused", pending=[*standing.pending])
        note = f"The conversation goes on in {trunk.name!r}."
        return Result(status="done", value=standing.answer, notes=[note], _text=standing.answer or "")

    async def _revert(self, decisions: Decisions) -> Result:
        async with self.own():
            if (await self.record()).status != "done":
                raise ConflictError(f"{self.name!r} has not finished its turn. {self.next_step}")
            if not self._runs.toolbox.tools:
                raise ToolMissing("Only the run's tools know how to take their calls back. Nothing was done.")
            threads = await self._runs.threads("revert")
            await self.mark(reverting=True)
            result = await threads.revert(self.thread, self.manner, self._runs.toolbox, decisions)
            await self.report(await threads.standing(self.thread))
            await self.mark(reverting=bool(result.pending))
        return result


def _require_same_tools(plan: Plan, toolbox: Toolbox) -> None:
    for line in plan.calls:
        if (tool := toolbox.tools.get(line.tool)) is None:
            raise ToolMissing(f"The plan needs the tool {line.tool!r}. Nothing was done.")
        if line.needs_approval and not tool.approval:
            raise ConflictError(
                f"In the branch, calls to {line.tool!r} needed approval. Here they do not, so one that "
                "is not in the plan would run unseen. Give the same --ask. Nothing was done."
            )
