"""`forkpoint mcp` as a real process, driven by the SDK's client."""

import json
import subprocess
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from tests.cli.shell import COMMAND, executions, finish, spawn, wait_until
from tests.mcp.servers import ask, is_alive, logged, quirky, write_config

ARGUMENTS = ("mcp", "--tools", "shop.py", "--store", "runs.db")


def client_of(*arguments, **options):
    program, *words = COMMAND
    return Client(StdioServerParameters(command=program, args=[*words, *ARGUMENTS, *arguments]), **options)


async def test_a_script_over_other_servers_carries_on_after_kill_9(cli):
    async def approve(context, form):
        return types.ElicitResult(action="accept", content={"call_5": "approve"})

    config = write_config(q=quirky())
    code = """const sent = await tools.qSend(), price = await tools.lookUp({order: 2});
        await tools.crash(); [earlier, sent, price, await tools.refund({order: 2})]"""
    async with client_of("--mcp", config, mode="auto") as client:
        await ask(client, code="const earlier = await tools.lookUp({order: 1})", name="job")
        with pytest.raises(MCPError, match="Connection closed"):
            await ask(client, code=code, name="job")
    async with client_of("--mcp", config, mode="legacy", elicitation_callback=approve) as client:
        assert await ask(client, "interpreters") == '"job": interrupted'
        reply = await ask(client, "resume", name="job")
        assert reply == '<result>[10, "send", 20, "refunded 2"]</result>'
    assert executions() == ["look_up 1", "look_up 2", "refund 2"] and len(logged("send")) == 1
    assert not is_alive(logged("start")[-1])


def test_stdout_carries_only_the_protocol_and_closing_stdin_ends_a_busy_server(cli):
    Path("loud.py").write_text("print('loading')\ndef f(): ...")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    process = spawn(*ARGUMENTS, "--tools", "loud.py", stdin=subprocess.PIPE, encoding="utf-8")

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

    try:
        send(id=1, method="initialize", params=hello)
        assert json.loads(process.stdout.readline())["id"] == 1
        send(method="notifications/initialized")
        code = r"await tools.chatter() + ' é\u2028\ud800'"
        send(id=2, method="tools/call", params={"name": "eval", "arguments": {"code": code}})
        while "id" not in (reply := json.loads(process.stdout.readline())):
            pass
        blocking = {"code": "await tools.block(); 'on'", "name": "job"}
        send(id=3, method="tools/call", params={"name": "eval", "arguments": blocking})
        wait_until(executions)
    finally:
        outcome = finish(process)
    assert reply["result"]["content"][0]["text"] == "<result>said é\u2028\ufffd</result>"
    assert outcome.status == 0 and all(json.loads(line)["jsonrpc"] for line in outcome.out.splitlines())
    for words in ("loading", "from print", "from the descriptor", "from a child ''"):
        assert words in outcome.err
    Path("go").touch()
    assert cli("resume", "job", *ARGUMENTS[1:]).out == "on\n"


def test_a_bad_store_is_refused_at_the_start(cli):
    Path("runs.db").write_text("some notes, not a database\n" * 10)
    assert finish(spawn(*ARGUMENTS, stdin=subprocess.DEVNULL)).is_refusal("not a forkpoint")
