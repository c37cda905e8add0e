"""What copying a thread needs to know about its interpreters. `records` explains the layout.

Copy the thread's checkpoints under their own ids, in every namespace and with their pending writes. That is
enough: a script that finds its journal in another thread than it was begun in goes on as a branch, with keys
and a random stream of its own, from the latest position at which no call was running. Paused sub-agents are
namespaces of the same thread, and their interrupts keep their ids.

To fork a parent that runs in this process without repeating a call, read the thread's latest checkpoint
inside `hold`. The parent may go on during the copy, since its journal only grows; then `mark` the copy.

To have a copy run a tool call's script from its start, leave out the namespaces that `belongs_to` that task.
"""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver

from forkpoint.driver.run import FORK_TIMEOUT, Run
from forkpoint.langchain.journal.records import PREFIX, Checkpointer, Records, damaged
from forkpoint.langchain.journal.segments import SegmentJournal, first_record

Cuts = Mapping[str, int]
"""A position for each segment that was being written."""


class _Running(NamedTuple):
    thread: str
    run: Run
    loop: asyncio.AbstractEventLoop


_running: list[_Running] = []
_mutex = threading.Lock()


def is_record(namespace: str) -> bool:
    """Whether a namespace holds part of a journal, rather than a graph's checkpoints."""
    return namespace.startswith(PREFIX)


def belongs_to(namespace: str, task_id: str) -> bool:
    """Whether a namespace was written by a task: its script's journal, or a sub-agent's checkpoints."""
    return namespace.startswith(f"{PREFIX}{task_id}.") or f":{task_id}|" in f"{namespace}|"


def is_entries(namespace: str) -> bool:
    """Whether a record holds journal entries. Those of a script that cannot run again may go in the pack."""
    return is_record(namespace) and namespace.rpartition(":")[2].isdigit()


def namespace_at(head: object) -> str | None:
    """The first record of the script that a `Head`'s text points into."""
    parts = str(head).split(":")
    return f"{PREFIX}{parts[1]}:0" if len(parts) > 1 else None


def first_namespaces(task_id: str) -> list[str]:
    """A tool call has begun a script or a sub-agent if one of these has a checkpoint."""
    return [PREFIX + first_record(task_id), f"tools:{task_id}"]


@contextlib.asynccontextmanager
async def hold(
    saver: BaseCheckpointSaver[Any], thread: str, timeout: float | None = FORK_TIMEOUT
) -> AsyncIterator[Cuts]:
    """Waits for the calls of the thread's scripts in this process, and keeps those still meanwhile.

    Raises BusyError if calls are still running after `timeout` seconds.
    """
    with _mutex:
        found = [each for each in _running if each.thread == thread]
    cuts, records = {}, Records(Checkpointer(saver, thread))
    async with contextlib.AsyncExitStack() as stack:
        for each in found:
            store = each.run.journal
            # Another checkpointer may have a thread of this name, and two saver objects may share a database.
            if not (isinstance(store, SegmentJournal) and await records.exists(f"{store.segment}:0")):
                continue
            if position := await stack.enter_async_context(_quiet(each, timeout)):
                cuts[store.segment] = position
        yield cuts


async def mark(saver: BaseCheckpointSaver[Any], thread: str, cuts: Cuts, *, sync: bool = False) -> None:
    """Tells a copy of a thread where `hold` found its scripts."""
    records = Records(Checkpointer(saver, thread, sync=sync))
    for segment, position in cuts.items():
        await records.write(f"{segment}:cut", b"%d" % position)


async def marked_cut(checkpointer: Checkpointer, segment: str) -> int | None:
    # Unsigned, as whoever forks has no key. It can only shorten a journal, as deleting rows could.
    rows = await Records(checkpointer).read(f"{segment}:cut")
    if rows and not (rows[0].isdigit() and len(rows[0]) < 20):
        raise damaged("the place where it was forked cannot be read")
    return int(rows[0]) if rows else None


@contextlib.contextmanager
def running(thread: str, run: Run) -> Iterator[None]:
    """Lets `hold` find a run."""
    entry = _Running(thread, run, asyncio.get_running_loop())
    with _mutex:
        _running.append(entry)
    try:
        yield
    finally:
        with _mutex:
            _running.remove(entry)


@contextlib.asynccontextmanager
async def _quiet(found: _Running, timeout: float | None) -> AsyncIterator[int | None]:
    """None if the script is over by then."""
    ours = asyncio.get_running_loop()
    reached: asyncio.Future[int | None] = ours.create_future()

    async def keep_still() -> None:
        if found in _running:
            async with found.run.quiet(timeout) as replica:
                ours.call_soon_threadsafe(reached.set_result, replica.ledger.quiet_position)
                await asyncio.Event().wait()

    # Under `invoke` the script has a loop of its own, which closes as soon as the script is over.
    work = keep_still()
    try:
        holding = asyncio.run_coroutine_threadsafe(work, found.loop)
    except RuntimeError:
        work.close()
        yield None
        return
    try:
        while not (reached.done() or holding.done() or found.loop.is_closed()):
            await asyncio.wait([reached], timeout=0.02)
        if holding.done() and not holding.cancelled():
            holding.result()
        yield reached.result() if reached.done() else None
    finally:
        with contextlib.suppress(RuntimeError):
            holding.cancel()
