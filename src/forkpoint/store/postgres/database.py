"""Transactions, commits and ownership on Postgres."""

import contextlib
import threading
import weakref
import zlib
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import psycopg

from forkpoint.errors import BusyError, NotFoundError, StoreError
from forkpoint.store import leases, names
from forkpoint.store.doorbell import Doorbell
from forkpoint.store.postgres import schema
from forkpoint.store.postgres.marks import RowMarks
from forkpoint.store.postgres.pool import Connection, OutcomeUnknown, Pool
from forkpoint.store.sql.database import Change, Query, Row, listed, with_mail

T = TypeVar("T")

# A worker that stalls inside a transaction is cut off, so that it cannot keep others waiting. Every query
# here has an index, which the planner might pass over in a table that has grown since it was last analysed.
_SETTINGS = """SET LOCAL search_path = "{}", pg_temp; SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL lock_timeout = '30s'; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"""

_SMALL_BYTES = 2**14  # which a socket takes at once
_FORMATS = (0, 0, 1, 0, 0, 0, 0, 0, 0)  # of the arguments of `append`: all are text, but for the entry


class _Owner(NamedTuple):
    name: str | None
    lease: leases.Lease


class PostgresDatabase:
    """One for each address in a process, so that all its interpreters share a pool."""

    def __init__(self, address: str) -> None:
        self.pool = pool = Pool(address)
        self.location = pool.location
        self.doorbell = Doorbell(lambda: self.read(with_mail))
        self._users: list[None] = []  # changed without a lock: see `close`
        self._mutex, self._closed, self._checked = threading.RLock(), False, False
        settings = _SETTINGS.format(pool.schema)
        self._reading = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {settings}"
        self._writing = f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}"
        key = int.from_bytes(b"fkpt") << 32 | zlib.crc32(pool.schema.encode())
        self._writing_alone = f"{self._writing}; SELECT pg_advisory_xact_lock({key})"
        self._append = f'SELECT "{pool.schema}".append({", ".join(["%s"] * 9)})'
        self._append_at_once = (self._append % tuple(f"${n}" for n in range(1, 10))).encode()

    @classmethod
    async def open(cls, address: str, *, create: bool) -> "PostgresDatabase":
        with _registry_mutex:
            database = _registry.get(address)
            if database is None or not database._join():
                database = _registry[address] = cls(address)
                database.retain()
        try:
            if not database._checked:
                await database._prepare(create)
        except BaseException:
            database.close()
            raise
        return database

    async def read(self, work: Callable[[Query], T]) -> T:
        return await self._transaction(self._reading, work)

    async def write(self, work: Callable[[Query], T], *, fsync: bool, alone: bool = True) -> T:
        """Whatever `fsync` says, a commit is as durable as the server makes it."""
        return await self._transaction(self._writing_alone if alone else self._writing, work)

    async def append(self, row: Row, change: Change | None, owner: object, *, fsync: bool) -> None:
        assert owner is None or isinstance(owner, _Owner)
        arguments = (*row, *(change or (None, None, None))[:3], owner and owner.name)

        reply = None
        if len(row[2]) <= _SMALL_BYTES:
            plain = [*map(_plain, arguments), b"f"]
            reply = await self.pool.try_at_once(self._append_at_once, plain, _FORMATS)

        def append(connection: Connection, again: bool) -> bool:
            again = again or reply is not None
            return connection.execute(self._append, (*arguments, again)).fetchone() == (True,)

        if not (reply == b"t" if reply else await self._call(append)):
            raise names.overtaken()
        if owner:  # we may have stalled since, and the caller is about to act on this entry
            await owner.lease.confirm()

    @contextlib.asynccontextmanager
    async def own(self, slot: int, refusal: Callable[[], BusyError]) -> AsyncIterator[object]:
        self._require_open()
        marks, entered = RowMarks(self.pool, slot), False
        self.retain()  # until the lease has been released
        try:
            async with leases.hold(marks, "this run") as lease:
                entered = True
                yield _Owner(marks.owner, lease)
        except BusyError:
            if entered:
                raise
            raise refusal() from None
        finally:
            self.close()

    def owned(self, query: Query, slots: Collection[int]) -> set[int]:
        sql = f"SELECT slot FROM leases WHERE slot IN ({listed(slots)}) AND ends > clock_timestamp()"
        return {slot for (slot,) in query(sql)}

    async def revision(self) -> object:
        sql = "SELECT pg_current_snapshot()::text"
        return await self._call(lambda connection, _: connection.execute(sql).fetchone())

    async def shrink(self, spare: float = 0) -> None:
        """That is for autovacuum."""

    async def scrub(self) -> None:
        """The server's log, backups and replicas are beyond a client's reach."""

    def retain(self) -> None:
        self._users.append(None)

    def close(self) -> None:
        # The garbage collector calls this on any thread, under any lock, so it must never wait.
        self._users.pop()
        if not self._users and self._mutex.acquire(blocking=False):
            try:
                if not (self._users or self._closed):
                    self._closed = True
                    self.pool.close()
            finally:
                self._mutex.release()

    def _join(self) -> bool:
        with self._mutex:
            self.retain()
            return not self._closed

    async def _prepare(self, create: bool) -> None:
        name = self.pool.schema
        await self.pool.check()
        if not await self.read(lambda query: schema.exists(query, name, self.location)):
            if not create:
                raise NotFoundError(f"There is no store at {self.location}.")
            await self.write(lambda query: schema.create(query, name, self.location), fsync=True)
        self._checked = True

    def _require_open(self) -> None:
        if self._closed:
            raise StoreError(f"The store {self.location} has been closed.")

    async def _call(self, action: Callable[[Connection, bool], T]) -> T:
        self._require_open()
        return await self.pool.call(action)

    async def _transaction(self, begin: str, work: Callable[[Query], T]) -> T:
        def attempt(connection: Connection, _: bool) -> T:
            def query(sql: str, parameters: Sequence[object] = (), /) -> list[Any]:
                cursor = connection.execute(sql.replace("?", "%s"), parameters or None)
                return cursor.fetchall() if cursor.description else []

            try:
                connection.execute(begin)
                result = work(query)
            except BaseException:
                with contextlib.suppress(psycopg.Error):
                    connection.rollback()
                raise
            try:
                connection.commit()
            except psycopg.Error as error:
                if begin is not self._reading:
                    raise OutcomeUnknown(error) from None
            return result

        return await self._call(attempt)


def _plain(argument: object) -> bytes | None:
    if argument is None:
        return None
    return bytes(argument) if isinstance(argument, bytearray) else str(argument).encode()


_registry: weakref.WeakValueDictionary[str, PostgresDatabase] = weakref.WeakValueDictionary()
_registry_mutex = threading.RLock()
