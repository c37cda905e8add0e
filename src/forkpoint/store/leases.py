"""One owner at a time, on storage that has no lock which ends with its owner's process.

A *lease* is a series of numbered *marks*, and the storage lets only one writer have each number. Taking the
lease, renewing it and releasing it all add the next mark, so any race between them has exactly one winner.

- The owner renews from a thread, so a tool that blocks the event loop does not cost it the lease.
- A second worker watches the latest mark. If another one follows, the owner is alive: BusyError. If none does
  within the seconds that the mark names, the owner is taken for dead, and the second worker takes over.
- A released lease is taken at once.
- No mark holds a time of day. Each side only measures how long has passed on its own clock, so machines need
  not agree on the time.
- An owner may have been stalled and not dead. So it calls `confirm` before a write, and again before it acts
  on that write. One write can still arrive late, if the stall came just after `confirm`: the storage must
  refuse it, or the next owner must check that its own first write was the one stored.
"""

import asyncio
import collections
import contextlib
import math
import os
import threading
import time
from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from forkpoint.errors import BusyError, UsageError

DEFAULT_SECONDS = 5.0
_SETTING = "FORKPOINT_LEASE_SECONDS"
_RENEWALS = 5
"""In the time that a mark lasts, so that a few may fail or be late."""
_TRUSTED = 0.75
"""The part of that time for which the owner counts on its mark. The rest allows for clocks' speeds."""

_given_up: collections.deque[str] = collections.deque(maxlen=1024)
"""Owners in this process that have stopped. Nobody here waits for one whose release was never stored."""


class Mark(NamedTuple):
    number: int
    """The first is 1."""
    owner: str
    seconds: float
    """How long others must see no further mark before they take over. 0 in a release."""
    note: str
    """What the owner wants the next one to know."""
    nonce: str
    """Tells apart two attempts by one owner to add the same number."""


class Marks(Protocol):
    """Where one lease is kept. Only the latest mark is needed, so a row with a counter will do."""

    async def latest(self) -> Mark | None: ...

    async def add(self, mark: Mark) -> Mark:
        """Stores it unless its number is taken. Returns it, or else the mark with that or a later number."""

    def add_blocking(self, mark: Mark) -> Mark:
        """The same, from the renewing thread. It should work while the owner's event loop is blocked."""


def lease_seconds() -> float:
    """How long a dead owner holds up the next one."""
    text = os.environ.get(_SETTING) or str(DEFAULT_SECONDS)
    with contextlib.suppress(ValueError):
        if 0.01 <= float(text) <= 3600:
            return float(text)
    raise UsageError(f"{_SETTING} is a number of seconds from 0.01 to 3600, not {text!r:.80}.")


