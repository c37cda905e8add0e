"""Forking a parent that is running."""

import asyncio
import copy
import random
import threading
import time
from collections import Counter

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config

from forkpoint import BusyError
from forkpoint.langchain import CodeInterpreterMiddleware, HintMiddleware, fork_agent
from tests.branching.rig import Rig, RuleModel, answer, call, calls, counting, results, thread, until

CALLS = 14
PLAN = [
    [("work", {"n": 0})],
    [("eval", {"code": "let seen = []; for (const n of [1, 2, 3]) seen.push(await tools.work({n})); 0"})],
    [("work", {"n": 4}), ("work", {"n": 5})],
    [
        ("eval", {"code": "seen.push(...await Promise.all([6, 7, 8].map(n => tools.work({n})))); 0"}),
        ("work", {"n": 9}),
        ("eval", {"code": "seen.push(await tools.work({n: 10}), await tools.work({n: 11})); 0"}),
    ],
    [("work", {"n": 12})],
    [("eval", {"code": "[...seen, await tools.work({n: 13})].join(' ')"})],
]


def planned(messages):
    step = sum(message.type == "ai" for message in messages)
    return calls(*PLAN[step]) if step < len(PLAN) else " ".join(results(messages))


def workers(checkpointer, chance):
    """An agent whose tool says which thread ran it, and the calls that each thread has begun."""
    begun = {}

    def work(n: int) -> str:
        """Works for a moment."""
        name = get_config()["configurable"]["thread_id"]
        begun.setdefault(name, Counter())[n] += 1
        time.sleep(chance.random() / 200 if "." not in name else 0)
        return f"{n}:{name}"

    middleware = [CodeInterpreterMiddleware(ptc=["work"])]
    model = RuleModel(rule=planned, requests=[])
    return create_agent(model, [work], middleware=middleware, checkpointer=checkpointer), begun


def authors(state):
    words = answer(state).replace("<result>", "").replace("</result>", "").split()
    return {int(n): name for n, _, name in (word.partition(":") for word in words) if name}


async def fork_at_random(checkpointer, seed, times, start):
    chance = random.Random(seed)
    agent, begun = workers(checkpointer, chance)
    inherited_counts = set()
    for number in range(times):
        name = f"parent{number}"
        parent = asyncio.ensure_future(start(agent, thread(name)))
        moment = chance.randint(1, CALLS)
        await until(lambda: len(begun.get(name, ())) >= moment or parent.done())  # noqa: B023
        await asyncio.sleep(chance.random() / 100)
        before = set(begun[name])
        child = (await fork_agent(agent, thread(name), {"child": "a hint"}))["child"]
        after = set(begun[name])
        made, own = authors(await agent.ainvoke(None, child)), child["configurable"]["thread_id"]

        inherited = {n for n, author in made.items() if author == name}
        assert made.keys() == set(range(CALLS)) and before <= inherited <= after
        assert begun.get(own, {}) == {n: 1 for n in made if n not in inherited}
        assert authors(await parent) == dict.fromkeys(range(CALLS), name)
        assert set(begun[name].values()) == {1}
        inherited_counts.add(len(inherited))
    assert len(inherited_counts) > 1


async def test_fifty_forks_at_random_moments(checkpointer, request):
    times = {"memory": 26, "sqlite": 12, "postgres": 12}[request.node.callspec.id]
    await fork_at_random(
        checkpointer, 5, times, lambda agent, config: agent.ainvoke({"messages": "go"}, config)
    )


async def test_a_parent_under_invoke_in_another_thread():
    def start(agent, config):
        return asyncio.to_thread(agent.invoke, {"messages": "go"}, config)

    await fork_at_random(InMemorySaver(), 6, 8, start)


