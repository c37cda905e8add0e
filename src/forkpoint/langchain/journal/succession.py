"""Only one worker takes a thread from a checkpoint to the next one.

A call's journal is named after its task, and a task after its checkpoint. Two workers that resume a thread
at the same moment, as after a double click on "approve", would each store a next checkpoint of their own.
The thread would split, and each half would make the model's calls. So before a resumed invocation stores a
step, it *claims* the checkpoint that the step follows: it writes to a slot that only the first writer gets.

A claim whose step never appears was made by a worker that died. After as long as a lease lasts, the next
worker takes the next slot. If the first had only stalled, it sees that slot before it makes any call.
"""

import asyncio
import collections
import concurrent.futures
import json
import os
import time
from typing import NamedTuple

from forkpoint.errors import BusyError
from forkpoint.langchain.journal.records import ASIDE, Checkpointer, empty, page_id, row_id
from forkpoint.store import leases

NAMESPACE = "forkpoint-step:"
_CHANNEL = "forkpoint-step"
_PAGE = page_id(0)
_LONGEST_PAUSE = 0.25

_given_up: collections.deque[str] = collections.deque(maxlen=1024)
"""Invocations in this process that have failed. Nobody here waits for their steps."""


class _Claim(NamedTuple):
    number: int
    owner: str
    seconds: float


class Claims:
    """Those of one invocation, whose checkpoints are in the namespace `graph`."""

    def __init__(self, checkpointer: Checkpointer, graph: str) -> None:
        self._checkpointer, self._graph = checkpointer, graph
        self._owner, self._seconds = os.urandom(12).hex(), leases.lease_seconds()
        self._made: dict[str, concurrent.futures.Future[float]] = {}
        """When each checkpoint was claimed. A step's writes and its checkpoint are stored side by side."""

    async def enter(self, checkpoint: str) -> None:
        """Raises BusyError if the step after this checkpoint is another worker's."""
        ours: concurrent.futures.Future[float] = concurrent.futures.Future()
        ours.set_running_or_notify_cancel()  # so that no waiter can cancel it
        if (made := self._made.setdefault(checkpoint, ours)) is not ours:
            await asyncio.wrap_future(made)
            return
        try:
            ours.set_result(await self._claim(checkpoint))
        except BaseException as error:
            ours.set_exception(error)
            raise

    async def leave(self, checkpoint: str) -> None:
        """Raises BusyError if storing the step took so long that another worker has taken it over."""
        is_recent = time.time() - self._made[checkpoint].result() < self._seconds / 2
        if not is_recent and (await self._latest(checkpoint)).owner != self._owner:
            raise self._outrun()

    def give_up(self) -> None:
        if self._owner not in _given_up:
            _given_up.append(self._owner)

    async def _claim(self, checkpoint: str) -> float:
        began = time.time()
        await self._checkpointer.put(NAMESPACE + checkpoint, empty(_PAGE), ASIDE)
        if (rival := await self._add(checkpoint, 1)).owner == self._owner:
            return began
        deadline, pause = time.monotonic() + rival.seconds, 0.002
        await self._require_no_step(checkpoint)
        while rival.owner not in _given_up and time.monotonic() < deadline:
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
            await self._require_no_step(checkpoint)
        began = time.time()
        if (await self._add(checkpoint, rival.number + 1)).owner != self._owner:
            raise self._outrun()
        await self._require_no_step(checkpoint)  # the rival may have stored it just before it could see ours
        return began

    async def _add(self, checkpoint: str, number: int) -> _Claim:
        """Returns the latest claim, whether or not that is ours."""
        row = json.dumps([self._owner, self._seconds])
        await self._checkpointer.write(NAMESPACE + checkpoint, _PAGE, row_id(number), _CHANNEL, row)
        return await self._latest(checkpoint)

    async def _latest(self, checkpoint: str) -> _Claim:
        stored = await self._checkpointer.get(NAMESPACE + checkpoint, _PAGE)
        rows = {int(id[-12:]): row for id, _, row in (stored and stored.pending_writes) or ()}
        number = max(rows, default=0)
        try:
            owner, seconds = json.loads(rows[number])
            return _Claim(number, str(owner), min(float(seconds), 3600))
        except (KeyError, TypeError, ValueError):  # it may be a live worker's, so it is waited out
            return _Claim(number, "", self._seconds)

    async def _require_no_step(self, checkpoint: str) -> None:
        latest = await self._checkpointer.get(self._graph, None)
        if latest and latest.checkpoint["id"] > checkpoint:
            raise self._outrun()

    def _outrun(self) -> BusyError:
        return BusyError(
            f"Another worker has taken thread {self._checkpointer.thread!r} on from this step, so this one "
            "has stopped, and starts no further call. Let that worker finish. If it has died by the time you "
            "try again, this one takes over."
        )
