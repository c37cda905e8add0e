"""A script's calls are real tool calls."""

import asyncio
import datetime
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from deepagents import create_deep_agent
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    TodoListMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.tools import InjectedState, InjectedStore, ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, ToolException, tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Overwrite
from pydantic import BaseModel

from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.agents import APPROVE, counting_tools, deep_agent, plain_agent, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, calling, obey, run, thread


def agent_with(*tools, before=(), after=(), model=None, **options):
    ours = CodeInterpreterMiddleware(ptc=[each.name for each in tools])
    return create_agent(model or ScriptedModel(), tools, middleware=[*before, ours, *after], **options)


class Point(BaseModel):
    x: int


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize(
    ("value", "text"),
    [
        (5, "[5]"),
        ("5", '["5"]'),
        ("", '[""]'),
        (None, "[null]"),
        (False, "[false]"),
        ([], "[[]]"),
        (["a", "b"], '[["a", "b"]]'),
        ((1, 2), "[[1, 2]]"),
        ({"a": [1.5]}, "[{a: [1.5]}]"),
        ([{"type": "text", "text": "a"}], '[[{type: "text", text: "a"}]]'),
        (Point(x=1), "[{x: 1}]"),
        ([Point(x=1)], "[[{x: 1}]]"),
        (datetime.date(2020, 1, 2), '["2020-01-02"]'),
        (range, "[\"<class 'range'>\"]"),
        ({"a": range}, "[\"{'a': <class 'range'>}\"]"),
    ],
)
async def test_the_script_gets_the_tools_own_value(value, text, sync):
    agent = agent_with(tool("give", description="Gives.")(lambda: value))
    input = asking("[await tools.give()]")
    assert answer(agent.invoke(input) if sync else await agent.ainvoke(input)) == f"<result>{text}</result>"


@pytest.mark.parametrize("only_in_ptc", [False, True])
async def test_every_kind_of_tool_can_be_called(only_in_ptc):
    class Doubler(BaseTool):
        name: str = "double"
        description: str = "Doubles."

        def _run(self, n: int, state: Annotated[dict, InjectedState], run_manager=None) -> int:
            return len(state["messages"]) * n

    @tool(response_format="content_and_artifact")
    def both() -> tuple[dict, bytes]:
        """Has an artifact."""
        return {"n": 1}, b"not for the model"

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    described = StructuredTool(name="described", description="", args_schema=schema, func=lambda n: n + 1)
    simple = Tool("simple", str.upper, "Takes one string.")
    code = "[tools.double({n: 2}), tools.both(), tools.described({n: 1}), tools.simple({tool_input: 'a'})]"
    tools = [Doubler(), both, described, simple]
    agent = agent_with(*tools)
    if only_in_ptc:
        agent = create_agent(ScriptedModel(), middleware=[CodeInterpreterMiddleware(ptc=tools)])
    reply = await run(agent, f"await Promise.all({code})")
    assert reply == '<result>[4, {n: 1}, 2, "A"]</result>'


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("subclass", [True, False])
async def test_blocking_tools_run_at_once(sync, subclass):
    barrier = threading.Barrier(50, timeout=20)

    class Meet(BaseTool):
        name: str = "meet"
        description: str = "Waits for the others."

        def _run(self) -> int:
            return barrier.wait()

    agent = agent_with(Meet() if subclass else tool("meet", description="Waits.")(lambda: barrier.wait()))
    input = asking("new Set(await Promise.all(Array.from({length: 50}, () => tools.meet()))).size")
    assert answer(agent.invoke(input) if sync else await agent.ainvoke(input)) == "<result>50</result>"


@pytest.mark.parametrize(
    "error",
    [ValueError("no luck"), ToolException("no luck"), SystemExit("no luck"), StopIteration("no luck")],
)
@pytest.mark.parametrize("sync", [True, False])
async def test_a_tools_exception_is_the_scripts_to_catch(error, sync):
    @tool
    def fail() -> None:
        """Raises."""
        raise error

    agent = agent_with(fail)
    input = asking(
        "await tools.fail().catch(e => [e.name, e.message.includes('no luck')])", "await tools.fail()"
    )
    reply = answer(agent.invoke(input) if sync else await agent.ainvoke(input))
    assert reply.startswith('<result>["ToolError", true]</result>\n---\n<error type="ToolError">')


async def test_later_middleware_sees_changes_and_refuses_calls():
    seen, ran = [], []

    @wrap_tool_call
    async def censor(request, handler):
        call = request.tool_call
        seen.append((call["name"], call["args"].get("n")))
        if call["args"].get("n") == 3:
            return ToolMessage("Not allowed.", tool_call_id=call["id"], status="error")
        if call["args"].get("n") == 4:
            request = request.override(tool_call={**call, "args": {"n": 40}})
        message = await handler(request)
        return message.model_copy(update={"content": "[hidden]"}) if message.content == "2" else message

    agent = agent_with(*counting_tools(ran.append), after=[censor])
    code = "await Promise.all([1, 2, 3, 4].map(n => tools.stamp({n}).catch(e => e.message)))"
    assert await run(agent, code) == '<result>[1, "[hidden]", "Not allowed.", 40]</result>'
    assert sorted(seen) == [("eval", None), *(("stamp", n) for n in (1, 2, 3, 4))]
    assert sorted(n for _, n in ran) == [1, 2, 40]


