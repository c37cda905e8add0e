"""`fork_agent` and `set_hint`."""

import asyncio
import contextlib
import copy
import functools
import time
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.checks import check_number
from forkpoint.driver.names import new_branch_names
from forkpoint.driver.run import FORK_TIMEOUT
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, NotFoundError, UsageError
from forkpoint.langchain.branching import approvals, attempts, cut, journals, threads
from forkpoint.langchain.branching.files import ForkableBackend, forkable_backends
from forkpoint.langchain.branching.parts import agents_in, middleware_of
from forkpoint.langchain.branching.threads import Agent, Moment, Saver
from forkpoint.langchain.hints import activity, notes
from forkpoint.langchain.hints.middleware import HintMiddleware, check_hint
from forkpoint.langchain.internals import server
from forkpoint.langchain.journal import copies, fitness
from forkpoint.langchain.journal.records import Checkpointer
from forkpoint.langchain.journal.savers import saver_of, thread_of, with_saver

MAX_BRANCHES = 10_000
MAX_NAME_CHARS = 100

T = TypeVar("T")
Hints = Mapping[str, str | None] | Iterable[str]

# What ties a config to the parent's thread or to one run of it.
_PARENTS_OWN = ("thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map", "run_id")


@dataclass(frozen=True)
class Parent:
    """The thread that is forked, with all that is needed to copy it."""

    agent: Agent
    saver: Saver
    config: RunnableConfig
    thread: str
    backends: list[ForkableBackend]


class ByBranch(Mapping[str, T]):
    """Something for each of some names. It follows changes to them."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Forks(ByBranch[RunnableConfig]):
    """Each branch's name, and the config that continues it."""

    def __init__(
        self, parent: Parent, branches: Mapping[str, str], history: list[BaseMessage], pause_ms: float
    ) -> None:
        self._parent, self._threads, self._pause_ms = parent, dict(branches), pause_ms
        super().__init__(self._threads)
        self._history = history
        self._shared = Counter(message.id for message in self._history)

    @property
    def pause_ms(self) -> float:
        """How long the parent's tool calls were held back, including the wait for running ones."""
        return self._pause_ms

    def __getitem__(self, name: str) -> RunnableConfig:
        return _branch_config(self._parent.config, self._threads[name])

    def __repr__(self) -> str:
        return f"<Forks of thread {self._parent.thread!r}: {self._threads!r}>"

    async def adopt(self, name: str) -> None:
        """Makes a branch's present state the parent thread's newest checkpoint. Its hint stays behind."""
        await adopt(self._parent, self._thread(name))

    async def drop(self, *names: str) -> None:
        """Deletes these branches, or with no names all of them. An adopted one lives on in the parent."""
        doomed = {name: self._thread(name) for name in names or self}
        for thread in doomed.values():
            await _require_idle(self._parent.saver, thread, "drop")
        for name, thread in doomed.items():
            await delete(self._parent, thread)
            del self._threads[name]

    def _thread(self, name: str) -> str:
        if name not in self._threads:
            known = ", ".join(map(repr, list(self)[:20])) or "none"
            raise NotFoundError(f"There is no branch {name!r:.120}. The branches are: {known}.")
        return self._threads[name]


async def fork_agent(
    agent: Agent,
    config: RunnableConfig,
    branches: Hints,
    *,
    shared_files: bool = False,
    timeout: float = FORK_TIMEOUT,
) -> Forks:
    """Copies a thread, running or not, into one new thread for each branch.

    Args:
        config: The thread. With a `checkpoint_id`, the thread as it was then.
        branches: Each branch's name and its hint, which may be None. Or only names.
        shared_files: Accept a backend whose files cannot be forked.
        timeout: How many seconds to wait for running tool calls.
    """
    hints = check_branches(branches)
    parent = await parent_of(agent, config, hints, shared_files=shared_files)
    return await fork(parent, hints, new_threads(parent.thread, hints), timeout)


