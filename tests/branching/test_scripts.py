"""Forking an agent that runs scripts: heaps, pending calls, and `branch([...])`."""

import asyncio

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import ConflictError, current_call
from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware, explore, fork_agent
from tests.branching.rig import (
    Rig,
    before_each_write,
    call,
    calls,
    hints,
    outline,
    results,
    scripting,
    thread,
)

APPROVE, REJECT = Command(resume={"type": "approve"}), Command(resume={"type": "reject"})


@tool
def refund() -> str:
    """Refunds, and returns its idempotency key."""
    return current_call().idempotency_key


def scripted(checkpointer, rule, **options):
    middleware = [
        CodeInterpreterMiddleware(ptc=["step", "refund"], **options),
        HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call"),
    ]
    return Rig(checkpointer, rule, tools=[refund], middleware=middleware)


async def test_three_branches_at_once_each_see_only_their_own_hint_heap_and_files(checkpointer):
    rule = scripting(
        "let trail = [await tools.step({n: 0})]; await tools.writeFile({file_path: '/f', content: 'old'}); 0",
        "trail.push('HINT'); await tools.editFile({file_path: '/f', old_string: 'old', new_string: 'HINT'})",
        "[...trail, (await tools.readFile({file_path: '/f'})).split(/\\s+/).at(-1)].join(' ')",
    )
    middleware = CodeInterpreterMiddleware(
        ptc=["step", "write_file", "edit_file", "read_file"], snapshot_signing_key="k" * 32
    )
    rig = Rig(checkpointer, rule, deep=True, middleware=[middleware])
    shared = (await rig.start(steps=1))["messages"]
    rig.requests.clear()

    forks = await fork_agent(rig.agent, thread(), {name: name for name in "xyz"})
    answers = await asyncio.gather(*map(rig.finish, [*forks.values(), thread()]))

    assert answers == [f"<result>r0 {name} {name}</result>" for name in ("x", "y", "z", "none")]
    assert rig.ran == {0: 1} and len(rig.requests) == 4 * 3
    assert all(outline(request[1:4]) == outline(shared) for request in rig.requests)
    assert sorted(map(hints, rig.requests)) == sorted([[], ["x"], ["y"], ["z"]] * 3)


async def test_at_an_approval_in_the_middle_of_a_script_and_again_from_a_branch(checkpointer):
    code = """const seen = [await tools.step({n: 0})]
    for (const n of [1, 2]) seen.push(await tools.refund().then(() => "sent", () => "held"))
    seen.join(" ")"""
    rig = scripted(checkpointer, scripting(code))
    [pause] = (await rig.start())["__interrupt__"]

    forks = await fork_agent(rig.agent, thread(), ["yes", "no"])
    assert (await rig.agent.ainvoke(None, forks["no"]))["__interrupt__"] == [pause]
    await rig.agent.ainvoke(APPROVE, forks["yes"])
    await rig.agent.ainvoke(REJECT, forks["no"])
    again = await fork_agent(rig.agent, forks["yes"], ["no"])
    assert await rig.finish(forks["yes"], APPROVE) == "<result>r0 sent sent</result>"
    await forks.drop("yes")

    assert (await rig.finish(again["no"], REJECT)).startswith("<result>r0 sent held</result>")
    assert (await rig.finish(forks["no"], APPROVE)).startswith("<result>r0 held sent</result>")
    assert (await rig.agent.aget_state(thread())).interrupts == (pause,) and rig.ran == {0: 1}


async def test_each_branch_has_its_own_keys_and_random_numbers():
    rig = scripted(InMemorySaver(), scripting("[await tools.refund(), Math.random()].join(' ')"))
    await rig.start()
    forks = await fork_agent(rig.agent, thread(), ["a", "b"])
    answers = [await rig.finish(config, APPROVE) for config in (*forks.values(), thread())]
    assert len({word for text in answers for word in text.split()}) == 6


async def test_a_sub_agent_that_is_paused_inside_a_script_is_copied(checkpointer):
    def rule(messages):
        done = results(messages)
        if next(each.text for each in messages if each.type == "human") == "task":
            return done[0] if done else call("js_eval", code="await spawnAgent('inner')")
        return [call("step", n=0), call("refund"), "rejected" if "reject" in "".join(done) else "sent"][
            len(done)
        ]

    options = {"tools": [refund], "interrupt_on": {"refund": True}, "middleware": [SandboxPtcMiddleware()]}
    rig = Rig(checkpointer, rule, deep=True, **options)
    await rig.start()
    asked = len(rig.requests)
    forks = await fork_agent(rig.agent, thread(), {"approve": "a hint", "reject": None})

    for name, expected in (("approve", "sent"), ("reject", "rejected")):
        decision = Command(resume={"decisions": [{"type": name}]})
        assert await rig.finish(forks[name], decision) == f"<result>{expected}</result>"
    assert rig.ran == {0: 1} and len(rig.requests) == asked + 4


