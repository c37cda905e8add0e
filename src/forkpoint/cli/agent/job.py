"""One `forkpoint agent` command: take a run to its answer or its next pause, fork it if asked, and report."""

import contextlib
import dataclasses
import functools
import io
import sqlite3
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig

from forkpoint.cli import report
from forkpoint.cli.agent import questions
from forkpoint.cli.agent.build import build_agent, check_tools
from forkpoint.cli.agent.columns import Columns
from forkpoint.cli.agent.forks import NamedBranches
from forkpoint.cli.agent.log import Log
from forkpoint.cli.agent.model import ModelChoice
from forkpoint.cli.agent.results import dated_folder
from forkpoint.cli.agent.threads import Threads, config_of, open_threads
from forkpoint.cli.agent.turns import carry_on
from forkpoint.cli.backend import Settings
from forkpoint.cli.exits import Exit
from forkpoint.cli.terminal import inert, inert_line, say, write_json
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.effects.staging import Effects
from forkpoint.errors import ConflictError, ForkpointError, NotFoundError, UsageError
from forkpoint.langchain.branching import cut
from forkpoint.langchain.branching.offers import offer_in
from forkpoint.langchain.branching.record import claim_folder
from forkpoint.langchain.branching.reverting import is_notice
from forkpoint.langchain.branching.runner import BranchResult, Budget, Runner
from forkpoint.langchain.hints import notes
from forkpoint.langchain.scripts import scope
from forkpoint.langchain.staging.replies import is_opening
from forkpoint.languages import registry
from forkpoint.runs.agents import AgentRun, AgentRuns, Manner, NewRun, new_thread
from forkpoint.runs.plans import summed_json
from forkpoint.store import open_store
from forkpoint.store.names import require_labels


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    named: bool
    """False if the name was made up, and so has to be told."""
    task: str | None
    choice: ModelChoice
    store: str
    settings: Settings
    language: str | None
    plans: bool
    by: str | None
    decisions: Decisions | None
    hint: notes.Note | None
    forks: dict[str, str | None]
    after_step: int | None
    branches: bool
    effects: Effects
    budget: Budget
    results: Path
    as_json: bool

    def command(self, name: str, *options: str, task: str | None = None) -> str:
        """The line that carries on with a run."""
        flags = (*report.naming(name), *options, *self.choice.arguments())
        return report.command_line(self.settings, "agent", *filter(None, [task]), flags=flags)

    async def perform(self, out: TextIO) -> Exit:
        model = self.choice.open()
        async with contextlib.AsyncExitStack() as stack:
            tools = await stack.enter_async_context(self.settings.sources.open())
            check_tools(tools)
            store = await open_store(self.store, create=self.task is not None)
            stack.callback(store.close)
            manner = await self._manner(AgentRuns(store))
            scope.labels.set(manner.labels)
            agent = build_agent(model, tools, branching=self.branches, manner=manner)
            threads = await stack.enter_async_context(open_threads(store, agent))
            runs = AgentRuns(store, lambda: contextlib.nullcontext(threads))
            if self.task is not None:
                await runs.add(NewRun(self.name, new_thread(), manner=manner))  # unless it is there
            return await self._perform(threads, runs, out)

    async def _manner(self, runs: AgentRuns) -> Manner:
        if (run := await runs.look_up(self.name)) is None:
            return Manner(self.language or registry.DEFAULT, self.plans, self.settings.labels or None)
        require_labels(self.name, run.manner.labels or {}, self.settings.labels)
        if self.language not in (None, run.manner.language):
            raise UsageError(
                f"The run {self.name!r} is in {run.manner.language}, and a run keeps its language. "
                "Leave --language out, or choose another --name."
            )
        if self.plans and not run.manner.plans:
            raise UsageError(
                f"The run {self.name!r} began without --plans. Leave it out, or choose another --name."
            )
        return run.manner

    async def _perform(self, threads: Threads, runs: AgentRuns, out: TextIO) -> Exit:
        run = await runs.find(self.name)
        if self.forks or self.branches:
            claim_folder(self.results)
        if run.staged and (self.forks or self.branches):
            raise ConflictError(
                f"{run.name!r} is staged. Fork the run that it was forked from, or commit it."
            )
        only_forks = self.forks and self.task is None and not self.decisions
        if self.forks and self.task and self.effects == "stage" and not self.decisions:
            await self._set_task(threads, run)
            only_forks = True
        result = None if only_forks else await self._advance(threads, run)
        data: dict[str, Any] = _as_json(self.name, result) if result else {"name": self.name}
        endings = {self.name: result} if result else {}
        if result and result.answer is not None and not self.as_json:
            print(inert(result.answer), file=out, flush=True)
        if self.forks or (self.branches and result and offer_in(result.interrupts)):
            endings, folder = await self._explore(threads, runs, run, out)
            data |= {"branches": [_as_json(*each) for each in endings.items()], "record": str(folder)}
        if self.as_json:
            write_json(data, out)
        if self.effects == "stage" or run.staged:
            await self._say_staged(runs, [name for name, each in endings.items() if each.status == "done"])
        return max([self._conclude(*each) for each in endings.items()], default=Exit.DONE)

    async def _advance(self, threads: Threads, run: AgentRun) -> BranchResult:
        async with run.own():
            given = await self._input(threads, run)
            if self.decisions:
                # The thread may ask something that a crash kept out of the report.
                await run.report(await threads.standing(run.thread), keep=True)
                await run.decide(self.decisions)
            if self.hint:
                await notes.write_note(threads.saver, run.thread, self.hint)
            log = Log(None if self.named else f"This run is named {run.name}.")
            config: RunnableConfig = {**config_of(run.thread), "callbacks": [log]}
            runner = Runner(agent=threads.agent, epoch=time.perf_counter(), budget=self.budget)
            ask = functools.partial(questions.ask, by=self.by)
            result = await carry_on(run, threads, runner, run.name, config, given, ask=ask)
        if result.error:
            raise self.choice.explain(result.error)
        return result

    async def _set_task(self, threads: Threads, run: AgentRun) -> None:
        """Leaves the task to the branches. If the run did it as well, its effects would happen twice."""
        async with run.own():
            if given := await self._input(threads, run):
                await threads.agent.ainvoke(given, config_of(run.thread), interrupt_before=["model"])
                await run.report(await threads.standing(run.thread))

    async def _input(self, threads: Threads, run: AgentRun) -> Any:
        """A run knows its task by its text, so the same command carries on and repeats nothing."""
        state = await threads.agent.aget_state(config_of(run.thread))
        said = [each for each in state.values.get("messages", ()) if isinstance(each, HumanMessage)]
        asked = [each.text for each in said if not (is_opening(each) or is_notice(each))]
        if self.task is None and not asked and not state.next:
            raise NotFoundError(f"The run {run.name!r} has no task yet. Give it one.")
        if self.task is None or [self.task] == asked[-1:]:
            if not (state.next or self.forks or self.decisions):
                say(f"{run.name} has already finished. This is its recorded answer.")
            return None
        if "tools" in state.next:
            raise ConflictError(
                f"The run {run.name!r} is in the middle of another task. Carry on with it by giving no TASK, "
                "or choose another --name."
            )
        return {"messages": [HumanMessage(self.task)]}

    async def _explore(
        self, threads: Threads, runs: AgentRuns, run: AgentRun, out: TextIO
    ) -> tuple[dict[str, BranchResult], Path]:
        agent, place = threads.agent, config_of(run.thread)
        if self.after_step is not None:
            place = await cut.before_model_call(agent, place, self.after_step + 1)
        elif not (await agent.aget_state(place)).next:
            place = await cut.before_model_call(agent, place)
        columns = Columns(self.forks, io.StringIO() if self.as_json else out)
        async with contextlib.AsyncExitStack() as owning:
            explorer = NamedBranches(threads, runs, run, self.budget, columns, self.choice, owning)
            with dated_folder(self.results) as folder, columns.live():
                found = await explorer.explore(place, self.forks or None, effects=self.effects)
                explorer.write(found, folder, f"The model is {self.choice.name}.")
        names = {explorer.run_name(name): explorer.explained(each) for name, each in found.items()}
        say(inert_line(f"The branches are the runs {', '.join(names)}. The record is in {folder}."))
        parents = {name.rpartition("/")[0] for name in found}
        split = {
            explorer.run_name(name) for name in found if name in parents and offer_in(found[name].interrupts)
        }
        return {name: each for name, each in names.items() if name not in split}, folder

    async def _say_staged(self, runs: AgentRuns, names: list[str]) -> None:
        for name in names:
            if await (await runs.find(name)).is_staged():
                report.say_staged(name, self.settings)

    def _conclude(self, name: str, result: BranchResult) -> Exit:
        if result.error:
            expected = isinstance(result.error, ForkpointError | sqlite3.Error)
            say(inert_line(f"{name} failed: {result.error if expected else repr(result.error)}"))
        elif result.interrupts:
            questions.say_next_steps(name, result.interrupts, self.command)
        elif result.status != "done":
            say(f"{name} has reached its --max-steps or --max-tokens. To carry on:\n  {self.command(name)}")
        return {"done": Exit.DONE, "error": Exit.ERROR}.get(result.status, Exit.PAUSED)


def _as_json(name: str, result: BranchResult) -> dict[str, Any]:
    return {
        "name": name,
        "status": result.status,
        "answer": result.answer,
        "error": result.error and str(result.error),
        "pending": questions.as_json(result.interrupts),
        **({"plan": summed_json(result.plan)} if result.plan else {}),
        "usage": dataclasses.asdict(result.usage),
    }
