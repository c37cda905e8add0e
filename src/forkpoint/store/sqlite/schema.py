"""The tables of an SQLite store, and how one from an earlier release gains those that it lacks.

Version 1 had `runs`, `entries` and `snapshots`. Everything since is an addition that its code can ignore,
and triggers keep the additions true while that code writes. So the version is still 1, and during a rolling
upgrade both releases use the same file.
"""

import json

from forkpoint.errors import StoreError
from forkpoint.store.base import AGENT_RUNS, REPLIES
from forkpoint.store.sql.database import UNKNOWN, Query

APPLICATION_ID = int.from_bytes(b"fkpt")
VERSION = 1

_FIRST_TABLES = (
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
    f"PRAGMA user_version = {VERSION}",
)

# `{0}` is `main`, or else `temp` for a store that cannot be written.
_LATER_TABLES = (
    """CREATE TABLE {0}.states (
        run INTEGER PRIMARY KEY,
        family INTEGER NOT NULL,
        state TEXT NOT NULL,
        changed INTEGER NOT NULL,     -- when the state last changed
        due INTEGER,
        reached INTEGER)""",
    "CREATE INDEX {0}.states_by_family ON states (family)",
    "CREATE INDEX {0}.states_by_state ON states (state)",
    "CREATE INDEX {0}.states_by_change ON states (changed)",
    "CREATE INDEX {0}.states_by_due ON states (due) WHERE due IS NOT NULL",
    """CREATE TABLE {0}.labels (
        run INTEGER NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (run, key)) WITHOUT ROWID""",
    "CREATE INDEX {0}.labels_by_value ON labels (key, value, run)",
    "CREATE TABLE {0}.inbox (id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, body BLOB NOT NULL)",
    "CREATE INDEX {0}.inbox_by_run ON inbox (run)",
    """CREATE TABLE {0}.records (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        kind TEXT NOT NULL,
        key BLOB NOT NULL,
        time INTEGER NOT NULL,
        about TEXT,
        fields TEXT NOT NULL,
        blob BLOB,
        UNIQUE (kind, key))""",
    "CREATE INDEX {0}.records_by_kind ON records (kind)",
    "CREATE INDEX {0}.records_by_run ON records (about, kind) WHERE about IS NOT NULL",
    f"""INSERT INTO {{0}}.states WITH RECURSIVE families (run, family) AS (
            SELECT id, id FROM runs WHERE parent IS NULL
            UNION ALL SELECT id, family FROM families JOIN runs ON parent = run AND id > run)
        SELECT run, family, '{UNKNOWN}', 0, NULL, NULL
        FROM families JOIN runs ON id = run WHERE name IS NOT NULL""",
    # Runs that have lost their parent, which are listed as damaged.
    f"""INSERT OR IGNORE INTO {{0}}.states
        SELECT id, id, '{UNKNOWN}', 0, NULL, NULL FROM runs WHERE name IS NOT NULL""",
)

_FOR_EARLIER_RELEASES = (
    # Set by a writer that keeps `states` itself.
    "ALTER TABLE entries ADD COLUMN counted INTEGER",
    f"""CREATE TRIGGER uncounted_entry AFTER INSERT ON entries WHEN new.counted IS NULL BEGIN
        UPDATE states SET state = '{UNKNOWN}', changed = 0, due = NULL
        WHERE run = new.key >> 32 AND state != '{UNKNOWN}'; END""",
    f"""CREATE TRIGGER new_run AFTER INSERT ON runs BEGIN
        INSERT INTO states VALUES (
            new.id, coalesce((SELECT family FROM states WHERE run = new.parent), new.id),
            '{UNKNOWN}', 0, NULL, NULL);
        INSERT INTO labels SELECT new.id, key, value FROM labels WHERE run = new.parent; END""",
    """CREATE TRIGGER deleted_run AFTER UPDATE OF name ON runs WHEN new.name IS NULL BEGIN
        DELETE FROM states WHERE run = new.id;
        DELETE FROM labels WHERE run = new.id;
        DELETE FROM inbox WHERE run = new.id; END""",
)

