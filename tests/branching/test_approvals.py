"""An approval counts once: a branch asks again about a call that its parent had approved and not finished."""

import asyncio
import contextlib

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import ConflictError
from forkpoint.langchain import CodeInterpreterMiddleware, HintMiddleware, fork_agent
from forkpoint.langchain.hints import activity
from forkpoint.langchain.journal import copies
from tests.branching.rig import Rig, calls, results, thread, until

STEP, GUARDED = ("step", {"n": 0}), {"step": True}
SCRIPT = ("eval", {"code": "await tools.echo() + await tools.step({n: 0})"})
DELEGATE = ("task", {"description": "inner", "subagent_type": "general-purpose"})
SPAWN = ("eval", {"code": "await task({description: 'inner'})"})


def rig_for(mode, outer, inner=None, *, scripts=True):
    def echo() -> str:
        """Needs no approval."""
        rig.echoes += 1
        return ""

    def rule(messages):
        is_outer = next(each.text for each in messages if each.type == "human") == "task"
        return " ".join(results(messages)) or calls(*(outer if is_outer else [inner]))

    def middleware():
        return [
            CodeInterpreterMiddleware(ptc=["step", "echo"]) if scripts else HintMiddleware(),
            HumanInTheLoopMiddleware(GUARDED, interrupt_mode=mode),
        ]

    options = {"tools": [echo], "middleware": middleware()}
    if inner:
        worker = {"name": "general-purpose", "description": "Works.", "system_prompt": "Work."}
        options |= {"deep": True, "subagents": [worker | {"middleware": middleware()}]}
    rig = Rig(InMemorySaver(), rule, **options)
    rig.echoes = 0
    return rig


def decide(question, kind, by_id=True):
    answer = {"type": kind} if "name" in question.value else {"decisions": [{"type": kind}]}
    return Command(resume={question.id: answer} if by_id else answer)


async def approve_and_cut_off(rig, monkeypatch, ending, by_id=True):
    [question] = (await rig.start())["__interrupt__"]
    rig.gates[0] = asyncio.Event()
    parent = asyncio.create_task(rig.agent.ainvoke(decide(question, "approve", by_id), thread()))
    await until(lambda: rig.ran[0])
    await asyncio.sleep(0.02)  # for the checkpoints, which are stored in the background
    if ending == "cancelled":
        parent.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await parent
    else:
        monkeypatch.setattr(activity, "_threads", {})
        monkeypatch.setattr(copies, "hold", lambda *_: contextlib.nullcontext({}))
    return parent, rig.gates.pop(0)


@pytest.mark.parametrize(("ending", "by_id"), [("cancelled", True), ("elsewhere", False)])
@pytest.mark.parametrize(
    ("mode", "outer", "inner"),
    [
        ("per_call", STEP, None),
        ("batched", STEP, None),
        ("per_call", SCRIPT, None),
        ("batched", DELEGATE, STEP),
        ("batched", SPAWN, STEP),
        ("per_call", SPAWN, STEP),
        ("per_call", SPAWN, SCRIPT),
    ],
)
async def test_a_branch_asks_again(mode, outer, inner, ending, by_id, monkeypatch):
    rig = rig_for(mode, [outer], inner)
    parent, gate = await approve_and_cut_off(rig, monkeypatch, ending, by_id)
    echoes, branches = rig.echoes, await fork_agent(rig.agent, thread(), ["reject", "approve"])
    for kind, config in branches.items():
        [question] = (await rig.agent.ainvoke(None, config))["__interrupt__"]
        assert rig.ran == {0: 1}
        assert ("r0" in await rig.finish(config, decide(question, kind))) == (kind == "approve")
    assert rig.ran == {0: 2} and rig.echoes == echoes
    gate.set()
    await asyncio.wait([parent])


async def test_no_earlier_checkpoint_spends_an_approval_again():
    rig = rig_for("batched", [STEP])
    [question] = (await rig.start())["__interrupt__"]
    await rig.finish(thread(), decide(question, "approve"))
    async for state in rig.agent.aget_state_history(thread()):
        await rig.agent.ainvoke(None, (await fork_agent(rig.agent, state.config, ["child"]))["child"])
    assert rig.ran == {0: 1}


async def test_a_branch_asks_again_about_one_call_of_a_step_and_keeps_the_others(monkeypatch):
    rig = rig_for("batched", [("echo", {}), STEP])
    await approve_and_cut_off(rig, monkeypatch, "cancelled")
    config = (await fork_agent(rig.agent, thread(), ["child"]))["child"]
    [question] = (await rig.agent.ainvoke(None, config))["__interrupt__"]
    assert (question.value["name"], rig.ran) == ("step", {0: 1})
    assert "r0" in await rig.finish(config, decide(question, "approve"))
    assert (rig.ran, rig.echoes) == ({0: 2}, 1)


async def test_a_fork_that_could_ask_only_by_repeating_a_call_is_refused(monkeypatch):
    rig = rig_for("batched", [("echo", {}), STEP], scripts=False)
    await approve_and_cut_off(rig, monkeypatch, "cancelled")
    with pytest.raises(ConflictError, match="a call to step was approved"):
        await fork_agent(rig.agent, thread(), ["child"])
    assert await rig.threads() == {"parent"}
