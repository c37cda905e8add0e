"""An agent's checkpointer, as it is reached from outside a running graph."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel

from forkpoint.errors import UsageError
from forkpoint.langchain.internals import server

Agent = Pregel[Any, Any, Any, Any]
Saver = BaseCheckpointSaver[Any]

_ATTEMPTS = 100


def address(thread: str, namespace: str = "", checkpoint: str | None = None) -> RunnableConfig:
    where = {"thread_id": thread, "checkpoint_ns": namespace}
    return {"configurable": {**where, "checkpoint_id": checkpoint} if checkpoint else where}


def namespace_of(stored: CheckpointTuple) -> str:
    return str(stored.config["configurable"].get("checkpoint_ns", ""))


async def listed(saver: Saver, where: RunnableConfig, **metadata: Any) -> list[CheckpointTuple]:
    attempts = 0
    while True:
        try:
            return [stored async for stored in saver.alist(where, filter=metadata or None)]
        except RuntimeError as error:
            # InMemorySaver has no lock, and a parent under `invoke` writes to it from another thread.
            attempts += 1
            if "during iteration" not in str(error) or attempts == _ATTEMPTS:
                raise


def thread_of(config: RunnableConfig) -> str:
    configurable = config.get("configurable") if isinstance(config, dict) else None
    if not isinstance(configurable, dict) or configurable.get("thread_id") in (None, ""):
        raise UsageError('The config names no thread. It looks like {"configurable": {"thread_id": "trip"}}.')
    return str(configurable["thread_id"])


async def with_saver(agent: Agent, thread: str) -> tuple[Agent, Saver]:
    """The agent as it can be run from here, and its checkpointer, with async methods even if it had none."""
    if not isinstance(agent, Pregel):
        raise UsageError(f"Expected an agent from create_agent or create_deep_agent, not {agent!r:.80}.")
    if agent.checkpointer is None and (supplied := await server.persistence()):
        agent = agent.copy(supplied)
    if not isinstance(saver := agent.checkpointer, BaseCheckpointSaver):
        raise UsageError("Branching needs a checkpointer. Make the agent with checkpointer=InMemorySaver().")
    server.mend_copy(saver, thread)
    try:
        await saver.aget_tuple(address(thread, "forkpoint-branch"))
    except NotImplementedError:
        agent = agent.copy({"checkpointer": (saver := _Threaded(saver))})
    return agent, saver


async def saver_of(agent: Agent, thread: str) -> Saver:
    return (await with_saver(agent, thread))[1]


def unwrapped(saver: Saver) -> Saver:
    """The user's own object."""
    return saver._saver if isinstance(saver, _Threaded) else saver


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
