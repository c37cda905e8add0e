"""Adopting never hides what the parent has done meanwhile. Branches can be found again, and reverted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import ConflictError, tool
from forkpoint import langchain as forkpoint
from forkpoint.langchain import fork_agent
from tests.branching.rig import answer, thread
from tests.branching.shop import Shop, direct, script, task


@pytest.mark.parametrize("turn", [direct("refund", n=1), script("await tools.refund({n: 1})"), []])
async def test_a_turn_of_the_parent_does_not_vanish(checkpointer, turn):
    shop = Shop(checkpointer, guard=None)
    await shop.ask([])
    forks = await fork_agent(shop.agent, thread(), ["child"])
    await shop.ask([], forks["child"])
    before = (await shop.ask(turn))["messages"]
    with pytest.raises(ConflictError, match=r"has taken another turn.*force=True"):
        await forks.adopt("child")
    assert await shop.messages() == before
    await forks.adopt("child", force=True)
    assert await shop.messages() == await shop.messages(forks["child"])


@pytest.mark.parametrize(
    ("rest", "is_lost"),
    [
        (direct("offer", n=1), True),
        (script("await tools.offer({n: 1})"), True),
        (task(direct("offer", n=1)), True),
        (direct("price", n=1) + script("await tools.price({n: 1})") + task(direct("price", n=1)), False),
        (direct("write_file", file_path="/notes", content="x"), False),
    ],
)
async def test_nor_do_its_effects_in_the_turn_that_was_forked(rest, is_lost):
    shop = Shop(InMemorySaver())
    await shop.ask(script("await tools.offer({n: 0})") + rest, interrupt_after=["tools"])
    forks = await fork_agent(shop.agent, thread(), ["child"])
    await shop.agent.ainvoke(None, thread())
    if is_lost:
        with pytest.raises(ConflictError, match="has called offer"):
            await forks.adopt("child")
    else:
        await forks.adopt("child")


async def test_nor_those_of_a_script_that_was_paused_at_the_fork():
    shop = Shop(InMemorySaver())
    await shop.ask(script("await tools.offer({n: 0}); for (const n of [1, 2]) await tools.refund({n})"))
    forks = await fork_agent(shop.agent, thread(), ["child"])
    await shop.agent.ainvoke(Command(resume={"type": "reject"}), forks["child"])
    await shop.agent.ainvoke(Command(resume={"type": "approve"}), thread())
    with pytest.raises(ConflictError, match="has called refund,"):
        await forks.adopt("child")


async def test_branches_are_found_again(checkpointer):
    shop = Shop(checkpointer)
    await shop.ask([])
    assert dict(await forkpoint.branches_of(shop.agent, thread())) == {}
    cut = (await shop.agent.aget_state(thread())).config
    first = await fork_agent(shop.agent, thread(), ["a", "b", "c"])
    await first.drop("c")
    await shop.ask(script("await branch([1, 2]); await branch(['x', 'y'])"))
    second = await forkpoint.explore(shop.agent, thread())
    third = await fork_agent(shop.agent, thread(), ["a"])

    found = await forkpoint.branches_of(Shop(checkpointer).agent, thread())
    explored = {name: each.config for name, each in second.items()}
    assert dict(found) == {"a~2": first["a"], "b": first["b"], **explored, "a": third["a"]}
    assert dict(await forkpoint.branches_of(shop.agent, cut)) == dict(first)
    await found.adopt("2/y")
    assert answer(await shop.ask([])) == "done"


async def test_dropping_reverts_a_branchs_own_effects_newest_first(checkpointer):
    shop = Shop(checkpointer, guard=None)
    await shop.ask(script("await tools.book({n: 0})"))
    forks = await fork_agent(shop.agent, thread(), ["winner", "loser"])
    await shop.ask(direct("book", n=9), forks["winner"])
    mixed = script("await tools.book({n: 1}); await tools.offer({n: 2})") + direct("book", n=3)
    await shop.ask(mixed + task(direct("book", n=4)) + direct("offer", n=5), forks["loser"])
    await forks.adopt("winner")
    shop.done.clear()

    reverted = await forks.drop(revert=True, by="ops")

    assert shop.done == [f"cancel {n} {{'booking': {n}}}" for n in (4, 3, 1)]
    assert reverted["winner"].value == {"reverted": [], "not_reverted": []}
    assert [each["tool"] for each in reverted["loser"].value["not_reverted"]] == ["offer", "offer"]


async def test_a_branch_whose_revert_fails_is_kept_and_nothing_is_reverted_twice():
    attempts = []

    def release(args, result):
        attempts.append(args["n"])
        if attempts == [2, 1]:
            raise ValueError("the desk is closed")

    @tool(revert=release)
    def hold(n: int) -> int:
        """Holds a seat."""
        return n

    shop = Shop(InMemorySaver(), tools=[hold])
    await shop.ask([])
    forks = await fork_agent(shop.agent, thread(), ["child"])
    await shop.ask(direct("hold", n=1) + direct("hold", n=2), forks["child"])
    with pytest.raises(ConflictError, match=r"(?s)has been kept.*the desk is closed"):
        await forks.drop(revert=True)
    await forks.drop(revert=True)
    assert attempts == [2, 1, 1] and not forks
