"""A tool that a script calls has all that the SDK gives one that the model calls."""

import asyncio
import datetime
import json
import sys
from decimal import Decimal

import pytest
from agents import (
    Agent,
    AgentHooks,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    ToolExecutionConfig,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputImage,
    UserError,
    function_tool,
    tool_input_guardrail,
    tool_namespace,
    tool_output_guardrail,
)
from agents.mcp import MCPServerStdio
from agents.tool_context import ToolContext
from pydantic import BaseModel

from forkpoint import Interpreter, UsageError, current_call
from forkpoint.openai_agents import code_mode
from tests.openai_agents.scripted import Obedient, agent_with, script, told, value
from tests.pictures import BLOCK

CAUGHT = ".catch(error => `${error.name}: ${error.message}`)"


@function_tool
async def double(n: int, plus: int = 0) -> int:
    """Twice n."""
    return 2 * n + plus


@pytest.mark.parametrize("language", ["javascript", "python"])
async def test_the_model_sees_one_tool_and_the_original_agent_is_unchanged(language):
    original = Agent("clerk", instructions=lambda run, agent: "Be brief.", model=Obedient(), tools=[double])
    result = await Runner.run(code_mode(original, language=language), script('await tools.double({"n": 21})'))
    assert value(result) == "42"
    offered = original.model.first_call
    assert [tool.name for tool in offered.tools] == ["run_code"]
    assert offered.system_instructions.startswith("Be brief.") and "Twice n." in offered.system_instructions
    assert (original.tools, original.hooks) == ([double], None)


async def test_a_clone_with_other_tools_still_has_scripts():
    clone = agent_with().clone(tools=[double], hooks=None)
    assert value(await Runner.run(clone, script("await tools.double({n: 2})"))) == "4"


async def test_some_tools_stay_the_models():
    def named(name, **options):
        return function_tool(lambda: name, name_override=name, **options)

    helper = Agent("helper", model=Obedient()).as_tool("helper", "Helps.")
    own = {"tool_use_behavior": {"stop_at_tool_names": ["finish"]}}
    tools = [double, named("finish"), helper, named("other")]
    for selector, kept in [("all", ["finish", "helper"]), (["double", "helper"], ["finish", "other"])]:
        agent = agent_with(*tools, own=own, tools=selector)
        result = await Runner.run(agent, script("await tools.helper({input: 'Hello.'})"))
        assert [tool.name for tool in agent.model.first_call.tools] == [*kept, "run_code"]
    assert value(result) == "Done."


async def test_runs_at_the_same_time_each_have_their_own_context_and_tools():
    both = asyncio.Barrier(2)

    @function_tool
    async def whoami(run: ToolContext[str]) -> str:
        await both.wait()
        return f"{run.context} {run.tool_name} {run.agent.name} {current_call().labels['user']}"

    only_ann = function_tool(
        lambda: 1, name_override="secret", is_enabled=lambda run, _: run.context == "ann"
    )
    agent = agent_with(whoami, only_ann, labels=lambda run: {"user": run.context})
    asked = script("`${await tools.whoami()} ${await tools.secret().catch(error => error.name)}`")
    ann, bob = await asyncio.gather(*(Runner.run(agent, asked, context=each) for each in ("ann", "bob")))
    assert (value(ann), value(bob)) == ("ann whoami clerk ann 1", "bob whoami clerk bob ReferenceError")


async def test_the_runs_hooks_and_the_agents_see_each_inner_call():
    class Noting:
        def __init__(self):
            self.seen = []

        async def on_llm_start(self, *_):
            self.seen.append("model")

        async def on_tool_start(self, context, agent, tool):
            self.seen.append(tool.name)

        async def on_tool_end(self, context, agent, tool, result):
            self.seen.append(result if tool.name == "double" else "end")

    class OfRun(Noting, RunHooks): ...

    class OfAgent(Noting, AgentHooks): ...

    of_run, of_agent = OfRun(), OfAgent()
    agent = agent_with(double, own={"hooks": of_agent})
    await Runner.run(agent, script("await tools.double({n: await tools.double({n: 1})})"), hooks=of_run)
    assert of_run.seen == of_agent.seen == ["model", "run_code", "double", 2, "double", 4, "end", "model"]


