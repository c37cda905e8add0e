"""One turn of a throwaway agent, since LangChain imports and builds so much the first time."""

import asyncio
import functools
import gc

from deepagents import create_deep_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langsmith import tracing_context
from temporalio.deepagents import _serde
from temporalio.deepagents.testing import FakeModel

from forkpoint.langchain import CodeInterpreterMiddleware
from forkpoint.temporal.agents import (
    runner,  # noqa: F401 (a workflow must find them loaded)
    typed_tools,  # noqa: F401 (a workflow must find them loaded)
)


@functools.cache
def once() -> None:
    asyncio.run(_turn())
    # A full collection would otherwise go through all of LangChain, in whichever workflow task set it off.
    # That takes as long as the task's own work.
    gc.collect()
    gc.freeze()


async def _turn() -> None:
    script = {"name": "eval", "args": {"code": "await task({description: 'Rehearse.'})"}, "id": "rehearsal"}
    model = FakeModel([AIMessage("", tool_calls=[script]), "Done.", "Done."])
    agent = create_deep_agent(model, middleware=[CodeInterpreterMiddleware()], checkpointer=InMemorySaver())
    with tracing_context(enabled=False):
        output = await agent.ainvoke(
            {"messages": [HumanMessage("Rehearse.")]}, {"configurable": {"thread_id": "rehearsal"}}
        )
    _serde.load_messages(_serde.dump_messages(output["messages"]))
