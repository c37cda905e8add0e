"""What the model is shown, what scripts can reach, and the options that decide it."""

import asyncio
import re

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StateBackend
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, Tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware
from tests.cases import script_cases
from tests.langchain.agents import counting_tools, deep_agent, plain_agent
from tests.langchain.scripted import ScriptedModel, asking, calling, obey, run

CASES = script_cases.load()
FILESYSTEM = {"ls", "read_file", "write_file", "edit_file", "glob", "grep"}


class Box(BaseModel):
    w: int


class Node(BaseModel):
    children: list["Node"]


@tool
def pack(box: Box) -> Box:
    """Packs a box."""
    return box


@tool
def walk(root: Node) -> int:
    """Walks a tree."""
    return len(root.children)


def from_schema(source):
    """The same tool with a JSON schema in place of a model, as from an MCP adapter."""
    schema = source.args_schema.model_json_schema()
    return StructuredTool(name=source.name, description="", args_schema=schema, func=lambda **args: args)


async def shown(middleware, tools, code="0", create=create_agent):
    """The system prompt, the model's tools, and the script's reply."""
    model = ScriptedModel()
    reply = await run(create(model, tools, middleware=[middleware]), code)
    messages, names = model.requests[0]
    return messages[0].text, set(names), reply


@pytest.mark.parametrize("name", CASES)
async def test_script_case(name):
    saver, tools = InMemorySaver(), [tool(each) for each in script_cases.make_tools()]
    limits = {"timeout": script_cases.COMPUTE_SECONDS, "memory_limit": script_cases.MEMORY_BYTES}
    for code, *expected in CASES[name]:
        # A new middleware for each cell, so that the heap comes from the checkpointer.
        middleware = [CodeInterpreterMiddleware(ptc=tools, **limits)]
        reply = await run(create_agent(ScriptedModel(), middleware=middleware, checkpointer=saver), code)
        for text in expected:
            assert text in reply


async def test_awkward_names_are_reached_as_shown_and_as_they_are():
    names = ["get-pet", "get_pet", "getPet", "3d.render", "delete", "list_pets"]
    tools = [tool(name, description="Tells its name.")(lambda name=name: name) for name in names]
    prompt, _, _ = await shown(CodeInterpreterMiddleware(ptc=names), tools)
    callees = re.findall(r"^(tools\S+?)\(", prompt, re.MULTILINE)
    for calls in (callees, [f"tools[{name!r}]" for name in names]):
        code = f"(await Promise.all([{', '.join(f'{each}()' for each in calls)}])).join()"
        assert (await shown(CodeInterpreterMiddleware(ptc=names), tools, code))[
            2
        ] == f"<result>{','.join(names)}</result>"
    code = f"(await Promise.all({names}.map(name => toolCall(name)))).join()"
    assert (await shown(SandboxPtcMiddleware(), tools, code))[2] == f"<result>{','.join(names)}</result>"


@pytest.mark.parametrize("convert", [lambda each: each, from_schema])
async def test_schemas_with_references_are_shown_and_checked(convert):
    tools = [convert(pack), convert(walk)]
    for middleware, call in (
        (CodeInterpreterMiddleware(ptc=tools), "tools.pack("),
        (SandboxPtcMiddleware(), 'toolCall("pack", '),
    ):
        prompt, _, reply = await shown(middleware, tools, f'await {call}{{box: {{w: "x"}}}})')
        assert f"{call}args: {{box: {{w: number}}}})" in prompt
        assert "type Node = {children: Node[]}" in prompt and "args: {root: Node}" in prompt
        assert reply.startswith('<error type="TypeError">') and "box.w" in reply


async def test_a_tool_of_one_string_is_shown_as_such():
    model, shout = ScriptedModel(), Tool("shout", lambda text: text.upper(), "Shouts.")
    agent = create_agent(model, middleware=[CodeInterpreterMiddleware(ptc=[shout])])
    assert await run(agent, 'await tools.shout({tool_input: "a"})') == "<result>A</result>"
    assert "tools.shout(args: {tool_input: string})" in model.requests[0][0][0].text


async def test_return_types_are_shown():
    assert "): Promise<{w: number}>" in (await shown(CodeInterpreterMiddleware(ptc=[pack]), []))[0]
    assert "Promise<string> // the JSON of {w: number}" in (await shown(SandboxPtcMiddleware(), [pack]))[0]


async def test_tool_call_resolves_to_the_json_that_the_prompt_promises():
    _, _, reply = await shown(
        SandboxPtcMiddleware(), [pack], 'JSON.parse(await toolCall("pack", {box: {w: 2}}))'
    )
    assert reply == "<result>{w: 2}</result>"


async def test_the_prompt_is_the_same_in_every_turn_and_process():
    model, saver = ScriptedModel(), InMemorySaver()
    for code in ("let v = 1", "await tools.stamp()", "throw 1"):
        await run(deep_agent(saver, [], model=model), code)
    assert len({(messages[0].text, *tools) for messages, tools in model.requests}) == 1


