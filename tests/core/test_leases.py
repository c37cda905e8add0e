"""The rules of a lease, on the simplest storage that can keep one."""

import asyncio
import threading
import time

import pytest

from forkpoint import BusyError, UsageError
from forkpoint.store import leases
from forkpoint.store.leases import Mark


class Row:
    """Holds the latest mark. `renewals` can be cleared to stall an owner's thread."""

    def __init__(self, mark=None):
        self.mark, self.reads, self.broken = mark, 0, False
        self.renewals, self.renewed, self._mutex = threading.Event(), threading.Event(), threading.Lock()
        self.renewals.set()

    async def latest(self):
        self.reads += 1
        found = self.mark
        await asyncio.sleep(0)
        return found

    async def add(self, mark):
        if self.broken:
            raise ConnectionError
        with self._mutex:
            if self.mark is None or self.mark.number < mark.number:
                self.mark = mark
            return self.mark

    def add_blocking(self, mark):
        if not self.renewals.is_set():
            raise ConnectionError
        stored = asyncio.run(self.add(mark))
        self.renewed.set()
        return stored


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "0.05")


async def test_a_live_owner_turns_a_second_worker_away():
    row = Row()
    async with leases.hold(row, "the run") as lease:
        with pytest.raises(BusyError, match="Another worker is running the run"):
            async with leases.hold(row, "the run"):
                pass
        await lease.renew()


async def test_of_two_at_the_same_instant_one_wins():
    row, done = Row(), asyncio.Event()

    async def work():
        try:
            async with leases.hold(row, "the run"):
                await done.wait()
        finally:
            done.set()

    outcomes = await asyncio.gather(work(), work(), return_exceptions=True)
    assert [type(each) for each in outcomes] == [type(None), BusyError]
    assert (row.mark.number, row.mark.seconds) == (2, 0)


async def test_a_release_costs_the_next_owner_no_wait_and_carries_a_note():
    row = Row()
    async with leases.hold(row, "the run") as lease:
        lease.note = "18 payments"
    async with leases.hold(row, "the run") as lease:
        assert (lease.note, row.reads) == ("18 payments", 2)


async def test_a_release_that_failed_costs_this_process_no_wait():
    row = Row()
    async with leases.hold(row, "the run"):
        row.broken = True
    row.broken = False
    async with leases.hold(row, "the run") as lease:
        assert (bool(lease.previous.seconds), row.reads) == (True, 2)


async def test_a_dead_owner_is_waited_for_as_long_as_it_asked():
    row, began = Row(Mark(7, "dead", 0.1, "", "")), time.monotonic()
    async with leases.hold(row, "the run"):
        assert time.monotonic() - began >= 0.1
        assert row.mark.number == 8


async def test_renewals_go_on_while_the_event_loop_is_blocked(brief):
    row = Row()
    async with leases.hold(row, "the run"):
        assert row.renewed.wait(30)
        assert row.mark.number > 1


async def test_a_stalled_owner_is_refused_and_cannot_release_the_new_one(brief):
    row = Row()
    row.renewals.clear()
    stalled = leases.hold(row, "the run")
    old = await stalled.__aenter__()
    async with leases.hold(row, "the run") as new:
        with pytest.raises(BusyError, match="has taken over"):
            await old.confirm()
        await stalled.__aexit__(None, None, None)
        assert row.mark.seconds
        await new.renew()


async def test_a_stalled_owner_goes_on_if_nobody_took_over(monkeypatch):
    row = Row()
    row.renewals.clear()
    async with leases.hold(row, "the run") as lease:
        slept = time.time() + 60  # as after a laptop's sleep, which the steady clock misses
        monkeypatch.setattr(time, "time", lambda: slept)
        await lease.confirm()
        await lease.confirm()
        assert row.mark.number == 2


@pytest.mark.parametrize("text", ["soon", "0", "nan", "-1"])
def test_a_bad_setting_is_named(text, monkeypatch):
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", text)
    with pytest.raises(UsageError, match="FORKPOINT_LEASE_SECONDS"):
        leases.lease_seconds()
