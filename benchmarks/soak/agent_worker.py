"""One worker of the agent soak: a Deep Agent with a scripted model, and tools that log each execution."""

import asyncio
import contextlib
import functools
import random
import sqlite3
from collections import Counter

from deepagents import create_deep_agent
from langchain_core.tools import StructuredTool
from langgraph.types import Command

from forkpoint import BusyError
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import ScriptedModel, thread
from tests.suite import effects, model
from tests.suite.adapters import Setup
from tests.suite.hosts import agent_memory

TOOLS = ("stamp", "charge", "gated")
"""Free to be retried; marked once-only; guarded by an approval."""


def result_of(n):
    return f"r{n}"


def _tool(name):
    async def function(n: int) -> str:
        """Has an effect, and takes a moment."""
        effects.record(name, n)
        await asyncio.sleep(random.random() / 25)
        return result_of(n)

    metadata = {"once": True} if name == "charge" else None
    return StructuredTool.from_function(coroutine=function, name=name, metadata=metadata)


@functools.cache
def _agent():
    """Built in the fork server, so that a new worker only has to connect."""
    return create_deep_agent(
        ScriptedModel(respond=model.respond),
        [_tool(name) for name in TOOLS],
        middleware=[CodeInterpreterMiddleware(ptc=list(TOOLS))],
        interrupt_on={"gated": True},
    )


class Worker(agent_memory.Adapter):
    @classmethod
    def warm(cls):
        async def first_turn():
            async with contextlib.AsyncExitStack() as stack:
                await (worker := cls(Setup(None, address="memory"))).open(stack)
                await worker.run("warm", "1")

        super().warm()
        asyncio.run(first_turn())

    async def open(self, stack):
        saver = await stack.enter_async_context(open_checkpointer(self.setup.address))
        self.agent = _agent().copy({"checkpointer": saver})

    async def submit(self, name, code):
        """Stores the model's call of the script, for the others to race over.

        Only one worker may do this. To LangGraph, two that each ask the model have begun two turns.
        """
        await self.agent.ainvoke({"messages": [("user", code)]}, thread(name), interrupt_before=["tools"])

    async def finish(self, name):
        """Carries a thread on and answers its questions until it ends. Returns its result and counts."""
        counts = Counter()
        while True:
            try:
                state = await self.agent.aget_state(thread(name))
                answers = dict(map(_answer, map(agent_memory.as_call, state.interrupts)))
                output = await self.agent.ainvoke(Command(resume=answers) if answers else None, thread(name))
            except BusyError:
                counts["times that a worker was turned away"] += 1
            except sqlite3.OperationalError as error:
                if "locked" not in str(error):
                    raise
                counts["times that SQLite was locked"] += 1
                # LangGraph's saver leaves its transaction open, in which it would see old rows for ever.
                async with self.agent.checkpointer.lock:
                    await self.agent.checkpointer.conn.rollback()
            else:
                if (result := self.result_of(output))["status"] != "paused":
                    return result, counts
                continue
            await asyncio.sleep(random.random() / 5)


def _answer(call):
    """As a person would, who approves everything, and looks whether an uncertain call took effect."""
    if call["reason"] == "approval":
        return call["id"], {"type": "approve"}
    n = call["args"]["n"]
    if any(each.n == n and each.tool in TOOLS for each in effects.read(effects.folder())):
        effects.record("uncertain", n)
        return call["id"], {"type": "respond", "message": result_of(n)}
    return call["id"], {"type": "retry"}
