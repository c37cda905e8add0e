"""Listing, deleting and branching the runs on a server, and reading large ones."""

import contextlib
import random
import uuid

import pytest

from forkpoint import BusyError, ConflictError, NotFoundError, tool
from forkpoint.driver.decisions import Decisions
from forkpoint.temporal import ForkpointPlugin
from forkpoint.temporal.client.execution import Execution
from forkpoint.temporal.client.runs import TemporalRuns
from tests.temporal import shop, worker_tools
from tests.temporal.harness import deployed, until

OFFERS = (
    "await tools.ticket(); const a = await branch(['x', 'y']); a + (a === 'y' ? await branch([1, 2]) : '')"
)


@pytest.fixture
def site(client, address, monkeypatch):
    @contextlib.asynccontextmanager
    async def opened(tools=(shop.ticket, shop.refund, shop.wait, worker_tools.noise)):
        async with deployed(client, plugin=ForkpointPlugin(tools=tools)) as temporal:
            monkeypatch.setenv("TEMPORAL_TASK_QUEUE", temporal.queue)
            async with TemporalRuns.connect(address) as runs:
                yield runs

    return opened


@pytest.fixture
def name():
    return f"it's {uuid.uuid4().hex[:8]}"


async def test_branches_run_once_and_stay_a_family_when_their_parent_is_deleted(site, name):
    async def family(size):
        return (found := await leaf.family())[size - 1 :] and found[:size] == found and found

    async with site() as runs:
        run = await runs.find_or_create(name)
        await run.script(OFFERS, "offers")
        ends = await run.branches()
        assert [(each.values, each.result.value) for each in ends] == [
            (["x"], "x"),
            (["y", 1], "y1"),
            (["y", 2], "y2"),
        ]
        assert await run.branches() == ends and len(shop.ran("ticket")) == 1

        leaf = await runs.find(ends[1].name)
        await until(lambda: family(5))
        await runs.delete(f"{name}.2-2-y")
        left = {each.name: (each.parent, each.status) for each in await until(lambda: family(4))}
        assert left == {name: (None, "paused")} | {each.name: (name, "done") for each in ends}

        await runs.delete(name)
        again = await runs.find_or_create(name)
        await again.script(OFFERS, "offers")
        with pytest.raises(ConflictError, match="already"):  # those are the deleted run's branches
            await again.branches()


async def test_nothing_is_deleted_if_one_run_is_running_or_unknown(site, name):
    async with site() as runs:
        done, busy = await runs.find_or_create(name), await runs.find_or_create(f"{name}-busy")
        await done.script("1", "one")
        assert (await busy.script("await tools.wait({ms: 60000})", "long", wait=0.1)).status == "running"
        with pytest.raises(BusyError):
            await runs.delete(name, busy.name)
        with pytest.raises(NotFoundError):
            await runs.delete(name, "nobody")
        await busy.cancel()
        assert (await done.record()).status == "done"


async def test_a_dry_run_makes_no_run_and_its_plan_is_approved_once(site, name):
    async with site([shop.book, shop.refund]) as runs:
        run = await runs.find_or_create(name)
        plan = await run.preview("await tools.refund({order: (await tools.book({room: 7})).id})")
        assert [call.args for call in plan.calls] == [{"room": 7}, {"order": 7}] and not shop.executions
        with pytest.raises(NotFoundError):
            await runs.find(name)
        approval = Decisions(approve=await run.kept_plan(plan.id), by="finance")
        assert (await run.resume(approval)).value == "refunded 7"
        for refused, words in (
            (run.resume(approval), "stale"),
            (run.repair("1", "fix"), "nothing to repair"),
        ):
            with pytest.raises(ConflictError, match=words):
                await refused
        assert (await run.record()).status == "done" and (await run.resume()).value == "refunded 7"
        assert (await run.script("1", "fix")).value == 1
        assert [call.decided_by for call in await run.calls()] == ["finance", "finance"]


async def test_staged_branches_commit_once_and_never_without_their_parent(site, name):
    async with site() as runs:
        run = await runs.find_or_create(name)
        await run.script("await tools.refund({order: await branch([1, 2])})", "offers")
        first, second = [await runs.find(end.name) for end in await run.branches(stage=True)]
        assert await first.is_staged() and not await run.is_staged()
        assert (await second.commit(approve=await second.plan())).value == "refunded 2"
        for refused, words in (
            (first.commit(), "only one"),
            (second.commit(), "already"),
            (run.branches(), "with staging"),
        ):
            with pytest.raises(ConflictError, match=words):
                await refused
        await runs.delete(name)
        with pytest.raises(ConflictError, match="has been deleted"):
            await first.commit()
    assert shop.ran("refund") == [2]


async def test_a_command_that_is_overtaken_by_another_starts_nothing(site, client, name):
    async with site() as runs:
        run, workflow = await runs.find_or_create(name), Execution(client, name)
        await run.script("let n = 0", "first")
        found, stale = await workflow.describe(), await run._local()
        await run.script("n += await tools.ticket()", "second")
        with pytest.raises(ConflictError, match="Another command"):
            await workflow.keep(stale, found)
        assert (await run.script("n", "third")).value == 1


async def packed(size: int) -> bytes:
    """In the journal it is that long, and compresses by only a quarter."""
    return random.Random(size).randbytes(size * 3 // 4)


@tool(approval=True)
async def store(data: bytes) -> int:
    return len(data)


async def test_results_and_arguments_near_the_payload_limit_can_be_shown(site, name):
    code = """
        const data = [await tools.packed({size: 9e5}), await tools.packed({size: 1.9e6})];
        await Promise.all(data.map(data => tools.store({data})))
    """
    async with site([packed, store]) as runs:
        run = await runs.find_or_create(name)
        pending = (await run.script(code, "large")).pending
        assert [len(call.args["data"]) for call in pending] == [675_000, 1_425_000]
        assert (await run.record()).pending == pending and (await run.history())[-1].kind == "paused"


async def test_a_run_whose_journal_is_over_the_payload_limit_goes_on_from_its_heap(site, name):
    code = "let sum = 0; for (let n = 0; n < 10; n++) sum += (await tools.packed({size: 3e5 + 4 * n})).length"
    async with site([packed]) as runs:
        run = await runs.find_or_create(name)
        await run.script(code, "first")
        await run.script("sum++", "second")
        assert (await run.script("sum", "third")).value == 2_250_136
        with pytest.raises(ConflictError, match="has run"):
            await run.script(code, "first")
