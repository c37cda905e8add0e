"""Both ends of a connection: entries for `quirky.py`, what it has logged, and requests to our server."""

import contextlib
import json
import os
import sys
from pathlib import Path

from forkpoint import Interpreter
from forkpoint.mcp import mcp_tools


def quirky(*quirks, **fields):
    script = str(Path(__file__).with_name("quirky.py"))
    return {"command": sys.executable, "args": ["-S", script, *quirks], **fields}


def write_config(**servers):
    Path("servers.json").write_text(json.dumps({"mcpServers": servers}))
    return "servers.json"


@contextlib.asynccontextmanager
async def connected(servers, **options):
    async with mcp_tools({"mcpServers": servers}, **options) as tools, Interpreter(tools=tools) as js:
        yield js


async def value(js, code):
    result = await js.run(code)
    assert result.status == "done", str(result)
    return result.value


def logged(word):
    """The rest of each line that starts with the word."""
    lines = Path("server.log").read_text().splitlines()
    return [rest for first, _, rest in (line.partition(" ") for line in lines) if first == word]


def is_alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


async def ask(client, tool="eval", *, failed=False, **arguments):
    """The text with which our own server answers."""
    result = await client.call_tool(tool, arguments)
    [block] = result.content
    assert result.is_error == failed, block.text
    return block.text
