"""A lease's latest mark, as a row. `forkpoint.store.leases` has the rules."""

from forkpoint.store.leases import Mark
from forkpoint.store.postgres.pool import Connection, Pool

_ENDS = "clock_timestamp() + make_interval(secs => %(seconds)s)"
_NOBODYS = Mark(0, "", 0, "", "")


class RowMarks:
    def __init__(self, pool: Pool, slot: int) -> None:
        self.owner: str | None = None
        """Who adds marks through this."""
        self._pool, self._slot, self._table = pool, slot, f'"{pool.schema}".leases'
        self._has_looked = False

    async def latest(self) -> Mark | None:
        mark, expired = await self._pool.call(lambda connection, _: self._read(connection))
        first, self._has_looked = not self._has_looked, True
        # The server's clock says how long the owner has been silent, so that need not be waited out again.
        return mark._replace(seconds=0) if mark and first and expired else mark

    async def add(self, mark: Mark) -> Mark:
        return await self._pool.call(lambda connection, _: self._add(connection, mark))

    def add_blocking(self, mark: Mark) -> Mark:
        return self._pool.call_blocking(lambda connection, _: self._add(connection, mark))

    def _add(self, connection: Connection, mark: Mark) -> Mark:
        self.owner = mark.owner
        columns = f"%(number)s, %(owner)s, %(seconds)s, %(note)s, %(nonce)s, {_ENDS}"
        if mark.number == 1:
            sql = f"INSERT INTO {self._table} VALUES (%(slot)s, {columns}) ON CONFLICT DO NOTHING"
        else:
            sql = (
                f"UPDATE {self._table} SET (number, owner, seconds, note, nonce, ends) = ({columns}) "
                "WHERE slot = %(slot)s AND number = %(number)s - 1"
            )
        if connection.execute(sql, {**mark._asdict(), "slot": self._slot}).rowcount:
            return mark
        return self._read(connection)[0] or _NOBODYS  # the row goes when its run is deleted

    def _read(self, connection: Connection) -> tuple[Mark | None, bool]:
        columns = "number, owner, seconds, note, nonce, ends < clock_timestamp()"
        row = connection.execute(
            f"SELECT {columns} FROM {self._table} WHERE slot = %s", [self._slot]
        ).fetchone()
        return (Mark(*row[:-1]), row[-1]) if row else (None, False)
