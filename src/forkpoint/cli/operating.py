"""The commands that look after all the runs of a store: recover, check and pending."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from forkpoint.cli import options, report
from forkpoint.cli.backend import Settings, open_runs
from forkpoint.cli.exits import Exit
from forkpoint.cli.loading import ToolSources
from forkpoint.cli.terminal import inert_line, reserved_stdout, say, write_json
from forkpoint.driver.limits import Limits
from forkpoint.runs import deploys
from forkpoint.runs.recovery import Recovery, recovered_json
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.waiting import Watch, announced_json

T = TypeVar("T")

_labels = options.labels("Only runs with this label.")


@click.command()
@_labels
@options.store
@options.tool_sources
@options.as_json
@options.fsync
@options.unrecorded_limits
def recover(
    labels: dict[str, str], store: str, sources: ToolSources, as_json: bool, fsync: bool, limits: Limits
) -> None:
    """Carry on each run that was cut off, has decisions recorded, or has a timer or a deadline due.

    Give it the runs' --tools or --mcp. Many processes may do this at once. The exit status is 1 if a run
    could not be carried on.
    """
    settings = Settings(store=store, sources=sources, limits=limits, fsync=fsync)
    with reserved_stdout() as out:
        found = _within(settings, lambda runs: Recovery(runs.scripts, labels=labels).once())
        if as_json:
            write_json([recovered_json(each) for each in found], out)
        for each in () if as_json else found:
            why = f". {each.error}" if each.error else ""
            print(inert_line(f"{each.name}: {each.status}{why}"), file=out, flush=True)
    if not (found or as_json):
        say("No run needed recovery.")
    raise click.exceptions.Exit(Exit.ERROR if any(each.error for each in found) else Exit.DONE)


@click.command()
@_labels
@options.store
@options.tool_sources
@options.as_json
def check(labels: dict[str, str], store: str, sources: ToolSources, as_json: bool) -> None:
    """Before a deploy: list what the new --tools or --mcp would break in unfinished scripts.

    No tool runs, and no run changes. The exit status is 1 if anything would break.
    """
    with reserved_stdout() as out:
        found = _within(
            Settings(store=store, sources=sources),
            lambda runs: deploys.check(runs, runs.scripts.host.setup.toolbox, labels),
        )
        if as_json:
            write_json([deploys.breakage_json(each) for each in found], out)
        for each in () if as_json else found:
            print(inert_line(str(each)), file=out, flush=True)
    if not (found or as_json):
        say("These tools break no unfinished script.")
    raise click.exceptions.Exit(Exit.ERROR if found else Exit.DONE)


@click.command()
@click.option("--follow", is_flag=True, help="Go on to print each call that begins to wait, until stopped.")
@_labels
@options.store
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each call.")
def pending(follow: bool, labels: dict[str, str], store: str, as_json: bool) -> None:
    """List the calls that wait for a decision, in all runs."""

    async def show(runs: StoredRuns) -> None:
        async for news in Watch(runs, labels).follow():
            for each in news:
                if as_json:
                    print(json.dumps(announced_json(each)), flush=True)
                else:
                    first = report.call_lines(each.call, report.arguments)[0]
                    print(inert_line(f"{each.run.name}: ") + first, flush=True)
            if not follow:
                return

    _within(Settings(store=store), show)


def _within(settings: Settings, action: Callable[[StoredRuns], Awaitable[T]]) -> T:
    async def act() -> T:
        async with open_runs(settings) as runs:
            assert isinstance(runs, StoredRuns)
            return await action(runs)

    return asyncio.run(act())
