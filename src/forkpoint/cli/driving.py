"""Takes a script to its end or its next pause, and reports. The commands differ only in the first step."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TextIO

import click

from forkpoint import values
from forkpoint.cli import attachments, report
from forkpoint.cli.backend import Settings, find_run, open_runs, tools_explained
from forkpoint.cli.exits import Exit
from forkpoint.cli.options import DEFAULT_STORE
from forkpoint.cli.progress import live_progress
from forkpoint.cli.terminal import inert_line, reserved_stdout, say, write_json
from forkpoint.driver.effects.staging import Effects
from forkpoint.driver.results import Result, result_json
from forkpoint.errors import ForkpointError
from forkpoint.runs.advancing import ScriptRun
from forkpoint.runs.agent_effects import EquippedRun
from forkpoint.runs.kinds import BranchEnd, Handle, Progress, Unfinished
from forkpoint.runs.stored import StoredRuns
from forkpoint.store import open_store

Step = Callable[[Handle], Awaitable[Progress]]


@dataclass
class _Job:
    name: str
    settings: Settings
    kind: str = "script"
    progress: Progress = field(init=False)
    branches: list[BranchEnd] = field(default_factory=list)
    resumable: bool = False
    staged: bool = False
    """Whether the scripts that ran only planned their effects."""

    async def perform(self, step: Step, *, create: bool, branches: Effects | None) -> None:
        with live_progress() as watch:
            async with open_runs(dataclasses.replace(self.settings, watch=watch), create=create) as runs:
                run = await find_run(runs, self.name, self.settings, create=create)
                self.kind, self.resumable = run.kind, bool(self.settings.store or self.settings.temporal)
                if watch and isinstance(run, ScriptRun):
                    for entry in await run.unfinished_entries():
                        watch(entry)
                try:
                    with tools_explained(self.settings):
                        self.progress = await step(run)
                except asyncio.CancelledError:
                    if isinstance(runs, StoredRuns) and isinstance(run, ScriptRun):
                        await runs.scripts.close()  # so that nothing more is written
                        self.resumable = self.resumable and await run.unfinished() is not None
                        await self._keep(run)
                    raise
                if isinstance(self.progress, Result):
                    if isinstance(run, EquippedRun) and self.progress.pending:
                        self.name = (await run.trunk()).name  # where a commit waits
                    await self._follow_up(run, self.progress, branches)

    async def _follow_up(self, run: Handle, result: Result, branches: Effects | None) -> None:
        self.staged = await run.is_staged()
        if branches and any(call.reason == "branch" for call in result.pending):
            self.branches = await run.branches(stage=branches == "stage") or []
            self.staged |= branches == "stage"
        elif result.pending or report.invites_repair(result):
            await self._keep(run)

    def results(self) -> list[tuple[str, Result]]:
        ours = [(self.name, self.progress)] if isinstance(self.progress, Result) else []
        return [(branch.name, branch.result) for branch in self.branches] or ours

    async def _keep(self, run: Handle) -> None:
        """Starting again would repeat the calls of a paused or failed run, so one in memory gets a store."""
        if self.settings.store or self.settings.temporal or len(entries := await run.read(0)) < 2:
            return
        try:
            with contextlib.closing(await open_store(DEFAULT_STORE)) as store:
                await store.create(self.name, labels=self.settings.labels, entries=entries)
            self.resumable = True
        except ForkpointError as error:
            say(f"This unfinished run could not be kept. Next time, give it a --store. {error}")
        self.settings = dataclasses.replace(self.settings, store=DEFAULT_STORE)


def drive(
    name: str,
    settings: Settings,
    step: Step,
    *,
    as_json: bool,
    create: bool = False,
    branches: Effects | None = None,
    script: str | None = None,
) -> NoReturn:
    """With `branches`, any that the script offers are run. `script` is its file, for advice."""
    job = _Job(name, settings)
    with reserved_stdout() as out:
        try:
            asyncio.run(job.perform(step, create=create, branches=branches))
        except KeyboardInterrupt:
            if not job.resumable:
                raise
            flags = ("--branches",) * bool(branches) + ("--effects", "stage") * (branches == "stage")
            again = report.command_line(job.settings, "resume", name, flags=flags)
            say(f"Interrupted. To carry on:\n  {again}")
            raise click.exceptions.Exit(Exit.INTERRUPTED) from None
        if as_json:
            write_json(_as_json(job), out)
        else:
            _print(job, out)
    if isinstance(job.progress, Unfinished):
        report.say_recorded(name, job.kind, job.progress, settings)
    for each, result in job.results():
        attachments.save(result.attachments, settings.attachments)
        if result.pending and job.resumable:
            report.say_next_steps(each, result.pending, job.settings)
        elif job.resumable and report.invites_repair(result):
            report.say_repair(each, result, script, job.settings)
        elif job.staged:
            report.say_staged(each, settings)
    statuses = [Exit.of(result.status) for _, result in job.results()]
    raise click.exceptions.Exit(max(statuses, default=Exit.DONE))


def _as_json(job: _Job) -> dict[str, Any]:
    if isinstance(job.progress, Unfinished):
        return {"name": job.name, **result_json(Result(status="paused")), "status": "recorded"}
    data = {"name": job.name, **result_json(job.progress)}
    if job.branches:
        data["branches"] = [
            {"name": each.name, "values": values.to_json(each.values), **result_json(each.result)}
            for each in job.branches
        ]
    return data


def _print(job: _Job, out: TextIO) -> None:
    for branch in job.branches:
        label = " > ".join(map(report.compact, branch.values))
        print(inert_line(f"== {label} ({branch.name}): {branch.result.status}"), file=out, flush=True)
        report.print_result(branch.result, out)
    if isinstance(job.progress, Result) and not job.branches:
        report.print_result(job.progress, out)
