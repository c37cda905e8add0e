"""The event loop on which agents' sandboxes live.

A sandbox, and a command that waits for an approval, outlast the `invoke` or `asyncio.run` that began them,
so they cannot use the caller's loop. This one starts when first needed. Work keeps its caller's context.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process id, because a fork of this process has no thread to run its parent's."""


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    if (process := os.getpid()) not in _loops:
        with _starting:
            if process not in _loops:
                loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="forkpoint-sandboxes", daemon=True).start()
                _loops[process] = loop
    return asyncio.run_coroutine_threadsafe(work, _loops[process])


def block_on(work: Coroutine[Any, Any, T]) -> T:
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


async def run(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(submit(work))


def is_current() -> bool:
    return asyncio.get_running_loop() is _loops.get(os.getpid())
