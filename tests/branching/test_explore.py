"""Running branches, choosing one, and adopting it."""

import asyncio
import json

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from forkpoint import BusyError, ConflictError, NotFoundError, UsageError
from forkpoint.langchain import explore, fork_agent
from tests.branching.rig import Rig, call, counting, hints, outline, results, thread, until

USAGE = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}


@pytest.mark.parametrize("deep", [False, True], ids=["react", "deep"])
async def test_the_winner_becomes_the_threads_continuation(checkpointer, deep):
    rig = Rig(checkpointer, counting(3), deep=deep)
    await rig.start(steps=2)
    found = await explore(rig.agent, thread(), {"short": "s", "long": "l" * 9})
    await rig.finish(thread())  # the parent goes its own way meanwhile
    history = [state.config async for state in rig.agent.aget_state_history(thread())]

    winner = found.best(lambda result: len(result.answer))
    await found.adopt(winner.name, force=True)
    await found.drop()

    assert winner.name == "long" and [message.type for message in winner.messages] == ["ai", "tool", "ai"]
    assert outline((await rig.values(thread()))["messages"]) == outline(winner.state["messages"])
    assert [state.config async for state in rig.agent.aget_state_history(thread())][1:] == history
    assert await rig.finish(thread(), {"messages": "next"}) == "r0 r1 r2 next"
    assert len((await rig.values(thread()))["messages"]) == 10
    assert await rig.threads() == {"parent"}


async def test_adopting_leaves_out_what_only_the_parent_did(checkpointer):
    def rule(messages):
        name = "".join(hints(messages)) or "parent"
        files = ["/shared", f"/{name}"][: 1 if name == "idle" else 2]
        done = len(results(messages))
        return call("write_file", file_path=files[done], content="x") if done < len(files) else "done"

    rig = Rig(checkpointer, rule, deep=True)
    await rig.start(steps=1)
    found = await explore(rig.agent, thread(), {"idle": "idle", "busy": "busy"})
    await rig.finish(thread())
    for name, files in (("idle", {"/shared"}), ("busy", {"/shared", "/busy"})):
        await found.adopt(name)
        assert (await rig.values(thread()))["files"].keys() == files


async def test_a_paused_branch_is_reported_and_can_be_adopted(checkpointer):
    def ask() -> str:
        """Asks the user."""
        return interrupt("which?")

    rule = lambda messages: [call("step", n=0), call("ask"), *results(messages)[-1:]][len(results(messages))]  # noqa: E731
    rig = Rig(checkpointer, rule, deep=True, tools=[ask])
    await rig.start(steps=1)
    found = await explore(rig.agent, thread(), ["first", "second"])
    assert [(each.status, each.interrupts[0].value) for each in found.values()] == [("paused", "which?")] * 2
    with pytest.raises(ConflictError, match=r"No branch has an answer.*first: paused"):
        found.best(len)

    await found.adopt("first")
    assert await rig.finish(thread(), Command(resume="left")) == "left"
    with pytest.raises(ConflictError, match="Run it to the end of that step"):
        await found.adopt("second")


async def test_one_failure_ends_one_branch_and_concurrency_is_limited():
    running, most = set(), []

    async def rule(messages):
        [hint] = hints(messages) or [None]
        if hint is None:
            return call("step", n=0)
        running.add(hint)
        most.append(len(running))
        await until(lambda: 2 in most)
        await asyncio.sleep(0.01)
        running.remove(hint)
        if hint == "0":
            raise RuntimeError("overloaded")
        return hint

    rig = Rig(InMemorySaver(), rule)
    await rig.start(steps=1)
    found = await explore(rig.agent, thread(), {name: name for name in "012345"}, concurrency=2)

    assert (found["0"].status, str(found["0"].error), found["0"].answer) == ("error", "overloaded", None)
    assert [found[name].answer for name in "12345"] == list("12345") and max(most) == 2


