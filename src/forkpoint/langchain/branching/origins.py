"""What a parent keeps about each of its forks, so that any process can find the branches and adopt one."""

import json
import uuid
from collections.abc import Mapping
from typing import NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from forkpoint import journal, values
from forkpoint.errors import StoreError
from forkpoint.langchain.branching import attempts
from forkpoint.langchain.journal.records import copy_proof, row_id
from forkpoint.langchain.journal.savers import Saver, address

_FORMAT = 1
_FORK, _MORE, _CLAIM, _HEIRS = "fork", "more", "claim", "heirs"


class Origin(NamedTuple):
    """One fork."""

    id: str
    """Of the note that `attempts` made for it. These rows are that note's."""
    parent: str
    cut: str
    """The id of the checkpoint that the branches started from."""
    head: str
    """The parent's newest checkpoint at the time."""
    finished: list[str]
    """The calls of that checkpoint's step that had ended."""
    time: int
    pause_ms: float


class Branch(NamedTuple):
    thread: str
    origin: Origin


async def keep(saver: Saver, origin: Origin, threads: Mapping[str, str]) -> None:
    await _write(saver, origin, row_id(2), _FORK, [_FORMAT, origin, threads])


async def add(saver: Saver, origin: Origin, threads: Mapping[str, str]) -> None:
    """Branches of its branches, which count as its own."""
    await _write(saver, origin, str(uuid.uuid4()), _MORE, threads)


async def bequeath(saver: Saver, origin: Origin, thread: str) -> None:
    """Before one of its branches is dropped: notes that one's branches, which hold the parent's data too."""
    if heirs := await descendants(saver, thread):
        await _write(saver, origin, str(uuid.uuid4()), _HEIRS, heirs)


async def descendants(saver: Saver, parent: str) -> list[str]:
    """The threads that only this one's notes lead to, whole or not. Some may have been dropped."""
    found = [branch.thread for _, branch in await branches(saver, parent)]
    for stored in await attempts.made(saver, parent):
        if any(_parsed(row, parent)[0].parent == parent for row in _rows(stored, _FORK)):
            found += [thread for row in _rows(stored, _HEIRS) for thread in json.loads(row)]
    return [*found, *await attempts.unfinished(saver, parent)]


async def claimed(saver: Saver, origin: Origin) -> list[str] | None:
    """The name and the thread of the staged branch whose plan counts."""
    stored = await saver.aget_tuple(address(origin.parent, attempts.NAMESPACE, origin.id))
    return next(map(json.loads, _rows(stored, _CLAIM)), None)


async def claim(saver: Saver, origin: Origin, name: str, thread: str) -> None:
    """Only the first claim is stored."""
    await _write(saver, origin, row_id(3), _CLAIM, [name, thread])


async def branches(saver: Saver, parent: str) -> list[tuple[str, Branch]]:
    """Oldest first, each with its name. Some may have been dropped."""
    found = []
    for stored in await attempts.made(saver, parent):
        for row in _rows(stored, _FORK):
            origin, threads = _parsed(row, parent)
            for more in _rows(stored, _MORE):
                threads |= json.loads(more)
            if origin.parent == parent:  # and not a thread that this one is a copy of
                found += [(name, Branch(thread, origin)) for name, thread in threads.items()]
    return sorted(found, key=lambda each: each[1].origin.time)


def _parsed(row: str, parent: str) -> tuple[Origin, dict[str, str]]:
    try:
        format, origin, threads = json.loads(row)
        if format == _FORMAT:
            return journal.parse(Origin, origin), journal.parse(dict[str, str], threads)
    except values.UNREADABLE:
        pass
    raise StoreError(f"The record of a fork of {parent!r} is damaged, or from a newer release of forkpoint.")


def _rows(stored: CheckpointTuple | None, channel: str) -> list[str]:
    return [row for _, each, row in (stored.pending_writes or () if stored else ()) if each == channel]


async def _write(saver: Saver, origin: Origin, row: str, channel: str, value: object) -> None:
    text = copy_proof(values.dump_json(value), origin.parent)
    await saver.aput_writes(address(origin.parent, attempts.NAMESPACE, origin.id), [(channel, text)], row)
