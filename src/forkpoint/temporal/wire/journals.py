"""An interpreter's journal as it travels between workflows, and to a client."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import zstandard

from forkpoint import journal
from forkpoint.driver import checkpoints
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.replica import Replica
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, UsageError
from forkpoint.journal import Entry
from forkpoint.languages.protocol import DamagedSnapshot
from forkpoint.store.base import Journal, Snapshot
from forkpoint.store.memory import MemoryJournal
from forkpoint.temporal.wire.state import State

KIND = "interpreter"


class CarriedJournal(MemoryJournal):
    """Has a ledger of its own, because a query cannot wait until the driver is free."""

    def __init__(self, state: State) -> None:
        listed = zip(state.fields.get("base", []), state.blobs, strict=False)
        self.base = [Snapshot(position, base, blob) for (position, base), blob in listed]
        super().__init__(self.base)
        try:
            self.ledger = checkpoints.ledger_of(self.base[-1]) if self.base else Ledger()
        except DamagedSnapshot:
            raise UsageError("The interpreter's heap in `state` is damaged.") from None
        self.extend(entries_in(state))
        self.brought = len(self._entries)

    def extend(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.add(self.ledger.position + 1, entry)

    def since(self, position: int) -> list[Entry]:
        return self._entries[position - self.start :]

    def ended(self) -> list[str]:
        """The ids of the scripts that are known to have ended."""
        return [*self._ends, *([self.ledger.last_end.id] if self.ledger.last_end else [])]

    def add(self, position: int, entry: Entry) -> None:
        super().add(position, entry)
        self.ledger.apply(entry)


def pack(base: Sequence[Snapshot], lines: Sequence[str], **fields: Any) -> State:
    """A base, and the texts of the entries after it."""
    blobs = [*(each.blob for each in base), zstandard.compress("\n".join(lines).encode())]
    return State(kind=KIND, fields={"base": [each[:2] for each in base], **fields}, blobs=blobs)


def entries_in(state: State) -> list[Entry]:
    lines = zstandard.decompress(state.blobs[-1]).splitlines() if state.blobs else []
    return [journal.load(line, index) for index, line in enumerate(lines, 1)]


async def pack_whole(store: Journal) -> State:
    assert isinstance(store, MemoryJournal)
    lines = [journal.dump(entry) for entry in await store.read(store.start)]
    return pack(await store.snapshots(store.start), lines)


async def pack_heap(replica: Replica) -> State:
    """The heap in place of the entries that led to it. The caller keeps the run quiet."""
    try:
        return pack(await replica.export(), [])
    except ConflictError:  # an event has been recorded but not yet fed
        return await pack_whole(replica.journal)


async def as_branch(state: State, world: World) -> State:
    """The same interpreter, with idempotency keys and a random stream of its own from here on."""
    carried = CarriedJournal(state)
    if carried.ledger.position:
        carried.extend([journal.Fork(world.now(), world.token())])
    return await pack_whole(carried)


def has_results(store: Journal) -> bool:
    """Whether a call has ended, or a timer has fired, since the journal came to this workflow."""
    return any(isinstance(entry, journal.Results) for entry in _added(store))


def has_grown(store: Journal) -> bool:
    return any(True for _ in _added(store))


def _added(store: Journal) -> Iterator[Entry]:
    assert isinstance(store, MemoryJournal)
    return itertools.islice(store._entries, store.brought if isinstance(store, CarriedJournal) else 0, None)
