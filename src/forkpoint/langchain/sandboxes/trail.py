"""What the checkpointer knows of a command: that it began, and how far it had come at each pause.

A command is a process, so a fork or a restart loses it. Its trail keeps it from being run a second time,
and keeps what its finished calls wrote to the graph's state. The marks are pending writes of the checkpoint
that holds the tool call, under ids of their own. So a fork copies them, and time travel leaves them behind.
"""

import itertools
import uuid
from typing import Any, NamedTuple

from forkpoint.errors import StoreError
from forkpoint.langchain.internals import GraphTask

_FORMAT = 1
_CHANNEL = "forkpoint:command"


class Mark(NamedTuple):
    output: str
    ran: dict[str, int]
    """How many calls had finished, by tool."""
    waiting: list[str]
    """The tools of the calls that awaited a decision."""
    effects: list[str]


class Trail:
    def __init__(self, task: GraphTask, checkpoints: dict[str, str]) -> None:
        """`checkpoints` is the task's `checkpoint_map`."""
        self._task = task
        self._graph = task.namespace.rpartition("|")[0]
        self._checkpoint = checkpoints[self._graph]
        self._count = 0

    async def read(self) -> Mark | None:
        """The latest mark, or None if the command has not begun. Call this before `add`."""
        checkpointer = self._task.checkpointer
        stored = await checkpointer.get(self._graph, self._checkpoint) if checkpointer else None
        writes = (stored.pending_writes if stored else None) or ()
        rows = {id: value for id, channel, value in writes if channel == _CHANNEL}
        self._count = next(number for number in itertools.count() if self._row_id(number) not in rows)
        return _parse(rows[self._row_id(self._count - 1)]) if self._count else None

    async def add(self, mark: Mark) -> None:
        if checkpointer := self._task.checkpointer:
            row = {"format": _FORMAT, **mark._asdict()}
            await checkpointer.write(self._graph, self._checkpoint, self._row_id(self._count), _CHANNEL, row)
            self._count += 1

    def _row_id(self, number: int) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self._task.id}/{number}"))


def _parse(row: Any) -> Mark:
    if not isinstance(row, dict) or row.get("format") != _FORMAT or not row.keys() >= set(Mark._fields):
        raise StoreError("The record of this command is damaged, or from a newer release of forkpoint.")
    return Mark(*(row[name] for name in Mark._fields))
