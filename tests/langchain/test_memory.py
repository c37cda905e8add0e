"""A sub-agent with `checkpointer=True` remembers the calls of the present timeline, and no others."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool

from forkpoint.langchain import fork_agent
from tests.langchain.agents import APPROVE
from tests.langchain.scripted import ScriptedModel, answer, thread
from tests.langchain.workers import delegate, follow, plan, shop, spawn

ASKERS = {
    "model": lambda text: plan(delegate(text, "expert")),
    "script": lambda text: plan(spawn(text, "expert")),
    "sub-agent": lambda text: plan(spawn(plan(delegate(text, "expert")), "manager")),
}


def with_expert(saver, *middleware):
    """The expert answers with all that it has been asked."""
    expert = create_agent(ScriptedModel(respond=follow), checkpointer=True)
    subagents = [{"name": "expert", "description": "Remembers.", "runnable": expert}]
    return shop(saver, None, subagents=subagents, middleware=middleware)


def said(output):
    return answer(output).removeprefix("<result>").removesuffix("</result>")


async def test_a_guarded_sub_agent_has_one_memory_for_scripts_and_the_model(any_worker):
    agent = with_expert(any_worker.saver, HumanInTheLoopMiddleware({"task": True}))
    for asker, text, expected in [
        ("script", "a", "a"),
        ("script", "b", "a+b"),
        ("model", "c", "a+b+c"),
        ("script", "d", "a+b+c+d"),
    ]:
        assert "__interrupt__" in await any_worker.send(agent, ASKERS[asker](text))
        assert said(await any_worker.answer(agent, APPROVE)) == expected


async def check_timelines(worker, ask):
    agent = with_expert(worker.saver)
    await worker.send(agent, ask("a"))
    after_a = (await worker.history(agent))[0].config
    assert said(await worker.send(agent, ask("b"))) == "a+b"

    asking_b, asking_a = [state.config for state in await worker.history(agent) if state.next == ("tools",)]
    assert said(await worker.send(agent, None, asking_b)) == "a+b"
    assert said(await worker.send(agent, ask("c"))) == "a+b+c"

    await worker.call(agent, "update_state", after_a, {"files": {}})
    assert said(await worker.send(agent, ask("d"))) == "a+d"

    branches = await fork_agent(agent, thread(), ["one"])
    assert said(await worker.send(agent, ask("e"), branches["one"])) == "a+d+e"
    await branches.adopt("one")
    assert said(await worker.send(agent, ask("f"))) == "a+d+e+f"

    earlier = await fork_agent(agent, after_a, ["two"])
    assert said(await worker.send(agent, ask("g"), earlier["two"])) == "a+g"
    assert said(await worker.send(agent, None, asking_a)) == "a"


async def test_memory_follows_a_replay_an_update_and_a_fork(any_worker):
    await check_timelines(any_worker, ASKERS["script"])


@pytest.mark.parametrize("asker", ["model", "sub-agent"])
async def test_whoever_asks(worker, asker):
    await check_timelines(worker, ASKERS[asker])


async def test_a_deeper_memory_keeps_what_it_was_asked_before_a_pause(worker):
    @tool
    def sign() -> str:
        """Needs approval."""
        return "signed"

    model = ScriptedModel(respond=follow)
    expert = {
        "name": "expert",
        "description": "Remembers.",
        "runnable": create_agent(model, checkpointer=True),
    }
    lawyer = create_deep_agent(model, [sign], subagents=[expert], interrupt_on={"sign": True})
    agent = shop(
        worker.saver, None, subagents=[{"name": "lawyer", "description": "Signs.", "runnable": lawyer}]
    )
    for text, expected in [("a", "a"), ("b", "a+b"), ("c", "a+b+c"), ("d", "a+b+c+d")]:
        await worker.send(agent, plan(spawn(plan(delegate(text, "expert"), ("sign", {})), "lawyer")))
        assert said(await worker.answer(agent, APPROVE)) == f"{expected} signed"
