"""What a host supplies so that a run's entries have somewhere to go."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from forkpoint.journal import End, Entry, Script


class Snapshot(NamedTuple):
    position: int
    base: int | None
    """The position of the snapshot that this one holds changes to."""
    blob: bytes


class Journal(Protocol):
    """One run's entries, including those that it inherited. The first position is 1."""

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        """The entries from position `after + 1`, without gaps."""

    async def append(self, position: int, entry: Entry) -> None:
        """Returns once the entry is durable. Raises BusyError if the position is taken."""

    async def find(self, script_id: str) -> tuple[Script, End] | None:
        """A script that has ended."""

    def lock(self) -> AbstractContextManager[object]:
        """Held while entries are written. Raises BusyError at once if another writer has it."""

    async def snapshots(self, upto: int | None) -> list[Snapshot]:
        """The latest snapshot at or before `upto`, after those that it builds on. See `chain`."""

    async def save_snapshot(self, snapshot: Snapshot) -> bool:
        """False if it was not kept, or its base is gone. That only costs time, so this does not raise."""

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> "Journal":
        """All or nothing: a journal with this one's entries up to `at`, and then `entries`."""


def chain(bases: dict[int, int | None], upto: int | None) -> list[int]:
    """Given each snapshot's base, the positions of the latest unbroken chain, oldest first."""
    for last in sorted(bases, reverse=True):
        if upto is not None and last > upto:
            continue
        found = [last]
        while (base := bases[found[-1]]) is not None and base in bases and base < found[-1]:
            found.append(base)
        if base is None:
            return found[::-1]
    return []
