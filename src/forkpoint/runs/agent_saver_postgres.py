"""LangGraph's Postgres checkpointer, with its tables in the schema of a store."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import psycopg
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg_pool import AsyncConnectionPool

from forkpoint.store.postgres.pool import Pool


class _Saver(AsyncPostgresSaver):
    """It names its tables without a schema, so each of its operations is a transaction that says where to
    look. A setting that outlived the transaction would not work behind PgBouncer."""

    # The tables are empty when they get their indexes, and that cannot be done concurrently in a transaction.
    MIGRATIONS = [each.replace(" CONCURRENTLY", "") for each in AsyncPostgresSaver.MIGRATIONS]  # noqa: RUF012

    def __init__(self, connections: AsyncConnectionPool[Any], store: Pool) -> None:
        super().__init__(connections)
        self._store, self._is_set_up = store, False

    async def setup(self) -> None:
        await super().setup()
        self._is_set_up = True

    @contextlib.asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncIterator[Any]:
        schema = self._store.schema
        try:
            async with super()._cursor() as cursor, cursor.connection.transaction():
                await cursor.execute("SELECT set_config('search_path', %s, true)", [f'"{schema}", pg_temp'])
                if not self._is_set_up:  # another process may be making the tables too
                    await cursor.execute(
                        "SELECT pg_advisory_xact_lock(hashtext(%s))", [f"forkpoint {schema}"]
                    )
                yield cursor
        except psycopg.Error as error:
            raise self._store.explain(error) from None


@contextlib.asynccontextmanager
async def open_saver(store: Pool) -> AsyncIterator[AsyncPostgresSaver]:
    """The saver does one thing at a time. Its pool is there to replace a connection that was dropped."""
    connections: AsyncConnectionPool[Any] = AsyncConnectionPool(
        kwargs={**store.options, "autocommit": True, "prepare_threshold": None},
        min_size=1,
        check=AsyncConnectionPool.check_connection,
        open=False,
    )
    async with connections:
        saver = _Saver(connections, store)
        await saver.setup()
        yield saver
