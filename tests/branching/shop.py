"""A Deep Agent with tools of each class of effect. Its scripted model makes the calls that it is sent."""

import json

from deepagents import create_deep_agent
from langchain_core.tools import ToolException
from langchain_core.tools import tool as langchain_tool

from forkpoint import tool
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.branching.rig import RuleModel, call, results, thread


def direct(name, **args):
    return [[name, args]]


def script(code, **args):
    return direct("eval", code=code, **args)


def task(calls):
    return direct("task", description=json.dumps(calls), subagent_type="general-purpose")


def obey(messages):
    """LAST in an argument stands for the first line of the latest result."""
    start = max(at for at, each in enumerate(messages) if each.type == "human" and each.text[0] == "[")
    listed, done = json.loads(messages[start].text), results(messages[start:])
    if len(done) == len(listed):
        return "done"
    name, args = listed[len(done)]
    return call(
        name, **{key: done[-1].split("\n")[0] if each == "LAST" else each for key, each in args.items()}
    )


class Shop:
    def __init__(self, checkpointer, *, guard=True, tools=(), ptc=(), middleware=(), mode=None, **options):
        self.done, self.requests, self.broken = [], [], {}
        """`broken` has an exception for the next offer of each n."""

        @tool(read_only=True)
        def price(n: int) -> int:
            """Looks a price up."""
            self.done.append(f"price {n}")
            return 10 * n

        @langchain_tool
        def offer(n: int) -> str:
            """Sends an offer, and returns its id."""
            if n in self.broken:
                raise self.broken.pop(n)
            self.done.append(f"offer {n}")
            return f"offer-{n}"

        def mail(text: str) -> str:
            """Sends a mail."""
            self.done.append(f"mail {text}")
            return "sent"

        def refund(n: int) -> str:
            """Refunds an order."""
            self.done.append(f"refund {n}")
            return "refunded"

        @tool(revert=lambda args, result: self.done.append(f"cancel {args['n']} {result}"))
        def book(n: int) -> dict:
            """Books a seat."""
            self.done.append(f"book {n}")
            return {"booking": n}

        offer.handle_tool_error = True
        scripts = CodeInterpreterMiddleware(ptc=["price", "offer", "mail", "refund", "book", *ptc], mode=mode)
        self.agent = create_deep_agent(
            RuleModel(rule=obey, requests=self.requests),
            [price, offer, mail, refund, book, *tools],
            middleware=[scripts, *middleware],
            interrupt_on=guard and {"refund": guard},
            checkpointer=checkpointer,
            **options,
        )

    def refuse(self, n):
        self.broken[n] = ToolException("the customer has opted out")

    async def ask(self, calls, config=None, **options):
        return await self.agent.ainvoke(asking(calls), config or thread(), **options)

    async def messages(self, config=None):
        return (await self.agent.aget_state(config or thread())).values["messages"]


def asking(calls):
    return {"messages": [("user", json.dumps(calls))]}
