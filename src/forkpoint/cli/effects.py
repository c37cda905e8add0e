"""The commands that make effects real or take them back: commit and revert."""

import click

from forkpoint.cli import options
from forkpoint.cli.backend import Settings
from forkpoint.cli.driving import drive
from forkpoint.errors import UsageError
from forkpoint.runs.kinds import Handle, Progress


@click.command()
@click.argument("name")
@click.option("--plan", "plan_id", metavar="ID", help="Approve the calls in this plan of the branch.")
@options.by
@options.settings(options.unrecorded_limits)
def commit(name: str, plan_id: str | None, by: str | None, settings: Settings, as_json: bool) -> None:
    """Run the scripts of the staged branch NAME again, this time with their effects.

    Only one branch of a fork may be committed. Without --plan, calls wait for approval as usual. The same
    command carries on after a crash.
    """

    async def step(run: Handle) -> Progress:
        return await run.commit(approve=None if plan_id is None else await run.kept_plan(plan_id), by=by)

    drive(name, settings, step, as_json=as_json)


@click.command()
@click.argument("name")
@click.option(
    "--since",
    type=click.IntRange(0),
    metavar="POSITION",
    help="Take back all effects after this position, which `forkpoint show` lists.",
)
@options.by
@options.settings(options.unrecorded_limits)
def revert(name: str, since: int | None, by: str | None, settings: Settings, as_json: bool) -> None:
    """Take back the effects of the latest script of the run NAME, newest first.

    Each call is taken back once, by its tool's `revert` function. Those that cannot be are listed.
    """

    async def step(run: Handle) -> Progress:
        if run.kind == "script" and not (settings.sources or settings.temporal):
            raise UsageError("The tools know how to take their calls back. Give the run's --tools.")
        return await run.revert(since=since, by=by)

    drive(name, settings, step, as_json=as_json)
