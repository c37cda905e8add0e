"""The commands that show what a script would do, preview and plan, and how a plan is printed."""

import asyncio
from collections.abc import Awaitable, Callable

import click

from forkpoint.cli import options, report
from forkpoint.cli.backend import Settings, find_run, open_runs, tools_explained
from forkpoint.cli.terminal import reserved_stdout, say, write_json
from forkpoint.driver.plans import Plan
from forkpoint.runs import plans
from forkpoint.runs.agent_plans import AskedPlan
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
                return await make(await find_run(runs, name, settings, create=create))

    with reserved_stdout() as out:
        shown = asyncio.run(made())
        if as_json:
            write_json({"name": name, **plans.summed_json(shown)}, out)
        else:
            print("\n".join(report.plan_lines(shown)), file=out, flush=True)
    say_next_steps(name, shown, settings)


def say_next_steps(name: str, plan: Plan, settings: Settings) -> None:
    def line(command: str, *flags: str) -> str:
        return report.command_line(settings, command, name, flags=("--plan", plan.id, *flags))

    tools = report.and_tools(settings)
    if isinstance(plan, AskedPlan):
        say(f"To approve it:\n  {line('approve')}")
        return
    if plans.is_staged(plan):
        say(f"To commit {name}{tools}:\n  {line('commit')}")
        return
    say(f"To approve it{tools}:\n  {line('approve')}")
    if plan.calls:
        without_last = line("preview", "--reject", plan.calls[-1].id)
        say(f"To leave a call out and preview again{tools}:\n  {without_last}")
