"""Named runs in one SQLite file. A branch stores its own entries, and reads the rest from its parents."""

import contextlib
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from forkpoint import journal, values
from forkpoint.errors import BusyError, ConflictError, NotFoundError, StoreError, UsageError
from forkpoint.journal import End, Entry, Fork, Open, Paused, Script
from forkpoint.store.base import Snapshot, chain
from forkpoint.store.database import Database

MAX_NAME_CHARS = 200

_SPAN = 2**32
_LAST = _SPAN - 1


class RunInfo(NamedTuple):
    id: int
    """Grows with each new run, and is never reused."""
    name: str
    parent: str | None
    """The nearest ancestor that has not been deleted."""
    forked_at: int | None
    position: int
    status: str
    """One of new, running, interrupted, paused, done, error, and damaged."""
    created: int
    updated: int


class SqliteStore:
    def __init__(self, path: str | os.PathLike[str], *, create: bool = True, fsync: bool = False) -> None:
        check_path(path)
        self.database = Database.open(path, create=create)
        self.fsync = fsync

    def close(self) -> None:
        self.database.close()

    def journal(self, name: str, *, create: bool = False) -> "SqliteJournal":
        check_name(name)
        if create and not self._id(name):
            with self.database.transaction(fsync=self.fsync):
                if not self._id(name):
                    self.insert(name, None, 0)
        with self.database.transaction():
            if not (id := self._id(name)):
                raise NotFoundError(f"There is no run named {name!r} in {self.database.path}.")
            return SqliteJournal(self, id, name)

    def insert(self, name: str, parent: int | None, inherited: int) -> int:
        if self._id(name):
            raise ConflictError(f"A run named {name!r} already exists. Choose another name, or delete it.")
        sql = "INSERT INTO runs (name, parent, inherited, created) VALUES (?, ?, ?, ?)"
        self.database.query(sql, (name, parent, inherited, time.time_ns() // 1_000_000))
        return self._id(name)

    def runs(self, *, after: int = 0, limit: int = -1) -> list[RunInfo]:
        """Oldest first. `after` is the id of the last run on the previous page."""
        sql = "SELECT id, name FROM runs WHERE name IS NOT NULL AND id > ? ORDER BY id LIMIT ?"
        with self.database.transaction():
            return [SqliteJournal(self, *row).info() for row in self.database.query(sql, (after, limit))]

    def revision(self) -> object:
        """Differs from its last value if any process has written to the store since."""
        counters = self.database.query("SELECT data_version, total_changes() FROM pragma_data_version")
        return self.database.connections, counters

    def heads(self) -> dict[int, int]:
        """Each run's id and latest position: a quick way to find which runs have changed."""
        latest = f"SELECT max(key) FROM entries WHERE key > id * {_SPAN} AND key <= id * {_SPAN} + {_LAST}"
        sql = f"SELECT id, coalesce(({latest}), 0) % {_SPAN} FROM runs WHERE name IS NOT NULL"
        return dict(self.database.query(sql))

    def delete(self, name: str) -> None:
        """Its branches keep what they inherited. The rest is freed."""
        doomed = self.journal(name)
        with doomed.lock(), self.database.transaction(fsync=self.fsync):
            self.database.query("UPDATE runs SET name = NULL WHERE id = ?", (doomed.id,))
            for run, _ in doomed.lineage:
                if not self._trim(run):
                    break
        self.database.shrink()

    def _id(self, name: str) -> int:
        rows = self.database.query("SELECT id FROM runs WHERE name = ?", (name,))
        return rows[0][0] if rows else 0

    def _trim(self, run: int) -> bool:
        """Cuts a deleted run back to what its branches read. False if it is not deleted."""
        query = self.database.query
        if query("SELECT 1 FROM runs WHERE id = ? AND name IS NOT NULL", (run,)):
            return False
        [(needed,)] = query("SELECT max(inherited) FROM runs WHERE parent = ?", (run,))
        for table in ("entries", "snapshots"):
            query(f"DELETE FROM {table} WHERE key > ? AND key <= ?", (run * _SPAN + (needed or 0), _end(run)))
        if needed is None:
            query("DELETE FROM runs WHERE id = ?", (run,))
        else:
            query("UPDATE runs SET inherited = min(inherited, ?) WHERE id = ?", (needed, run))
        return True


class SqliteJournal:
    def __init__(self, store: SqliteStore, id: int, name: str) -> None:
        self.store, self.id, self.name = store, id, name
        self._database = store.database
        self._query = store.database.query
        self.lineage: list[tuple[int, int]] = []
        """This run and its ancestors, each with the last of its positions that counts."""
        run, limit = id, _LAST
        while run is not None:
            self.lineage.append((run, limit))
            rows = self._query("SELECT parent, inherited FROM runs WHERE id = ?", (run,))
            if not rows or (rows[0][0] or 0) >= run:
                raise StoreError(f"The store {self._database.path} is damaged: {name!r} has lost its parent.")
            run, limit = rows[0][0], min(limit, rows[0][1])

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        with self._database.transaction():
            self._require_alive()
            rows = self._select("checksum, body", "entries", after, upto)
        entries = []
        for expected, (position, checksum, body) in enumerate(rows, after + 1):
            if position != expected:
                raise journal.damaged(expected, "its entry is missing")
            entries.append(_load(position, checksum, body))
        return entries

    async def append(self, position: int, entry: Entry) -> None:
        self._insert(position, entry, self.store.fsync)

    async def find(self, script_id: str) -> tuple[Script, End] | None:
        found = [
            _load(key % _SPAN, checksum, body)
            for run, limit in reversed(self.lineage)
            for key, checksum, body in self._query(
                "SELECT key, checksum, body FROM entries INDEXED BY entries_by_script "
                "WHERE script = ? AND key > ? AND key <= ? ORDER BY key",
                (values.dump_json(script_id), run * _SPAN, run * _SPAN + limit),
            )
        ]
        match found:
            case [Script() as script, End() as end]:
                return script, end
        return None

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        try:
            acquired = self._database.locks.acquire(self.id)
        except OSError as error:
            raise StoreError(f"Cannot lock the store {self._database.path}: {error}") from error
        if not acquired:
            raise BusyError(
                f"Another writer is advancing the run {self.name!r}. Wait for it to stop, or fork the run."
            )
        try:
            yield
        finally:
            self._database.locks.release(self.id)

    async def snapshots(self, upto: int | None) -> list[Snapshot]:
        try:
            with self._database.transaction():
                bases = dict(self._select("base", "snapshots", 0, upto))
                return [
                    Snapshot(*row)
                    for position in chain(bases, upto)
                    for row in self._select("base, CAST(blob AS BLOB)", "snapshots", position - 1, position)
                ]
        except (StoreError, TypeError):
            return []

    async def save_snapshot(self, snapshot: Snapshot) -> bool:
        try:
            with self._database.transaction(fsync=False):
                if snapshot.base is None:
                    self._drop_old_snapshots()
                elif not self._select("base", "snapshots", snapshot.base - 1, snapshot.base):
                    return False
                row = (self.id * _SPAN + snapshot.position, snapshot.base, snapshot.blob)
                self._query("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)", row)
        except (StoreError, BusyError):
            return False
        return True

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> "SqliteJournal":
        assert name is not None, "a stored run has a name"
        check_name(name)
        with self._database.transaction(fsync=self.store.fsync):
            self._require_alive()
            child = SqliteJournal(self.store, self.store.insert(name, self.id, at), name)
            for position, entry in enumerate(entries, at + 1):
                child._insert(position, entry, None)
        return child

    def info(self) -> RunInfo:
        rows = self._query("SELECT inherited, created FROM runs WHERE id = ?", (self.id,))
        inherited, created = rows[0] if rows else (0, 0)
        parent = None
        for run, limit in self.lineage[1:]:
            if names := self._query("SELECT name FROM runs WHERE id = ? AND name IS NOT NULL", (run,)):
                parent, inherited = names[0][0], limit
                break
        try:
            position, updated, status = self._latest()
        except StoreError:
            position, updated, status = 0, created, "damaged"
        forked_at = inherited if len(self.lineage) > 1 else None
        return RunInfo(self.id, self.name, parent, forked_at, position, status, created, updated or created)

    def _latest(self) -> tuple[int, int, str]:
        sql = "SELECT max(key) FROM entries WHERE key > ? AND key <= ?"
        [(key,)] = self._query(sql, (self.id * _SPAN, _end(self.id)))
        last, updated = (key or 0) % _SPAN, 0
        for position in range(last, 0, -1):
            rows = self._select("checksum, body", "entries", position - 1, position)
            if not rows:
                raise journal.damaged(position, "its entry is missing")
            entry = _load(*rows[0])
            updated = updated or entry.time
            if isinstance(entry, Open):
                break
            if isinstance(entry, End):
                return last, updated, "error" if entry.failure else "done"
            if isinstance(entry, Paused):
                return last, updated, "paused"
            if not isinstance(entry, Fork):
                held = self._database.locks.is_held(self.id)
                return last, updated, "running" if held else "interrupted"
        return last, updated, "new"

    def _select(self, columns: str, table: str, after: int, upto: int | None) -> list[Any]:
        """Rows of the whole lineage, in order, each starting with its position."""
        sql = f"SELECT key % {_SPAN}, {columns} FROM {table} WHERE key > ? AND key <= ? ORDER BY key"
        rows = []
        for run, limit in reversed(self.lineage):
            if (last := limit if upto is None else min(limit, upto)) > after:
                rows += self._query(sql, (run * _SPAN + after, run * _SPAN + last))
        return rows

    def _insert(self, position: int, entry: Entry, fsync: bool | None) -> None:
        # sqlite3 binds a bytearray directly, but looks for an adapter for bytes and for None.
        body = bytearray(journal.dump(entry), "ascii")
        row = (self.id * _SPAN + position, zlib.crc32(body, position), body)
        if isinstance(entry, (Script, End)):
            sql = "INSERT INTO entries (key, checksum, body, script) VALUES (?, ?, ?, ?)"
            self._query(sql, (*row, values.dump_json(entry.id)), fsync=fsync)
        else:
            self._query("INSERT INTO entries (key, checksum, body) VALUES (?, ?, ?)", row, fsync=fsync)

    def _require_alive(self) -> None:
        if not self._query("SELECT 1 FROM runs WHERE id = ? AND name IS NOT NULL", (self.id,)):
            raise NotFoundError(f"The run {self.name!r} has been deleted.")

    def _drop_old_snapshots(self) -> None:
        """Keeps the latest chain, for a script that has to be undone, and those that branches start from."""
        bases = dict(self._select("base", "snapshots", 0, None))
        cuts = self._query("SELECT DISTINCT inherited FROM runs WHERE parent = ?", (self.id,))
        keep = {position for (cut,) in [(None,), *cuts] for position in chain(bases, cut)}
        for position in bases.keys() - keep:
            self._query("DELETE FROM snapshots WHERE key = ?", (self.id * _SPAN + position,))


def check_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARS and name.isprintable()):
        raise UsageError(f"A run's name is 1 to {MAX_NAME_CHARS} printable characters, not {name!r:.80}.")


def check_path(path: object) -> None:
    text = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    if text in ("", ":memory:") or "\0" in text:
        raise UsageError(
            f"A store is the path of a file, not {path!r:.80}. Leave it out to keep the run in memory."
        )


def _end(run: int) -> int:
    return run * _SPAN + _LAST


def _load(position: int, checksum: int, body: object) -> Entry:
    if not isinstance(body, bytes) or zlib.crc32(body, position) != checksum:
        raise journal.damaged(position, "its entry fails its checksum")
    return journal.load(body, position)
