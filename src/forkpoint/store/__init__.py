"""Where runs are kept. `base` says what every store offers, and `open_store` gives one."""

import os

from forkpoint.store.base import Store
from forkpoint.store.memory_store import MemoryStore
from forkpoint.store.names import check_location
from forkpoint.store.sql.store import SqlStore

Location = str | os.PathLike[str] | Store


async def open_store(location: Location | None, *, create: bool = True, fsync: bool = False) -> Store:
    """The caller closes what this returns.

    Args:
        location: The path of an SQLite file, None for a new store in memory, or a store that is open.
        create: Make the store if there is none. Otherwise that is a NotFoundError.
        fsync: Wait for the disk at each commit. A store that is open keeps its own setting.
    """
    if location is None:
        return MemoryStore()
    if not isinstance(location, str | os.PathLike):
        check_location(location)
        return location.share()
    check_location(location)
    from forkpoint.store.sqlite.database import SqliteDatabase

    store = SqlStore(await SqliteDatabase.open(location, create=create), fsync=fsync)
    try:
        await store.index_older_runs()
    except BaseException:
        store.close()
        raise
    return store
