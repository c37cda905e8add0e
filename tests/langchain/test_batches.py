"""Reads are stored in batches, and nothing that lasts depends on one that was not stored."""

import asyncio
import copy
import itertools

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint import BusyError, current_call, tool
from forkpoint.driver import batching
from forkpoint.langchain import CodeInterpreterMiddleware, calls_of, fork_agent
from forkpoint.langchain.journal import ownership, packs
from forkpoint.langchain.journal.records import CHANNEL, PACK, page_id, row_id
from tests.langchain import stored_rows
from tests.langchain.agents import APPROVE, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, run, thread
from tests.langchain.test_crash_points import Recording

READS = "let sum = 0; for (let n = 0; n < 40; n++) sum += await tools.look({n}); sum"


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    monkeypatch.setattr(batching, "_LONGEST_MS", 10**9)


def agent_on(saver, events, see=lambda n: n):
    @tool(read_only=True)
    async def look(n: int) -> int:
        """A read."""
        events.append(("look", n, current_call().idempotency_key))
        return await seen if asyncio.iscoroutine(seen := see(n)) else seen

    @tool
    async def pay(n: int) -> int:
        """An effect."""
        events.append(("pay", n, current_call().idempotency_key))
        return n

    @tool(read_only=True, approval=True)
    async def peek(n: int) -> int:
        """A read that needs approval."""
        events.append(("peek", n, current_call().idempotency_key))
        return n

    middleware = [CodeInterpreterMiddleware(ptc=[look, pay, peek])]
    return create_agent(ScriptedModel(), middleware=middleware, checkpointer=saver)


def saver_with(events):
    saver = InMemorySaver()
    for method, *arguments in events:
        if method.startswith("put"):
            getattr(saver, method)(*copy.deepcopy(arguments))
    return saver


async def test_reads_share_writes_and_are_all_in_the_record():
    saver, events = InMemorySaver(), []
    agent = agent_on(saver, events)
    assert await run(agent, READS) == "<result>780</result>"
    assert len(stored_rows.rows(saver)) == 3  # the opening, the script, and all the rest
    assert [call.idempotency_key for call in await calls_of(agent, thread())] == [key for *_, key in events]
    assert await run(agent_on(saver, events), "sum") == "<result>780</result>"
    assert len(events) == 40


async def test_after_a_crash_at_any_moment_each_effect_goes_with_the_read_that_was_stored():
    """Each read gives another value, so a repeated one would change the calls that follow it."""
    script = """const paid = [];
    for (let round = 0; round < 3; round++) {
      const seen = await tools.look({n: 0});
      if (seen % 2) await tools.look({n: seen});
      paid.push(await tools.pay({n: seen}));
    }
    paid.join()"""
    whole, odd = [], itertools.count(1, 2)
    await run(agent_on(Recording(whole), whole, lambda n: next(odd)), script)
    first = next(index for index, event in enumerate(whole) if event[0] == "look")
    for cut in range(first, len(whole)):
        events, even = whole[:cut], itertools.count(100, 2)
        agent = agent_on(saver_with(events), events, lambda n, even=even: next(even))
        reply = answer(await agent.ainvoke(None, thread()))
        calls = dict.fromkeys(event for event in events if event[0] in ("look", "pay"))
        paid = [str(n) for name, n, _ in calls if name == "pay"]
        assert reply == f"<result>{','.join(paid)}</result>", cut
        assert len({key for *_, key in calls}) == len(calls), cut


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_batch_whose_write_fails_pays_for_the_read_that_is_on_record(is_stored, monkeypatch):
    class Flaky(InMemorySaver):
        countdown = -1

        def put_writes(self, config, *rest):
            self.countdown -= config["configurable"]["checkpoint_ns"].startswith("forkpoint:")
            fails, self.countdown = self.countdown == 0, self.countdown or -1
            if is_stored or not fails:
                super().put_writes(config, *rest)
            if fails:
                raise ConnectionError("The server closed the connection.")

    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "3600")
    saver, events, values = Flaky(), [], itertools.count()
    agent = agent_on(saver, events, lambda n: next(values))
    script = "const paid = await tools.pay({n: await tools.look({n: 0})}); await tools.look({n: 1}); paid"
    for failing in (3, 4, 5):  # the effect's start, its result, and the end
        saver.countdown, config, events[:] = failing, thread(str(failing)), []
        with pytest.raises(ConnectionError):
            await agent.ainvoke(asking(script), config)
        reply = answer(await agent.ainvoke(None, config))
        [(_, paid, _)] = {event for event in events if event[0] == "pay"}
        assert reply == f"<result>{paid}</result>"
        assert [call.result for call in await calls_of(agent, config)][:2] == [paid, paid]


