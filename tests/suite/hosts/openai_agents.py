"""An agent of the OpenAI Agents SDK with `code_mode`, on an SQLite store. A run is a conversation.

It is kept in a file: the items so far, the `RunState` of each pause, and the latest request.
"""

import asyncio
import contextlib
import inspect
import json
import tempfile
from pathlib import Path

from agents import Agent, FunctionTool, Runner, RunState, UserError, function_tool

from forkpoint import ForkpointError, Limits
from forkpoint.openai_agents import code_mode, decide
from forkpoint.tools.options import options_of
from tests.openai_agents.scripted import Obedient
from tests.suite import schemas
from tests.suite.adapters import Setup
from tests.suite.frameworks import Framework


def as_the_sdk_has_it(function):
    if schema := options_of(function).schema:
        return FunctionTool(function.__name__, "", schema, _arguments, strict_json_schema=False)
    if function.__name__ == "gated":

        async def gated(n: int = 0, until: str = "") -> int:
            return await inspect.unwrap(function)(n, until)

        return function_tool(gated, needs_approval=True)
    return function_tool(function, strict_mode=function.__name__ != "echo")


class Adapter(Framework):
    family = "openai_agents"

    @classmethod
    def warm(cls):
        async def first_turn():
            with tempfile.TemporaryDirectory() as folder:
                async with contextlib.AsyncExitStack() as stack:
                    await (adapter := Adapter(Setup(Path(folder)))).open(stack, store=None)
                    [call] = (await adapter.run("warm", "await tools.gated()"))["pending"]
                    await adapter.resume("warm", reject=[call["id"]])

        super().warm()
        asyncio.run(first_turn())

    async def open(self, stack, **options):
        setup = self.setup
        tools = [as_the_sdk_has_it(each) for each in setup.functions()]
        for name, schema in schemas.SCHEMAS.items() if setup.schemas else ():
            tools.append(FunctionTool(f"odd_{name}", "", schema, _arguments, strict_json_schema=False))
        self.agent = code_mode(
            Agent("suite", model=Obedient(), tools=tools),
            conversation=lambda run: run.context["name"],
            **self.options(Limits(**setup.limits)) | options,
        )

    def load(self, name):
        return self.read(name, {"items": [], "states": [], "request": None})

    async def state_of(self, name, saved):
        return await RunState.from_json(self.agent, saved, context_override={"name": name})

    async def turn(self, name, request):
        """`request` is a list of items, or a `RunState` as JSON."""
        self.write(name, self.load(name) | {"request": request})
        try:
            if isinstance(request, list):
                result = await Runner.run(self.agent, request, context={"name": name})
            else:
                result = await Runner.run(self.agent, await self.state_of(name, request))
        except UserError as error:
            raise error.__cause__ if isinstance(error.__cause__, ForkpointError) else error from None
        kept = self.load(name)
        if result.interruptions:
            state = result.to_state().to_json()
            self.write(name, kept | {"states": [*kept["states"], state], "request": state})
            return self.paused(name, [as_call(each) for each in result.interruptions])
        self.write(name, kept | {"items": (items := result.to_input_list())})
        told = next(each["output"] for each in reversed(items) if "output" in each)
        return self.ended(name, told if isinstance(told, str) else told[0]["text"])

    async def run(self, name, code, **flags):
        asked = {"role": "user", "content": json.dumps({"code": code, **flags})}
        return await self.turn(name, [*self.load(name)["items"], asked])

    async def answer(self, name, decisions, by):
        kept = self.load(name)
        if not decisions:
            return await self.turn(name, kept["request"])
        for saved in reversed(
            kept["states"]
        ):  # an answer that is sent again comes with the state that it had
            state = await self.state_of(name, saved)
            if (
                items := {each.call_id: each for each in state.get_interruptions()}
            ).keys() >= decisions.keys():
                break
        for id, decision in decisions.items():
            if by or decision.verb not in ("approve", "reject"):
                decide(state, items[id], decision.as_answer(items[id].name), by=by)
            else:
                getattr(state, decision.verb)(items[id])
        return await self.turn(name, state.to_json())

    async def cancel(self, name):
        """An application gives a pause up by not resuming it."""

    async def position(self, name):
        return len(self.load(name)["items"])

    async def fork(self, name, branch, at):
        kept = self.load(name)
        paused = kept["states"][-1] if (pending := await self.pending(name)) else None
        self.paused(branch, pending)
        self.write(branch, kept | {"items": kept["items"][:at], "request": paused})
        return branch


async def _arguments(context, arguments):
    return json.loads(arguments)


def as_call(item):
    tool, args, reason = item.name, json.loads(item.arguments), "approval"
    if tool.endswith("_call"):
        tool, args, reason = args["name"], args["args"], tool.removesuffix("_call")
    return {
        "id": item.call_id,
        "tool": tool,
        "args": args,
        "reason": "branch" if tool == "branch" else reason,
    }
