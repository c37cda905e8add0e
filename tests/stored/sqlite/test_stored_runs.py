"""Stores that earlier releases wrote open whole and carry on, with their snapshots and without."""

import contextlib
import itertools
import shutil
import sqlite3
from pathlib import Path

import pytest

from forkpoint import Interpreter
from forkpoint.driver import checkpoints
from forkpoint.driver.world import current_world
from forkpoint.store import open_store
from tests.stored.sqlite.record import ORDER, SETUP, make_tools

STORES = ["format-1.sqlite", "0.2.0.sqlite"]


@pytest.fixture(params=list(itertools.product(STORES, ["snapshots", "no snapshots"])), ids=", ".join)
def store(request, tmp_path):
    name, snapshots = request.param
    path = shutil.copy(Path(__file__).with_name(name), tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        assert database.execute("SELECT 1 FROM snapshots").fetchall()
        if snapshots == "no snapshots":
            database.execute("DELETE FROM snapshots")
    return path


async def test_a_paused_script_carries_on_with_its_heap(store):
    ran = []
    async with Interpreter("paused", store=store, tools=make_tools(ran)) as js:
        [call] = (await js.run(ORDER, id="order")).pending
        assert (await js.resume(approve=[call.id])).value == [1, "paid 5", "ReferenceError", 2]
        setup = await js.run(SETUP, id="setup")
        assert (setup.stdout, setup.value) == ("1\n", (await js.run("drawn")).value)
        kept = (await js.run("[odd, link.searchParams.get('q'), price, Kind.Large]")).value
        assert kept == [[2**64, b"\x07", "\ud800", {"$fp": 1}], "1", "1,234.5", 2]
    assert [name for name, _ in ran] == ["pay"]


async def test_a_call_that_was_cut_off_is_uncertain(store):
    ran = []
    async with Interpreter("cut-off", store=store, tools=make_tools(ran)) as js:
        [call] = (await js.resume()).pending
        assert (call.reason, call.args) == ("uncertain", {"amount": 5})
        assert (await js.resume(results={call.id: "found"})).value[1] == "found"
    assert ran == []


async def test_offered_branches_run(store):
    async with Interpreter("offering", store=store, tools=make_tools([])) as js:
        assert [branch.result.value for branch in await js.run_branches()] == [30, 300]


async def test_the_history_is_whole_and_can_be_forked(store):
    async with Interpreter("offering", store=store, tools=make_tools([])) as js:
        history = await js.history()
        kinds = {"open", "fork", "script", "calls", "results", "decided", "paused", "stopped", "end"}
        assert {moment.kind for moment in history} == kinds
        first_end = next(moment.position for moment in history if moment.kind == "end")
        async with await js.fork(at=first_end) as early:
            assert (await early.run("[counter.next(), typeof winner]")).value == [2, "undefined"]


@pytest.mark.parametrize("name", STORES)
async def test_the_snapshots_still_restore(name, tmp_path):
    """One that did not would be rebuilt silently, but a base snapshot cannot be."""
    with contextlib.closing(await open_store(shutil.copy(Path(__file__).with_name(name), tmp_path))) as store:
        assert await checkpoints.restore(await store.journal("paused"), current_world(), None)


@pytest.mark.parametrize("store", [("format-1.sqlite", "snapshots")], indirect=True, ids=", ".join)
async def test_a_script_is_told_that_its_runtime_has_no_attach(store):
    async with Interpreter("paused", store=store) as js:
        await js.cancel()
        assert "which had no attach()" in str(await js.run("attach('7,20', 'late.csv')"))
