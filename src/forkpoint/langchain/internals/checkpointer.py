"""A checkpointer as a running task reaches it."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint, CheckpointMetadata, CheckpointTuple


class Checkpointer:
    """One thread of a checkpointer, through its async methods or, on a loop of our own, its sync ones."""

    def __init__(self, saver: BaseCheckpointSaver[Any], thread: str, *, sync: bool = False) -> None:
        self.saver, self.thread, self._sync = saver, thread, sync

    async def get(self, namespace: str, id: str) -> CheckpointTuple | None:
        address = self._address(namespace, id)
        return self.saver.get_tuple(address) if self._sync else await self.saver.aget_tuple(address)

    async def put(self, namespace: str, checkpoint: Checkpoint, metadata: CheckpointMetadata) -> None:
        address: RunnableConfig = {"configurable": {"thread_id": self.thread, "checkpoint_ns": namespace}}
        if self._sync:
            self.saver.put(address, checkpoint, metadata, {})
        else:
            await self.saver.aput(address, checkpoint, metadata, {})

    async def write(self, namespace: str, id: str, task: str, channel: str, value: object) -> None:
        if self._sync:
            self.saver.put_writes(self._address(namespace, id), [(channel, value)], task)
        else:
            await self.saver.aput_writes(self._address(namespace, id), [(channel, value)], task)

    def _address(self, namespace: str, id: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread, "checkpoint_ns": namespace, "checkpoint_id": id}}
