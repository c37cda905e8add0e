"""The one event loop. It is always running, and never blocks: the host takes a step when a timer is due."""

import asyncio
import contextvars
import heapq
import itertools
import math
import threading
import time
import weakref
from collections import deque

from . import control

_LONGEST_DELAY = 2**28  # about eight years
_MAX_ROUNDS = 1000
_POLLING_MILLISECONDS = 10
_monotonic = time.monotonic
_ready = deque()
_timers = []
_order = itertools.count()

unretrieved = []
"""Exceptions of tasks and callbacks that nothing looked at."""
tasks = weakref.WeakKeyDictionary()
"""Those that the running script made, in order."""


class _Callback(asyncio.Handle):
    """Costs a third of a Handle, and there is one for each result of a tool."""

    __slots__ = ()
    _repr = _source_traceback = None

    def __init__(self, callback, args, context):
        self._callback, self._args, self._context, self._cancelled = callback, args, context, False

    def cancel(self):
        self._cancelled = True


class Loop(asyncio.BaseEventLoop):
    may_wait = True
    """False inside `asyncio.run` where the script cannot be suspended. See `blocking.py`."""
    get_debug = bool
    """Always false, without the cost of a Python call for each future."""

    def time(self):
        return _monotonic()

    def call_soon(self, callback, *args, context=None):
        handle = _Callback(callback, args, contextvars.copy_context() if context is None else context)
        _ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        # Rounded up, so that no sleep is short. Timers that fall due together fire in the order of `when`.
        due = math.ceil(min(max(when, 0), control.clock() / 1000 + _LONGEST_DELAY) * 1000)
        heapq.heappush(_timers, (due, when, next(_order), timer))
        return timer

    def create_task(self, coro, **options):
        task = super().create_task(coro, **options)
        tasks[task] = None
        return task

    def run_in_executor(self, executor, function, *args):
        """There are no threads, so the function runs here and now."""
        future = self.create_future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def default_exception_handler(self, context):
        if (error := context.get("exception")) is not None:
            unretrieved.append(error)

    def close(self):
        """Does nothing, since later scripts run here too."""

    stop = close


loop = Loop()
loop._thread_id = threading.get_ident()


def drain():
    """Runs callbacks until none is ready.

    A task that polls with `sleep(0)` is always ready, and what it waits for can come only in another step. So
    after many rounds the rest is left for a timer.
    """
    rounds = 0
    while _ready and rounds < _MAX_ROUNDS:
        rounds += 1
        for _ in range(len(_ready)):
            handle = _ready.popleft()
            if not handle._cancelled:
                try:
                    handle._context.run(handle._callback, *handle._args)
                except (SystemExit, KeyboardInterrupt):
                    pass  # a task raises these as well as keeping them for whoever awaits it
                except BaseException as error:
                    unretrieved.append(error)


def is_busy():
    return _ready or _timers


def fire_timers():
    drain()
    while _timers and _timers[0][0] <= control.clock():
        _ready.append(heapq.heappop(_timers)[-1])
        drain()


def next_timer():
    while _timers and _timers[0][-1]._cancelled:
        heapq.heappop(_timers)
    due = _timers[0][0] if _timers else None
    if _ready:
        soon = control.clock() + _POLLING_MILLISECONDS
        return soon if due is None else min(due, soon)
    return due


def drop_timers():
    _timers.clear()
    _ready.clear()
