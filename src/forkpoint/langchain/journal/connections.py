"""The things that take a saver's own connection, and so know LangGraph's savers by their classes."""

import asyncio
import contextlib
import copy
import sqlite3
import sys
import weakref
from collections.abc import AsyncIterator
from typing import Any

from forkpoint.errors import BusyError, StoreError, UsageError
from forkpoint.langchain.journal.records import Checkpointer
from forkpoint.store.sqlite import guard

_SQLITE = ("langgraph.checkpoint.sqlite", "SqliteSaver")
_ASYNC_SQLITE = ("langgraph.checkpoint.sqlite.aio", "AsyncSqliteSaver")
_ASYNC_POSTGRES = ("langgraph.checkpoint.postgres.aio", "AsyncPostgresSaver")
_VALKEY = "langgraph_checkpoint_aws.checkpoint.valkey"
_SCRUB = ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)")
_UNSCRUBBED = "The thread has been deleted, but its bytes are still in the checkpointer's file"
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


def require_deletable(saver: object, thread: str) -> None:
    """Valkey's savers find a thread's keys with a pattern, into which they put its id as it is."""
    if type(saver).__module__.startswith(_VALKEY) and not set(thread).isdisjoint("*?[\\"):
        raise UsageError(
            f"This checkpointer would take the id {thread!r:.80} for a pattern, and delete the wrong keys. "
            "Nothing was deleted. Delete that thread's keys on the server."
        )


async def scrub(saver: Any) -> None:
    """Writes an SQLite saver's file afresh and empties its log, so that what was deleted is in neither."""

    def in_thread() -> Any:
        with saver.lock:
            return [saver.conn.execute(statement).fetchall() for statement in _SCRUB]

    try:
        if _is_a(saver, *_SQLITE):
            replies = await asyncio.to_thread(in_thread)
        elif _is_a(saver, *_ASYNC_SQLITE):
            async with saver.lock:
                replies = [await saver.conn.execute_fetchall(statement) for statement in _SCRUB]
        else:
            return
    except sqlite3.Error as error:
        raise StoreError(f"{_UNSCRUBBED}: {error}. Erase it again.") from error
    if replies[-1][0][0]:
        raise BusyError(f"{_UNSCRUBBED}, which another connection is using. Erase it again.")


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
