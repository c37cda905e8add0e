"""Which worker may advance a script: a lease (see `store.leases`) kept in the checkpointer.

A checkpointer has no compare-and-set, but only the first writer of a pending write's slot stores it, which
`fitness` checks. So each mark of the lease is a pending write, 16 to an empty checkpoint that is called a
*page* here, and a writer reads its mark back to learn whether it was the first.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import json
from collections.abc import AsyncIterator

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphBubbleUp

from forkpoint.driver.world import current_world
from forkpoint.errors import BusyError, StoreError
from forkpoint.langchain.internals import GraphTask, rivals
from forkpoint.langchain.journal import connections, fitness
from forkpoint.langchain.journal.records import ASIDE, Checkpointer, copy_proof, empty, page_id, row_id
from forkpoint.store import leases
from forkpoint.store.leases import Lease, Mark

NAMESPACE = "forkpoint-lease:"
_CHANNEL = "forkpoint-lease"
_MARKS_PER_PAGE = 16
_REPLY_SECONDS = 1.0

_enclosing: contextvars.ContextVar[Lease | None] = contextvars.ContextVar("forkpoint_lease", default=None)
"""A worker that has lost a script must not go on with the calls of that script's sub-agents either."""


class Outrun(BusyError, GraphBubbleUp):
    """A BusyError that leaves no trace in the thread, which is the other worker's.

    LangGraph stores any other exception as its task's outcome, and middleware may show it to the model.
    """


@contextlib.asynccontextmanager
async def owned(checkpointer: Checkpointer, name: str) -> AsyncIterator[Lease | None]:
    """Makes this worker the only writer of the journal `name`. Give the lease to its `SegmentJournal`.

    Raises BusyError if another worker is at it, and UsageError for a checkpointer that cannot keep a journal.
    Yields None in a Temporal workflow, which is the only writer anyway and may start no thread.
    """
    if current_world().deterministic:
        yield None
        return
    await fitness.require_journals(checkpointer)
    marks = _Marks(checkpointer, NAMESPACE + name)
    try:
        with await connections.protection(checkpointer):
            async with leases.hold(marks, _step_of(checkpointer.thread), within=_enclosing.get()) as lease:
                token = _enclosing.set(lease)
                try:
                    yield lease
                finally:
                    with contextlib.suppress(ValueError):  # a collected coroutine ends in another context
                        _enclosing.reset(token)
    except BusyError as error:
        raise Outrun(*error.args) from None
    except GeneratorExit:  # its event loop is gone, so nothing can be awaited
        marks.in_flight.clear()
        raise
    finally:
        marks.closed = True
        if marks.in_flight:  # the caller may close the checkpointer next
            await asyncio.wait(marks.in_flight)


@contextlib.asynccontextmanager
async def leaving_no_answer(task: GraphTask) -> AsyncIterator[None]:
    """Around a task's work on a journal. If this worker is turned away, its answer goes with it.

    LangGraph has stored an answer that came without an id, and would give it to the next question.
    """
    try:
        yield
    except (BusyError, StoreError):
        await task.answers([])
        raise


async def require_no_rival_reply(task: GraphTask, lease: Lease | None) -> None:
    """For a task whose journal has ended. Raises BusyError if the worker that ended it has gone on.

    That worker lets go just before LangGraph stores the task's reply. A second reply would split the thread.
    """
    if lease is None or lease.previous is None or task.superseded:
        return
    if await rivals.finished_elsewhere(task, 0 if lease.previous.seconds else _REPLY_SECONDS):
        raise Outrun(*leases.busy(_step_of(task.thread)).args)


async def has_written(checkpointer: Checkpointer, names: list[str]) -> bool:
    """Whether the lease of any of these journals says that it had rows."""
    marks = [await _Marks(checkpointer, NAMESPACE + name).latest() for name in names]
    return any(mark and mark.note for mark in marks)


def _step_of(thread: str) -> str:
    return f"this step of thread {thread!r}"


