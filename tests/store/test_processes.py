"""Several processes on one store."""

import asyncio
import signal

import pytest

from forkpoint import BusyError
from tests.store import worker
from tests.store.samples import tick

shared = pytest.mark.parametrize("location", ["sqlite", "pgbouncer"], indirect=True)


@shared
async def test_a_live_owner_blocks_and_a_dead_one_does_not(store, location):
    with worker.started("own", location) as owner:
        assert owner.stdout.readline() == "owning\n"
        journal = await store.journal("run")
        assert (await journal.info()).status == "running"
        with pytest.raises(BusyError):
            async with journal.own():
                pass
    while (await journal.info()).status != "interrupted":
        await asyncio.sleep(0.05)
    async with journal.own():
        await journal.append(4, tick())


@shared
async def test_a_message_from_another_process_wakes_the_owner(store, location):
    async with (await store.create("run")).own() as inbox:
        with worker.started("post", location):
            assert [message.body for message in await inbox.wait()] == ["hello"]


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
async def test_a_stalled_owner_is_fenced_even_before_the_next_one_writes(store, location):
    with worker.started("own", location) as owner:
        assert owner.stdout.readline() == "owning\n"
        owner.send_signal(signal.SIGSTOP)
        journal = await store.journal("run")
        while (await journal.info()).status != "interrupted":
            await asyncio.sleep(0.05)
        async with journal.own():
            owner.send_signal(signal.SIGCONT)
            assert (await asyncio.to_thread(owner.communicate, "\n"))[0].startswith("BusyError")
            await journal.append(4, tick())


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
async def test_a_dead_owners_child_does_not_keep_its_lock(store, location):
    with worker.started("own", location, "with a child") as owner:
        assert owner.stdout.readline() == "owning\n"
        assert (await store.get("run")).status == "running"
        owner.kill()
        owner.wait()
        while (await store.get("run")).status != "interrupted":  # the child may not have had a turn yet
            await asyncio.sleep(0.01)
