"""Two workers on one thread. Each has its own agent and its own connection to the checkpointer."""

import asyncio
import contextlib
import copy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from psycopg_pool import AsyncConnectionPool

from forkpoint import BusyError, current_call
from forkpoint.langchain import CodeInterpreterMiddleware
from forkpoint.langchain.journal import copies, ownership
from tests.langchain.agents import APPROVE, deep_agent, pending, plain_agent, resume
from tests.langchain.checkpointers import new_address, open_checkpointer
from tests.langchain.scripted import ScriptedModel, answer, asking, calling, obey, run, thread

GENERAL = "general-purpose"


@pytest.fixture(autouse=True)
def quick_renewals(monkeypatch):
    """The second worker learns at the first one's next renewal that it is alive."""
    monkeypatch.setattr("forkpoint.store.leases._RENEWALS", 50)


@pytest.fixture(params=["sqlite", "postgres", "valkey"])
async def savers(request):
    address = new_address(request.param, request)
    async with open_checkpointer(address) as one, open_checkpointer(address) as other:
        yield one, other


class Refunds:
    """A guarded tool whose calls last until `finish` is set."""

    def __init__(self):
        self.made, self.entered, self.finish = [], asyncio.Event(), asyncio.Event()

        @tool
        async def refund(n: int) -> int:
            """Refunds an order."""
            self.made.append(n)
            self.entered.set()
            await self.finish.wait()
            return 10 * n

        self.tool = refund

    def agent(self, saver, *outer):
        return guarded_agent(saver, self.tool, *outer)


def guarded_agent(saver, refund, *outer):
    guard = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
    middleware = [*outer, CodeInterpreterMiddleware(ptc=["refund"]), guard]
    return create_agent(ScriptedModel(), [refund], middleware=middleware, checkpointer=saver)


async def assert_one_timeline(agent):
    history = [state async for state in agent.aget_state_history(thread())]
    parents = [state.parent_config["configurable"]["checkpoint_id"] for state in history[:-1]]
    assert len(set(parents)) == len(parents)
    assert not any(task.error for state in history for task in state.tasks)


@pytest.mark.parametrize("second", ["during the call", "at the same instant", "with no input"])
async def test_one_approval_sent_twice_has_one_effect(savers, second):
    refunds = Refunds()
    one, other = (refunds.agent(saver, ToolRetryMiddleware(initial_delay=0)) for saver in savers)
    await one.ainvoke(asking("await tools.refund({n: 1}) + await tools.refund({n: 2})"), thread())
    workers = [asyncio.create_task(resume(one, APPROVE))]
    if second != "at the same instant":
        await refunds.entered.wait()
    again = None if second == "with no input" else Command(resume=APPROVE)
    workers.append(asyncio.create_task(other.ainvoke(again, thread())))

    [loser], [winner] = await asyncio.wait(workers, return_when=asyncio.FIRST_COMPLETED)
    assert isinstance(loser.exception(), BusyError)
    refunds.finish.set()
    assert list(pending(await winner)) == [2]
    # The loser's approval must not be left in the thread, where it would answer the second question.
    assert list(pending(await other.ainvoke(None, thread()))) == [2]
    assert refunds.made == [1]
    assert answer(await resume(other, APPROVE)) == "<result>30</result>"
    await assert_one_timeline(one)


async def test_a_worker_that_read_the_pause_but_comes_late_does_not_answer_the_turn_again():
    refunds, saver, late = Refunds(), InMemorySaver(), asyncio.Event()
    refunds.finish.set()
    one, other = refunds.agent(saver), refunds.agent(saver)
    await one.ainvoke(asking("await tools.refund({n: 1})"), thread())
    read = saver.aget_tuple

    async def read_and_stall(config):
        saver.aget_tuple, stored = read, await read(config)
        assert answer(await resume(one, APPROVE)) == "<result>10</result>"
        late.set()
        return stored

    saver.aget_tuple = read_and_stall
    with pytest.raises(BusyError):
        await resume(other, APPROVE)
    assert late.is_set() and refunds.made == [1]
    await assert_one_timeline(one)


async def test_naming_the_checkpoint_does_not_get_round_the_owner():
    refunds, saver = Refunds(), InMemorySaver()
    agent = refunds.agent(saver)
    await agent.ainvoke(asking("await tools.refund({n: 1})"), thread())
    paused = (await agent.aget_state(thread())).config
    first = asyncio.create_task(resume(agent, APPROVE))
    await refunds.entered.wait()
    with pytest.raises(BusyError):
        await agent.ainvoke(None, paused)
    refunds.finish.set()
    assert (answer(await first), refunds.made) == ("<result>10</result>", [1])
    assert answer((await agent.aget_state(thread())).values) == "<result>10</result>"


