"""What the server serves. The model is scripted: it runs the user's message, and answers with the reply."""

from typing import Any, TypedDict

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.config import get_config
from langgraph.graph import StateGraph

from forkpoint import Interpreter
from forkpoint import langchain as forkpoint

refunds = []


class Scripted(GenericFakeChatModel):
    tool: str
    argument: str

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **__):
        if messages[-1].type == "tool":
            reply = AIMessage(messages[-1].text)
        else:
            call = {"name": self.tool, "args": {self.argument: messages[-1].text}, "id": f"c{len(messages)}"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def model(tool, argument):
    return Scripted(messages=iter(()), tool=tool, argument=argument, disable_streaming=True)


async def refund(order: int) -> str:
    """Refunds an order."""
    refunds.append(order)
    return f"refund {refunds.count(order)} of order {order}"


async def whose() -> str:
    """The thread's id."""
    return get_config()["configurable"]["thread_id"]


async def calculate(code: str) -> str:
    """Runs a script in an interpreter that is kept in a store."""
    async with Interpreter("sums", store="runs.db", tools=[whose]) as js:
        result = await js.run(code)
        async with await js.fork() as branch:
            await branch.run("1")
        return str(result)


agent = create_deep_agent(
    model("eval", "code"),
    [refund, whose],
    middleware=[forkpoint.CodeInterpreterMiddleware(ptc=["refund", "whose"])],
    interrupt_on={"refund": True},
)
backend = forkpoint.SandboxBackend()
shell = create_deep_agent(
    model("execute", "command"),
    [whose],
    backend=backend,
    middleware=[forkpoint.SandboxPtcMiddleware(backend)],
)
calculator = create_agent(model("calculate", "code"), [calculate])


class Request(TypedDict, total=False):
    code: str
    graph: str
    thread: str
    adopt: str
    reply: Any


async def run_script(request):
    return {"reply": await calculate(request["code"])}


async def fork(request):
    graph, config = globals()[request["graph"]], {"configurable": {"thread_id": request["thread"]}}
    forks = await forkpoint.fork_agent(graph, config, ["a", "b"])
    return {"reply": {name: each["configurable"]["thread_id"] for name, each in forks.items()}}


def one_node(function):
    return StateGraph(Request).add_node("only", function).set_entry_point("only").compile()


script, forker = one_node(run_script), one_node(fork)
