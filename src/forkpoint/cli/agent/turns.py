"""Runs an agent for its owner: acts on stored decisions, and keeps the run's report up to date."""

import dataclasses
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Interrupt

from forkpoint.cli.agent import questions
from forkpoint.cli.agent.threads import Threads
from forkpoint.langchain.branching.meter import Meter
from forkpoint.langchain.branching.runner import BranchResult, Runner
from forkpoint.runs.agents import AgentRun

Ask = Callable[[AgentRun], Awaitable[None]]
"""Gives a person the chance to store decisions."""


async def carry_on(
    run: AgentRun,
    threads: Threads,
    runner: Runner,
    name: str,
    config: RunnableConfig,
    given: Any,
    *,
    shared: Counter[str | None] | None = None,
    spent: Meter | None = None,
    ask: Ask | None = None,
) -> BranchResult:
    """As `Runner.run`, until the agent stops with no decision to act on."""

    async def announce(question: Interrupt) -> None:
        standing = await threads.standing(run.thread)
        await run.report(
            standing._replace(status="running", pending=[questions.pending_call(question)]), keep=True
        )

    runner = dataclasses.replace(runner, on_question=announce)
    waiting = (await threads.agent.aget_state(config)).interrupts
    await run.report((await threads.standing(run.thread))._replace(status="running", pending=()), keep=True)
    given = given or await _answers(run, waiting)
    while True:
        result = await runner.run(name, config, given, shared=shared, spent=spent)
        status = (
            result.status if result.status == "done" else "paused" if result.interrupts else "interrupted"
        )
        pending = [questions.pending_call(each) for each in result.interrupts]
        standing = (await threads.standing(run.thread))._replace(status=status, pending=pending)
        # Before looking for decisions, so that whoever is told "the agent is running" is sure to be heard.
        await run.report(standing, keep=status == "interrupted")
        if result.status != "paused":
            return result
        if not (given := await _answers(run, result.interrupts)) and ask:
            await ask(run)
            given = await _answers(run, result.interrupts)
        if not given:
            return result
        spent = result._meter


async def _answers(run: AgentRun, waiting: tuple[Interrupt, ...]) -> Command[Any] | None:
    asked = {questions.pending_call(each).id: each for each in waiting}
    taken = await run.take(asked)
    answers = {asked[id].id: questions.answer_to(asked[id], *decided) for id, decided in taken.items()}
    return Command(resume=answers) if answers else None
