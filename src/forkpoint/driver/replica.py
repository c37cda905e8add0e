"""A ledger and a machine that follow one journal.

Every entry goes through `_observe`, whether it was just committed or read back, so running and replaying
are the same code. Events wait in a backlog until they are fed. An event that some later entry vouches for
is known to have ended, so it is replayed whatever it costs here, and what it asks for is checked against
the record. The events after that are live: they run under the script's budget and may hit a limit.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import cast

from forkpoint import journal
from forkpoint.driver import checkpoints
from forkpoint.driver.checkpoints import Chain, pace
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, ReplayError
from forkpoint.journal import Calls, Commit, Decided, End, Entry, Paused, Results, Script, Stopped
from forkpoint.languages.protocol import LimitHit, Machine, Reply, Settle, Start
from forkpoint.store.base import DeferringJournal, Journal, Snapshot

# Another release of wasmtime may count fuel differently. This only stops a journal that lies.
_REPLAY_SLACK = 100

# A paused script that has been opened from its journal once is likely to be again, at each decision.
_REOPENED_FACTOR = 20

Trace = list[tuple[Start | Settle, list[journal.Ask]]]
"""Events that were fed, each with the calls that it led to."""


class Replica:
    def __init__(self, store: Journal, world: World) -> None:
        self.journal = store
        self._world = world
        self.ledger = Ledger()
        self.machine: Machine | None = None
        """None until it is needed, and while a stopped script has yet to be undone."""
        self.backlog: deque[Start | Settle] = deque()
        self.listener: Callable[[int, Entry], None] | None = None
        self._chain: Chain | None = None
        self.trace: Trace | None = None
        self.has_deferred = False
        """The latest entries may not be stored yet."""
        self._reopened = False
        self._debt = 0
        """What replaying from the last snapshot would cost."""

    @classmethod
    async def load(cls, store: Journal, world: World, upto: int | None = None) -> "Replica":
        replica = cls(store, world)
        if restored := await checkpoints.restore(store, world, upto):
            replica.ledger, replica.machine, replica._chain = restored
        await replica.catch_up(upto)
        replica._reopened = replica.ledger.script is not None and not world.deterministic
        return replica

    async def catch_up(self, upto: int | None = None) -> None:
        start = self.ledger.position
        entries = await self.journal.read(start, upto)
        skipped, unwound = _stopped_scripts(entries), _unwound(entries, start)
        untouched = False  # the machine has seen nothing of the current script
        for index, entry in enumerate(entries):
            if isinstance(entry, Script):
                untouched = index in skipped
            stopped, reverting = self.ledger.stopped, self.ledger.is_reverting
            self._observe(entry)
            if index not in unwound and (heap := heap_before(entry)) is not None and heap < start:
                self._go_back(await Replica.load(self.journal, self._world, heap))
            if index in unwound or reverting:
                self.backlog.clear()
            elif isinstance(entry, Stopped):
                await self._undo(entry, rebuild=not untouched)
            elif untouched or stopped:
                self.backlog.clear()
            elif isinstance(entry, Calls | Paused | End):
                await self._verify(entry)
            if isinstance(entry, End):
                untouched = False
            await self._world.breathe(checkpoints.ENTRY_COST)

    async def commit(self, entry: Entry, *, defer: bool = False) -> None:
        """Only a `DeferringJournal` can `defer`."""
        if self._world.deterministic:
            entry = await self._world.as_recorded(entry)
        if defer:
            await cast(DeferringJournal, self.journal).defer(self.ledger.position + 1, entry)
        else:
            await self.journal.append(self.ledger.position + 1, entry)
        self.has_deferred = defer
        self._observe(entry)
        if self.listener:
            self.listener(self.ledger.position, entry)

    async def flush(self) -> None:
        if self.has_deferred:
            await cast(DeferringJournal, self.journal).flush()
            self.has_deferred = False

    async def begin(self, entry: Script | Commit) -> None:
        """Commits an entry that may go back to earlier variables, once it is sure that it can."""
        heap = heap_before(entry)
        earlier = None if heap is None else await Replica.load(self.journal, self._world, heap)
        await self.commit(entry)
        if earlier:
            self._go_back(earlier)

    async def stop(self, entry: Stopped, *, rebuild: bool = True) -> None:
        """Records that the script is over, and puts the heap back."""
        await self.commit(entry)
        if not self.ledger.is_reverting:
            await self._undo(entry, rebuild=rebuild)

    async def ready(self) -> Machine:
        if self.machine is None:
            self.machine = (await self._world.runtime(self.ledger.runtime)).machine()
        return self.machine

    async def feed(self, *, slack: int = 1, meanwhile: Callable[[], Awaitable[None]] | None = None) -> None:
        """Feeds the whole backlog, including what `meanwhile` commits between slices. Raises LimitHit."""
        machine = self.machine or await self.ready()
        while self.backlog:
            event = self.backlog.popleft()
            before = 0 if isinstance(event, Start) else machine.fuel_used
            breathed, known = 0, len(machine.asked)
            slices = machine.feed(event, slack=slack)
            try:
                for fuel in slices:
                    breathed += fuel
                    await self._world.breathe(fuel)
                    if meanwhile:
                        await meanwhile()
            finally:
                slices.close()
            if self.trace is not None:
                self.trace.append((event, machine.asked[known:]))
            self._debt += machine.fuel_used - before
            await self._world.breathe(max(machine.fuel_used - before - breathed, 0) + checkpoints.ENTRY_COST)

    @property
    def next_wake(self) -> int | None:
        """The real time at which the script's next timer is due. Its own clock may be behind."""
        timer = self.machine.next_timer if self.machine and not self.ledger.is_reverting else None
        return None if timer is None else timer + self.ledger.lag

    @property
    def due(self) -> int | None:
        """When the script next has something to do by itself: a timer fires, or an approval expires."""
        timer, expires = self.next_wake, None if self.ledger.taken_by else self.ledger.expires
        return timer if expires is None else expires if timer is None else min(timer, expires)

    def snapshot_is_due(self, *, mid_script: bool = False) -> bool:
        machine = self.machine
        debt = self._debt * (_REOPENED_FACTOR if self._reopened and self.ledger.paused else 1)
        return machine is not None and checkpoints.is_due(debt, machine, mid_script) and self._at_rest()

    async def snapshot(self) -> None:
        await self.flush()
        machine = await self.ready()
        self._chain = await checkpoints.save(self.journal, self._world, self.ledger, machine, self._chain)
        self._debt = 0

    async def clone(self) -> "Replica":
        """A copy, whose journal the caller replaces."""
        twin = Replica(self.journal, self._world)
        twin.ledger, twin.backlog = self.ledger.clone(), self.backlog.copy()
        twin._chain, twin._debt = self._chain, self._debt
        twin.machine = self.machine and await pace(self._world, self.machine.fork())
        return twin

    def adopt(self, store: Journal, entries: Sequence[Entry]) -> None:
        """Moves to a branch of our journal that goes on with `entries`."""
        self.journal = store
        for entry in entries:
            self._observe(entry)

    async def export(self, *earlier: int) -> list[Snapshot]:
        """A base for another journal, which also has the heaps at these `earlier` positions.

        In mid-script it includes the heap that a limit would go back to.
        """
        if self.ledger.position == 0:
            return []
        if not self._at_rest():
            raise ConflictError("The script was interrupted in the middle of a step. Resume it first.")
        wanted = {*earlier, self.ledger.heap if self.ledger.script else 0} - {0, self.ledger.position}
        states = [*[await Replica.load(self.journal, self._world, at) for at in sorted(wanted)], self]
        base: list[Snapshot] = []
        hashes = b""
        for state in states:
            blob, hashes, _ = await checkpoints.capture(
                self._world, state.ledger, await state.ready(), hashes
            )
            base.append(Snapshot(state.ledger.position, base[-1].position if base else None, blob))
        return base

    def _at_rest(self) -> bool:
        return not self.backlog and not (self.machine and (self.machine.asked or self.machine.reply))

    def _observe(self, entry: Entry) -> None:
        ledger = self.ledger
        reseed = ledger.reseed
        ledger.apply(entry)
        self._debt += checkpoints.ENTRY_COST
        if type(entry) is Calls:
            return
        if isinstance(entry, Results) or (isinstance(entry, Decided) and entry.outcomes):
            if ledger.stopped is None and ledger.script and ledger.script.code is not None:
                seed = entry.seed or (self._seed() if reseed else None)
                self.backlog.append(Settle(entry.clock or entry.time, seed, entry.outcomes))
        elif isinstance(entry, Script) and entry.code is not None:
            if ledger.surface is None:
                raise journal.damaged(ledger.position, "its script has no tools recorded")
            time, seed = (entry.redo.clock, entry.redo.seed) if entry.redo else (entry.time, self._seed())
            self.backlog.append(
                Start(time, seed, entry.code, entry.budget, ledger.surface, ledger.next_call_id)
            )

    def _seed(self) -> str:
        return f"{self.ledger.uid}:{self.ledger.position}"

    async def _undo(self, stopped: Stopped, *, rebuild: bool) -> None:
        self.backlog.clear()
        if rebuild:
            self.machine = None
            self._go_back(await Replica.load(self.journal, self._world, self.ledger.heap))
        if stopped.drop_timers and self.machine:
            await pace(self._world, self.machine.drop_timers())

    def _go_back(self, earlier: "Replica") -> None:
        """Takes the machine of an earlier position."""
        position = earlier.ledger.position
        # A snapshot from after that position would send every later load through this again.
        overtaken = self._chain is not None and self._chain.position > position
        self.machine, self._chain = earlier.machine, earlier._chain
        entries = self.ledger.position - position - 1
        self._debt = 2**62 if overtaken else earlier._debt + entries * checkpoints.ENTRY_COST

    async def _verify(self, entry: Calls | Paused | End) -> None:
        """Replays up to an entry, and checks that it records what the machine did."""
        try:
            await self.feed(slack=_REPLAY_SLACK)
        except LimitHit as hit:
            raise self._mismatch("the script went on", f"it hit a limit: {hit.failure.message}") from None
        machine = await self.ready()
        recorded = entry.asked if isinstance(entry, Calls) else []
        if machine.asked != recorded:
            at = next(
                (i for i, (a, b) in enumerate(zip(machine.asked, recorded, strict=False)) if a != b), None
            )
            at = min(len(recorded), len(machine.asked)) if at is None else at
            raise self._mismatch(_describe(recorded[at : at + 1]), _describe(machine.asked[at : at + 1]))
        machine.asked = []
        if isinstance(entry, End):
            expected = Reply(entry.value, entry.text, entry.failure, entry.notes)
            # Attachments are read from the entry alone, so what they were made from need not be kept.
            replayed = machine.reply and machine.reply._replace(attached=())
            if replayed and (budget := machine.registers.budget) and not budget.keep_value:
                replayed = replayed._replace(value=None)
            if replayed != expected:
                raise self._mismatch(_ending(expected), _ending(replayed))
            if machine.stdout != entry.stdout:
                raise self._mismatch(
                    f"it printed {entry.stdout!r:.200}", f"it printed {machine.stdout!r:.200}"
                )
            machine.reply = None

    def _mismatch(self, recorded: str, replayed: str) -> ReplayError:
        return ReplayError(
            f"Replay differs from the journal at position {self.ledger.position}. Recorded: {recorded}. "
            f"Replayed: {replayed}. Nothing was changed; the run can be forked at an earlier position."
        )


