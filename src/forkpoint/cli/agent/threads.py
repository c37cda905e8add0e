"""Agents' threads: LangGraph's checkpoints, kept in the store's own file."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from forkpoint.cli.agent.build import build_agent, check_tools
from forkpoint.cli.agent.questions import pending_call
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.plans import Plan
from forkpoint.driver.record import Call
from forkpoint.driver.results import Result
from forkpoint.errors import ConflictError
from forkpoint.journal import Entry
from forkpoint.langchain.branching.fork import Forks, branches_of
from forkpoint.langchain.branching.planning import planned
from forkpoint.langchain.branching.reverting import revert_and_tell
from forkpoint.langchain.branching.threads import Agent
from forkpoint.langchain.journal.records import Checkpointer, Records
from forkpoint.langchain.journal.segments import Head, SegmentJournal
from forkpoint.langchain.record import thread_calls
from forkpoint.langchain.scripts import scope
from forkpoint.langchain.scripts.middleware import HEAD
from forkpoint.runs.agent_saver import open_saver
from forkpoint.runs.agents import Manner, Standing
from forkpoint.store.base import Store
from forkpoint.tools.toolbox import Toolbox


class Threads:
    """Implements `runs.agents.Threads`."""

    def __init__(self, agent: Agent, saver: BaseCheckpointSaver[Any]) -> None:
        self.agent, self.saver = agent.copy({"checkpointer": saver}), saver

    async def standing(self, thread: str) -> Standing:
        state = await self.agent.aget_state(config_of(thread))
        position = (await self._journal(thread)).position
        if state.interrupts:
            return Standing("paused", [pending_call(each) for each in state.interrupts], None, position)
        if messages := not state.next and state.values.get("messages"):
            # A note that tells the model of a revert may follow its answer.
            last = next((each for each in reversed(messages) if each.type != "human"), messages[-1])
            return Standing("done", (), last.text, position)
        return Standing("interrupted" if state.next else "new", (), None, position)

    async def entries(self, thread: str) -> list[Entry]:
        return await (await self._journal(thread)).read(0)

    async def calls(self, thread: str) -> Sequence[Call]:
        return await thread_calls(self.saver, thread)

    async def conversation(self, thread: str) -> list[dict[str, Any]]:
        state = await self.agent.aget_state(config_of(thread))
        return [
            {
                "role": message.type,
                "text": message.text,
                "calls": [{"tool": call["name"], "args": call["args"]} for call in calls],
            }
            for message in state.values.get("messages", ())
            for calls in [getattr(message, "tool_calls", ())]
        ]

    async def adopt(self, thread: str, branch: str) -> None:
        forks, name = await _among_branches(self.agent, thread, branch)
        await forks.adopt(name)

    async def plan(self, thread: str) -> Plan:
        return (await planned(self.agent, self.saver, thread)).plan

    async def commit(
        self, thread: str, branch: str, manner: Manner, toolbox: Toolbox, approve: Plan | None, by: str | None
    ) -> None:
        with self._acting(manner, toolbox) as agent:
            forks, name = await _among_branches(agent, thread, branch)
            await forks.adopt(name, approve=approve, by=by)

    async def revert(self, thread: str, manner: Manner, toolbox: Toolbox, decisions: Decisions) -> Result:
        with self._acting(manner, toolbox) as agent:
            return await revert_and_tell(agent, self.saver, thread, decisions)

    @contextlib.contextmanager
    def _acting(self, manner: Manner, toolbox: Toolbox) -> Iterator[Agent]:
        """The run's agent with its tools, for what calls no model."""
        check_tools(tools := [*toolbox.tools.values()])
        token = scope.labels.set(manner.labels)
        try:
            agent = build_agent(FakeListChatModel(responses=[]), tools, manner=manner)
            yield agent.copy({"checkpointer": self.saver})
        finally:
            scope.labels.reset(token)

    async def _journal(self, thread: str) -> SegmentJournal:
        """Only for reading. A script that has not ended is not in the state yet, but under its task's id."""
        state = await self.agent.aget_state(config_of(thread))
        head = Head.parse(text) if (text := state.values.get(HEAD)) else None
        records = Records(Checkpointer(self.saver, thread))
        for task in [each.id for each in state.tasks] or ["none"]:
            journal = SegmentJournal(records, task, "reader", 0)
            await journal.open(head)
            if journal.entries:
                break
        return journal


async def _among_branches(agent: Agent, thread: str, branch: str) -> tuple[Forks, str]:
    forks = await branches_of(agent, config_of(thread))
    name = next((name for name in forks if forks[name]["configurable"]["thread_id"] == branch), None)
    if name is None:
        raise ConflictError("This branch was made by a release that kept no record of where it began.")
    return forks, name


def config_of(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}}


@contextlib.asynccontextmanager
async def open_threads(store: Store, agent: Agent | None = None) -> AsyncIterator[Threads]:
    """Reading a thread takes a graph of the same shape, but neither its model nor its tools."""
    async with open_saver(store) as saver:
        yield Threads(agent or build_agent(FakeListChatModel(responses=[]), []), saver)
