"""The tables of a Postgres store, in a schema of their own. They are SQLite's, with leases for locks."""

from forkpoint.errors import StoreError
from forkpoint.store.sql.database import Query
from forkpoint.store.sql.records import FIRST_SLOT

VERSION = 1

_TABLES = f"""
CREATE TABLE forkpoint_version AS SELECT {VERSION} AS version;

CREATE TABLE runs (
    id bigint GENERATED ALWAYS AS IDENTITY (MAXVALUE {FIRST_SLOT - 1}) PRIMARY KEY,
    name text UNIQUE,
    parent bigint,
    inherited bigint NOT NULL,
    created bigint NOT NULL);
CREATE INDEX ON runs (parent, inherited) WHERE parent IS NOT NULL;

CREATE TABLE entries (key bigint PRIMARY KEY, script text, checksum bigint NOT NULL, body bytea NOT NULL,
    counted smallint);
CREATE INDEX ON entries (substr(script, 1, 200), key) WHERE script IS NOT NULL;

CREATE TABLE snapshots (key bigint PRIMARY KEY, base bigint, blob bytea NOT NULL);
ALTER TABLE snapshots ALTER blob SET STORAGE EXTERNAL;  -- they are compressed already

CREATE TABLE states (
    run bigint PRIMARY KEY, family bigint NOT NULL, state text NOT NULL, changed bigint NOT NULL, due bigint,
    reached bigint);
CREATE INDEX ON states (family, run);
CREATE INDEX ON states (state, run);
CREATE INDEX ON states (changed);
CREATE INDEX ON states (due) WHERE due IS NOT NULL;

CREATE TABLE labels (run bigint, key text, value text NOT NULL, PRIMARY KEY (run, key));
CREATE INDEX ON labels (key, value, run);

CREATE TABLE inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run bigint NOT NULL, body bytea NOT NULL);
CREATE INDEX ON inbox (run);

CREATE TABLE records (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text NOT NULL,
    key bytea NOT NULL,
    time bigint NOT NULL,
    about text,
    fields text NOT NULL,
    blob bytea,
    UNIQUE (kind, key));
CREATE INDEX ON records (kind, id);
CREATE INDEX ON records (about, kind) WHERE about IS NOT NULL;

-- The latest mark of each lease, and when it runs out by the server's clock.
CREATE TABLE leases (
    slot bigint PRIMARY KEY,
    number bigint NOT NULL,
    owner text NOT NULL,
    seconds float8 NOT NULL,
    note text NOT NULL,
    nonce text NOT NULL,
    ends timestamptz NOT NULL) WITH (fillfactor = 70);

CREATE FUNCTION end_lease() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_TABLE_NAME = 'states' THEN DELETE FROM leases WHERE slot = old.run;
    ELSE DELETE FROM leases WHERE slot = {FIRST_SLOT} + old.id;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER end_lease AFTER DELETE ON states FOR EACH ROW EXECUTE FUNCTION end_lease();
CREATE TRIGGER end_lease AFTER DELETE ON records FOR EACH ROW EXECUTE FUNCTION end_lease();

-- A commit. As a function it takes one round trip, and the server keeps its plans, even behind PgBouncer.
-- The lock on the lease makes a takeover wait for this commit, or else this commit see the takeover.
-- It names its schema, since setting the search path would add to the cost of each commit.
CREATE FUNCTION append(
    _key bigint, _checksum bigint, _body bytea, _script text,
    _state text, _due bigint, _time bigint, _owner text, _again boolean
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    holder text;
BEGIN
    SELECT owner INTO holder FROM $schema.leases WHERE slot = _key >> 32 AND seconds > 0 FOR SHARE;
    IF holder IS DISTINCT FROM _owner THEN
        RETURN false;
    END IF;
    INSERT INTO $schema.entries VALUES (_key, _script, _checksum, _body) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN  -- perhaps by our own first attempt, whose reply was lost
        RETURN _again AND EXISTS (SELECT FROM $schema.entries WHERE key = _key AND body = _body);
    END IF;
    IF _state IS NOT NULL THEN
        UPDATE $schema.states SET state = _state, due = _due, changed = _time, reached = _key & 4294967295
        WHERE run = _key >> 32;
    END IF;
    RETURN true;
END $$;
"""


def exists(query: Query, schema: str, location: str) -> bool:
    """Raises unless the schema is empty or a store that this release can read."""
    sql = "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ?"
    if not (tables := {name for (name,) in query(sql, (schema,))}):
        return False
    if "forkpoint_version" not in tables:
        raise StoreError(
            f"The schema {schema!r} of {location} has another program's tables. "
            "Name another schema in the address, as in ?schema=runs."
        )
    [(version,)] = query(f'SELECT max(version) FROM "{schema}".forkpoint_version')
    if (version or 0) > VERSION:
        raise StoreError(
            f"{location} is from a newer release of forkpoint (store version {version}; "
            f"this release reads up to {VERSION}). Upgrade forkpoint."
        )
    return True


def create(query: Query, schema: str, location: str) -> None:
    if not exists(query, schema, location):
        # `IF NOT EXISTS` would need the right to create schemas, even where one has been made for us.
        if not query("SELECT 1 FROM pg_namespace WHERE nspname = ?", (schema,)):
            query(f'CREATE SCHEMA "{schema}"')
        query(_TABLES.replace("$schema", f'"{schema}"'))
