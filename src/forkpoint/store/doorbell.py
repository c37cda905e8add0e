"""Wakes the owners that wait for their inboxes, with one look at the store however many of them there are."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Iterable

from forkpoint.errors import ForkpointError
from forkpoint.store.base import Inbox, Message

POLL_SECONDS = 0.1


class Doorbell:
    def __init__(self, with_mail: Callable[[], Awaitable[Iterable[int]]] | None = None) -> None:
        """`with_mail` gives the runs that have messages. It is needed if other processes can post."""
        self._with_mail = with_mail
        self._waiting: dict[asyncio.AbstractEventLoop, _Waiters] = {}

    async def wait(self, run: int, inbox: Inbox) -> list[Message]:
        loop = asyncio.get_running_loop()
        if (waiters := self._waiting.get(loop)) is None:
            waiters = self._waiting[loop] = _Waiters(loop, self._with_mail)
        # Listening starts before the first look, so that a message cannot slip in between the two.
        waiters.events[event := asyncio.Event()] = run
        try:
            while not (messages := await inbox.read()):
                await event.wait()
                event.clear()
            return messages
        finally:
            del waiters.events[event]
            if not waiters.events:
                del self._waiting[loop]
                waiters.stop()

    def ring(self, run: int) -> None:
        """From any thread of this process, whose messages need not wait for the next look."""
        for loop, waiters in list(self._waiting.items()):
            with contextlib.suppress(RuntimeError):  # that loop has been closed
                loop.call_soon_threadsafe(waiters.wake, {run})


class _Waiters:
    """Those of one event loop. A script that ends before the first look costs a timer, and no task."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, with_mail: Callable[[], Awaitable[Iterable[int]]] | None
    ) -> None:
        self.events: dict[asyncio.Event, int] = {}
        self._next: asyncio.Handle | asyncio.Task[None] | None = None
        if with_mail:
            self._next = loop.call_later(POLL_SECONDS, self._start, with_mail, context=contextvars.Context())

    def wake(self, runs: set[int]) -> None:
        for event, run in self.events.items():
            if run in runs:
                event.set()

    def stop(self) -> None:
        if self._next:
            with contextlib.suppress(RuntimeError):  # a waiter is collected after its loop was closed
                self._next.cancel()

    def _start(self, with_mail: Callable[[], Awaitable[Iterable[int]]]) -> None:
        self._next = asyncio.create_task(self._poll(with_mail))

    async def _poll(self, with_mail: Callable[[], Awaitable[Iterable[int]]]) -> None:
        while True:
            with contextlib.suppress(ForkpointError):  # if it lasts, the owner's next commit reports it
                if runs := set(await with_mail()):
                    self.wake(runs)
            await asyncio.sleep(POLL_SECONDS)
