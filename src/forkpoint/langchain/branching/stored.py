"""Listing what a checkpointer holds, while a parent may be adding to it."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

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
