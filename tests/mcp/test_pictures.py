"""Images and files, from a server's result to a script and from a script to our client."""

import json

import pytest
from temporalio.api.failure.v1 import Failure
from temporalio.converter import DataConverter

from forkpoint import Interpreter
from forkpoint.mcp import mcp_tools
from forkpoint.temporal.wire import payloads
from tests.mcp.servers import quirky
from tests.pictures import BLOCK, LABEL, PNG

TEXT = {"type": "text", "text": "A chart."}


async def test_every_block_beside_structured_content_can_be_reached():
    async with mcp_tools({"mcpServers": {"q": quirky()}}) as tools, Interpreter(tools=tools) as js:

        async def result(*blocks, **more):
            arguments = {"content": blocks, "structuredContent": {"n": 2}, **more}
            return await js.run(f"await tools['q.reply']({json.dumps(arguments)})")

        with_image = await result(TEXT, BLOCK)
        assert with_image.value == {"n": 2, "_content": ["A chart.", BLOCK]}
        assert [each.data for each in with_image.attachments] == [PNG]
        assert (await result(TEXT)).value == {"n": 2}
        assert (await result(TEXT, _content=True)).value == {"n": 2, "_content": ["A chart."]}


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("javascript", "try { await tools['q.reply'](%s) } catch (e) { [`${e.message}`, e._content] }"),
        (
            "python",
            "import json\ntry:\n await tools.q_reply(**json.loads(%r))\nexcept ToolError as e:\n"
            " found = [str(e), e._content]\nfound",
        ),
    ],
    ids=["javascript", "python"],
)
async def test_every_part_of_an_error_can_be_reached(language, code):
    arguments = json.dumps({"content": [TEXT, BLOCK], "structuredContent": {"code": 7}, "isError": True})
    async with (
        mcp_tools({"mcpServers": {"q": quirky()}}) as tools,
        Interpreter(tools=tools, language=language) as interpreter,
    ):
        result = await interpreter.run(code % arguments)
        message, content = result.value
        assert message.startswith("A chart.") and "_content" in message
        assert content == [BLOCK, {"code": 7}]
        assert [each.data for each in result.attachments] == [PNG]


async def test_our_client_gets_an_image_and_a_resource(shop):
    async with shop.client(store=None) as client:
        code = f"const image = {json.dumps(BLOCK)}; image"
        text, image = (await client.call_tool("eval", {"code": code})).content
        assert LABEL in text.text and len(text.text) < 200
        assert (image.type, image.data, image.mime_type) == ("image", BLOCK["data"], "image/png")

        _, file = (await client.call_tool("eval", {"code": "attach('a,b', 'my table.csv')"})).content
        assert (str(file.resource.uri), file.resource.blob) == ("attachment:///my%20table.csv", "YSxi")

        branches = await client.call_tool("eval", {"code": "await branch([1, 2]); image"})
        assert [block.type for block in branches.content] == ["text", "image", "image"]


@pytest.mark.parametrize("copies", [1, 10_000])
async def test_what_comes_with_an_error_leaves_an_activity_or_is_said_to_be_too_large(copies):
    sent = Failure()
    await DataConverter.default.encode_failure(payloads.failure("No.", content=[BLOCK] * copies), sent)
    error = await DataConverter.default.decode_failure(sent)
    assert list(payloads.content_of(error)) == ([BLOCK] if copies == 1 else [])
    assert ("too large" in error.message) == (copies > 1)