class _Marks:
    def __init__(self, checkpointer: Checkpointer, namespace: str) -> None:
        self._checkpointer, self._namespace = checkpointer, namespace
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._renewing = False
        self.closed = False
        self.in_flight: set[asyncio.Task[None]] = set()
        """Renewals that the thread has handed to the event loop."""

    async def latest(self) -> Mark | None:
        if (stored := await self._checkpointer.get(self._namespace, None)) is None:
            return None
        page, marks = int(stored.checkpoint["id"][-12:]), self._marks_in(stored)
        while not marks and page:  # a writer died between making a page and writing on it
            page -= 1
            marks = await self._page(page)
        # To some savers the latest checkpoint is the last one put, which a stalled writer can change.
        while marks and max(marks) % _MARKS_PER_PAGE == 0 and (later := await self._page(page + 1)):
            page, marks = page + 1, later
        return marks[max(marks)] if marks else None

    async def add(self, mark: Mark) -> Mark:
        checkpointer = self._checkpointer
        page, index = divmod(mark.number - 1, _MARKS_PER_PAGE)
        if index == 0:
            await checkpointer.put(self._namespace, empty(page_id(page)), ASIDE)
        row = copy_proof(json.dumps([checkpointer.thread, *mark[1:]]), checkpointer.thread)
        await checkpointer.write(self._namespace, page_id(page), row_id(mark.number), _CHANNEL, row)
        if not (mark.seconds or self._renewing):
            return mark  # a release that lost to another worker has nothing left to do
        return (await self._page(page)).get(mark.number) or _unknown(mark.number)

    def add_blocking(self, mark: Mark) -> Mark:
        self._renewing = True
        if self._checkpointer.sync:
            return self._context.copy().run(asyncio.run, self.add(mark))
        outcome: concurrent.futures.Future[Mark] = concurrent.futures.Future()
        self._loop.call_soon_threadsafe(self._start, mark, outcome, context=self._context.copy())
        try:
            return outcome.result(mark.seconds / 5)
        except TimeoutError:  # a tool is blocking the loop that the saver belongs to
            outcome.cancel()
            return self._context.copy().run(asyncio.run, self._add_without_the_loop(mark))

    def _start(self, mark: Mark, outcome: concurrent.futures.Future[Mark]) -> None:
        async def add() -> None:
            try:
                outcome.set_result(await self.add(mark))
            except Exception as error:
                outcome.set_exception(error)

        if not self.closed and outcome.set_running_or_notify_cancel():
            self.in_flight.add(task := self._loop.create_task(add()))
            task.add_done_callback(self.in_flight.discard)

    async def _add_without_the_loop(self, mark: Mark) -> Mark:
        if self.closed:
            raise BusyError("The lease has been released.")
        async with connections.spare(self._checkpointer) as checkpointer:
            marks = _Marks(checkpointer, self._namespace)
            # A connection that sees none of our marks leads somewhere else, such as to another schema.
            if await marks.latest() is None:
                raise BusyError("The lease cannot be reached.")
            return await marks.add(mark)

    async def _page(self, page: int) -> dict[int, Mark]:
        return self._marks_in(await self._checkpointer.get(self._namespace, page_id(page)))

    def _marks_in(self, stored: CheckpointTuple | None) -> dict[int, Mark]:
        writes = stored.pending_writes or () if stored else ()
        return {int(id[-12:]): self._parse(int(id[-12:]), row) for id, _, row in writes}

    def _parse(self, number: int, row: str) -> Mark:
        with contextlib.suppress(ValueError, TypeError):
            match json.loads(row):
                case [thread, str(owner), int() | float() as seconds, str(note), str(nonce)]:
                    # In a copy of a thread, the owner is at work on the original, and may be ahead of it.
                    if seconds and thread != self._checkpointer.thread:
                        return Mark(number, owner, 0, "", nonce)
                    return Mark(number, owner, min(seconds, 3600), note, nonce)
        return _unknown(number)


def _unknown(number: int) -> Mark:
    """A mark that cannot be read may be a live owner's, so it is waited out."""
    return Mark(number, "", leases.lease_seconds(), "", "")
