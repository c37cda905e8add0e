"""A journal that lives as long as its process. On Temporal, workflow history rebuilds it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from forkpoint.errors import BusyError, NotFoundError, StoreError
from forkpoint.journal import End, Entry, Script
from forkpoint.store.base import Inbox, Snapshot, chain


class MemoryJournal:
    def __init__(self, base: Sequence[Snapshot] = ()) -> None:
        """With a `base` from `Run.export`, the journal begins after it. A base is data, not a cache."""
        self.start = base[-1].position if base else 0
        """Entries up to this position exist only as the base."""
        self._snapshots = {snapshot.position: snapshot for snapshot in base}
        # Entries up to `_inherited` are the parent's.
        self._parent: MemoryJournal | None = None
        self._inherited = self.start
        self._entries: list[Entry] = []
        self._scripts: dict[str, int] = {}
        self._ends: dict[str, int] = {}

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        if upto is not None and after >= upto:
            return []
        if after < self.start:
            raise StoreError(
                f"This journal begins with a snapshot at position {self.start}, which is needed."
            )
        parts = []
        for owner, limit in self._lineage(upto):
            end = None if limit is None else max(limit - owner._inherited, 0)
            parts.append(owner._entries[max(after - owner._inherited, 0) : end])
            if after >= owner._inherited:
                break
        return [entry for part in reversed(parts) for entry in part]

    async def append(self, position: int, entry: Entry) -> None:
        self.add(position, entry)

    def add(self, position: int, entry: Entry) -> None:
        """`append`, for a caller that cannot await."""
        if position != self._inherited + len(self._entries) + 1:
            raise BusyError("Another writer has advanced this run.")
        self._entries.append(entry)
        if isinstance(entry, Script | End):
            (self._scripts if isinstance(entry, Script) else self._ends)[entry.id] = position

    async def find(self, script_id: str) -> tuple[Script, End] | None:
        found = [
            owner._entries[position - owner._inherited - 1]
            for owner, limit in self._lineage(None)
            for position in (owner._ends.get(script_id), owner._scripts.get(script_id))
            if position and (limit is None or position <= limit)
        ]
        match found:
            case [End() as end, Script() as script]:
                return script, end
        return None

    def own(self) -> AbstractAsyncContextManager[Inbox | None]:
        return nullcontext()

    async def snapshots(self, upto: int | None) -> list[Snapshot]:
        bases = {position: snapshot.base for position, snapshot in self._snapshots.items()}
        return [self._snapshots[position] for position in chain(bases, upto)]

    async def save_snapshot(self, snapshot: Snapshot) -> bool:
        if snapshot.position <= self.start:
            return False
        if snapshot.base is None:
            # The chain before this one stays, for a script that has to be undone.
            keep = {kept.position for kept in await self.snapshots(None)}
            self._snapshots = {
                at: old for at, old in self._snapshots.items() if at in keep or at <= self.start
            }
        elif snapshot.base not in self._snapshots:
            return False
        self._snapshots[snapshot.position] = snapshot
        return True

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> "MemoryJournal":
        child = MemoryJournal()
        child._inherit(self, at, entries)
        return child

    def _inherit(self, parent: "MemoryJournal", at: int, entries: Sequence[Entry]) -> None:
        if at < parent.start:
            raise NotFoundError(f"Position {at} is before the start of this journal.")
        self.start, self._parent, self._inherited = parent.start, parent, at
        self._snapshots = {position: kept for position, kept in parent._snapshots.items() if position <= at}
        for position, entry in enumerate(entries, at + 1):
            self.add(position, entry)

    def _lineage(self, limit: int | None) -> "list[tuple[MemoryJournal, int | None]]":
        """This journal and its ancestors, each with the last position that counts."""
        lineage = [(self, limit)]
        while (parent := lineage[-1][0]._parent) is not None:
            inherited = lineage[-1][0]._inherited
            limit = inherited if limit is None else min(limit, inherited)
            lineage.append((parent, limit))
        return lineage
