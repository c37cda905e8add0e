"""`fork_agent`, `branches_of` and `set_hint`."""

import asyncio
import contextlib
import functools
import time
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.checks import check_number
from forkpoint.driver.effects.staging import Effects, is_staging
from forkpoint.driver.names import new_branch_names
from forkpoint.driver.run import FORK_TIMEOUT
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, UsageError
from forkpoint.langchain.branching import approvals, attempts, cut, origins, parts, threads
from forkpoint.langchain.branching.branches import Forks as Forks
from forkpoint.langchain.branching.branches import delete
from forkpoint.langchain.branching.files import ForkableBackend, fork_files, forkable_backends
from forkpoint.langchain.branching.origins import Branch, Origin
from forkpoint.langchain.branching.parts import Parent as Parent
from forkpoint.langchain.branching.parts import agents_in, middleware_of
from forkpoint.langchain.branching.threads import Agent, Moment, Saver
from forkpoint.langchain.hints import notes
from forkpoint.langchain.hints.middleware import HintMiddleware, check_hint
from forkpoint.langchain.internals import server
from forkpoint.langchain.journal import copies, fitness
from forkpoint.langchain.journal.records import Checkpointer
from forkpoint.langchain.journal.savers import address, saver_of, thread_of, with_saver
from forkpoint.langchain.scripts.scope import BRANCH
from forkpoint.langchain.staging import replies
from forkpoint.langchain.staging.phases import COMMIT, STAGE

MAX_BRANCHES = 10_000
MAX_NAME_CHARS = 100

Hints = Mapping[str, str | None] | Iterable[str]


async def fork_agent(
    agent: Agent,
    config: RunnableConfig,
    branches: Hints,
    *,
    shared_files: bool = False,
    timeout: float = FORK_TIMEOUT,
    effects: Effects = "run",
) -> Forks:
    """Copies a thread, running or not, into one new thread for each branch.

    Args:
        config: The thread. With a `checkpoint_id`, the thread as it was then.
        branches: Each branch's name and its hint, which may be None. Or only names.
        shared_files: Accept a backend whose files cannot be forked.
        timeout: How many seconds to wait for running tool calls.
        effects: With `"stage"`, the branches only plan their effects, and `adopt` carries one plan out.
    """
    hints = check_branches(branches)
    parent = await parent_of(agent, config, hints, shared_files=shared_files, effects=effects)
    return await fork(parent, hints, new_threads(parent.thread, hints), timeout)


async def branches_of(agent: Agent, config: RunnableConfig) -> Forks:
    """What `fork_agent` gave for a thread, in any process, less the branches that have been dropped.

    It has those of every fork, or with a `checkpoint_id` in the config, of the forks made there. If forks
    share a name, the latest has it, and earlier ones are called `NAME~2`, `NAME~3` and so on.
    """
    thread, wanted = thread_of(config), config["configurable"].get("checkpoint_id")
    agent, saver = await with_saver(agent, thread)
    await cut.stored_at(saver, thread, wanted and str(wanted))
    living = [
        (name, branch)
        for name, branch in await origins.branches(saver, thread)
        if (not wanted or str(wanted) == branch.origin.cut) and await saver.aget_tuple(address(branch.thread))
    ]
    left, found = Counter(name for name, _ in living), {}
    for name, branch in living:
        found[name if left[name] == 1 else f"{name}~{left[name]}"] = branch
        left[name] -= 1
    parent = Parent(agent, saver, config, thread, _backends(agent, shared_files=True, latest=True))
    return Forks(parent, found, [], living[-1][1].origin.pause_ms if living else 0.0)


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
    agent: Agent,
    config: RunnableConfig,
    hints: Mapping[str, str | None],
    *,
    shared_files: bool,
    effects: Effects,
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
    backends = _backends(agent, shared_files=shared_files, latest=latest)
    if stages := is_staging(effects):
        parts.require_stageable(agent)
    return Parent(agent, saver, config, thread, backends, stages, shared_files)


