"""The main loop: takes a script from wherever its journal ends to its end or its next pause."""

import asyncio

from forkpoint.driver import batching, expiry
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.endings import Wording, ending, stopped_ending
from forkpoint.driver.mailbox import Mailbox
from forkpoint.driver.replica import Replica
from forkpoint.driver.wakings import Wakings
from forkpoint.driver.world import World
from forkpoint.errors import BusyError
from forkpoint.journal import Paused, Results, Stopped
from forkpoint.languages.protocol import LimitHit


class Cuts:
    """Lets a fork have the run to itself at a moment when no tool is running."""

    def __init__(self) -> None:
        self.wanted = 0
        """How many forks are waiting. While any is, no call starts."""
        self.access = asyncio.Condition()
        """Held by whoever uses the replica. The loop lets go only while it waits."""
        self.dispatcher: Dispatcher | None = None
        """Set while a script advances."""

    async def await_quiet(self, timeout: float | None, replica: Replica) -> None:
        """The caller holds `access`."""

        def is_quiet() -> bool:
            return self.dispatcher is None or (self.dispatcher.quiet and not replica.has_deferred)

        try:
            async with asyncio.timeout(timeout):
                await self.access.wait_for(is_quiet)
        except TimeoutError:
            calls = replica.ledger.calls.values()
            running = ", ".join(sorted({call.tool for call in calls if call.state == "running"}))
            raise BusyError(
                f"Cannot fork: calls were still running after {timeout:g} s ({running}). "
                "Try again, or fork at an earlier position."
            ) from None


async def advance(
    replica: Replica,
    dispatcher: Dispatcher,
    cuts: Cuts,
    world: World,
    mailbox: Mailbox | None,
    wording: Wording,
    expires_calls: bool,
) -> None:
    """The caller holds `cuts.access` and owns the journal."""
    ledger = replica.ledger
    assert ledger.script is not None
    if ledger.stopped is None:
        dispatcher.adopt(list(ledger.calls.values()))
    machine = await replica.ready()
    await fire_overdue_timers(replica, world)
    wakings = Wakings(world)

    while ledger.stopped is None:
        try:
            await replica.feed(meanwhile=dispatcher.collect_recorded)
            if ledger.ticks:
                await wakings.check(ledger, machine)
        except LimitHit as hit:
            await replica.stop(Stopped(world.now(), hit.failure, machine.stdout, hit.by_old_timer))
            break

        asked, machine.asked = machine.asked, []
        await dispatcher.start(asked, launch=not cuts.wanted)
        if reply := machine.reply:
            await replica.commit(ending(world.now(), ledger, reply, machine.stdout, wording))
            machine.reply = None
            return
        if replica.backlog or (mailbox and mailbox.has_mail and await mailbox.deliver(replica, dispatcher)):
            continue
        if ledger.expires and expires_calls and (expired := expiry.rejections(ledger, world.now())):
            await replica.commit(expired)
            dispatcher.adopt([ledger.calls[release.id] for release in expired.released])
            continue
        if (timer := machine.next_timer) is not None and dispatcher.is_early(timer):
            await replica.commit(dispatcher.tick(timer))
            continue
        if failure := dispatcher.dead_end():
            await replica.stop(Stopped(world.now(), failure, machine.stdout))
            break
        if dispatcher.idle and ledger.calls:
            if not ledger.paused:
                await replica.commit(Paused(world.now(), machine.stdout[len(ledger.stdout) :], replica.due))
            return

        if replica.snapshot_is_due(mid_script=True):
            await replica.snapshot()
        if not dispatcher.has_news or world.deterministic:
            # Tools that do not wait finish in this very turn of the event loop, which saves a second one.
            await asyncio.sleep(0)
        wake = replica.next_wake
        due = replica.due if ledger.expires and expires_calls else wake
        news = dispatcher.has_news or bool(mailbox and mailbox.has_mail)
        if not news and replica.has_deferred:
            patience = 0 if cuts.wanted or due is not None else batching.PATIENCE
            if not (news := await wait(dispatcher, cuts, patience)):
                await replica.flush()
        if not news:
            news = await wait(dispatcher, cuts, None if due is None else max(due - world.now(), 0) / 1000)
        if not await dispatcher.collect() and not news and timer is not None and due == wake:
            await replica.commit(dispatcher.tick(timer))

    await wind_down(replica, dispatcher, cuts, world, wording)


async def fire_overdue_timers(replica: Replica, world: World, clock: int | None = None) -> None:
    """A timer that fell due during a pause comes before whatever ends the pause.

    With the `clock` of a plan, the script is told that time, or else the time that it set the timer for.
    """
    due = replica.next_wake if replica.ledger.paused else None
    if due is not None and due <= world.now():
        await replica.commit(Results(world.now(), [], clock and max(clock, due - replica.ledger.lag)))


async def wind_down(
    replica: Replica, dispatcher: Dispatcher, cuts: Cuts, world: World, wording: Wording
) -> None:
    """Ends a stopped script, once the calls that were running have finished and been recorded."""
    dispatcher.withdraw()
    while not dispatcher.quiet:
        await wait(dispatcher, cuts, None)
        await dispatcher.collect()
        await dispatcher.start(launch=False)
        dispatcher.withdraw()  # a call that was being screened has only now joined the queue
    await replica.commit(stopped_ending(world.now(), replica.ledger, wording))


async def wait(dispatcher: Dispatcher, cuts: Cuts, timeout: float | None) -> bool:
    """For news of the calls, letting a fork have the run meanwhile. False if the time ran out first."""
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
