"""Forking an agent run from the shell. Each branch is a run of its own, named `PARENT.BRANCH`."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

from forkpoint.cli.agent.columns import Columns
from forkpoint.cli.agent.model import ModelChoice
from forkpoint.cli.agent.threads import Threads, config_of
from forkpoint.cli.agent.turns import carry_on
from forkpoint.driver import names
from forkpoint.errors import ConflictError, UsageError
from forkpoint.langchain.branching import cut, fork, origins
from forkpoint.langchain.branching.exploration import Explorer
from forkpoint.langchain.branching.meter import Meter
from forkpoint.langchain.branching.runner import BranchResult, Budget, Runner
from forkpoint.runs.agents import AgentRun, AgentRuns, NewRun, new_thread

_BRANCHES_AT_ONCE = 8


def parse_hints(options: Iterable[str]) -> dict[str, str | None]:
    parts = [option.partition("=") for option in options]
    if not parts:
        return {}
    if not all(name and equals for name, equals, _ in parts):
        raise UsageError('--fork takes NAME=HINT, as in --fork cheap="Keep the cost down".')
    fork.check_branches([name for name, _, _ in parts])
    return fork.check_branches({name: hint for name, _, hint in parts})


class NamedBranches(Explorer):
    """Forking again at the same place with the same hints, as after a crash, finds the same branches."""

    def __init__(
        self,
        threads: Threads,
        runs: AgentRuns,
        root: AgentRun,
        budget: Budget,
        columns: Columns,
        choice: ModelChoice,
        owning: contextlib.AsyncExitStack,
    ) -> None:
        """This process owns each branch until `owning` is closed."""
        super().__init__(threads.agent, budget=budget, concurrency=_BRANCHES_AT_ONCE, on_message=columns.add)
        self._runs, self._root, self._columns, self._choice = runs, root, columns, choice
        self._threads, self._owning = threads, owning
        self._by_thread = {root.thread: root}

    def run_name(self, branch: str) -> str:
        return names.branch_name(self._root.name, branch)

    def explained(self, result: BranchResult) -> BranchResult:
        return dataclasses.replace(result, error=result.error and self._choice.explain(result.error))

    def ended(self, result: BranchResult) -> None:
        self._columns.finish(result.name, self.explained(result))

    async def run_branch(
        self, runner: Runner, forks: fork.Forks, name: str, input: Any, spent: Meter | None
    ) -> BranchResult:
        run = self._by_thread[forks[name]["configurable"]["thread_id"]]
        return await carry_on(
            run, self._threads, runner, name, forks[name], input, shared=forks._shared, spent=spent
        )

    async def make_branches(
        self, parent: fork.Parent, hints: Mapping[str, str | None], timeout: float
    ) -> fork.Forks:
        place = await cut.stored_at(
            parent.saver, parent.thread, parent.config["configurable"].get("checkpoint_id")
        )
        moment, how = [parent.thread, place.checkpoint["id"]], ["stage"] * parent.stages
        places = {name: json.dumps([*moment, hints[name], *how]) for name in hints}
        branches = {name: run for name in hints if (run := await self._runs.look_up(self.run_name(name)))}
        for name, run in branches.items():
            if run.origin != places[name]:
                raise ConflictError(
                    f"There is already a run named {run.name!r}, from another moment or with another hint "
                    "or --effects. Carry on with it by that --name, or call this branch something else."
                )

        pause_ms = 0.0
        if targets := {name: new_thread() for name in hints if name not in branches}:
            source = self._by_thread[parent.thread]
            await self._runs.loose_threads.note(dict.fromkeys(targets.values(), source))
            made = await fork.fork(parent, hints, targets, timeout)
            shared = len(made._history)
            new = [
                NewRun(self.run_name(name), targets[name], source, places[name], shared, staged=parent.stages)
                for name in targets
            ]
            if not await self._runs.add(*new):
                raise ConflictError(
                    "Another process has just made a run with the name of one of these branches."
                )
            await self._runs.loose_threads.keep(*targets.values())
            branches |= {name: await self._runs.find(self.run_name(name)) for name in targets}
            pause_ms = made.pause_ms
        for run in branches.values():
            self._by_thread[run.thread] = await self._owning.enter_async_context(run.own())
        first = next(iter(branches.values()))
        state = await parent.agent.aget_state(config_of(first.thread))
        history = state.values.get("messages", [])[: first.shared]
        known = {each.thread: each for _, each in await origins.branches(parent.saver, parent.thread)}
        # A fork by release 0.1.0 has left no record. This is all that running its branches needs.
        unrecorded = origins.Origin(place.checkpoint["id"], parent.thread, "", "", [], 0, 0.0)
        threads = {name: branches[name].thread for name in hints}
        found = {name: known.get(each) or origins.Branch(each, unrecorded) for name, each in threads.items()}
        return fork.Forks(parent, found, history, pause_ms)
