"""One stored run. A branch stores its own entries, and reads the rest from its ancestors' rows."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Protocol

from forkpoint import journal, values
from forkpoint.errors import BusyError, StoreError, UsageError
from forkpoint.journal import End, Entry, Script
from forkpoint.store import names, status
from forkpoint.store.base import Inbox, Message, RunInfo, Snapshot, Store
from forkpoint.store.sql import rows, snapshots
from forkpoint.store.sql.database import LAST, Change, Database, Query, listed
from forkpoint.store.sql.listing import Listing

_MAX_KEPT_BYTES = 64 * 2**20


def _entries(found: list[tuple[int, int, bytes]], after: int) -> list[Entry]:
    entries = []
    for expected, (position, checksum, body) in enumerate(found, after + 1):
        if position != expected:
            raise journal.damaged(expected, "its entry is missing")
        entries.append(rows.entry_of(position, checksum, body))
    return entries


class Home(Store, Protocol):
    """What a run needs of the store that it is in."""

    database: Database
    fsync: bool

    def insert(
        self,
        query: Query,
        name: str,
        labels: Mapping[str, str] | None,
        entries: Sequence[Entry],
        parent: rows.Lineage | None = None,
        at: int = 0,
    ) -> "SqlJournal": ...


class SqlJournal:
    def __init__(self, store: Home, lineage: rows.Lineage, name: str, labels: Mapping[str, str]) -> None:
        self.store, self.lineage, self.name, self.labels = store, lineage, name, labels
        self.id = lineage.run
        self.parent_id = lineage.parent_id
        self._database = store.database
        self._owner: object = None
        self._indexed: tuple[int, status.State | None] = (0, None)
        """Our last commit's position, and the state that it left in the index."""

    @property
    def inbox(self) -> "SqlInbox":
        return SqlInbox(self)

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        return _entries(await self._database.read(lambda query: self._rows(query, after, upto)), after)

    async def read_later(self, after: int, upto: int) -> Callable[[], list[Entry]]:
        """Fetches entries now, and parses them only if the function that it returns is called."""

        def select(query: Query) -> list[tuple[int, int, bytes]] | None:
            sql = "SELECT sum(length(body)) FROM entries WHERE key > ? AND key <= ?"
            size = sum(query(sql, span)[0][0] or 0 for span in self.lineage.spans(query, after, upto))
            return self._rows(query, after, upto) if size <= _MAX_KEPT_BYTES else None

        found = await self._database.read(select)

        def parse() -> list[Entry]:
            if found is None:
                raise UsageError(
                    f"This script's calls hold more than {_MAX_KEPT_BYTES >> 20} MiB, so its result does not "
                    "keep them. Read them from the store with calls()."
                )
            return _entries(found, after)

        return parse

    def _rows(self, query: Query, after: int, upto: int | None) -> list[tuple[int, int, bytes]]:
        reached = self.require_alive(query)
        found = self.lineage.select(query, "checksum, body", "entries", after, upto)
        # Without its last entries a journal would look like that of a crash, and their calls would run again.
        if upto is None and (last := found[-1][0] if found else after) < reached:
            raise journal.damaged(last + 1, "its entry is missing")
        return found

    async def append(self, position: int, entry: Entry) -> None:
        state = status.state_after(entry)
        unchanged = state is None or self._indexed == (position - 1, state)
        change = None if unchanged or state is None else Change(*state, entry.time, position, self.id)
        row = rows.row_of(self.id, position, entry)
        await self._database.append(row, change, self._owner, fsync=self.store.fsync)
        self._indexed = position, state

    async def find(self, script_id: str) -> tuple[Script, End] | None:
        def select(query: Query) -> list[tuple[int, int, bytes]]:
            # An id may be too long for an index of Postgres, which therefore holds its start.
            sql = f"""SELECT key & {LAST}, checksum, body FROM entries
                WHERE script = ? AND substr(script, 1, 200) = substr(?, 1, 200) AND key > ? AND key <= ?"""
            self.require_alive(query)
            id, spans = values.dump_json(script_id), self.lineage.spans(query, 0, None)
            return sorted(row for span in spans for row in query(sql, (id, id, *span)))

        match [rows.entry_of(*row) for row in await self._database.read(select)]:
            case [Script() as script, End() as end]:
                return script, end
        return None

    @contextlib.asynccontextmanager
    async def own(self) -> AsyncIterator[Inbox]:
        async with self._database.own(self.id, lambda: names.owned(self.name)) as owner:
            self._owner = owner
            try:
                yield self.inbox
            finally:
                self._owner = None

    async def snapshots(self, upto: int | None) -> list[Snapshot]:
        try:
            return await self._database.read(lambda query: snapshots.latest(query, self.lineage, upto))
        except (StoreError, TypeError):
            return []

    async def save_snapshot(self, snapshot: Snapshot) -> bool:
        try:
            kept = await self._database.write(
                lambda query: snapshots.save(query, self.lineage, snapshot), fsync=False, alone=False
            )
        except (StoreError, BusyError, TypeError):
            return False
        if snapshot.base is None:  # older ones may have gone. A large store soon reuses their space.
            await self._database.shrink(spare=0.25)
        return kept

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> "SqlJournal":
        assert name is not None, "a stored run has a name"
        names.check_name(name)

        def insert(query: Query) -> SqlJournal:
            self.require_alive(query)
            return self.store.insert(query, name, self.labels, entries, self.lineage, at)

        return await self._database.write(insert, fsync=self.store.fsync)

    async def info(self) -> RunInfo:
        found = await self._database.read(lambda query: Listing(self._database).describe(query, [self.id]))
        if not found:
            raise names.deleted(self.name)
        return found[0]

    def require_alive(self, query: Query) -> int:
        """Returns a position that the journal is known to have reached."""
        sql = "SELECT reached FROM runs LEFT JOIN states ON run = id WHERE id = ? AND name IS NOT NULL"
        if not (found := query(sql, (self.id,))):
            raise names.deleted(self.name)
        return int(found[0][0] or 0)


class SqlInbox:
    def __init__(self, run: SqlJournal) -> None:
        self._run, self._database = run, run.store.database

    async def post(self, body: str) -> int:
        def insert(query: Query) -> int:
            self._run.require_alive(query)
            row = (self._run.id, body.encode(errors="surrogatepass"))
            query("INSERT INTO inbox (run, body) VALUES (?, ?)", row)
            return int(query("SELECT max(id) FROM inbox")[0][0])

        id = await self._database.write(insert, fsync=self._run.store.fsync)
        self._database.doorbell.ring(self._run.id)
        return id

    async def read(self) -> list[Message]:
        sql = "SELECT id, body FROM inbox WHERE run = ? ORDER BY id"
        found = await self._database.read(lambda query: query(sql, (self._run.id,)))
        return [Message(id, body.decode(errors="surrogatepass")) for id, body in found]

    async def wait(self) -> list[Message]:
        return await self._database.doorbell.wait(self._run.id, self)

    async def remove(self, ids: Sequence[int]) -> None:
        if ids:
            sql = f"DELETE FROM inbox WHERE run = {self._run.id} AND id IN ({listed(ids)})"
            await self._database.write(lambda query: query(sql), fsync=False, alone=False)
