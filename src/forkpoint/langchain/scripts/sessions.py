"""The one place where a script finds its interpreter.

With a checkpointer, the journal is there and `Sessions` only caches live runs. Without one, the run travels
in the graph's state, and is freed with it. A host that keeps the interpreter itself sets `home`.
"""

import contextlib
import contextvars
import logging
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from forkpoint.driver import idle, scripts
from forkpoint.driver.results import Failure, Result
from forkpoint.driver.run import Run, Setup
from forkpoint.driver.world import World, current_world
from forkpoint.errors import StoreError
from forkpoint.journal import Calls, End, Fork, Paused, Script
from forkpoint.langchain.internals import GraphTask, rivals
from forkpoint.langchain.journal import copies, fitness, ownership
from forkpoint.langchain.journal.records import Checkpointer, Damaged, Records, damaged
from forkpoint.langchain.journal.segments import Head, Place, SegmentJournal, first_record
from forkpoint.langchain.scripts.calls import InnerCalls, approval_id
from forkpoint.langchain.scripts.standing import failed_in
from forkpoint.store.base import Snapshot, first_position
from forkpoint.store.memory import MemoryJournal

_logger = logging.getLogger("forkpoint")


@dataclass
class Home:
    """The interpreter of the outermost agent, across invocations, whatever checkpointer it has.

    To move it elsewhere, carry `await run.export()` as `base`, with `script`, `effects` and `plans`.
    """

    base: Sequence[Snapshot] = ()
    script: str = ""
    """The id of the latest script. It is found again by the ids of its message and its tool call."""
    effects: list[str] = field(default_factory=list)
    """What that script's calls wrote to the graph's state, which the graph gets when the script ends."""
    run: Run | None = None
    plans: dict[str, str] = field(default_factory=dict)
    """Those that a person was shown of that script."""

    def reset(self) -> None:
        self.base, self.script, self.effects, self.run, self.plans = (), "", [], None, {}


home: contextvars.ContextVar[Home | None] = contextvars.ContextVar("forkpoint_home", default=None)


class _InMemory(str):
    """A head that keeps its run alive, and is a plain string to whoever prints the state."""

    run: Run

    def __deepcopy__(self, memo: object) -> "_InMemory":
        return self


class Shelf:
    """Texts that are kept beside a script's journal, and last as long. Each is written once."""

    def __init__(self, place: Records | dict[str, str]) -> None:
        self._place = place

    async def get(self, name: str) -> str | None:
        if isinstance(self._place, dict):
            return self._place.get(name)
        return next((row.decode() for row in await self._place.read(name)), None)

    async def put(self, name: str, text: str) -> None:
        if isinstance(self._place, dict):
            self._place[name] = text
        else:
            await self._place.append(name, 0, text.encode(), contested=False)


class Session(NamedTuple):
    run: Run
    script_id: str
    close: Callable[[], str]
    """Call once the script has ended or paused. Returns the head for the graph's state."""
    shelf: Shelf
    records: Records | None = None
    """The thread's, if the journal is in a checkpointer."""


class _Cached(NamedTuple):
    run: Run
    head: Head
    saver: object
    writer: str


class Unreadable(Exception):
    """A script was stopped because its journal cannot be used. The model is told, and the turn goes on."""

    def __init__(self, error: StoreError, head: str, *, begun: bool) -> None:
        _logger.warning("A script was stopped. To start afresh, call reset_interpreter(). %s", error)
        self.head = head
        """For the graph's state. It is the one from before, so that the thread keeps its variables."""
        note = (
            "This script was stopped. Calls that it had made remain in effect, and it is not known which. "
            "Do not run it again: tell the user."
            if begun
            else "This script did not run. Scripts will fail until an operator has fixed this: tell the user."
        )
        failure = Failure(type="StoreError", message=str(error))
        self.result = Result(status="error", error=failure, notes=[note])


class _ForAnotherWorker(StoreError, GraphBubbleUp):
    """LangGraph and middleware let this kind of exception pass, and store nothing about it."""


