"""Where runs are kept. `base` says what every store offers, and `open_store` gives one."""

import os

from forkpoint.errors import MissingExtraError
from forkpoint.store.base import Store
from forkpoint.store.locations import Location as Location
from forkpoint.store.locations import check_location, is_postgres
from forkpoint.store.memory_store import MemoryStore
from forkpoint.store.sql.database import Database
from forkpoint.store.sql.store import SqlStore


async def open_store(location: Location | None, *, create: bool = True, fsync: bool = False) -> Store:
    """The caller closes what this returns.

    Args:
        location: The path of an SQLite file, a `postgresql://` address, a store that is open, or None for
            a new store in memory.
        create: Make the store if there is none. Otherwise that is a NotFoundError.
        fsync: Wait for the disk at each commit. A store that is open keeps its own setting.
    """
    if location is None:
        return MemoryStore()
    check_location(location)
    if not isinstance(location, str | os.PathLike):
        return location.share()
    if is_postgres(location):
        return SqlStore(await _postgres(str(location), create), fsync=fsync)
    from forkpoint.store.sqlite.database import SqliteDatabase

    store = SqlStore(await SqliteDatabase.open(location, create=create), fsync=fsync)
    try:
        await store.index_older_runs()
    except BaseException:
        store.close()
        raise
    return store


async def _postgres(address: str, create: bool) -> Database:
    try:
        from forkpoint.store.postgres.database import PostgresDatabase
    except ImportError as error:
        raise MissingExtraError.of("postgres", error) from error
    return await PostgresDatabase.open(address, create=create)
