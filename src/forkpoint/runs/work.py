"""Tasks that belong to the process and not to a request, so that a client which leaves stops nothing."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from forkpoint.errors import ForkpointError

T = TypeVar("T")

POLL_SECONDS = 0.1
"""How often to look at what another process is doing."""


class TooMuchWork(ForkpointError):
    """As many tasks are running as are allowed."""


class Stopping(ForkpointError):
    def __init__(self) -> None:
        super().__init__("The server is stopping. Repeat the request once it is back.")


class Work:
    def __init__(self, limit: int | None = None) -> None:
        self.stopping = False
        self.limit = limit
        self._tasks: set[asyncio.Task[Any]] = set()
        self._counted: set[asyncio.Task[Any]] = set()

    @property
    def full(self) -> bool:
        return self.limit is not None and len(self._counted) >= self.limit

    def start(self, coroutine: Coroutine[Any, Any, T], *, counted: bool = True) -> asyncio.Task[T]:
        """A counted task is one that a client asked for, and is refused beyond the limit."""
        if self.stopping:
            coroutine.close()
            raise Stopping
        if counted and self.full:
            coroutine.close()
            message = f"The server is at its limit of {self.limit} running scripts (--max-running)."
            raise TooMuchWork(f"{message} Try again soon.")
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


@dataclass(eq=False)
class Job(Generic[T]):
    """A task for which several clients may wait, each for as long as it likes."""

    task: asyncio.Task[T]
    is_under_way: Callable[[], Awaitable[bool]]
    """Whether what was asked for is in the journal, and a script is running because of it."""

    async def result(self, seconds: float | None) -> T | None:
        """None if it is under way by then. A result that only has to be looked up is always given."""
        await finishes(self.task, seconds)
        while not self.task.done():
            if await self.is_under_way():
                return None
            await finishes(self.task, 0.01)
        return await outcome(self.task)


async def finishes(task: asyncio.Future[Any], seconds: float | None) -> bool:
    await asyncio.wait([task], timeout=seconds)
    return task.done()


async def outcome(task: asyncio.Future[T]) -> T:
    """Waits for a task without being able to cancel it."""
    await finishes(task, None)
    if task.cancelled():
        raise Stopping
    return task.result()
