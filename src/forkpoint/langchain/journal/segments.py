"""A `Journal` over a checkpointer, for the length of one script. `records` explains the layout."""

import itertools
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import NamedTuple, Self

from forkpoint import journal, values
from forkpoint.errors import BusyError, StoreError, UsageError
from forkpoint.journal import Calls, End, Entry, Results, Script
from forkpoint.langchain.journal.records import Records, copy_proof, damaged, newer
from forkpoint.store.base import Journal, Snapshot
from forkpoint.store.leases import Lease

_FEW_ROWS, _MANY_ROWS = 16, 64
"""In a record. A new one costs two more writes, but some savers copy all its rows to add one."""
_SMALL_ENTRY_CHARS = 2000
_BATCH_CHARS = 100_000
_HEAD_VERSION = 1
_NOTE = re.compile(r"(\d{1,9}):(\d{1,15})", re.ASCII)
_HEAD = re.compile(r"1:([\w.-]+):(\d{1,15}):(?:([\w.-]+):(\d{1,15}))?", re.ASCII)


class Place(NamedTuple):
    segment: str
    position: int


class Head(NamedTuple):
    """A state of the interpreter."""

    place: Place
    snapshot: Place | None
    """The latest one. Each names the one before."""

    def __str__(self) -> str:
        snapshot = "{}:{}".format(*self.snapshot) if self.snapshot else ""
        return f"{_HEAD_VERSION}:{self.place.segment}:{self.place.position}:{snapshot}"

    @classmethod
    def parse(cls, text: object) -> Self:
        if match := _HEAD.fullmatch(str(text)):
            return cls(Place(match[1], int(match[2])), Place(match[3], int(match[4])) if match[3] else None)
        if (match := re.match(r"(\d{1,5}):", str(text), re.ASCII)) and int(match[1]) > _HEAD_VERSION:
            raise newer(int(match[1]), _HEAD_VERSION)
        raise damaged("the checkpoint's pointer to it cannot be read")


class Origin(NamedTuple):
    """In the first row of a segment."""

    thread: str
    parent: Place | None
    before_script: Place | None
    """The same as `parent`, unless the segment takes over a script that had begun."""


class _Margin(NamedTuple):
    """What a row holds besides each of its entries."""

    writer: str
    """Makes rows differ even when two writers have the same entry to add."""
    snapshot: Place | None
    effects: list[str]
    """What the calls that finish in this entry wrote to the graph's state."""
    origin: Origin | None
    rows: int = _FEW_ROWS
    """In a record's first entry: how many rows the record takes."""


class _Slot(NamedTuple):
    """The place of a row in a segment."""

    record: int = 0
    row: int = 0
    rows: int = _FEW_ROWS

    def following(self) -> "_Slot":
        is_last = self.row + 1 >= self.rows
        return _Slot(self.record + 1) if is_last else _Slot(self.record, self.row + 1, self.rows)


class _Row(NamedTuple):
    """An entry as it is in its row, which may have others too."""

    margin: _Margin
    entry: Entry
    slot: _Slot


class _Link(NamedTuple):
    """What a snapshot's record holds besides the blob."""

    base: int | None
    previous: Place | None


