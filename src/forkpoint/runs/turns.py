"""The jobs that this process does on one run.

Each request that advances the run becomes a `Job`. Jobs take turns, and go on if their client leaves.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from forkpoint.errors import ConflictError, ForkpointError, NotFoundError, UsageError
from forkpoint.runs.kinds import Progress
from forkpoint.runs.work import Job, Work

log = logging.getLogger("forkpoint.runs")


class Turns:
    def __init__(self, name: str, work: Work, *, logs: bool) -> None:
        """If it `logs`, failures are logged, as no client may be left."""
        self._name, self._work, self._logs = name, work, logs
        self._turn = asyncio.Lock()
        self.jobs: dict[Job[Progress], tuple[str, str] | None] = {}
        """Oldest first, each with the id and code of any script that it starts."""
        self._stop: Callable[[], Awaitable[Progress]] | None = None
        self.step: tuple[Job[Progress], asyncio.Task[Progress]] | None = None
        """The job whose turn it is, and the task that it awaits."""

    def interrupt(self, stop: Callable[[], Awaitable[Progress]]) -> Job[Progress]:
        """Has the job whose turn it is drop what it is doing, and end with `stop`."""
        assert self.step
        job, step = self.step
        if not step.cancelling():
            self._stop = stop
            step.cancel()
        return job

    def start(
        self,
        action: Callable[[], Coroutine[Any, Any, Progress]],
        is_under_way: Callable[[], Awaitable[bool]],
        *,
        first: Callable[[], Awaitable[None]] | None = None,
        script: tuple[str, str] | None = None,
        counted: bool = True,
    ) -> Job[Progress]:
        """`first` is done at once, and `action` when the jobs before it have ended."""

        async def take_turn() -> Progress:
            if first:
                await first()
            async with self._turn:
                self.step = job, (step := asyncio.create_task(action()))
                try:
                    return await step
                except asyncio.CancelledError:
                    if job.task.cancelling() or self._stop is None:
                        raise
                finally:
                    self.step = None
                return await self._stop()  # we may only have been waiting for another process

        def ended(task: asyncio.Task[Progress]) -> None:
            del self.jobs[job]
            error = self._logs and not task.cancelled() and task.exception()
            if error and not isinstance(error, UsageError | NotFoundError | ConflictError):
                unexpected = None if isinstance(error, ForkpointError) else error
                log.error("The run %r was cut off: %s", self._name, error, exc_info=unexpected)

        job = Job(self._work.start(take_turn(), counted=counted), is_under_way)
        self.jobs[job] = script
        job.task.add_done_callback(ended)
        return job
