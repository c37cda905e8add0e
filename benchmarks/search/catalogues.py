"""The tools of real MCP servers. Each is installed from npm, started with dummy settings, and only listed."""

import json
import tempfile
from pathlib import Path

from forkpoint.mcp import mcp_tools
from tests import npm

PINS = Path(__file__).with_name("npm")
SERVERS = {
    "files": "@modelcontextprotocol/server-filesystem",
    "memory": "@modelcontextprotocol/server-memory",
    "github": "@modelcontextprotocol/server-github",
    "slack": "@modelcontextprotocol/server-slack",
    "maps": "@modelcontextprotocol/server-google-maps",
    "browser": "@playwright/mcp",
    "notion": "@notionhq/notion-mcp-server",
    "hubspot": "@hubspot/mcp-server",
    "airtable": "airtable-mcp-server",
}
DUMMIES = [
    "AIRTABLE_API_KEY",
    "GITHUB_PERSONAL_ACCESS_TOKEN",
    "GOOGLE_MAPS_API_KEY",
    "NOTION_TOKEN",
    "PRIVATE_APP_ACCESS_TOKEN",
    "SLACK_BOT_TOKEN",
    "SLACK_TEAM_ID",
]


async def listed():
    """Every server's tools. The servers have stopped, so the tools can be described but not called."""
    modules = npm.install(PINS, "search-catalogues")
    with tempfile.TemporaryDirectory() as home:
        settings = {"cwd": home, "env": dict.fromkeys(DUMMIES, "dummy") | {"HOME": home}}
        servers = {
            name: {"command": "node", "args": _arguments(modules / package, home), **settings}
            for name, package in SERVERS.items()
        }
        async with mcp_tools({"mcpServers": servers}) as tools:
            found = [tool for tool in tools if "." in tool.name]
    missing = SERVERS.keys() - {tool.name.partition(".")[0] for tool in found}
    assert not missing, f"These servers did not start: {missing}"
    return found


def _arguments(package, home):
    programs = json.loads((package / "package.json").read_text(encoding="utf-8"))["bin"]
    program = programs if isinstance(programs, str) else next(iter(programs.values()))
    folders = [home] if package.name == "server-filesystem" else []
    return ["--require", str(PINS / "offline.cjs"), str(package / program), *folders]