class Lease:
    """Get one from `hold`."""

    def __init__(self, marks: Marks, what: str, previous: Mark | None, within: "Lease | None") -> None:
        self.previous = previous
        """The last mark of the owner before, if there was one."""
        self.note = previous.note if previous else ""
        """Set it at any time. It is stored with each later mark, the release included."""
        self._marks, self._what, self._seconds = marks, what, lease_seconds()
        self._within = within
        self._owner = os.urandom(12).hex()
        self._number = previous.number if previous else 0
        self._renewed = (-math.inf, -math.inf)
        self._lost = False
        self._ended = threading.Event()
        self._mutex = threading.Lock()

    async def confirm(self) -> None:
        """Raises BusyError unless the lease is still ours. It costs nothing while renewals are on time."""
        if self._lost or self._ended.is_set() or not self._is_fresh():
            await self.renew()
        outer = self._within
        while outer:
            await outer._await_renewal()
            outer = outer._within

    async def renew(self) -> None:
        """Stores `note` now. Raises BusyError if the lease is no longer ours."""
        while mark := self._next(self._seconds):
            began = _clocks()
            if self._settle(mark, await self._marks.add(mark), began):
                return
        raise self._taken_over()

    async def _await_renewal(self) -> None:
        """Like `confirm`, for a caller on any event loop. It leaves the storage to the renewing thread."""
        deadline = time.monotonic() + max(self._seconds, DEFAULT_SECONDS)
        while self._lost or not (self._ended.is_set() or self._is_fresh()):
            if self._lost or time.monotonic() > deadline:
                raise self._taken_over()
            await asyncio.sleep(self._seconds / _RENEWALS / 4)

    def _taken_over(self) -> BusyError:
        return BusyError(
            f"Another worker has taken over {self._what}, because this one gave no sign of life for "
            f"{self._seconds:g} s. This one has stopped, and starts no further call."
        )

    def _is_fresh(self) -> bool:
        (steady, wall), (steady_then, wall_then) = _clocks(), self._renewed
        return max(steady - steady_then, wall - wall_then) < self._seconds * _TRUSTED

    def _next(self, seconds: float) -> Mark | None:
        with self._mutex:
            if self._lost or (seconds and self._ended.is_set()):
                return None
            return Mark(self._number + 1, self._owner, seconds, self.note, os.urandom(4).hex())

    def _settle(self, tried: Mark, stored: Mark, began: tuple[float, float]) -> bool:
        """Whether `tried` was stored. If another mark of ours was, the caller tries the next number."""
        with self._mutex:
            if stored.owner != self._owner:
                self._lost = True
                return False
            self._number = max(self._number, stored.number)
            # Counted from before the write, since others may have seen the mark from then on.
            if stored == tried:
                self._renewed = max(self._renewed, began)
            return stored == tried

    def _keep_renewing(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._ended.wait(self._seconds / _RENEWALS) and not loop.is_closed():
            if (mark := self._next(self._seconds)) is None:
                return
            began = _clocks()
            with contextlib.suppress(Exception):  # if the storage stays away, `confirm` reports it
                self._settle(mark, self._marks.add_blocking(mark), began)

    async def _release(self) -> None:
        with contextlib.suppress(Exception):  # it only costs the next owner a wait
            while mark := self._next(0):
                if self._settle(mark, await self._marks.add(mark), _clocks()):
                    return


@contextlib.asynccontextmanager
async def hold(marks: Marks, what: str, *, within: Lease | None = None) -> AsyncIterator[Lease]:
    """Owns a lease for the length of the block. Raises BusyError if its owner is alive.

    Args:
        what: For messages, as in "the run 'orders'".
        within: The lease of the work that this is part of. Once that is lost, `confirm` fails here too.
    """
    previous = await marks.latest()
    if previous and previous.seconds and previous.owner not in _given_up:
        await _outwait(marks, previous, what)
    lease = Lease(marks, what, previous, within)
    collected = False
    try:
        try:
            await lease.renew()
        except BusyError:
            raise busy(what) from None
        loop = asyncio.get_running_loop()
        threading.Thread(
            target=lease._keep_renewing, args=[loop], name="forkpoint-lease", daemon=True
        ).start()
        yield lease
    except GeneratorExit:  # its event loop is gone, so nothing can be awaited
        collected = True
        raise
    finally:
        lease._ended.set()
        _given_up.append(lease._owner)
        if not collected:
            await lease._release()


def busy(what: str) -> BusyError:
    return BusyError(
        f"Another worker is running {what}, so this one has done nothing. Let that worker finish. "
        "If it has died by the time you try again, this one takes over."
    )


async def _outwait(marks: Marks, seen: Mark, what: str) -> None:
    """Returns once a mark has expired. Even a release is a sign of life: that owner has done the work."""
    deadline, pause = time.monotonic() + seen.seconds, 0.005
    while (left := deadline - time.monotonic()) > 0:
        pause = min(2 * pause, seen.seconds / _RENEWALS / 4)
        await asyncio.sleep(min(pause, left))
        if await marks.latest() != seen:
            raise busy(what)


def _clocks() -> tuple[float, float]:
    """The steady clock stops while a machine sleeps, and the wall clock can be set back. So both count."""
    return time.monotonic(), time.time()