class SegmentJournal:
    """Its lease, from `ownership.owned`, has two jobs. It keeps other writers out, so rows need not be read
    back. And its note says how far the journal has come, which shows up rows that have gone missing since.
    """

    def __init__(
        self, records: Records, task: str, writer: str, max_snapshot_bytes: int, lease: Lease | None = None
    ) -> None:
        self.lease = lease
        self._noted = _reached(lease)
        """The generation and position that the lease vouched for when it was taken."""
        self._vouched: int | None = None
        """The record that the stored lease is known to vouch for."""
        self.can_defer = lease is not None
        self._slot = _Slot()
        """Of the next write."""
        self._deferred: list[str] = []
        """The texts of the latest entries, if they are not stored yet."""
        self._deferred_chars = 0
        self._margin: tuple[_Margin | None, str] = None, ""
        """The latest and its text, since most are alike."""
        self._contested = lease is None or lease.previous is not None
        """Whether the next row's place may be taken, as by a last write of an owner that had stalled."""
        self._records, self._task, self._writer = records, task, writer
        self._max_snapshot_bytes = max_snapshot_bytes
        self._generation = 0
        self.origin = Origin(records.checkpointer.thread, None, None)
        self.snapshot: Place | None = None
        self._rows: list[_Row] = []
        """Of this script, from every generation that leads here."""
        self._staged: dict[int, str] = {}
        self.before_first_call: Callable[[], Awaitable[None]] | None = None

    @property
    def segment(self) -> str:
        return f"{self._task}.{self._generation}"

    @property
    def position(self) -> int:
        return _position(self.origin.before_script) + len(self._rows)

    @property
    def head(self) -> Head:
        return Head(Place(self.segment, self.position), self.snapshot)

    @property
    def entries(self) -> list[Entry]:
        """Of this script."""
        return [row.entry for row in self._rows]

    @property
    def last_writer(self) -> str:
        return self._rows[-1].margin.writer

    @property
    def effects(self) -> list[str]:
        return [effect for row in self._rows for effect in row.margin.effects]

    async def open(self, head: Head | None) -> None:
        """Finds what the script has written so far. If nothing, it will go on from `head`.

        Raises StoreError if it has written more than can be read.
        """
        start = head.place if head else None
        origin, generation = None, 0
        while first := await self._record(f"{self._task}.{generation}", 0, or_packed=False):
            origin, generation = _origin(first), generation + 1
        if self._noted and self._noted[0] >= generation:
            raise damaged(f"its part {self._task}.{self._noted[0]} is missing")
        # A script that began from another heap was copied here with its thread, and is the original's.
        if origin is None or origin.before_script != start:
            self._generation, self.snapshot = generation, head.snapshot if head else None
            self.origin = self.origin._replace(parent=start, before_script=start)
            return
        self._generation, self.origin = generation - 1, origin
        self._rows = await self._rows_until(self.segment, None, _position(start))
        self.snapshot = self._rows[-1].margin.snapshot
        self._slot = self._rows[-1].slot.following()
        if self._noted == (self._generation, self.position):
            self._vouched = self._rows[-1].slot.record
        if self._noted and self._noted > (self._generation, self.position):
            raise damaged(
                f"its part {self.segment} is cut short, at entry {self.position} of at least {self._noted[1]}"
            )

    async def open_segment(self, generation: int) -> None:
        """Only for reading: one generation of the script, wherever it began."""
        self._generation = generation
        if not (first := await self._record(self.segment, 0)):
            raise damaged(f"its part {self.segment} is missing")
        self.origin = _origin(first)
        self._rows = await self._rows_until(self.segment, None, _position(self.origin.before_script))

    def branch(self, position: int) -> None:
        """Leaves the script's record at a position. The next entry, a `Fork`, begins a new generation."""
        del self._rows[position - _position(self.origin.before_script) :]
        self.snapshot = self._rows[-1].margin.snapshot
        thread = self._records.checkpointer.thread
        self.origin = self.origin._replace(thread=thread, parent=Place(self.segment, position))
        self._generation, self._slot, self._vouched = self._generation + 1, _Slot(), None

    def take_over(self, other: Self, position: int) -> None:
        """Goes on with another task's script from a position. The next entry, our first, is a `Fork`."""
        self._rows = other._rows[: position - _position(self.origin.before_script)]
        self.snapshot = self._rows[-1].margin.snapshot
        self.origin = self.origin._replace(parent=Place(other.segment, position))

    def stage(self, call: int, effect: str) -> None:
        """Has an effect stored in the same write as its call's result."""
        self._staged[call] = effect

    def release(self) -> None:
        """Frees the entries. What is left only serves to tell the next journal where this one stood."""
        self._rows, self.before_first_call = [], None

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        start = self.origin.before_script
        rows = self._rows[max(after - _position(start), 0) :]
        if start and after < start.position:
            rows = await self._rows_until(start.segment, start.position, after) + rows
        return [row.entry for row in rows[: None if upto is None else max(upto - after, 0)]]

    async def append(self, position: int, entry: Entry) -> None:
        row, text = await self._prepare(position, entry)
        await self._write([*self._deferred, text], position, has_calls=isinstance(entry, Calls))
        self._rows.append(row)

    async def defer(self, position: int, entry: Entry) -> None:
        row, text = await self._prepare(position, entry)
        self._rows.append(row)
        self._deferred.append(text)
        self._deferred_chars += len(text)
        if self._deferred_chars > _BATCH_CHARS:
            await self._write(self._deferred, position)

    async def flush(self) -> None:
        if self._deferred:
            if self.lease:
                await self.lease.confirm()
            await self._write(self._deferred, self.position)

    async def _prepare(self, position: int, entry: Entry) -> tuple[_Row, str]:
        """Raises BusyError if the lease was lost."""
        assert position == self.position + 1, "entries are added in order"
        if self.before_first_call and isinstance(entry, Calls):
            await self.before_first_call()
            self.before_first_call = None
        finished = entry.outcomes if self._staged and isinstance(entry, Results) else []
        effects = [self._staged.pop(each.id) for each in finished if each.id in self._staged]
        text, slot, origin = journal.dump(entry), self._slot, None
        if slot.row == 0 and not self._deferred:
            if slot.record == 0:
                origin = self.origin
            elif self.lease and len(text) < _SMALL_ENTRY_CHARS:  # with no lease, each write reads its record
                slot = self._slot = slot._replace(rows=_MANY_ROWS)
        margin = _Margin(self._writer, self.snapshot, effects, origin, slot.rows)
        if margin != self._margin[0]:
            self._margin = margin, values.dump_json(margin)
        if self.lease:
            await self.lease.confirm()
        return _Row(margin, entry, slot), f"{self._margin[1]}\n{text}"

    async def _write(self, texts: list[str], position: int, *, has_calls: bool = True) -> None:
        """Stores the entries up to a position as one row.

        Raises BusyError if the lease was lost meanwhile, so that no call starts on the strength of this row.
        """
        thread, (record, row, _) = self._records.checkpointer.thread, self._slot
        payload = copy_proof("\n".join(texts), thread).encode()
        contested, self._contested = self._contested, True  # a write that raises may have been stored
        if not await self._records.append(f"{self.segment}:{record}", row, payload, contested=contested):
            raise BusyError(
                f"Another writer is running this script in thread {thread!r}, "
                "so this one has stopped. Run a thread in one place at a time."
            )
        if lease := self.lease:
            await lease.confirm()
            lease.note = f"{self._generation}:{position}"
            # Stubs go with their record, so the lease has to vouch for each record that tells of a call.
            if self._vouched != record and (record > 0 or has_calls or len(texts) > 1):
                await lease.renew()
                self._vouched = record
        self._contested = lease is None
        self._slot, self._deferred, self._deferred_chars = self._slot.following(), [], 0

    async def writer_at(self, place: Place) -> str:
        """Who wrote an entry. Copies of a checkpointer can hold different entries at one place."""
        return (await self._rows_until(place.segment, place.position, place.position - 1))[-1].margin.writer

    async def find(self, script_id: str) -> tuple[Script, End] | None:
        match [row.entry for row in self._rows if isinstance(row.entry, Script | End)]:
            case [Script() as script, End() as end] if script.id == script_id:
                return script, end
        return None

    def own(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def snapshots(self, upto: int | None) -> list[Snapshot]:
        chain: list[Snapshot] = []
        place = self.snapshot
        while place:
            try:
                [payload] = await self._records.read("{}:s{}".format(*place))
                text, _, blob = payload.partition(b"\n")
                link: _Link = journal.parse(_Link, json.loads(text))
            except (StoreError, ValueError):
                break  # the journal rebuilds it
            if place.position == chain[-1].base if chain else upto is None or place.position <= upto:
                chain.append(Snapshot(place.position, link.base, blob))
                if link.base is None:
                    return chain[::-1]
            place = link.previous if _position(link.previous) < place.position else None
        return []

    async def save_snapshot(self, snapshot: Snapshot) -> bool:
        if len(snapshot.blob) > self._max_snapshot_bytes or (snapshot.base and self.snapshot is None):
            return False
        place = Place(self.segment, snapshot.position)
        payload = values.dump_json(_Link(snapshot.base, self.snapshot)).encode() + b"\n" + snapshot.blob
        try:
            if place == self.snapshot or not await self._records.write("{}:s{}".format(*place), payload):
                return False
        except Exception:  # such as a checkpointer's own limit on size
            return False
        self.snapshot = place
        return True

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> Journal:
        raise UsageError("An agent's interpreter is forked with its thread. Use fork_agent.")

    async def _rows_until(self, segment: str, last: int | None, after: int) -> list[_Row]:
        """The rows after a position, up to `last` or the segment's end, through as many parents as needed."""
        parts = []
        seen = {segment}
        while True:
            rows = await self._record(segment, 0)
            if not rows:
                raise damaged(f"its part {segment} is missing")
            parent = _origin(rows).parent
            start = _position(parent)
            while (slot := rows[-1].slot.following()).row == 0 and (last is None or start + len(rows) < last):
                if not (more := await self._record(segment, slot.record, len(rows))):
                    break
                rows += more
            if last is not None and start + len(rows) < last:
                raise damaged(f"its part {segment} is cut short")
            parts.append(rows[max(after - start, 0) : None if last is None else max(last - start, 0)])
            if parent is None or after >= start:
                return [row for part in reversed(parts) for row in part]
            if parent.segment in seen:
                raise damaged(f"its part {segment} follows itself")
            segment, last = parent.segment, start if last is None else min(start, last)
            seen.add(segment)

    async def _record(
        self, segment: str, number: int, after: int = 0, *, or_packed: bool = True
    ) -> list[_Row]:
        """`after` is how many entries of the segment come before it."""
        rows: list[_Row] = []
        for index, payload in enumerate(await self._records.read(f"{segment}:{number}", or_packed=or_packed)):
            lines = payload.split(b"\n")
            for text, entry in itertools.zip_longest(lines[::2], lines[1::2], fillvalue=b""):
                try:
                    margin = journal.parse(_Margin, json.loads(text))
                except values.UNREADABLE:
                    raise damaged(f"a row of its part {segment} cannot be read") from None
                slot = _Slot(number, index, rows[0].slot.rows if rows else margin.rows)
                rows.append(_Row(margin, journal.load(entry, after + len(rows) + 1), slot))
        return rows


def first_record(task: str) -> str:
    """The name of the record that every script writes first."""
    return f"{task}.0:0"


def _reached(lease: Lease | None) -> tuple[int, int] | None:
    match = _NOTE.fullmatch(lease.note) if lease else None
    return (int(match[1]), int(match[2])) if match else None


def _origin(rows: Sequence[_Row]) -> Origin:
    if rows[0].margin.origin is None:
        raise damaged("one of its parts has lost its beginning")
    return rows[0].margin.origin


def _position(place: Place | None) -> int:
    return place.position if place else 0
