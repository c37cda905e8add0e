"""`explore`: fork, run every branch, and collect the answers."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from forkpoint.checks import check_number
from forkpoint.driver.effects.staging import Effects
from forkpoint.driver.limits import Limits
from forkpoint.driver.plans import Plan
from forkpoint.driver.results import Result
from forkpoint.driver.run import FORK_TIMEOUT
from forkpoint.errors import ConflictError, StoreError, UsageError
from forkpoint.langchain.branching import fork, origins
from forkpoint.langchain.branching.branches import ByBranch
from forkpoint.langchain.branching.fork import Forks, Hints
from forkpoint.langchain.branching.meter import Meter
from forkpoint.langchain.branching.offers import offer_in
from forkpoint.langchain.branching.origins import Branch
from forkpoint.langchain.branching.record import claim_folder, write_record
from forkpoint.langchain.branching.runner import BranchResult, Budget, Runner, track_of, transcript
from forkpoint.langchain.branching.threads import Agent
from forkpoint.langchain.hints import notes
from forkpoint.langchain.journal.savers import thread_of, with_saver
from forkpoint.langchain.staging.phases import STAGE

# Each script has limits of its own, but a model can write script after script that branches.
_MAX_OFFERED = Limits().max_branches

_logger = logging.getLogger("forkpoint")


class Exploration(ByBranch[BranchResult]):
    """Each branch's name, and what came of it."""

    def __init__(self, forks: Forks, results: Mapping[str, BranchResult], context: Any) -> None:
        self._forks, self._results, self._context = forks, dict(results), context
        super().__init__(self._results)

    @property
    def pause_ms(self) -> float:
        """How long the fork held the parent's tool calls back."""
        return self._forks.pause_ms

    def __getitem__(self, name: str) -> BranchResult:
        return self._results[name]

    def __repr__(self) -> str:
        return f"<Exploration { ({name: result.status for name, result in self.items()})!r}>"

    def best(self, score: Callable[[BranchResult], Any]) -> BranchResult:
        """Of the branches that are done, the first with the highest score."""
        if done := [result for result in self.values() if result.status == "done"]:
            return max(done, key=score)
        endings = "; ".join(f"{name}: {each.error or each.status}" for name, each in list(self.items())[:5])
        raise ConflictError(f"No branch has an answer to choose ({endings}).")

    async def adopt(
        self, name: str, *, force: bool = False, approve: Plan | None = None, by: str | None = None
    ) -> BranchResult | None:
        """Makes a branch's present state the parent's, and carries out any plan. See `Forks.adopt`."""
        return await self._forks.adopt(name, force=force, approve=approve, by=by, context=self._context)

    async def drop(self, *names: str, revert: bool = False, by: str | None = None) -> dict[str, Result]:
        """Deletes the threads of these branches, or with no names of all. Their results stay here."""
        return await self._forks.drop(*names, revert=revert, by=by)


async def explore(
    agent: Agent,
    config: RunnableConfig,
    branches: Hints | None = None,
    *,
    input: Any = None,
    context: Any = None,
    concurrency: int = 8,
    max_steps: int | None = None,
    max_tokens: int | None = None,
    record: str | os.PathLike[str] | None = None,
    shared_files: bool = False,
    timeout: float = FORK_TIMEOUT,
    effects: Effects = "run",
) -> Exploration:
    """Forks a thread as `fork_agent` does, and runs each branch until it ends. One's failure is its own.

    Args:
        branches: Names and hints. By default, those that the thread's paused script offers with `branch()`.
        input: For each branch, as for `ainvoke`: a new message, or a `Command` that answers a pause.
        context: For each branch, as for `ainvoke`.
        concurrency: How many branches run at once.
        max_steps: Model calls for each branch, those of its sub-agents included.
        max_tokens: Input and output tokens for each branch.
        record: A folder for the transcripts, a summary and a timeline.
    """
    budget = Budget(max_steps=max_steps, max_tokens=max_tokens)
    explorer = Explorer(agent, budget=budget, concurrency=concurrency, context=context)
    try:
        found = await explorer.explore(
            config,
            branches,
            input=input,
            record=record,
            shared_files=shared_files,
            timeout=timeout,
            effects=effects,
        )
    except asyncio.CancelledError:
        if explorer.forks:  # nobody has their configs
            with contextlib.suppress(Exception):
                await asyncio.shield(explorer.forks.drop())
        raise
    if record is not None:
        try:
            explorer.write(found, record)
        except StoreError as error:  # the results have been paid for
            _logger.warning("%s", error)
    return found


