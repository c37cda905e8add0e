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


def has_stored_its_input(loop: Any, tasks: Any) -> bool:
    """True once the outermost graph has nothing running in the background but its tasks.

    Looking for its answer in the checkpointer is not enough, since another worker may have erased it.
    """
    while call := loop.config[keys.CONF].get(keys.CONFIG_KEY_CALL):
        loop, tasks = call.keywords["schedule_task"].__self__, call.keywords["futures"]
    running = dict.copy(tasks() or {})
    return all(future.done() or future in running for future in dict.copy(loop.submit.__self__.tasks))
