"""A scripted model and LangChain tools for the agent workflows. They note what they were asked."""

import asyncio
import json
from datetime import timedelta
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.types import interrupt
from temporalio import activity
from temporalio.deepagents import activity_as_tool, tool_as_activity

import forkpoint
from forkpoint import current_call
from forkpoint.temporal import ForkpointPlugin
from tests.langchain.scripted import ScriptedModel, obey
from tests.temporal import shop
from tests.temporal.harness import QUICK, until

TOOL_THEN_SUBAGENT = {
    "interpreter": "await task({description: `city ${await tools.same({value: 7})}`})",
    "ptc": "await spawnAgent(`city ${await toolCall('same', {value: 7})}`)",
    "stock": "await task({description: `city ${await tools.same({value: 7})}`,"
    " subagentType: 'general-purpose'})",
}
HINT = "Hint: "
requests = []
"""The messages of every request to the model."""


def respond(messages, tools):
    """As `obey`, and told "do [[NAME, ARGUMENTS], ...]" it makes those calls. Its answers show any hint."""
    hints = [each.text for each in messages if each.text.startswith(HINT)]
    requests.append(messages)
    messages = [each for each in messages if not each.text.startswith(HINT)]
    if isinstance(last := messages[-1], HumanMessage) and last.text.startswith("do "):
        calls = enumerate(json.loads(last.text.removeprefix("do ")))
        return AIMessage(
            "", tool_calls=[{"name": n, "args": args, "id": f"call_{i}"} for i, (n, args) in calls]
        )
    if isinstance(last, HumanMessage) and last.text.startswith("say "):
        tools = ()
    reply = obey(messages, tools)
    return " ".join([reply, *hints]) if isinstance(last, ToolMessage) or not tools else reply


class Model(ScriptedModel):
    def bind_tools(self, tools, **_):
        return super().bind_tools([each["function"] for each in tools])

    async def _agenerate(self, messages, *arguments, **options):
        if messages[-1].text == "say it slowly":  # until a branch has been asked
            shop.executions.append(("thinking", None))
            await until(lambda: requests)
        return await super()._agenerate(messages, *arguments, **options)


def plugin(**options):
    return ForkpointPlugin(
        model_provider=lambda name: Model(respond=respond), tool_activity_options=QUICK, **options
    )


@tool
def same(value: Any = None) -> Any:
    """Returns its argument."""
    shop.executions.append(("same", value))
    return value


@tool
async def count() -> int:
    """Returns 1, then 2, and so on."""
    shop.executions.append(("count", current_call().idempotency_key))
    return len(shop.ran("count"))


@tool
async def nap(ms: int) -> int:
    """Sleeps."""
    return await shop.wait(ms)


@tool
async def gated(n: int) -> int:
    """Needs approval where the agent says so."""
    shop.executions.append(("gated", n))
    return 10 * n


@tool
async def failing(kind: str = "raised") -> None:
    """Fails."""
    shop.executions.append(("failing", kind))
    raise ToolException("no such order") if kind == "handled" else ValueError("the database is down")


@tool
async def single(n: int = 0) -> str:
    """Must not be tried twice. With n, it times out the first time."""
    shop.executions.append(("single", n))
    if not n:
        raise ValueError("the card was declined")
    await asyncio.sleep(60 if len(shop.ran("single")) == 1 else 0)
    return "charged"


@tool
async def sized(size: int) -> str:
    """Returns that much text."""
    return await shop.text(size)


@tool
async def ask(question: str) -> Any:
    """Asks the user. It is workflow code."""
    return interrupt(question)


@tool
@forkpoint.tool(approval=lambda amount: amount > 5, timeout=7200)
async def wire(amount: int) -> bool:
    """Sends money, and says whether its activity may take two hours."""
    shop.executions.append(("wire", amount))
    return activity.info().start_to_close_timeout > timedelta(hours=2)


failing.handle_tool_error = True
single.metadata = {"once": True}

MINUTE = timedelta(minutes=1)
TOOLS = [
    *(
        tool_as_activity(each, start_to_close_timeout=MINUTE)
        for each in (same, count, nap, gated, failing, sized)
    ),
    tool_as_activity(single, start_to_close_timeout=timedelta(seconds=1.5)),
    activity_as_tool(shop.text, start_to_close_timeout=MINUTE),
    ask,
]
MORE_TOOLS = [
    tool_as_activity(wire, start_to_close_timeout=MINUTE),
    activity_as_tool(shop.photo, start_to_close_timeout=MINUTE),
    activity_as_tool(shop.declined, name="pay", start_to_close_timeout=MINUTE, summary="Takes a payment"),
]
"""Not in TOOLS, since the committed histories were recorded without them."""
