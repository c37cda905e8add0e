"""Two workers that resume a thread outside its tool calls do not split it, so no call is made twice."""

import asyncio
import threading

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import BusyError
from forkpoint.langchain.journal import succession
from tests.langchain.agents import APPROVE, REJECT
from tests.langchain.scripted import answer, asking, thread
from tests.langchain.workers import follow, pay, plan, script, shop


class Meeting:
    """Once armed, the next two callers wait for each other. Under `ainvoke` they must be on threads."""

    def __init__(self):
        self.barrier, self.places = threading.Barrier(2), []

    def arm(self):
        self.places = [1, 2]

    def __call__(self):
        if self.places and self.places.pop():
            self.barrier.wait(60)


async def both(worker, agent, *answers):
    """Each worker has read the pause before either goes on. Returns the output of the one that won."""
    name = "get_tuple" if worker.sync else "aget_tuple"
    read, meet = getattr(worker.saver, name), Meeting()

    def get_tuple(config):
        stored = read(config)
        meet()
        return stored

    async def aget_tuple(config):
        stored = await read(config)
        await asyncio.to_thread(meet)
        return stored

    meet.arm()
    setattr(worker.saver, name, get_tuple if worker.sync else aget_tuple)
    return await one_winner(worker, *(worker.answer(agent, each) for each in answers), agent=agent)


async def one_winner(worker, *invocations, agent):
    outcomes = await asyncio.gather(*invocations, return_exceptions=True)
    [output] = [each for each in outcomes if not isinstance(each, BusyError)]
    history = await worker.history(agent)
    parents = [state.parent_config["configurable"]["checkpoint_id"] for state in history[:-1]]
    assert len(set(parents)) == len(parents)
    assert [each.text for each in history[0].values["messages"]] == [each.text for each in output["messages"]]
    return answer(output)


async def test_one_approval_of_a_batch_sent_twice_at_once_has_one_effect(any_worker):
    orders = []
    agent = shop(any_worker.saver, lambda n, key: orders.append(n), guard="batched")
    await any_worker.send(agent, plan(pay(1)))
    assert (await both(any_worker, agent, APPROVE, APPROVE), orders) == ("paid 1", [1])


async def test_so_has_that_of_a_guarded_script(worker):
    orders, guard = [], HumanInTheLoopMiddleware({"eval": True})
    agent = shop(worker.saver, lambda n, key: orders.append(n), middleware=[guard])
    await worker.send(agent, plan(script("await tools.pay({n: 1})")))
    assert (await both(worker, agent, APPROVE, APPROVE), orders) == ("<result>paid 1</result>", [1])


@pytest.mark.parametrize("answers", [(APPROVE, REJECT), (REJECT, APPROVE)])
async def test_of_two_different_answers_the_thread_has_the_one_that_counted(worker, answers):
    orders = []
    agent = shop(worker.saver, lambda n, key: orders.append(n), guard="batched")
    await worker.send(agent, plan(pay(1)))
    reply = await both(worker, agent, *answers)
    assert orders == ([] if "rejected" in reply else [1])


async def test_a_second_click_while_the_model_thinks_does_not_repeat_its_next_calls(worker):
    orders, thinking, meet = [], threading.Event(), Meeting()

    def respond(messages, tools):
        if messages[-1].text == "paid 1":
            thinking.set()
            meet()
        return follow(messages, tools)

    async def late():
        assert await asyncio.to_thread(thinking.wait, 60)
        while (await worker.history(agent))[0].next != ("model",):
            await asyncio.sleep(0.01)
        return await asyncio.to_thread(agent.invoke, Command(resume=APPROVE), thread())

    guard = HumanInTheLoopMiddleware({"pay": {"allowed_decisions": ["approve"], "when": is_first}})
    agent = shop(worker.saver, lambda n, key: orders.append(n), middleware=[guard], respond=respond)
    await worker.send(agent, plan(pay(1), script("await tools.pay({n: 2})")))
    meet.arm()
    first = asyncio.to_thread(agent.invoke, Command(resume=APPROVE), thread())
    assert "paid 2" in await one_winner(worker, first, late(), agent=agent)
    assert orders == [1, 2]


def is_first(request):
    return request.tool_call["args"]["n"] == 1


async def test_a_worker_that_stalls_after_its_claim_is_taken_over_and_makes_no_call(monkeypatch):
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "0.05")
    orders, saver, stalled, wake = [], InMemorySaver(), asyncio.Event(), asyncio.Event()
    agent = shop(saver, lambda n, key: orders.append(n), guard="batched")
    await agent.ainvoke(asking(plan(pay(1))), thread())
    put = saver.aput

    async def stall(config, *rest):
        if not config["configurable"]["checkpoint_ns"]:
            saver.aput = put
            stalled.set()
            await wake.wait()
        return await put(config, *rest)

    saver.aput = stall
    first = asyncio.create_task(agent.ainvoke(Command(resume=APPROVE), thread()))
    await stalled.wait()
    assert answer(await agent.ainvoke(None, thread())) == "paid 1"
    wake.set()
    with pytest.raises(BusyError):
        await first
    assert (answer((await agent.aget_state(thread())).values), orders) == ("paid 1", [1])


async def test_going_back_to_the_question_is_no_race_and_a_new_turn_claims_nothing(worker):
    orders = []
    agent = shop(worker.saver, lambda n, key: orders.append(n), guard="batched")
    await worker.send(agent, plan(pay(1)))
    assert not any(each.startswith(succession.NAMESPACE) for each in worker.saver.storage["main"])
    asked = (await worker.history(agent))[0].config
    assert answer(await worker.answer(agent, APPROVE)) == "paid 1"
    assert "paid 1" in answer(await worker.answer(agent, APPROVE, asked))
    assert orders == [1, 1]
