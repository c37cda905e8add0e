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

from forkpoint.driver.world import current_world
from forkpoint.errors import UsageError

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


def refuse_in_workflow() -> None:
    if current_world().deterministic:
        raise UsageError(
            "A sandbox's commands cannot be replayed, so it cannot be used in a Temporal workflow. "
            "Use it in an activity, or give SandboxPtcMiddleware no backend, for JavaScript."
        )


def _awaited(work: Coroutine[Any, Any, T]) -> Future[T]:
    """A workflow would wait for ever, since no other thread can wake it."""
    try:
        refuse_in_workflow()
    except UsageError:
        work.close()
        raise
    return submit(work)


def block_on(work: Coroutine[Any, Any, T]) -> T:
    future = _awaited(work)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


async def run(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(_awaited(work))


def is_current() -> bool:
    return asyncio.get_running_loop() is _loops.get(os.getpid())
