"""`@forkpoint.tool`, and LangChain's own kinds of tool, in an agent."""

import asyncio
import functools
from decimal import Decimal
from typing import Annotated

import pydantic.v1
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRequest, ModelResponse
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Field, field_validator

import forkpoint
from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.tools.tool import BadArguments
from tests.langchain.agents import APPROVE, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, calling, obey, run, thread


def agent_with(tools, ptc, *after, model=None, **options):
    middleware = [CodeInterpreterMiddleware(ptc=ptc, **options), *after]
    return create_agent(model or ScriptedModel(), tools, middleware=middleware, checkpointer=InMemorySaver())


def refunding(ran):
    @forkpoint.tool(name="refund", approval=lambda amount, dry_run: amount > 100 and not dry_run)
    def pay_back(amount: Decimal, dry_run: bool = False) -> str:
        """Refunds."""
        ran.append((amount, dry_run))
        return "done"

    return pay_back


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    "given",
    [
        lambda f: ([f], ["refund"]),
        lambda f: ([f], ["pay_back"]),
        lambda f: ([f], [f]),
        lambda f: ([], [f]),
        lambda f: ([], [tool(logged(f))]),
        lambda f: ([StructuredTool.from_function(f, name="refund").model_copy()], ["refund"]),
    ],
)
async def test_a_name_and_a_predicate_hold_however_the_function_is_given(given):
    ran = []
    agent = agent_with(*given(refunding(ran)))
    code = "await tools.refund({amount: '5'}); await tools.refund({amount: '500', dryRun: true})"
    output = await agent.ainvoke(asking(f"{code}; await tools.refund({{amount: '500'}})"), thread())
    assert (len(output["__interrupt__"]), ran) == (1, [(5, False), (500, True)])
    assert answer(await resume(agent, APPROVE)) == "<result>done</result>"
    assert ran[2:] == [(500, False)]


async def test_langchains_name_for_a_renamed_tool_still_reaches_it_and_its_guard():
    ran, guard = [], HumanInTheLoopMiddleware({"pay_back": True}, interrupt_mode="per_call")
    agent = agent_with([refunding(ran)], ["refund"], guard)
    code = "await Promise.all([tools.payBack({amount: 1}), tools.refund({amount: 2})])"
    assert (len((await agent.ainvoke(asking(code), thread()))["__interrupt__"]), ran) == (2, [])


async def test_a_direct_call_runs_with_the_arguments_that_its_predicate_judged():
    def respond(messages, tools):
        if isinstance(messages[-1], ToolMessage):
            return obey(messages, tools)
        return calling("pay_back", {"amount": 500, "dryRun": True})

    ran = []
    assert await run(agent_with([refunding(ran)], [], model=ScriptedModel(respond=respond)), "go") == "done"
    assert ran == [(500, True)]


async def test_options_on_the_method_of_a_tool_class_hold():
    class Slow(BaseTool):
        name: str = "slow"
        description: str = "Waits."

        def _run(self) -> None: ...

        @forkpoint.tool(timeout=0.01)
        async def _arun(self) -> None:
            await asyncio.Event().wait()

    assert "TimeoutError" in await run(agent_with([Slow()], ["slow"]), "await tools.slow()")


class Order(BaseModel):
    order: int = Field(alias="orderNo")

    @field_validator("order")
    @classmethod
    def exists(cls, order):
        assert order < 10, "no such order"
        return order


class OldOrder(pydantic.v1.BaseModel):
    order: int


def with_injections(order: int, runtime: ToolRuntime, state: Annotated[dict, InjectedState]) -> int:
    return order


def ordering(schema, function=lambda order: order):
    return StructuredTool.from_function(function, name="gated", description="Orders.", args_schema=schema)


