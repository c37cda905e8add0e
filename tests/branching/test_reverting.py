"""What `revert_thread` does to the conversation. The model is scripted."""

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

import forkpoint
from forkpoint.langchain import CodeInterpreterMiddleware, revert_thread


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
