"""An SQLite file as the whole process uses it: one connection, and waits that leave the event loop free.

An operation runs at once, on the caller's thread, because handing it to another would cost several commits'
time. If someone else has the file, it is rolled back, and tried again after an `asyncio.sleep`.
"""

import asyncio
import contextlib
import os
import random
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Collection
from typing import TypeVar

from forkpoint.errors import BusyError, NotFoundError, StoreError
from forkpoint.store.doorbell import Doorbell
from forkpoint.store.sql.database import CHANGE_STATE, Change, Query, Row, with_mail
from forkpoint.store.sqlite.connection import Connection, Locked, explain
from forkpoint.store.sqlite.locks import SlotLocks

T = TypeVar("T")

BUSY_SECONDS = 30
_THREAD_SECONDS = 0.002  # another thread's commit is over sooner than a sleep would be
_LONGEST_SLEEP = 0.02

# sqlite3 looks for an adapter for None, so the usual commit leaves `script` out.
_APPEND = "INSERT INTO entries (key, checksum, body, counted) VALUES (?, ?, ?, 1)"
_APPEND_WITH_SCRIPT = "INSERT INTO entries (key, checksum, body, script, counted) VALUES (?, ?, ?, ?, 1)"

_dice = random.Random()


class SqliteDatabase:
    """Shared, so that ten thousand interpreters need no more descriptors than one."""

    def __init__(self, path: str) -> None:
        self.location = path
        self.doorbell = Doorbell(lambda: self.read(with_mail))
        self._slots = SlotLocks(f"{path}-lock")
        self._connections = 0
        """How many there have been. SQLite's own counters start again with each."""
        self._users: list[None] = []  # changed without a lock: see `close`
        self._mutex = threading.RLock()
        self._connection: Connection | None = None

    @classmethod
    async def open(cls, path: str | os.PathLike[str], *, create: bool) -> "SqliteDatabase":
        given = os.path.expanduser(os.fsdecode(path))
        real = await asyncio.to_thread(os.path.realpath, given) if _is_watched() else os.path.realpath(given)
        with _registry_mutex:
            database, exists = _registry.get(real), os.path.exists(real)
            if not (create or exists):
                raise NotFoundError(f"There is no store at {real}.")
            if database is None or not exists:
                database = _registry[real] = cls(real)
            database.retain()
        try:
            await database.use(lambda _: None, create=create)
        except BaseException:
            database.close()
            raise
        return database

    async def read(self, work: Callable[[Query], T]) -> T:
        return await self.use(lambda connection: connection.read(work))

    async def write(self, work: Callable[[Query], T], *, fsync: bool, alone: bool = True) -> T:
        return await self.use(lambda connection: connection.write(work, fsync))

    async def append(self, row: Row, change: Change | None, owner: object, *, fsync: bool) -> None:
        """A lock cannot expire, so `owner` is not checked. The key refuses a writer who was overtaken."""
        statement = (_APPEND, row[:3]) if row[3] is None else (_APPEND_WITH_SCRIPT, row)
        if change:
            await self.write(lambda query: (query(*statement), query(CHANGE_STATE, change)), fsync=fsync)
            return
        # The usual commit is one statement, on a connection that is open and free.
        if not _is_watched() and self._mutex.acquire(False):
            try:
                if self._connection:
                    self._connection.execute(statement, fsync)
                    return
            except Locked:
                pass
            finally:
                self._mutex.release()
        await self.use(lambda connection: connection.execute(statement, fsync))

    @contextlib.asynccontextmanager
    async def own(self, slot: int, refusal: Callable[[], BusyError]) -> AsyncIterator[None]:
        try:
            acquired = self._slots.acquire(slot)
        except OSError as error:
            raise StoreError(
                f"Cannot lock the store {self.location} ({error}). It and its folder must be writable."
            ) from error
        if not acquired:
            raise refusal()
        try:
            yield
        finally:
            self._slots.release(slot)

    def owned(self, query: Query, slots: Collection[int]) -> set[int]:
        return set(filter(self._slots.is_held, slots))

    async def revision(self) -> object:
        sql = "SELECT data_version, total_changes() FROM pragma_data_version"
        return await self.read(lambda query: (self._connections, query(sql)))

    async def shrink(self, spare: float = 0) -> None:
        with contextlib.suppress(StoreError, BusyError):
            await self.use(lambda connection: connection.shrink(spare))

    async def scrub(self) -> None:
        # Deleted rows are zeroed, but copies that SQLite left behind when it moved them earlier are not.
        await self.use(Connection.rewrite, slow=True)
        await self.use(Connection.empty_log, slow=True)

    def retain(self) -> None:
        self._users.append(None)

    def close(self) -> None:
        # The garbage collector calls this on any thread, under any lock, so it must never wait.
        self._users.pop()
        if not self._users and self._mutex.acquire(blocking=False):
            try:
                if not self._users:
                    self._disconnect()
                    self._slots.close()
            finally:
                self._mutex.release()

    async def use(self, action: Callable[[Connection], T], *, create: bool = False, slow: bool = False) -> T:
        """An action that is `slow` takes time in proportion to the store, and so runs on another thread."""
        deadline, pause = None, 0.0005
        while True:
            try:
                if slow or _is_watched():
                    return await asyncio.to_thread(self._attempt, action, create)
                return self._attempt(action, create)
            except Locked:
                deadline = deadline or time.monotonic() + BUSY_SECONDS
                if time.monotonic() > deadline:
                    raise _kept_locked(self.location) from None
            await asyncio.sleep(pause * _dice.random())
            pause = min(2 * pause, _LONGEST_SLEEP)

    def _attempt(self, action: Callable[[Connection], T], create: bool) -> T:
        if not self._mutex.acquire(True, _THREAD_SECONDS):
            raise Locked
        try:
            connection = self._connection
            if connection is None or connection.is_outdated():
                self._disconnect()
                if not self._users:
                    raise StoreError(f"The store {self.location} has been closed.")
                connection = self._connection = Connection(self.location, self._slots, create=create)
                self._connections += 1
            return action(connection)
        finally:
            self._mutex.release()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def _is_watched() -> bool:
    """Whether calls to SQLite are forbidden on an event loop, as `langgraph dev` has blockbuster see to.

    Elsewhere they are made there, since they never wait for a lock and are quicker than a hop to a thread.
    """
    return "blockbuster" in sys.modules


def explain_foreign(error: sqlite3.Error, path: str) -> Exception:
    """For an error from a connection that is not ours, and that has waited for `BUSY_SECONDS`."""
    explained = explain(error, path)
    return _kept_locked(path) if isinstance(explained, Locked) else explained


def _kept_locked(path: str) -> BusyError:
    return BusyError(f"Another program has kept {path} locked for {BUSY_SECONDS} s.")


_registry: weakref.WeakValueDictionary[str, SqliteDatabase] = weakref.WeakValueDictionary()
_registry_mutex = threading.RLock()
_forking: list[SqliteDatabase] = []


def _before_fork() -> None:
    # SQLite keeps track of its locks for the whole process. A child that inherited an open connection
    # would take none, even through a new one, and lose its commits when the parent closed the store.
    _registry_mutex.acquire()
    for database in list(_registry.values()):
        database._mutex.acquire()
        _forking.append(database)
        database._disconnect()


def _after_fork(*, child: bool = False) -> None:
    while _forking:
        database = _forking.pop()
        if child:
            database._slots.disown()
        database._mutex.release()
    _registry_mutex.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=lambda: _after_fork(child=True)
    )