@pytest.mark.parametrize("second_hint_middleware", [False, True])
async def test_a_script_that_waits_for_one_that_the_fork_holds_back_is_not_waited_for(second_hint_middleware):
    """Under `invoke` a step's calls start in any order. Here the fork comes before the first."""
    second_waits, forking = threading.Event(), threading.Event()

    class SecondFirst(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            if request.tool_call["id"] == "call-0":
                forking.wait()
            return handler(request)

    class Scripts(CodeInterpreterMiddleware):
        def _serve(self, request, handler):
            second_waits.set()
            return super()._serve(request, handler)

    def rule(messages):
        return " ".join(results(messages)) or calls(
            ("eval", {"code": "let n = 1"}), ("eval", {"code": "++n"})
        )

    middleware = [SecondFirst(), *[HintMiddleware()] * second_hint_middleware, Scripts()]
    rig = Rig(InMemorySaver(), rule, middleware=middleware)
    parent = asyncio.create_task(asyncio.to_thread(rig.agent.invoke, {"messages": "task"}, thread()))
    try:
        await until(second_waits.is_set)
        child = (await fork_agent(rig.agent, thread(), ["child"], timeout=5))["child"]
    finally:
        forking.set()
    assert answer(await parent) == answer(await asyncio.to_thread(rig.agent.invoke, None, child))
    assert answer(await parent).endswith("<result>2</result>")


async def test_a_thread_of_the_same_id_in_another_checkpointer_is_neither_waited_for_nor_held():
    ours, theirs = Rig(InMemorySaver(), counting(2)), Rig(InMemorySaver(), counting(2))
    await ours.start(steps=1)
    theirs.gates[0] = asyncio.Event()
    other = asyncio.create_task(theirs.start())
    await until(lambda: theirs.ran[0])
    forks = await fork_agent(ours.agent, thread(), ["child"], timeout=0.1)
    await forks.adopt("child")

    ours.gates[1] = asyncio.Event()
    parent = asyncio.create_task(ours.finish(thread()))
    await until(lambda: ours.ran[1])
    forking = asyncio.create_task(fork_agent(ours.agent, thread(), ["late"]))
    theirs.gates[0].set()
    assert answer(await other) == "r0 r1" and not forking.done()
    ours.gates[1].set()
    await asyncio.gather(parent, forking)


async def test_a_parent_that_runs_through_another_connection_is_waited_for():
    saver = InMemorySaver()
    rig, forker = Rig(saver, counting(1)), Rig(copy.copy(saver), counting(1))
    rig.gates[0] = asyncio.Event()
    parent = asyncio.create_task(rig.agent.ainvoke({"messages": "task"}, thread(), durability="sync"))
    await until(lambda: rig.ran[0])
    with pytest.raises(BusyError, match="still running"):
        await fork_agent(forker.agent, thread(), ["child"], timeout=0.01)
    rig.gates[0].set()
    await parent


@pytest.mark.parametrize("in_script", [False, True])
async def test_a_running_call_is_waited_for_up_to_a_timeout_and_the_next_is_held(in_script):
    def rule(messages):
        code = "[await tools.step({n: 0}), await tools.step({n: 1})].join(' ')"
        return "".join(results(messages)) or call("eval", code=code)

    middleware = [CodeInterpreterMiddleware(ptc=["step"])] if in_script else None
    rig = Rig(InMemorySaver(), rule if in_script else counting(2), middleware=middleware)
    rig.gates = {0: asyncio.Event(), 1: asyncio.Event()}
    parent = asyncio.create_task(rig.start())
    await until(lambda: rig.ran[0])
    with pytest.raises(BusyError, match=r"still running after .* \(step\)"):
        await fork_agent(rig.agent, thread(), ["late"], timeout=0.01)
    assert await rig.threads() == {"parent"}

    forking = asyncio.create_task(fork_agent(rig.agent, thread(), ["child"]))
    await asyncio.sleep(0.02)
    rig.gates[0].set()
    child = (await forking)["child"]  # though the parent's next call would never end
    rig.gates[1].set()
    assert "r0 r1" in await rig.finish(child) and "r0 r1" in answer(await parent)
    assert rig.ran == {0: 1, 1: 2}


async def test_a_parent_that_stores_nothing_until_it_ends_is_refused():
    rig = Rig(InMemorySaver(), counting(1))
    rig.gates[0] = asyncio.Event()
    parent = asyncio.create_task(rig.agent.ainvoke({"messages": "task"}, thread(), durability="exit"))
    await until(lambda: rig.ran[0])
    with pytest.raises(BusyError, match='durability="exit"'):
        await fork_agent(rig.agent, thread(), ["child"])
    rig.gates[0].set()
    assert answer(await parent) == "r0"
