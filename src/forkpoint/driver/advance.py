"""The main loop: takes a script from wherever its journal ends to its end or its next pause."""

import asyncio

from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.replica import Replica
from forkpoint.driver.world import World
from forkpoint.journal import End, Failure, Paused, Results, Stopped
from forkpoint.languages.protocol import LimitHit

MAX_TICKS = 100_000
"""How often one script may be woken by a timer. Each time is an entry, and costs next to no fuel."""


class Cuts:
    """Lets a fork have the run to itself at a moment when no tool is running."""

    def __init__(self) -> None:
        self.wanted = 0
        """How many forks are waiting. While any is, no call starts."""
        self.access = asyncio.Condition()
        """Held by whoever uses the replica. The loop lets go only while it waits."""
        self.dispatcher: Dispatcher | None = None
        """Set while a script advances."""


async def advance(replica: Replica, dispatcher: Dispatcher, cuts: Cuts, world: World) -> None:
    """The caller holds `cuts.access` and the journal's lock."""
    ledger = replica.ledger
    assert ledger.script is not None
    if ledger.stopped is None:
        dispatcher.adopt(list(ledger.calls.values()))
    machine = await replica.ready()
    await fire_overdue_timers(replica, world)

    while ledger.stopped is None:
        try:
            await replica.feed(meanwhile=dispatcher.collect_recorded)
            if ledger.ticks > MAX_TICKS and machine.reply is None:
                raise LimitHit(Failure("Timeout", f"Timers woke the script {MAX_TICKS:,} times. Clear them."))
        except LimitHit as hit:
            await replica.stop(Stopped(world.now(), hit.failure, machine.stdout, hit.by_old_timer))
            break

        asked, machine.asked = machine.asked, []
        await dispatcher.start(asked, launch=not cuts.wanted)
        if reply := machine.reply:
            end = End(
                world.now(),
                ledger.script.id,
                reply.value,
                reply.text,
                reply.failure,
                machine.stdout,
                reply.notes,
            )
            await replica.commit(end)
            machine.reply = None
            return
        if dispatcher.idle and ledger.calls:
            if not ledger.paused:
                await replica.commit(Paused(world.now(), machine.stdout[len(ledger.stdout) :]))
            return

        if replica.snapshot_is_due(mid_script=True):
            await replica.snapshot()
        # Tools that do not wait finish in this very turn of the event loop, which saves a second one.
        await asyncio.sleep(0)
        due, news = machine.next_timer, dispatcher.has_news
        if not news:
            news = await _wait(dispatcher, cuts, None if due is None else max(due - world.now(), 0) / 1000)
        if not await dispatcher.collect() and not news and due is not None:
            await replica.commit(Results(max(world.now(), due), []))

    await _wind_down(replica, dispatcher, cuts, world)


async def fire_overdue_timers(replica: Replica, world: World) -> None:
    """A timer that fell due during a pause comes before whatever ends the pause."""
    due = replica.machine.next_timer if replica.machine and replica.ledger.paused else None
    if due is not None and due <= world.now():
        await replica.commit(Results(world.now(), []))


async def _wind_down(replica: Replica, dispatcher: Dispatcher, cuts: Cuts, world: World) -> None:
    """Ends a stopped script, once the calls that were running have finished and been recorded."""
    ledger = replica.ledger
    assert ledger.script is not None and ledger.stopped is not None
    dispatcher.withdraw()
    while not dispatcher.quiet:
        await _wait(dispatcher, cuts, None)
        await dispatcher.collect()
        await dispatcher.start(launch=False)
    notes = [] if ledger.script.code is None else _undo_notes(ledger, ledger.stopped)
    stopped = ledger.stopped
    await replica.commit(End(world.now(), ledger.script.id, None, "", stopped.failure, stopped.stdout, notes))


async def _wait(dispatcher: Dispatcher, cuts: Cuts, timeout: float | None) -> bool:
    if dispatcher.has_news or (dispatcher.can_start and not cuts.wanted):
        return True
    if cuts.wanted:
        cuts.access.notify_all()
    cuts.access.release()
    try:
        return await dispatcher.wait(timeout)
    finally:
        await _reacquire(cuts.access)


async def _reacquire(access: asyncio.Condition) -> None:
    """Even when cancelled, since the caller is going to release it."""
    try:
        await access.acquire()
    except asyncio.CancelledError:
        await _reacquire(access)
        raise


def _undo_notes(ledger: Ledger, stopped: Stopped) -> list[str]:
    ran = ", ".join(f"{tool} ({count})" for tool, count in ledger.ran.items())
    notes = [
        "The script was undone: variables are as they were before it. "
        + (f"These calls ran, and their effects remain: {ran}." if ran else "No call ran.")
    ]
    if withdrawn := sum(call.owner is None for call in ledger.calls.values()):
        notes.append(f"{withdrawn} call(s) had not started, and were withdrawn.")
    if unknown := sorted({call.tool for call in ledger.calls.values() if call.owner is not None}):
        notes.append(f"Calls to these tools were cut off, and may have taken effect: {', '.join(unknown)}.")
    if stopped.drop_timers:
        notes.append(
            "A timer set by an earlier script was at fault, so all timers were cleared. Run this again."
        )
    return notes