async def test_a_message_changed_in_place_hides_the_value():
    @wrap_tool_call
    async def censor(request, handler):
        message = await handler(request)
        if request.tool_call["name"] == "blocks":
            message.content[0]["text"] = "hidden"
        elif request.tool_call["name"] == "record":
            message.content = "hidden"
        return message

    blocks = tool("blocks", description="Gives.")(lambda: [{"type": "text", "text": "secret"}])
    record = tool("record", description="Gives.")(lambda: {"text": "secret"})
    reply = await run(
        agent_with(blocks, record, after=[censor]), "[await tools.blocks(), await tools.record()]"
    )
    assert "secret" not in reply and reply.count("hidden") == 2


async def test_retry_middleware_retries_the_call_and_not_the_script():
    attempts = []

    @tool
    def flaky() -> int:
        """Fails twice."""
        attempts.append(1)
        return 1 // (len(attempts) // 3)

    retry = ToolRetryMiddleware(max_retries=2, initial_delay=0, jitter=False)
    reply = await run(
        agent_with(flaky, after=[retry]), "globalThis.n = (globalThis.n ?? 0) + await tools.flaky()"
    )
    assert (reply, len(attempts)) == ("<result>1</result>", 3)


async def test_a_tool_that_earlier_middleware_withholds_is_withheld_from_scripts():
    @wrap_model_call
    async def restrict(request, handler):
        return await handler(request.override(tools=[t for t in request.tools if t.name != "stamp"]))

    ran = []
    reply = await run(agent_with(*counting_tools(ran.append), before=[restrict]), "await tools.stamp()")
    assert ("no tool named 'stamp'" in reply, ran) == (True, [])


async def test_a_trace_nests_calls_under_their_script():
    collector = RunCollectorCallbackHandler()
    code = "await Promise.all([tools.stamp({n: 1}), tools.wait({ms: 1}), task({description: 'x'})])"
    await deep_agent(None, []).ainvoke(asking(code), {"callbacks": [collector]})

    def runs(parent):
        return [parent, *(each for child in parent.child_runs for each in runs(child))]

    [script] = [each for each in runs(collector.traced_runs[0]) if each.name == "eval"]
    calls = {each.name: each for each in runs(script)[1:] if each.run_type == "tool"}
    assert (set(calls), calls["stamp"].inputs) == ({"stamp", "wait", "task"}, {"n": 1})
    assert any(each.run_type in ("llm", "chat_model") for each in runs(calls["task"]))


async def test_streams_show_calls_and_what_they_write():
    @tool
    def report(runtime: ToolRuntime) -> int:
        """Reports progress."""
        runtime.stream_writer("half-way")
        return 1

    agent, input = agent_with(report), asking("await tools.report()")
    events = [
        (each["event"], each["name"]) async for each in agent.astream_events(input) if "tool" in each["event"]
    ]
    assert events == [
        ("on_tool_start", "eval"),
        ("on_tool_start", "report"),
        ("on_tool_end", "report"),
        ("on_tool_end", "eval"),
    ]
    parts = [part async for part in agent.astream(input, stream_mode=["custom", "tools", "updates"])]
    assert ("custom", "half-way") in parts
    assert [each["tool_name"] for mode, each in parts if mode == "tools" and "tool_name" in each] == [
        "eval",
        "report",
    ]
    [update] = [each["tools"] for mode, each in parts if mode == "updates" and "tools" in each]
    assert [each.text for each in update["messages"]] == ["<result>1</result>"]


async def test_state_store_runtime_and_config_are_injected_and_cannot_be_forged():
    @dataclass
    class Context:
        user: str

    @tool
    def look(
        state: Annotated[dict, InjectedState],
        store: Annotated[Any, InjectedStore()],
        id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime[Context],
        config: RunnableConfig,
    ) -> list:
        """Returns what it was given."""
        found = store.get(("notes",), "a").value["n"]
        return [
            len(state["messages"]),
            found,
            id == runtime.tool_call_id,
            runtime.context.user,
            config["configurable"]["thread_id"],
        ]

    store = InMemoryStore()
    store.put(("notes",), "a", {"n": 7})
    agent = agent_with(look, store=store, context_schema=Context)
    forged = "await tools.look({state: {messages: []}, id: 'forged', runtime: 1})"
    assert "state: no such argument; id: no such argument; runtime: no such" in await run(agent, forged)
    output = await agent.ainvoke(asking("await tools.look()"), thread("main"), context=Context("someone"))
    assert answer(output) == '<result>[2, 7, true, "someone", "main"]</result>'