@pytest.mark.parametrize(
    ("budget", "usage", "status", "model_calls"),
    [
        ({"max_steps": 2}, None, "stopped", 2),
        ({"max_steps": 5}, None, "done", 5),
        ({"max_tokens": 250}, USAGE, "stopped", 3),
        ({"max_tokens": 1}, None, "stopped", 1),
    ],
)
async def test_a_budget_stops_a_branch_between_steps(budget, usage, status, model_calls):
    rig = Rig(InMemorySaver(), counting(5), deep=True, model={"usage": usage})
    await rig.start(steps=1)
    result = (await explore(rig.agent, thread(), ["child"], **budget))["child"]

    assert (result.status, result.usage.model_calls) == (status, model_calls)
    assert result.usage.input_tokens == (usage and 90 * model_calls)
    assert await rig.finish(result.config) == "r0 r1 r2 r3 r4" and set(rig.ran.values()) == {1}


async def test_a_budget_covers_sub_agents():
    def rule(messages):
        if next(each.text for each in messages if each.type == "human") == "inner":
            return call("step", n=len(results(messages)))
        return (
            call("task", description="inner", subagent_type="general-purpose") if hints(messages) else "hello"
        )

    rig = Rig(InMemorySaver(), rule, deep=True)
    await rig.start()
    result = (await explore(rig.agent, thread(), ["child"], input={"messages": "go"}, max_steps=4))["child"]
    assert (result.status, result.usage.model_calls) == ("stopped", 4)


async def test_a_cancelled_exploration_leaves_no_branches_and_a_finished_thread_needs_input():
    rig = Rig(InMemorySaver(), counting(2))
    await rig.start(steps=1)
    rig.gates[1] = asyncio.Event()
    exploring = asyncio.create_task(explore(rig.agent, thread(), ["a", "b"]))
    await until(lambda: rig.ran[1] == 2)
    exploring.cancel()
    await asyncio.wait([exploring])
    rig.gates[1].set()
    await rig.finish(thread())
    with pytest.raises(ConflictError, match="only repeat its answer"):
        await explore(rig.agent, thread(), {"a": "hint"})
    assert await rig.threads() == {"parent"}


async def test_a_record_that_cannot_be_finished_loses_no_result(tmp_path, caplog):
    blocks = [{"type": "image", "file": "kept elsewhere"}, {"type": "text", "text": "done"}]
    rig = Rig(InMemorySaver(), lambda messages: AIMessage(blocks) if results(messages) else call("step", n=0))
    await rig.start(steps=1)
    (tmp_path / "summary.md").mkdir()
    assert (await explore(rig.agent, thread(), ["a"], record=tmp_path))["a"].answer == "done"
    assert "Cannot write the record's" in caplog.text
    assert json.loads((tmp_path / "child-a-transcript.jsonl").read_text())["content"] == blocks


async def test_mistakes_are_named():
    rig = Rig(InMemorySaver(), counting(2))
    await rig.start(steps=1)
    for options in ({"concurrency": 0}, {"max_steps": 0}, {"max_tokens": "many"}, {"timeout": -1}):
        with pytest.raises(UsageError, match=next(iter(options))):
            await explore(rig.agent, thread(), ["a"], **options)
    with pytest.raises(ConflictError, match="Name the branches"):
        await explore(rig.agent, thread())
    assert await rig.threads() == {"parent"}

    forks = await fork_agent(rig.agent, thread(), ["a", "b"])
    with pytest.raises(NotFoundError, match=r"no branch 'c'\. The branches are: 'a', 'b'"):
        await forks.drop("a", "c")
    rig.gates[1] = asyncio.Event()
    running = asyncio.create_task(rig.finish(forks["a"]))
    await until(lambda: rig.ran[1])
    for attempt in (forks.adopt("a"), forks.drop()):
        with pytest.raises(BusyError, match="is running"):
            await attempt
    rig.gates[1].set()
    assert await running == "r0 r1" and list(forks) == ["a", "b"]
