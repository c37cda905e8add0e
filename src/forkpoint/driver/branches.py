"""Running the branches that a script offers with `branch([...])`.

Each branch's name follows from its offer, so running them again continues the same ones and repeats no call.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from forkpoint.driver import names
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.results import PendingCall, Result
from forkpoint.driver.run import Run
from forkpoint.errors import ConflictError, NotFoundError
from forkpoint.store.base import StoredJournal

_AT_ONCE = 16

CarryOn = Callable[[Run, Decisions | None], Awaitable[Result]]
"""Resumes one branch. A host that keeps track of what is running gives its own."""

FindOrFork = Callable[[Run, str, bool], Awaitable[Run]]
"""From a parent, a name and whether to stage, to the branch. For a host whose runs are not in a store."""


class Leaf(NamedTuple):
    """A branch that offers no further branches."""

    name: str
    values: list[Any]
    """What `branch()` returned on the way here."""
    result: Result
    run: Run


async def run_branches(
    run: Run,
    name: str,
    carry_on: CarryOn = Run.resume,
    *,
    stage: bool = False,
    find_or_fork: FindOrFork | None = None,
) -> list[Leaf]:
    """Runs every branch of the paused run called `name`, and their branches. The run stays paused."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def explore(parent: Run, name: str, offer: PendingCall, path: list[Any]) -> list[Leaf]:
        async def follow(index: int, value: Any) -> list[Leaf]:
            own_name = own_names[index]
            async with slots:
                child = made.pop(own_name, None) or await (find_or_fork or _find_or_fork)(
                    parent, own_name, stage
                )
                found = await child.ledger()
                if bool(found.stage or found.committed) != (stage or bool((await parent.ledger()).stage)):
                    how = "with" if found.stage or found.committed else "without"
                    raise ConflictError(f"These branches have been run already, {how} staging their effects.")
                undecided = int(offer.id) in found.calls
                result = await carry_on(child, Decisions(results={offer.id: value}) if undecided else None)
            if further := _offer_in(result.pending):
                return await explore(child, own_name, further, [*path, value])
            return [Leaf(own_name, [*path, value], result, child)]

        offered, most = offer.args["values"], parent.setup.limits.max_branches
        if (await parent.ledger()).branch_width * len(offered) > most:
            raise ConflictError(f"The script offers more than {most} branches in all.")
        own_names = [
            names.branch_name(name, names.offer_label(offer.id, *each)) for each in enumerate(offered)
        ]
        made = {} if find_or_fork else await _fork_all(parent, own_names, stage)
        # Every branch runs to its end before one's failure is raised, so that none is left cut off.
        found = await asyncio.gather(*map(follow, range(len(offered)), offered), return_exceptions=True)
        if failures := [each for each in found if isinstance(each, BaseException)]:
            raise failures[0]
        return [leaf for each in found if isinstance(each, list) for leaf in each]

    first = _offer_in([call.pending() for call in (await run.ledger()).held()])
    if first is None:
        raise ConflictError("The script is not paused at a branch([...]).")
    return await explore(run, name, first, [])


def _offer_in(pending: list[PendingCall]) -> PendingCall | None:
    return next((call for call in pending if call.reason == "branch"), None)


async def _fork_all(parent: Run, wanted: list[str], stage: bool) -> dict[str, Run]:
    """In a store a name may be taken. So no branch runs until they all exist."""
    ours = parent.journal
    if not isinstance(ours, StoredJournal):
        return {}
    for name in wanted:
        with contextlib.suppress(NotFoundError):
            if (await ours.store.journal(name)).parent_id != ours.id:
                raise ConflictError(
                    f"A run named {name!r} already exists, and one of these branches needs that name. "
                    "None of them was run. Delete that run, or fork this one and run the fork's branches."
                )
    return {name: await _find_or_fork(parent, name, stage) for name in wanted}


async def _find_or_fork(parent: Run, name: str, stage: bool) -> Run:
    ours = parent.journal
    if isinstance(ours, StoredJournal):
        with contextlib.suppress(NotFoundError):
            if (found := await ours.store.journal(name)).parent_id == ours.id:
                return Run(found, parent.world, parent.setup)
        return await parent.fork(name, stage=stage)
    if name not in parent.offered:
        parent.offered.setdefault(name, await parent.fork(name, stage=stage))
    parent.offered[name] = parent.offered[name].usable()
    return parent.offered[name]
