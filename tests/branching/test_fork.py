"""What a branch inherits, on each checkpointer."""

import asyncio
import sqlite3
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from langchain.agents.middleware import TodoListMiddleware
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from forkpoint import NotFoundError, UsageError
from forkpoint.langchain import HintMiddleware, explore, fork_agent
from tests.branching.rig import Rig, RuleModel, call, calls, counting, hints, outline, results, thread

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})
REJECT = Command(resume={"decisions": [{"type": "reject"}]})


@pytest.mark.parametrize("deep", [False, True], ids=["react", "deep"])
async def test_children_start_from_the_parents_messages_and_repeat_nothing(checkpointer, deep):
    rig = Rig(checkpointer, counting(4), deep=deep)
    shared = (await rig.start(steps=3))["messages"]
    before = [state async for state in rig.agent.aget_state_history(thread())]

    forks = await fork_agent(rig.agent, thread(), {"a": "hint a", "b": "hint b", "plain": None})

    assert list(forks) == ["a", "b", "plain"] and forks.pause_ms >= 0
    for name, expected in {"a": ["hint a"], "b": ["hint b"], "plain": []}.items():
        rig.requests.clear()
        assert await rig.finish(forks[name]) == " ".join(["r0 r1 r2 r3", *expected])
        first, _ = ([each for each in request if each.type != "system"] for request in rig.requests)
        assert outline(first[: len(shared)]) == outline(shared)
        assert [message.text for message in first[len(shared) :]] == expected
    assert [state async for state in rig.agent.aget_state_history(thread())] == before
    assert await rig.finish(thread()) == "r0 r1 r2 r3"
    assert rig.ran == {0: 1, 1: 1, 2: 1, 3: 4}


async def test_files_and_todos_are_inherited_and_then_kept_apart(checkpointer):
    todos = [{"content": "pack", "status": "pending"}]

    def rule(messages):
        hint = "".join(hints(messages))
        script = [
            call("write_file", file_path="/plan.txt", content="draft"),
            call("write_todos", todos=todos),
            call("edit_file", file_path="/plan.txt", old_string="draft", new_string=f"draft {hint}"),
            call("read_file", file_path="/plan.txt"),
        ]
        done = results(messages)
        return script[len(done)] if len(done) < len(script) else done[-1]

    rig = Rig(checkpointer, rule, deep=True, middleware=[HintMiddleware(), TodoListMiddleware()])
    await rig.start(steps=2)
    forks = await fork_agent(rig.agent, thread(), {name: name for name in "xyz"})
    answers = await asyncio.gather(*map(rig.finish, forks.values()))

    assert [text.split()[-2:] for text in answers] == [["draft", name] for name in "xyz"]
    assert (await rig.values(forks["y"]))["todos"] == todos
    assert (await rig.values(thread()))["files"]["/plan.txt"]["content"] == "draft"


async def test_from_an_earlier_checkpoint_and_from_a_branch(checkpointer):
    rig = Rig(checkpointer, counting(3), deep=True)
    await rig.start()
    history = [state async for state in rig.agent.aget_state_history(thread())]
    earlier = next(each for each in history if each.next == ("model",) and len(each.values["messages"]) == 3)

    child = (await fork_agent(rig.agent, earlier.config, {"child": "one"}))["child"]
    await rig.agent.ainvoke(None, child, interrupt_after=["tools"])
    assert hints(rig.requests[-1]) == ["one"]  # what the parent's model said next is not inherited
    forks = await fork_agent(rig.agent, child, {"grandchild": "two"})
    for ancestor in (thread(), child):
        await checkpointer.adelete_thread(ancestor["configurable"]["thread_id"])

    assert await rig.finish(forks["grandchild"]) == "r0 r1 r2 two"
    assert rig.ran == {0: 1, 1: 2, 2: 2}


async def test_finished_calls_of_a_paused_step_stay_finished_and_in_order(checkpointer):
    def ask() -> str:
        """Asks the user."""
        return interrupt("which?")

    def rule(messages):
        steps = [("step", {"n": n}) for n in range(6)]
        return " ".join(results(messages)) or calls(*steps[:3], ("ask", {}), *steps[3:])

    rig = Rig(checkpointer, rule, deep=True, tools=[ask])
    [pause] = (await rig.start())["__interrupt__"]
    forks = await fork_agent(rig.agent, thread(), ["left", "right"])

    for name, config in forks.items():
        assert await rig.finish(config, Command(resume={pause.id: name})) == f"r0 r1 r2 {name} r3 r4 r5"
        assert results((await rig.values(config))["messages"]) == ["r0", "r1", "r2", name, "r3", "r4", "r5"]
    assert set(rig.ran.values()) == {1}
    assert (await rig.agent.aget_state(thread())).interrupts == (pause,)


