"""The public `Runs`."""

import asyncio
import contextlib
from pathlib import Path

import pytest

from forkpoint import BusyError, ConflictError, Interpreter, NotFoundError, Runs, UsageError, tool
from forkpoint.store import open_store
from forkpoint.store.sql import rows
from forkpoint.store.sqlite.connection import Connection


class Shop:
    def __init__(self, store):
        self.store, self.ran = store, []
        self.slow_began, self.refunded, self.go = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def interpreter(self, name):
        @tool(approval=True)
        async def refund(order: int) -> str:
            self.ran.append(order)
            self.refunded.set()
            return f"refunded {order}"

        async def slow() -> str:
            self.slow_began.set()
            await self.go.wait()
            return "slow"

        return Interpreter(name, store=self.store, tools=[refund, slow])

    async def leave(self, name, code):
        async with self.interpreter(name) as js:
            return await js.run(code)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "runs.db")


async def test_list_get_decide_fork_cancel_and_delete(shop):
    await shop.leave("done", "1")
    await shop.leave("job", "let stage = 1")
    await shop.leave("job", "stage = 2; await tools.refund({order: 7})")
    async with Runs(shop.store) as runs:
        assert [(run.name, run.status) for run in await runs.list()] == [("done", "done"), ("job", "paused")]
        [paused] = await runs.list(status="paused")
        [call] = paused.pending
        assert paused == await runs.get("job") and (call.tool, call.args) == ("refund", {"order": 7})

        branch = await runs.fork("job")
        assert (branch.parent, branch.forked_at, branch.pending) == ("job", paused.position, [call])
        decided = await runs.decide("job", edit={call.id: {"order": 8}})
        assert (decided.status, decided.pending, shop.ran) == ("interrupted", [], [])
        with pytest.raises(ConflictError, match="already been decided"):
            await runs.decide("job", approve=[call.id])
        async with shop.interpreter("job") as js:
            assert (await js.resume()).value == "refunded 8"

        assert (await runs.cancel(branch.name)).error.type == "Cancelled"
        assert (await shop.leave(branch.name, "stage")).value == 1

        await runs.fork(branch.name, "twig")
        await runs.fork("job", "sibling")
        assert await runs.delete(branch.name, branches=True) == [branch.name, "twig"]
        assert await runs.delete("job") == ["job"]
        assert [(run.name, run.parent) for run in await runs.list()] == [("done", None), ("sibling", None)]


async def test_looking_creates_nothing_and_bad_input_is_named(shop):
    with pytest.raises(NotFoundError, match="no store"):
        async with Runs(shop.store):
            pass
    assert not shop.store.exists()
    await shop.leave("job", "1")
    with pytest.raises(UsageError, match="not open"):
        await Runs(shop.store).list()
    async with Runs(shop.store) as runs:
        for verb in (runs.get, runs.decide, runs.cancel, runs.fork, runs.delete):
            with pytest.raises(NotFoundError, match="no run named 'absent'"):
                await verb("absent")
        with pytest.raises(UsageError, match="A status is one of"):
            await runs.list(status="waiting")
        with pytest.raises(UsageError, match="list of call ids"):
            await runs.decide("job", approve="1")
        assert len(await runs.list()) == 1


async def test_a_gated_call_beside_a_slow_one_is_seen_and_decided_at_once(shop):
    async with shop.interpreter("job") as js, Runs(shop.store) as runs:
        script = asyncio.create_task(js.run("await Promise.all([tools.refund({order: 7}), tools.slow()])"))
        await shop.slow_began.wait()
        [run] = await runs.list(status="running")
        assert [call.tool for call in run.pending] == ["refund"]
        with pytest.raises(BusyError):
            await runs.delete("job")
        assert (await runs.decide("job", approve=[run.pending[0].id])).pending == []
        await shop.refunded.wait()
        shop.go.set()
        assert (await script).value == ["refunded 7", "slow"]


async def chain_of_forks(shop, name, length, step):
    """Each run is forked from the one before, which then takes a step."""
    async with contextlib.AsyncExitStack() as stack:
        js = await stack.enter_async_context(shop.interpreter(name))
        await js.run("for (let order = 0; ; order++) await tools.refund({order})")
        for number in range(length):
            parent, js = js, await stack.enter_async_context(await js.fork(f"{name} {number}"))
            await step(js, parent)


async def approve(js):
    await js.resume(approve=[call.id for call in (await js.resume()).pending])


async def both_approve(js, parent):
    await approve(js)
    await approve(parent)


async def start_another_script(js, parent):
    await js.cancel()
    await js.run("await tools.refund({order: 1})")


@pytest.mark.parametrize("step", [both_approve, start_another_script])
async def test_a_listing_reads_entries_in_proportion_to_its_length(tmp_path, monkeypatch, step):
    async def entries_read(length):
        shop, read, entry_of = Shop(tmp_path / f"{length}.db"), [], rows.entry_of
        await chain_of_forks(shop, "job", length, step)
        with monkeypatch.context() as patch:
            patch.setattr(rows, "entry_of", lambda *row: read.append(row) or entry_of(*row))
            async with Runs(shop.store) as runs:
                listed = await runs.list()
        with contextlib.closing(await open_store(shop.store)) as store:
            last = await store.get(listed[-1].name)
        assert [len(run.pending) for run in listed] == [1] * (length + 1) and last.position > 4 * length
        return len(read)

    assert await entries_read(50) < 12 * await entries_read(5)


async def test_deleting_runs_one_by_one_rewrites_the_file_once_and_leaves_no_trace(shop, monkeypatch):
    rewrites, rewrite = [], Connection.rewrite
    monkeypatch.setattr(Connection, "rewrite", lambda connection: rewrites.append(rewrite(connection)))
    for name in "abc":
        await shop.leave(name, "'SECRET'")
    async with Runs(shop.store) as runs:
        for name in "abc":
            await runs.delete(name)
    async with Runs(shop.store) as runs:
        assert await runs.list() == []
    files = Path(shop.store).parent.glob(f"{Path(shop.store).name}*")
    assert len(rewrites) == 1 and not any(b"SECRET" in each.read_bytes() for each in files)