def test_two_workers_under_invoke(tmp_path):
    made, entered, finish = [], threading.Event(), threading.Event()

    @tool
    def refund(n: int) -> int:
        """Refunds an order."""
        made.append(n)
        entered.set()
        assert finish.wait(60)
        return 10 * n

    with contextlib.ExitStack() as stack:
        savers = [stack.enter_context(SqliteSaver.from_conn_string(str(tmp_path / "db"))) for _ in "ab"]
        one, other = (guarded_agent(saver, refund) for saver in savers)
        one.invoke(asking("await tools.refund({n: 1})"), thread())
        first = stack.enter_context(ThreadPoolExecutor(1)).submit(
            one.invoke, Command(resume=APPROVE), thread()
        )
        stack.callback(finish.set)
        assert entered.wait(60)
        with pytest.raises(BusyError):
            other.invoke(Command(resume=APPROVE), thread())
        finish.set()
        assert (answer(first.result()), made) == ("<result>10</result>", [1])


@contextlib.asynccontextmanager
async def pooled(address):
    async with AsyncConnectionPool(address, min_size=1, kwargs={"autocommit": True}, open=False) as pool:
        await (saver := AsyncPostgresSaver(pool)).setup()
        yield saver


@pytest.mark.parametrize(
    ("kind", "connect"),
    [("sqlite", open_checkpointer), ("postgres", open_checkpointer), ("postgres", pooled)],
)
async def test_a_tool_that_blocks_the_event_loop_keeps_its_lease(kind, connect, request):
    made, address = [], new_address(kind, request)

    async def second_worker():
        async with open_checkpointer(address) as saver:
            with pytest.raises(BusyError):
                await resume(guarded_agent(saver, refund), APPROVE)

    @tool
    async def refund(n: int) -> int:
        """Blocks its loop for as long as the second worker tries."""
        made.append(n)
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(asyncio.run, second_worker()).result()
        return 10 * n

    async with connect(address) as saver:
        agent = guarded_agent(saver, refund)
        await agent.ainvoke(asking("await tools.refund({n: 1})"), thread())
        assert (answer(await resume(agent, APPROVE)), made) == ("<result>10</result>", [1])


async def test_a_stalled_owner_is_taken_over_and_starts_no_further_call(savers, monkeypatch):
    keys, entered, wake = [], asyncio.Event(), asyncio.Event()
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "0.1")
    monkeypatch.setattr(ownership._Marks, "add_blocking", lambda *_: 1 / 0)

    @tool
    async def step(n: int) -> int:
        """Stalls the first time that it is called."""
        keys.append((n, current_call().idempotency_key))
        if not entered.is_set():
            entered.set()
            await wake.wait()
            return 100
        return n

    def agent(saver):
        middleware = [CodeInterpreterMiddleware(ptc=[step])]
        return create_agent(ScriptedModel(), middleware=middleware, checkpointer=saver)

    one, other = savers
    code = "let v = await tools.step({n: 1}) + await tools.step({n: 2}); v"
    stalled = asyncio.create_task(run(agent(one), code))
    await entered.wait()
    assert answer(await agent(other).ainvoke(None, thread())) == "<result>3</result>"
    wake.set()
    with pytest.raises(BusyError, match="has taken over"):
        await stalled
    assert [n for n, _ in keys] == [1, 1, 2]
    assert keys[0] == keys[1] != keys[2]
    assert await run(agent(one), "v") == "<result>3</result>"
    await assert_one_timeline(agent(one))


@pytest.mark.parametrize("asker", ["a script's sub-agent", "the model's sub-agent", "the model"])
async def test_one_approval_of_a_models_call_sent_twice_has_one_effect(asker):
    refunds, saver = Refunds(), InMemorySaver()
    first = {
        "a script's sub-agent": calling("eval", {"code": 'await task({description: "call refund 1"})'}),
        "the model's sub-agent": calling("task", {"description": "call refund 1", "subagent_type": GENERAL}),
        "the model": calling("refund", {"n": 1}),
    }[asker]
    one, other = (
        create_deep_agent(
            ScriptedModel(respond=lambda said, tools: first if said[-1].text == "go" else obey(said, tools)),
            [refunds.tool],
            middleware=[CodeInterpreterMiddleware()],
            interrupt_on={"refund": True},
            checkpointer=saver,
        )
        for _ in range(2)
    )
    await one.ainvoke(asking("go"), thread())
    winner = asyncio.create_task(resume(one, APPROVE))
    await refunds.entered.wait()
    with pytest.raises(BusyError):
        await resume(other, APPROVE)
    refunds.finish.set()
    assert "10" in answer(await winner) and refunds.made == [1]
    await assert_one_timeline(one)


