"""Tasks that belong to the server and not to a request, so that a client which leaves stops nothing."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from forkpoint.server.replies import Refusal

T = TypeVar("T")


class Work:
    def __init__(self, limit: int) -> None:
        self.stopping = False
        self._limit = limit
        self._tasks: set[asyncio.Task[Any]] = set()
        self._counted: set[asyncio.Task[Any]] = set()

    @property
    def full(self) -> bool:
        return len(self._counted) >= self._limit

    def start(self, coroutine: Coroutine[Any, Any, T], *, counted: bool = True) -> asyncio.Task[T]:
        """A counted task is one that a client asked for, and is refused beyond the limit."""
        if self.stopping:
            coroutine.close()
            raise _stopping()
        if counted and self.full:
            coroutine.close()
            message = f"The server is at its limit of {self._limit} running scripts (--max-running)."
            raise Refusal(429, "too_many", f"{message} Try again soon.")
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        if counted:
            self._counted.add(task)
        task.add_done_callback(self._forget)
        return task

    async def stop(self) -> None:
        self.stopping = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._counted.discard(task)
        if not task.cancelled():
            task.exception()  # Nobody may be waiting, and that is no cause for a warning.


async def finishes(task: asyncio.Future[Any], seconds: float | None) -> bool:
    await asyncio.wait([task], timeout=seconds)
    return task.done()


async def outcome(task: asyncio.Future[T]) -> T:
    """Waits for a task without being able to cancel it."""
    await finishes(task, None)
    if task.cancelled():
        raise _stopping()
    return task.result()


def _stopping() -> Refusal:
    return Refusal(503, "stopping", "The server is stopping. Repeat the request once it is back.")
