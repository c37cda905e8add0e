"""A Pydantic AI agent with `CodeMode`, on an SQLite store. A run is a conversation, kept in a file."""

import asyncio
import contextlib
import inspect
import json
import os
import tempfile
from pathlib import Path

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
)
from pydantic_ai.messages import repair_messages
from pydantic_ai.models.function import FunctionModel

from forkpoint import Limits
from forkpoint.pydantic_ai import CodeMode
from forkpoint.tools.options import options_of
from tests.suite import schemas
from tests.suite.adapters import Setup
from tests.suite.frameworks import Framework


async def respond(messages, info):
    """A scripted model. A prompt that is a JSON object is what it sends to `run_code`."""
    last = messages[-1].parts[-1]
    if last.part_kind == "user-prompt" and last.content.startswith("{"):
        return ModelResponse([ToolCallPart("run_code", last.content, "call_0")])
    return ModelResponse([TextPart("Done.")])


def as_pydantic_ai_has_it(function):
    if schema := options_of(function).schema:
        return Tool.from_schema(_arguments, function.__name__, None, schema)
    if function.__name__ == "pack":  # the fields of a lone model would become the tool's own arguments
        signature = inspect.signature(function)
        spare = inspect.Parameter("spare", inspect.Parameter.KEYWORD_ONLY, default=0, annotation=int)

        async def pack(box, spare=0):
            return await function(box)

        pack.__signature__ = signature.replace(parameters=[*signature.parameters.values(), spare])
        pack.__annotations__ = function.__annotations__ | {"spare": int}
        return pack
    if function.__name__ == "gated":  # it gets its approval from its toolset, and so only as it runs

        async def gated(n: int = 0, until: str = "") -> int:
            return await function(n, until)

        return gated
    return function


class Adapter(Framework):
    family = "pydantic_ai"

    @classmethod
    def warm(cls):
        async def first_turn():
            with tempfile.TemporaryDirectory() as folder:
                async with contextlib.AsyncExitStack() as stack:
                    await (adapter := Adapter(Setup(Path(folder)))).open(stack, store=None)
                    await adapter.run("warm", "1")

        super().warm()
        asyncio.run(first_turn())

    async def open(self, stack, **options):
        setup = self.setup
        tools = [as_pydantic_ai_has_it(each) for each in setup.functions()]
        for name, schema in schemas.SCHEMAS.items() if setup.schemas else ():
            tools.append(Tool.from_schema(_arguments, f"odd_{name}", None, schema))
        toolset = FunctionToolset(tools).approval_required(lambda ctx, tool, args: tool.name == "gated")
        self.agent = Agent(
            FunctionModel(respond),
            toolsets=[toolset],
            output_type=[str, DeferredToolRequests],
            capabilities=[CodeMode(**self.options(Limits(**setup.limits)) | options)],
        )

    def load(self, name):
        path = self.setup.folder / f"{name}.json"
        return ModelMessagesTypeAdapter.validate_json(path.read_bytes()) if path.exists() else []

    def save(self, name, messages):
        draft = self.setup.folder / f"{name}.{os.getpid()}"
        draft.write_bytes(ModelMessagesTypeAdapter.dump_json(messages))
        draft.replace(self.setup.folder / f"{name}.json")

    async def turn(self, name, prompt, messages, results=None):
        """As the manual says, it saves the messages before the tools run."""
        options = {"message_history": messages, "conversation_id": name, "deferred_tool_results": results}
        async with self.agent.iter(prompt, **options) as run:
            async for node in run:
                if prompt and Agent.is_call_tools_node(node):
                    self.save(name, run.all_messages())
        self.save(name, run.result.all_messages())
        if isinstance(requests := run.result.output, DeferredToolRequests):
            pending = [as_call(each, requests) for each in requests.approvals + requests.calls]
            return self.paused(name, pending)
        parts = [part for message in run.result.all_messages() for part in message.parts]
        told = next(part for part in reversed(parts) if part.part_kind == "tool-return")
        return self.ended(name, told.content[0] if told.files else told.content)

    async def run(self, name, code, **flags):
        return await self.turn(name, json.dumps({"code": code, **flags}), self.load(name))

    async def answer(self, name, decisions, by):
        results = DeferredToolResults(answered_by=dict.fromkeys(decisions, by) if by else {})
        for id, (verb, value) in decisions.items():
            if verb == "results":
                results.calls[id] = value
            elif verb == "reject":
                results.approvals[id] = ToolDenied()
            else:
                results.approvals[id] = ToolApproved(override_args=value)
                results.metadata[id] = {"forkpoint": {"retry": verb == "retry"}}
        messages = self.load(name)
        while not (isinstance(messages[-1], ModelResponse) and messages[-1].tool_calls):
            messages.pop()  # as a client has them whose request is being repeated
        return await self.turn(name, None, messages, results if decisions else None)

    async def cancel(self, name):
        await self.turn(name, "Never mind.", repair_messages(self.load(name)))

    async def position(self, name):
        return len(self.load(name))

    async def fork(self, name, branch, at):
        self.save(branch, messages := self.load(name)[:at])
        if messages[-1].tool_calls:
            await self.turn(branch, None, messages)
        return branch


async def _arguments(**arguments):
    return arguments


def as_call(call, requests):
    reason = requests.metadata[call.tool_call_id]["forkpoint"]["reason"]
    return {"id": call.tool_call_id, "tool": call.tool_name, "args": call.args, "reason": reason}
