"""A tool that a script calls has all that Pydantic AI gives one that the model calls."""

import asyncio
import datetime
import sys
from decimal import Decimal

import pytest
from fastmcp.client.transports import StdioTransport
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import (
    BinaryContent,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolReturn,
    UnexpectedModelBehavior,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import Hooks, Instrumentation
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.instrumented import InstrumentationSettings

from forkpoint import Runs, UsageError, current_call
from forkpoint.pydantic_ai import CodeMode
from tests.pictures import PNG
from tests.pydantic_ai.scripted import agent_with, scripts, told, value


async def double(n: int) -> int:
    """Twice n."""
    return 2 * n


async def test_the_model_sees_run_code_and_writes_python_as_under_the_harness():
    agent = agent_with(double, instructions="Be brief.")
    result = await agent.run(scripts("await double(n=2) + await tools.double(n=19)"))
    assert told(result) == ["<result>42</result>"]
    offered = agent.model.offered[0]
    assert [tool.name for tool in offered.function_tools] == ["run_code"]
    assert offered.instructions.startswith("Be brief.") and "Twice n." in offered.instructions


@pytest.mark.parametrize("selector", [["double"], lambda ctx, tool: tool.name == "double"])
async def test_tools_that_are_not_selected_stay_the_models(selector):
    async def halve(n: int) -> int:
        return n // 2

    agent = agent_with(double, halve, mode=CodeMode(selector))
    result = await agent.run(scripts([["halve", {"n": 8}], "await tools.halve(n=2)"]))
    assert [tool.name for tool in agent.model.offered[0].function_tools] == ["halve", "run_code"]
    assert "no tool named 'halve'" in value(result)
    assert result.all_messages()[2].parts[0].content == 4


async def test_runs_at_the_same_time_each_have_their_own_context_and_tools():
    both = asyncio.Barrier(2)

    async def whoami(ctx: RunContext[str]) -> list:
        await both.wait()
        return [ctx.deps, ctx.tool_name, ctx.tool_call_id, current_call().labels["user"]]

    async def only_for_ann(ctx, definition):
        return definition if ctx.deps == "ann" else None

    mode = CodeMode(labels=lambda ctx: {"user": ctx.deps})
    agent = agent_with(whoami, Tool(double, prepare=only_for_ann), mode=mode)
    prompt = scripts("[*await whoami(), hasattr(tools, 'double') and 'double' in dir(tools)]")
    ann, bob = await asyncio.gather(agent.run(prompt, deps="ann"), agent.run(prompt, deps="bob"))
    assert value(ann) == "['ann', 'whoami', 'call_0__1', 'ann', True]"
    assert value(bob) == "['bob', 'whoami', 'call_0__1', 'bob', False]"


async def test_a_tool_that_appears_in_a_later_step_is_shown_and_called():
    toolset = FunctionToolset([double]).filtered(lambda ctx, tool: ctx.run_step > 1)
    agent = agent_with(toolsets=[toolset.prefixed("maths")])
    assert value(await agent.run(scripts("x = 4", "await maths_double(n=x)"))) == "8"
    assert ["maths_double" in each.instructions for each in agent.model.offered] == [False, True, True]


async def test_a_deferred_tool_can_be_called_once_the_model_has_found_it():
    agent = agent_with(Tool(double, defer_loading=True))
    result = await agent.run(scripts([["search_tools", {"queries": ["double"]}]], "await double(n=4)"))
    assert value(result) == "8"
    assert "Twice n." not in agent.model.offered[0].instructions


async def test_hooks_see_and_change_each_inner_call():
    hooks, seen = Hooks(), []

    @hooks.on.before_tool_validate
    async def validating(ctx, *, call, tool_def, args):
        seen.append(call.tool_name)
        return args

    @hooks.on.before_tool_execute
    async def before(ctx, *, call, tool_def, args):
        return {"n": args["n"] + 1} if call.tool_name == "double" else args

    @hooks.on.after_tool_execute
    async def after(ctx, *, call, tool_def, args, result):
        return -result if call.tool_name == "double" else result

    result = await agent_with(double, capabilities=[hooks]).run(
        scripts("[await double(n=n) for n in (1, 2)]")
    )
    assert (value(result), seen) == ("[-4, -6]", ["run_code", "double", "double"])


@pytest.mark.parametrize("error", [ModelRetry("The receipt is too long."), OSError("The audit log is full.")])
async def test_a_repair_asks_before_it_repeats_a_call_whose_result_a_hook_refused(error):
    hooks, paid = Hooks(), []

    @hooks.on.after_tool_execute(tools=["pay"])
    async def refuse(ctx, *, call, tool_def, args, result):
        raise error

    agent = agent_with(Tool(lambda: paid.append(1), name="pay"), capabilities=[hooks])
    result = await agent.run(scripts("await pay()", {"code": "await pay()", "repair": True}))
    assert "may or may not have happened: pay" in told(result)[0]
    assert ([call.tool_name for call in result.output.calls], paid) == (["pay"], [1])


async def test_a_hook_can_mend_arguments():
    hooks = Hooks()

    @hooks.on.before_tool_validate
    async def in_words(ctx, *, call, tool_def, args):
        return {"n": 2} if args == {"n": "two"} else args

    script = "await asyncio.gather(double(n='two'), double(n='many'), return_exceptions=True)"
    result = await agent_with(double, capabilities=[hooks]).run(scripts(script))
    assert value(result).startswith("[4, TypeError('Bad arguments for double: n:")


async def test_inner_calls_are_traced_inside_their_script():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    await agent_with(double, capabilities=[tracing]).run(scripts("await double(n=1)"))
    spans = {span.attributes.get("gen_ai.tool.name"): span for span in exporter.get_finished_spans()}
    outer, inner = spans["run_code"], spans["double"]
    assert inner.context.trace_id == outer.context.trace_id
    assert outer.start_time < inner.start_time < inner.end_time < outer.end_time


async def test_a_retry_that_ends_a_script_counts_against_its_tool():
    tries = []

    async def picky(ctx: RunContext) -> None:
        tries.append(ctx.retry)
        raise ModelRetry("Give the full name.")

    agent = agent_with(Tool(picky, max_retries=2))
    caught = "try: await picky()\nexcept Exception as error: told = str(error)\ntold"
    assert "Give the full name." in value(await agent.run(scripts(*[caught] * 4)))
    assert tries == [0] * 4
    with pytest.raises(UnexpectedModelBehavior, match="'picky' exceeded max retries count of 2"):
        await agent.run(scripts(*["await picky()"] * 4))
    assert tries[4:] == [0, 1, 2]


async def test_a_call_that_timed_out_may_have_happened_so_a_repair_asks_first():
    began = []

    async def pay() -> None:
        began.append(1)
        await asyncio.Future()

    agent = agent_with(Tool(pay, timeout=0.01))
    result = await agent.run(scripts("await pay()", {"code": "await pay()", "repair": True}))
    assert "TimeoutError" in told(result)[0] and "may or may not have happened: pay" in told(result)[0]
    assert ([each["forkpoint"]["reason"] for each in result.output.metadata.values()], began) == (
        ["uncertain"],
        [1],
    )


async def test_failed_scripts_count_against_max_retries():
    agent = agent_with(mode=CodeMode(max_retries=1))
    result = await agent.run(scripts("1 / 0", "1", {"script": "2"}, "3"))
    assert ["ZeroDivisionError" in told(result)[0], "Bad arguments" in told(result)[2]] == [True, True]
    with pytest.raises(UnexpectedModelBehavior, match="'run_code' exceeded max retries"):
        await agent.run(scripts("1 / 0", "1 / 0"))


async def test_inner_calls_count_as_usage_and_stop_at_its_limit(tmp_path):
    ran = []

    async def send(n: int) -> None:
        await asyncio.sleep(0)
        ran.append(n)

    agent = agent_with(send, mode=CodeMode(store=tmp_path / "runs.db"))
    script = "await asyncio.gather(*[send(n=n) for n in range(9)], return_exceptions=True)"
    result = await agent.run(scripts(script), usage_limits=UsageLimits(tool_calls_limit=10))
    assert result.usage.tool_calls == 10
    ran.clear()
    with pytest.raises(UsageLimitExceeded):
        await agent.run(scripts(script), usage_limits=UsageLimits(tool_calls_limit=4), conversation_id="c")
    assert sorted(ran) == [0, 1, 2]
    async with Runs(tmp_path / "runs.db") as runs:
        assert (await runs.get("c")).status == "done", "no call was cut off"


async def test_max_tool_calls_limits_each_script():
    agent = agent_with(double, mode=CodeMode(max_tool_calls=2))
    assert "CallLimit" in value(await agent.run(scripts("[await double(n=n) for n in range(3)]")))


async def test_a_sequential_tool_runs_alone():
    running, most = set(), {}

    async def work(n: int) -> None:
        running.add(n)
        for _ in range(20):
            await asyncio.sleep(0)
            most[n] = max(most.get(n, 0), len(running))
        running.remove(n)

    agent = agent_with(work, Tool(work, name="alone", sequential=True))
    await agent.run(scripts("await asyncio.gather(work(n=1), work(n=2), alone(n=3), work(n=4), work(n=5))"))
    assert most == {1: 2, 2: 2, 3: 1, 4: 2, 5: 2}


async def test_values_keep_their_types():
    class Line(BaseModel):
        price: Decimal
        day: datetime.date

    async def later(line: Line, days: int) -> Line:
        return Line(price=2 * line.price, day=line.day + datetime.timedelta(days))

    result = await agent_with(later).run(
        scripts("await later(line={'price': '0.10', 'day': '2024-02-28'}, days=2)")
    )
    assert value(result) == "{'price': Decimal('0.20'), 'day': datetime.date(2024, 3, 1)}"


async def test_images_and_extra_content_reach_the_model():
    async def chart() -> ToolReturn:
        return ToolReturn(BinaryContent(PNG, media_type="image/png"), content="Drawn today.")

    *_, answer, extra = (await agent_with(chart).run(scripts("await chart()"))).all_messages()[2].parts
    assert [(each.data, each.media_type) for each in answer.files] == [(PNG, "image/png")]
    assert extra.content == ["Drawn today."]


async def test_an_image_in_a_tuple_is_the_same_as_in_a_list():
    async def chart() -> tuple:
        return "Sales", BinaryContent(PNG, media_type="image/png")

    assert value(await agent_with(chart).run(scripts("(await chart())[1]['mimeType']"))) == "image/png"


async def test_many_tools_are_searched():
    many = [Tool(double, name=f"report_{n}", description=f"The report numbered {n}. " * 5) for n in range(80)]
    agent = agent_with(*many)
    result = await agent.run(scripts("(await tools.search_tools(query='report_71'))[0]['name']"))
    assert value(result) == "report_71" and "report_71(" not in agent.model.offered[0].instructions


async def test_a_real_mcp_server():
    server = MCPToolset(StdioTransport(sys.executable, ["-m", "tests.agents.shop_server"], keep_alive=False))
    agent = agent_with(toolsets=[server.approval_required(lambda ctx, tool, args: args["item"] == "car")])
    script = """
[failed] = await asyncio.gather(order(item="moon"), return_exceptions=True)
[await stock(item="pen"), "not for sale" in str(failed), await order(item="car")]"""
    async with agent:
        paused = await agent.run(scripts(script))
        assert [(call.tool_name, call.args) for call in paused.output.approvals] == [
            ("order", {"item": "car"})
        ]
        results = paused.output.build_results(approve_all=True)
        result = await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
        lost = await agent.run(scripts("await order(item='the last')"))
    assert "may or may not have happened: order" in value(lost)
    assert value(result) == "[{'count': 3, 'code': '5'}, True, {'count': 1, 'code': 'car'}]"
    assert "How many are left. [read-only]" in agent.model.offered[0].instructions


async def test_what_cannot_be_honoured_is_refused():
    with pytest.raises(TypeError, match="mount"):
        CodeMode(mount="/work")
    for options in ({"language": "ruby"}, {"approvals": "all"}, {"max_tool_calls": -1}, {"labels": ["a"]}):
        with pytest.raises(UsageError):
            CodeMode(**options)
    with pytest.raises(UsageError, match="names of tools"):
        CodeMode([double])
    with pytest.raises(UsageError, match="loaded later"):
        CodeMode(id="scripts", defer_loading=True)
    with pytest.raises(UsageError, match="named 'run_code' already"):
        await agent_with(Tool(double, name="run_code")).run(scripts())
