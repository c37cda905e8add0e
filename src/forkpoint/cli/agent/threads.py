"""Agents' threads: LangGraph's checkpoints, kept in the store's own file."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from forkpoint.cli.agent.build import build_agent
from forkpoint.cli.agent.questions import pending_call
from forkpoint.driver.record import Call
from forkpoint.errors import ConflictError
from forkpoint.journal import Entry
from forkpoint.langchain.branching.fork import branches_of
from forkpoint.langchain.branching.threads import Agent
from forkpoint.langchain.journal.records import Checkpointer, Records
from forkpoint.langchain.journal.segments import Head, SegmentJournal
from forkpoint.langchain.record import thread_calls
from forkpoint.langchain.scripts.middleware import HEAD
from forkpoint.runs.agent_saver import open_saver
from forkpoint.runs.agents import Standing
from forkpoint.store.base import Store


class Threads:
    """Implements `runs.agents.Threads`."""

    def __init__(self, agent: Agent, saver: AsyncSqliteSaver) -> None:
        self.agent, self.saver = agent.copy({"checkpointer": saver}), saver

    async def standing(self, thread: str) -> Standing:
        state = await self.agent.aget_state(config_of(thread))
        position = (await self._journal(thread)).position
        if state.interrupts:
            return Standing("paused", [pending_call(each) for each in state.interrupts], None, position)
        if messages := not state.next and state.values.get("messages"):
            return Standing("done", (), messages[-1].text, position)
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
        forks = await branches_of(self.agent, config_of(thread))
        name = next((name for name in forks if forks[name]["configurable"]["thread_id"] == branch), None)
        if name is None:
            raise ConflictError("This branch was made by a release that kept no record of where it began.")
        await forks.adopt(name)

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


def config_of(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}}


@contextlib.asynccontextmanager
async def open_threads(store: Store, agent: Agent | None = None) -> AsyncIterator[Threads]:
    """Reading a thread takes a graph of the same shape, but neither its model nor its tools."""
    async with open_saver(store) as saver:
        yield Threads(agent or build_agent(FakeListChatModel(responses=[]), []), saver)
