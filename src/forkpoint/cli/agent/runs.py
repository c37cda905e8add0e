"""Agent runs in a store: LangGraph's checkpoints, and a table that gives their threads names.

A name is given only once its thread is whole, so a fork that is cut off leaves no run behind.
"""

import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

import aiosqlite
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from forkpoint.errors import ConflictError, NotFoundError, StoreError
from forkpoint.store import open_store
from forkpoint.store.base import Record, Store
from forkpoint.store.names import check_name
from forkpoint.store.sqlite.database import BUSY_SECONDS, explain_foreign
from forkpoint.store.sqlite.guard import protected

_FORMAT = 1


class AgentRun(NamedTuple):
    name: str
    thread: str
    origin: str | None = None
    shared: int = 0

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread}}


class AgentRuns:
    def __init__(self, store: Store, saver: AsyncSqliteSaver, stack: contextlib.AsyncExitStack) -> None:
        self._store, self.saver, self._stack = store, saver, stack
        self._records = store.records("agent-runs")
        self._owned: set[str] = set()

    async def find(self, name: str) -> AgentRun | None:
        check_name(name)
        if (record := await self._records.get(name)) is None:
            return None
        if record.fields["format"] > _FORMAT:
            raise StoreError(f"The run {name!r} is from a newer release of forkpoint. Upgrade forkpoint.")
        return AgentRun(name, record.fields["thread"], record.fields["origin"], record.fields["shared"])

    async def get(self, name: str) -> AgentRun:
        if run := await self.find(name):
            return run
        known = ", ".join(each.key for each in (await self._records.list())[:-21:-1])
        advice = f"The latest are: {known}." if known else "Give it a TASK to start it."
        raise NotFoundError(f"There is no agent run named {name!r} in {self._store.location}. {advice}")

    async def find_or_add(self, name: str) -> AgentRun:
        if await self.find(name) is None:
            with contextlib.suppress(ConflictError):  # another process was first
                await self.add([AgentRun(name, new_thread())])
        return await self.get(name)

    async def add(self, runs: Sequence[AgentRun]) -> None:
        """All of them or none."""
        records = [
            Record(
                run.name,
                {"format": _FORMAT, "thread": run.thread, "origin": run.origin, "shared": run.shared},
            )
            for run in runs
        ]
        if not await self._records.add(*records):
            taken = [run.name for run in runs if await self._records.get(run.name)] or [runs[-1].name]
            raise ConflictError(f"There is already an agent run named {taken[0]!r}.")

    async def lock(self, run: AgentRun) -> None:
        """Until the store is closed, or this process dies."""
        if run.name not in self._owned:
            await self._stack.enter_async_context(self._records.own(run.name))
            self._owned.add(run.name)


def new_thread() -> str:
    return os.urandom(12).hex()


@contextlib.asynccontextmanager
async def open_runs(path: Path, *, create: bool) -> AsyncIterator[AgentRuns]:
    with contextlib.closing(await open_store(path, create=create)) as store:
        file = str(store.location)
        try:
            async with aiosqlite.connect(file, timeout=BUSY_SECONDS) as connection:
                await connection.execute("PRAGMA synchronous = NORMAL")
                saver = AsyncSqliteSaver(connection)
                await saver.setup()
                async with contextlib.AsyncExitStack() as stack:
                    stack.enter_context(protected(file))
                    yield AgentRuns(store, saver, stack)
        except sqlite3.Error as error:
            raise explain_foreign(error, file) from error
