"""Named runs in SQL tables: making, finding, listing and deleting them."""

import asyncio
import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from forkpoint.errors import BusyError, StoreError
from forkpoint.journal import Entry
from forkpoint.store import names, status
from forkpoint.store.base import AGENT_RUNS, OUTLIVING, REPLIES, RunInfo
from forkpoint.store.sql import rows, search
from forkpoint.store.sql.database import CHANGE_STATE, LAST, SPAN, UNKNOWN, Change, Database, Query
from forkpoint.store.sql.journal import SqlJournal
from forkpoint.store.sql.listing import HEAD, Listing, candidates
from forkpoint.store.sql.records import SqlRecords

_AT_ONCE = 200  # runs that are read before the event loop gets a turn


class SqlStore:
    def __init__(self, database: Database, *, fsync: bool) -> None:
        self.database, self.fsync = database, fsync
        self._open = [True]  # emptied without a lock

    @property
    def location(self) -> str:
        return self.database.location

    async def journal(
        self, name: str, *, create: bool = False, labels: Mapping[str, str] | None = None
    ) -> SqlJournal:
        names.check_name(name)
        names.check_labels(labels)

        def find(query: Query) -> SqlJournal | None:
            if not (found := query("SELECT id, parent, inherited FROM runs WHERE name = ?", (name,))):
                return None
            lineage = rows.Lineage(*found[0])
            stored = dict(query("SELECT key, value FROM labels WHERE run = ?", (lineage.run,)))
            return SqlJournal(self, lineage, name, stored)

        if found := await self.database.read(find):
            return found
        if not create:
            raise names.unknown(name, self.location)
        return await self.database.write(
            lambda query: find(query) or self.insert(query, name, labels, ()), fsync=self.fsync
        )

    async def create(
        self, name: str, *, labels: Mapping[str, str] | None = None, entries: Sequence[Entry] = ()
    ) -> SqlJournal:
        names.check_name(name)
        names.check_labels(labels)
        return await self.database.write(
            lambda query: self.insert(query, name, labels, entries), fsync=self.fsync
        )

    async def get(self, name: str) -> RunInfo:
        names.check_name(name)
        listing = Listing(self.database)
        if found := await self.database.read(lambda query: listing.describe(query, [_id(query, name)])):
            return found[0]
        raise names.unknown(name, self.location)

    async def runs(self, *, after: int = 0, limit: int | None = None, **conditions: Any) -> list[RunInfo]:
        wanted, listing = status.Conditions(**conditions), Listing(self.database)
        count = _AT_ONCE if limit is None else min(limit, _AT_ONCE)
        found: list[RunInfo] = []

        def page(query: Query) -> tuple[list[int], list[RunInfo]]:
            ids = candidates(query, wanted, after, count)
            return ids, listing.describe(query, ids) if ids else []

        while limit is None or len(found) < limit:
            ids, infos = await self.database.read(page)
            found += filter(wanted.hold_for, infos)
            if len(ids) < count:
                break
            after, count = ids[-1], _AT_ONCE
            await asyncio.sleep(0)
        return found[:limit]

    async def delete(self, *runs: str | RunInfo, erase: bool = False) -> None:
        seen = {run.name: run for run in runs if isinstance(run, RunInfo)}
        doomed = [run.name if isinstance(run, RunInfo) else run for run in runs]
        for name in doomed:
            names.check_name(name)
        ids = await self.database.read(lambda query: {name: _id(query, name) for name in doomed})
        spared = ", ".join(f"'{kind}'" for kind in OUTLIVING if not (erase and kind == REPLIES))

        def delete(query: Query) -> None:
            for now in Listing(self.database).describe(query, [ids[name] for name in seen]):
                if (now.id, now.position) != (seen[now.name].id, seen[now.name].position):
                    raise names.changed(now.name)
            # Branches go first, so that each ancestor is cut back once.
            for name, id in sorted(ids.items(), key=lambda pair: -pair[1]):
                if _id(query, name) != id:
                    raise names.unknown(name, self.location)
                if erase and query("SELECT 1 FROM runs WHERE parent = ? LIMIT 1", (id,)):
                    raise names.changed(name)
                query("UPDATE runs SET name = NULL WHERE id = ?", (id,))
                for table in ("states", "labels", "inbox"):
                    query(f"DELETE FROM {table} WHERE run = ?", (id,))
                query(f"DELETE FROM records WHERE about = ? AND kind NOT IN ({spared})", (name,))
                run: int | None = id
                while run is not None:
                    run = self._trim(query, run)

        async with contextlib.AsyncExitStack() as stack:
            for name, id in ids.items():
                if not id:
                    raise names.unknown(name, self.location)
                await stack.enter_async_context(self.database.own(id, functools.partial(names.owned, name)))
            await self.database.write(delete, fsync=self.fsync)
        await self.database.shrink()

    async def forget_replies(self, *, unattributed: bool = False) -> None:
        def forget(query: Query) -> None:
            query(
                """DELETE FROM records WHERE kind = ? AND about IS NOT NULL
                   AND NOT EXISTS (SELECT 1 FROM runs WHERE name = records.about)
                   AND NOT EXISTS (SELECT 1 FROM records a WHERE a.kind = ? AND a.about = records.about)""",
                (REPLIES, AGENT_RUNS),
            )
            if unattributed:
                sql = "UPDATE records SET blob = NULL WHERE kind = ? AND about IS NULL AND length(blob) > 0"
                query(sql, (REPLIES,))

        await self.database.write(forget, fsync=self.fsync)

    async def scrub(self) -> None:
        await self.database.scrub()

    async def newest_id(self) -> int:
        [(id,)] = await self.database.read(lambda query: query("SELECT coalesce(max(id), 0) FROM runs"))
        return int(id)

    async def revision(self) -> object:
        return await self.database.revision()

    async def heads(self) -> dict[int, int]:
        sql = f"SELECT id, coalesce({HEAD}, 0) & {LAST} FROM runs r WHERE name IS NOT NULL"
        return dict(await self.database.read(lambda query: query(sql)))

    async def unfinished_heads(self) -> dict[int, int]:
        return await self.database.read(search.unfinished_heads)

    async def count_at_rest(self, text: str, labels: Mapping[str, str]) -> dict[str, int]:
        return await self.database.read(lambda query: search.count(query, text, labels))

    async def newest_at_rest(
        self, text: str, labels: Mapping[str, str], *, status: str | None, before: int | None, limit: int
    ) -> list[RunInfo]:
        def page(query: Query) -> list[RunInfo]:
            ids = search.newest(query, text, labels, status, before, limit)
            return Listing(self.database).describe(query, ids)[::-1] if ids else []

        return await self.database.read(page)

    def records(self, kind: str) -> SqlRecords:
        return SqlRecords(self.database, kind, self.fsync)

    def share(self) -> "SqlStore":
        self.database.retain()
        return SqlStore(self.database, fsync=self.fsync)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            self._open.pop()
            self.database.close()

    async def note_due(self, run: RunInfo, due: int | None) -> None:
        """For a pause of format 1. Only the index changes, so that its own release can still read the run."""

        def note(query: Query) -> None:
            if [now.position for now in Listing(self.database).describe(query, [run.id])] == [run.position]:
                query(CHANGE_STATE, Change("paused", due, run.updated, run.position, run.id))

        await self.database.write(note, fsync=False)

    async def index_older_runs(self) -> None:
        """Works out the states that an earlier release did not record, so that conditions can find them."""
        listing, after = Listing(self.database), 0

        def unknown(query: Query) -> list[int]:
            sql = (
                f"SELECT run FROM states WHERE state = '{UNKNOWN}' AND run > ? ORDER BY run LIMIT {_AT_ONCE}"
            )
            return [run for (run,) in query(sql, (after,))]

        def index(query: Query) -> None:
            for info in listing.describe(query, ids):
                if info.status != "damaged":
                    state = status.ACTIVE if info.status in ("running", "interrupted") else info.status
                    query(CHANGE_STATE, Change(state, info.due, info.updated, info.position, info.id))

        with contextlib.suppress(StoreError, BusyError):  # as on a store that can only be read
            while ids := await self.database.read(unknown):
                await self.database.write(index, fsync=False)
                after = ids[-1]
                await asyncio.sleep(0)

    def insert(
        self,
        query: Query,
        name: str,
        labels: Mapping[str, str] | None,
        entries: Sequence[Entry],
        parent: rows.Lineage | None = None,
        at: int = 0,
    ) -> SqlJournal:
        if _id(query, name):
            raise names.taken(name)
        created, labels = status.now(), dict(labels or {})
        sql = "INSERT INTO runs (name, parent, inherited, created) VALUES (?, ?, ?, ?)"
        query(sql, (name, parent and parent.run, at, created))
        id = _id(query, name)
        for position, entry in enumerate(entries, at + 1):
            sql = "INSERT INTO entries (key, checksum, body, script, counted) VALUES (?, ?, ?, ?, 1)"
            query(sql, rows.row_of(id, position, entry))
        state = next(filter(None, map(status.state_after, reversed(entries))), None)
        state = state or (rows.state_at(query, parent.run, at, {}) if parent else status.NEW)
        changed, reached = (entries[-1].time, at + len(entries)) if entries else (created, 0)
        # On SQLite a trigger has added some of these rows, as it must for an earlier release.
        query(
            "INSERT INTO states (state, due, changed, reached, run, family) "
            "VALUES (?, ?, ?, ?, ?, coalesce((SELECT family FROM states WHERE run = ?), ?)) "
            "ON CONFLICT (run) DO UPDATE SET state = excluded.state, due = excluded.due, "
            "changed = excluded.changed, reached = excluded.reached",
            (*state, changed, reached, id, parent.run if parent else 0, id),
        )
        for label in labels.items():
            query(
                "INSERT INTO labels (key, value, run) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (*label, id)
            )
        return SqlJournal(self, rows.Lineage(id, parent.run if parent else None, at, parent), name, labels)

    def _trim(self, query: Query, run: int) -> int | None:
        """Cuts a deleted run back to what its branches read. Returns its parent, if that is next."""
        if not (found := query("SELECT parent, inherited FROM runs WHERE id = ? AND name IS NULL", (run,))):
            return None
        [(parent, inherited)] = found
        [(needed,)] = query("SELECT max(inherited) FROM runs WHERE parent = ?", (run,))
        for table in ("entries", "snapshots"):
            keys = (run * SPAN + (needed or 0), run * SPAN + LAST)
            query(f"DELETE FROM {table} WHERE key > ? AND key <= ?", keys)
        if needed is None:
            query("DELETE FROM runs WHERE id = ?", (run,))
        elif needed < inherited:
            query("UPDATE runs SET inherited = ? WHERE id = ?", (needed, run))
        else:
            return None
        return int(parent) if parent is not None and parent < run else None


def _id(query: Query, name: str) -> int:
    found = query("SELECT id FROM runs WHERE name = ?", (name,))
    return found[0][0] if found else 0
