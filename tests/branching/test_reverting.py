"""What `revert_thread` does to the conversation, and to a later repair. The model is scripted."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

import forkpoint
from forkpoint.langchain import CodeInterpreterMiddleware, fork_agent, revert_thread
from tests.langchain.scripted import REPAIR, ScriptedModel, run, thread


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


@pytest.mark.parametrize("return_direct", [False, True])
async def test_it_waits_for_the_turn_to_end_and_then_tells_the_model_once(return_direct):
    undone, config = [], {"configurable": {"thread_id": "trip"}}

    @tool(return_direct=return_direct)
    @forkpoint.tool(revert=lambda args, result: undone.append(args))
    def book(n: int) -> str:
        """Books a seat."""
        return "booked"

    call = AIMessage("", tool_calls=[{"name": "book", "args": {"n": 1}, "id": "1"}])
    model, middleware = Scripted(responses=[call, AIMessage("Done.")]), [CodeInterpreterMiddleware()]
    agent = create_agent(model, [book], middleware=middleware, checkpointer=InMemorySaver())
    await agent.ainvoke({"messages": "Book."}, config, interrupt_before=["tools"])
    with pytest.raises(forkpoint.ConflictError, match="middle of a turn"):
        await revert_thread(agent, config)

    before = (await agent.ainvoke(None, config))["messages"]
    for _ in range(2):
        await revert_thread(agent, config)
    state = await agent.aget_state(config)
    [told] = state.values["messages"][len(before) :]
    assert (undone, state.next) == ([{"n": 1}], ()) and "book (1)" in told.text


def booking_agent(booked):
    @tool
    @forkpoint.tool(revert=lambda args, result: booked.remove(int(args["n"])))
    def book(n: int) -> str:
        """Books a seat."""
        booked.append(n)
        return "booked"

    middleware = [CodeInterpreterMiddleware(ptc=["book"])]
    return create_deep_agent(ScriptedModel(), [book], middleware=middleware, checkpointer=InMemorySaver())


@pytest.mark.parametrize("where", ["run", "stage", "before the revert"])
async def test_a_repair_in_another_timeline_knows_what_was_reverted(where):
    booked, code = [], "await tools.book({n: 1})"
    agent = booking_agent(booked)
    await run(agent, f"{code}; null.x")
    earlier = (await agent.aget_state(thread())).config
    await revert_thread(agent, thread())
    forks = await fork_agent(agent, thread(), ["other"], effects="stage" if where == "stage" else "run")
    await run(agent, REPAIR + code, config=earlier if where == "before the revert" else forks["other"])
    if where == "stage":
        await forks.adopt("other")
    assert booked == [1]


async def test_a_sub_agent_whose_effects_were_reverted_does_not_give_its_recorded_answer():
    booked, code = [], 'await task({description: "call book 1"})'
    agent = booking_agent(booked)
    await run(agent, f"{code}; null.x")
    await revert_thread(agent, thread())
    assert "effects of its sub-agents have been reverted" in await run(agent, REPAIR + code)
    await run(agent, code)

    await run(agent, f"{code.replace('1', '2')}; null.x")  # the revert came before this one
    assert (await run(agent, REPAIR + code.replace("1", "2"))).startswith("<result>booked")
    assert booked == [1, 2]