# Tables in which earlier releases keep what are now records: the kind, the key's column, and the columns of
# the preferred id, the time, the blob, the run that it is about, and the fields.
_EARLIER_RECORDS = {
    "agent_runs": (AGENT_RUNS, "name", "id, 0, NULL, name", ("format", "thread", "origin", "shared")),
    "http_receipts_1": (REPLIES, "key", "NULL, time * 1000, body, NULL", ("request", "mark", "status")),
}
_DROPPED_REPLY = f"""CREATE TRIGGER IF NOT EXISTS dropped_reply AFTER UPDATE OF blob ON records
    WHEN new.kind = '{REPLIES}' AND new.blob IS NULL BEGIN
    UPDATE http_receipts_1 SET body = NULL WHERE key = CAST(new.key AS TEXT); END"""


def is_empty(query: Query, path: str) -> bool:
    """Raises unless the file is empty or a store that this release can read."""
    [(application,)] = query("PRAGMA application_id")
    [(version,)] = query("PRAGMA user_version")
    if application == 0 and not query("SELECT 1 FROM sqlite_master LIMIT 1"):
        return True
    if application != APPLICATION_ID:
        raise StoreError(f"{path} is another program's database, not a forkpoint store.")
    if version > VERSION:
        raise StoreError(
            f"{path} is from a newer release of forkpoint (store version {version}; "
            f"this release reads up to {VERSION}). Upgrade forkpoint."
        )
    return False


def is_current(query: Query) -> bool:
    return _has(query, "states") and not any(_unadopted(query, table, 1) for table in _earlier_tables(query))


def upgrade(query: Query, path: str) -> None:
    """In one transaction, so that a kill leaves the store as it was."""
    for statement in _FIRST_TABLES if is_empty(query, path) else ():
        query(statement)
    if not _has(query, "states"):
        for statement in (*_LATER_TABLES, *_FOR_EARLIER_RELEASES):
            query(statement.format("main"))
    for table in _earlier_tables(query):
        kind, key, *_ = _EARLIER_RECORDS[table]
        # The earlier release still reads its table, so a row stays there for as long as its record does.
        query(
            f"CREATE TRIGGER IF NOT EXISTS deleted_from_{table} AFTER DELETE ON records "
            f"WHEN old.kind = '{kind}' BEGIN DELETE FROM {table} WHERE {key} = CAST(old.key AS TEXT); END"
        )
        if kind == REPLIES:
            query(_DROPPED_REPLY)
        _adopt(query, table)


def stand_in(query: Query) -> None:
    """For an earlier release's store that cannot be written: the later tables, in this connection alone."""
    if not _has(query, "states"):
        for statement in _LATER_TABLES:
            query(statement.format("temp"))
        for table in _earlier_tables(query):
            _adopt(query, table)


def _has(query: Query, table: str) -> bool:
    return bool(query("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)))


def _earlier_tables(query: Query) -> list[str]:
    return [table for table in _EARLIER_RECORDS if _has(query, table)]


def _unadopted(query: Query, table: str, limit: int) -> list[tuple[object, ...]]:
    kind, key, columns, fields = _EARLIER_RECORDS[table]
    return query(
        f"SELECT CAST({key} AS BLOB), {columns}, {', '.join(fields)} FROM {table} AS old WHERE NOT EXISTS "
        f"(SELECT 1 FROM records WHERE kind = ? AND key = CAST(old.{key} AS BLOB)) ORDER BY rowid LIMIT ?",
        (kind, limit),
    )


def _adopt(query: Query, table: str) -> None:
    kind, _, _, names = _EARLIER_RECORDS[table]
    for key, id, time, blob, about, *values in _unadopted(query, table, -1):
        # An agent run keeps its id where it can, because both releases lock it by that.
        free = not query("SELECT 1 FROM records WHERE id = ?", (id,))
        fields = json.dumps(dict(zip(names, values, strict=True)))
        query(
            "INSERT INTO records (id, kind, key, time, about, fields, blob) VALUES (?, ?, ?, ?, ?, ?, ?)",
            (id if free else None, kind, key, time, about, fields, blob),
        )
