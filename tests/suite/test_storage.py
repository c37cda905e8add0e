"""What happens to a journal behind forkpoint's back never makes a call run twice."""

import contextlib
import sqlite3

import pytest

from tests.suite.hosts.cli import forkpoint
from tests.suite.languages import Script
from tests.suite.replies import Refused
from tests.suite.scenarios import scenario


def look_at(path):
    """As a neighbour does. On closing, SQLite deletes the write-ahead log if it sees no other user."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        print(database.execute("SELECT count(*) FROM sqlite_schema").fetchone())


@scenario("folder", tools=["files"])
async def test_a_tool_that_reads_the_stores_folder_costs_no_commit(host):
    script = Script(
        js="""await tools.readFolder();
        await tools.stamp({n: 1, until: "looked"});
        for (const n of [1, 2, 3]) await tools.charge({n});
        await tools.stamp({n: 2, until: "go"})""",
        py="""
        await tools.read_folder()
        await tools.stamp(n=1, until="looked")
        for n in (1, 2, 3):
            await tools.charge(n=n)
        await tools.stamp(n=2, until="go")
        """,
    )
    running = host.begin(host.run(script))
    await host.reaches("stamp", 1, unless=running)
    await host.helper(forkpoint, "ls", "--store", host.setup.store)  # it refuses a checkpointer's file
    assert await host.helper(look_at, host.setup.store)
    host.release("looked")
    await host.crash(running, during=("stamp", 2))
    host.release("go")
    assert (await host.resume()).done == 2
    assert host.ran("charge") == [1, 2, 3]


@scenario("folder", tools=["files"])
async def test_a_tool_that_reads_the_stores_folder_costs_no_lock(host):
    running = host.begin(
        host.run(
            Script(
                js='await tools.readFolder(); await tools.stamp({until: "go"})',
                py='await tools.read_folder(); await tools.stamp(until="go")',
            )
        )
    )
    await host.reaches("stamp", 0, unless=running)
    second = host.begin((await host.second_worker()).resume())
    await host.until(lambda: second.done() or len(host.ran("stamp")) > 1)
    assert host.ran("stamp") == [0]
    with pytest.raises(Refused):
        await second
    host.release("go")
    assert (await running).done == 0


@pytest.mark.parametrize("harm", ["lose_the_start", "lose_a_result", "garble_a_result"])
@scenario("damage")
async def test_a_damaged_journal_is_reported_and_nothing_runs(host, harm):
    script = Script(
        js="for (let n = 7000; n < 7018; n++) await tools.charge({n}); await tools.gated()",
        py="[await tools.charge(n=n) for n in range(7000, 7018)]; await tools.gated()",
    )
    paused = await host.run(script)
    await host.kill()
    getattr(host.stored(), harm)("7009")
    await host.start()
    try:
        told = (await host.resume(approve=[paused.call.id])).message
    except Refused as refusal:
        told = str(refusal)
    assert "damaged" in told
    assert (host.ran("charge"), host.ran("gated")) == (list(range(7000, 7018)), [])


@scenario("damage")
async def test_a_replay_that_differs_from_the_journal_is_reported_and_nothing_runs(host):
    script = Script(
        js="await tools.charge({n: await tools.stamp({n: 7000 + 9}) + 1}); await tools.gated()",
        py="await tools.charge(n=await tools.stamp(n=7000 + 9) + 1); await tools.gated()",
    )
    paused = await host.run(script)
    await host.kill()
    host.stored().forge_a_result("7009", "7500")
    await host.start()
    try:
        told = (await host.resume(approve=[paused.call.id])).message
    except Refused as refusal:
        told = str(refusal)
    assert "7010" in told and "7501" in told, "it shows the call that was recorded, and the one now made"
    assert (host.ran("charge"), host.ran("gated")) == ([7010], [])


@scenario("damage")
async def test_a_damaged_snapshot_is_rebuilt_from_the_journal(host):
    # A snapshot is taken only when replaying would cost more.
    await host.run(
        Script(
            js="let sum = await tools.stamp({n: 1}); for (let n = 0; n < 1e6; n++) sum++",
            py="sum = await tools.stamp(n=1) + sum(1 for _ in range(10**6))",
        )
    )
    await host.kill()
    host.stored().garble_the_snapshots()
    await host.start()
    assert (await host.run(Script(js="sum", py="sum"))).done == 1_000_001
    assert host.ran("stamp") == [1]
