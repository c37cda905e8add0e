"""A Deep Agent with `CodeInterpreterMiddleware`, on LangGraph's `InMemorySaver`. A run is a thread."""

import asyncio
import contextlib
import inspect

from deepagents import create_deep_agent
from langchain_core.tools import StructuredTool
from langgraph.errors import is_invalid_resume
from langgraph.types import Command

from forkpoint import UsageError, values
from forkpoint.driver.plans import plan_json
from forkpoint.driver.record import call_json
from forkpoint.langchain import CodeInterpreterMiddleware, branches_of, calls_of, fork_agent, revert_thread
from forkpoint.tools.options import options_of
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import REPAIR, ScriptedModel, thread
from tests.suite import model, schemas
from tests.suite.adapters import Embedded, Setup
from tests.suite.replies import read_text

OPTIONS = {"compute_seconds": "timeout", "max_calls": "max_ptc_calls", "memory_bytes": "memory_limit"}
REASONS = {
    "uncertain_call": "uncertain",
    "branch": "branch",
    "external_call": "external",
    "question": "question",
}


def as_langchain_has_it(function):
    """The basic tools say what they need in LangChain's way. All others keep forkpoint's `@tool`."""
    if not function.__module__.endswith(".basic"):
        return function
    metadata = {"once": True} if function.__name__ in ("charge", "fail") else None
    return StructuredTool.from_function(coroutine=inspect.unwrap(function), metadata=metadata)


class Adapter(Embedded):
    family = "langchain"
    is_private = True

    @classmethod
    def warm(cls):
        async def first_turn():
            async with contextlib.AsyncExitStack() as stack:
                await (adapter := Adapter(Setup(None))).open(stack)
                await adapter.run("warm", "1")

        super().warm()
        asyncio.run(first_turn())

    async def checkpointer_address(self):
        return "memory"

    async def open(self, stack):
        setup = self.setup
        tools = {each.__name__: as_langchain_has_it(each) for each in setup.functions()}
        for name, schema in schemas.SCHEMAS.items() if setup.schemas else ():
            tools[f"odd_{name}"] = StructuredTool(
                name=f"odd_{name}", args_schema=schema, coroutine=_arguments
            )
        # LangChain cannot make a tool of a function that takes one dict, so only scripts get those.
        scripts_own = [tools.pop(name) for name in list(tools) if options_of(tools[name]).schema]
        options = {OPTIONS[name]: value for name, value in setup.limits.items()} | setup.language_option
        options["approvals"] = "plan" if setup.plans else "each"
        self.agent = create_deep_agent(
            ScriptedModel(respond=model.respond),
            list(tools.values()),
            middleware=[CodeInterpreterMiddleware(ptc=[*tools, *scripts_own], **options)],
            interrupt_on={"gated": True},
            checkpointer=await stack.enter_async_context(
                open_checkpointer(await self.checkpointer_address())
            ),
        )

    async def run(self, name, code):
        return self.result_of(await self.agent.ainvoke({"messages": [("user", code)]}, thread(name)))

    async def resume(self, name, approve=(), reject=(), retry=(), edit=None, results=None, by=None):
        answers = {id: {"type": "approve"} for id in approve}
        answers |= {id: {"type": "reject"} for id in reject} | {id: {"type": "retry"} for id in retry}
        answers |= {id: {"type": "respond", "message": value} for id, value in (results or {}).items()}
        for call in await self.pending(name) if edit or results else ():
            if call["id"] in (edit or {}):
                action = {"name": call["tool"], "args": edit[call["id"]]}
                answers[call["id"]] = {"type": "edit", "edited_action": action}
            elif call["reason"] == "branch" and call["id"] in answers:
                answers[call["id"]] = results[call["id"]]
        return await self.answer(
            name, {id: each | {"by": by} if by else each for id, each in answers.items()}
        )

    async def answer(self, name, answers):
        try:
            output = await self.agent.ainvoke(Command(resume=answers) if answers else None, thread(name))
        except Exception as error:
            raise UsageError(str(error)) if is_invalid_resume(error) else error from None
        return self.result_of(output)

    async def repair(self, name, code):
        return await self.run(name, REPAIR + code)

    async def calls(self, name):
        return [call_json(call) for call in await calls_of(self.agent, thread(name))]

    async def preview(self, name, **amendments):
        if amendments:
            await self.answer(name, {(await self.preview(name))["interrupt"]: {"type": "edit", **amendments}})
        [question] = (await self.agent.aget_state(thread(name))).interrupts
        return question.value | {"interrupt": question.id}

    async def approve_plan(self, name, plan, by):
        return await self.answer(name, {plan["interrupt"]: {"type": "approve", "by": by}})

    async def cancel(self, name):
        await self.agent.ainvoke({"messages": [("user", model.NO_SCRIPT)]}, thread(name))

    async def pending(self, name):
        return [as_call(each) for each in (await self.agent.aget_state(thread(name))).interrupts]

    async def position(self, name):
        return (await self.agent.aget_state(thread(name))).config["configurable"]["checkpoint_id"]

    async def fork(self, name, branch, at):
        config = {"configurable": {"thread_id": name} | ({"checkpoint_id": at} if at else {})}
        return (await fork_agent(self.agent, config, [branch]))[branch]["configurable"]["thread_id"]

    async def stage(self, name, codes):
        forks = await fork_agent(self.agent, thread(name), list(codes), effects="stage")
        for branch, code in codes.items():
            await self.run(forks[branch]["configurable"]["thread_id"], code)
        return [{"name": branch, "plan": plan_json(await forks.plan(branch))} for branch in codes]

    async def commit(self, name, branch, by):
        forks = await branches_of(self.agent, thread(name))
        await forks.adopt(branch["name"], approve=await forks.plan(branch["name"]), by=by)

    async def revert(self, name):
        return {"status": "done", "value": (await revert_thread(self.agent, thread(name))).value}

    def result_of(self, output):
        if questions := output.get("__interrupt__"):
            return {"status": "paused", "pending": [as_call(each) for each in questions]}
        told = next(each for each in reversed(output["messages"]) if each.type == "tool")
        return read_text(told.text, self.setup.language)


async def _arguments(**arguments):
    return arguments


def as_call(question):
    value = question.value
    if (reason := REASONS.get(value.get("type"), "approval")) == "branch":
        value = {"name": "branch", "args": {"values": value["values"]}}
    elif value.get("type") == "plan":
        value = {"name": "plan", "args": {}}
    [action] = [value] if "name" in value else value["action_requests"]
    return {
        "id": question.id,
        "tool": action["name"],
        "args": values.to_json(action["args"]),
        "reason": reason,
    }