async def test_inner_calls_are_traced_inside_their_script(spans):
    gated = function_tool(lambda: 1, name_override="gated", needs_approval=True)
    await Runner.run(agent_with(double, gated), script("await tools.double({n: 1}); await tools.gated()"))
    inner, outer = (span for span in spans if span.span_data.type == "function")
    assert (inner.span_data.name, inner.span_data.input, inner.span_data.output) == ("double", '{"n": 1}', 2)
    assert (outer.span_data.name, inner.parent_id) == ("run_code", outer.span_id)
    assert [span.span_data.name for span in spans if span.span_data.type == "agent"] == ["clerk"]


@tool_input_guardrail
def not_too_much(data):
    n = json.loads(data.context.tool_arguments)["n"]
    if n > 1000:
        return ToolGuardrailFunctionOutput.raise_exception()
    return (
        ToolGuardrailFunctionOutput.reject_content("Too much.")
        if n > 100
        else ToolGuardrailFunctionOutput.allow()
    )


@tool_output_guardrail
def no_secrets(data):
    is_secret = "secret" in data.output
    return (
        ToolGuardrailFunctionOutput.reject_content("Withheld.")
        if is_secret
        else ToolGuardrailFunctionOutput.allow()
    )


@pytest.fixture
def paid():
    return []


def paying(paid, **options):
    @function_tool(tool_input_guardrails=[not_too_much], tool_output_guardrails=[no_secrets], **options)
    async def pay(n: int) -> str:
        paid.append(n)
        return "the secret" if n == 7 else "paid"

    return pay


async def test_a_guardrails_rejection_is_an_exception_and_what_it_withholds_is_not_stored(paid, tmp_path):
    agent = agent_with(paying(paid), store=tmp_path / "runs.db", conversation="chat")
    code = f"(await Promise.all([1, 500, 7].map(n => tools.pay({{n}}){CAUGHT}))).join(' | ')"
    result = await Runner.run(agent, script(code))
    assert (value(result), paid) == ("paid | RejectedError: Too much. | ToolError: Withheld.", [1, 7])
    assert (len(result.tool_input_guardrail_results), len(result.tool_output_guardrail_results)) == (3, 2)
    async with Interpreter("chat", store=tmp_path / "runs.db") as run:
        assert "the secret" not in repr(await run.calls())


async def test_a_tripwire_ends_the_run_even_if_the_script_catches_it(paid):
    code = f"for (const n of [1, 5000, 2]) await tools.pay({{n}}){CAUGHT}"
    with pytest.raises(ToolInputGuardrailTripwireTriggered):
        await Runner.run(agent_with(paying(paid)), script(code))
    assert paid == [1]


async def test_guardrails_can_come_before_an_approval(paid):
    config = RunConfig(tool_execution=ToolExecutionConfig(pre_approval_tool_input_guardrails=True))
    code = f"await Promise.all([500, 1].map(n => tools.pay({{n}}){CAUGHT}))"
    result = await Runner.run(agent_with(paying(paid, needs_approval=True)), script(code), run_config=config)
    assert [item.arguments for item in result.interruptions] == ['{"n": 1}']


async def test_the_runs_limit_on_concurrency_holds():
    running, most = [], []

    @function_tool
    async def work() -> None:
        running.append(1)
        await asyncio.sleep(0.001)
        most.append(len(running))
        running.pop()

    config = RunConfig(tool_execution=ToolExecutionConfig(max_function_tool_concurrency=1))
    await Runner.run(
        agent_with(work), script("await Promise.all([1, 2, 3].map(() => tools.work()))"), run_config=config
    )
    assert most == [1, 1, 1]


async def test_failures_are_exceptions_in_the_tools_own_words():
    def fail() -> int:
        raise ValueError("disk 3 is full")

    async def hang() -> None:
        await asyncio.Future()

    tools = [
        function_tool(fail),
        function_tool(fail, name_override="tactful", failure_error_function=lambda *_: "Try later."),
        function_tool(fail, name_override="fatal", failure_error_function=None),
        function_tool(hang, timeout=0.01, timeout_error_function=lambda *_: "Too slow."),
    ]
    agent = agent_with(*tools)
    code = f"(await Promise.all(['fail', 'tactful', 'hang'].map(name => tools[name](){CAUGHT}))).join(' | ')"
    expected = "ToolError: disk 3 is full | ToolError: Try later. | TimeoutError: Too slow."
    assert value(await Runner.run(agent, script(code))) == expected
    config = RunConfig(tool_error_formatter=lambda about: f"{about.tool_name} failed.")
    assert "fail failed." in value(await Runner.run(agent, script("await tools.fail()"), run_config=config))
    with pytest.raises(UserError, match="disk 3 is full"):
        await Runner.run(agent, script(f"await tools.fatal(){CAUGHT}"))


