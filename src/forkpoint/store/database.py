"""The SQLite file: its schema, and one connection to it for the whole process."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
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
        self._users = 0
        self._fsync = False
        self._mutex = threading.RLock()
        try:
            self._connection = sqlite3.connect(
                path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._explain(error) from error
        try:
            self._prepare()
        except BaseException:
            self._connection.close()
            raise

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, create: bool) -> "Database":
        real = os.path.realpath(os.path.expanduser(path))
        with _registry_mutex:
            if not create and not os.path.exists(real):
                raise NotFoundError(f"There is no store at {real}.")
            if real not in _registry or not os.path.exists(real):
                _registry[real] = cls(real)
            _registry[real]._users += 1
            return _registry[real]

    def close(self) -> None:
        with _registry_mutex, self._mutex:
            self._users -= 1
            if self._users == 0:
                if _registry.get(self.path) is self:
                    del _registry[self.path]
                self._connection.close()
                self.locks.close()

    def query(self, sql: str, parameters: Sequence[object] = (), *, fsync: bool | None = None) -> list[Any]:
        """Runs one statement. A write that is not in a transaction says how durable it must be."""
        with self._mutex:
            try:
                if fsync is not None and fsync != self._fsync:
                    self._connection.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
                    self._fsync = fsync
                return self._connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._explain(error) from error

    @contextlib.contextmanager
    def transaction(self, *, fsync: bool | None = None) -> Iterator[None]:
        """Without `fsync`, a consistent view for reading."""
        with self._mutex:
            self.query("BEGIN" if fsync is None else "BEGIN IMMEDIATE", fsync=fsync)
            try:
                yield
                self.query("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.rollback()

    def shrink(self) -> None:
        """Gives free pages back to the file system."""
        with self._mutex, contextlib.suppress(sqlite3.Error):
            self._connection.executescript("PRAGMA incremental_vacuum")

    def _prepare(self) -> None:
        self.query("PRAGMA synchronous = NORMAL")
        self.query("PRAGMA fullfsync = ON")  # on macOS, plain fsync leaves data in the drive's cache
        with self.transaction():
            empty = self._is_empty()
        if empty:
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

    def _explain(self, error: sqlite3.Error) -> Exception:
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
                return StoreError(f"The store {self.path} is damaged ({error}). Restore it from a backup.")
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


_registry: dict[str, Database] = {}
_registry_mutex = threading.RLock()
_inherited: list[Database] = []


def _after_fork() -> None:
    # A connection must be neither used nor closed in a child process.
    global _registry_mutex
    _inherited.extend(_registry.values())
    _registry.clear()
    _registry_mutex = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
