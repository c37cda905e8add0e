"""Objects in an SQLite file. One is kept for as long as another, or a version, refers to it."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard

from forkpoint.errors import StoreError

_APPLICATION, _FORMAT = int.from_bytes(b"fpws"), 1
_TABLES = (
    "CREATE TABLE objects (hash TEXT PRIMARY KEY, content BLOB NOT NULL)",
    "CREATE TABLE refs (parent TEXT, child TEXT, PRIMARY KEY (parent, child)) WITHOUT ROWID",
    "CREATE INDEX refs_by_child ON refs (child)",
    "CREATE TABLE versions (number INTEGER PRIMARY KEY AUTOINCREMENT, thread TEXT NOT NULL, "
    "name TEXT NOT NULL, root TEXT, files_id TEXT, added INTEGER NOT NULL, UNIQUE (thread, name))",
    "CREATE INDEX versions_by_root ON versions (root)",
    "CREATE TABLE threads (thread TEXT PRIMARY KEY, head TEXT, first TEXT, seen TEXT, since INTEGER)",
)
# Another worker holds the lock for as long as it takes to store or read a whole workspace.
_LOCK_SECONDS = 600


class Damaged(Exception):
    """The file is not as forkpoint wrote it."""


class Objects:
    """Within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.added = 0
        """How many bytes `put` has stored."""
        self._compressor, self._decompressor = zstandard.ZstdCompressor(1), zstandard.ZstdDecompressor()

    def put(self, content: bytes, children: Iterable[str] | None = None) -> str:
        """`children` is for a folder."""
        name = _hash(content, is_folder=children is not None)
        if not self.database.execute("SELECT 1 FROM objects WHERE hash = ?", [name]).fetchone():
            packed = self._compressor.compress(content)
            self.added += len(packed)
            self.database.execute("INSERT INTO objects VALUES (?, ?)", [name, packed])
            self.database.executemany(
                "INSERT INTO refs VALUES (?, ?)", ((name, c) for c in set(children or ()))
            )
        return name

    def get(self, name: str, most_bytes: int, *, is_folder: bool = False) -> bytes:
        row = self.database.execute("SELECT content FROM objects WHERE hash = ?", [name]).fetchone()
        if not row or not isinstance(row[0], bytes):
            raise Damaged("a part of it is missing")
        if not 0 <= zstandard.frame_content_size(row[0]) <= most_bytes:
            raise Damaged("a part of it is larger than any can be")
        content = self._decompressor.decompress(row[0])
        if _hash(content, is_folder=is_folder) != name:
            raise Damaged("a checksum does not match")
        return content

    def collect(self, roots: Iterable[str | None]) -> None:
        """Deletes these, and what they refer to, as far as nothing else needs them."""
        execute, doubtful = self.database.execute, {root for root in roots if root}
        needed = (
            "SELECT 1 FROM refs WHERE child = :it UNION ALL SELECT 1 FROM versions WHERE root = :it LIMIT 1"
        )
        while doubtful:
            if not execute(needed, {"it": (name := doubtful.pop())}).fetchone():
                doubtful.update(
                    child for (child,) in execute("SELECT child FROM refs WHERE parent = ?", [name])
                )
                execute("DELETE FROM refs WHERE parent = ?", [name])
                execute("DELETE FROM objects WHERE hash = ?", [name])


def _hash(content: bytes, *, is_folder: bool) -> str:
    """A file that happens to hold a folder's bytes must not stand in for it: it refers to nothing."""
    return ("d" if is_folder else "") + hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def transaction(path: Path, mode: str) -> Iterator[Objects]:
    """`mode` is "write", "read", or "inspect" for a file that someone handed us, which is never changed.

    There is no write-ahead log: that needs memory in common, which workers on two machines lack, and it
    would keep what has been erased.
    """
    address = path.absolute().as_uri() + ("?immutable=1&mode=ro" if mode == "inspect" else "?mode=rw")
    try:
        database = sqlite3.connect(address, uri=True, timeout=_LOCK_SECONDS, isolation_level=None)
        with contextlib.closing(database):
            database.execute("PRAGMA secure_delete = ON")
            if mode == "write" and not path.stat().st_size:
                database.execute("PRAGMA auto_vacuum = FULL")
            database.execute("BEGIN IMMEDIATE" if mode == "write" else "BEGIN")
            _require_ours(database, create=mode == "write")
            yield Objects(database)
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise StoreError(f"The saved files in {path} cannot be read or written: {error}.") from None
    except (Damaged, sqlite3.DatabaseError, zstandard.ZstdError, UnicodeDecodeError) as error:
        raise StoreError(
            f"{path} is damaged, or is not a sandbox that forkpoint saved: {error!s:.200}."
        ) from None


def _require_ours(database: sqlite3.Connection, *, create: bool) -> None:
    [[application]], [[format]] = map(database.execute, ("PRAGMA application_id", "PRAGMA user_version"))
    tables = {
        sql
        for (sql,) in database.execute(
            "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        )
    }
    if create and not tables and not application:
        for statement in (
            *_TABLES,
            f"PRAGMA application_id = {_APPLICATION}",
            f"PRAGMA user_version = {_FORMAT}",
        ):
            database.execute(statement)
    elif application == _APPLICATION and format > _FORMAT:
        raise Damaged("it is from a newer release, so upgrade forkpoint")
    elif application != _APPLICATION or tables != set(_TABLES):
        raise Damaged("it holds something else")
