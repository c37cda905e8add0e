"""The two things that take a saver's own connection, and so know LangGraph's savers by their classes."""

import asyncio
import contextlib
import copy
import sys
import weakref
from collections.abc import AsyncIterator
from typing import Any

from forkpoint.langchain.journal.records import Checkpointer
from forkpoint.store.sqlite import guard

_SQLITE = ("langgraph.checkpoint.sqlite", "SqliteSaver")
_ASYNC_SQLITE = ("langgraph.checkpoint.sqlite.aio", "AsyncSqliteSaver")
_ASYNC_POSTGRES = ("langgraph.checkpoint.postgres.aio", "AsyncPostgresSaver")
_MAIN_FILE = "SELECT file FROM pragma_database_list WHERE name = 'main'"

_files: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


async def protection(checkpointer: Checkpointer) -> contextlib.AbstractContextManager[None]:
    """A tool that reads an SQLite saver's file makes it lose its locks. In this block, no commit is lost."""
    saver: Any = checkpointer.saver
    if not (_is_a(saver, *_SQLITE) or _is_a(saver, *_ASYNC_SQLITE)):
        return contextlib.nullcontext()
    if saver not in _files and _is_a(saver, *_SQLITE):
        with saver.lock:
            [[_files[saver]]] = saver.conn.execute(_MAIN_FILE).fetchall()
    elif saver not in _files:
        [[_files[saver]]] = await saver.conn.execute_fetchall(_MAIN_FILE)
    return guard.protected(_files[saver]) if _files[saver] else contextlib.nullcontext()


@contextlib.asynccontextmanager
async def spare(checkpointer: Checkpointer) -> AsyncIterator[Checkpointer]:
    """The same thread, usable on the running loop while the saver's own loop is blocked.

    An async saver's lock and connection belong to one loop. LangGraph's two get a stand-in. Any other is
    called through its sync methods. If those need its loop too, a lease is renewed only once that is free.
    """
    saver: Any = checkpointer.saver
    if _is_a(saver, *_ASYNC_SQLITE):
        # aiosqlite's connection has a thread of its own, and answers whichever loop asks.
        yield checkpointer.through(_twin(saver, conn=saver.conn), sync=False)
    elif _is_a(saver, *_ASYNC_POSTGRES):
        async with await _connect_like(saver.conn) as connection:
            yield checkpointer.through(_twin(saver, conn=connection, pipe=None), sync=False)
    else:
        yield checkpointer.through(saver, sync=True)


def _is_a(saver: object, module: str, name: str) -> bool:
    """Without importing a package that may not be installed."""
    return module in sys.modules and isinstance(saver, getattr(sys.modules[module], name))


def _twin(saver: Any, **changes: Any) -> Any:
    twin = copy.copy(saver)
    vars(twin).update(changes, lock=asyncio.Lock(), loop=asyncio.get_running_loop())
    return twin


async def _connect_like(theirs: Any) -> Any:
    """`theirs` is a connection or a pool."""
    connect = sys.modules["psycopg"].AsyncConnection.connect
    ours = {"autocommit": True, "prepare_threshold": None}
    if hasattr(theirs, "conninfo"):
        return await connect(theirs.conninfo, **(theirs.kwargs or {}) | ours)
    return await connect(theirs.info.dsn, password=theirs.info.password or None, **ours)
