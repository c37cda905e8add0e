"""Committing a staged branch of an agent run, and reverting a run. Both need its tools, and no model."""

from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.plans import Plan
from forkpoint.driver.results import Result
from forkpoint.errors import ConflictError
from forkpoint.runs.kinds import Progress, Unfinished
from forkpoint.runs.needs import ToolMissing
from forkpoint.runs.work import Work, finishes, outcome
from forkpoint.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from forkpoint.runs.agents import AgentRun, AgentRuns


async def within(work: Work, job: Coroutine[Any, Any, Result], wait: float | None) -> Progress:
    """The job goes on if whoever asked for it stops waiting."""
    if await finishes(task := work.start(job), wait):
        return await outcome(task)
    return Unfinished("running", "It is under way. The run's calls show how far it has got.")


async def plan(runs: "AgentRuns", branch: "AgentRun") -> Plan:
    if not branch.staged:
        raise ConflictError(
            f"{branch.name!r} is an agent run that is not staged. `forkpoint agent --effects stage` makes "
            "branches that are, and `forkpoint preview` shows a plan at which a run is waiting."
        )
    return await (await runs.threads("show the plan of")).plan(branch.thread)


async def commit(runs: "AgentRuns", branch: "AgentRun", approve: Plan | None, by: str | None) -> Result:
    """The plan is carried out in the run from which the staged branches were forked."""
    async with branch.own():
        lines = (await plan(runs, branch)).calls
        _require_tools(runs.toolbox, [line.tool for line in lines])
        for line in lines:
            if line.needs_approval and not runs.toolbox.tools[line.tool].approval:
                raise ConflictError(
                    f"In the branch, calls to {line.tool!r} needed approval. Here they do not, so one that "
                    "is not in the plan would run unseen. Give the same --ask. Nothing was done."
                )
        threads = await runs.threads("commit")
        async with (await trunk_of(runs, branch)).own() as trunk:
            await trunk.report((await threads.standing(trunk.thread))._replace(status="running"), keep=True)
            try:
                await threads.commit(trunk, branch.thread, runs.toolbox, approve, by)
            finally:
                await trunk.report(standing := await threads.standing(trunk.thread))
            await branch.mark(adopted=True)
    if standing.pending:
        return Result(status="paused", pending=[*standing.pending])
    note = f"The conversation goes on in {trunk.name!r}."
    return Result(status="done", value=standing.answer, notes=[note], _text=standing.answer or "")


async def trunk_of(runs: "AgentRuns", branch: "AgentRun") -> "AgentRun":
    """Its nearest ancestor that is not staged."""
    while branch.staged:
        if (parent := (await branch.record()).parent) is None:
            raise ConflictError(f"The run that {branch.name!r} was forked from has been deleted.")
        branch = await runs.find(parent)
    return branch


async def revert(runs: "AgentRuns", run: "AgentRun", decisions: Decisions) -> Result:
    async with run.own():
        if (await run.record()).status != "done":
            raise ConflictError(f"{run.name!r} has not finished its turn. Do that first. {run.next_step}")
        if not runs.toolbox.tools:
            raise ToolMissing("Only the run's tools know how to take their calls back. Nothing was done.")
        threads = await runs.threads("revert")
        await run.mark(reverting=True)
        result = await threads.revert(run, runs.toolbox, decisions)
        await run.report(await threads.standing(run.thread))
        await run.mark(reverting=bool(result.pending))
    return result


def _require_tools(toolbox: Toolbox, names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in toolbox.tools]:
        raise ToolMissing(f"The plan needs the tool {missing[0]!r}. Nothing was done.")