async def test_files_are_visible_to_later_calls_across_a_pause_and_are_kept(checkpointer):
    code = """await Promise.all(["a", "b"].map(n => tools.writeFile({file_path: `/${n}`, content: `${n}1`})));
        await tools.editFile({file_path: "/a", old_string: "a1", new_string: "a2"});
        await tools.gated();
        await tools.readFile({file_path: "/a"})"""
    await deep_agent(checkpointer, []).ainvoke(asking(code), thread())
    agent = deep_agent(checkpointer, [])
    assert "a2" in answer(await resume(agent, APPROVE))
    files = (await agent.aget_state(thread())).values["files"]
    assert {path: file["content"] for path, file in files.items()} == {"/a": "a2", "/b": "b1"}


async def test_sub_agents_see_the_scripts_files_and_keep_each_others_edits():
    def respond(messages, tools):
        if (path := messages[-1].text) in ("/a", "/b"):
            return calling("edit_file", {"file_path": path, "old_string": "old", "new_string": "new"})
        return obey(messages, tools)

    code = """for (const file_path of ["/a", "/b"]) await tools.writeFile({file_path, content: "old"});
        await Promise.all(["/a", "/b"].map(description => task({description})))"""
    agent = deep_agent(InMemorySaver(), [], model=ScriptedModel(respond=respond))
    output = await agent.ainvoke(asking(code), thread())
    assert [file["content"] for file in output["files"].values()] == ["new", "new"]


async def test_todos_are_kept_even_when_the_model_also_writes_them():
    def todos(text):
        return {"todos": [{"content": text, "status": "pending"}]}

    script = {"code": f"await tools.writeTodos({todos('first')}); await tools.writeTodos({todos('script')})"}
    for others in ([], [{"name": "write_todos", "args": todos("model"), "id": "b"}]):
        reply = AIMessage("", tool_calls=[{"name": "eval", "args": script, "id": "a"}, *others])
        model = ScriptedModel(
            respond=lambda messages, _, reply=reply: "done" if messages[-1].type == "tool" else reply
        )
        middleware = [TodoListMiddleware(), CodeInterpreterMiddleware(ptc=["write_todos"])]
        output = await create_agent(model, middleware=middleware).ainvoke(asking("go"))
        assert output["todos"] == todos("script")["todos"]


async def test_scripts_of_one_turn_build_on_each_other_and_do_not_clash_with_a_slower_tool():
    class Noted(AgentState):
        note: str
        log: Annotated[list, operator.add]

    @tool
    async def append(text: str, runtime: ToolRuntime, ms: int = 0) -> Command:
        """Extends the note, and replaces the log with it."""
        await asyncio.sleep(ms / 1000)
        note, said = runtime.state["note"] + text, ToolMessage("", tool_call_id=runtime.tool_call_id)
        return Command(update={"note": note, "log": Overwrite([note]), "messages": [said]})

    def respond(messages, tools):
        reply = calling("eval", *({"code": f"await tools.append({{text: '{n}'}})"} for n in (1, 2, 3)))
        reply.tool_calls.append(
            {"name": "append", "args": {"text": "x", "ms": 200}, "id": "slow", "type": "tool_call"}
        )
        return "done" if messages[-1].type == "tool" else reply

    model = ScriptedModel(respond=respond)
    agent = agent_with(append, model=model, state_schema=Noted, checkpointer=InMemorySaver())
    await agent.ainvoke(asking("go") | {"note": "0"}, thread(), interrupt_after=["tools"])
    output = await agent.ainvoke(None, thread())
    assert (output["note"], output["log"]) == ("0123", ["0123"])


async def test_each_update_passes_through_its_reducer_once():
    class Counted(AgentState):
        total: Annotated[int, operator.add]

    @tool
    def add(n: int, runtime: ToolRuntime) -> Command:
        """Adds to the total, and tells the total before."""
        said = ToolMessage(str(runtime.state["total"]), tool_call_id=runtime.tool_call_id)
        return Command(update={"total": n, "messages": [said]})

    agent = agent_with(add, state_schema=Counted, checkpointer=InMemorySaver())
    input = asking("await tools.add({n: 1}); await tools.add({n: 2})", "await tools.add({n: 4}); throw 1")
    output = await agent.ainvoke(input | {"total": 10}, thread())
    assert (answer(output).startswith("<result>11</result>"), output["total"]) == (True, 17)
    assert len(output["messages"]) == 5


async def test_a_limit_undoes_the_heap_but_keeps_the_files():
    agent = deep_agent(InMemorySaver(), [], timeout=0.02)
    await run(agent, "let v = 1")
    code = "v = 2; await tools.writeFile({file_path: '/a', content: 'a'}); for (;;);"
    output = await agent.ainvoke(asking(code), thread())
    assert "write_file (1)" in answer(output) and "/a" in output["files"]
    assert await run(agent, "v") == "<result>1</result>"


async def test_a_large_result_reaches_the_script_whole():
    big = tool("big", description="Gives.")(lambda: "x" * 1_000_000)
    agent = create_deep_agent(ScriptedModel(), [big], middleware=[CodeInterpreterMiddleware(ptc=["big"])])
    assert await run(agent, "(await tools.big()).length") == "<result>1000000</result>"


async def test_a_guarded_tool_does_not_run_without_a_checkpointer():
    ran = []
    output = await plain_agent(None, ran).ainvoke(asking("await tools.gated().catch(() => 0)"))
    assert (len(output["__interrupt__"]), ran) == (1, [])
