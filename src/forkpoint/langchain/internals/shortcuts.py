"""Cheaper ways to store the same rows in LangGraph's own async savers. Each effect waits for two writes.

They use private parts of those savers. A subclass, or a saver whose method has been replaced, as by a
tracing library, is called through that method. So is a saver with a serializer of the user's. These ways
would run it in another thread than the saver does, where it might miss its key or block the event loop.
"""

import sys
import weakref
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

_SQLITE = "langgraph.checkpoint.sqlite"
_POSTGRES = "langgraph.checkpoint.postgres"
_POSTGRES_ROW = f"({', '.join(['%s'] * 9)})"

_sync_savers: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()
"""For each async SQLite saver, a sync one on its connection. Making one for each write is slow."""


async def call(saver: Any, method: str, *arguments: Any) -> Any:
    """The async form of `get_tuple`, `put` or `put_writes`."""
    if _is_plain(saver, _SQLITE, method) and saver.is_setup and hasattr(saver.conn, "_execute"):
        return await _in_one_hop(saver, method, *arguments)
    is_our_row = method == "put_writes" and not any(channel in WRITES_IDX_MAP for channel, _ in arguments[1])
    if is_our_row and _is_plain(saver, _POSTGRES, method) and _is_as_known(saver):
        return await _in_one_statement(saver, *arguments)
    return await getattr(saver, f"a{method}")(*arguments)


def _is_plain(saver: Any, package: str, method: str) -> bool:
    function, module = getattr(getattr(saver, f"a{method}"), "__func__", None), type(saver).__module__
    is_own = module == f"{package}.aio" and getattr(function, "__globals__", {}).get("__name__") == module
    return is_own and type(saver.serde) is JsonPlusSerializer


def _is_as_known(saver: Any) -> bool:
    """The Postgres saver's version is the user's choice."""
    statement = getattr(saver, "INSERT_CHECKPOINT_WRITES_SQL", "")
    has_parts = hasattr(saver, "_dump_writes") and hasattr(saver, "_cursor") and _POSTGRES_ROW in statement
    return has_parts and getattr(saver, "pipe", True) is None


async def _in_one_hop(saver: Any, method: str, *arguments: Any) -> Any:
    """The async saver goes to its connection's thread four times for a write. The sync one can do it there.

    That one also ends its transaction when the file is locked. An open one would show old rows for ever.
    """
    in_thread = _sync_savers.get(saver)
    if in_thread is None or in_thread.conn is not saver.conn._conn or in_thread.serde is not saver.serde:
        in_thread = sys.modules[_SQLITE].SqliteSaver(saver.conn._conn, serde=saver.serde)
        in_thread.is_setup, in_thread._has_task_path = True, getattr(saver, "_has_task_path", True)
        _sync_savers[saver] = in_thread
    async with saver.lock:
        return await saver.conn._execute(getattr(in_thread, method), *arguments)


async def _in_one_statement(
    saver: Any, address: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str
) -> None:
    """The saver serialises in a thread, and then opens a pipeline for a statement for each row."""
    place = (address["configurable"][key] for key in ("thread_id", "checkpoint_ns", "checkpoint_id"))
    rows = saver._dump_writes(*place, task, "", writes)
    statement = saver.INSERT_CHECKPOINT_WRITES_SQL.replace(
        _POSTGRES_ROW, ", ".join([_POSTGRES_ROW] * len(rows))
    )
    async with saver._cursor() as cursor:
        await cursor.execute(statement, [field for row in rows for field in row])
