"""One command or script from its start to its result: its calls, its clock and its pauses."""

import asyncio
import contextvars
import time
from typing import Generic

from forkpoint.journal import Decided
from forkpoint.sandbox.calls import Calls
from forkpoint.sandbox.jobs import Job, R

# A program does not say when it has made all its parallel calls. A lull this long is taken to mean so.
_SECONDS_TO_SETTLE = 0.05

serving: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("executions", default=())
"""Inside a tool: the executions that are waiting for it."""


class Execution(Generic[R]):
    """Runs on in a task of its own, whether or not anyone awaits it. Tools get its maker's context."""

    def __init__(self, job: Job[R], calls: Calls, timeout: float, spent: float = 0) -> None:
        self.job, self.calls, self.timeout = job, calls, timeout
        self.paused = False
        self._spent = spent
        self._counting_since: float | None = None
        self._cancelled = False
        self._error: BaseException | None = None
        self._settled = asyncio.Event()
        job.ended.add_done_callback(lambda _: calls.wake())
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._on_done)

    @property
    def spent(self) -> float:
        """Seconds of its timeout that have been used."""
        if self._cancelled:
            return self.timeout
        return self._spent + (time.monotonic() - self._counting_since if self._counting_since else 0)

    async def settle(self) -> None:
        """Waits until it has ended or paused."""
        while not (self.paused or self.task.done()):
            self._settled.clear()
            await self._settled.wait()

    async def result(self) -> R:
        await self.settle()
        if self.task.done():
            return self.task.result()
        return self.job.paused([call.pending() for call in self.calls.ledger.held()])

    def resume(self, entry: Decided | None) -> None:
        if entry:
            self.calls.decide(entry)
        self.paused = False
        self.calls.wake()

    def cancel(self, error: BaseException | None = None) -> None:
        """Stops it soon. With an error, that is raised to whoever awaits its result."""
        self._cancelled, self._error, self.paused = True, error, False
        self.calls.wake()

    def _on_done(self, task: asyncio.Task[R]) -> None:
        self.paused = False
        self._settled.set()
        if not task.cancelled():
            task.exception()  # Nobody may be waiting, and that is no cause for a warning.

    async def _run(self) -> R:
        serving.set((*serving.get(), self))
        try:
            try:
                finished = await self._follow()
            finally:
                self.paused = False
                cut_off, _ = await asyncio.gather(self.calls.close(), self._stop())
            if self._error:
                raise self._error
            if finished:
                return self.job.finished()
            why = (
                "It was cancelled."
                if self._cancelled
                else f"Stopped at its time limit of {self.timeout:g} s."
            )
            if cut_off:
                why += f" Calls to these tools were cut off, and may have taken effect: {', '.join(cut_off)}."
            return self.job.stopped(why, timed_out=not self._cancelled)
        finally:
            self.calls.hang_up()
            self.job.release()

    async def _stop(self) -> None:
        if not self.job.ended.done() and not self._error:
            await self.job.stop()

    async def _follow(self) -> bool:
        """True when the job has ended and so have its calls; False when it has to be stopped."""
        calls, lull = self.calls, False
        while not self._cancelled:
            await calls.advance()
            if self._cancelled:
                break
            waiting = calls.idle and bool(calls.ledger.calls)
            if calls.idle and not waiting and self.job.ended.done():
                return True
            self.paused = waiting and (lull or self.paused)
            if self.paused:
                self._settled.set()
                await calls.wait(None)
                lull = False
                continue
            if self._spent >= self.timeout:
                break
            self._counting_since = time.monotonic()
            lull = not await calls.wait(_SECONDS_TO_SETTLE if waiting else self.timeout - self._spent)
            self._spent, self._counting_since = self.spent, None
        return False
