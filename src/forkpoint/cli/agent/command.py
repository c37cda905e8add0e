"""`forkpoint agent`: its options, and the checks that need no store."""

import asyncio
import contextlib
from pathlib import Path

import click

from forkpoint.cli import options
from forkpoint.cli.agent.forks import parse_hints
from forkpoint.cli.agent.job import Job
from forkpoint.cli.agent.model import ModelChoice, model_options
from forkpoint.cli.agent.results import results_option
from forkpoint.cli.agent.threads import open_threads
from forkpoint.cli.backend import Settings
from forkpoint.cli.exits import Exit
from forkpoint.cli.loading import ToolSources
from forkpoint.cli.terminal import reserved_stdout, say, write_json
from forkpoint.driver import names
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.effects.staging import Effects
from forkpoint.driver.world import World
from forkpoint.errors import UsageError
from forkpoint.langchain.branching.runner import Budget
from forkpoint.langchain.hints import notes
from forkpoint.langchain.hints.middleware import check_hint
from forkpoint.runs.agents import AgentRuns
from forkpoint.store import open_store
from forkpoint.store.names import check_name
from forkpoint.values import well_formed

_COUNT = click.IntRange(1)


@click.command()
@click.argument("task", required=False)
@model_options
@options.tool_sources
@click.option("--name", help="The run to create or continue. By default a new one.")
@options.store
@options.language
@options.labels("Say whose run it is. An existing run must have it already.")
@click.option("--plans", is_flag=True, help="In a new run, ask once about all that a script would do.")
@click.option("--approve", multiple=True, metavar="ID", help="Let a call run.")
@click.option("--reject", multiple=True, metavar="ID", help="Make a call fail in the script.")
@click.option("--result", multiple=True, metavar="ID=JSON", help="Answer a call without running its tool.")
@click.option("--retry", multiple=True, metavar="ID", help="Run an uncertain call again.")
@options.by
@click.option(
    "--hint", metavar="TEXT", help="Steer the run from its next model call on. '' removes the hint."
)
@click.option("--fork", multiple=True, metavar="NAME=HINT", help="Run a branch with this hint. Repeatable.")
@click.option(
    "--after-step", type=click.IntRange(0), metavar="N", help="Fork after the run's Nth model call."
)
@click.option("--branches", is_flag=True, help="If a script calls branch([...]), run every branch.")
@options.effects
@click.option("--max-steps", type=_COUNT, default=100, show_default=True, metavar="N", help="Model calls.")
@click.option("--max-tokens", type=_COUNT, metavar="N", help="Input and output tokens.")
@results_option
@options.as_json
def command(
    task: str | None,
    choice: ModelChoice | None,
    sources: ToolSources,
    name: str | None,
    store: str,
    language: str | None,
    labels: dict[str, str],
    plans: bool,
    approve: tuple[str, ...],
    reject: tuple[str, ...],
    result: tuple[str, ...],
    retry: tuple[str, ...],
    by: str | None,
    hint: str | None,
    fork: tuple[str, ...],
    after_step: int | None,
    branches: bool,
    effects: Effects,
    max_steps: int,
    max_tokens: int | None,
    results: Path,
    as_json: bool,
) -> None:
    """Give TASK to an agent that reaches its tools by writing scripts, and print its answer.

    With a --name, the same command carries on after a crash, as does one with no TASK. Another TASK is the
    conversation's next turn. The budgets are for this command, and for each branch.

    With --name and --hint and no --model, it only sets the hint, also while another process runs the agent.
    """
    given = Decisions(
        approve=approve, reject=reject, retry=retry, results=options.json_by_id("--result", result), by=by
    )
    decisions = given if any(given.each()) else None
    note = None if hint is None else notes.Note(hint=check_hint(well_formed(hint), "--hint"))
    forks = parse_hints(map(well_formed, fork))
    if name is not None:
        check_name(name)
    if task is not None and not task.strip():
        raise UsageError("The TASK is empty. Say what the agent should do.")
    if task is None and name is None:
        raise UsageError("Give a TASK, or the --name of a run to carry on with.")
    if after_step is not None and not forks:
        raise UsageError("--after-step says where to --fork. Give at least one --fork NAME=HINT.")
    if effects == "stage" and not (forks or branches):
        raise UsageError("--effects stage goes with --fork or --branches. For one run's plan, use --plans.")
    if effects == "stage" and task and after_step:
        raise UsageError(
            "With a TASK, staged branches start from its beginning, so that none of its effects happens. "
            "To have its first steps run in earnest, give it with --max-steps, and then fork with no TASK."
        )
    if note and forks:
        raise UsageError("Give each branch its hint with --fork NAME=HINT, and set the run's --hint apart.")
    if choice is None:
        if task or decisions or forks or branches or language or labels or plans or not (name and note):
            raise UsageError("Give a --model, as in --model openai:gpt-5.")
        asyncio.run(_only_hint(store, name, note, as_json))
        return

    job = Job(
        name=name or names.new_name(World(), "agent"),
        named=name is not None,
        task=task and well_formed(task),
        choice=choice,
        store=store,
        settings=Settings(store=store, sources=sources, labels=labels),
        language=language,
        plans=plans,
        by=by,
        decisions=decisions,
        hint=note,
        forks=forks,
        after_step=after_step,
        branches=branches,
        effects=effects,
        budget=Budget(max_steps=max_steps, max_tokens=max_tokens),
        results=results,
        as_json=as_json,
    )
    with reserved_stdout() as out:
        try:
            status = asyncio.run(job.perform(out))
        except KeyboardInterrupt:
            again = [word for each in fork for word in ("--fork", each)] + ["--branches"] * branches
            again += ["--effects", "stage"] * (effects == "stage")
            again += [] if after_step is None else ["--after-step", str(after_step)]
            say(f"Interrupted. To carry on:\n  {job.command(job.name, *again, task=task if fork else None)}")
            status = Exit.INTERRUPTED
    raise click.exceptions.Exit(status)


async def _only_hint(store: str, name: str, note: notes.Note, as_json: bool) -> None:
    with contextlib.closing(await open_store(store, create=False)) as opened:
        run = await AgentRuns(opened).find(name)
        async with open_threads(opened) as threads:
            await notes.write_note(threads.saver, run.thread, note)
    if as_json:
        write_json({"name": name, "hint": note.hint})
