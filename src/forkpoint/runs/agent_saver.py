"""LangGraph's checkpointer for the runs of `forkpoint agent`. It needs the `langchain` extra."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator
from typing import Any

import aiosqlite
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from forkpoint.store.base import Store
from forkpoint.store.locations import is_postgres
from forkpoint.store.sql.store import SqlStore
from forkpoint.store.sqlite.database import BUSY_SECONDS, explain_foreign
from forkpoint.store.sqlite.guests import guest


def open_saver(store: Store) -> contextlib.AbstractAsyncContextManager[BaseCheckpointSaver[Any]]:
    """It keeps its tables in the store's own file or schema."""
    if not is_postgres(store.location):
        return _in_file(str(store.location))
    from forkpoint.runs import agent_saver_postgres  # these need the `postgres` extra, as the store did
    from forkpoint.store.postgres.database import PostgresDatabase

    assert isinstance(store, SqlStore) and isinstance(store.database, PostgresDatabase)
    return agent_saver_postgres.open_saver(store.database.pool)


@contextlib.asynccontextmanager
async def _in_file(file: str) -> AsyncIterator[AsyncSqliteSaver]:
    try:
        async with aiosqlite.connect(file, timeout=BUSY_SECONDS) as connection:
            await connection.execute("PRAGMA synchronous = NORMAL")
            saver = AsyncSqliteSaver(connection)
            await saver.setup()
            async with guest(file, connection.execute):
                yield saver
    except sqlite3.Error as error:
        raise explain_foreign(error, file) from error
