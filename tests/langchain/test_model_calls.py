"""Calls that a model makes itself, the agent's or a sub-agent's, keep the guarantees of a script's."""

import asyncio
import subprocess
import sys
import threading

import psycopg
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from forkpoint import BusyError, UsageError, current_call
from forkpoint.langchain import fork_agent
from tests.langchain.agents import APPROVE, REJECT
from tests.langchain.checkpointers import new_address
from tests.langchain.scripted import ScriptedModel, answer, asking, thread
from tests.langchain.workers import ROUTES, Worker, follow, pay, plan, shop, spawn

routes = pytest.mark.parametrize("route", ROUTES)
modes = pytest.mark.parametrize("mode", ["batched", "per_call"])
RETRY = {"type": "retry"}


class Payments(list):
    def __call__(self, n, key):
        self.append((n, key))

    @property
    def orders(self):
        return [n for n, _ in self]

    @property
    def distinct(self):
        return {key for _, key in self}


def question(output):
    [asked] = output["__interrupt__"]
    return asked


@routes
async def test_each_call_has_a_key_of_its_own(worker, route):
    agent = shop(worker.saver, paid := Payments())
    for name in ("one", "another"):
        output = await worker.send(agent, ROUTES[route]([pay(1), pay(1)], pay(2)), thread(name))
        assert "paid 1 paid 1 paid 2" in answer(output)
    assert len(paid) == len(paid.distinct) == 6


@pytest.mark.parametrize(
    ("durable_worker", "route"),
    [
        ("sqlite-invoke", "deep"),
        ("sqlite-ainvoke", "direct"),
        ("postgres-invoke", "direct"),
        ("postgres-ainvoke", "deep"),
    ],
    indirect=["durable_worker"],
)
async def test_after_a_kill_only_the_running_call_is_retried_and_under_its_key(durable_worker, route):
    keys = await durable_worker.die(ROUTES[route](pay(1), pay(2), pay(3)), paying=2)
    agent = shop(durable_worker.saver, paid := Payments())
    assert "paid 1 paid 2 paid 3" in answer(await durable_worker.send(agent, None))
    assert (paid.orders, paid[0][1]) == ([2, 3], keys[2])


@pytest.mark.parametrize(
    ("durable_worker", "route", "mode"),
    [
        ("sqlite-invoke", "script", "batched"),
        ("sqlite-ainvoke", "task", "per_call"),
        ("postgres-invoke", "task", "batched"),
        ("postgres-ainvoke", "script", "per_call"),
    ],
    indirect=["durable_worker"],
)
async def test_a_kill_while_an_approved_tool_runs_leaves_it_uncertain(durable_worker, route, mode):
    agent = shop(durable_worker.saver, paid := Payments(), guard=mode)
    approval = {question(await durable_worker.send(agent, ROUTES[route](pay(1)))).id: APPROVE}
    await durable_worker.die(Command(resume=approval), paying=1, guard=mode)
    asked = question(await durable_worker.answer(agent, approval))  # as a client does whose request failed
    assert (asked.value["type"], asked.value["name"], asked.value["args"]) == (
        "uncertain_call",
        "pay",
        {"n": 1},
    )
    with pytest.raises(UsageError, match="may have taken effect"):
        await durable_worker.answer(agent, APPROVE)
    assert "found" in answer(await durable_worker.answer(agent, {"type": "respond", "message": "found"}))
    assert paid == []


@pytest.mark.parametrize("route", ["direct", "script"])
async def test_a_retry_counts_once(route, request):
    async with Worker(new_address("sqlite", request), sync=False).connected() as worker:
        agent = shop(worker.saver, paid := Payments(), once=True)
        keys = await worker.die(ROUTES[route](pay(1)), paying=1, once=True)
        retry = {question(await worker.send(agent, None)).id: RETRY}
        assert await worker.die(Command(resume=retry), paying=1, once=True) == keys
        assert question(await worker.answer(agent, retry)).value["type"] == "uncertain_call"
        assert "paid 1" in answer(await worker.answer(agent, {"decisions": [RETRY]}))
    assert dict(paid) == keys


class Forgetful(InMemorySaver):
    """While `failing`, it stores no result of a graph's task. So does a process that dies just then."""

    failing = False

    def put_writes(self, config, writes, *rest):
        if self.failing and any(channel == "messages" for channel, _ in writes):
            raise ConnectionError("The checkpointer is down.")
        super().put_writes(config, writes, *rest)

    def put(self, config, *rest):
        if self.failing and not config["configurable"]["checkpoint_ns"].startswith("forkpoint"):
            raise ConnectionError("The checkpointer is down.")
        return super().put(config, *rest)


