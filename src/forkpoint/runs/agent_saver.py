"""LangGraph's checkpointer for the runs of `forkpoint agent`. It needs the `langchain` extra."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator

import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from forkpoint.store.base import Store
from forkpoint.store.sqlite.database import BUSY_SECONDS, explain_foreign
from forkpoint.store.sqlite.guests import guest


@contextlib.asynccontextmanager
async def open_saver(store: Store) -> AsyncIterator[AsyncSqliteSaver]:
    """It keeps its tables in the store's own file."""
    file = str(store.location)
    try:
        async with aiosqlite.connect(file, timeout=BUSY_SECONDS) as connection:
            await connection.execute("PRAGMA synchronous = NORMAL")
            saver = AsyncSqliteSaver(connection)
            await saver.setup()
            async with guest(file, connection.execute):
                yield saver
    except sqlite3.Error as error:
        raise explain_foreign(error, file) from error
