"""LangGraph's own server, as started by `langgraph dev`.

A graph that it serves is compiled with no checkpointer or store, and gets the server's for each run.
"""

import importlib
import sys
from collections import defaultdict
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver


def is_running() -> bool:
    """Whether this process is such a server."""
    return "langgraph_api.server" in sys.modules


def mend_copy(saver: object, thread: str) -> None:
    """The server's `threads.copy` leaves a thread in which any use of a new namespace is a KeyError."""
    if is_running() and isinstance(saver, InMemorySaver) and type(saver.storage.get(thread)) is dict:
        saver.storage[thread] = defaultdict(dict, saver.storage[thread])


async def persistence() -> dict[str, Any] | None:
    """The `checkpointer` and `store` that the server gives to its graphs. None in any other process."""
    if not is_running():
        return None
    return {
        "checkpointer": await importlib.import_module("langgraph_api._checkpointer").get_checkpointer(),
        "store": await importlib.import_module("langgraph_api.store").get_store(),
    }