@pytest.mark.parametrize("route", ["task", "script", "deep"])
async def test_a_checkpointers_failure_is_raised_and_the_finished_call_is_kept(worker, route):
    saver, orders = Forgetful(), []

    def paid(n, key):
        orders.append(n)
        saver.failing = n == 1

    # This middleware would make a tool's error of any exception.
    agent = shop(saver, paid, middleware=[ToolRetryMiddleware(max_retries=0)])
    with pytest.raises(ConnectionError, match="is down"):
        await worker.send(agent, ROUTES[route](pay(1), pay(2)))
    saver.failing = False
    assert "paid 1 paid 2" in answer(await worker.send(agent, None))
    assert orders == [1, 2]


@pytest.mark.parametrize("sync", [True, False])
async def test_postgres_drops_a_pooled_connection_while_a_sub_agent_works(sync, request):
    address, paid, dropped = new_address("postgres", request), Payments(), []

    def respond(messages, tools):
        if "eval" not in tools and messages[-1].text == "paid 1" and not dropped:
            dropped.append(True)
            with psycopg.connect(address) as other:
                other.execute("SELECT pg_terminate_backend(%s, 5000)", [first.saver.conn.info.backend_pid])
        return follow(messages, tools)

    async with Worker(address, sync).connected() as first, Worker(address, sync).connected() as second:
        # Like a pool, it loses one connection, and the script's journal can still be written on another.
        for name in ("put", "put_writes", "get_tuple", "aput", "aput_writes", "aget_tuple"):
            lost, kept = getattr(first.saver, name), getattr(second.saver, name)

            def choose(config, *rest, lost=lost, kept=kept):
                is_sub_agents = "|call:" in config["configurable"].get("checkpoint_ns", "")
                return (lost if is_sub_agents else kept)(config, *rest)

            async def achoose(*arguments, choose=choose):
                return await choose(*arguments)

            setattr(first.saver, name, achoose if name[0] == "a" else choose)
        with pytest.raises(psycopg.OperationalError):
            await first.send(shop(first.saver, paid, respond=respond), ROUTES["script"](pay(1), pay(2)))
        assert answer(await second.send(shop(second.saver, paid), None)) == "<result>paid 1 paid 2</result>"
    assert paid.orders == [1, 2]


@pytest.mark.parametrize(
    ("route", "mode"), [("direct", "per_call"), ("task", "batched"), ("script", "batched")]
)
async def test_a_second_worker_with_the_same_approval_is_refused(any_worker, route, mode, monkeypatch):
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "2")
    orders, entered, release = [], threading.Event(), threading.Event()

    def paid(n, key):
        orders.append(n)
        entered.set()
        assert len(orders) > 1 or release.wait(60)

    agent = shop(any_worker.saver, paid, guard=mode)
    approval = {question(await any_worker.send(agent, ROUTES[route](pay(1)))).id: {"decisions": [APPROVE]}}
    first = asyncio.create_task(any_worker.answer(agent, approval))
    try:
        assert await asyncio.to_thread(entered.wait, 60)
        with pytest.raises(BusyError):
            await any_worker.answer(shop(any_worker.saver, paid, guard=mode), approval)
    finally:
        release.set()
    assert ("paid 1" in answer(await first), orders) == (True, [1])


@routes
@modes
async def test_either_form_of_answer_works_and_a_bad_one_spends_nothing(worker, route, mode):
    agent = shop(worker.saver, paid := Payments(), guard=mode)
    id = question(await worker.send(agent, ROUTES[route](pay(1), pay(2)))).id
    unknown_tool = {"type": "edit", "edited_action": {"name": "refund", "args": {"n": 1}}}
    for bad in ("yes", RETRY, {"decisions": [APPROVE, REJECT]}, {"decisions": [unknown_tool]}):
        with pytest.raises(ValueError):
            await worker.answer(agent, {id: bad})
    assert (question(await worker.send(agent, None)).id, paid) == (id, [])
    await worker.answer(agent, APPROVE)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"n": 5}}}
    assert "paid 5" in answer(await worker.answer(agent, {"decisions": [edit]}))
    assert paid.orders == [1, 5]