def heap_before(entry: Entry) -> int | None:
    """The earlier position whose variables an entry goes back to, if it does."""
    if isinstance(entry, Script):
        return entry.redo.heap if entry.redo else None
    return entry.heap if isinstance(entry, Commit) else None


def _unwound(entries: Sequence[Entry], start: int) -> set[int]:
    """The indexes of the entries that a later one goes back on. The machine need not see them."""
    unwound, kept_upto = set(), start + len(entries)
    for index in reversed(range(len(entries))):
        if start + index + 1 > kept_upto:
            unwound.add(index)
        elif (heap := heap_before(entries[index])) is not None:
            kept_upto = heap
    return unwound


def _stopped_scripts(entries: Sequence[Entry]) -> set[int | None]:
    """The indexes of the scripts that replay skips."""
    stopped, script = set(), None
    for index, entry in enumerate(entries):
        if isinstance(entry, Script):
            script = index
        elif isinstance(entry, Stopped):
            stopped.add(script)
    return stopped


def _describe(asks: Sequence[journal.Ask]) -> str:
    return next((f"call {ask.id} to {ask.tool} with {ask.args:.200}" for ask in asks), "no further call")


def _ending(reply: Reply | None) -> str:
    if reply is None:
        return "the script had not ended"
    return (
        f"it failed with {reply.failure}"
        if reply.failure
        else f"it ended with {reply.value or reply.text:.200}"
    )
