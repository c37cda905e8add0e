"""Spans, with the real OpenTelemetry SDK."""

import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from forkpoint import Interpreter, Limits, current_call, tool
from forkpoint.sandbox import Sandbox, SandboxUnavailableError
from tests.needs import missing
from tests.server.process import Server, environment, until


@pytest.fixture
def spans(monkeypatch):
    """Gives the spans that have ended since it was last called."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The real setter works once in a process, and other tests must not be traced.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)

    def take():
        ended = exporter.get_finished_spans()
        exporter.clear()
        return ended

    return take


def names(spans):
    return [span.name for span in spans]


def lookup(secret: str) -> str:
    with trace.get_tracer("application").start_as_current_span("query"):
        return current_call().idempotency_key


@tool(approval=True)
def refund() -> str:
    return "refunded"


def broken() -> None:
    raise RuntimeError("a private message")


TOOLS = [lookup, refund, broken]


async def test_calls_nest_between_the_script_and_what_the_tool_does(spans, tmp_path):
    async with Interpreter("orders", store=tmp_path / "runs.db", tools=TOOLS) as js:
        with trace.get_tracer("application").start_as_current_span("request"):
            result = await js.run("await tools.lookup({secret: 'private'})", id="turn-1")
    query, call, script, request = ended = spans()
    assert names(ended) == ["query", "execute_tool lookup", "run_script", "request"]
    for child, parent in [(query, call), (call, script), (script, request)]:
        assert child.parent.span_id == parent.context.span_id
    assert script.attributes == {
        "forkpoint.run.name": "orders",
        "forkpoint.script.id": "turn-1",
        "forkpoint.script.status": "done",
    }
    assert call.attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "lookup",
        "gen_ai.tool.call.id": result.value,
        "forkpoint.call.id": "1",
    }


async def test_failures_are_marked_without_their_messages(spans):
    async with Interpreter(tools=TOOLS, limits=Limits(compute_seconds=0.02)) as js:
        await js.run("await tools.broken()")
        await js.run("for (;;);")
    ended = spans()
    assert [span.attributes["error.type"] for span in ended] == ["ToolError", "ToolError", "Timeout"]
    assert names(ended) == ["execute_tool broken", "run_script", "run_script"]
    for span in ended:
        assert not span.status.is_ok and "private" not in span.to_json()


async def test_replay_emits_nothing(spans, tmp_path):
    code, store = "await tools.lookup({secret: ''}); await tools.refund()", tmp_path / "runs.db"
    async with Interpreter("run", store=store, tools=TOOLS) as js:
        [call] = (await js.run(code, id="s")).pending
    assert spans()[-1].attributes["forkpoint.script.status"] == "paused"

    async with Interpreter("run", store=store, tools=TOOLS) as js:
        assert (await js.run(code, id="s")).status == "paused"
        await (await js.fork(at=(await js.history())[-2].position)).close()
        assert names(spans()) == []
        await js.resume(approve=[call.id])
        assert names(spans()) == ["execute_tool refund", "run_script"]

    async with Interpreter("run", store=store, tools=TOOLS) as js:
        assert (await js.run(code, id="s")).value == "refunded"
        assert names(spans()) == []


async def test_each_attempt_has_a_span_with_the_same_call_id(spans, tmp_path):
    began = asyncio.Event()

    async def hang() -> None:
        if not began.is_set():
            began.set()
            await asyncio.Future()

    async with Interpreter(store=tmp_path / "runs.db", tools=[hang]) as js:
        cut_off = asyncio.create_task(js.run("await tools.hang()"))
        await began.wait()
        cut_off.cancel()
        await asyncio.wait([cut_off])
        await js.resume()
    first, second = (span for span in spans() if span.name == "execute_tool hang")
    assert (first.attributes["error.type"], second.status.is_ok) == ("CancelledError", True)
    assert first.attributes["gen_ai.tool.call.id"] == second.attributes["gen_ai.tool.call.id"]


async def test_a_sandbox_call_is_a_child_of_the_span_that_began_its_command(spans):
    try:
        box = await Sandbox(tools=TOOLS).open()
    except SandboxUnavailableError as error:
        missing(str(error))
    async with box:
        with trace.get_tracer("application").start_as_current_span("request"):
            await box.execute("tool_call broken '{}'")
    call, request = spans()
    assert (call.name, call.parent.span_id) == ("execute_tool broken", request.context.span_id)


def test_without_a_provider_nothing_is_imported_or_started():
    program = """
import asyncio, sys
from forkpoint import Interpreter
from forkpoint.driver import tracing, world
def one(): return 1
assert asyncio.run(Interpreter(tools=[one]).run("await tools.one()")).value == 1
assert not any(name.startswith("opentelemetry") for name in sys.modules)
import opentelemetry.trace
assert tracing.tracer(world.World()) is None
"""
    subprocess.run([sys.executable, "-c", program], env=environment(), check=True, timeout=80)


TRACED_TOOLS = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

_exporter = ConsoleSpanExporter(out=open("spans", "w"), formatter=lambda span: span.to_json(None) + "\\n")
_provider = TracerProvider()
_provider.add_span_processor(SimpleSpanProcessor(_exporter))
trace.set_tracer_provider(_provider)

def one() -> int:
    return 1
"""


def test_the_server_continues_the_trace_of_its_client(tmp_path):
    (tmp_path / "traced.py").write_text(TRACED_TOOLS)
    trace_id = "ab" * 16
    with Server(tmp_path, tools=tmp_path / "traced.py") as server:
        headers = {"traceparent": f"00-{trace_id}-{'cd' * 8}-01"}
        server.http.post(f"{server.new_run()}/scripts", json={"code": "await tools.one()"}, headers=headers)
        until(lambda: "/scripts" in (tmp_path / "spans").read_text())
    written = [json.loads(line) for line in (tmp_path / "spans").read_text().splitlines()]
    ours = [span["name"] for span in written if span["context"]["trace_id"] == f"0x{trace_id}"]
    assert ours == ["execute_tool one", "run_script", "POST /v1/runs/{name}/scripts"]
    assert server.headers["Authorization"].split()[1] not in json.dumps(written)
