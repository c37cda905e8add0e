"""Tools from MCP servers, against one that misbehaves on request."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

from forkpoint import Interpreter
from forkpoint.errors import UsageError
from forkpoint.mcp import mcp_tools
from tests.cli.shell import finish, spawn, wait_until
from tests.mcp.servers import connected, is_alive, logged, quirky, value, write_config


def text(*parts):
    return [{"type": "text", "text": part} for part in parts]


IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


async def test_json_text_and_structured_content_are_values():
    cases = [
        ({"content": text('{"a": [1]}')}, {"a": [1]}),
        ({"content": text("ignored"), "structuredContent": {"n": 2}}, {"n": 2}),
        ({"content": text("1.10")}, "1.10"),
        ({"content": text("[draft] café")}, "[draft] café"),
        ({"content": text('{"id": 12345678901234567890}')}, {"id": 12345678901234567890}),
        ({"content": [*text("[1]", "b"), IMAGE]}, [[1], "b", IMAGE]),
        ({"content": []}, None),
    ]
    async with connected({"q": quirky()}) as js:
        for reply, expected in cases:
            assert await value(js, f"await tools.qReply({json.dumps(reply)})") == expected


async def test_errors_are_catchable_with_the_servers_message():
    failure = json.dumps({"content": text("no such pet"), "isError": True})
    async with connected({"q": quirky()}) as js:
        await js.run("const caught = call => call.catch(e => `${e.name}: ${e.message}`)")
        assert await value(js, f"await caught(tools.qReply({failure}))") == "ToolError: no such pet"
        assert await value(js, "await caught(tools.qRefuse())") == "ToolError: out of stock"
        assert "surrogate" in await value(js, r'await caught(tools.qPost({text: "\ud800"}))')
        assert await value(js, "await tools.qRead()") == "read"
    assert len(logged("start")) == 1


async def test_a_flaw_in_one_tool_costs_only_the_part_that_has_it(caplog):
    async with mcp_tools({"servers": {"q": quirky("flawed")}}) as tools, Interpreter(tools=tools) as js:
        for name in ("read", "empty", "none", "loose", "hinted", "unsure", "both"):
            assert await value(js, f"await tools['q.{name}']({{a: 1}})") == name
        assert "not of type 'integer'" in (await js.run("await tools.qLoose({n: 'x'})")).error.message
        assert [tool.name for tool in tools if tool.read_only] == ["search_tools", "q.read", "q.hinted"]
    assert sum("has no name" in message for message in caplog.messages) == 1


async def test_a_tool_for_a_servers_own_page_is_hidden():
    async with connected({"q": quirky("flawed")}) as js:
        assert await value(js, "await tools.searchTools({query: 'button'})") == []
        assert (await js.run("await tools['q.button']()")).status == "error"
    assert not logged("button")


async def test_a_flaw_in_a_result_loses_none_of_it():
    odd = {"type": "chart", "points": [1]}
    cases = [
        ({"content": [*text("a"), odd]}, ["a", odd]),
        ({"content": [{"type": "text", "text": "a", "annotations": {"priority": 9}}]}, "a"),
        ({"content": "paid", "isError": None}, "paid"),
        ({"structuredContent": {"n": 1}}, {"n": 1}),
        ({"content": text("two"), "structuredContent": [1, 2]}, [1, 2]),
        ({}, None),
    ]
    async with connected({"q": quirky()}) as js:
        for reply, expected in cases:
            assert await value(js, f"await tools.qReply({json.dumps(reply)})") == expected
        assert "no" in (await js.run("await tools.qReply({content: 'no', isError: true})")).error.message


@pytest.mark.parametrize("envelope", [{"result": None}, {"result": "ok"}, {"error": "no"}, {"other": 1}])
async def test_an_answer_that_is_not_json_rpc_fails_its_call_without_a_timeout(envelope):
    async with connected({"q": quirky()}) as js:
        failed = await js.run(f"await tools.qPost({{envelope: {json.dumps(envelope)}}})")
        assert "not valid MCP" in failed.error.message
        assert await value(js, "await tools.qRead()") == "read"


async def test_awkward_names_are_reached_as_shown_and_as_they_are():
    async with connected({"q": quirky("schemas")}) as js:
        for name in ("get-pet", "get_pet", "getPet", "3d.render", "delete"):
            [found] = await value(js, f"await tools.searchTools({{query: 'q.{name}'}})")
            callee = found["signature"].partition("(")[0]
            assert await value(js, f"[await {callee}(), await tools['q.{name}']()]") == [name, name]


async def test_schemas_with_references():
    async with connected({"q": quirky("schemas")}) as js:
        found = await value(js, "await tools.searchTools({query: '', limit: 99})")
        signatures = {each["name"]: each["signature"] for each in found}
        assert "type Node = {kids?: Node[]}" in signatures["q.walk"]
        assert "box: {w: number}" in signatures["q.pack"]
        assert "box.w" in (await js.run("await tools.qPack({box: {w: 'x'}})")).error.message
        assert await value(js, "await tools.qPack({box: {w: 1}})") == "pack"
        assert await value(js, "await tools.qGreet({name: 'Zoë'})") == "greet"
    assert len(logged("pack")) == 1


@pytest.mark.parametrize("quirks", [(), ("circular",)])
async def test_a_long_list_is_paged_to_its_end_and_can_be_searched(quirks):
    async with connected({"crm": quirky("many", *quirks)}) as js:
        assert await value(js, "Object.keys(tools).length") == 501
        found = await value(js, "await tools.searchTools({query: 'archiving branches 19'})")
        assert len(found) == 5
        assert found[0] == {
            "name": "crm.archive_branch_19",
            "signature": "/** Archives one branch in region 19. [has effects] */\n"
            "tools.crmArchiveBranch19(args: {id: number}): Promise<unknown>",
            "approval": False,
            "read_only": False,
        }
        assert await value(js, "await tools.crmArchiveBranch19({id: 1})") == "archive_branch_19"
        assert await value(js, "await tools.searchTools({query: 'zebra'})") == []


async def test_servers_with_a_banner_an_early_exit_or_no_tools():
    async with connected({quirk: quirky(quirk) for quirk in ("banner", "touchy", "toolless")}) as js:
        assert await value(js, "[await tools.bannerRead(), await tools.touchyRead()]") == ["read", "read"]
        assert await value(js, "Object.keys(tools).some(name => name.startsWith('toolless'))") is False
    assert len(logged("start")) == 4


async def test_patterns_choose_what_needs_approval():
    def pay() -> str:
        return "paid"

    async with connected({"q": quirky()}, tools=[pay], approval=["q.p*", "pay"]) as js:
        paused = await js.run("await Promise.all([tools.qRead(), tools.qPost({n: 1}), tools.pay()])")
        assert [(call.tool, call.args) for call in paused.pending] == [("q.post", {"n": 1}), ("pay", {})]
        assert not logged("post")
        done = await js.resume(approve=[call.id for call in paused.pending])
        assert done.value == ["read", "post", "paid"]


async def test_a_pattern_without_a_server_means_the_tools_of_every_server():
    def post_letter() -> None: ...

    async with mcp_tools({"servers": {"my.q": quirky()}}, tools=[post_letter], approval=["post*"]) as tools:
        assert [tool.name for tool in tools if tool.approval] == ["post_letter", "my.q.post"]


async def test_a_misspelt_pattern_is_refused_unless_its_server_is_down():
    with pytest.raises(UsageError, match="matches no tool"):
        async with connected({"q": quirky()}, approval=["q.psot"]):
            pass
    assert not any(map(is_alive, logged("start")))
    async with connected({"q": quirky(), "down": {"command": "./absent"}}, approval=["down.post"]) as js:
        assert await value(js, "await tools.qPost()") == "post"


async def test_a_file_can_choose_among_a_servers_tools():
    servers = {"a": quirky(includeTools=["read", "put"], excludeTools=["put"])}
    async with mcp_tools({"servers": servers}) as tools:
        assert [tool.name for tool in tools] == ["search_tools", "a.read"]


async def test_servers_that_do_not_start_are_left_out(caplog):
    servers = {
        "absent": {"command": "./absent"},
        "mute": quirky("mute", timeout=0.3),
        "exits": {"command": "false"},
        "q": quirky(),
    }
    async with connected(servers) as js:
        assert await value(js, "await tools.qRead()") == "read"
        assert (await js.run("await tools.muteRead()")).status == "error"
    warnings = {message.split("'")[1]: message for message in caplog.messages if "left out" in message}
    assert set(warnings) == {"absent", "mute", "exits"}
    assert "No such file" in warnings["absent"] and "within 0.3 s" in warnings["mute"]
    assert not any(map(is_alive, logged("start")))


async def test_a_server_that_dies_fails_its_own_calls_and_is_started_again():
    async with connected({"a": quirky(), "b": quirky()}) as js:
        code = """const calls = [tools.aHang(), tools.aDie(), tools.bRead()];
            (await Promise.allSettled(calls)).map(each => each.value ?? each.reason.message)"""
        hung, died, other = await value(js, code)
        assert "'a' went away" in hung and "may have taken effect" in died and other == "read"
        assert await value(js, "await Promise.all([tools.aRead(), tools.aPut()])") == ["read", "put"]
    assert (len(logged("start")), len(logged("die"))) == (3, 1)


async def test_a_server_that_dies_between_calls_costs_no_call():
    async with connected({"q": quirky()}) as js:
        [pid] = logged("start")
        os.kill(int(pid), signal.SIGKILL)
        while is_alive(pid):
            await asyncio.sleep(0.01)
        for _ in range(50):  # turns of the loop, in which the end of its pipe is read
            await asyncio.sleep(0)
        assert await value(js, "await tools.qPost()") == "post"


async def test_a_call_that_is_never_answered_times_out_alone():
    async with connected({"a": quirky(), "b": quirky(timeout=60)}, timeout=0.3) as js:
        code = "await Promise.all([tools.aHang().catch(e => e.name), tools.bRead()])"
        assert await value(js, code) == ["TimeoutError", "read"]
    assert (len(logged("start")), len(logged("cancelled"))) == (2, 1)


async def test_a_server_gets_only_the_variables_named_for_it(monkeypatch):
    monkeypatch.setenv("FOR_IT", "yes")
    monkeypatch.setenv("NOT_FOR_IT", "no")
    async with connected({"q": quirky(env={"KEY": "${FOR_IT}"})}) as js:
        environment = await value(js, "(await tools.qAbout()).env")
    assert environment["KEY"] == "yes" and "NOT_FOR_IT" not in environment


async def test_tools_fail_clearly_after_their_block_has_ended():
    async with mcp_tools({"servers": {"q": quirky()}}) as tools:
        pass
    async with Interpreter(tools=tools) as js:
        assert "was closed" in (await js.run("await tools.qRead()")).error.message
    assert not any(map(is_alive, logged("start")))


async def test_only_read_only_and_idempotent_tools_are_retried_unasked():
    async with mcp_tools({"servers": {"q": quirky(includeTools=["read", "put", "send", "post"])}}) as tools:
        assert [tool.name for tool in tools if tool.once] == ["q.send", "q.post"]


@pytest.mark.parametrize("tool", ["put", "post"])
def test_a_call_cut_off_by_a_kill(cli, tool):
    Path("job.js").write_text(f"await tools.qSend(); await tools['q.{tool}']({{fatal: true}})")
    options = ("--mcp", write_config(q=quirky()), "--json")
    assert finish(spawn("run", "job.js", "--name", "job", *options)).status == -signal.SIGKILL
    outcome = cli("resume", "job", *options)
    if tool == "post":
        assert [call["reason"] for call in outcome.json["pending"]] == ["uncertain"]
        assert len(logged("post")) == 1
        outcome = cli("resume", "job", "--retry", "2", *options)
    assert outcome.json["value"] == tool
    first_key, second_key = logged(tool)
    assert first_key == second_key and len(logged("send")) == 1 and logged("send") != [first_key]


@pytest.mark.parametrize(("quirks", "reached"), [((), "hang"), (("mute",), "start")])
def test_ctrl_c_stops_the_servers_and_offers_to_resume_only_a_script_that_began(quirks, reached):
    Path("server.log").touch()
    Path("job.js").write_text("await tools.qHang()")
    arguments = ("run", "job.js", "--name", "job", "--mcp", write_config(q=quirky(*quirks)))
    process = spawn(*arguments)
    try:
        wait_until(lambda: logged(reached))
    finally:
        process.send_signal(signal.SIGINT)
        outcome = finish(process)
    assert outcome.status == 130 and outcome.err.startswith("Interrupted.")
    assert ("resume job" in outcome.err) == (reached == "hang")
    assert not any(map(is_alive, logged("start")))


def test_a_run_waits_for_a_server_that_is_down(cli):
    Path("job.js").write_text("await tools.qPost()")
    options = ("--mcp", write_config(q=quirky()), "--ask", "q.post")
    assert cli("run", "job.js", "--name", "job", *options).status == 3
    write_config(q={"command": "./absent"})
    refused = cli("approve", "job", "1", *options)
    assert refused.status == 2 and "Warning: The MCP server 'q'" in refused.err and "unchanged" in refused.err
    write_config(q=quirky())
    assert cli("approve", "job", "1", *options).out == "post\n"


def test_a_tool_is_read_only_if_its_server_or_a_pattern_says_so(cli):
    sources = ("--tools", "shop.py", "--mcp", write_config(q=quirky()))

    def readers(*options):
        return {each["name"] for each in cli("tools", *sources, *options, "--json").json if each["read_only"]}

    hinted = readers()
    assert "search_tools" in hinted and any(name.startswith("q.") for name in hinted)
    assert readers("--read-only", "q.post", "--read-only", "refun*") - hinted == {"q.post", "refund"}
    assert cli("tools", *sources[:2], "--read-only", "zebra").is_refusal("read-only pattern 'zebra'")


def test_the_tools_command(cli):
    sources = ("--tools", "shop.py", "--mcp", write_config(crm=quirky("many")))
    assert len(cli("tools", *sources, "--json").json) == 507
    assert cli("tools", "money", *sources).out == (
        "// refund (needs approval)\n/** Gives the money back. [has effects, needs approval] */\n"
        "tools.refund(args: {order: number, /** default false */ fatal?: boolean}): Promise<string>\n\n"
    )
    assert cli("tools", "zebra", *sources[:2]).err == "No tool matches.\n"
    assert cli("tools").is_refusal("--tools FILE")
