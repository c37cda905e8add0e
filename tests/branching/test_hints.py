"""Where a hint goes in a request, and when it is read."""

import asyncio
import itertools

import pytest
from langchain_core.messages import SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint import StoreError, UsageError
from forkpoint.langchain import HintMiddleware, explore, fork_agent, set_hint
from forkpoint.langchain.hints import notes
from tests.branching.rig import Rig, counting, hints, thread, until


def texts(messages):
    return [(message.type, message.content) for message in messages]


def tasks(messages):
    return [message for message in messages if message.text == "task" and message.type == "human"]


async def test_set_hint_steers_a_running_branch(checkpointer):
    rig = Rig(checkpointer, counting(4))
    await rig.start(steps=1)
    child = (await fork_agent(rig.agent, thread(), {"child": "first"}))["child"]
    rig.requests.clear()
    rig.gates = {2: asyncio.Event(), 3: asyncio.Event()}
    running = asyncio.create_task(rig.finish(child))
    for step, hint in ((2, "second"), (3, None)):
        await until(lambda step=step: rig.ran[step])
        await set_hint(Rig(checkpointer, None).agent, child, hint)
        rig.gates[step].set()

    assert await running == "r0 r1 r2 r3"
    assert [hints(request) for request in rig.requests] == [["first"], ["first"], ["second"], []]
    assert hints((await rig.values(child))["messages"]) == []


async def test_each_request_extends_the_one_before_so_that_a_cache_serves_it(checkpointer):
    rig = Rig(checkpointer, counting(4), system_prompt="Plan.")
    await rig.start(steps=2)
    await rig.finish((await fork_agent(rig.agent, thread(), {"child": "hint"}))["child"])
    sent = [texts(request) for request in rig.requests]
    assert len(sent) == 5 and sent[2][-1] == ("human", "hint")
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))


@pytest.mark.parametrize("turns", [0, 1])
async def test_a_hint_stays_in_place_after_a_deep_agents_message_that_has_no_id(turns):
    rig = Rig(InMemorySaver(), lambda messages: counting(2 * len(tasks(messages)))(messages), deep=True)
    for _ in range(turns):
        await rig.start()
    await set_hint(rig.agent, thread(), "hint")
    rig.requests.clear()
    await rig.start()
    sent = [texts(request) for request in rig.requests]
    assert len(sent) == 3 and sent[0][-2:] == [("human", "task"), ("human", "hint")]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))


async def test_messages_without_ids_are_told_apart():
    rig = Rig(InMemorySaver(), counting(0), deep=True)
    await rig.start()
    await rig.start()
    found = await explore(rig.agent, thread(), ["child"], input={"messages": "more"})
    assert len(tasks(found._forks._history)) == 2
    assert texts(found["child"].messages) == [("human", "more"), ("ai", "task more")]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Plan.", "hint\n\nPlan."),
        (None, "hint"),
        (SystemMessage([{"type": "text", "text": "Plan.", "cache_control": {}}]), "hint\n\nPlan."),
    ],
)
async def test_in_front_of_the_system_prompt(prompt, expected):
    middleware = [HintMiddleware(hint_placement="system")]
    rig = Rig(InMemorySaver(), counting(1), middleware=middleware, system_prompt=prompt)
    await set_hint(rig.agent, thread(), "hint")
    await rig.start()
    assert [(request[0].type, request[0].text) for request in rig.requests] == [("system", expected)] * 2
    assert hints(rig.requests[-1]) == []


@pytest.mark.parametrize("placement", ["history", "system"])
async def test_with_no_hint_the_request_is_unchanged(placement):
    sent = []
    for middleware in ([], [HintMiddleware(hint_placement=placement)]):
        rig = Rig(InMemorySaver(), counting(2), middleware=middleware, system_prompt="Plan.")
        await rig.start(steps=1)
        await rig.finish((await fork_agent(rig.agent, thread(), {"child": " "}))["child"])
        sent.append([texts(request) for request in rig.requests])
    assert sent[0] == sent[1]


async def test_two_middlewares_apply_a_hint_once():
    class Another(HintMiddleware):
        pass

    rig = Rig(InMemorySaver(), counting(1), middleware=[HintMiddleware(), Another()])
    await set_hint(rig.agent, thread(), "hint")
    await rig.start()
    assert [hints(request) for request in rig.requests] == [["hint"], ["hint"]]


async def test_hints_that_would_be_ignored_are_refused():
    rig = Rig(InMemorySaver(), counting(2), deep=True, middleware=[])
    await rig.start(steps=1)
    for attempt in (fork_agent(rig.agent, thread(), {"a": "hint"}), set_hint(rig.agent, thread(), "hint")):
        with pytest.raises(UsageError, match=r"middleware=\[HintMiddleware\(\)\]"):
            await attempt
    assert await rig.threads() == {"parent"}
    with pytest.raises(UsageError, match="hint_placement"):
        HintMiddleware(hint_placement="last")


async def test_a_hint_from_a_newer_release_is_named_and_can_be_replaced(monkeypatch):
    rig = Rig(InMemorySaver(), counting(1))
    with monkeypatch.context() as newer:
        newer.setattr(notes, "_FORMAT", 2)
        await set_hint(rig.agent, thread(), "hint")
    with pytest.raises(StoreError, match="newer forkpoint"):
        await rig.start()
    await set_hint(rig.agent, thread(), "again")
    assert await rig.finish(thread()) == "r0 again"
