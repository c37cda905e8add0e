"""The SQLite file: its schema, and one connection to it for the whole process."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from forkpoint.errors import BusyError, NotFoundError, StoreError
from forkpoint.store.locks import RunLocks

APPLICATION_ID = int.from_bytes(b"fkpt")
SCHEMA_VERSION = 1
_BUSY_SECONDS = 30

# `key` is run * 2**32 + position, so that a commit touches one B-tree and a run's rows lie together.
_SCHEMA = (
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT UNIQUE,             -- NULL: deleted, but its branches still need some of its entries
        parent INTEGER,
        inherited INTEGER NOT NULL,   -- entries up to this position are the parent's
        created INTEGER NOT NULL)""",
    "CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL",
    """CREATE TABLE entries (
        key INTEGER PRIMARY KEY,
        script TEXT,                  -- the script's id as JSON, on its first and last entry
        checksum INTEGER NOT NULL,
        body BLOB NOT NULL)""",
    "CREATE INDEX entries_by_script ON entries (script) WHERE script IS NOT NULL",
    "CREATE TABLE snapshots (key INTEGER PRIMARY KEY, base INTEGER, blob BLOB NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


class Database:
    """Shared, so that ten thousand interpreters need no more descriptors than one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.locks = RunLocks(f"{path}-lock")
        self.connections = 0
        """How many there have been. SQLite's own counters start again with each."""
        self._users: list[None] = []  # changed without a lock: see `close`
        self._fsync = False
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, create: bool) -> "Database":
        real = os.path.realpath(os.path.expanduser(os.fsdecode(path)))
        with _registry_mutex:
            database, exists = _registry.get(real), os.path.exists(real)
            if not (create or exists):
                raise NotFoundError(f"There is no store at {real}.")
            if database is None or not exists:
                database = _registry[real] = cls(real)
            database._users.append(None)
            try:
                with database._mutex:
                    if database._connection is None:
                        database._connect(create=create)
            except BaseException:
                database.close()
                raise
            return database

    def close(self) -> None:
        # The garbage collector calls this on any thread, under any lock, so it must never wait.
        self._users.pop()
        if not self._users and self._mutex.acquire(blocking=False):
            try:
                if not self._users:
                    self._disconnect()
                    self.locks.close()
            finally:
                self._mutex.release()

    def query(self, sql: str, parameters: Sequence[object] = (), *, fsync: bool | None = None) -> list[Any]:
        """Runs one statement. A write that is not in a transaction says how durable it must be."""
        with self._mutex:
            connection = self._connection or self._connect(create=False)
            try:
                if fsync is not None and fsync != self._fsync:
                    connection.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
                    self._fsync = fsync
                return connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self.explain(error) from error
            except UnicodeDecodeError as error:  # SQLite's own message quotes the damage
                raise self._damaged("its schema cannot be read") from error

    @contextlib.contextmanager
    def transaction(self, *, fsync: bool | None = None) -> Iterator[None]:
        """Without `fsync`, a consistent view for reading."""
        with self._mutex:
            self.query("BEGIN" if fsync is None else "BEGIN IMMEDIATE", fsync=fsync)
            try:
                yield
                self.query("COMMIT")
            finally:
                if self._connection and self._connection.in_transaction:
                    self._connection.rollback()

    def shrink(self) -> None:
        """Gives free pages back to the file system."""
        with self._mutex, contextlib.suppress(sqlite3.Error):
            if self._connection:
                self._connection.executescript("PRAGMA incremental_vacuum")

    def _connect(self, *, create: bool) -> sqlite3.Connection:
        if not self._users:
            raise StoreError(f"The store {self.path} has been closed.")
        address = f"{Path(self.path).as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            connection = sqlite3.connect(
                address, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self.explain(error) from error
        self._connection, self._fsync = connection, False
        self.connections += 1
        try:
            self._prepare()
        except BaseException:
            self._disconnect()
            raise
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _prepare(self) -> None:
        self.query("PRAGMA synchronous = NORMAL")
        self.query("PRAGMA fullfsync = ON")  # on macOS, plain fsync leaves data in the drive's cache
        self.query("PRAGMA wal_autocheckpoint = 4000")  # with our small pages, the usual 4 MB
        with self.transaction():
            empty = self._is_empty()
        if empty:
            self.query("PRAGMA page_size = 1024")  # most commits are one short row, and write a whole page
            self.query("PRAGMA auto_vacuum = INCREMENTAL")
            with self.transaction(fsync=False):
                for statement in _SCHEMA if self._is_empty() else ():
                    self.query(statement)
        # Changing the journal mode does not wait for other connections by itself.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self.query("PRAGMA journal_mode = WAL")
                return
            except BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _is_empty(self) -> bool:
        """Raises unless the file is empty or a store that this release can read."""
        [(application,)] = self.query("PRAGMA application_id")
        [(version,)] = self.query("PRAGMA user_version")
        if application == 0 and not self.query("SELECT 1 FROM sqlite_master LIMIT 1"):
            return True
        if application != APPLICATION_ID:
            raise StoreError(f"{self.path} is another program's database, not a forkpoint store.")
        if version > SCHEMA_VERSION:
            raise StoreError(
                f"{self.path} is from a newer release of forkpoint (store version {version}; "
                f"this release reads up to {SCHEMA_VERSION}). Upgrade forkpoint."
            )
        return False

    def _damaged(self, why: object) -> StoreError:
        return StoreError(f"The store {self.path} is damaged ({why}). Restore it from a backup.")

    def explain(self, error: sqlite3.Error) -> Exception:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_CONSTRAINT:
                return BusyError(
                    "Another writer has advanced this run, so this write was refused. Try again."
                )
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return BusyError(f"Another program has kept {self.path} locked for {_BUSY_SECONDS} s.")
            case sqlite3.SQLITE_NOTADB:
                return StoreError(f"{self.path} is not a forkpoint store, or its start is damaged.")
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
                return self._damaged(error)
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return StoreError(
                    f"Cannot write to {self.path} ({error}). The disk may be full. What was recorded is "
                    "safe: free some space and run again."
                )
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
                return StoreError(
                    f"Cannot open the store {self.path} ({error}). Its folder must exist and be writable."
                )
        return StoreError(f"The store {self.path} cannot be used: {error}")


_registry: weakref.WeakValueDictionary[str, Database] = weakref.WeakValueDictionary()
_registry_mutex = threading.RLock()
_forking: list[Database] = []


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
            database.locks.disown()
        database._mutex.release()
    _registry_mutex.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=lambda: _after_fork(child=True)
    )
