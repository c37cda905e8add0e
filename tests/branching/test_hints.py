"""Where a hint goes in a request, and when it is read."""

import asyncio
import itertools
import uuid
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, SystemMessage, convert_to_openai_messages
from langgraph.checkpoint.memory import InMemorySaver
from mistral_common.protocol.instruct.converters import convert_openai_messages as convert_from_openai
from mistral_common.protocol.instruct.validator import MistralRequestValidator, ValidationMode

from forkpoint import StoreError, UsageError
from forkpoint.langchain import HintMiddleware, explore, fork_agent, set_hint
from forkpoint.langchain.hints import notes
from tests.branching.rig import Rig, counting, hints, thread, until

WITHDRAWAL = "Disregard my earlier hint."


def texts(messages):
    return [(message.type, message.content) for message in messages]


def tasks(messages):
    return [message for message in messages if message.text == "task" and message.type == "human"]


def assert_each_extends_the_one_before(requests):
    for earlier, later in itertools.pairwise(map(texts, requests)):
        assert later[: len(earlier)] == earlier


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

    await running
    assert_each_extends_the_one_before(rig.requests)
    changed = ["first", WITHDRAWAL, "second"]
    assert [hints(each) for each in rig.requests] == [["first"], ["first"], changed, [*changed, WITHDRAWAL]]
    assert hints((await rig.values(child))["messages"]) == []


async def test_each_request_extends_the_one_before_so_that_a_cache_serves_it(checkpointer):
    rig = Rig(checkpointer, counting(4), system_prompt="Plan.")
    await rig.start(steps=2)
    await rig.finish((await fork_agent(rig.agent, thread(), {"child": "hint"}))["child"])
    assert len(rig.requests) == 5 and texts(rig.requests[2])[-1] == ("human", "hint")
    assert_each_extends_the_one_before(rig.requests)


@pytest.mark.parametrize("placement", ["history", "turn", "system"])
async def test_changes_of_hint_extend_the_request_in_every_placement(placement):
    class WithOwnState(HintMiddleware):
        class state_schema(TypedDict):
            colour: str

    rig = Rig(InMemorySaver(), counting(5), middleware=[WithOwnState(hint_placement=placement)])
    for step, hint in enumerate(["a", "a", "b", None, "c"]):
        await set_hint(rig.agent, thread(), hint)
        await rig.agent.ainvoke(None if step else {"messages": "task"}, thread(), interrupt_after=["tools"])
    assert_each_extends_the_one_before(rig.requests)
    assert hints(rig.requests[-1])[-4:] == [WITHDRAWAL, "b", WITHDRAWAL, "c"]


@pytest.mark.parametrize("thinks", [False, True])
async def test_an_adopted_hint_stays_behind_unless_signed_thinking_is_bound_to_it(thinks):
    def rule(messages):
        thinking = [{"type": "thinking", "thinking": "hm", "signature": "s"}] * thinks
        return AIMessage([*thinking, {"type": "text", "text": "done"}])

    rig = Rig(InMemorySaver(), rule)
    await rig.start()
    found = await explore(rig.agent, thread(), {"child": "hint"}, input={"messages": "more"})
    await found.adopt("child")
    await rig.finish(thread(), {"messages": "next"})
    await rig.finish(thread(), {"messages": "last"})
    assert hints(rig.requests[2]) == (["more", "hint", "next", WITHDRAWAL] if thinks else ["more", "next"])
    assert_each_extends_the_one_before(rig.requests[0 if thinks else 2 :])


@pytest.mark.parametrize(
    ("model", "placement"),
    [
        ("mistral-large-latest", "history"),
        ("mistralai/Devstral-Small", "history"),
        ("us.meta.llama4-maverick-17b-instruct-v1:0", "history"),
        ("our-own-deployment", "turn"),
    ],
)
async def test_a_strict_provider_accepts_a_hint_after_a_tools_result(model, placement):
    middleware = [HintMiddleware(hint_placement=placement)]
    rig = Rig(InMemorySaver(), counting(3), middleware=middleware, model={"model_name": model})
    await rig.start(steps=1)
    await rig.finish((await fork_agent(rig.agent, thread(), {"child": "hint"}))["child"])
    assert hints(rig.requests[-1]) == ["hint"]
    assert_each_extends_the_one_before(rig.requests)
    for request in rig.requests:
        sent = convert_from_openai(convert_to_openai_messages(request))
        MistralRequestValidator(ValidationMode.test).validate_messages(sent, continue_final_message=False)
        # Bedrock's rule for Llama: a turn has tool results or text, never both.
        assert ("tool", "human") not in itertools.pairwise(message.type for message in request)


async def test_a_hint_stays_where_the_first_release_had_put_it():
    rig = Rig(InMemorySaver(), counting(3))
    await rig.start(steps=2)
    await set_hint(rig.agent, thread(), "hint")
    saver, first_reply = rig.agent.checkpointer, (await rig.values(thread()))["messages"][1]
    note = saver.get_tuple(notes.place("parent")).config
    saver.put_writes(note, [("anchor", first_reply.id)], str(uuid.uuid5(uuid.NAMESPACE_OID, "")))
    await rig.finish(thread())
    assert [texts(request)[3] for request in rig.requests[2:]] == [("human", "hint")] * 2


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