async def test_earlier_scripts_take_no_more_writes_and_are_handed_down(checkpointer):
    rule = scripting("let n = 0", *["n += (await tools.step({n})).length"] * 3)
    rig, writes = scripted(checkpointer, rule, snapshot_signing_key="k" * 32), []
    await rig.start(steps=1)
    await fork_agent(rig.agent, thread(), ["first"])  # which also tries the checkpointer out
    before_each_write(checkpointer, lambda: writes.append(1))
    config, counts = thread(), []
    for _ in range(3):
        writes.clear()
        forks = await fork_agent(rig.agent, config, ["child"])
        counts.append(len(writes))
        parent, config = config, forks["child"]
        state = await rig.agent.ainvoke(None, config, interrupt_after=["tools"])
    assert results(state["messages"])[-1] == "<result>6</result>" and len(set(counts)) == 1

    await forks.adopt("child")
    await forks.drop()
    fresh = scripted(checkpointer, scripting(*["n"] * 5), snapshot_signing_key="k" * 32)
    assert await fresh.finish(parent) == "<result>6</result>"


async def test_every_earlier_checkpoint_has_the_heap_of_its_time(checkpointer):
    rig = scripted(checkpointer, scripting("let n = 1", "await tools.step({n: ++n})", "n *= 10"))
    await rig.start()
    for state in [state async for state in rig.agent.aget_state_history(thread())]:
        rig.ran.clear()
        child = (await fork_agent(rig.agent, state.config, ["child"]))["child"]
        assert await rig.finish(child) == "<result>20</result>"
        assert rig.ran == ({} if "<result>r2</result>" in results(state.values["messages"]) else {2: 1})


async def test_an_adopted_heap_replaces_the_one_that_the_parent_made_with_the_same_script(checkpointer):
    rig = scripted(checkpointer, scripting("let luck = Math.random(); luck", "luck"))
    await rig.agent.ainvoke({"messages": "task"}, thread(), interrupt_before=["tools"])
    forks = await fork_agent(rig.agent, thread(), ["a", "b"])
    await rig.finish(thread())
    for name, config in forks.items():
        [luck] = results((await rig.agent.ainvoke(None, config, interrupt_after=["tools"]))["messages"])
        await forks.adopt(name)
        assert await rig.finish(thread()) == luck


async def test_a_script_branches_and_the_winner_is_kept(checkpointer):
    code = "const base = await tools.step({n: 0}); const way = await branch(['cheap', 'thorough']); way"
    rig = scripted(checkpointer, scripting(code, "`${base} ${way}`"))
    [pause] = (await rig.start())["__interrupt__"]
    assert pause.value == {"type": "branch", "values": ["cheap", "thorough"]}

    found = await explore(rig.agent, thread())

    assert {name: each.answer for name, each in found.items()} == {
        name: f"<result>r0 {name}</result>" for name in ("cheap", "thorough")
    }
    await found.adopt(found.best(lambda each: len(each.answer)).name)
    with pytest.raises(ConflictError, match="another ending of that step's script"):
        await found.adopt("cheap")
    await found.drop()
    fresh = scripted(checkpointer, lambda m: m[-1].text if m[-1].type == "tool" else call("eval", code="way"))
    assert await fresh.finish(thread(), {"messages": "which?"}) == "<result>thorough</result>"
    assert rig.ran == {0: 1} and await rig.threads() == {"parent"}


async def test_branches_of_branches_with_any_values(tmp_path):
    code = "const a = await branch([0, null]), b = await branch([{n: 1}, '../x']); JSON.stringify([a, b])"
    rig = scripted(InMemorySaver(), scripting(code))
    await rig.start()
    found = await explore(rig.agent, thread(), record=tmp_path)
    assert {name: each.answer or each.status for name, each in found.items()} == {
        "0": "paused",
        "0/1": '<result>[0,{"n":1}]</result>',
        "0/2": '<result>[0,"../x"]</result>',
        "null": "paused",
        "null/1": '<result>[null,{"n":1}]</result>',
        "null/2": '<result>[null,"../x"]</result>',
    }
    assert len(list(tmp_path.glob("child-*"))) == 6


@pytest.mark.parametrize(
    ("code", "endings"),
    [("for (;;) await branch(['on'])", 1), ("await branch([1, 2]); await branch(Array(33).fill(0))", 2)],
)
async def test_depth_and_number_are_limited(code, endings):
    rig = scripted(InMemorySaver(), scripting(code))
    await rig.start()
    answers = [each.answer for each in (await explore(rig.agent, thread())).values() if each.answer]
    assert len(answers) == endings and all("BranchLimit" in text for text in answers)


async def test_a_model_that_branches_for_ever_is_stopped():
    rig = scripted(InMemorySaver(), lambda _: calls(("eval", {"code": "await branch([...Array(9).keys()])"})))
    await rig.start()
    found = await explore(rig.agent, thread())
    assert 9 < len(found) <= 9 + 64 and {each.status for each in found.values()} == {"paused"}