class Explorer:
    """One exploration. The command line subclasses it to keep the branches as runs with names."""

    def __init__(
        self,
        agent: Agent,
        *,
        budget: Budget,
        concurrency: int,
        context: Any = None,
        on_message: Callable[[str, BaseMessage], object] | None = None,
    ) -> None:
        check_number("concurrency", concurrency, 1)
        self._agent, self._budget, self._context, self._on_message = agent, budget, context, on_message
        self._slots = asyncio.Semaphore(concurrency)
        self._hints: dict[str, str | None] = {}
        self._offered = 0
        self.forks: Forks | None = None

    async def make_branches(
        self, parent: fork.Parent, hints: Mapping[str, str | None], timeout: float
    ) -> Forks:
        return await fork.fork(parent, hints, fork.new_threads(parent.thread, hints), timeout)

    async def run_branch(
        self, runner: Runner, forks: Forks, name: str, input: Any, spent: Meter | None
    ) -> BranchResult:
        return await runner.run(name, forks[name], input, shared=forks._shared, spent=spent)

    def ended(self, result: BranchResult) -> None:
        """Called as each branch stops."""

    async def explore(
        self,
        config: RunnableConfig,
        branches: Hints | None,
        *,
        input: Any = None,
        record: str | os.PathLike[str] | None = None,
        shared_files: bool = False,
        timeout: float = FORK_TIMEOUT,
        effects: Effects = "run",
    ) -> Exploration:
        """`record` is only checked here, before anything is paid for."""
        thread = thread_of(config)
        self._agent, saver = await with_saver(self._agent, thread)
        state = await self._agent.aget_state(config)
        if branches is not None:
            self._hints = fork.check_branches(branches)
            if input is None and state.created_at and not state.tasks:
                raise ConflictError(
                    f"Thread {thread!r} has finished, so branches would only repeat its answer. Give them "
                    "a new message as `input`, or name an earlier checkpoint."
                )
            inputs = dict.fromkeys(self._hints, input)
        elif input is not None:
            raise UsageError("Name the branches that should get this input.")
        elif offer := offer_in(state.interrupts):
            inputs = offer
            self._hints = dict.fromkeys(offer, (await notes.read_note(saver, thread) or notes.Note()).hint)
        else:
            raise ConflictError(
                f"No script of thread {thread!r} is paused at a branch([...]). Name the branches."
            )
        parent = await fork.parent_of(
            self._agent, config, self._hints, shared_files=shared_files, effects=effects
        )
        if record is not None:
            claim_folder(record)

        runner = Runner(
            agent=self._agent,
            epoch=time.perf_counter(),
            budget=self._budget,
            context=self._context,
            on_message=self._on_message,
        )
        forks = self.forks = await self.make_branches(parent, dict(self._hints), timeout)
        results = {each.name: each for each in await self._run_all(runner, forks, inputs)}
        return Exploration(forks, results, self._context)

    def write(self, found: Exploration, folder: str | os.PathLike[str], note: str | None = None) -> None:
        tracks = {name: track_of(result, self._hints[name]) for name, result in found.items()}
        trunk = {"messages": transcript(found._forks._history), "status": "forked"}
        write_record(folder, parent=trunk, children=tracks, pause_ms=found.pause_ms, note=note)

    async def _run_all(
        self, runner: Runner, forks: Forks, inputs: Mapping[str, Any], origin: BranchResult | None = None
    ) -> list[BranchResult]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._run(runner, forks, *each, origin)) for each in inputs.items()]
        return [result for task in tasks for result in task.result()]

    async def _run(
        self, runner: Runner, forks: Forks, name: str, input: Any, origin: BranchResult | None
    ) -> list[BranchResult]:
        """The branch's result, then those of any branches that its scripts offered."""
        async with self._slots:
            result = await self.run_branch(runner, forks, name, input, origin._meter if origin else None)
        if result.state.get(STAGE) or forks._parent.stages:
            try:
                result = dataclasses.replace(result, plan=await forks.plan(name))
            except Exception as error:
                result = dataclasses.replace(result, status="error", error=result.error or error)
        self.ended(result)
        offer = offer_in(result.interrupts) if result.status == "paused" else None
        if not offer or self._offered + len(offer) > _MAX_OFFERED:
            return [result]
        inputs = {f"{name}/{label}": answer for label, answer in offer.items()}
        if not self._hints.keys().isdisjoint(inputs):
            return [result]
        self._offered += len(offer)
        try:
            await self._split(forks, name, list(inputs))
        except Exception as error:
            return [dataclasses.replace(result, status="error", error=error)]
        return [result, *await self._run_all(runner, forks, inputs, result)]

    async def _split(self, forks: Forks, name: str, children: list[str]) -> None:
        root, config = forks._parent, forks[name]
        branch = fork.Parent(root.agent, root.saver, config, thread_of(config), root.backends)
        note = await notes.read_note(root.saver, branch.thread) or notes.Note()
        hints = dict.fromkeys(children, note.hint)
        self._hints.update(hints)
        made, origin = await self.make_branches(branch, hints, FORK_TIMEOUT), forks._branches[name].origin
        threads = {child: each.thread for child, each in made._branches.items()}
        await origins.add(root.saver, origin, threads)
        forks._branches.update({child: Branch(thread, origin) for child, thread in threads.items()})
