"""Making a fork all or nothing, though a checkpointer has no transaction that spans threads.

A fork first notes in its parent which threads it will write. One row then settles whether it counts, and only
the first writer stores that: the fork itself, once every branch is whole, or a later fork that finds the note
stale and deletes those threads. So a wrong clock can fail a slow fork, but never delete a finished one.
"""

import datetime
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, empty_checkpoint

from forkpoint.errors import ConflictError
from forkpoint.langchain.journal.savers import Saver, address, listed

NAMESPACE = "forkpoint-forks"
_FORMAT = 1
_OPEN = "forkpoint_open_fork"
_STALE_AFTER = datetime.timedelta(minutes=10)
_VERDICT_TASK = str(uuid.UUID(int=1))


class Attempt:
    def __init__(self, saver: Saver, parent: str, targets: Sequence[str]) -> None:
        self._saver, self._parent, self.targets = saver, parent, list(targets)
        self._note = empty_checkpoint()
        # Below every real checkpoint, for those who list a thread without naming a namespace.
        self._note["id"] = f"00000000-0000-6000-8000-{uuid.uuid4().hex[:12]}"
        self.id, self.begun = self._note["id"], False

    async def begin(self) -> None:
        """Before the first write to any of the targets."""
        if not self.begun:
            self.begun = True
            await _put(self._saver, self._parent, self._note, {_OPEN: _FORMAT, "threads": self.targets})

    async def succeed(self) -> None:
        if not await _settle(self._saver, self._parent, self._note, "made"):
            raise ConflictError(
                f"Forking {self._parent!r} took so long that another fork gave it up for dead. Try again."
            )
        await self.close()

    async def close(self) -> None:
        await _put(self._saver, self._parent, self._note, {})


async def made(saver: Saver, parent: str) -> list[CheckpointTuple]:
    """The notes of the thread's forks that count."""
    notes = await listed(saver, address(parent, NAMESPACE))
    return [each for each in notes if _verdicts(each) == ["made"]]


async def unfinished(saver: Saver, parent: str) -> list[str]:
    """The threads of the forks that are being made, or were killed."""
    notes = await listed(saver, address(parent, NAMESPACE), **{_OPEN: _FORMAT})
    return [thread for each in notes for thread in dict[str, Any](each.metadata)["threads"]]


def _verdicts(stored: CheckpointTuple) -> list[str]:
    return [value for _, channel, value in stored.pending_writes or () if channel == "verdict"]


async def sweep(saver: Saver, parent: str, delete: Callable[[str], Awaitable[None]]) -> None:
    """Deletes what killed forks of this thread have left."""
    now = datetime.datetime.now(datetime.UTC)
    for stored in await listed(saver, address(parent, NAMESPACE), **{_OPEN: _FORMAT}):
        note, fields = stored.checkpoint, dict[str, Any](stored.metadata)
        if now - datetime.datetime.fromisoformat(note["ts"]) > _STALE_AFTER:
            for thread in fields["threads"] if await _settle(saver, parent, note, "abandoned") else ():
                await delete(thread)
            await _put(saver, parent, note, {})


async def _settle(saver: Saver, parent: str, note: Checkpoint, verdict: str) -> bool:
    """Whether this is the verdict that stands."""
    where = address(parent, NAMESPACE, note["id"])
    await saver.aput_writes(where, [("verdict", verdict)], _VERDICT_TASK)
    stored = await saver.aget_tuple(where)
    # There is none if the parent has been deleted, and then nobody can give the fork up.
    return stored is None or all(value == verdict for value in _verdicts(stored))


async def _put(saver: Saver, parent: str, note: Checkpoint, fields: dict[str, Any]) -> None:
    metadata: Any = {"source": "fork", "step": -1, "parents": {}, **fields}
    await saver.aput(address(parent, NAMESPACE), note, metadata, {})
