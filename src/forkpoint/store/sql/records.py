"""Keyed records, of every kind, in one table."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable, Sequence

from forkpoint.store import names, status
from forkpoint.store.base import Record
from forkpoint.store.sql.database import Database, Query

FIRST_SLOT = 2**30
"""A record's slot is this plus its id. The slots below are those of runs."""

_DROP_OLD_BLOBS = """UPDATE records SET blob = NULL WHERE id IN (
    SELECT id FROM (SELECT id, sum(length(blob)) OVER (ORDER BY id DESC) AS total
                    FROM records WHERE kind = ? AND blob IS NOT NULL) AS sizes WHERE total > ?)"""


class SqlRecords:
    def __init__(self, database: Database, kind: str, fsync: bool) -> None:
        self._database, self._kind, self._fsync = database, kind, fsync

    async def get(self, key: str) -> Record | None:
        return next(iter(await self._select("key = ?", _bytes(key))), None)

    async def _select(self, test: str, *parameters: object) -> list[Record]:
        sql = f"SELECT key, fields, blob, about, time, id FROM records WHERE kind = ? AND {test}"
        found = await self._database.read(lambda query: query(sql, (self._kind, *parameters)))
        return [
            Record(key.decode(errors="surrogatepass"), json.loads(fields), *rest)
            for key, fields, *rest in found
        ]

    async def list(
        self, *, after: int = 0, limit: int | None = None, about: str | None = None
    ) -> list[Record]:
        page = "id > ? ORDER BY id" + ("" if limit is None else f" LIMIT {limit:d}")
        if about is None:
            return await self._select(page, after)
        return await self._select(f"about = ? AND {page}", about, after)

    async def add(self, *records: Record) -> bool:
        def insert(query: Query) -> bool:
            keys = {(self._kind, _bytes(record.key)) for record in records}
            exists = "SELECT 1 FROM records WHERE kind = ? AND key = ?"
            if len(keys) < len(records) or any(query(exists, key) for key in keys):
                return False
            for record in records:
                sql = "INSERT INTO records (fields, blob, about, kind, key, time) VALUES (?, ?, ?, ?, ?, ?)"
                query(sql, (*self._row(record), status.now()))
            return True

        return await self._database.write(insert, fsync=self._fsync)

    async def update(self, record: Record) -> None:
        sql = "UPDATE records SET fields = ?, blob = ?, about = ? WHERE kind = ? AND key = ?"
        await self._write(lambda query: query(sql, self._row(record)))

    async def delete(self, *keys: str) -> None:
        sql = "DELETE FROM records WHERE kind = ? AND key = ?"
        await self._write(lambda query: [query(sql, (self._kind, _bytes(key))) for key in sorted(keys)])

    async def prune(self, *, before: int, max_blob_bytes: int) -> None:
        def prune(query: Query) -> None:
            query("DELETE FROM records WHERE kind = ? AND time < ?", (self._kind, before))
            query(_DROP_OLD_BLOBS, (self._kind, max_blob_bytes))

        await self._database.write(prune, fsync=False)

    @contextlib.asynccontextmanager
    async def own(self, key: str) -> AsyncIterator[None]:
        if (record := await self.get(key)) is None:
            raise names.unknown_record(key)
        async with self._database.own(FIRST_SLOT + record.id, lambda: names.owned_record(key)):
            yield

    async def is_owned(self, key: str) -> bool:
        def look(query: Query) -> set[int]:
            found = query("SELECT id FROM records WHERE kind = ? AND key = ?", (self._kind, _bytes(key)))
            return self._database.owned(query, [FIRST_SLOT + id for (id,) in found])

        return bool(await self._database.read(look))

    async def _write(self, work: Callable[[Query], object]) -> None:
        await self._database.write(work, fsync=self._fsync, alone=False)

    def _row(self, record: Record) -> Sequence[object]:
        return json.dumps(dict(record.fields)), record.blob, record.about, self._kind, _bytes(record.key)


def _bytes(key: str) -> bytes:
    """A key may be any string, and a database's text may not."""
    return key.encode(errors="surrogatepass")
