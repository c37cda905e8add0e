"""One guarded connection to an SQLite store. It never waits: where it would have to, it raises `Locked`."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from forkpoint.errors import StoreError
from forkpoint.store import names
from forkpoint.store.sql.database import Query
from forkpoint.store.sqlite import guard, locks, schema
from forkpoint.store.sqlite.guard import Guard
from forkpoint.store.sqlite.locks import Claim, SlotLocks

T = TypeVar("T")

_CHECKPOINT_FRAMES = 4000  # with our small pages, the usual 4 MB
_WRITERS_SLOT = 0  # no run has this id


class Locked(Exception):
    """Someone else has the file for now. Nothing was changed."""


class Connection:
    def __init__(self, path: str, slots: SlotLocks, *, create: bool) -> None:
        self._path, self._slots = path, slots
        self._guard: Guard | None = None
        self._fsync = False
        self._next_checkpoint = _CHECKPOINT_FRAMES
        self._read_only = os.path.isfile(path) and not all(
            os.access(each, os.W_OK) for each in (path, os.path.dirname(path))
        )
        self._frozen: object = None
        mode = "rwc" if create else "rw"
        if self._read_only:
            # With no log there is no writer. SQLite would want to make one, unless the file is fixed.
            self._frozen = None if os.path.exists(f"{path}-wal") else self._signature()
            mode = "ro&immutable=1" if self._frozen else "ro"
        try:
            self._sqlite = sqlite3.connect(
                f"{Path(path).as_uri()}?mode={mode}",
                uri=True,
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise explain(error, path) from error
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def query(self, sql: str, parameters: Sequence[object] = (), /) -> list[Any]:
        try:
            return self._sqlite.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise explain(error, self._path) from error
        except UnicodeDecodeError as error:  # SQLite's own message quotes the damage
            raise _damaged(self._path, "its schema cannot be read") from error

    def read(self, work: Callable[[Query], T]) -> T:
        self._claim(guard.READING)
        try:
            return self._transaction("BEGIN", work)
        finally:
            self._release(guard.READING)

    def write(self, work: Callable[[Query], T], fsync: bool) -> T:
        return self._writing(lambda: self._transaction("BEGIN IMMEDIATE", work), (), fsync)

    def execute(self, statement: tuple[str, Sequence[object]], fsync: bool) -> None:
        """A write that is one statement, with its parameters."""
        self._writing(self.query, statement, fsync)

    def shrink(self, spare: float) -> None:
        """Gives free pages back to the file system."""
        sql = "SELECT freelist_count > ? * page_count FROM pragma_freelist_count, pragma_page_count"
        if self.read(lambda query: query(sql, (spare,))) == [(0,)]:
            return
        with contextlib.suppress(sqlite3.Error):  # `execute` would free only one page
            self._writing(self._sqlite.executescript, ("PRAGMA incremental_vacuum",), False)

    def rewrite(self) -> None:
        """Builds the file afresh from its rows."""
        self.execute(("VACUUM", ()), False)

    def trim_log(self) -> None:
        """For commits by other connections. Ours see to this themselves."""
        if self._guard and (self._guard.frames() or 0) >= _CHECKPOINT_FRAMES:
            self._checkpoint()

    def empty_log(self) -> None:
        """Copies the log into the file, and cuts it to nothing."""
        if self._guard:
            self._checkpoint()
        with contextlib.ExitStack() as stack:
            for claim in (guard.EMPTYING, guard.READING):
                self._claim(claim)
                stack.callback(self._release, claim)
            if self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                raise Locked

    def is_outdated(self) -> bool:
        """Whether a file that we took to be fixed has been written since."""
        return self._frozen is not None and self._frozen != self._signature()

    def close(self) -> None:
        if self._guard:
            self._guard.close()
            self._guard = None
        self._sqlite.close()
        guard.close_idle()

    def _prepare(self) -> None:
        query, path = self.query, self._path
        query("PRAGMA synchronous = NORMAL")
        query("PRAGMA fullfsync = ON")  # on macOS, plain fsync leaves data in the drive's cache
        query("PRAGMA secure_delete = ON")
        empty = self._transaction("BEGIN", lambda query: schema.is_empty(query, path))
        if empty:
            query("PRAGMA page_size = 1024")  # most commits are one short row, and write a whole page
            query("PRAGMA auto_vacuum = INCREMENTAL")
            self._transaction("BEGIN IMMEDIATE", lambda query: schema.upgrade(query, path))
        if not self._read_only:
            query("PRAGMA journal_mode = WAL")
        query("PRAGMA user_version")  # any read makes the log's index, on which the guard takes its locks
        try:
            self._guard = None if self._frozen else Guard.of(path)
        except OSError as error:
            raise StoreError(f"Cannot lock the store {path}: {error}") from error
        # SQLite's own checkpoints come at the end of a commit, when the guard would keep them out.
        query(f"PRAGMA wal_autocheckpoint = {0 if self._guard else _CHECKPOINT_FRAMES}")
        if self._read_only:
            query("PRAGMA temp_store = MEMORY")
            self.read(schema.stand_in)
        elif not self.read(schema.is_current):
            self.write(lambda query: schema.upgrade(query, path), False)

    def _transaction(self, begin: str, work: Callable[[Query], T]) -> T:
        self.query(begin)
        try:
            result = work(self.query)
            self.query("COMMIT")
            return result
        finally:
            if self._sqlite.in_transaction:
                self._sqlite.rollback()

    def _writing(self, action: Callable[..., T], arguments: Sequence[object], fsync: bool) -> T:
        if self._read_only:
            raise StoreError(f"Cannot write to the store {self._path}. It and its folder must be writable.")
        if fsync != self._fsync:
            self.query(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
            self._fsync = fsync
        self._claim(guard.WRITING)
        try:
            frames = self._guard.frames() if self._guard else 0
            if frames is not None:
                result: T = action(*arguments)
        finally:
            self._release(guard.WRITING)
        if frames is None:  # SQLite mends the index at the next read, for which it needs the locks we held
            self.read(lambda query: query("PRAGMA user_version"))
            raise Locked
        if frames < _CHECKPOINT_FRAMES:
            self._next_checkpoint = _CHECKPOINT_FRAMES
        elif frames >= self._next_checkpoint:
            self._next_checkpoint = frames + _CHECKPOINT_FRAMES // 20  # in case a reader is in the way
            with contextlib.suppress(Locked, StoreError):  # what was committed is safe in the log
                self._checkpoint()
        return result

    def _checkpoint(self) -> None:
        self._claim(guard.CHECKPOINTING)
        try:
            self.query("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            self._release(guard.CHECKPOINTING)

    def _claim(self, claim: Claim) -> None:
        try:
            if self._guard:
                self._guard.apply(claim.take)
            # With no guard, a byte of the lock file still keeps forkpoint's commits and checkpoints apart.
            elif claim is not guard.READING and not self._slots.acquire(_WRITERS_SLOT):
                raise Locked
        except OSError as error:
            if self._guard and error.errno in locks.TAKEN:
                raise Locked from None
            raise StoreError(f"Cannot lock the store {self._path}: {error}") from error

    def _release(self, claim: Claim) -> None:
        if self._guard:
            self._guard.apply(claim.free)
        elif claim is not guard.READING:
            self._slots.release(_WRITERS_SLOT)

    def _signature(self) -> object:
        with contextlib.suppress(OSError):
            found = os.stat(self._path)
            return found.st_mtime_ns, found.st_size, os.path.exists(f"{self._path}-wal")
        return "gone"


def explain(error: sqlite3.Error, path: str) -> Exception:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_CONSTRAINT:
            return names.overtaken()
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED | sqlite3.SQLITE_PROTOCOL:
            return Locked()
        case sqlite3.SQLITE_NOTADB:
            return StoreError(f"{path} is not a forkpoint store, or its start is damaged.")
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
            return _damaged(path, error)
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            return StoreError(
                f"Cannot write to {path} ({error}). The disk may be full. What was recorded is "
                "safe: free some space and run again."
            )
        case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
            return StoreError(
                f"Cannot open the store {path} ({error}). Its folder must exist and be writable."
            )
    return StoreError(f"The store {path} cannot be used: {error}")


def _damaged(path: str, why: object) -> StoreError:
    return StoreError(f"The store {path} is damaged ({why}). Restore it from a backup.")
