"""A thread's hint, kept in a namespace of its own in the user's checkpointer.

It is not graph state, because a running graph never reads its state again. Here any process can change
it at any time, and deleting the thread deletes it.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint

from forkpoint.errors import StoreError
from forkpoint.langchain.internals.checkpointer import users_own
from forkpoint.langchain.journal.savers import address

NAMESPACE = "forkpoint-branch"
_FORMAT = 1
_NOTE = "note"


@dataclass(frozen=True, kw_only=True)
class Note:
    hint: str | None = None


def place(thread: str, settings: Mapping[str, Any] | None = None) -> RunnableConfig:
    """`settings` is the user's `configurable`. Some savers need a key of it, such as a tenant's id."""
    return {"configurable": users_own(settings or {}) | address(thread, NAMESPACE)["configurable"]}


def note_in(stored: CheckpointTuple | None) -> Note | None:
    if stored is None:
        return None
    fields = stored.checkpoint["channel_values"].get(_NOTE)
    thread = stored.config["configurable"]["thread_id"]
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise StoreError(f"The hint of thread {thread!r} is damaged. Replace it with set_hint().")
    if fields["format"] > _FORMAT:
        raise StoreError(
            f"The hint of thread {thread!r} was stored by a newer forkpoint. Upgrade to read it."
        )
    return Note(hint=fields.get("hint"))


async def read_note(saver: BaseCheckpointSaver[Any], thread: str) -> Note | None:
    return note_in(await saver.aget_tuple(place(thread)))


async def write_note(saver: BaseCheckpointSaver[Any], thread: str, note: Note) -> None:
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = {_NOTE: {"format": _FORMAT, "hint": note.hint}}
    # Some checkpointers keep the first value of a version for ever, so each note needs a new one.
    checkpoint["channel_versions"] = {_NOTE: checkpoint["id"]}
    metadata: Any = {"source": "update", "step": -1, "parents": {}}
    await saver.aput(place(thread), checkpoint, metadata, checkpoint["channel_versions"])


def anchor_in(stored: CheckpointTuple, graph: str) -> str | None:
    """Where release 0.1.0 had put the hint: after the reply with this id, or "" if there was none."""
    wanted = str(uuid.uuid5(uuid.NAMESPACE_OID, graph))
    return next((value for task, _, value in stored.pending_writes or () if task == wanted), None)
