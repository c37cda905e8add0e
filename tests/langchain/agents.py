"""Agents for tests, with tools that count their executions."""

import asyncio

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.types import Command

from forkpoint import current_call
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.scripted import ScriptedModel, thread

APPROVE = {"type": "approve"}
REJECT = {"type": "reject"}


def counting_tools(log):
    """`log` takes the tool's name and its argument each time that one runs."""

    @tool
    def stamp(n: int = 0) -> int:
        """Returns n."""
        log(("stamp", n))
        return n

    @tool
    def gated(n: int = 0) -> int:
        """Needs approval, and returns ten times n."""
        log(("gated", n))
        return 10 * n

    @tool
    async def wait(ms: int) -> int:
        """Sleeps, then returns ms."""
        log(("wait", ms))
        await asyncio.sleep(ms / 1000)
        return ms

    @tool
    async def key() -> str:
        """Returns the call's idempotency key."""
        return current_call().idempotency_key

    return [stamp, gated, wait, key]


def plain_agent(checkpointer, ran, *, model=None, **options):
    tools = counting_tools(ran.append)
    middleware = [
        CodeInterpreterMiddleware(ptc=[each.name for each in tools], **options),
        HumanInTheLoopMiddleware({"gated": True}, interrupt_mode="per_call"),
    ]
    return create_agent(model or ScriptedModel(), tools, middleware=middleware, checkpointer=checkpointer)


def deep_agent(checkpointer, ran, *, model=None, middleware=None, **options):
    """Its guard is plain `interrupt_on`, which its sub-agents inherit."""
    tools = counting_tools(ran.append)
    ptc = [*(each.name for each in tools), "write_file", "read_file", "edit_file"]
    return create_deep_agent(
        model or ScriptedModel(),
        tools,
        middleware=middleware or [CodeInterpreterMiddleware(ptc=ptc, **options)],
        interrupt_on={"gated": True},
        checkpointer=checkpointer,
    )


async def resume(agent, answer, config=None):
    return await agent.ainvoke(Command(resume=answer), config or thread())


def pending(output):
    """The ids of the calls that wait for approval, by their argument."""
    return {each.value["args"].get("n", 0): each.id for each in output["__interrupt__"]}
