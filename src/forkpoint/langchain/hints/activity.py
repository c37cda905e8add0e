"""What this process is doing on each thread, so that a fork can cut where no tool is running.

The checkpointer cannot tell: it does not record that a call has started, and it lags behind the graph.
Agents may run on any thread or event loop, hence a lock and a plain future.

A thread's id alone does not say which thread it is, since two checkpointers may each have that id. So
activity is noted for each saver object. Two of those may still be connections to one database, which shows
when one of them has a checkpoint that was run through the other.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt

from forkpoint.langchain.internals.layout import CONFIG_KEY_DURABILITY, CONFIG_KEY_TASK_ID
from forkpoint.langchain.journal.savers import Saver, address, unwrapped

_THREADS_REMEMBERED = 4096


@dataclass(eq=False)
class Activity:
    """On one thread, through one saver object."""

    saver: "weakref.ref[Saver]"
    checkpoint: str = ""
    """The newest checkpoint at which a model or tool was called."""
    earlier: str = ""
    """The one before that, since the newest may not be stored yet."""
    running: dict[str, str] = field(default_factory=dict)
    """The tool that each running task is in."""
    queued: set[str] = field(default_factory=set)
    """Those of them that only wait for another call of their step to end."""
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
_threads: dict[str, list[Activity]] = {}


class Watch:
    """One thread of one checkpointer, through whichever saver objects it is run."""

    def __init__(self, saver: Saver, thread: str) -> None:
        self._saver, self._thread = saver, thread
        self._found: list[Activity] = []
        self._held: list[Activity] | None = None

    async def look(self) -> None:
        """Finds the saver objects that have run the thread so far."""
        own = unwrapped(self._saver)
        with _lock:
            new = [each for each in _threads.get(self._thread, ()) if each not in self._found]
        for each in new:
            if each.saver() is own or await self._has(each.checkpoint) or await self._has(each.earlier):
                with _lock:
                    self._add(each)

    def now(self) -> Activity:
        """All that `look` has found, as one. It is a copy, which does not change under the reader."""
        whole = Activity(weakref.ref(self._saver))
        with _lock:
            for each in sorted(self._found, key=lambda each: each.checkpoint):
                whole.running |= each.running
                whole.queued |= each.queued
                whole.thinking += each.thinking
                whole.stores_steps &= each.stores_steps or not each.busy
                if each.checkpoint != whole.checkpoint:
                    whole.checkpoint, whole.finished, whole.paused = each.checkpoint, set(), set()
                whole.finished |= each.finished
                whole.paused |= each.paused
        return whole

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        """No tool call starts on the thread until the block ends. Enter it before the first `look`."""
        held = self._held = []
        with _lock:
            self._add(_touch(unwrapped(self._saver), self._thread))
        try:
            yield
        finally:
            with _lock:
                self._held = None
                for activity in held:
                    activity.holds -= 1
                    if activity.released and not activity.holds:
                        activity.released.set_result(None)
                        activity.released = None

    def _add(self, activity: Activity) -> None:
        self._found.append(activity)
        if self._held is not None:
            self._held.append(activity)
            activity.holds += 1
            if activity.released is None:
                activity.released = concurrent.futures.Future()
                activity.released.set_running_or_notify_cancel()  # one cancelled waiter must not cancel it

    async def _has(self, checkpoint: str) -> bool:
        return bool(checkpoint and await self._saver.aget_tuple(address(self._thread, "", checkpoint)))


async def is_busy(saver: Saver, thread: str) -> bool:
    watch = Watch(saver, thread)
    await watch.look()
    return watch.now().busy


def forget(saver: Saver, thread: str) -> None:
    with _lock:
        known, own = _threads.pop(thread, ()), unwrapped(saver)
        if others := [each for each in known if each.saver() is not own or _in_use(each)]:
            _threads[thread] = others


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

    @contextlib.asynccontextmanager
    async def queued(self) -> AsyncIterator[None]:
        """Within a tracked call, around its wait for an earlier call of the step.

        A fork may be holding that earlier call back, so it must not wait for this one. When the wait is over,
        this call is held back like one that has yet to start.
        """
        with _lock:
            activity = self._place()
            if activity and self._task in activity.running:
                activity.queued.add(self._task)
        yield
        while activity:
            with _lock:
                if (held := activity.released) is None or self._task not in activity.queued:
                    activity.queued.discard(self._task)
                    return
            await asyncio.wrap_future(held)

    def _place(self) -> Activity | None:
        config = self._config
        saver, checkpoint = config.get(CONFIG_KEY_CHECKPOINTER), config.get("checkpoint_map", {}).get("")
        # A sub-agent's calls are part of the call that runs it.
        if not (checkpoint and saver) or "|" in config.get("checkpoint_ns", ""):
            return None
        return _touch(unwrapped(saver), str(config.get("thread_id")))

    def _start(self) -> concurrent.futures.Future[None] | None:
        """Notes the start, or returns what to wait for first."""
        with _lock:
            activity = self._place()
            if activity is None or self._task in activity.running:  # inside a script, or a second middleware
                return None
            is_retry = self._task in activity.finished
            if self._tool and activity.released and not is_retry:
                return activity.released
            if (checkpoint := self._config["checkpoint_map"][""]) != activity.checkpoint:
                activity.earlier, activity.checkpoint = activity.checkpoint, checkpoint
                activity.finished, activity.paused = set(), set()
            activity.finished.discard(self._task)
            activity.paused.discard(self._task)
            activity.stores_steps = self._config.get(CONFIG_KEY_DURABILITY) != "exit"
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
                activity.queued.discard(self._task)
            else:
                activity.thinking -= 1


def _in_use(activity: Activity) -> bool:
    return activity.busy or activity.holds > 0


def _touch(saver: Saver, thread: str) -> Activity:
    known = [each for each in _threads.pop(thread, ()) if each.saver() is not None or _in_use(each)]
    if len(_threads) >= _THREADS_REMEMBERED:
        idle = (name for name, found in _threads.items() if not any(map(_in_use, found)))
        _threads.pop(next(idle, ""), None)
    _threads[thread] = known
    if (activity := next((each for each in known if each.saver() is saver), None)) is None:
        known.append(activity := Activity(weakref.ref(saver)))
    return activity
