"""A checkpointer as a running task reaches it."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint, CheckpointMetadata, CheckpointTuple

from forkpoint.langchain.internals import server, shortcuts

_PLACE = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


class Checkpointer:
    """One thread of a checkpointer, through its async methods or, on a loop of our own, its sync ones."""

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        thread: str,
        *,
        sync: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """`settings` is the user's `configurable`. Some savers need a key of it, such as a tenant's id."""
        self.saver, self.thread, self.sync = saver, thread, sync
        self._settings = settings or {}
        server.mend_copy(saver, thread)

    def through(self, saver: BaseCheckpointSaver[Any], *, sync: bool) -> "Checkpointer":
        """The same thread, reached through another connection."""
        return Checkpointer(saver, self.thread, sync=sync, settings=self._settings)

    async def get(self, namespace: str, id: str | None) -> CheckpointTuple | None:
        """With no id, the namespace's latest."""
        address = self._address(namespace, id)
        if self.sync:
            return self.saver.get_tuple(address)
        found: CheckpointTuple | None = await shortcuts.call(self.saver, "get_tuple", address)
        return found

    async def put(self, namespace: str, checkpoint: Checkpoint, metadata: CheckpointMetadata) -> None:
        if self.sync:
            self.saver.put(self._address(namespace, None), checkpoint, metadata, {})
        else:
            await shortcuts.call(self.saver, "put", self._address(namespace, None), checkpoint, metadata, {})

    async def write(self, namespace: str, id: str, task: str, channel: str, value: object) -> None:
        await self.write_all(namespace, id, task, [(channel, value)])

    async def write_all(self, namespace: str, id: str, task: str, writes: Sequence[tuple[str, Any]]) -> None:
        if self.sync:
            self.saver.put_writes(self._address(namespace, id), writes, task)
        else:
            await shortcuts.call(self.saver, "put_writes", self._address(namespace, id), writes, task)

    def _address(self, namespace: str, id: str | None) -> RunnableConfig:
        where = users_own(self._settings) | {"thread_id": self.thread, "checkpoint_ns": namespace}
        return {"configurable": where | {"checkpoint_id": id} if id else where}


def users_own(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a `configurable` holds besides a checkpoint's address and LangGraph's workings."""
    return {key: each for key, each in settings.items() if key[:2] != "__" and key not in _PLACE}
