"""Adopting a branch of an agent run: its parent goes on from where the branch has got to."""

from forkpoint.errors import ConflictError
from forkpoint.runs import versions
from forkpoint.runs.agents import AgentRun, AgentRuns
from forkpoint.runs.kinds import Handle


async def adopt(runs: AgentRuns, branch: Handle, version: str | None) -> AgentRun:
    """Returns the parent. The rules for when it is too late are those of `Forks.adopt`."""
    if not isinstance(branch, AgentRun):
        raise ConflictError(
            f"Only an agent's branch is adopted. {branch.name!r} is a run of its own, so go on in it, "
            "or commit it if it is staged."
        )
    async with branch.own():
        await versions.require_current(branch, version)
        record = await branch.record()
        if record.parent is None:
            raise ConflictError(f"{branch.name!r} has no parent to adopt it.")
        if record.status != "done":  # or else both would go on to make its remaining calls
            raise ConflictError(f"{branch.name!r} has not finished. Run it to its answer first.")
        async with (await runs.find(record.parent)).own() as parent:
            if branch.staged and not parent.staged:
                raise ConflictError(
                    f"{branch.name!r} is staged, so its effects have not happened. Commit it."
                )
            threads = await runs.threads("adopt")
            await threads.adopt(parent.thread, branch.thread)
            await parent.report(await threads.standing(parent.thread))
            await branch.mark(adopted=True)
            return parent


async def was_adopted(runs: AgentRuns, name: str) -> bool:
    stored = await runs.names.get(name)
    return bool(stored and stored.fields.get("adopted"))
