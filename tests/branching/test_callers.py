"""What an agent's tools are told about their thread, and approvals that expire there."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import current_call, tool
from forkpoint.driver.world import World
from forkpoint.langchain import fork_agent
from tests.branching.rig import thread
from tests.branching.shop import Shop, direct, script, task

WAYS = {
    "direct": lambda name: direct(name),
    "script": lambda name: script(f"await tools.{name}()"),
    "sub-agent": lambda name: task(direct(name)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("once", [False, True])
async def test_a_tool_gets_the_agents_context_and_knows_a_branch_from_its_parent(way, once):
    seen = []

    @langchain_tool
    @tool(once=once)
    def look() -> str:
        """Looks."""
        seen.append((current_call().context, current_call().in_branch))
        return "seen"

    shop = Shop(InMemorySaver(), tools=[look], ptc=["look"], context_schema=dict)
    await shop.ask(WAYS[way]("look"), context={"key": 1})
    forks = await fork_agent(shop.agent, thread(), ["child"])
    await shop.ask(WAYS[way]("look"), forks["child"], context={"key": 2})
    await forks.adopt("child")
    await shop.ask(WAYS[way]("look"))
    assert seen == [({"key": 1}, False), ({"key": 2}, True), (None, False)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("answer", [Command(resume={"type": "approve"}), None])
async def test_an_expired_approval_is_a_rejection_that_the_model_reads(way, answer, monkeypatch):
    ran = []

    @langchain_tool
    @tool(approval=True, approval_timeout=3600)
    def wire() -> None:
        """Wires."""
        ran.append(1)

    shop = Shop(InMemorySaver(), tools=[wire], ptc=["wire"])
    assert (await shop.ask(WAYS[way]("wire")))["__interrupt__"]
    now = World().now()
    monkeypatch.setattr(World, "now", lambda self: now + 3600_000)
    state = await shop.agent.ainvoke(answer, thread())
    assert not ran and "__interrupt__" not in state
    assert way == "sub-agent" or "its approval expired" in state["messages"][-2].text


@pytest.mark.parametrize("waited", [30, 61])
async def test_a_guard_that_asks_about_a_batch_keeps_the_deadline(waited, monkeypatch):
    ran = []

    @langchain_tool
    @tool(approval_timeout=60)
    def wire() -> None:
        """Wires."""
        ran.append(1)

    guard = HumanInTheLoopMiddleware({"wire": True})
    shop = Shop(InMemorySaver(), guard=None, tools=[wire], middleware=[guard])
    await shop.ask(direct("wire"))
    now = World().now()
    monkeypatch.setattr(World, "now", lambda self: now + waited * 1000)
    state = await shop.agent.ainvoke(Command(resume={"type": "approve"}), thread())
    assert bool(ran) == (waited < 60) != ("its approval expired" in state["messages"][-2].text)