class Line(BaseModel):
    price: Decimal
    day: datetime.date


async def test_values_keep_their_types():
    @function_tool
    def later(run: RunContextWrapper, line: Line, days: int = 2) -> Line:
        return Line(price=2 * line.price, day=line.day + datetime.timedelta(days))

    @function_tool
    def mixed(data: bytes) -> list:
        return [data[::-1], 5, "5", None, 2**70]

    code = """import datetime
line = {"price": "0.10", "day": datetime.date(2024, 2, 28)}
[await tools.later(line=line), await tools.mixed(data=b"\\xff\\x00")]"""
    result = await Runner.run(agent_with(later, mixed, language="python"), script(code))
    line = {"price": Decimal("0.20"), "day": datetime.date(2024, 3, 1)}
    assert value(result).replace("\n", "") == repr([line, [b"\x00\xff", 5, "5", None, 2**70]])


async def test_an_image_reaches_the_model():
    url = f"data:image/png;base64,{BLOCK['data']}"
    agent = agent_with(function_tool(lambda: ToolOutputImage(image_url=url), name_override="chart"))
    first = await Runner.run(agent, script("const x = 1; await tools.chart()"))
    assert agent.model.last_call.input[-1]["output"][1] == {"type": "input_image", "image_url": url}
    assert value(await Runner.run(agent, script("x", first))) == "1"


async def test_a_tool_in_a_namespace():
    gated = function_tool(lambda: 7, name_override="find", needs_approval=True)
    agent = agent_with(*tool_namespace(name="crm", description="Customers.", tools=[gated]))
    state = (await Runner.run(agent, script("await tools['crm.find']()"))).to_state()
    [item] = state.get_interruptions()
    state.approve(item)
    assert (item.name, value(await Runner.run(agent, state))) == ("crm.find", "7")


async def test_streaming():
    streamed = Runner.run_streamed(agent_with(double), script("await tools.double({n: 2})"))
    names = [event.name async for event in streamed.stream_events() if event.type == "run_item_stream_event"]
    assert (names, value(streamed)) == (["tool_called", "tool_output", "message_output_created"], "4")


async def test_a_real_mcp_server():
    command = {"command": sys.executable, "args": ["-m", "tests.agents.shop_server"]}
    options = {
        "require_approval": {"order": "always"},
        "client_session_timeout_seconds": 120,
        "cache_tools_list": True,
    }
    async with MCPServerStdio(command, **options) as server:
        agent = agent_with(own={"mcp_servers": [server]})
        code = f"""JSON.stringify([await tools.stock({{item: "pen"}}),
          ...await Promise.all(["car", "moon"].map(item => tools.order({{item}}){CAUGHT}))])"""
        state = (await Runner.run(agent, script(code))).to_state()
        assert [item.name for item in state.get_interruptions()] == ["order", "order"]
        for item in state.get_interruptions():
            state.approve(item)
        stock, car, moon = json.loads(value(await Runner.run(agent, state)))
        state = (await Runner.run(agent, script("await tools.order({item: 'the last'})"))).to_state()
        state.approve(state.get_interruptions()[0])
        assert "may or may not have happened: order" in value(await Runner.run(agent, state))
    assert (stock, car) == ({"count": 3, "code": "5"}, {"count": 1, "code": "car"})
    assert moon.startswith("ToolError") and "not for sale" in moon
    assert "How many are left. [read-only]" in agent.model.first_call.system_instructions


async def test_bad_input():
    assert "Bad arguments" in told(await Runner.run(agent_with(), json.dumps({"script": "1"})))[0]
    for options in ({"language": "ruby"}, {"tools": "double"}, {"conversation": ""}, {"labels": ["a"]}):
        with pytest.raises(UsageError):
            agent_with(**options)
    with pytest.raises(UsageError, match="already"):
        code_mode(agent_with())
    with pytest.raises(UsageError, match="names of tools"):
        agent_with(double, tools=[double])