@routes
async def test_each_branch_and_each_replay_has_its_own_keys(worker, route):
    agent = shop(worker.saver, paid := Payments(), guard="per_call")
    await worker.send(agent, ROUTES[route](pay(1), pay(2)))
    await worker.answer(agent, APPROVE)
    for config in (*(await fork_agent(agent, thread(), ["a", "b"])).values(), thread()):
        assert "paid 1 paid 2" in answer(await worker.answer(agent, APPROVE, config))
    assert paid.orders == [1, 2, 2, 2]
    first_call = [state for state in await worker.history(agent) if state.next == ("tools",)][-1]
    await worker.send(agent, None, first_call.config)
    await worker.answer(agent, APPROVE)
    assert (paid.orders[4:], len(paid.distinct)) == ([1], 5)


@pytest.mark.parametrize("route", ["direct", "task"])
async def test_update_state_does_not_make_a_cut_off_call_a_new_one(worker, route):
    def paid(n, key):
        keys.append(key)
        if len(keys) == 1:
            raise ConnectionError("The bank hung up.")

    keys = []
    agent = shop(worker.saver, paid, once=True)
    with pytest.raises(ConnectionError):
        await worker.send(agent, ROUTES[route](pay(1)))
    await worker.call(agent, "update_state", thread(), {"files": {}})
    assert question(await worker.send(agent, None)).value["type"] == "uncertain_call"
    assert answer(await worker.answer(agent, RETRY)) == "paid 1"
    assert keys[0] == keys[1]


def graph_made_by_hand(model, tools):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile()


@pytest.mark.parametrize("kind", ["made by hand", "that stores nothing"])
async def test_any_kind_of_sub_agent_has_its_calls_recorded(kind):
    paid, running = Payments(), asyncio.Event()

    @tool("pay")
    async def hanging(n: int) -> str:
        """Hangs at its first attempt at order 2."""
        paid(n, current_call().idempotency_key)
        if n == 2 and not running.is_set():
            running.set()
            await asyncio.Event().wait()
        return f"paid {n}"

    hanging.metadata, model = {"once": True}, ScriptedModel(respond=follow)
    other = (
        graph_made_by_hand(model, [hanging])
        if kind == "made by hand"
        else create_agent(model, [hanging], checkpointer=False)
    )
    agent = shop(
        InMemorySaver(), None, subagents=[{"name": "other", "description": "Pays.", "runnable": other}]
    )
    working = asyncio.create_task(
        agent.ainvoke(asking(plan(spawn(plan([pay(1), pay(1)], pay(2)), "other"))), thread())
    )
    await running.wait()
    working.cancel()
    await asyncio.wait([working])
    assert question(await agent.ainvoke(None, thread())).value["type"] == "uncertain_call"
    assert (
        answer(await agent.ainvoke(Command(resume=RETRY), thread()))
        == "<result>paid 1 paid 1 paid 2</result>"
    )
    assert (paid.orders, len(paid.distinct)) == ([1, 1, 2, 2], 3)


async def test_a_plain_direct_call_writes_no_journal_and_no_lease(worker):
    await worker.send(shop(worker.saver, Payments()), plan(pay(1)))
    namespaces = {each.config["configurable"]["checkpoint_ns"] for each in worker.saver.list(thread())}
    assert namespaces - {"forkpoint-probe"} == {""}  # that is written once, to try the checkpointer out


async def test_an_agent_without_our_middleware_is_left_alone(worker):
    shop(None, None)

    @tool("pay")
    def keyed(n: int) -> str:
        """Wants a key."""
        return current_call().idempotency_key

    guard = HumanInTheLoopMiddleware({"pay": True})
    agent = create_agent(
        ScriptedModel(respond=follow), [keyed], middleware=[guard], checkpointer=worker.saver
    )
    await worker.send(agent, plan(pay(1)))
    with pytest.raises(UsageError, match="current_call"):
        await worker.answer(agent, {"decisions": [APPROVE]})
    assert list(worker.saver.storage["main"]) == [""]


@pytest.mark.skipif(sys.platform != "linux", reason="Only there can a lock belong to a descriptor.")
@pytest.mark.parametrize("durable_worker", ["sqlite-invoke", "sqlite-ainvoke"], indirect=True)
async def test_a_plain_call_that_reads_the_savers_files_costs_it_no_commit(durable_worker, tmp_path):
    count = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); print(*c.execute(sys.argv[2])); c.close()"

    def seen_elsewhere():
        command = [sys.executable, "-c", count, durable_worker.address, "SELECT count(*) FROM checkpoints"]
        return subprocess.check_output(command)

    agent = shop(durable_worker.saver, lambda *_: [each.read_bytes() for each in tmp_path.iterdir()])
    await durable_worker.send(agent, plan(pay(1)))
    before = seen_elsewhere()  # if it took itself to be alone, it has deleted the log
    await durable_worker.send(agent, "hello")
    assert seen_elsewhere() != before
