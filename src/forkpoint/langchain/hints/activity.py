"""What this process is doing on each thread, so that a fork can cut where no tool is running.

The checkpointer cannot tell: it does not record that a call has started, and it lags behind the graph.
Agents may run on any thread or event loop, hence a lock and a plain future.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt

from forkpoint.langchain.internals.layout import CONFIG_KEY_DURABILITY, CONFIG_KEY_TASK_ID

_THREADS_REMEMBERED = 4096


@dataclass
class Activity:
    checkpoint: str = ""
    """The newest checkpoint at which a model or tool was called."""
    running: dict[str, str] = field(default_factory=dict)
    """The tool that each running task is in."""
    thinking: int = 0
    """How many model calls are running."""
    finished: set[str] = field(default_factory=set)
    """Tasks of that checkpoint whose results are stored, or about to be."""
    paused: set[str] = field(default_factory=set)
    stores_steps: bool = True
    holds: int = 0
    released: concurrent.futures.Future[None] | None = None

    @property
    def busy(self) -> bool:
        return bool(self.running or self.thinking)


_lock = threading.Lock()
_threads: dict[str, Activity] = {}


def of(thread: str) -> Activity:
    """A copy, which does not change under the reader."""
    with _lock:
        now = _threads.get(thread) or Activity()
        copies = {"running": dict(now.running), "finished": set(now.finished), "paused": set(now.paused)}
        return Activity(**{**vars(now), **copies})


def forget(thread: str) -> None:
    with _lock:
        if (now := _threads.get(thread)) and not (now.busy or now.holds):
            del _threads[thread]


@contextlib.contextmanager
def hold(thread: str) -> Iterator[None]:
    """No tool call starts on the thread until the block ends."""
    with _lock:
        activity = _touch(thread)
        activity.holds += 1
        if activity.released is None:
            activity.released = concurrent.futures.Future()
            activity.released.set_running_or_notify_cancel()  # one cancelled waiter must not cancel it
    try:
        yield
    finally:
        with _lock:
            activity.holds -= 1
            if not activity.holds:
                activity.released.set_result(None)
                activity.released = None


class Call:
    """A model or tool call in the graph task that a config describes."""

    def __init__(self, configurable: Mapping[str, Any], tool: str | None = None) -> None:
        self._config, self._tool = configurable, tool
        self._task: str = configurable.get(CONFIG_KEY_TASK_ID, "")
        self._activity: Activity | None = None

    @contextlib.contextmanager
    def tracked(self) -> Iterator[None]:
        while held := self._start():
            held.result()
        with self._ending():
            yield

    @contextlib.asynccontextmanager
    async def atracked(self) -> AsyncIterator[None]:
        while held := self._start():
            await asyncio.wrap_future(held)
        with self._ending():
            yield

    def _start(self) -> concurrent.futures.Future[None] | None:
        """Notes the start, or returns what to wait for first."""
        config = self._config
        checkpoint = config.get("checkpoint_map", {}).get("")
        # A sub-agent's calls are part of the call that runs it.
        if not (checkpoint and config.get(CONFIG_KEY_CHECKPOINTER)) or "|" in config.get("checkpoint_ns", ""):
            return None
        with _lock:
            activity = _touch(str(config.get("thread_id")))
            if self._task in activity.running:  # a call inside a script, or a second middleware
                return None
            is_retry = self._task in activity.finished
            if self._tool and activity.released and not is_retry:
                return activity.released
            if checkpoint != activity.checkpoint:
                activity.checkpoint, activity.finished, activity.paused = checkpoint, set(), set()
            activity.finished.discard(self._task)
            activity.paused.discard(self._task)
            activity.stores_steps = config.get(CONFIG_KEY_DURABILITY) != "exit"
            if self._tool:
                activity.running[self._task] = self._tool
            else:
                activity.thinking += 1
            self._activity = activity
        return None

    @contextlib.contextmanager
    def _ending(self) -> Iterator[None]:
        if (activity := self._activity) is None:
            yield
            return
        ended: set[str] = set()
        try:
            yield
            ended = activity.finished
        except GraphInterrupt as pause:
            if pause.args and pause.args[0]:  # one that asks nothing is not stored
                ended = activity.paused
            raise
        finally:
            # No lock: the collector may end an abandoned coroutine while this thread holds it. The task is
            # noted as ended before it stops running, so a reader never misses it.
            ended.add(self._task)
            if self._tool:
                del activity.running[self._task]
            else:
                activity.thinking -= 1


def _touch(thread: str) -> Activity:
    activity = _threads.pop(thread, None) or Activity()
    if len(_threads) >= _THREADS_REMEMBERED:
        idle = (name for name, each in _threads.items() if not (each.busy or each.holds))
        _threads.pop(next(idle, ""), None)
    _threads[thread] = activity
    return activity
