"""A journal that cannot be read stops its script. No call repeats, and the thread keeps its variables."""

import contextlib
import copy
import shutil
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from forkpoint import ConflictError, NotFoundError, StoreError, UsageError, langchain
from forkpoint.langchain import CodeInterpreterMiddleware, fork_agent
from forkpoint.langchain.journal import records
from tests.langchain.agents import APPROVE, counting_tools, deep_agent, pending, plain_agent, resume
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import ScriptedModel, answer, asking, run, thread
from tests.stored.langgraph import record

PAYMENTS = "for (let n = 0; n < 18; n++) await tools.stamp({n}); await tools.gated()"


def copied(saver):
    twin = InMemorySaver()
    for part in ("storage", "writes", "blobs"):
        getattr(twin, part).update(copy.deepcopy(dict(getattr(saver, part))))
    return twin


def losses(saver, name="main"):
    """Copies of a checkpointer that have each lost one row of a journal, or one whole record."""
    for key, writes in list(saver.writes.items()):
        if key[0] == name and key[1].startswith("forkpoint:") and key[1].rpartition(":")[2].isdigit():
            slots = [slot for slot, write in writes.items() if write[1] == "forkpoint"]
            for slot in {*slots[:1], *slots[len(slots) // 2 :][:1], *slots[-1:]}:
                del (twin := copied(saver)).writes[key][slot]
                yield twin
            if slots:
                del (twin := copied(saver)).writes[key], twin.storage[name][key[1]]
                yield twin


def assert_stopped(output):
    assert "journal in the checkpointer is damaged" in answer(output)
    assert "Do not run it again" in answer(output)


@pytest.mark.parametrize("forked", [False, True])
async def test_a_pause_that_has_lost_any_row_or_record_runs_nothing(forked):
    saver, ran, config = InMemorySaver(), [], thread()
    await plain_agent(saver, []).ainvoke(asking("await tools.gated({n: 5}); " + PAYMENTS), config)
    await resume(agent := plain_agent(saver, []), APPROVE)
    if forked:
        config = (await fork_agent(agent, config, ["branch"]))["branch"]
    damaged = list(losses(saver, config["configurable"]["thread_id"]))
    assert len(damaged) == 8
    for twin in damaged:
        assert_stopped(await resume(plain_agent(twin, ran), APPROVE, config))
    assert ran == []


async def test_a_pause_whose_last_row_went_with_its_stub_runs_nothing():
    saver, ran = InMemorySaver(), []
    await plain_agent(saver, []).ainvoke(asking(PAYMENTS), thread())
    writes = saver.writes[max(key for key in saver.writes if key[1].startswith("forkpoint:"))]
    for slot in [slot for slot in writes if slot[0] == max(writes)[0]]:
        del writes[slot]
    assert_stopped(await resume(plain_agent(saver, ran), APPROVE))
    assert ran == []


@pytest.mark.parametrize("at", [0, 7, 17])
async def test_a_crash_that_has_lost_any_row_or_record_runs_nothing(at, monkeypatch):
    """The copy is what a kill in that call would leave: a lease that was never released."""
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "3600")  # no renewal helps
    saver, killed, ran = InMemorySaver(), [], []
    log = SimpleNamespace(append=lambda call: call == ("stamp", at) and killed.append(copied(saver)))
    await plain_agent(saver, log).ainvoke(asking(PAYMENTS), thread(), durability="sync")
    for twin in losses(killed[0]):
        assert_stopped(await plain_agent(twin, ran).ainvoke(None, thread()))
    assert ran == []
    assert list(pending(await plain_agent(killed[0], ran).ainvoke(None, thread()))) == [0]
    assert ran == [("stamp", n) for n in range(at, 18)]


async def test_a_pause_that_the_first_release_stored_is_vouched_for_by_its_interrupts(tmp_path):
    path = shutil.copy(Path(record.__file__).with_name("format-1.sqlite"), tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        [[task]] = database.execute(
            "SELECT task_id FROM writes WHERE channel = '__interrupt__' AND checkpoint_ns = ''"
        )
        database.execute("DELETE FROM writes WHERE checkpoint_ns GLOB ?", [f"forkpoint:{task}.*"])
    async with open_checkpointer(path) as saver:
        agent = deep_agent(saver, ran := [], snapshot_signing_key=record.KEY)
        assert_stopped(await agent.ainvoke(None, thread()))
    assert ran == []


async def test_a_damaged_script_costs_the_thread_nothing_from_before_it():
    saver = InMemorySaver()
    await run(plain_agent(saver, []), "let v = 1")
    before = set(saver.writes)
    await plain_agent(saver, []).ainvoke(asking("v = 2; await tools.gated()"), thread())
    for key in set(saver.writes) - before:
        if key[1].startswith("forkpoint:"):
            del saver.writes[key]
    assert_stopped(await resume(plain_agent(saver, []), APPROVE))
    assert await run(plain_agent(saver, []), "v") == "<result>1</result>"


@pytest.fixture(params=["another key", "an older release"])
def stranger(request, monkeypatch):
    """Gives a worker that cannot read what one with the key "right" stored."""

    @contextlib.contextmanager
    def worker(saver, ran):
        with monkeypatch.context() as patch:
            if request.param == "an older release":
                patch.setattr(records, "VERSION", records.VERSION - 1)
            key = "wrong" if request.param == "another key" else "right"
            yield plain_agent(saver, ran, snapshot_signing_key=key)

    return worker


async def test_a_worker_that_cannot_read_the_heap_leaves_it_for_those_that_can(stranger):
    saver, ran = InMemorySaver(), []
    await run(plain_agent(saver, ran, snapshot_signing_key="right"), "let v = 42")
    with stranger(saver, ran) as agent:
        reply = await run(agent, "v = await tools.stamp()")
    assert "StoreError" in reply and "This script did not run" in reply and ran == []
    assert await run(plain_agent(saver, ran, snapshot_signing_key="right"), "v") == "<result>42</result>"


async def test_a_worker_that_cannot_read_a_pause_leaves_it_for_those_that_can(stranger):
    saver, ran = InMemorySaver(), []
    right = plain_agent(saver, ran, snapshot_signing_key="right")
    await right.ainvoke(asking("await tools.stamp(); await tools.gated({n: 1})"), thread())
    with stranger(saver, ran) as agent, pytest.raises(StoreError, match="waits for a worker that can"):
        await resume(agent, APPROVE)
    assert list(pending(await right.ainvoke(None, thread()))) == [1]
    assert answer(await resume(right, APPROVE)) == "<result>10</result>"
    assert ran == [("stamp", 0), ("gated", 1)]


async def test_a_failing_checkpointer_is_a_crash_at_any_read_or_write_of_ours(monkeypatch):
    class Flaky(InMemorySaver):
        countdown = -1

        def _count(self, config):
            if config["configurable"].get("checkpoint_ns", "").startswith(("forkpoint:", "forkpoint-lease")):
                self.countdown -= 1
                if self.countdown == 0:
                    raise ConnectionError("The server closed the connection.")

        def get_tuple(self, config):
            self._count(config)
            return super().get_tuple(config)

        def put_writes(self, config, *arguments):
            super().put_writes(config, *arguments)
            self._count(config)  # the write was stored, and only its answer was lost

    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "3600")
    saver, ran, crashes = Flaky(), [], 0
    # The outer middleware makes a message for the model of any error that it can catch.
    middleware = [ToolRetryMiddleware(max_retries=0), CodeInterpreterMiddleware(ptc=["stamp"])]
    agent = create_agent(
        ScriptedModel(), counting_tools(ran.append), middleware=middleware, checkpointer=saver
    )
    for failing in range(1, 16):
        saver.countdown, config = failing, thread(str(failing))
        try:
            output = await agent.ainvoke(asking(f"await tools.stamp({{n: {failing}}})"), config)
        except ConnectionError:
            crashes += 1
            output = await agent.ainvoke(None, config)
        assert answer(output) == f"<result>{failing}</result>"
    assert crashes >= 9
    assert ran == [("stamp", n) for n in range(1, 16)]


async def test_a_reset_is_explicit_and_keeps_the_past(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        agent = deep_agent(saver, [])
        with pytest.raises(NotFoundError):
            await langchain.reset_interpreter(agent, thread())
        agent.invoke(asking("let v = 1; await tools.gated()"), thread())
        with pytest.raises(ConflictError, match="middle of a turn"):
            await langchain.reset_interpreter(agent, thread())
        agent.invoke(asking("let w = 2"), thread())
        before = agent.get_state(thread())
        await langchain.reset_interpreter(agent, thread())
        after = agent.get_state(thread())
        assert (after.values["messages"], after.next) == (before.values["messages"], ())
        assert answer(agent.invoke(asking("typeof w"), thread())) == "<result>undefined</result>"
        assert answer(agent.invoke(asking("w"), before.config)) == "<result>2</result>"
        with pytest.raises(UsageError, match="no interpreter"):
            await langchain.reset_interpreter(create_agent(ScriptedModel(), checkpointer=saver), thread())