class Sessions:
    def __init__(self, key: bytes | None, max_snapshot_bytes: int) -> None:
        self._key, self._max_snapshot_bytes = key, max_snapshot_bytes
        self._cache: OrderedDict[tuple[str, Place], _Cached] = OrderedDict()
        self._mutex = threading.Lock()

    @contextlib.asynccontextmanager
    async def open(
        self, calls: InnerCalls, setup: Setup, code: str, head: str, mode: str, *, afresh: bool
    ) -> AsyncIterator[Session]:
        """The interpreter at `head`, or an empty one, with what this script has done so far.

        Nobody else advances the script until the block ends. Raises BusyError if another worker is at it. If
        the journal cannot be used, raises `Unreadable`, or StoreError where another worker might yet use it.
        With `afresh` the script gets no variables, and needs only the record of a failed script.
        """
        task, world, fresh = calls.task, current_world(), mode == "call"
        if task.is_root and (kept := home.get()) is not None:
            try:
                yield await _at_home(kept, calls, world, setup, fresh=fresh, afresh=afresh)
            except StoreError as error:
                raise Unreadable(error, head, begun=True) from error
        elif (checkpointer := task.checkpointer) is not None:
            if mode == "thread" and task.is_root:
                fitness.require_no_expiry(checkpointer)
            async with _stopping_cleanly(calls, checkpointer, head), contextlib.AsyncExitStack() as leases:
                yield await self._stored(checkpointer, leases, calls, world, setup, code, head, fresh=fresh)
        elif head and not isinstance(head, _InMemory):
            raise Unreadable(damaged("this agent has no checkpointer to read it from"), "", begun=False)
        else:
            held = _InMemory("in memory")
            held.run = head.run if isinstance(head, _InMemory) else Run(MemoryJournal(), world, setup)
            held.run.move(held.run.journal, setup)
            yield Session(held.run, task.id, lambda: held, Shelf({}))

    async def _stored(
        self,
        checkpointer: Checkpointer,
        leases: contextlib.AsyncExitStack,
        calls: InnerCalls,
        world: World,
        setup: Setup,
        code: str,
        head: str,
        *,
        fresh: bool,
    ) -> Session:
        task, records, writer = calls.task, Records(checkpointer, self._key), world.token()

        async def opened(task_id: str) -> SegmentJournal:
            lease = await leases.enter_async_context(ownership.owned(checkpointer, task_id))
            found = SegmentJournal(records, task_id, writer, self._max_snapshot_bytes, lease)
            await found.open(Head.parse(head) if head else None)
            return found

        store = await opened(task.id)
        begun = bool(store.entries)
        if store.lease and not store.lease.note:
            _require_its_pause(store, calls)
        if begun and _has_ended(store):
            await ownership.require_no_rival_reply(task, store.lease)
        cut = await _cut(store, checkpointer, calls, world, setup) if begun else None
        if cut is not None:
            store.branch(cut)
        # To LangGraph, a call is a new one after `update_state`. Starting again would repeat finished calls.
        for task_id in [] if begun else await task.former_ids(calls.request.tool_call["id"]):
            if (script := _script(former := await opened(task_id))) and script.source == code:
                left_at = await _cut(former, checkpointer, calls, world, setup)
                if left_at is None and _has_ended(former):
                    store, begun = former, True
                else:
                    store.take_over(former, left_at or former.position)
            if script:
                break
        script_id = script.id if (script := _script(store)) else task.id

        place = store.head.place if begun else store.origin.parent
        cached = await self._take(checkpointer, store, place, world) if place and cut is None else None
        if cached:
            cached.run.move(store, setup)
            store.snapshot = cached.head.snapshot
        run = cached.run if cached else Run(store, world, setup)
        if not (begun or cached or world.deterministic) and not store.entries:
            await run.ledger()  # a worker that cannot read the heap must not leave a row that others cannot
        if store.position == 0:
            await store.append(1, scripts.opening(world, setup))
        elif not begun or cut is not None:
            await store.append(store.position + 1, Fork(world.now(), world.token()))
        store.before_first_call = task.checkpoint_stored
        calls.restore(store.effects)
        calls.keep = store.stage

        def close() -> str:
            reached, spent = store.head, fresh and _has_ended(store)
            cached = _Cached(run, reached, checkpointer.saver, store.last_writer)
            store.release()
            if spent:
                run.close()
                return str(reached)
            with self._mutex:
                self._cache[checkpointer.thread, reached.place] = cached
                while len(self._cache) > idle.MAX_MACHINES and not world.deterministic:
                    self._cache.popitem(last=False)
            return str(reached)

        return Session(run, script_id, close, Shelf(records), records)

    async def _take(
        self, checkpointer: Checkpointer, store: SegmentJournal, place: Place, world: World
    ) -> _Cached | None:
        with self._mutex:
            cached = self._cache.get((checkpointer.thread, place))
        # Another saver may be a new connection to the same database, or a copy that has gone its own way.
        # A replayed workflow has a checkpointer of its own, and must not find what an earlier replay left.
        if cached is None or (
            cached.saver is not checkpointer.saver
            and (world.deterministic or await store.writer_at(place) != cached.writer)
        ):
            return None
        with self._mutex:
            return cached if self._cache.pop((checkpointer.thread, place), None) is cached else None


