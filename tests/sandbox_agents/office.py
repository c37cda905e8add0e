"""A real Deep Agent on a sandbox, with a scripted model that runs the user's message as a command."""

import asyncio
import json
import operator
from typing import Annotated, NotRequired

import pytest
from deepagents import create_deep_agent
from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import current_call
from forkpoint.langchain import SandboxPtcMiddleware
from forkpoint.langchain.sandboxes.prompts import GONE
from tests.langchain.scripted import SEPARATOR, ScriptedModel, calling, obey

SUCCEEDED = "\n[Command succeeded with exit code 0]"
APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}
# Building Deep Agents' own sub-agent takes twice as long as building the agent.
UNUSED_SUBAGENT = {
    "name": "general-purpose",
    "description": "",
    "runnable": RunnableLambda(lambda _: pytest.fail("This test needs agent(delegates=True).")),
}


def run_commands(messages, tools):
    """ "use NAME JSON" calls a tool. A sub-agent, which has `refund` itself, obeys only that and "call"."""
    messages = [message for message in messages if message.text != GONE]
    text = messages[-1].text
    if isinstance(messages[-1], ToolMessage):
        return obey(messages, ())
    if text.startswith("use "):
        _, name, args = text.split(" ", 2)
        return calling(name, json.loads(args))
    if "refund" in tools:
        return obey(messages, ())
    return calling("execute", *({"command": command} for command in text.split(SEPARATOR)))


class Notebook(AgentState):
    notes: NotRequired[Annotated[list[str], operator.add]]


class KeepsNotes(AgentMiddleware):
    state_schema = Notebook


class Office:
    def __init__(self, backend, checkpointer=None):
        self.backend, self.checkpointer = backend, checkpointer or InMemorySaver()
        self.model = ScriptedModel(respond=run_commands)
        self.ran, self.keys = [], []
        self.entered, self.opened = asyncio.Event(), asyncio.Event()
        barrier = asyncio.Barrier(10)

        def double(n: int) -> int:
            """Twice a number."""
            self.ran.append(n)
            self.keys.append(current_call().idempotency_key)
            return 2 * n

        async def meet(n: int) -> int:
            """Returns once ten calls are in it."""
            await barrier.wait()
            self.ran.append(n)
            return n

        async def gate() -> str:
            """Returns once it is opened."""
            self.ran.append("gate")
            self.entered.set()
            await self.opened.wait()
            return "through"

        def refund(n: int) -> str:
            """Refunds an order."""
            self.ran.append(f"refund {n}")
            return f"refunded {n}"

        def note(text: str, runtime: ToolRuntime) -> Command:
            """Adds to the agent's state."""
            reply = ToolMessage("", tool_call_id=runtime.tool_call_id)
            return Command(update={"notes": [text], "messages": [reply]})

        def fail() -> None:
            """Always fails."""
            raise ValueError("out of stock")

        self.tools = [double, meet, gate, refund, note, fail]

    def agent(self, *later, ptc=True, delegates=False, **options):
        """A new agent object each time, as a web server may make for each request."""
        defaults = {"interrupt_on": {"refund": True}, "checkpointer": self.checkpointer}
        defaults["subagents"] = None if delegates else [UNUSED_SUBAGENT]
        middleware = [KeepsNotes(), SandboxPtcMiddleware(self.backend, ptc=ptc), *later]
        return create_deep_agent(
            self.model, self.tools, backend=self.backend, middleware=middleware, **defaults | options
        )

    def notices(self):
        """How often the latest request said that the sandbox is gone."""
        return sum(message.text == GONE for message in self.model.requests[-1][0])


def refund(order):
    return f"""tool_call refund '{{"n": {order}}}'"""


def questions(output):
    """Each interrupt's id, by the order that it asks about."""
    return {int(each.value["args"]["n"]): each.id for each in output["__interrupt__"]}


def printed(reply):
    assert reply.endswith(SUCCEEDED), reply
    return reply.removesuffix(SUCCEEDED)