async def set_hint(agent: Agent, config: RunnableConfig, hint: str | None) -> None:
    """Changes a thread's hint from its next model call on, in whichever process runs it. None removes it."""
    thread, hint = thread_of(config), check_hint(hint)
    saver = await saver_of(agent, thread)
    if hint:
        _require_hint_middleware(middleware_of(agent))
    await notes.write_note(saver, thread, notes.Note(hint=hint))


def check_branches(branches: Hints) -> dict[str, str | None]:
    if isinstance(branches, str) or not isinstance(branches, Iterable):
        raise UsageError(f'Give the branches as {{"name": "hint"}} or a list of names, not {branches!r:.80}.')
    hints: dict[str, str | None] = {}
    for name in branches:
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARS and name.isprintable()):
            raise UsageError(
                f"A branch's name is 1 to {MAX_NAME_CHARS} printable characters, not {name!r:.80}."
            )
        if name in hints:
            raise UsageError(f"Two branches are named {name!r}.")
        if len(hints) == MAX_BRANCHES:
            raise UsageError(f"One fork makes at most {MAX_BRANCHES:,} branches.")
        hint = branches[name] if isinstance(branches, Mapping) else None
        hints[name] = check_hint(hint, f"The hint of {name!r}")
    if not hints:
        raise UsageError("Name at least one branch.")
    return hints


async def parent_of(
    agent: Agent, config: RunnableConfig, hints: Mapping[str, str | None], *, shared_files: bool
) -> Parent:
    """Refuses what cannot work, before anything is held or written."""
    thread = thread_of(config)
    agent, saver = await with_saver(agent, thread)
    if config["configurable"].get("checkpoint_ns"):
        raise UsageError("This config is of a subgraph or a running node. Fork with the thread's own config.")
    middleware = middleware_of(agent)
    if any(hints.values()):
        _require_hint_middleware(middleware)
    latest = await _earlier_checkpoint(saver, config) is None
    everyones = [found for each in agents_in(agent) for found in middleware_of(each)]
    backends = forkable_backends(everyones, shared_files=shared_files, latest=latest)
    return Parent(agent, saver, config, thread, backends)


def new_threads(parent: str, names: Collection[str]) -> dict[str, str]:
    """A thread id for each branch."""
    if server.is_running():  # its API takes no other kind
        return {name: str(uuid.uuid4()) for name in names}
    return new_branch_names(World(), parent, names)


async def fork(
    parent: Parent, hints: Mapping[str, str | None], targets: Mapping[str, str], timeout: float = FORK_TIMEOUT
) -> Forks:
    """Forks into threads that do not exist yet. If anything fails, they still do not."""
    check_number("timeout", timeout, 0, whole=False)
    saver = parent.saver
    await attempts.sweep(saver, parent.thread, functools.partial(delete, parent))
    attempt = attempts.Attempt(saver, parent.thread, list(targets.values()))
    try:
        moment, scripts, pause_ms = await _read(parent, attempt, timeout)
        # Only now, since it writes to the thread, which might not have existed.
        await fitness.require_forks(Checkpointer(saver, parent.thread))
        moment = moment.packed()
        moments = {thread: moment.for_a_branch() for thread in attempt.targets}
        await attempt.begin()
        for name, thread in targets.items():
            await threads.prepare(saver, moments[thread], thread)
            await copies.mark(saver, thread, scripts)
            if hints[name]:
                await notes.write_note(saver, thread, notes.Note(hint=hints[name]))
        # Each branch appears whole, in one write, and none before all are ready.
        for thread in attempt.targets:
            await threads.commit(saver, moments[thread], thread)
        await attempt.succeed()
    except BaseException:
        if attempt.begun:
            await asyncio.shield(_undo(parent, attempt))
        raise
    return Forks(parent, targets, moment.messages(), pause_ms)


