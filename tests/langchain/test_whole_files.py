"""What scripts are shown of an agent's tools, and how they read Deep Agents' files."""

import json
from decimal import Decimal

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents.middleware import wrap_tool_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint import with_search
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.agents import APPROVE, deep_agent, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, run, thread
from tests.signatures.test_search import FIND, TOOLS, by_parquet

LONG = "await tools.writeFile({file_path: '/long', content: 'line\\n'.repeat(300)});"


def agent_with(*later, language="javascript", ptc=("read_file", "write_file"), model=None, **options):
    middleware = [CodeInterpreterMiddleware(ptc=ptc, language=language), *later]
    return create_deep_agent(model or ScriptedModel(), middleware=middleware, **options)


async def test_a_whole_file_is_exact():
    texts = ['{"a":1}', "", " \n", "a\r\nb\r\n\n", "@@ lines 1-1 | next offset 1 @@\nx"]
    code = f"""const same = [];
        for (const content of [...{json.dumps(texts)}, "line\\n".repeat(300), "é".repeat(200_000)]) {{
            const file_path = `/${{same.length}}`;
            await tools.writeFile({{file_path, content}});
            same.push(await tools.readFile({{file_path, whole: true}}) === content);
        }}
        same.join()"""
    assert await run(agent_with(), code) == f"<result>{','.join(['true'] * 7)}</result>"


def test_in_python_under_invoke():
    code = """import json
await tools.write_file("/a.json", '{"a":1}')
json.loads(await tools.read_file("/a.json", whole=True))["a"]"""
    assert answer(agent_with(language="python").invoke(asking(code))) == "<result>1</result>"


@pytest.mark.parametrize(
    ("reads", "note"),
    [
        ("await read({})", "read_file gave only lines 1-100 of 300 of /long. To get all"),
        ("await read({}); await read({offset: 100}); await read({offset: 200})", None),
        ("await read({}); await read({whole: true})", None),
        ("await read({limit: 5})", None),
        (
            "await tools.writeFile({file_path: '/wide', content: 'x'.repeat(200_000)});"
            "await read({file_path: '/wide', limit: 5})",
            "gave only part of lines 1-1 of 1 of /wide",
        ),
    ],
)
async def test_a_read_that_was_cut_is_noted(reads, note):
    code = f"{LONG} const read = more => tools.readFile({{file_path: '/long', ...more}}); {reads}; 1"
    reply = await run(agent_with(), code)
    assert note in reply if note else reply == "<result>1</result>"


async def test_the_note_outlasts_a_pause():
    saver = InMemorySaver()
    code = f"{LONG} await tools.readFile({{file_path: '/long'}}); await tools.gated()"
    await deep_agent(saver, []).ainvoke(asking(code), thread())
    assert "gave only lines 1-100 of 300" in answer(await resume(deep_agent(saver, []), APPROVE))


async def test_permissions_and_middleware_hold_for_a_whole_file(tmp_path):
    @wrap_tool_call
    async def redact(request, handler):
        reply = await handler(request)
        if request.tool_call["name"] == "read_file":
            reply.content = reply.content.replace("4111", "****")
        return reply

    for name, content in (("card", b"card 4111\r\n"), ("secret", b"hush"), ("a.png", b"\x89PNG\xff")):
        (tmp_path / name).write_bytes(content)
    agent = agent_with(
        redact,
        backend=FilesystemBackend(root_dir=tmp_path, virtual_mode=True),
        permissions=[FilesystemPermission(operations=["read"], paths=["/secret"], mode="deny")],
    )
    code = """
        const read = (file_path, more) => tools.readFile({file_path, whole: true, ...more}).catch(String);
        [await read("/card"), await read("/secret"), await read("/none"), await read("/a.png"),
         await read("/card", {offset: 1})]"""
    reply = await run(agent, code)
    assert "hush" not in reply and "4111" not in reply
    for words in (
        "card ****\\r\\n",
        "permission denied",
        "not found",
        "not UTF-8",
        "does not go with offset",
    ):
        assert words in reply


async def test_the_prompt_and_the_search_in_an_agent():
    @tool
    def bill(amount: Decimal, limit: int = 500) -> Decimal:
        """Bills."""

    model, ptc = ScriptedModel(), ["read_file", "bill", *with_search(TOOLS, ranker=by_parquet)]
    agent = agent_with(ptc=ptc, model=model, tools=[bill], interrupt_on={"bill": True})
    assert await run(agent, FIND) == '<result>["export_report"]</result>'
    prompt = model.requests[0][0][0].text
    for words in ("exactly as it is stored", "whole?: boolean", "Bills. [has effects, needs approval]"):
        assert words in prompt
    assert "/** a decimal number */ amount: number | string, /** Integer. default 500 */ limit?" in prompt
