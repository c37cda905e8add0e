"""Stopping a script that timers would wake for ever, without waiting for it to get there."""

from forkpoint.driver import checkpoints
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.world import World
from forkpoint.journal import Failure
from forkpoint.languages.protocol import LimitHit, Machine, Settle

MAX_TICKS = 100_000
"""How often one script may be woken by a timer. Each time is an entry, and costs next to no fuel."""

_PATIENCE_MS = 1000


class Wakings:
    """A script with no open call depends on nothing but its timers, so what it will do is known already.

    Once it has done nothing else for a second, a copy of it runs ahead on a made-up clock. If the copy
    reaches the limit without making a call or ending, so would the script.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._since = (0, 0, 0)
        """The next call's id, the time and the count of wakings, when the script last did anything else."""
        self._safe_until = 0

    async def check(self, ledger: Ledger, machine: Machine) -> None:
        """Raises LimitHit."""
        if machine.reply is not None:
            return
        if ledger.ticks > MAX_TICKS:
            raise _too_often()
        call_id, time, ticks = self._since
        if ledger.calls or machine.asked or call_id != ledger.next_call_id:
            self._since, self._safe_until = (
                (0 if ledger.calls else ledger.next_call_id, ledger.time, ledger.ticks),
                0,
            )
            return
        is_due = ledger.time - time >= _PATIENCE_MS and ledger.ticks > max(ticks, self._safe_until)
        if is_due and self._world.is_revised():
            await self._run_ahead(ledger, machine, (ledger.time - time) / (ledger.ticks - ticks))

    async def _run_ahead(self, ledger: Ledger, machine: Machine, pace_ms: float) -> None:
        """No faster than the script has gone so far, since it may be waiting for a time of day."""
        copy = await checkpoints.pace(self._world, machine.fork())
        ticks, clock = ledger.ticks, float(ledger.clock)
        while copy.next_timer is not None and not (copy.asked or copy.reply):
            ticks, clock = ticks + 1, max(copy.next_timer, clock + pace_ms)
            if ticks > MAX_TICKS + 1:
                raise _too_often()
            await checkpoints.pace(self._world, copy.feed(Settle(int(clock), None, [])))
            await self._world.breathe(checkpoints.ENTRY_COST)
        self._safe_until = 2 * ticks


def _too_often() -> LimitHit:
    message = f"Timers would wake the script more than {MAX_TICKS:,} times. Clear them, or let it end."
    return LimitHit(Failure("Timeout", message))
