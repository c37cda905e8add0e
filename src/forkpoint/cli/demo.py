"""`forkpoint demo`: one agent, three steps, then four continuations side by side."""

import asyncio
import dataclasses
import itertools
import sys
import time
from pathlib import Path

import click
from langchain.agents import create_agent
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint.cli import demo_trip
from forkpoint.cli.agent.columns import Columns, step_lines
from forkpoint.cli.agent.model import ModelChoice, model_options
from forkpoint.cli.agent.results import dated_folder, results_option
from forkpoint.cli.exits import Exit
from forkpoint.cli.terminal import inert
from forkpoint.langchain.branching.cut import before_model_call
from forkpoint.langchain.branching.fork import fork_agent
from forkpoint.langchain.branching.record import claim_folder, write_record
from forkpoint.langchain.branching.runner import BranchResult, Budget, Runner, track_of, transcript
from forkpoint.langchain.hints.middleware import HintMiddleware

_SHARED_STEPS = 3
_BRANCH_STEPS = 12
_SCRIPTED = (
    "The model is scripted: it follows fixed rules and is not a language model. The agent, tools and "
    "fork are real. Give --model to use a real one."
)


@click.command()
@model_options
@results_option
def command(choice: ModelChoice | None, results: Path) -> None:
    """Plan a trip: run three steps, branch with three hints, and finish all four side by side.

    With no --model, a scripted one stands in, so that no key is needed.
    """
    raise click.exceptions.Exit(asyncio.run(_demo(choice, results)))


async def _demo(choice: ModelChoice | None, results: Path) -> Exit:
    # The scripted model is slowed down for a person who is watching.
    model = (
        choice.open() if choice else demo_trip.ScriptedPlanner(seconds_per_reply=0.4 * sys.stdout.isatty())
    )
    note = f"The model is {choice.name}." if choice else _SCRIPTED
    claim_folder(results)
    agent = create_agent(
        model,
        [demo_trip.weather, demo_trip.search],
        system_prompt=demo_trip.SYSTEM_PROMPT,
        middleware=[HintMiddleware()],
        checkpointer=InMemorySaver(),
    )
    config: RunnableConfig = {"configurable": {"thread_id": "trip"}}
    _show(f"{note}\n\nTask: {demo_trip.TASK}")

    runner = Runner(agent=agent, epoch=time.perf_counter(), budget=Budget(max_steps=_SHARED_STEPS))
    opening = await dataclasses.replace(runner, on_message=_show_step).run(
        "parent", config, {"messages": demo_trip.TASK}
    )
    if opening.error:
        raise choice.explain(opening.error) if choice else opening.error
    cut, steps = config, opening.usage.model_calls
    if opening.status == "done":
        cut, steps = await before_model_call(agent, config), steps - 1
        early = f"It answered after {steps} of {_SHARED_STEPS} steps, so the fork is just before that answer."
        _show(early)
        note = f"{note} {early}"
    forks = await fork_agent(agent, cut, demo_trip.HINTS)
    _show(f"\nForked after {steps} steps. The parent was paused for {forks.pause_ms:.1f} ms.")

    columns = Columns({"parent": None, **demo_trip.HINTS}, sys.stdout)
    runner = dataclasses.replace(runner, budget=Budget(max_steps=_BRANCH_STEPS), on_message=columns.add)

    async def finish(name: str, branch: RunnableConfig) -> BranchResult:
        ended = name == "parent" and opening.status == "done"
        result = opening if ended else await runner.run(name, branch, shared=forks._shared)
        if choice and result.error:
            result = dataclasses.replace(result, error=choice.explain(result.error))
        columns.finish(name, result)
        return result

    with columns.live():
        parent, *children = await asyncio.gather(
            *itertools.starmap(finish, {"parent": config, **forks}.items())
        )

    trunk = track_of(parent, None)
    trunk["messages"] = transcript(parent.state["messages"])
    if parent is not opening:
        trunk["steps"] = track_of(opening, None)["steps"] + trunk["steps"]
    tracks = {child.name: track_of(child, demo_trip.HINTS[child.name]) for child in children}
    with dated_folder(results) as folder:
        write_record(folder, parent=trunk, children=tracks, pause_ms=forks.pause_ms, note=note)
    _show(f"The record is in {folder}{'' if choice else ' (scripted model)'}.")
    return Exit.ERROR if any(result.error for result in (parent, *children)) else Exit.DONE


def _show(text: str) -> None:
    print(inert(text), flush=True)


def _show_step(_: str, message: BaseMessage) -> None:
    for line in step_lines(message):
        _show(line)