async def test_a_paused_sub_agent_is_copied(checkpointer):
    def refund() -> str:
        """Refunds."""
        return "refunded"

    def rule(messages):
        done = results(messages)
        if next(each.text for each in messages if each.type == "human") == "task":
            return done[0] if done else call("task", description="inner", subagent_type="general-purpose")
        return [call("step", n=0), call("refund"), " ".join(done)][len(done)]

    rig = Rig(checkpointer, rule, deep=True, tools=[refund], interrupt_on={"refund": True})
    await rig.start()
    asked = len(rig.requests)
    forks = await fork_agent(rig.agent, thread(), ["yes", "no"])

    assert await rig.finish(forks["yes"], APPROVE) == "r0 refunded"
    assert "rejected" in await rig.finish(forks["no"], REJECT)
    assert rig.ran == {0: 1} and len(rig.requests) == asked + 4


async def test_a_subgraph_that_keeps_its_state_is_copied_as_it_was():
    inner = Rig(True, lambda messages: f"seen {len(messages)}").agent

    class State(TypedDict):
        reply: str

    async def ask(_):
        return {"reply": (await inner.ainvoke({"messages": "more"}))["messages"][-1].text}

    graph = StateGraph(State).add_node(ask).add_edge(START, "ask").compile(checkpointer=InMemorySaver())
    await graph.ainvoke({}, thread())
    first = (await graph.aget_state(thread())).config
    await graph.ainvoke({}, thread())

    for config, expected in ((first, "seen 3"), (thread(), "seen 5")):
        forks = await fork_agent(graph, config, ["child"])
        assert await graph.ainvoke({}, forks["child"]) == {"reply": expected}


async def test_messages_kept_as_a_transcript():
    class State(MessagesState):
        messages: Annotated[list, TranscriptChannel]

    rig = Rig(InMemorySaver(), counting(2), state_schema=State)
    await rig.start(steps=1)
    forks = await fork_agent(rig.agent, thread(), {"child": "hint"})
    assert await rig.finish(forks["child"]) == "r0 r1 hint" and rig.ran == {0: 1, 1: 1}


async def test_a_checkpointer_with_only_sync_methods(tmp_path):
    def step(n: int) -> str:
        """Takes a step."""
        return f"r{n}"

    connection = sqlite3.connect(tmp_path / "sync.db", check_same_thread=False)
    model = RuleModel(rule=counting(2), requests=[])
    agent = create_deep_agent(
        model, [step], middleware=[HintMiddleware()], checkpointer=SqliteSaver(connection)
    )
    agent.invoke({"messages": "task"}, thread(), interrupt_after=["tools"])

    forks = await fork_agent(agent, thread(), {"child": "hint"})
    assert agent.invoke(None, forks["child"])["messages"][-1].text == "r0 r1 hint"
    assert (await explore(agent, thread(), {"other": "more"}))["other"].answer == "r0 r1 more"
    connection.close()


async def test_a_branch_keeps_the_parents_settings_but_not_its_place():
    rig = Rig(InMemorySaver(), counting(2))
    await rig.start(steps=1)
    config = (await rig.agent.aget_state(thread())).config
    config["configurable"].update(user="ada")
    child = (await fork_agent(rig.agent, {**config, "tags": ["trip"]}, ["child"]))["child"]
    assert child["tags"] == ["trip"] and child["configurable"].keys() == {"thread_id", "user"}


@pytest.mark.parametrize(
    ("branches", "message"),
    [
        ("cheap", "Give the branches as"),
        ({}, "at least one"),
        (["a", "a"], "Two branches"),
        ([""], "1 to 100 printable"),
        (["a\nb"], "1 to 100 printable"),
        ([3], "1 to 100 printable"),
        ({"a": 3}, "hint of 'a' must be a string"),
        ({"a": "x" * 100_001}, "100,001 characters"),
        (map(str, range(10**12)), "at most 10,000"),
    ],
)
async def test_bad_branches_are_refused(branches, message):
    with pytest.raises(UsageError, match=message):
        await fork_agent(Rig(InMemorySaver(), counting(1)).agent, thread(), branches)


async def test_bad_agents_and_configs_are_refused():
    rig = Rig(InMemorySaver(), counting(1))
    await rig.start()
    with pytest.raises(UsageError, match="needs a checkpointer"):
        await fork_agent(Rig(None, counting(1)).agent, thread(), ["a"])
    with pytest.raises(UsageError, match="Expected an agent"):
        await fork_agent(rig.model, thread(), ["a"])
    with pytest.raises(UsageError, match="names no thread"):
        await fork_agent(rig.agent, {"thread_id": "parent"}, ["a"])
    with pytest.raises(NotFoundError, match="'unknown' has no checkpoint"):
        await fork_agent(rig.agent, thread("unknown"), ["a"])
    with pytest.raises(NotFoundError, match="no checkpoint 'x'"):
        await fork_agent(rig.agent, {"configurable": {"thread_id": "parent", "checkpoint_id": "x"}}, ["a"])
    assert await rig.threads() == {"parent"}