@pytest.mark.parametrize(
    ("gated", "good", "bad"),
    [
        (ordering(Order), "{order_no: 7}", "{orderNo: 70}"),
        (ordering(OldOrder), "{order: 7}", "{order: 'x'}"),
        (ordering(None, with_injections), "{order: 7}", "{}"),
        (ordering({"properties": {"order": {"type": "integer"}}}), "{order: 7}", "{orderId: 7}"),
    ],
)
async def test_bad_arguments_fail_before_a_guard_asks(gated, good, bad):
    guard = HumanInTheLoopMiddleware({"gated": True}, interrupt_mode="per_call")
    agent = agent_with([gated], ["gated"], guard)
    assert 'type="TypeError">Bad arguments for gated: order' in await run(agent, f"await tools.gated({bad})")
    assert "__interrupt__" in await agent.ainvoke(asking(f"await tools.gated({good})"), thread())
    assert answer(await resume(agent, APPROVE)) == "<result>7</result>"


def test_a_validator_that_reads_an_injected_field_is_left_to_the_call():
    class Arguments(BaseModel):
        state: Annotated[dict, InjectedState]
        order: int

        @field_validator("order")
        @classmethod
        def is_theirs(cls, order, info):
            assert info.data["state"] and order in info.data["state"]["orders"]
            return order

    validate = Exposed(ordering(Arguments, lambda order, state: order)).described.validate
    assert validate({"order": 7}) == {"order": 7}
    with pytest.raises(BadArguments, match="order: "):
        validate({"order": "x"})


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (ToolMessage("hi", tool_call_id="own"), "hi"),
        (Command(update={"messages": [ToolMessage("hi", tool_call_id="own")]}), "hi"),
        (Command(update={"messages": [{"role": "tool", "content": "hi", "tool_call_id": ""}]}), "hi"),
        (Command(update={"messages": [AIMessage("hi")]}), "hi"),
        ([Command(update={}), ToolMessage("hi", tool_call_id="own")], "hi"),
        ([ToolMessage("first", tool_call_id="a"), ToolMessage("hi", tool_call_id="b")], "hi"),
        (Command(update={}), ""),
        (ToolMessage("no", tool_call_id="own", status="error"), "ToolError: no"),
    ],
)
@pytest.mark.parametrize("sync", [True, False])
def test_a_reply_with_an_id_of_its_own_is_its_text(reply, text, sync):
    agent = agent_with([ordering(None, lambda: reply)], ["gated"])
    request = asking("`(${await tools.gated().catch(String)})`"), thread()
    output = agent.invoke(*request) if sync else asyncio.run(agent.ainvoke(*request))
    assert answer(output) == f"<result>({text})</result>"


@pytest.mark.parametrize("make", [CodeInterpreterMiddleware, SandboxPtcMiddleware])
async def test_a_model_call_can_be_wrapped_outside_a_graph(make):
    middleware, seen = make(ptc=["refund"]), []
    request = ModelRequest(model=ScriptedModel(), messages=[], tools=[tool(refunding([]))])

    def handler(request):
        seen.append(request.system_message.text)
        return ModelResponse([AIMessage("")])

    middleware.wrap_model_call(request, handler)
    await middleware.awrap_model_call(request, lambda request: asyncio.to_thread(handler, request))
    assert seen[0] == seen[1]
    assert "/** Refunds. [has effects, may need approval] */" in seen[0]


async def test_the_prompt_marks_what_a_guard_asks_about():
    model, guard = ScriptedModel(), HumanInTheLoopMiddleware({"gated": True})
    await run(agent_with([ordering(Order)], ["gated"], guard, model=model), "1")
    assert "[has effects, needs approval] */\ntools.gated(args: {orderNo:" in model.requests[0][0][0].text


async def test_no_room_for_a_result_still_runs_the_script():
    ran = []
    agent = agent_with([refunding(ran)], ["refund"], max_result_chars=0)
    reply = await run(agent, "console.log('printed'); (await tools.refund({amount: 1})).repeat(999)")
    assert ran and "<result>" in reply and len(reply) < 500 and "printed" not in reply
