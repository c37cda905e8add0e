import json
import os
from pathlib import Path

import pytest

from forkpoint import Interpreter
from forkpoint.errors import UsageError
from forkpoint.mcp import mcp_tools
from forkpoint.mcp.config import read_servers
from tests.mcp.servers import logged, quirky, value

CLEAN = json.dumps({"mcpServers": {"files": {"command": "node", "args": ["http://é/*x*/", 80]}}}, indent=2)
LENIENT = """// my servers
{ "mcpServers": { /* the only one */
    "files": {"command": "node", "args": ["http://é/*x*/", 80,],}, // "old": {}
}, }"""


def read(content, name="servers.json"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_servers(name)


def one(**fields):
    [server] = read(json.dumps({"mcpServers": {"s": fields}}))
    return server


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        LENIENT,
        "\ufeff" + LENIENT.replace("\n", "\r\n"),
        LENIENT.encode("utf-16"),
        CLEAN.replace("mcpServers", "servers"),
        '{"editor.fontSize": 12, "mcp": ' + CLEAN.replace("mcpServers", "servers") + "}",
    ],
    ids=["clean", "comments", "bom", "utf-16", "servers", "settings"],
)
def test_the_ways_that_people_save_it(saved):
    [server] = read(saved)
    assert (server.name, server.command, server.args) == ("files", "node", ["http://é/*x*/", "80"])


def test_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("SET", 'a"${b}')
    monkeypatch.delenv("UNSET", raising=False)
    args = ["${SET}", "${env:SET}", "${UNSET:-x}", "$SET", "${workspaceFolder}"]
    assert one(command="c", args=args).args == ['a"${b}', 'a"${b}', "x", "$SET", str(tmp_path)]
    Path(".vscode").mkdir()
    Path(".env").write_text("\ufeffA=1\r\nB='two words'\r\n", encoding="utf-8")
    entry = {"command": "c", "envFile": "${workspaceFolder}/.env", "env": {"A": "mine"}}
    [server] = read(json.dumps({"servers": {"s": entry}}), ".vscode/mcp.json")
    assert (server.env["A"], server.env["B"]) == ("mine", "two words")


@pytest.mark.parametrize(
    ("fields", "transport"),
    [
        ({"type": "stdio", "command": "c"}, "stdio"),
        ({"type": "local", "command": "c"}, "stdio"),
        ({"url": "https://example.com/mcp"}, "http"),
        ({"serverUrl": "https://example.com/mcp", "type": "streamable-http"}, "http"),
        ({"httpUrl": "https://example.com/sse", "transport": "streamable_http"}, "http"),
        ({"url": "https://example.com/sse/"}, "sse"),
    ],
)
def test_transports(fields, transport):
    assert one(**fields).transport == transport


def test_a_command_may_hold_its_arguments_or_a_space():
    server = one(command="env -i 'two words'", args=["last"])
    assert (server.command, server.args) == ("env", ["-i", "two words", "last"])
    Path("my").touch(0o755)
    Path("my server").touch(0o755)
    for whole in ("./my server", "./no such server", "it's"):
        assert one(command=whole).command == whole


def test_timeouts_in_either_unit():
    assert [one(command="c", timeout=given).timeout for given in (60, "60", 60_000)] == [60, 60, 60]


def test_a_disabled_server_is_not_even_checked():
    off = [{"disabled": True}, {"enabled": False}, {"disabled": "True"}]
    assert read(json.dumps({"servers": {str(each): each | {"command": "${UNSET}"} for each in off}})) == []
    assert one(command="c", disabled="false").command == "c"


