"""Erasing runs with everything that holds their data, and pruning those that ended long ago.

An erasure takes several commits. Branches go before the runs that they came from, and the files are scrubbed
last, also if nothing was found. So after a kill at any point, the same request finishes the work.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from forkpoint.errors import BusyError, ConflictError, NotFoundError, StoreError, UsageError
from forkpoint.runs.agents import AgentRun
from forkpoint.runs.kinds import Kind, Selection
from forkpoint.runs.stored import StoredRuns
from forkpoint.store import names as rules
from forkpoint.store.base import NESTED_RUNS, REPLIES, RunInfo

T = TypeVar("T")

_AT_ONCE = 50  # runs in one commit, each of which is owned meanwhile
_ATTEMPTS = 10
_ENDED, _UNENDED = ("done", "error"), ("running", "interrupted", "paused")


@dataclass(frozen=True, kw_only=True)
class Erasure:
    erased: list[str]
    """The names of what was erased, branches included."""
    held_by: list[str]
    """What still holds the data that those inherited at a fork.

    These are their ancestors, or if the first of those has been deleted, its other branches.
    """


async def erase(runs: StoredRuns, names: Sequence[str], labels: Mapping[str, str] | None) -> Erasure:
    for name in names:
        rules.check_name(name)
    rules.check_labels(labels)
    if bool(names) == bool(labels):
        raise UsageError("Say what to erase: either the names of runs, or at least one label.")
    erased: list[str] = []
    held_by: dict[str, None] = {}
    async with scrubbing(runs, replies=True):
        agents = await _agents(runs)
        doomed = _with_agent_branches(agents, [agents[name] for name in names if name in agents], held_by)
        for run in doomed:
            if await runs.agents.names.is_owned(run.name):
                raise _running(run.name)
        await _erase_scripts(runs, names, labels, erased, held_by)
        await _erase_agents(runs, doomed, erased, held_by)
        if unknown := next((name for name in names if name not in erased), None):
            others = " The other runs have been erased." if erased else ""
            raise NotFoundError(f"{rules.unknown(unknown, runs.store.location)}{others}")
    erased = [*dict.fromkeys(reversed(erased))]
    return Erasure(erased=erased, held_by=sorted(held_by.keys() - erased))


@contextlib.asynccontextmanager
async def scrubbing(runs: Kind, *, replies: bool = False) -> AsyncIterator[None]:
    """Around a deletion. If that finds no such run, an earlier one may have died before it scrubbed."""

    async def scrub() -> None:
        if replies and isinstance(runs, StoredRuns):
            await runs.store.forget_replies(unattributed=True)
        await runs.scrub()

    try:
        yield
    except NotFoundError:
        with contextlib.suppress(StoreError):  # as on a store that can only be read
            await scrub()
        raise
    await scrub()


async def prune(runs: StoredRuns, wanted: Selection, *, dry_run: bool = False) -> list[str]:
    if (before := wanted.updated_before) is None:
        raise UsageError("Say with older_than for how long a run that has ended is kept.")
    old = [
        info
        for each in _ENDED
        for info in await runs.store.runs(status=each, labels=wanted.labels, updated_before=before)
    ]
    needed = await _awaiting_commit(runs, old)
    if nested := await runs.store.records(NESTED_RUNS).list():
        in_use = await _in_unended_families(runs)
        # A tool may start again, and needs its nested run for that. Only the outer run leads a branch to it.
        needed |= {name for each in nested if each.about in in_use for name in (each.key, each.about)}
    old = sorted((info for info in old if info.name not in needed), key=lambda info: -info.id)
    pruned: list[str] = []
    for batch in _batches(old):
        pruned += [info.name for info in batch] if dry_run else await _delete_unchanged(runs, batch)
    pruned.reverse()
    for record in await runs.agents.list(wanted=wanted):
        if record.status in _ENDED:
            with contextlib.suppress(BusyError, ConflictError, NotFoundError):  # it is in use, or has gone
                if not dry_run:
                    async with runs.agents.deleting(record.name):
                        if await (await runs.agents.find(record.name)).record() != record:
                            raise rules.changed(record.name)
                pruned.append(record.name)
    if pruned and not dry_run:
        await runs.store.forget_replies()
        await runs.scrub()
    return pruned


async def _erase_scripts(
    runs: StoredRuns,
    names: Sequence[str],
    labels: Mapping[str, str] | None,
    erased: list[str],
    held_by: dict[str, None],
) -> None:
    """Looks again whenever a run has been advanced, forked or deleted since it was listed."""
    attempts = 0
    while True:
        chosen = await runs.store.runs(labels=labels) if labels else await _existing(runs, names)
        found: dict[int, RunInfo] = {}
        while chosen:
            ids, nested = {info.id for info in chosen}, []
            for family in {info.family for info in chosen}:
                for info in _with_branches(await runs.store.runs(family=family), ids, held_by):
                    found[info.id] = info
                    nested += await runs.store.records(NESTED_RUNS).list(about=info.name)
            chosen = await _existing(runs, [record.key for record in nested])
            chosen = [info for info in chosen if info.id not in found]
        doomed = found.values()
        for info in doomed:
            if info.status == "running":
                raise _running(info.name)
        try:
            for batch in _batches(sorted(doomed, key=lambda info: -info.id)):
                await runs.scripts.delete(*batch, erase=True)
                erased += [info.name for info in batch]
            return
        except (BusyError, ConflictError, NotFoundError):
            if (attempts := attempts + 1) == _ATTEMPTS:
                raise BusyError(
                    f"The runs to erase keep changing, so only {len(erased):,} of them were erased. "
                    "Stop what is using them, and erase again."
                ) from None
            await asyncio.sleep(0.01 * attempts)


async def _existing(runs: StoredRuns, names: Iterable[str]) -> list[RunInfo]:
    found = []
    for name in names:
        with contextlib.suppress(NotFoundError):
            found.append(await runs.store.get(name))
    return found


def _with_branches(family: list[RunInfo], chosen: set[int], held_by: dict[str, None]) -> list[RunInfo]:
    """Of one family, oldest first: the chosen runs and their descendants. Adds to `held_by`."""
    doomed: dict[str | None, RunInfo] = {}
    for info in family:
        if info.id in chosen or info.parent in doomed:
            doomed[info.name] = info
    parents = {info.name: info.parent for info in family}
    above: set[str] = set()
    for info in doomed.values():
        parent = info.parent
        while parent and parent not in above:
            above.add(parent)
            parent = parents.get(parent)
    if doomed:  # several runs have no parent if the one that they all came from has been deleted
        above.update(name for name, parent in parents.items() if parent is None)
    held_by.update(dict.fromkeys(above - doomed.keys()))
    return [*doomed.values()]


async def _erase_agents(
    runs: StoredRuns, doomed: list[AgentRun], erased: list[str], held_by: dict[str, None]
) -> None:
    replies = runs.store.records(REPLIES)
    while doomed:
        async with runs.agents.deleting(*(run.name for run in doomed)):
            for run in doomed:
                await run.record()  # raises if the name has been given to another run meanwhile
                await replies.delete(*(each.key for each in await replies.list(about=run.name)))
        erased += [run.name for run in reversed(doomed)]
        # A fork may have been made just before we owned its parent.
        doomed = _with_agent_branches(await _agents(runs), doomed, held_by)


async def _agents(runs: StoredRuns) -> dict[str, AgentRun]:
    return {record.key: AgentRun(runs.agents, record) for record in await runs.agents.names.list()}


def _with_agent_branches(
    agents: Mapping[str, AgentRun], chosen: Iterable[AgentRun], held_by: dict[str, None]
) -> list[AgentRun]:
    """Of the agents, oldest first: the chosen ones and their descendants. Adds to `held_by`."""
    threads, doomed = {run.thread for run in chosen}, []
    for run in agents.values():
        if not threads.isdisjoint([run.thread, *run.ancestors]):
            threads.add(run.thread)
            doomed.append(run)
    above = {thread for run in doomed for thread in run.ancestors}
    for run in reversed([*agents.values()]):
        if run.thread in above:
            above.update(run.ancestors)
    living = {run.thread for run in agents.values()}
    for run in agents.values():
        is_heir = living.isdisjoint(run.ancestors) and not above.isdisjoint(run.ancestors)
        if run.thread not in threads and (run.thread in above or is_heir):
            held_by[run.name] = None
    return doomed


async def _awaiting_commit(runs: StoredRuns, old: list[RunInfo]) -> set[str]:
    """The parents of the staged branches that stay. A branch needs its parent to commit."""
    going, needed = {info.name for info in old}, set()
    for family in {info.family for info in old}:
        for info in reversed(await runs.store.runs(family=family)):
            if info.parent in going and (info.name not in going or info.name in needed):
                with contextlib.suppress(NotFoundError, StoreError):
                    if await (await runs.scripts.find(info.name)).is_staged():
                        needed.add(info.parent)
    return needed


async def _in_unended_families(runs: StoredRuns) -> set[str]:
    families = {info.family for status in _UNENDED for info in await runs.store.runs(status=status)}
    return {info.name for family in families for info in await runs.store.runs(family=family)}


async def _delete_unchanged(runs: StoredRuns, batch: Sequence[RunInfo]) -> list[str]:
    try:
        await runs.scripts.delete(*batch)
    except (BusyError, ConflictError, NotFoundError):
        return [name for info in batch if len(batch) > 1 for name in await _delete_unchanged(runs, [info])]
    return [info.name for info in batch]


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))


def _running(name: str) -> BusyError:
    return BusyError(f"The run {name!r} is running. Cancel it or let it end, and then erase again.")
