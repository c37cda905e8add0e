"""LangGraph runs each invocation of a graph in a *loop*, which holds its checkpoint and its tasks."""

import contextlib
from concurrent.futures import Future, InvalidStateError
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys

_ABANDONED = "_forkpoint_abandoned"


def around(config: RunnableConfig) -> list[Any]:
    """The loop of the task that has this config, and then those of the graphs that it is nested in."""
    found = []
    while call := config.get("configurable", {}).get(keys.CONFIG_KEY_CALL):
        try:
            found.append(call.keywords["schedule_task"].__self__)
        except (AttributeError, KeyError):
            break
        config = found[-1].config
    return found


def abandonment(loop: Any) -> "Future[None]":
    """Done once whoever invoked the graph has stopped waiting for its result."""
    if _ABANDONED not in vars(loop):
        signal: Future[None] = Future()
        signal.set_running_or_notify_cancel()  # so that no waiter can cancel it
        vars(loop).setdefault(_ABANDONED, signal)
    found: Future[None] = vars(loop)[_ABANDONED]
    return found


def abandon(loop: Any) -> None:
    with contextlib.suppress(InvalidStateError):
        abandonment(loop).set_result(None)