def test_a_file_that_lists_forkpoint_itself(monkeypatch):
    servers = {
        "other": {"command": "c"},
        "spaced": {"command": "forkpoint", "args": ["mcp", "--mcp", "servers.json"]},
        "whole": {"command": "env forkpoint mcp --mcp servers.json"},
        "joined": {"command": "uvx", "args": ["forkpoint", "mcp", f"--mcp={os.getcwd()}/servers.json"]},
    }
    [other] = read(json.dumps({"mcpServers": servers}))
    for name, setting in other.lineage.items():  # as if `c` were a script that starts forkpoint
        monkeypatch.setenv(name, setting)
    with pytest.raises(UsageError, match="loads the same file"):
        read_servers("servers.json")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ('{\n"servers": {"a": }}', "not valid JSON: line 2"),
        (b'{"servers": {"caf\xe9": {}}}', "not UTF-8"),
        ("[]", 'needs an object "mcpServers"'),
        ("[" * 100_000, "not valid JSON"),
        (" " * (2**24 + 1), "larger than 16 MiB"),
    ],
    ids=["empty", "syntax", "latin-1", "array", "deep", "huge"],
)
def test_bad_files(content, words):
    with pytest.raises(UsageError, match=rf"servers\.json.*{words}"):
        read(content)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, 'needs a "command"'),
        ("node", "must be an object"),
        ({"url": "https://hush", "oauth": {"clientId": "a", "clientSecret": "hush"}}, '"issuer"'),
        ({"url": "https://hush", "oauth": {"callbackPort": 99999}}, "port number"),
        ({"url": "ftp://hush"}, "starts with http"),
        ({"url": "https://hush", "type": "ws"}, 'unknown "type"'),
        ({"url": "https://hush", "headers": {"A": "hush\r\nB: 1"}}, "not printable"),
        ({"command": "c", "args": "hush"}, 'list for "args"'),
        ({"command": "c", "env": ["hush"]}, 'object for "env"'),
        ({"command": "c", "env": {"A": "hush${NEVER_SET}"}}, "NEVER_SET}, which is not set"),
        ({"command": "c", "env": {"A": "${input:key}"}}, "only an editor"),
        ({"command": "c", "envFile": "absent"}, "envFile"),
        ({"command": "c", "timeout": -1}, "positive number"),
        ({"command": "c", "disabled": "maybe"}, "true or false"),
    ],
)
async def test_a_bad_entry_is_named_without_its_secrets_and_costs_only_itself(fields, words, caplog):
    with pytest.raises(UsageError, match=f"the server 's'.*{words}") as refusal:
        async with mcp_tools({"servers": {"s": fields}}):
            pass
    assert "hush" not in str(refusal.value)
    async with mcp_tools({"servers": {"s": fields, "q": quirky()}}, approval=["s.pay"]) as tools:
        assert "q.read" in [tool.name for tool in tools]
    assert caplog.messages == [f"{refusal.value} Its tools are left out."]


def test_claude_codes_file_gives_the_servers_of_the_current_project(tmp_path, monkeypatch):
    def listing(*names):
        return {"mcpServers": {name: {"command": names[0]} for name in names}}

    Path("shop/src").mkdir(parents=True)
    projects = {
        str(tmp_path / "shop"): listing("local", "both") | {"disabledMcpServers": ["off"]},
        str(tmp_path / "shop" / "src"): listing(),
        str(tmp_path / "other"): listing("other"),
    }
    with pytest.raises(UsageError, match=r"only for other projects.*shop"):
        read(json.dumps({"projects": projects}))
    read(json.dumps(listing("user", "both", "off") | {"projects": projects}))
    monkeypatch.chdir("shop/src")
    servers = read_servers(tmp_path / "servers.json")
    assert {each.name: each.command for each in servers} == {
        "user": "user",
        "both": "local",
        "local": "local",
    }
    assert {each.workspace for each in servers} == {tmp_path / "shop"}


@pytest.mark.parametrize(
    ("file", "cwd", "expected"),
    [
        ("home/shop/.mcp.json", None, "home/shop"),
        ("home/shop/.vscode/mcp.json", None, "home/shop"),
        ("home/shop/.mcp.json", "..", "home"),
        ("home/.cursor/mcp.json", None, ""),
        ("home/.claude.json", None, ""),
    ],
)
async def test_a_server_starts_in_the_project_that_lists_it(file, cwd, expected, tmp_path, monkeypatch):
    Path(file).parent.mkdir(parents=True)
    entry = quirky(cwd=cwd)
    entry["args"][1] = os.path.relpath(entry["args"][1], tmp_path / expected)
    Path(file).write_text(json.dumps({"mcpServers": {"q": entry}}))
    async with Interpreter() as js:  # before HOME moves, and the cache of engines with it
        await js.run("1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    async with mcp_tools(file) as tools, Interpreter(tools=tools) as js:
        assert await value(js, "(await tools.qAbout()).cwd") == str(tmp_path / expected)


async def test_one_name_in_two_files_or_a_missing_file():
    configs = [{"servers": {"s": {"command": command}}} for command in ("./a", "./b")]
    for given, words in ((configs, "Rename one"), (["absent.json"], "No such file")):
        with pytest.raises(UsageError, match=words):
            async with mcp_tools(*given):
                pass


async def test_a_server_that_two_files_list_alike_is_one_server():
    for name in ("a.json", "b.json"):
        Path(name).write_text(json.dumps({"servers": {"q": quirky(includeTools=["about"])}}))
    async with mcp_tools("a.json", "b.json") as tools, Interpreter(tools=tools) as js:
        assert await value(js, "(await tools.qAbout()).env.FORKPOINT_MCP_FILES") == os.path.abspath("a.json")
    assert len(logged("start")) == 1