def _backends(agent: Agent, *, shared_files: bool, latest: bool) -> list[ForkableBackend]:
    everyones = [found for each in agents_in(agent) for found in middleware_of(each)]
    return forkable_backends(everyones, shared_files=shared_files, latest=latest)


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
        moment, found, pause_ms = await _read(parent, attempt, timeout)
        state = moment.head.checkpoint["channel_values"]
        if state.get(COMMIT) and replies.is_open(state | {"messages": moment.messages()}, parent.thread):
            raise ConflictError(
                f"Cannot fork there: thread {parent.thread!r} was carrying out a plan. Fork after it."
            )
        finished = list(threads.ended_calls(found.head))
        head, now = found.head.checkpoint["id"], World().now()
        origin = Origin(
            attempt.id, parent.thread, moment.head.checkpoint["id"], head, finished, now, pause_ms
        )
        if BRANCH in parent.agent.channels:
            moment = moment.with_state(saver, {BRANCH: True})
        if parent.stages:
            moment = moment.with_state(saver, {STAGE: True})
        # Only now, since it writes to the thread, which might not have existed.
        await fitness.require_forks(Checkpointer(saver, parent.thread))
        ancestors = [parent.thread, *await threads.ancestors_of(saver, parent.thread)]
        moment = moment.packed().descended_from(ancestors)
        moments = {thread: moment.for_a_branch() for thread in attempt.targets}
        await attempt.begin()
        for name, thread in targets.items():
            await threads.prepare(saver, moments[thread], thread)
            await copies.mark(saver, thread, found.scripts)
            if hints[name]:
                await notes.write_note(saver, thread, notes.Note(hint=hints[name]))
        # Each branch appears whole, in one write, and none before all are ready.
        for thread in attempt.targets:
            await threads.commit(saver, moments[thread], thread)
        await origins.keep(saver, origin, targets)
        await attempt.succeed()
    except BaseException:
        if attempt.begun:
            await asyncio.shield(_undo(parent, attempt))
        raise
    branches = {name: Branch(thread, origin) for name, thread in targets.items()}
    return Forks(parent, branches, moment.messages(), pause_ms)


async def _read(parent: Parent, attempt: attempts.Attempt, timeout: float) -> tuple[Moment, cut.Cut, float]:
    """Forks the files. Returns the rest, where the parent stands, and the pause in ms."""
    saver = parent.saver
    read = functools.partial(approvals.moment_for_branches, parent.agent, saver)
    earlier = await _earlier_checkpoint(saver, parent.config)
    if earlier and not parent.backends:
        now = cut.Cut(await cut.stored_at(saver, parent.thread), {}, frozenset())
        return await read(earlier, latest=False), now, 0.0

    began, moment = time.perf_counter(), None
    async with cut.still(saver, parent.thread, timeout) as found:
        for backend in parent.backends:
            await attempt.begin()
            await fork_files(
                backend,
                parent.thread,
                attempt.targets,
                earlier or found.head,
                earlier=bool(earlier),
                or_present=parent.shared_files,
            )
        if found.waiting and not earlier:  # the parent must not take them up while they are read
            moment = await read(found.head, latest=True, begun=found.begun)
    pause_ms = (time.perf_counter() - began) * 1000

    # What led to the cut never changes, so the parent can move on while it is read.
    if earlier:
        return await read(earlier, latest=False), replace(found, scripts={}), pause_ms
    return moment or await read(found.head, latest=True, begun=found.begun), found, pause_ms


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


def _require_hint_middleware(middleware: list[Any]) -> None:
    if not any(isinstance(each, HintMiddleware) for each in middleware):
        raise UsageError(
            "This agent would ignore hints. Make it with middleware=[HintMiddleware()], from "
            "forkpoint.langchain. CodeInterpreterMiddleware and SandboxPtcMiddleware apply hints too."
        )
