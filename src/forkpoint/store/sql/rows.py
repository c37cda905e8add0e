"""Entries as rows, and where a branch finds the rows that it inherited."""

import zlib
from collections.abc import Iterator
from typing import Any

from forkpoint import journal, values
from forkpoint.errors import StoreError
from forkpoint.journal import End, Entry, Script
from forkpoint.store import status
from forkpoint.store.sql.database import LAST, SPAN, UNKNOWN, Query, Row


class Lineage:
    """A run and its ancestors, which are looked up when they are first needed. Its branches share them."""

    def __init__(
        self, run: int, parent_id: int | None, inherited: int, parent: "Lineage | None" = None
    ) -> None:
        """Entries up to the position `inherited` are the parent's."""
        self.run, self.parent_id, self._inherited, self._parent = run, parent_id, inherited, parent

    def spans(self, query: Query, after: int, upto: int | None) -> Iterator[tuple[int, int]]:
        """The ranges of keys, each without its first, that hold these positions. The latest come first."""
        line, last = self, LAST if upto is None else min(upto, LAST)
        while last > after:
            if last >= line._inherited:  # it may have a snapshot at the very position of its fork
                yield line.run * SPAN + after, line.run * SPAN + last
            last = min(last, line._inherited)
            if line.parent_id is None or last <= after:
                return
            line = line._parent or line._find_parent(query)

    def select(self, query: Query, columns: str, table: str, after: int, upto: int | None) -> list[Any]:
        """Rows in order, each starting with its position."""
        sql = f"SELECT key & {LAST}, {columns} FROM {table} WHERE key > ? AND key <= ? ORDER BY key"
        return [row for span in reversed([*self.spans(query, after, upto)]) for row in query(sql, span)]

    def _find_parent(self, query: Query) -> "Lineage":
        sql = "SELECT id, parent, inherited FROM runs WHERE id = ? AND id < ?"
        if not (found := query(sql, (self.parent_id, self.run))):
            raise StoreError("The store is damaged: a run has lost its parent. Restore it from a backup.")
        self._parent = Lineage(*found[0])
        return self._parent


def row_of(run: int, position: int, entry: Entry) -> Row:
    # sqlite3 binds a bytearray directly, but looks for an adapter for bytes.
    body = bytearray(journal.dump(entry), "ascii")
    script = values.dump_json(entry.id) if isinstance(entry, (Script, End)) else None
    return run * SPAN + position, zlib.crc32(body, position), body, script


def entry_of(position: int, checksum: int, body: object) -> Entry:
    if not isinstance(body, bytes) or zlib.crc32(body, position) != checksum:
        raise journal.damaged(position, "its entry fails its checksum")
    return journal.load(body, position)


def state_at(query: Query, run: int, position: int, known: dict[int, status.State]) -> status.State:
    """Looks back for the entry that decides the state. A fork of a fork has a long way to look.

    So it stops at a run's last entry if that run's state is indexed, and at any key in `known`, to which it
    adds what it finds.
    """
    passed, state = [], None
    while state is None and position > 0:
        if state := known.get(key := run * SPAN + position):
            break
        passed.append(key)
        sql = "SELECT key, checksum, body FROM entries WHERE key >= ? AND key <= ? ORDER BY key LIMIT 2"
        rows = query(sql, (key, key + 1))
        if rows and rows[0][0] == key:
            state = status.state_after(entry_of(position, *rows[0][1:]))
            if state is None and len(rows) == 1:
                sql = "SELECT state, due FROM states JOIN runs ON id = run WHERE run = ? AND name IS NOT NULL"
                state = next((tuple(row) for row in query(sql, (run,)) if row[0] != UNKNOWN), None)
            position -= 1
            continue
        sql = "SELECT parent FROM runs WHERE id = ? AND parent < id AND inherited >= ?"
        if not (parents := query(sql, (run, position))):
            raise journal.damaged(position, "its entry is missing")
        run = parents[0][0]
    known.update(dict.fromkeys(passed, state or status.NEW))
    return state or status.NEW
