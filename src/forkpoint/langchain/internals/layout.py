"""How LangGraph names tasks and interrupts, and lays out what a checkpoint holds."""

import uuid

from langgraph._internal import _constants as keys
from langgraph._internal._constants import (
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK_ID,
    INTERRUPT,
    NULL_TASK_ID,
    PULL,
    PUSH,
    RESUME,
    SNAPSHOT_BUMPS,
    TASKS,
)
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
from langgraph.pregel._algo import _xxhash_str, task_path_str
from langgraph.pregel._checkpoint import achannels_from_checkpoint
from langgraph.pregel._task_status import TaskStatus, read_task_statuses
from langgraph.types import _interrupt_id as interrupt_id

__all__ = [
    "CONFIG_KEY_DURABILITY",
    "CONFIG_KEY_SEND",
    "CONFIG_KEY_TASK_ID",
    "INTERRUPT",
    "NULL_TASK_ID",
    "PULL",
    "PUSH",
    "RESUME",
    "SNAPSHOT_BUMPS",
    "TASKS",
    "DeltaSnapshot",
    "TaskStatus",
    "TranscriptRef",
    "achannels_from_checkpoint",
    "interrupt_id",
    "read_task_statuses",
    "task_id",
    "task_path_str",
]


def task_id(stored: CheckpointTuple, node: str, *path: str) -> str:
    """Of a task in the step that follows a checkpoint."""
    seed, outer = uuid.UUID(stored.checkpoint["id"]).bytes, stored.config[keys.CONF].get("checkpoint_ns")
    step = str(stored.metadata["step"] + 1)
    return _xxhash_str(seed, f"{outer}{keys.NS_SEP}{node}" if outer else node, step, node, *path)
