"""The commands that show what a script would do, preview and plan, and how a plan is printed."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TextIO

import click

from forkpoint.cli import options, report
from forkpoint.cli.backend import Settings, open_runs, tools_explained
from forkpoint.cli.terminal import columns, inert_line, reserved_stdout, say, write_json
from forkpoint.driver.plans import Plan, PlannedCall
from forkpoint.runs import plans
from forkpoint.runs.kinds import Handle


@click.command()
@click.argument("name")
@click.option("--plan", "plan_id", metavar="ID", help="An earlier plan, whose changes the new one keeps.")
@click.option("--reject", multiple=True, metavar="ID", help="Leave a call of the plan out. Repeatable.")
@click.option("--edit", multiple=True, metavar="ID=JSON", help="Give a call other arguments. Repeatable.")
@click.option("--reason", default="", help="What the script is told about the calls that are left out.")
@options.settings(options.unrecorded_limits)
def preview(
    name: str,
    plan_id: str | None,
    reject: tuple[str, ...],
    edit: tuple[str, ...],
    reason: str,
    settings: Settings,
    as_json: bool,
) -> None:
    """Show the effects that the rest of the paused script of the run NAME would have, as a plan.

    Only read-only tools run, and the run is unchanged. `forkpoint approve --plan` approves the plan.
    """
    left_out, edits = dict.fromkeys(reject, reason), options.json_by_id("--edit", edit)

    async def make(run: Handle) -> Plan:
        if plan_id is None:
            return await run.preview(reject=left_out, edit=edits)
        return await plans.amend(run, await run.kept_plan(plan_id), left_out, edits)

    show_plan(name, settings, make, as_json=as_json)


@click.command()
@click.argument("name")
@click.argument("id", required=False)
@options.store
@options.temporal
@options.as_json
def plan(name: str, id: str | None, store: str, temporal: str | None, as_json: bool) -> None:
    """Show the plan of the staged branch NAME: the effects that committing it would have.

    With an ID, show that earlier plan of any run again. Neither needs the tools.
    """
    settings = Settings(store=store, temporal=temporal)
    show_plan(name, settings, lambda run: run.plan() if id is None else run.kept_plan(id), as_json=as_json)


def show_plan(
    name: str,
    settings: Settings,
    make: Callable[[Handle], Awaitable[Plan]],
    *,
    as_json: bool,
    create: bool = False,
) -> None:
    async def made() -> Plan:
        async with open_runs(settings, create=create) as runs:
            with tools_explained(settings):
                return await make(await (runs.find_or_create if create else runs.find)(name))

    with reserved_stdout() as out:
        shown = asyncio.run(made())
        if as_json:
            write_json({"name": name, **plans.summed_json(shown)}, out)
        else:
            print_plan(shown, out)
    say_next_steps(name, shown, settings)


def print_plan(plan: Plan, out: TextIO) -> None:
    """Every call is listed, since approving the plan approves them all. The sums come last, to be seen."""
    lines = [f"Plan {plan.id}", *_calls(plan.calls)]
    if plan.left_out:
        lines += ["Left out", *_calls(plan.left_out)]
    lines.append("In all" if plan.calls else "It has no call with an effect.")
    for tool, count, totals in plans.summary(plan):
        sums = "".join(f", total {name} {total}" for name, total in totals.items())
        lines.append(inert_line(f"  {tool}: {count:,} call{'s' * (count != 1)}{sums}"))
    if repeats := sum(call.repeats is not None for call in plan.calls):
        lines.append(f"{repeats:,} of these calls would repeat what a failed script has done already.")
    lines += [inert_line(f"The plan may be incomplete: {note}") for note in plan.notes]
    print("\n".join(lines), file=out, flush=True)


def say_next_steps(name: str, plan: Plan, settings: Settings) -> None:
    def line(command: str, *flags: str) -> str:
        return report.command_line(settings, command, name, flags=("--plan", plan.id, *flags))

    tools = report.and_tools(settings)
    if plans.is_staged(plan):
        say(f"To commit {name}{tools}:\n  {line('commit')}")
        return
    say(f"To approve it{tools}:\n  {line('approve')}")
    if plan.calls:
        without_last = line("preview", "--reject", plan.calls[-1].id)
        say(f"To leave a call out and preview again{tools}:\n  {without_last}")


def _calls(calls: list[PlannedCall]) -> list[str]:
    return columns([("", call.id, call.tool, report.arguments(call.args) + _marks(call)) for call in calls])


def _marks(call: PlannedCall) -> str:
    marks = [
        f"edited from {report.arguments(call.original_args)}" if call.edited else "",
        f"repeats call {call.repeats}" if call.repeats else "",
        "uses a made-up result" if call.uses_stand_in else "",
    ]
    return "".join(f" ({mark})" for mark in marks if mark)
