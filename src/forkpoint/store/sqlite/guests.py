"""Lets another library keep its own tables in a store's file, through a connection of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from forkpoint.errors import ForkpointError
from forkpoint.store.sqlite import guard, locks
from forkpoint.store.sqlite.connection import Connection
from forkpoint.store.sqlite.database import SqliteDatabase

LOOK_SECONDS = 1.0


@contextlib.asynccontextmanager
async def guest(path: str, execute: Callable[[str], Awaitable[object]]) -> AsyncIterator[None]:
    """`guard.protected`, and we make the guest's checkpoints for it, since its own could overlap a commit.

    Args:
        execute: Runs a statement on the guest's connection.
    """

    async def keep_log_short() -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            with contextlib.suppress(ForkpointError):
                await database.use(Connection.trim_log)

    with contextlib.closing(await SqliteDatabase.open(path, create=False)) as database, guard.protected(path):
        if locks.BY_DESCRIPTOR:
            await execute("PRAGMA wal_autocheckpoint = 0")
        keeper = asyncio.create_task(keep_log_short())
        try:
            yield
        finally:
            keeper.cancel()
