"""Agent runs in a store: LangGraph's checkpoints, and a table that gives their threads names.

A name is given only once its thread is whole, so a fork that is cut off leaves no run behind.
"""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

import aiosqlite
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from forkpoint.errors import BusyError, ConflictError, NotFoundError, StoreError
from forkpoint.store.database import Database
from forkpoint.store.sqlite import SqliteStore, check_name

_FORMAT = 1
_BUSY_SECONDS = 30
_FIRST_LOCK = 2**30  # the bytes below it are those of script runs

_SCHEMA = """CREATE TABLE IF NOT EXISTS agent_runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    format INTEGER NOT NULL,
    name TEXT UNIQUE NOT NULL,
    thread TEXT UNIQUE NOT NULL,
    origin TEXT,                  -- of a branch: where it was forked, and with what hint
    shared INTEGER NOT NULL)      -- how many of its messages are from before the cut"""


class AgentRun(NamedTuple):
    name: str
    thread: str
    origin: str | None = None
    shared: int = 0

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread}}


class AgentRuns:
    """Its queries leave the event loop, which the checkpointer may need to end a transaction."""

    def __init__(self, database: Database, saver: AsyncSqliteSaver) -> None:
        self._database, self.saver = database, saver
        self._locks: set[int] = set()

    async def find(self, name: str) -> AgentRun | None:
        check_name(name)
        query = "SELECT format, name, thread, origin, shared FROM agent_runs WHERE name = ?"
        for version, *fields in await asyncio.to_thread(self._database.query, query, [name]):
            if version > _FORMAT:
                raise StoreError(f"The run {name!r} is from a newer release of forkpoint. Upgrade forkpoint.")
            return AgentRun(*fields)
        return None

    async def get(self, name: str) -> AgentRun:
        if run := await self.find(name):
            return run
        query = "SELECT name FROM agent_runs ORDER BY id DESC LIMIT 20"
        known = ", ".join(each for (each,) in await asyncio.to_thread(self._database.query, query))
        advice = f"The latest are: {known}." if known else "Give it a TASK to start it."
        raise NotFoundError(f"There is no agent run named {name!r} in {self._database.path}. {advice}")

    async def find_or_add(self, name: str) -> AgentRun:
        if await self.find(name) is None:
            with contextlib.suppress(ConflictError):  # another process was first
                await self.add([AgentRun(name, new_thread())])
        return await self.get(name)

    async def add(self, runs: Sequence[AgentRun]) -> None:
        """All of them or none."""

        def insert() -> None:
            with self._database.transaction(fsync=False):
                for run in runs:
                    if self._database.query("SELECT 1 FROM agent_runs WHERE name = ?", [run.name]):
                        raise ConflictError(f"There is already an agent run named {run.name!r}.")
                    self._database.query(
                        "INSERT INTO agent_runs VALUES (NULL, ?, ?, ?, ?, ?)", [_FORMAT, *run]
                    )

        await asyncio.to_thread(insert)

    async def lock(self, run: AgentRun) -> None:
        """Until the store is closed, or this process dies."""
        query = "SELECT id FROM agent_runs WHERE name = ?"
        [(id,)] = await asyncio.to_thread(self._database.query, query, [run.name])
        if id not in self._locks and not self._database.locks.acquire(_FIRST_LOCK + id):
            raise BusyError(f"Another process is running {run.name!r}. Wait for it, or stop it.")
        self._locks.add(id)

    def _unlock(self) -> None:
        while self._locks:
            self._database.locks.release(_FIRST_LOCK + self._locks.pop())


def new_thread() -> str:
    return os.urandom(12).hex()


@contextlib.asynccontextmanager
async def open_runs(path: Path, *, create: bool) -> AsyncIterator[AgentRuns]:
    with contextlib.closing(SqliteStore(path, create=create)) as store:
        database = store.database
        database.query(_SCHEMA)
        try:
            async with aiosqlite.connect(database.path, timeout=_BUSY_SECONDS) as connection:
                await connection.execute("PRAGMA synchronous = NORMAL")
                runs = AgentRuns(database, AsyncSqliteSaver(connection))
                await runs.saver.setup()
                try:
                    yield runs
                finally:
                    runs._unlock()
        except sqlite3.Error as error:
            raise database.explain(error) from error
