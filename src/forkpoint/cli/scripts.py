"""The commands that start a script or move it on: run, resume, approve, reject and cancel."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click
from click.core import ParameterSource

from forkpoint.cli import options
from forkpoint.cli.backend import Settings
from forkpoint.cli.driving import drive
from forkpoint.cli.exits import Exit
from forkpoint.cli.loading import STDIN, read_script
from forkpoint.cli.plans import show_plan
from forkpoint.cli.script_ids import repair_id, script_id
from forkpoint.cli.terminal import say
from forkpoint.driver import names
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.effects.staging import Effects
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, UsageError
from forkpoint.runs import plans
from forkpoint.runs.kinds import Handle, Progress

_LANGUAGES = {".py": "python"} | dict.fromkeys((".js", ".mjs", ".ts", ".mts"), "javascript")

_branches = click.option(
    "--branches", is_flag=True, help="If the script calls branch([...]), run every branch and collect them."
)


@click.command()
@click.argument("script", type=click.Path(path_type=Path, readable=False, allow_dash=True))
@click.option("--name", help="The run to create or continue. With only --store, the script's file name.")
@click.option("--id", help="The script's id in the run. By default a hash of its text.")
@options.language
@options.labels("Say whose run it is. An existing run must have it already.")
@click.option("--repair", is_flag=True, help="Take the place of the run's failed script, and repeat no call.")
@click.option("--allow-changed", is_flag=True, help="In a repair, also run changed forms of finished calls.")
@click.option("--dry-run", is_flag=True, help="Run only read-only tools, and show the effects as a plan.")
@_branches
@options.effects
@options.settings(options.limits)
def run(
    script: Path,
    name: str | None,
    id: str | None,
    language: str | None,
    labels: dict[str, str],
    repair: bool,
    allow_changed: bool,
    dry_run: bool,
    branches: bool,
    effects: Effects,
    settings: Settings,
    as_json: bool,
) -> None:
    """Run SCRIPT, a JavaScript, TypeScript or Python file, or - for stdin.

    With --name or --store, the same command carries on after a crash, and prints the recorded result after
    the end. Another script under the same name sees the variables of the earlier ones.
    """
    branching = _branching(branches, effects)
    if allow_changed and not repair:
        raise UsageError("--allow-changed goes with --repair.")
    if dry_run and (id or branches):
        raise UsageError("--dry-run only makes a plan, so it takes neither --id nor --branches.")
    code = read_script(script)
    language = language or _LANGUAGES.get(script.suffix.lower())
    settings = dataclasses.replace(settings, language=language, labels=labels)
    if name is None:
        no_store = click.get_current_context().get_parameter_source("store") is ParameterSource.DEFAULT
        name = "stdin" if script == STDIN else script.stem
        if no_store and repair:
            raise UsageError("Say which run to --repair, with its --name. `forkpoint ls` lists the runs.")
        if no_store:
            name = names.new_name(World(), "".join(filter(str.isprintable, name))[:100])
        if no_store and not (branches or dry_run):  # branches and plans are to be found later by name
            settings = dataclasses.replace(settings, store=None)

    async def step(run: Handle) -> Progress:
        chosen = id or await (
            repair_id(run, code, allow_changed=allow_changed) if repair else script_id(run, code)
        )
        recorded = await run.has_ended(chosen)
        progress = await (
            run.repair(code, chosen, allow_changed=allow_changed) if repair else run.script(code, chosen)
        )
        if recorded:  # or an old result would pass for a new one
            again = "Nothing was run again." if repair else "To run the script again, give it a new --id."
            say(f"This is the recorded result. {again}")
        return progress

    if dry_run:
        show_plan(
            name,
            settings,
            lambda run: run.preview(code, repair=repair, allow_changed=allow_changed),
            as_json=as_json,
            create=not repair,
        )
    else:
        drive(
            name, settings, step, as_json=as_json, create=not repair, branches=branching, script=str(script)
        )


@click.command()
@click.argument("name")
@click.option("--approve", multiple=True, metavar="ID", help="Let a call run.")
@click.option("--reject", multiple=True, metavar="ID", help="Make a call fail in the script.")
@click.option("--edit", multiple=True, metavar="ID=JSON", help="Let a call run with these arguments.")
@click.option("--result", multiple=True, metavar="ID=JSON", help="Answer a call without running its tool.")
@click.option("--retry", multiple=True, metavar="ID", help="Run an uncertain call again.")
@_branches
@options.effects
@options.by
@options.settings(options.unrecorded_limits)
def resume(
    name: str,
    approve: tuple[str, ...],
    reject: tuple[str, ...],
    edit: tuple[str, ...],
    result: tuple[str, ...],
    retry: tuple[str, ...],
    branches: bool,
    effects: Effects,
    by: str | None,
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
        by=by,
    )

    async def step(run: Handle) -> Progress:
        if not any(decisions.each()):
            return await run.resume()
        return await (run.resume if settings.sources else run.decide)(decisions)

    drive(name, settings, step, as_json=as_json, branches=_branching(branches, effects))


@click.command()
@click.argument("name")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Every call that waits for approval.")
@click.option("--plan", "plan_id", metavar="ID", help="Every call in this plan, exactly as it was shown.")
@options.by
@options.settings(options.unrecorded_limits)
def approve(
    name: str,
    ids: tuple[str, ...],
    every: bool,
    plan_id: str | None,
    by: str | None,
    settings: Settings,
    as_json: bool,
) -> None:
    """Approve calls of the run NAME, or a whole plan.

    With the run's --tools or --mcp, the script carries on. Without them, the decision is only recorded.
    """
    if plan_id is None:
        _decide(name, ids, every, lambda chosen: Decisions(approve=chosen, by=by), settings, as_json)
    if ids or every:
        raise UsageError("A plan is approved as it was shown. To change it, use `forkpoint preview --plan`.")

    async def step(run: Handle) -> Progress:
        plan = await run.kept_plan(plan_id)
        if plans.is_staged(plan):
            raise UsageError("This is the plan of a staged branch. Give it to `forkpoint commit`.")
        return await (run.resume if settings.sources else run.decide)(Decisions(approve=plan, by=by))

    drive(name, settings, step, as_json=as_json)


@click.command()
@click.argument("name")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Every call that waits for approval.")
@click.option("--reason", default="", help="What the script is told.")
@options.by
@options.settings(options.unrecorded_limits)
def reject(
    name: str,
    ids: tuple[str, ...],
    every: bool,
    reason: str,
    by: str | None,
    settings: Settings,
    as_json: bool,
) -> None:
    """Reject calls of the run NAME. Each throws a RejectedError, which the script may catch.

    With the run's --tools or --mcp, the script carries on. Without them, the decision is only recorded.
    """
    _decide(
        name,
        ids,
        every,
        lambda chosen: Decisions(reject=dict.fromkeys(chosen, reason), by=by),
        settings,
        as_json,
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


def _branching(branches: bool, effects: Effects) -> Effects | None:
    """What the branches do with their effects, if they are to be run."""
    if effects == "stage" and not branches:
        raise UsageError("--effects stage goes with --branches. To plan a script's effects, use --dry-run.")
    return effects if branches else None


def _decide(
    name: str,
    ids: tuple[str, ...],
    every: bool,
    decisions_for: Callable[[list[str]], Decisions],
    settings: Settings,
    as_json: bool,
) -> NoReturn:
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
