"""An interpreter's journal as it travels between workflows, and to a client."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import zstandard

from forkpoint import journal
from forkpoint.driver import checkpoints, scripts
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.replica import Replica, heap_before
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, UsageError
from forkpoint.journal import Entry
from forkpoint.languages.protocol import DamagedSnapshot
from forkpoint.store.base import Journal, Snapshot
from forkpoint.store.memory import MemoryJournal
from forkpoint.temporal.wire.state import State

KIND = "interpreter"

# The next workflow reads a record within one task. These decide what a history holds, as TASK_FUEL does.
_MOST_ENTRIES, _MOST_CHARS = 10_000, 8 * 2**20


class CarriedJournal(MemoryJournal):
    """Has a ledger of its own, because a query cannot wait until the driver is free.

    Its entries may begin before its last snapshot. Those are the *record*, which a repair, a commit or a
    revert reads. They are not replayed.
    """

    def __init__(self, state: State) -> None:
        listed = zip(state.fields.get("base", []), state.blobs, strict=False)
        self.base = [Snapshot(position, base, blob) for (position, base), blob in listed]
        super().__init__(self.base)
        self.start = self._inherited = state.fields.get("start", self.start)
        try:
            self.ledger = checkpoints.ledger_of(self.base[-1]) if self.base else Ledger()
        except DamagedSnapshot:
            raise UsageError("The interpreter's heap in `state` is damaged.") from None
        self.extend(entries_in(state))
        self.brought = len(self._entries)

    @property
    def last(self) -> int:
        """The position of its last entry."""
        return self.start + len(self._entries)

    def extend(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.add(self.last + 1, entry)

    def since(self, position: int) -> list[Entry]:
        return self._entries[position - self.start :]

    def ended(self) -> list[str]:
        """The ids of the scripts that are known to have ended."""
        return [*self._ends, *([self.ledger.last_end.id] if self.ledger.last_end else [])]

    def add(self, position: int, entry: Entry) -> None:
        super().add(position, entry)
        if position > self.ledger.position:
            self.ledger.apply(entry)


def pack(base: Sequence[Snapshot], lines: Sequence[str], **fields: Any) -> State:
    """A base, and the texts of the entries after it, or after the field `start`."""
    blobs = [*(each.blob for each in base), zstandard.compress("\n".join(lines).encode())]
    return State(kind=KIND, fields={"base": [each[:2] for each in base], **fields}, blobs=blobs)


def entries_in(state: State) -> list[Entry]:
    lines = zstandard.decompress(state.blobs[-1]).splitlines() if state.blobs else []
    return [journal.load(line, index) for index, line in enumerate(lines, 1)]


async def pack_whole(store: Journal) -> State:
    assert isinstance(store, MemoryJournal)
    lines = [journal.dump(entry) for entry in await store.read(store.start)]
    first, upto = store._lineage(None)[-1]
    base = first.base if isinstance(first, CarriedJournal) else await store.snapshots(store.start)
    return pack([each for each in base if upto is None or each.position <= upto], lines, start=store.start)


async def pack_heap(replica: Replica, *, with_record: bool) -> State:
    """The heap in place of the entries that led to it. The caller keeps the run quiet.

    The record that an unfinished repair, commit or revert is reading goes along even without `with_record`.
    """
    store, ledger = replica.journal, replica.ledger
    assert isinstance(store, MemoryJournal)
    needed = [span.after for span in ledger.to_commit]
    if ledger.script and ledger.script.redo and ledger.script.redo.record:
        needed.append(ledger.script_position - 1)
    wanted = [*needed, ledger.staged_from] if ledger.stage else [*needed]
    if ledger.latest:
        wanted += [ledger.latest.heap or 0, *(span.after for span in ledger.latest.record)]

    start, record = await _record(store, ledger, wanted if with_record else needed)
    lines = _lines(record) if with_record else None
    if lines is None:
        start, record = await _record(store, ledger, needed)
        lines = [journal.dump(entry) for entry in record]
    try:
        return pack(await replica.export(start), lines, start=start)
    except ConflictError:  # an event has been recorded but not yet fed
        return await pack_whole(store)


async def _record(store: MemoryJournal, ledger: Ledger, positions: list[int]) -> tuple[int, list[Entry]]:
    """The entries from the first of these positions that the journal has, and all that they go back to."""
    start, record = ledger.position, list[Entry]()
    while (first := min((at for at in positions if at >= store.start), default=start)) < start:
        record[:0] = more = await store.read(first, start)
        start, positions = first, [heap for entry in more if (heap := heap_before(entry)) is not None]
        redone = (entry.redo for entry in more if isinstance(entry, journal.Script) and entry.redo)
        positions += [span.after for redo in redone for span in redo.record]
    return start, record


def _lines(record: list[Entry]) -> list[str] | None:
    """None if it is too long to carry."""
    if len(record) > _MOST_ENTRIES:
        return None
    lines, chars = [], 0
    for entry in record:
        lines.append(line := journal.dump(entry))
        if (chars := chars + len(line)) > _MOST_CHARS:
            return None
    return lines


async def as_branch(state: State, world: World, parent: str, *, stage: bool = False) -> State:
    """The same interpreter, with idempotency keys and a random stream of its own from here on."""
    carried = CarriedJournal(state)
    if carried.ledger.position:
        carried.extend([scripts.forking(carried.ledger, world, parent, stage=stage)])
    return await pack_whole(carried)


def has_results(store: Journal) -> bool:
    """Whether a call has ended, or a timer has fired, since the journal came to this workflow."""
    return any(isinstance(entry, journal.Results) for entry in _added(store))


def has_grown(store: Journal) -> bool:
    return any(True for _ in _added(store))


def _added(store: Journal) -> Iterator[Entry]:
    assert isinstance(store, MemoryJournal)
    return itertools.islice(store._entries, store.brought if isinstance(store, CarriedJournal) else 0, None)
