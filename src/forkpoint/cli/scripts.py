"""The commands that start a script or move it on: run, resume, approve, reject and cancel."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from forkpoint.cli import options
from forkpoint.cli.backend import Settings
from forkpoint.cli.driving import drive
from forkpoint.cli.exits import Exit
from forkpoint.cli.loading import STDIN, read_script
from forkpoint.cli.terminal import say
from forkpoint.driver import names
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, UsageError
from forkpoint.runs.kinds import Handle, Progress

_Decorator = Callable[[options.Command], options.Command]


def _settings(limits: _Decorator) -> _Decorator:
    """Adds the options for running a script, with these limits. The command gets `settings` and `as_json`."""

    def decorate(command: options.Command) -> options.Command:
        @options.store
        @options.temporal
        @options.tool_sources
        @options.as_json
        @options.fsync
        @limits
        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            shared = ("store", "temporal", "sources", "limits", "fsync")
            return command(settings=Settings(**{name: given.pop(name) for name in shared}), **given)

        return wrapper

    return decorate


_branches = click.option(
    "--branches", is_flag=True, help="If the script calls branch([...]), run every branch and collect them."
)


@click.command()
@click.argument("script", type=click.Path(path_type=Path, readable=False, allow_dash=True))
@click.option("--name", help="The run to create or continue. With only --store, the script's file name.")
@click.option("--id", help="The script's id in the run. By default a hash of its text.")
@_branches
@_settings(options.limits)
def run(
    script: Path, name: str | None, id: str | None, branches: bool, settings: Settings, as_json: bool
) -> None:
    """Run SCRIPT, a JavaScript or TypeScript file, or - for stdin.

    With --name or --store, the same command carries on after a crash, and prints the recorded result after
    the end. Another script under the same name sees the variables of the earlier ones.
    """
    code = read_script(script)
    script_id = id or hashlib.sha256(code.encode()).hexdigest()[:32]
    if name is None:
        no_store = click.get_current_context().get_parameter_source("store") is ParameterSource.DEFAULT
        name = "stdin" if script == STDIN else script.stem
        if no_store:
            name = names.new_name(World(), "".join(filter(str.isprintable, name))[:100])
        if no_store and not branches:  # branches are runs, to be found later by their names
            settings = dataclasses.replace(settings, store=None)

    async def step(run: Handle) -> Progress:
        recorded = await run.has_ended(script_id)
        progress = await run.script(code, script_id)
        if recorded:  # or an old result would pass for a new one
            say("This is the recorded result. To run the script again, give it a new --id.")
        return progress

    drive(name, settings, step, as_json=as_json, create=True, all_branches=branches)


@click.command()
@click.argument("name")
@click.option("--approve", multiple=True, metavar="ID", help="Let a call run.")
@click.option("--reject", multiple=True, metavar="ID", help="Make a call fail in the script.")
@click.option("--edit", multiple=True, metavar="ID=JSON", help="Let a call run with these arguments.")
@click.option("--result", multiple=True, metavar="ID=JSON", help="Answer a call without running its tool.")
@click.option("--retry", multiple=True, metavar="ID", help="Run an uncertain call again.")
@_branches
@_settings(options.unrecorded_limits)
def resume(
    name: str,
    approve: tuple[str, ...],
    reject: tuple[str, ...],
    edit: tuple[str, ...],
    result: tuple[str, ...],
    retry: tuple[str, ...],
    branches: bool,
    settings: Settings,
    as_json: bool,
) -> None:
    """Carry on with the run NAME, after any decisions about its waiting calls.

    Each option for a decision is repeatable. Either all decisions are recorded or none.
    """
    decisions = Decisions(
        approve=approve,
        reject=reject,
        edit=options.json_by_id("--edit", edit),
        results=options.json_by_id("--result", result),
        retry=retry,
    )

    async def step(run: Handle) -> Progress:
        if not any(decisions.each()):
            return await run.resume()
        return await (run.resume if settings.sources else run.decide)(decisions)

    drive(name, settings, step, as_json=as_json, all_branches=branches)


@click.command()
@click.argument("name")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Every call that waits for approval.")
@_settings(options.unrecorded_limits)
def approve(name: str, ids: tuple[str, ...], every: bool, settings: Settings, as_json: bool) -> None:
    """Approve calls of the run NAME.

    With the run's --tools or --mcp, the script carries on. Without them, the decision is only recorded.
    """
    _decide(name, ids, every, lambda chosen: Decisions(approve=chosen), settings, as_json)


@click.command()
@click.argument("name")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Every call that waits for approval.")
@click.option("--reason", default="", help="What the script is told.")
@_settings(options.unrecorded_limits)
def reject(
    name: str, ids: tuple[str, ...], every: bool, reason: str, settings: Settings, as_json: bool
) -> None:
    """Reject calls of the run NAME. Each throws a RejectedError, which the script may catch.

    With the run's --tools or --mcp, the script carries on. Without them, the decision is only recorded.
    """
    _decide(
        name, ids, every, lambda chosen: Decisions(reject=dict.fromkeys(chosen, reason)), settings, as_json
    )


@click.command()
@click.argument("name")
@options.store
@options.temporal
@options.as_json
@options.fsync
def cancel(name: str, store: str, temporal: str | None, as_json: bool, fsync: bool) -> None:
    """Give up the running, paused or interrupted script of the run NAME.

    Variables are as they were before it. The effects of calls that ran remain.
    """
    settings = Settings(store=store, temporal=temporal, fsync=fsync)
    try:
        drive(name, settings, lambda run: run.cancel(), as_json=as_json)
    except click.exceptions.Exit as ending:
        if ending.exit_code != Exit.ERROR:  # here, a failed script is the job done
            raise


def _decide(
    name: str,
    ids: tuple[str, ...],
    every: bool,
    decisions_for: Callable[[list[str]], Decisions],
    settings: Settings,
    as_json: bool,
) -> None:
    if every == bool(ids):
        raise UsageError("Give either the ids of calls or --all. `forkpoint show` lists the waiting calls.")

    async def step(run: Handle) -> Progress:
        chosen = list(ids)
        if every:
            chosen = [call.id for call in (await run.record()).pending if call.reason == "approval"]
            if not chosen:
                raise ConflictError(f"No call of the run {name!r} is waiting for approval.")
        return await (run.resume if settings.sources else run.decide)(decisions_for(chosen))

    drive(name, settings, step, as_json=as_json)
