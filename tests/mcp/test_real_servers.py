"""Scripts against the reference servers from npm, and against the Python SDK's server over HTTP."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer

from tests.cli.shell import COMMAND
from tests.mcp.servers import ask, connected, value, write_config


async def test_everything_on_stdio(npm_server):
    async with connected({"all": {"command": "node", "args": [npm_server("everything")]}}) as js:
        sums = await value(
            js, "await Promise.all([...Array(50).keys()].map(a => tools.allGetSum({a, b: 1})))"
        )
        assert sums == [f"The sum of {a} and 1 is {a + 1}." for a in range(50)]
        weather = await value(js, "await tools['all.get-structured-content']({location: 'Chicago'})")
        assert set(weather) == {"temperature", "conditions", "humidity"}
        assert "image" in await value(js, "(await tools.allGetTinyImage()).map(part => part.type)")
        [image] = (await js.run("await tools.allGetTinyImage()")).attachments
        assert (image.media_type, image.is_image) == ("image/png", True)
        assert await value(js, "typeof (await tools.allGetEnv()).PATH") == "string"  # JSON in text
        assert "a: 'x' is not of type 'number'" in str(await js.run("await tools.allGetSum({a: 'x', b: 1})"))
        assert await value(js, "Object.keys(tools).filter(name => /research/i.test(name))") == []  # a task
        [best, *_] = await value(js, "await tools.searchTools({query: 'sum of two numbers'})")
        assert best["name"] == "all.get-sum" and "b: number" in best["signature"]


def test_files_into_memory_with_an_approval_and_a_fork(cli, npm_server, tmp_path, monkeypatch):
    (tmp_path / "notes").mkdir()
    for name in ("ada", "zoë"):
        (tmp_path / "notes" / f"{name}.txt").write_text(f"{name} likes tea", encoding="utf-8")
    monkeypatch.setenv("HERE", str(tmp_path))
    config = write_config(
        files={"command": "node", "args": [npm_server("filesystem"), "${HERE}/notes"]},
        memory={
            "command": "node",
            "args": [npm_server("memory")],
            "env": {"MEMORY_FILE_PATH": "${HERE}/memory.jsonl"},
        },
    )
    Path("job.js").write_text(
        f"const folder = {json.dumps(str(tmp_path / 'notes'))};"
        """
        const listing = await tools.filesListDirectory({path: folder});
        const names = listing.content.split("\\n").map(line => line.replace("[FILE] ", "")).sort();
        const entities = await Promise.all(names.map(async name => {
          const {content} = await tools.filesReadTextFile({path: `${folder}/${name}`});
          return {name, entityType: "note", observations: [content]};
        }));
        await tools.memoryCreateEntities({entities});
        const missing = await tools.filesReadTextFile({path: `${folder}/absent`}).catch(e => e.message);
        const facts = (await tools.memoryReadGraph()).entities.flatMap(each => each.observations);
        await tools.filesWriteFile({path: `${folder}/all.md`, content: facts.join(", ")});
        missing"""
    )
    options = ("--mcp", config, "--ask", "files.write_*", "--json")
    [call] = cli("run", "job.js", "--name", "job", *options).json["pending"]
    assert call["tool"] == "files.write_file" and not Path("notes/all.md").exists()
    Path("memory.jsonl").unlink()  # so that any repeated call would show
    cli("fork", "job", "copy")
    assert "ENOENT" in cli("approve", "copy", call["id"], *options).json["value"]
    assert Path("notes/all.md").read_text(encoding="utf-8") == "ada likes tea, zoë likes tea"
    assert not Path("memory.jsonl").exists()


@contextlib.contextmanager
def everything_over(transport, script, port=0):
    command = ["node", "--require", Path(__file__).parent / "npm" / "loopback.cjs", script, transport]
    environment = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[1] for line in process.stdout if line.startswith("port "))
        finally:
            process.kill()


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_everything_over_http_across_a_restart(npm_server, transport, path):
    echo = "await tools.webEcho({message: 'hi'})"
    async with contextlib.AsyncExitStack() as stack:
        with everything_over(transport, npm_server("everything")) as port:
            js = await stack.enter_async_context(
                connected({"web": {"url": f"http://127.0.0.1:{port}/{path}"}})
            )
            assert await value(js, echo) == "Echo: hi"
        assert "'web'" in await value(js, f"{echo}.catch(e => e.message)")
        with everything_over(transport, npm_server("everything"), port):
            code = "await Promise.all([...'abcde'].map(message => tools.webEcho({message})))"
            assert await value(js, code) == [f"Echo: {letter}" for letter in "abcde"]
            await stack.aclose()


@pytest.fixture
async def guarded_url():
    """The SDK's own server, which speaks the newest protocol, behind a check of the bearer token."""
    server = MCPServer("sums")

    @server.tool()
    def add(a: int, b: int) -> dict[str, int]:
        return {"sum": a + b}

    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        keys = {(b"authorization", b"Bearer sesame"), (b"x-key", b"sesame")}
        if scope["type"] != "http" or keys & set(scope["headers"]):
            await inner(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})

    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        task = asyncio.create_task(web.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp?key=hush"
        web.should_exit = True
        await task


async def test_headers_and_a_refusal_that_shows_no_secret(guarded_url, monkeypatch, caplog):
    monkeypatch.setenv("TOKEN", "sesame")
    servers = {
        "good": {"type": "http", "url": guarded_url, "headers": {"Authorization": "Bearer ${TOKEN}"}},
        "bad": {"type": "http", "url": guarded_url, "headers": {"Authorization": "Bearer wrong"}},
    }
    async with connected(servers) as js:
        assert await value(js, "await tools.goodAdd({a: 1, b: 2})") == {"sum": 3}
    [warning] = [message for message in caplog.messages if "left out" in message]
    assert "'bad'" in warning and "401" in warning and "hush" not in warning


@pytest.mark.parametrize("ending", ["#top", "&a=b c", "&dir=/../x"])
async def test_a_server_with_a_key_of_its_own_and_an_odd_address_needs_no_sign_in(guarded_url, ending):
    async with connected({"web": {"url": guarded_url + ending, "headers": {"X-Key": "sesame"}}}) as js:
        assert await value(js, "await tools.webAdd({a: 1, b: 2})") == {"sum": 3}


async def test_the_examples_in_the_manual(cli, npm_server, guarded_url, tmp_path, monkeypatch):
    """As written, but `npx` starts the installed server, and the tracker is the one on loopback."""
    page = (Path(__file__).parents[2] / "docs" / "mcp.md").read_text(encoding="utf-8")
    page = page.replace("https://example.com/mcp", guarded_url).replace("/path/to", str(tmp_path))
    found = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    blocks = dict(found)
    assert sorted(kind for kind, _ in found) == ["js", "json", "jsonc", "python", "sh"]
    assert "https:" not in blocks["jsonc"]
    Path("servers.json").write_text(blocks["jsonc"])
    Path("job.js").write_text(blocks["js"])
    Path("notes").mkdir()
    Path("notes/todo.txt").write_text("tea")
    Path("npx").write_text(f'#!/bin/sh\nshift 2; exec node {shlex.quote(npm_server("filesystem"))} "$@"')
    Path("npx").chmod(0o755)
    variables = {"HOME": str(tmp_path), "TRACKER_TOKEN": "sesame", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    for name, setting in variables.items():
        monkeypatch.setenv(name, setting)

    lines = [shlex.split(line)[1:] for line in blocks["sh"].splitlines()]
    searched, paused = [await asyncio.to_thread(cli, *words) for words in lines]
    assert "tools.filesReadTextFile(" in searched.out and "left out" not in searched.err
    assert paused.status == 3 and '"content": "TEA"' in paused.err

    program, *words = COMMAND
    [entry] = json.loads(blocks["json"])["mcpServers"].values()
    ours = StdioServerParameters(command=program, args=[*words, *entry["args"]], env=dict(os.environ))
    async with Client(ours) as client:
        assert "files.write_file (approval)" in await ask(client, code=blocks["js"])
    assert os.listdir("notes") == ["todo.txt"]
