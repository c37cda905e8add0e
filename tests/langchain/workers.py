"""A way to run one test under `invoke` and `ainvoke`, on each checkpointer, and in processes that die."""

import asyncio
import contextlib
import json
import os
import signal

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from forkpoint import current_call
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.checkpointers import new_address, open_checkpointer
from tests.langchain.processes import _context
from tests.langchain.scripted import ScriptedModel, asking, thread


def follow(messages, tools):
    """Scripted: makes the calls that the user lists as JSON, one reply each, and then repeats the results."""
    start = max(at for at, each in enumerate(messages) if each.type == "human")
    results = [each.text for each in messages[start:] if isinstance(each, ToolMessage)]
    if not messages[start].text.startswith("["):
        return "+".join(each.text for each in messages if each.type == "human")
    steps, done = json.loads(messages[start].text), sum(each.type == "ai" for each in messages[start:])
    if done == len(steps):
        return " ".join(results)
    calls = [
        {"name": name, "args": args, "id": f"call-{done}-{at}"} for at, (name, args) in enumerate(steps[done])
    ]
    return AIMessage("", tool_calls=calls)


def plan(*steps):
    """What `follow` reads. A step is one call, or a list of them."""
    return json.dumps([step if isinstance(step, list) else [step] for step in steps])


def pay(n):
    return "pay", {"n": n}


def delegate(text, to="general-purpose"):
    return "task", {"description": text, "subagent_type": to}


def script(code):
    return "eval", {"code": code}


def spawn(text, to="general-purpose"):
    return script(f"await task({json.dumps({'description': text, 'subagentType': to})})")


ROUTES = {
    "direct": lambda *steps: plan(*steps),
    "task": lambda *steps: plan(delegate(plan(*steps))),
    "script": lambda *steps: plan(spawn(plan(*steps))),
    "deep": lambda *steps: plan(spawn(plan(delegate(plan(*steps))), "manager")),
}
"""Who makes the calls: the agent's model, or a sub-agent of the model, of a script, or of a sub-agent."""


def shop(saver, paid, *, guard=None, once=False, subagents=(), middleware=(), respond=follow):
    """`paid` gets each payment's number and key. `guard` is an `interrupt_mode`."""

    @tool
    def pay(n: int) -> str:
        """Pays an order."""
        paid(n, current_call().idempotency_key)
        return f"paid {n}"

    pay.metadata = {"once": True} if once else None
    model = ScriptedModel(respond=respond)

    def guards():
        return [HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=guard)] if guard else []

    clerk = create_agent(model, [pay], middleware=guards())
    clerk = {"name": "general-purpose", "description": "Pays.", "runnable": clerk}
    manager = {
        "name": "manager",
        "description": "Delegates.",
        "runnable": create_deep_agent(model, subagents=[clerk, *subagents]),
    }
    return create_deep_agent(
        model,
        [pay],
        subagents=[clerk, manager, *subagents],
        middleware=[CodeInterpreterMiddleware(ptc=["pay"]), *guards(), *middleware],
        checkpointer=saver,
    )


class Worker:
    def __init__(self, address, sync):
        self.address, self.sync, self.saver = address, sync, None

    @contextlib.asynccontextmanager
    async def connected(self):
        if self.sync and self.address != "memory":
            kind = PostgresSaver if self.address.startswith("host=") else SqliteSaver
            with kind.from_conn_string(self.address) as self.saver:
                self.saver.setup()
                if kind is SqliteSaver:
                    self.saver.conn.execute("PRAGMA synchronous=OFF")
                yield self
        else:
            async with open_checkpointer(self.address) as self.saver:
                yield self

    async def call(self, agent, method, *arguments):
        if self.sync:
            return await asyncio.to_thread(getattr(agent, method), *arguments)
        return await getattr(agent, f"a{method}")(*arguments)

    async def send(self, agent, input, config=None):
        """`input` is the user's text, or what `invoke` takes."""
        return await self.call(
            agent, "invoke", asking(input) if isinstance(input, str) else input, config or thread()
        )

    async def answer(self, agent, answer, config=None):
        return await self.send(agent, Command(resume=answer), config)

    async def history(self, agent):
        if self.sync:
            return list(agent.get_state_history(thread()))
        return [state async for state in agent.aget_state_history(thread())]

    async def die(self, input, *, paying, **options):
        """Sends `input` in another process, which is killed in that payment. Returns its keys."""
        reader, writer = _context.Pipe(duplex=False)
        child = _context.Process(target=_die, args=(self.address, self.sync, input, paying, options, writer))
        child.start()
        await asyncio.to_thread(child.join)
        assert child.exitcode == -signal.SIGKILL
        with reader, writer:
            return dict(iter(lambda: reader.recv() if reader.poll() else None, None))


def _die(address, sync, input, paying, options, writer):
    os.environ["FORKPOINT_LEASE_SECONDS"] = "0.2"

    def paid(n, key):
        writer.send((n, key))
        if n == paying:
            os.kill(os.getpid(), signal.SIGKILL)

    async def main():
        async with Worker(address, sync).connected() as worker:
            await worker.send(shop(worker.saver, paid, **options), input)

    asyncio.run(main())


def _workers(*names):
    @pytest.fixture(params=names)
    async def fixture(request):
        kind, _, method = request.param.partition("-")
        async with Worker(new_address(kind, request), method == "invoke").connected() as worker:
            yield worker

    return fixture


_DURABLE = ("sqlite-invoke", "sqlite-ainvoke", "postgres-invoke", "postgres-ainvoke")
worker = _workers("memory-invoke", "memory-ainvoke")
durable_worker = _workers(*_DURABLE)
any_worker = _workers("memory-invoke", "memory-ainvoke", *_DURABLE)
