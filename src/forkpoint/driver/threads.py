"""The threads that sync tools run in.

Python cannot stop a thread, so a call that has timed out or been cancelled runs on, perhaps for ever. The
standard pool would count it against its size until no sync tool could start, and would wait for it before
the program could exit. Here such a call is abandoned: another thread takes its place, and the program can
exit without it.
"""

import asyncio
import atexit
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from forkpoint.errors import ForkpointError

MAX_AT_ONCE = 512
"""Calls that somebody is waiting for. Further ones wait their turn."""

MAX_ABANDONED = 2048
"""Beyond this, calls fail instead of using up the machine's threads."""

_GRACE_SECONDS = 2
"""How long an exit waits for calls that are still running, so that one about to finish is not cut off."""


@dataclass(slots=True)
class _Job:
    call: Callable[[], Any]
    context: contextvars.Context
    future: "asyncio.Future[Any]"
    state: Literal["queued", "running", "abandoned", "over"] = "queued"


class Threads:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Also for the child of a fork, which has none of its parent's threads."""
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._queue: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._awaited = 0
        self._usable = 0
        """Threads that are idle, or busy with a call that is awaited."""
        self._abandoned = 0
        self._exiting = False

    async def run(self, call: Callable[[], Any]) -> Any:
        job = _Job(call, contextvars.copy_context(), asyncio.get_running_loop().create_future())
        with self._lock:
            self._awaited += 1
            self._queue.put(job)
            self._hire()
        try:
            return await job.future
        except asyncio.CancelledError:
            self._abandon(job)
            raise

    def finish(self) -> None:
        with self._changed:
            self._exiting = True
            self._changed.wait_for(lambda: not (self._awaited or self._abandoned), _GRACE_SECONDS)

    def _abandon(self, job: _Job) -> None:
        with self._lock:
            if job.state == "queued":
                job.state = "over"
                self._awaited -= 1
            elif job.state == "running":
                job.state = "abandoned"
                self._awaited -= 1
                self._usable -= 1
                self._abandoned += 1
                self._hire()

    def _hire(self) -> None:
        """With the lock held."""
        if self._usable >= min(self._awaited, MAX_AT_ONCE):
            return
        try:
            threading.Thread(target=self._work, name="forkpoint", daemon=True).start()
            self._usable += 1
        except RuntimeError:  # the system's limit. If any thread is usable, the calls can wait for that one.
            while not self._usable and not self._queue.empty():
                if (job := self._queue.get()).state == "queued":
                    self._refuse(job, "The system allows no further thread")

    def _refuse(self, job: _Job, reason: str) -> None:
        job.state = "over"
        self._awaited -= 1
        message = (
            f"{reason}, so this call did not run. {self._abandoned:,} earlier calls to sync tools timed out "
            "or were cancelled, and still hold a thread each. Give those tools a timeout of their own, such "
            "as their HTTP client's, or make them async. Restarting the process frees the threads."
        )
        _deliver(job, None, ForkpointError(message))

    def _work(self) -> None:
        while self._serve(self._queue.get()):
            pass

    def _serve(self, job: _Job) -> bool:
        """False if this thread is no longer needed."""
        with self._lock:
            if job.state == "queued" and self._abandoned >= MAX_ABANDONED:
                self._refuse(job, "Too many threads are stuck")
            if job.state != "queued":
                return True
            job.state = "running"
        result, error = _outcome(job)
        with self._lock:
            stays = self._end(job)
            if self._exiting:
                self._changed.notify_all()
        _deliver(job, result, error)
        return stays

    def _end(self, job: _Job) -> bool:
        was_abandoned, job.state = job.state == "abandoned", "over"
        if was_abandoned:
            self._abandoned -= 1
        else:
            self._awaited -= 1
        return not was_abandoned


def _outcome(job: _Job) -> tuple[Any, BaseException | None]:
    try:
        return job.context.run(job.call), None
    except StopIteration as stop:  # a future refuses to hold it, and would never finish
        return None, RuntimeError(f"The tool ended with {stop!r}.")
    except BaseException as error:
        return None, error


def _deliver(job: _Job, result: Any, error: BaseException | None) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed
        job.future.get_loop().call_soon_threadsafe(_settle, job.future, result, error)


def _settle(future: "asyncio.Future[Any]", result: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


threads = Threads()

atexit.register(threads.finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=threads.reset)