async def test_a_stalled_owners_reads_lead_to_no_effect_and_stay_off_the_record(monkeypatch):
    async def stall(n):
        if n == 2:
            stalled.set()
            await wake.wait()
        return 100

    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "0.1")
    monkeypatch.setattr(ownership._Marks, "add_blocking", lambda *_: 1 / 0)
    monkeypatch.setattr(batching, "PATIENCE", 3600)
    saver, events, stalled, wake = InMemorySaver(), [], asyncio.Event(), asyncio.Event()
    script = "await tools.pay({n: await tools.look({n: 1}) + await tools.look({n: 2})})"
    first = asyncio.create_task(run(agent_on(saver, events, stall), script))
    await stalled.wait()
    assert answer(await (other := agent_on(saver, events)).ainvoke(None, thread())) == "<result>3</result>"
    wake.set()
    with pytest.raises(BusyError, match="has taken over"):
        await first
    assert [n for name, n, _ in events if name == "pay"] == [3]
    assert [call.result for call in await calls_of(other, thread())] == [1, 2, 3]


async def test_reads_are_stored_before_a_pause_and_an_approved_one_is_stored_like_an_effect():
    whole = []
    agent = agent_on(Recording(whole), whole)
    output = await agent.ainvoke(asking("await tools.peek({n: await tools.look({n: 1})})"), thread())
    assert output["__interrupt__"]
    stored, events = saver_with(whole), []
    assert answer(await resume(agent_on(stored, events), APPROVE)) == "<result>1</result>"
    assert [name for name, *_ in events] == ["peek"]

    await resume(agent, APPROVE)
    running = next(index for index, event in enumerate(whole) if event[0] == "peek")
    calls = await calls_of(agent_on(saver_with(whole[:running]), []), thread())
    assert [call.attempts for call in calls] == [1, 1]


async def test_reads_are_stored_while_the_script_waits_and_when_it_is_cancelled(monkeypatch):
    async def see(n):
        if n == 30:
            reached.set()
            await asyncio.Event().wait()
        return n

    for patience in (0.001, 3600):
        monkeypatch.setattr(batching, "PATIENCE", patience)
        saver, events, reached = InMemorySaver(), [], asyncio.Event()
        turn = asyncio.create_task(agent_on(saver, [], see).ainvoke(asking(READS), thread()))
        await reached.wait()
        while patience < 1 and len(await calls_of(agent_on(saver, []), thread())) < 31:
            await asyncio.sleep(0.005)
        turn.cancel()
        await asyncio.wait([turn])
        assert answer(await agent_on(saver, events).ainvoke(None, thread())) == "<result>780</result>"
        assert [n for _, n, _ in events] == [*range(30, 40)]


async def test_a_fork_among_reads_repeats_none():
    async def see(n):
        if n == 5:
            reached.set()
        if n > 5 and not forking.done():
            return await asyncio.sleep(0.002, n)
        return n

    async def fork():
        await reached.wait()
        return await fork_agent(agent, thread(), ["branch"])

    saver, events, later, reached = InMemorySaver(), [], [], asyncio.Event()
    agent, forking = agent_on(saver, events, see), asyncio.create_task(fork())
    assert await run(agent, READS) == "<result>780</result>"
    branch = (await forking)["branch"]
    assert answer(await agent_on(saver, later).ainvoke(None, branch)) == "<result>780</result>"
    assert min((n for _, n, _ in later), default=40) > 5


async def test_a_branch_outlives_its_parent_and_notices_a_damaged_pack():
    saver = InMemorySaver()
    await run(agent := agent_on(saver, []), READS)
    whole, damaged = (await fork_agent(agent, thread(), ["whole", "damaged"])).values()
    await saver.adelete_thread("main")
    assert await run(agent_on(saver, []), "sum", config=whole) == "<result>780</result>"
    for (name, namespace, _), writes in saver.writes.items():
        if (name, namespace) == (damaged["configurable"]["thread_id"], PACK):
            slot, (id, channel, (kind, frame), path) = next(iter(writes.items()))
            writes[slot] = id, channel, (kind, frame[:-9] + bytes(9)), path
    assert "StoreError" in await run(agent_on(saver, []), "sum", config=damaged)


async def test_a_branch_whose_pack_is_plain_as_in_the_first_release_opens_and_forks():
    saver = InMemorySaver()
    await run(agent := agent_on(saver, []), READS)
    [branch] = (await fork_agent(agent, thread(), ["branch"])).values()
    await saver.adelete_thread("main")
    name = branch["configurable"]["thread_id"]
    pack = await saver.aget_tuple({"configurable": {"thread_id": name, "checkpoint_ns": PACK}})
    del saver.writes[name, PACK, page_id(1)]
    await saver.aput_writes(
        pack.config, [(CHANNEL, [*each]) for each in packs.unpack(pack).items()], row_id(0)
    )
    [twig] = (await fork_agent(agent, branch, ["twig"])).values()
    for config in (branch, twig):
        assert await run(agent_on(saver, []), "sum", config=config) == "<result>780</result>"