@contextlib.asynccontextmanager
async def _stopping_cleanly(calls: InnerCalls, checkpointer: Checkpointer, head: str) -> AsyncIterator[None]:
    """A worker that cannot read a journal leaves the thread as it was, for one that can."""
    task = calls.task
    try:
        async with ownership.leaving_no_answer(task):
            yield
    except StoreError as error:
        if isinstance(error, GraphBubbleUp):
            raise
        ids = [task.id, *await task.former_ids(calls.request.tool_call["id"])]
        begun = any([await Records(checkpointer).exists(first_record(id)) for id in ids])
        if begun and not isinstance(error, Damaged):
            # A reply would end the script half-way, and the model might then make its calls again.
            raise _ForAnotherWorker(f"{error} The script waits for a worker that can read it.") from error
        # Its first record may be the very thing that is missing.
        begun = (
            begun
            or await ownership.has_written(checkpointer, ids)
            or bool(rivals.questions_from_within(task))
        )
        raise Unreadable(error, head, begun=begun) from error


def _require_its_pause(store: SegmentJournal, calls: InnerCalls) -> None:
    """Where no lease vouches for a journal, as in a fork, the questions that the thread waits at do."""
    if not (asked := rivals.questions_from_within(calls.task)):
        return
    holds = [hold for entry in store.entries if isinstance(entry, Calls) for hold in entry.held]
    known = {each.id for hold in holds if hold.detail for each in calls.waiting(hold.detail).interrupts}
    if script := _script(store):
        known |= {approval_id(script.id, hold.id) for hold in holds}
    for id, value in asked.items():
        match value:
            case {"type": "plan", "calls": list(lines), "left_out": list(others)} if id not in known:
                # A line for a call that is waiting already has that call's number.
                waiting = {line["id"] for line in lines + others if line["id"].isdigit()}
                is_there = waiting <= {str(hold.id) for hold in holds}
            case _:
                is_there = id in known or any(hold.reason != "approval" for hold in holds)
        if not is_there:
            raise damaged("it ends before the pause that the thread is waiting at")


def untried(config: RunnableConfig, mode: str, *, sync: bool) -> Checkpointer | None:
    """Raises UsageError for a checkpointer known to be unfit. Returns one that has yet to be tried out."""
    task = GraphTask(config, sync=sync)
    if task.checkpointer is None or current_world().deterministic or (task.is_root and home.get()):
        return None
    if mode == "thread" and task.is_root:
        fitness.require_no_expiry(task.checkpointer)
    return None if fitness.is_known_fit(task.checkpointer) else task.checkpointer


def _script(store: SegmentJournal) -> Script | None:
    return next((entry for entry in store.entries if isinstance(entry, Script)), None)


def _has_ended(store: SegmentJournal) -> bool:
    return isinstance(store.entries[-1], End)


async def _cut(
    store: SegmentJournal, checkpointer: Checkpointer, calls: InnerCalls, world: World, setup: Setup
) -> int | None:
    """Where a script that has begun must go on as a branch, if it must."""
    entries, ended = store.entries, _has_ended(store)
    first = store.position - len(entries) + 1
    if store.origin.thread != checkpointer.thread:
        marked = await copies.marked_cut(checkpointer, store.segment)
        if marked is not None and first <= marked < store.position:
            return marked
        return None if ended else (await Run(store, world, setup).ledger()).quiet_position
    if ended and calls.task.superseded:  # to answer its last question differently
        pauses = [position for position, entry in enumerate(entries, first) if isinstance(entry, Paused)]
        return pauses[-1] if pauses else None
    return None


async def _at_home(
    kept: Home, calls: InnerCalls, world: World, setup: Setup, *, fresh: bool, afresh: bool
) -> Session:
    messages: list[Any] = calls.request.state["messages"]
    asked_in = next((each.id for each in reversed(messages) if isinstance(each, AIMessage)), "")
    script_id = f"{asked_in}:{calls.request.tool_call['id']}"
    if kept.script != script_id and (fresh or afresh):
        has_record = kept.run and failed_in(calls.overlay.state) and world.is_revised()
        # A journal that continue-as-new has carried over cannot go back to having no variables.
        if not (kept.run and has_record) or (afresh and first_position(kept.run.journal)):
            kept.reset()
    run = kept.run = kept.run or Run(MemoryJournal(kept.base), world, setup)
    run.setup = setup
    if kept.script != script_id:
        kept.script, kept.effects, kept.plans = script_id, [], {}
        if (await run.ledger()).script is not None:  # the user walked away from it
            await run.cancel()
    calls.restore(kept.effects)
    calls.keep = lambda call, effect: kept.effects.append(effect)
    return Session(run, script_id, lambda: "", Shelf(kept.plans))
