"""What our server's tools say of themselves must reach a client that cuts descriptions."""

import pytest
from mcp import Client

from forkpoint import Limits, with_search
from forkpoint.mcp import mcp_tools
from forkpoint.mcp.server import open_server
from forkpoint.tools.catalog import length
from tests.mcp.servers import ask
from tests.signatures.test_search import TOOLS, by_parquet, server


async def descriptions(tools, language="javascript"):
    async with (
        open_server(store=None, tools=tools, limits=Limits(), language=language) as ours,
        Client(ours) as client,
    ):
        return {each.name: each.description for each in (await client.list_tools()).tools}


@pytest.mark.parametrize("language", ["javascript", "python"])
@pytest.mark.parametrize("count", [0, 1, 5, 14, 100, 900])
async def test_no_description_is_longer_than_claude_code_reads(count, language):
    found = await descriptions(with_search(server("files", count)), language)
    assert max(map(length, found.values())) <= 2048
    assert found["eval"].endswith("```") and "approval" in found["eval"]
    if 0 < count <= 100:
        last = f"filesRead{count - 1}" if language == "javascript" else f"files_read_{count - 1}"
        assert last in found["eval"] + found["search_tools"]


async def test_every_tool_of_a_real_server_is_named(npm_server, tmp_path):
    files = {"command": "node", "args": [npm_server("filesystem"), str(tmp_path)]}
    async with mcp_tools({"mcpServers": {"files": files}}) as tools:
        found = await descriptions(tools)
    assert len(tools) > 14 and length(found["eval"]) <= 2048
    assert all(name in found["eval"] for name in ("filesReadTextFile", "filesListAllowedDirectories"))


async def test_the_servers_own_search_uses_the_ranker(shop):
    async with shop.client(tools=with_search(TOOLS, ranker=by_parquet)) as client:
        assert "tools.exportReport(" in await ask(client, "search_tools", query="a spreadsheet")


def test_a_ranker_from_the_shell(cli, tmp_path):
    (tmp_path / "last.py").write_text("def rank(query, tools):\n    return [max(tools)]\n")
    names = [each["name"] for each in cli("tools", "--tools", "shop.py", "--json").json]
    found = cli("tools", "zebra", "--tools", "shop.py", "--ranker", "last.py", "--json").json
    assert [each["name"] for each in found] == [max(names)]
    assert "defines no function rank" in cli("tools", "--tools", "shop.py", "--ranker", "shop.py").err