async def test_a_stalled_owners_sub_agent_starts_no_further_call(monkeypatch):
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "0.1")
    saver, ran, thinking, wake = InMemorySaver(), [], asyncio.Event(), asyncio.Event()
    renew = ownership._Marks.add_blocking
    monkeypatch.setattr(
        ownership._Marks, "add_blocking", lambda *given: renew(*given) if wake.is_set() else 1 / 0
    )

    class Stalling(ScriptedModel):
        async def _agenerate(self, messages, *arguments, **options):
            if messages[-1].text == "call stamp 1":
                thinking.set()
                await wake.wait()
            return await super()._agenerate(messages, *arguments, **options)

    code = 'await task({description: "call stamp 1"})'
    stalled = asyncio.create_task(run(deep_agent(saver, ran, model=Stalling()), code))
    await thinking.wait()
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "3600")  # the second worker's renewals fail too
    assert answer(await deep_agent(saver, ran).ainvoke(None, thread())) == "<result>1</result>"
    wake.set()
    with pytest.raises(BusyError, match="has taken over"):
        await stalled
    assert ran == [("stamp", 1)]


async def test_a_lease_of_many_pages_is_found_again():
    checkpointer = ownership.Checkpointer(InMemorySaver(), "main")
    for last in ("first", "second", "third"):
        async with ownership.owned(checkpointer, "task") as lease:
            for _ in range(14):
                await lease.renew()
            lease.note = last
    async with ownership.owned(checkpointer, "task") as lease:
        assert lease.note == "third" and lease.previous.number >= 48


async def test_a_call_costs_its_two_writes_and_hardly_a_read(monkeypatch):
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "3600")

    class Counting(InMemorySaver):
        reads = stores = 0

        def get_tuple(self, config):
            self.reads += 1
            return super().get_tuple(config)

        def put_writes(self, *arguments):
            self.stores += 1
            return super().put_writes(*arguments)

    saver = Counting()
    await run(plain_agent(saver, []), "for (let n = 0; n < 200; n++) await tools.stamp({n})")
    assert saver.reads < 50 and saver.stores < 450


@pytest.mark.skipif(sys.platform != "linux", reason="Only there can a lock belong to a descriptor.")
@pytest.mark.parametrize("sync", [False, True])
async def test_a_tool_that_reads_an_sqlite_savers_files_costs_it_no_commit(sync, tmp_path):
    path = str(tmp_path / "checkpoints.db")
    count = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT count(*) FROM writes'))"

    @tool
    def back_up() -> int:
        """Reads every file. Then another process opens the database, counts its writes, and closes it."""
        for file in tmp_path.iterdir():
            file.read_bytes()
        return int(subprocess.check_output([sys.executable, "-c", count, path]).strip(b"(,)\n"))

    def agent(saver):
        middleware = [CodeInterpreterMiddleware(ptc=[back_up])]
        return create_agent(ScriptedModel(), middleware=middleware, checkpointer=saver)

    code = asking("await tools.backUp() < await tools.backUp()")
    if sync:
        with SqliteSaver.from_conn_string(path) as saver:
            output = agent(saver).invoke(code, thread(), durability="sync")
    else:
        async with open_checkpointer(path) as saver:
            output = await agent(saver).ainvoke(code, thread(), durability="sync")
    assert answer(output) == "<result>true</result>"


# Separate checkpointers that use one thread id


async def test_a_fork_does_not_wait_for_a_script_of_another_checkpointer():
    refunds, ours = Refunds(), InMemorySaver()
    theirs = refunds.agent(InMemorySaver())
    await theirs.ainvoke(asking("await tools.refund({n: 1})"), thread())
    working = asyncio.create_task(resume(theirs, APPROVE))
    await refunds.entered.wait()
    async with copies.hold(ours, "main", 0.01) as held:
        assert held == {}
    with pytest.raises(BusyError):
        async with copies.hold(theirs.checkpointer, "main", 0.01):
            pass
    refunds.finish.set()
    assert answer(await working) == "<result>10</result>"


async def test_a_copy_of_a_checkpointer_does_not_get_the_originals_heap():
    refunds, original, backup = Refunds(), InMemorySaver(), InMemorySaver()
    refunds.finish.set()
    one = refunds.agent(original)
    await one.ainvoke(asking("let v = await tools.refund({n: 1})"), thread())
    for part in ("storage", "writes", "blobs"):
        getattr(backup, part).update(copy.deepcopy(dict(getattr(original, part))))
    other = one.copy({"checkpointer": backup})  # so they share the middleware, and its cache
    await resume(one, APPROVE)
    await resume(other, {"type": "edit", "edited_action": {"name": "refund", "args": {"n": 2}}})
    assert [await run(each, "v") for each in (one, other)] == ["<result>10</result>", "<result>20</result>"]
