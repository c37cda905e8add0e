"""Images and files, from a server's result to a script and from a script to our client."""

import json

from forkpoint import Interpreter
from forkpoint.mcp import mcp_tools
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
