"""Turning a copy of a run's state into a branch with a journal of its own."""

from forkpoint.driver.ledger import Ledger
from forkpoint.driver.replica import Replica
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError
from forkpoint.journal import Decided, Entry, Fork, Outcome, Results
from forkpoint.store.base import Journal


async def state_at(store: Journal, world: World, at: int | None) -> Replica:
    """Nothing after `at` is read, so this also rescues a run whose later entries are damaged."""
    replica = await Replica.load(store, world, at) if type(at) is int and at > 0 else None
    if replica is None or replica.ledger.position != at:
        raise NotFoundError(f"There is no position {at!r} in this run's history.")
    return replica


async def branch_off(copy: Replica, store: Journal, name: str | None, first: Entry) -> None:
    """Moves a copy of the run in `store` to a new journal, which goes on with the entry `first`."""
    ledger, entries = copy.ledger, [first]
    if ledger.running:
        assert isinstance(first, Fork)
        later = await _later_outcomes(store, ledger)
        ended = tuple((outcome.id, time) for outcome, time in later)
        entries = [first._replace(ended=ended), Results(first.time, [outcome for outcome, _ in later])]
    copy.adopt(await store.fork(name, ledger.position, entries), entries)


async def _later_outcomes(store: Journal, ledger: Ledger) -> list[tuple[Outcome, int]]:
    """What became of the calls that were running at a position, and when, in that order."""
    waiting = {id: call for id, call in ledger.calls.items() if call.state == "running"}
    outcomes = []
    for entry in await store.read(ledger.position):
        if isinstance(entry, Results | Decided):
            outcomes += [(each, entry.time) for each in entry.outcomes if waiting.pop(each.id, None)]
    if waiting:
        call = next(iter(waiting.values()))
        raise ConflictError(
            f"Cannot fork at position {ledger.position}: call {call.id} to {call.tool} was running there "
            "and has no result yet. Wait for it, or fork at another position."
        )
    return outcomes
