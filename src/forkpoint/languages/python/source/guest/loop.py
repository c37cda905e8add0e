"""The one event loop. It is always running, and never blocks: the host takes a step when a timer is due."""

import asyncio
import contextvars
import heapq
import itertools
import math
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeVarTuple

from . import control

_Ts = TypeVarTuple("_Ts")
_LONGEST_DELAY = 2**28  # about eight years
_MAX_ROUNDS = 1000
_POLLING_MILLISECONDS = 10
_monotonic, _run_in, _Future = time.monotonic, contextvars.Context.run, asyncio.Future

ready: deque[tuple[Any, ...]] = deque()
"""Each is a context, a function to call in it, and its arguments."""
timers: list[tuple[int, float, int, Any]] = []
order = itertools.count()
unretrieved: list[BaseException] = []
"""Exceptions of tasks and callbacks that nothing looked at."""
tasks: weakref.WeakKeyDictionary[asyncio.Task[Any], int] = weakref.WeakKeyDictionary()
"""Those that the running script made, each with its place in `order`."""


class Loop(asyncio.BaseEventLoop):
    may_wait = True
    """False inside `asyncio.run` where the script cannot be suspended. See `blocking.py`."""
    get_debug: Any = bool
    """Always false, without the cost of a Python call for each future."""

    def __init__(self) -> None:
        super().__init__()
        self._thread_id = threading.get_ident()  # which makes it count as running

    def time(self) -> float:
        return _monotonic()

    def call_soon(self, callback: Callable[[*_Ts], object], *args: *_Ts, context: Any = None) -> Any:
        given: tuple[object, ...] = args
        if context is not None and len(given) == 1 and type(given[0]) is _Future:
            # A future has ended, as for each result of a tool. It has no use for a handle, which is costly.
            ready.append((context, callback, given[0]))
            return _NO_HANDLE
        handle = asyncio.Handle(callback, args, self, context)
        _make_ready(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_at(
        self, when: float, callback: Callable[[*_Ts], object], *args: *_Ts, context: Any = None
    ) -> Any:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        # Rounded up, so that no sleep is short. Timers that fall due together fire in the order of `when`.
        due = math.ceil(min(max(when, 0), control.clock() / 1000 + _LONGEST_DELAY) * 1000)
        heapq.heappush(timers, (due, when, next(order), timer))
        return timer

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        tasks[task] = next(order)
        return task

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if (error := context.get("exception")) is not None:
            unretrieved.append(error)

    def close(self) -> None:
        """Does nothing, since later scripts run here too."""

    stop = close


loop = Loop()
_NO_HANDLE = asyncio.Handle(bool, (), loop)


def _make_ready(handle: Any) -> None:
    ready.append((handle._context, _run_handle, handle))


def _run_handle(handle: Any) -> None:
    if not handle._cancelled:
        handle._callback(*handle._args)


def _close_generator(generator: AsyncGenerator[Any, Any]) -> None:
    """An async generator that is left early runs its `finally`, which may await."""
    loop.call_soon(asyncio.Task, generator.aclose())


sys.set_asyncgen_hooks(finalizer=_close_generator)


def drain() -> None:
    """Runs callbacks until none is ready.

    A task that polls with `sleep(0)` is always ready, and what it waits for can come only in another step. So
    after many rounds the rest is left for a timer.
    """
    rounds = left = 0
    while ready:
        if not left:
            if rounds == _MAX_ROUNDS:
                return
            rounds, left = rounds + 1, len(ready)
        left -= 1
        try:
            _run_in(*ready.popleft())
        except (SystemExit, KeyboardInterrupt):
            pass  # a task raises these as well as keeping them for whoever awaits it
        except BaseException as error:
            unretrieved.append(error)


def fire_timers() -> None:
    drain()
    while timers and timers[0][0] <= control.clock():
        _make_ready(heapq.heappop(timers)[-1])
        drain()


def next_timer() -> int | None:
    while timers and timers[0][-1]._cancelled:
        heapq.heappop(timers)
    due = timers[0][0] if timers else None
    if ready:
        soon = control.clock() + _POLLING_MILLISECONDS
        return soon if due is None else min(due, soon)
    return due


def drop_timers() -> None:
    timers.clear()
    ready.clear()
