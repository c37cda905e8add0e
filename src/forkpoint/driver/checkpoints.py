"""When to take a snapshot, and how to start from one.

A snapshot is a cache of the journal: the ledger, the machine's registers, and the pages that changed
since the snapshot before. One is taken when replaying from the last would cost more than taking it. So
short runs never pay for one, and opening a run takes a time that does not grow with its history. Costs
are counted in fuel, never by a clock, so that a Temporal replay decides the same way.
"""

from typing import Any, NamedTuple, TypeVar

from forkpoint import journal
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.world import World
from forkpoint.languages.protocol import Captured, DamagedSnapshot, Machine, Registers, Slices
from forkpoint.languages.registry import state_of
from forkpoint.store.base import Journal, Snapshot

T = TypeVar("T")

ENTRY_COST = 100_000
"""Reading and applying one entry, as fuel."""

_LEAST_DEBT = 250_000_000
_SCAN_COST_PER_BYTE = 2
# A running script is seldom reopened, and most of what it has just allocated will change again.
_MID_SCRIPT_FACTOR = 20


class Chain(NamedTuple):
    """The snapshots that a machine's next snapshot builds on."""

    position: int
    hashes: bytes
    root_pages: int
    later_pages: int


class Restored(NamedTuple):
    ledger: Ledger
    machine: Machine
    chain: Chain


async def pace(world: World, slices: Slices[T]) -> T:
    """Runs sliced work to its end, letting the world breathe in between."""
    try:
        while True:
            await world.breathe(next(slices))
    except StopIteration as done:
        result: T = done.value
        return result
    finally:
        slices.close()


def is_due(debt: int, machine: Machine, mid_script: bool) -> bool:
    threshold = _LEAST_DEBT + _SCAN_COST_PER_BYTE * machine.heap_bytes
    return debt > (threshold * _MID_SCRIPT_FACTOR if mid_script else threshold)


async def save(
    store: Journal, world: World, ledger: Ledger, machine: Machine, chain: Chain | None
) -> Chain | None:
    """Returns the chain to build on next time."""
    # Start afresh once the changes outweigh the heap, so that restoring stays in proportion to it.
    if chain and chain.later_pages > 2 * chain.root_pages + 1024:
        chain = None
    earlier = chain.hashes if chain else None
    taken = await capture(world, ledger, machine, earlier)
    if not await store.save_snapshot(
        Snapshot(ledger.position, chain.position if chain else None, taken.blob)
    ):
        return None
    if chain is None:
        return Chain(ledger.position, taken.hashes, taken.pages, 0)
    return Chain(ledger.position, taken.hashes, chain.root_pages, chain.later_pages + taken.pages)


async def capture(world: World, ledger: Ledger, machine: Machine, earlier: bytes | None) -> Captured:
    state = {"ledger": ledger.dump(), "registers": machine.registers}
    return await pace(world, machine.capture(earlier, state))


async def restore(store: Journal, world: World, upto: int | None) -> Restored | None:
    """From the latest snapshot that is whole, if there is one."""
    while snapshots := await store.snapshots(upto):
        last = snapshots[-1]
        try:
            ledger, registers = _parse(state_of(last.blob), last.position)
            machine = (await world.runtime(ledger.runtime)).machine()
            hashes, counts = await pace(world, machine.restore([each.blob for each in snapshots]))
        except DamagedSnapshot as damage:
            upto = snapshots[damage.index].position - 1
            continue
        machine.registers = registers
        return Restored(ledger, machine, Chain(last.position, hashes, counts[0], sum(counts[1:])))
    return None


def ledger_of(snapshot: Snapshot) -> Ledger:
    """Without restoring the heap. Raises DamagedSnapshot."""
    return _parse(state_of(snapshot.blob), snapshot.position)[0]


def _parse(state: Any, position: int) -> tuple[Ledger, Registers]:
    try:
        ledger, registers = (
            journal.parse(Ledger, state["ledger"]),
            journal.parse(Registers, state["registers"]),
        )
    except (ValueError, TypeError, KeyError) as error:
        raise DamagedSnapshot from error
    if ledger.position != position:
        raise DamagedSnapshot
    return ledger, registers