async def _read(
    parent: Parent, attempt: attempts.Attempt, timeout: float
) -> tuple[Moment, copies.Cuts, float]:
    """Forks the files. Returns the rest, where its running scripts stand, and the pause in ms."""
    saver = parent.saver
    read = functools.partial(approvals.moment_for_branches, parent.agent, saver)
    earlier = await _earlier_checkpoint(saver, parent.config)
    if earlier and not parent.backends:
        return await read(earlier, latest=False), {}, 0.0

    began, moment = time.perf_counter(), None
    async with cut.still(saver, parent.thread, timeout) as found:
        for backend in parent.backends:
            await attempt.begin()
            await backend.fork_files(parent.thread, attempt.targets)
        if found.waiting and not earlier:  # the parent must not take them up while they are read
            moment = await read(found.head, latest=True, begun=found.begun)
    pause_ms = (time.perf_counter() - began) * 1000

    # What led to the cut never changes, so the parent can move on while it is read.
    if earlier:
        return await read(earlier, latest=False), {}, pause_ms
    return moment or await read(found.head, latest=True, begun=found.begun), found.scripts, pause_ms


async def adopt(parent: Parent, branch: str) -> None:
    saver = parent.saver
    for thread in (parent.thread, branch):
        await _require_idle(saver, thread, "adopt")
    async with cut.still(saver, parent.thread, FORK_TIMEOUT) as last:
        async with cut.still(saver, branch, FORK_TIMEOUT) as found:
            moment = await threads.read_moment(
                parent.agent, saver, found.head, latest=True, begun=found.begun
            )
            if (successor := threads.following(saver, moment, last.head)) is None:
                raise ConflictError(
                    f"Cannot adopt {branch!r}: it is in the middle of a step that began before the parent's "
                    "newest one. Run it to the end of that step first."
                )
            missing = await journals.missing_from(saver, parent.thread, successor.records)
            await threads.prepare(saver, replace(successor, records=missing), parent.thread)
            for backend in parent.backends:
                await backend.fork_files(branch, [parent.thread])
        await threads.commit(saver, successor, parent.thread, after=last.head.checkpoint["id"])


async def delete(parent: Parent, thread: str) -> None:
    await parent.saver.adelete_thread(thread)
    activity.forget(parent.saver, thread)
    for backend in parent.backends:
        await backend.drop_files(thread)


async def _undo(parent: Parent, attempt: attempts.Attempt) -> None:
    # The failure that led here is the one to report. What this cannot delete is left to a later sweep.
    with contextlib.suppress(Exception):
        for thread in attempt.targets:
            await delete(parent, thread)
        await attempt.close()


async def _earlier_checkpoint(saver: Saver, config: RunnableConfig) -> CheckpointTuple | None:
    """The checkpoint that the config names, unless that is the newest."""
    thread, wanted = thread_of(config), config["configurable"].get("checkpoint_id")
    if not wanted or (await cut.stored_at(saver, thread)).checkpoint["id"] == wanted:
        return None
    return await cut.stored_at(saver, thread, str(wanted))


async def _require_idle(saver: Saver, thread: str, verb: str) -> None:
    if await activity.is_busy(saver, thread):
        raise BusyError(f"Cannot {verb} a branch while thread {thread!r} is running. Wait for it to stop.")


def _require_hint_middleware(middleware: list[Any]) -> None:
    if not any(isinstance(each, HintMiddleware) for each in middleware):
        raise UsageError(
            "This agent would ignore hints. Make it with middleware=[HintMiddleware()], from "
            "forkpoint.langchain. CodeInterpreterMiddleware and SandboxPtcMiddleware apply hints too."
        )


def _branch_config(parent: RunnableConfig, thread: str) -> RunnableConfig:
    def inherited(settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: each for key, each in settings.items() if key not in _PARENTS_OWN and key[:2] != "__"}

    config = copy.copy(parent)
    config.pop("run_id", None)
    config["configurable"] = {**inherited(parent["configurable"]), "thread_id": thread}
    if "metadata" in parent:
        config["metadata"] = inherited(parent["metadata"])
    return config
