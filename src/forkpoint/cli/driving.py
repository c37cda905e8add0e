"""Takes a script to its end or its next pause, and reports. The commands differ only in the first step."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TextIO

import click

from forkpoint import values
from forkpoint.cli import report
from forkpoint.cli.backend import Backend, Settings, open_backend
from forkpoint.cli.exits import Exit
from forkpoint.cli.local import LocalBackend
from forkpoint.cli.options import DEFAULT_STORE
from forkpoint.cli.progress import live_progress
from forkpoint.cli.terminal import inert_line, reserved_stdout, say, write_json
from forkpoint.driver.results import Result, result_json
from forkpoint.errors import ForkpointError, UsageError
from forkpoint.interpreter import Branch

Step = Callable[[Backend], Awaitable[Result | None]]


@dataclass
class _Job:
    name: str
    settings: Settings
    result: Result | None = None
    """None if decisions were only recorded."""
    branches: list[Branch] = field(default_factory=list)
    resumable: bool = False

    async def perform(self, step: Step, *, all_branches: bool) -> None:
        with live_progress() as watch:
            async with open_backend(dataclasses.replace(self.settings, watch=watch)) as backend:
                self.resumable = bool(self.settings.store or self.settings.temporal)
                try:
                    self.result = await step(backend)
                except asyncio.CancelledError:
                    if self.resumable and isinstance(backend, LocalBackend):
                        self.resumable = await backend.is_unfinished(self.name)
                    else:
                        await self._keep(backend)
                    raise
                pending = self.result.pending if self.result else []
                if all_branches and any(call.reason == "branch" for call in pending):
                    assert isinstance(backend, LocalBackend)
                    self.branches = await backend.run_branches(self.name)
                elif pending:
                    await self._keep(backend)

    def results(self) -> list[tuple[str, Result]]:
        ours = [(self.name, self.result)] if self.result else []
        return [(branch.interpreter.name, branch.result) for branch in self.branches] or ours

    async def _keep(self, backend: Backend) -> None:
        """Starting again would repeat the calls of an unfinished run, so one in memory is given a store."""
        if self.resumable or not isinstance(backend, LocalBackend):
            return
        try:
            self.resumable = await backend.save(self.name, DEFAULT_STORE)
        except ForkpointError as error:
            say(f"This unfinished run could not be kept. Next time, give it a --store. {error}")
        self.settings = dataclasses.replace(self.settings, store=DEFAULT_STORE)


def drive(
    name: str, settings: Settings, step: Step, *, as_json: bool, all_branches: bool = False
) -> NoReturn:
    if all_branches and settings.temporal:
        raise UsageError("--branches needs a store. On Temporal, fork the run and give each a --result.")
    job = _Job(name, settings)
    with reserved_stdout() as out:
        try:
            asyncio.run(job.perform(step, all_branches=all_branches))
        except KeyboardInterrupt:
            if not job.resumable:
                raise
            again = report.command_line(job.settings, "resume", name, flags=("--branches",) * all_branches)
            say(f"Interrupted. To carry on:\n  {again}")
            raise click.exceptions.Exit(Exit.INTERRUPTED) from None
        if as_json:
            write_json(_as_json(job), out)
        else:
            _print(job, out)
    if job.result is None:
        again = report.command_line(settings, "resume", name)
        say(f"Recorded. To carry on, add the run's --tools, --mcp and --ask to:\n  {again}")
    for each, result in job.results():
        if result.pending and job.resumable:
            report.say_next_steps(each, result.pending, job.settings)
    statuses = [Exit.of(result.status) for _, result in job.results()]
    raise click.exceptions.Exit(max(statuses, default=Exit.DONE))


def _as_json(job: _Job) -> dict[str, Any]:
    if job.result is None:
        return {"name": job.name, **result_json(Result(status="paused")), "status": "recorded"}
    data = {"name": job.name, **result_json(job.result)}
    if job.branches:
        data["branches"] = [
            {"name": each.interpreter.name, "values": values.to_json(each.values), **result_json(each.result)}
            for each in job.branches
        ]
    return data


def _print(job: _Job, out: TextIO) -> None:
    for branch in job.branches:
        label = " > ".join(map(report.compact, branch.values))
        print(
            inert_line(f"== {label} ({branch.interpreter.name}): {branch.result.status}"),
            file=out,
            flush=True,
        )
        report.print_result(branch.result, out)
    if job.result and not job.branches:
        report.print_result(job.result, out)
