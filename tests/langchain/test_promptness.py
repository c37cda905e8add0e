"""What must not wait for a script to end: Ctrl-C, and word of a call that needs a person."""

import asyncio
import os
import signal
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config

from forkpoint.langchain.internals import GraphTask
from tests.langchain.agents import APPROVE
from tests.langchain.scripted import answer, asking, thread
from tests.langchain.workers import ROUTES, pay, plan, script, shop

LOOP = script("for (let n = 1; n <= 60; n++) await tools.pay({n}); 'all'")


@pytest.mark.parametrize("how", ["invoke", "stream"])
@pytest.mark.parametrize(
    ("task", "count"),
    [
        (plan(LOOP), 60),
        (plan([LOOP, ("ls", {"path": "/"})]), 60),
        (ROUTES["task"](*map(pay, range(1, 7))), 6),
        (ROUTES["deep"](*map(pay, range(1, 7))), 6),
    ],
    ids=["script", "script beside a call", "sub-agent", "script's sub-agent's sub-agent"],
)
def test_after_ctrl_c_no_call_starts_and_the_running_one_is_kept(task, count, how):
    orders = []

    def paid(n, key):
        orders.append(n)
        if n == 3:
            noticed = threading.Event()
            for each in GraphTask(get_config(), sync=True).abandonments:
                each.add_done_callback(lambda _: noticed.set())
            os.kill(os.getpid(), signal.SIGINT)
            assert noticed.wait(60)

    agent = shop(InMemorySaver(), paid, once=True)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.invoke(asking(task), thread()) if how == "invoke" else list(
                agent.stream(asking(task), thread(), stream_mode="messages")
            )
    finally:
        signal.signal(signal.SIGINT, before)
    assert orders == [1, 2, 3]
    answer(agent.invoke(None, thread()))
    assert orders == list(range(1, count + 1))


@pytest.mark.parametrize(
    "gated", ["tools.pay({n: 1})", f"task({{description: {plan(pay(1))!r}}})"], ids=["script", "sub-agent"]
)
async def test_a_waiting_call_is_announced_while_a_sub_agent_works(worker, gated):
    heard, events = threading.Event(), []

    def note(event):
        if event["type"] == "interrupt":
            events.append(event)
            heard.set()

    async def slow(state):
        assert await asyncio.to_thread(heard.wait, 60)
        return {"messages": [AIMessage("slow")]}

    runnable = RunnableLambda(lambda state: asyncio.run(slow(state)), slow)
    subagents = [{"name": "slow", "description": "Ends only once the question is out.", "runnable": runnable}]
    agent = shop(worker.saver, lambda *_: None, guard="batched", subagents=subagents)
    input = asking(
        plan(script(f"await Promise.all([{gated}, task({{description: 'x', subagentType: 'slow'}})])"))
    )
    if worker.sync:
        await asyncio.to_thread(
            lambda: [note(each) for each in agent.stream(input, thread(), stream_mode="custom")]
        )
    else:
        async for each in agent.astream(input, thread(), stream_mode="custom"):
            note(each)
    [event], [asked] = events, (await worker.call(agent, "get_state", thread())).interrupts
    assert (event["id"], event["value"], event["eval_id"]) == (asked.id, asked.value, "call-0-0")
    assert answer(await worker.answer(agent, {event["id"]: APPROVE})) == '<result>["paid 1", "slow"]</result>'
