"""What an agent is made of: its checkpointer and its middleware."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel

from forkpoint.errors import UsageError
from forkpoint.langchain.branching import notes
from forkpoint.langchain.branching.threads import Agent, Saver


def thread_of(config: RunnableConfig) -> str:
    configurable = config.get("configurable") if isinstance(config, dict) else None
    if not isinstance(configurable, dict) or configurable.get("thread_id") in (None, ""):
        raise UsageError('The config names no thread. It looks like {"configurable": {"thread_id": "trip"}}.')
    return str(configurable["thread_id"])


async def saver_of(agent: Agent, thread: str) -> Saver:
    """The agent's checkpointer, with async methods even if it has only sync ones."""
    if not isinstance(agent, Pregel):
        raise UsageError(f"Expected an agent from create_agent or create_deep_agent, not {agent!r:.80}.")
    if not isinstance(agent.checkpointer, BaseCheckpointSaver):
        raise UsageError("Branching needs a checkpointer. Make the agent with checkpointer=InMemorySaver().")
    try:
        await agent.checkpointer.aget_tuple(notes.place(thread))
    except NotImplementedError:
        return _Threaded(agent.checkpointer)
    return agent.checkpointer


def middleware_of(agent: Agent) -> list[AgentMiddleware[Any, Any, Any]]:
    """Those that wrap model calls, also in subgraphs. Only the model node's closure holds them."""
    graphs: list[Any] = [agent, *(graph for _, graph in agent.get_subgraphs(recurse=True))]
    nodes = [graph.nodes["model"] for graph in graphs if "model" in getattr(graph, "nodes", ())]
    seen: set[int] = set()
    return [found for node in nodes for found in _enclosed(getattr(node.bound, "afunc", None), seen)]


def _enclosed(value: object, seen: set[int]) -> Iterator[AgentMiddleware[Any, Any, Any]]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, AgentMiddleware):
        yield value
    elif inspect.ismethod(value):
        yield from _enclosed(value.__self__, seen)
    elif inspect.isfunction(value):
        for cell in value.__closure__ or ():
            try:
                contents = cell.cell_contents
            except ValueError:  # a variable that was never assigned
                continue
            yield from _enclosed(contents, seen)


class _Threaded(BaseCheckpointSaver[Any]):
    def __init__(self, saver: Saver) -> None:
        super().__init__(serde=saver.serde)
        self._saver = saver

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self._saver.get_tuple, config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for stored in await asyncio.to_thread(lambda: list(self._saver.list(config, **options))):
            yield stored

    async def aput(self, *arguments: Any, **options: Any) -> RunnableConfig:
        return await asyncio.to_thread(self._saver.put, *arguments, **options)

    async def aput_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.to_thread(self._saver.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self._saver.delete_thread, thread_id)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return await asyncio.to_thread(self._saver.get_delta_channel_history, **options)