@pytest.mark.parametrize(
    ("ptc", "moved"),
    [
        (True, {"stamp", "wait", "task"}),
        (False, set()),
        (["stamp", "ls", "execute", "js_eval"], {"stamp", "ls"}),
        ({"include": ["task"]}, {"task"}),
        ({"exclude": ["wait"]}, {"stamp", "task"}),
    ],
)
async def test_ptc_says_which_tools_move_from_the_model_to_scripts(ptc, moved):
    stamp, _, wait, _ = counting_tools(print)
    middleware = SandboxPtcMiddleware(StateBackend(), ptc=ptc)
    code = "Object.keys(tools).join()"
    _, offered, reply = await shown(middleware, [stamp, wait], code, create_deep_agent)
    known = {"stamp", "wait", "task", "js_eval", "execute", *FILESYSTEM}
    assert offered & known == known - moved - {"execute"}
    assert set(re.findall(r"\w+", reply)) & known == moved


async def test_tool_call_and_spawn_agent_resolve_to_text():
    code = """await Promise.all([toolCall("stamp", {n: 5}),
        spawnAgent("x"), spawnAgent("y", "general-purpose"),
        toolCall("task", {description: "z", subagent_type: "general-purpose"}),
        toolCall("js_eval", {code: "1"}).catch(e => e.name)])"""
    _, _, reply = await shown(SandboxPtcMiddleware(), counting_tools(print), code, create_deep_agent)
    assert reply == '<result>["5", "answer to x", "answer to y", "answer to z", "ReferenceError"]</result>'


async def test_a_tool_outside_ptc_cannot_be_reached():
    ran = []
    _, offered, reply = await shown(
        CodeInterpreterMiddleware(ptc=["wait"]), counting_tools(ran.append), "await tools.stamp()"
    )
    assert ("no tool named 'stamp'" in reply, ran, "wait" in offered) == (True, [], True)


async def test_output_options():
    code = "console.log('printed'); 'x'.repeat(500)"
    assert "printed" in await run(plain_agent(None, []), code)
    reply = await run(plain_agent(None, [], capture_console=False, max_result_chars=100), code)
    assert "printed" not in reply and 50 < reply.count("x") < 110


async def test_the_script_tool_can_be_renamed():
    model = ScriptedModel(
        respond=lambda m, t: obey(m, t) if m[-1].type == "tool" else calling("js", {"code": "1"})
    )
    assert await run(plain_agent(None, [], model=model, tool_name="js"), "go") == "<result>1</result>"


@pytest.mark.parametrize(("limit", "runs"), [(3, 3), (None, 300)])
async def test_max_ptc_calls(limit, runs):
    ran = []
    reply = await run(
        plain_agent(None, ran, max_ptc_calls=limit), "for (let n = 0; n < 300; n++) await tools.wait({ms: 0})"
    )
    assert (len(ran), "<error" in reply) == (runs, limit is not None)


async def test_waiting_is_not_compute():
    assert (
        await run(plain_agent(None, [], timeout=0.01), "await tools.wait({ms: 100})")
        == "<result>100</result>"
    )


async def test_subagents_can_be_turned_off():
    prompt, _, reply = await shown(
        CodeInterpreterMiddleware(subagents=False), [], "typeof task", create_deep_agent
    )
    assert "task(args" not in prompt and reply == "<result>undefined</result>"


async def test_max_subagent_concurrency():
    inside, peak = set(), []

    @tool
    async def stamp(n: int) -> int:
        """Waits until a second sub-agent is here."""
        inside.add(n)
        peak.append(len(inside))
        while len(peak) % 2:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.03)
        inside.remove(n)
        return n

    middleware = CodeInterpreterMiddleware(max_subagent_concurrency=2)
    code = "(await Promise.all([1, 2, 3, 4].map(n => task({description: `call stamp ${n}`})))).join()"
    assert (await shown(middleware, [stamp], code, create_deep_agent))[2] == "<result>1,2,3,4</result>"
    assert max(peak) == 2


@pytest.mark.parametrize(
    ("schema", "said", "expected"),
    [
        ("{type: 'object', properties: {n: {type: 'integer'}}}", {"n": 1}, "<result>[{n: 1}]</result>"),
        (
            "{title: 'A list!', type: 'array', items: {type: 'integer'}}",
            {"value": [1]},
            "<result>[[1]]</result>",
        ),
        ("{title: 'My answer', properties: {n: {type: 'integer'}}}", {"n": 1}, "<result>[{n: 1}]</result>"),
        (
            "{type: 'object', properties: {n: {type: 'integer'}}}",
            {"n": "x"},
            "does not fit responseSchema: n:",
        ),
        ("{type: 'thing'}", None, "not a JSON schema"),
    ],
)
async def test_an_answer_with_a_schema_is_validated_and_arrives_as_a_value(schema, said, expected):
    def respond(messages, tools):
        if "eval" in tools:
            return obey(messages, tools)
        assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in tools)  # as providers demand
        return calling(tools[-1], said)

    agent = deep_agent(None, [], model=ScriptedModel(respond=respond))
    assert expected in await run(agent, f"[await task({{description: 'x', responseSchema: {schema}}})]")


async def test_sub_agents_are_announced_on_the_custom_stream():
    stream = deep_agent(None, []).astream(asking("await task({description: 'x'})"), stream_mode="custom")
    assert [(each["type"], each["phase"]) async for each in stream] == [
        ("subagent", "start"),
        ("subagent", "complete"),
    ]
