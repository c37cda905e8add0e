"""Our MCP server, driven by the SDK's client in this process."""

import asyncio
import json
import re
import shlex
from pathlib import Path

import pytest
from mcp import MCPError, types

from forkpoint.agents import ScriptTool
from forkpoint.mcp import mcp_tools
from tests.mcp.servers import ask, quirky
from tests.mcp.shop import STORE
from tests.server.process import Server

REFUND = "await tools.refund({order: 7}).catch(e => e.name)"
REJECTED = "<result>RejectedError</result>\n<note>Rejected, and not run: refund (1).</note>"
SEND = "[await tools.send(), await tools.lookUp({order: 1})]"

either_protocol = pytest.mark.parametrize("mode", ["legacy", "auto"])
with_or_without_a_store = pytest.mark.parametrize("store", [None, STORE])


@pytest.fixture
def command(cli):
    return lambda *words: asyncio.to_thread(cli, *words)


async def test_the_tools_and_their_arguments_are_those_promised(shop):
    """Clients' prompts and permissions name these. None may go, and none may ever decide on a call."""
    async with shop.client(store=None) as client:
        offered = {each.name: each.input_schema for each in (await client.list_tools()).tools}
    arguments = {
        name: {
            key + "?" * (key not in schema["required"]): field["type"]
            for key, field in schema["properties"].items()
        }
        for name, schema in offered.items()
    }
    assert arguments == {
        "eval": {
            "code": "string",
            "name?": "string",
            "repair?": "boolean",
            "allow_changed?": "boolean",
            "preview?": "boolean",
        },
        "resume": {"name?": "string"},
        "cancel": {"name?": "string"},
        "fork": {"name?": "string", "branch?": "string", "at?": "integer"},
        "history": {"name?": "string"},
        "interpreters": {},
        "search_tools": {"query": "string", "limit?": "integer"},
    }


@with_or_without_a_store
async def test_eval_fork_history_and_the_list(shop, store):
    async with shop.client(store=store) as client:
        first = await ask(
            client, code="let n = await tools.lookUp({order: 1}); console.log(n); [n]", name="a"
        )
        assert first == "<stdout>\n10\n</stdout>\n<result>[10]</result>"
        assert await ask(client, code="++n", name="a") == "<result>11</result>"
        assert await ask(client, code="typeof n") == "<result>undefined</result>"
        end = re.search(r"^(\d+) end", await ask(client, "history", name="a"), re.MULTILINE)[1]
        await ask(client, "fork", name="a", branch="now")
        await ask(client, "fork", name="a", branch="then", at=int(end))
        values = [await ask(client, code="++n", name=name) for name in ("now", "then", "a")]
        assert values == [f"<result>{n}</result>" for n in (12, 11, 12)]
        assert '"then": done' in await ask(client, "interpreters")
    assert shop.ran == ["look_up 1"]


@with_or_without_a_store
async def test_bad_requests_are_errors_that_a_model_can_read(shop, store):
    async with shop.client(store=store) as client:
        await ask(client, code="1", name="a")
        for name, arguments, words in [
            ("resume", {}, "`interpreters` lists them"),
            ("eval", {}, "code: Field required"),
            ("eval", {"code": "null.x"}, '<error type="TypeError">'),
            ("eval", {"code": "1", "name": "a\nb"}, "name"),
            ("resume", {"name": "absent"}, "'absent'"),
            ("cancel", {"name": "a"}, "nothing to cancel"),
            ("fork", {"name": "a", "branch": "a"}, "already exists"),
            ("fork", {"name": "a", "at": 99}, "no position 99"),
            ("fork", {"name": "a", "at": -1}, "no position -1"),
        ]:
            assert words in await ask(client, name, failed=True, **arguments)
        assert len((await ask(client, "interpreters")).splitlines()) == 2


async def test_scripts_sent_together_run_in_order(shop):
    async with shop.client() as client:
        scripts = ["var v = await tools.lookUp({order: 2}); v", "v + 1"]
        replies = await asyncio.gather(*(ask(client, code=code) for code in scripts))
    assert replies == ["<result>20</result>", "<result>21</result>"]


async def test_a_few_tools_are_in_the_description_and_hundreds_are_searched(shop):
    async with shop.client() as client:
        assert "tools.lookUp(args: {order: number})" in (await client.list_tools()).tools[0].description
    async with mcp_tools({"servers": {"crm": quirky("many")}}) as tools, shop.client(tools=tools) as client:
        listing = await client.list_tools()
        assert len(listing.model_dump_json(exclude_none=True)) < 4500
        assert all(words in listing.tools[0].description for words in ("crm (500)", "tools.searchTools("))
        found = await ask(client, "search_tools", query="delete ticket 3", limit=1)
        assert found.endswith("tools.crmDeleteTicket3(args: {id: number}): Promise<unknown>")
        assert "No tool matches" in await ask(client, "search_tools", query="zebra")
        assert await ask(client, code="await tools.crmDeleteTicket3({id: 1})") == (
            "<result>delete_ticket_3</result>"
        )


@either_protocol
async def test_a_person_decides_each_call_in_a_form(shop, mode):
    code = "await Promise.all([5, 6].map(order => tools.refund({order, note: '\\u202e'}).catch(e => e.name)))"
    async with shop.client(shop.person("reject", "approve"), mode=mode) as client:
        assert await ask(client, code=code) == (
            '<result>["RejectedError", "refunded 6"]</result>\n'
            "<note>These effects happened: refund (1). Rejected, and not run: refund (1).</note>"
        )
    [form] = shop.forms
    assert 'Call 1: refund {"order": 5, "note": "\\u202e"}' in form.message
    assert shop.ran == ["refund 6"]


@either_protocol
@pytest.mark.parametrize(
    ("choices", "action", "reply"),
    [
        ((), "decline", "RejectedError"),
        (("approve",), "cancel", "<paused>"),
        ((), "accept", "<paused>"),
        (("retry",), "accept", "<paused>"),
    ],
)
async def test_only_an_explicit_approval_runs_a_call(shop, mode, choices, action, reply):
    async with shop.client(shop.person(*choices, action=action), mode=mode) as client:
        assert reply in await ask(client, code=REFUND)
    assert (len(shop.forms), shop.ran) == (1, [])


@either_protocol
async def test_many_approvals_in_turn(shop, mode):
    code = "for (let order = 0; order < 12; order++) await tools.refund({order}); 'all'"
    async with shop.client(shop.person("approve"), mode=mode) as client:  # which is no answer on the plan
        reply = await ask(client, code=code)
        if mode == "auto":  # such clients limit the rounds of one request
            assert "Call `resume`" in reply
            reply = await ask(client, "resume")
        assert reply == "<result>all</result>"
    assert shop.ran == [f"refund {order}" for order in range(12)]


async def test_a_call_too_large_to_show_is_not_put_in_a_form(shop):
    async with shop.client(shop.person("approve")) as client:
        assert "forkpoint show" in await ask(client, code="tools.refund({order: 1, note: 'x'.repeat(3e4)})")
    assert shop.forms == shop.ran == []


@either_protocol
async def test_a_decision_made_elsewhere_while_the_form_is_open_stands(shop, command, mode):
    async def slow_person(context, form):
        await command("reject", "a", "1", "--store", "runs.db")
        return await shop.person("approve")(context, form)

    async with shop.client(slow_person, mode=mode) as client:
        assert await ask(client, code=REFUND, name="a") == REJECTED
    assert shop.ran == []


@with_or_without_a_store
async def test_the_model_has_no_way_to_approve(shop, store):
    async with shop.client(store=store) as client:
        assert "Only a person can decide" in await ask(client, code=REFUND)
        assert "Bad arguments" in await ask(client, "resume", approve=["1"], failed=True)
        with pytest.raises(MCPError, match="no tool named"):
            await client.call_tool("approve", {"id": "1"})
        assert "<paused>" in await ask(client, "resume")
        assert "<paused>" in await ask(client, code=REFUND)
        await ask(client, "fork", branch="copy")
        assert "<paused>" in await ask(client, "resume", name="copy")
        assert "Cancelled" in await ask(client, "cancel")
        assert await ask(client, code="1") == "<result>1</result>"
    assert shop.ran == []


@pytest.mark.parametrize("name", ["plain", "--all", "it's $(x)"])
async def test_approval_by_the_command_in_the_reply_counts_once(shop, command, name):
    async with shop.client() as client:
        reply = await ask(client, code=REFUND, name=name)
        show, approve = (shlex.split(line) for line in re.findall("`forkpoint (.*?)`", reply))
        assert 'refund {"order": 7}' in (await command(*show)).out
        assert (await command(*approve)).status == 0
        await ask(client, "fork", name=name, branch="copy")
        assert "<paused>" in await ask(client, "resume", name="copy")
        assert await ask(client, "resume", name=name) == "<result>refunded 7</result>"
        for position in re.findall(r"^\d+", await ask(client, "history", name=name), re.MULTILINE):
            await client.call_tool("fork", {"name": name, "at": int(position), "branch": position})
            await client.call_tool("resume", {"name": position})
    assert shop.ran == ["refund 7"]


async def test_a_person_approves_through_the_http_api_on_the_same_store(shop, tmp_path):
    Path("unrelated.py").write_text("def unrelated(): ...")
    with Server(tmp_path, "--max-sandboxes", "0", tools=tmp_path / "unrelated.py") as web:
        async with shop.client(store=web.store) as client:
            assert "<paused>" in await ask(client, code=REFUND, name="a")
            [call] = web.get("/v1/runs/a")["result"]["pending"]
            assert (call["tool"], call["args"]) == ("refund", {"order": 7})
            reply = web.post("/v1/runs/a/approve", {"calls": [call["id"]]})
            assert reply.is_success and shop.ran == [], reply.text
            assert await ask(client, "resume", name="a") == "<result>refunded 7</result>"
            assert web.value("/v1/runs/a") == "refunded 7"
            assert web.post("/v1/runs/a/approve", {"calls": [call["id"]]}).status_code == 409
    assert shop.ran == ["refund 7"]


async def test_the_model_cannot_carry_on_a_script_without_its_patterns(shop, command):
    code = "for (const order of [1, 2]) await tools.lookUp({order})"
    Path("a.js").write_text(code)
    await command("run", "a.js", "--store", "runs.db", "--tools", "shop.py", "--ask", "look_up")
    await command("approve", "a", "1", "--store", "runs.db")
    async with shop.client() as client:
        assert "<paused>" in await ask(client, "resume", name="a")
        assert "<paused>" in await ask(client, code=code, name="a")
    assert shop.ran == ["look_up 1"]


async def test_the_same_code_continues_a_script_after_a_restart(shop):
    code = "[await tools.lookUp({order: 1}), await tools.refund({order: 1})]"
    async with shop.client() as client:
        await ask(client, code=code, name="a")
    async with shop.client(shop.person("approve")) as client:
        assert await ask(client, code=code, name="a") == '<result>[10, "refunded 1"]</result>'
    assert shop.ran == ["look_up 1", "refund 1"]


async def give_up_on(shop, client, code):
    request = asyncio.create_task(ask(client, code=code, name="a"))
    await shop.blocked.wait()
    request.cancel()
    await asyncio.wait([request])


async def until_done(client):
    while "done" not in await ask(client, "interpreters"):
        await asyncio.sleep(0.01)


@either_protocol
@with_or_without_a_store
async def test_a_script_goes_on_when_its_client_gives_up(shop, mode, store):
    async with shop.client(mode=mode, store=store) as client:
        await give_up_on(shop, client, SEND)
        assert await ask(client, "interpreters") == '"a": running'
        shop.go.set()
        await until_done(client)
        assert await ask(client, "resume", name="a") == '<result>["sent", 10]</result>'
        assert shop.ran == ["send", "look_up 1"]
        await ask(client, code=SEND, name="a")  # its result has been given, so this is meant
    assert shop.ran == ["send", "look_up 1"] * 2


async def test_a_script_whose_result_was_never_given_is_not_started_again_even_after_a_restart(shop):
    async with shop.client() as client:
        await give_up_on(shop, client, SEND)
        shop.go.set()
        await until_done(client)
        assert await ask(client, code="1", name="a") == "<result>1</result>"
    async with shop.client() as client:
        reply = await ask(client, code=SEND, name="a")
        assert reply.startswith('<result>["sent", 10]</result>') and "not started again" in reply
        assert shop.ran == ["send", "look_up 1"]
        assert await ask(client, code=SEND, name="a") == '<result>["sent", 10]</result>'
    assert shop.ran == ["send", "look_up 1"] * 2


async def test_a_long_script_answers_that_it_is_still_running(shop):
    async with shop.client(wait=0.01) as client:
        for _ in range(2):
            reply = await ask(client, code=SEND, name="a")
            assert "still running" in reply and 'Call `resume` with the name "a"' in reply
        assert "was not started" in await ask(client, code="1", name="a", failed=True)
        assert "still running" in await ask(client, "resume", name="a")
        shop.go.set()
        while "still running" in (reply := await ask(client, "resume", name="a")):
            pass
    assert (reply, shop.ran) == ('<result>["sent", 10]</result>', ["send", "look_up 1"])


async def test_a_script_that_is_still_running_can_be_cancelled(shop):
    async with shop.client(wait=0.01) as client:
        await ask(client, code=SEND, name="a")
        await shop.blocked.wait()
        reply = await ask(client, "cancel", name="a")
    assert "Cancelled" in reply and "may have taken effect: send" in reply and shop.ran == ["send"]


@either_protocol
async def test_a_call_that_a_restart_cut_off_is_retried_only_by_a_persons_choice(shop, mode, monkeypatch):
    monkeypatch.setattr("forkpoint.mcp.server._SECONDS_TO_STOP", 0)
    async with shop.client(mode=mode) as client:
        await give_up_on(shop, client, SEND)
    shop.go.set()
    async with shop.client(shop.person("retry"), mode=mode) as client:
        assert await ask(client, "resume", name="a") == '<result>["sent", 10]</result>'
    assert "may already have taken effect" in shop.forms[0].message
    assert shop.ran == ["send", "send", "look_up 1"]


@with_or_without_a_store
async def test_a_scripts_branches_are_run_once(shop, store):
    async with shop.client(store=store) as client:
        reply = await ask(
            client, code="const price = await tools.lookUp({order: await branch([1, 2])}); price"
        )
        assert re.findall("<result>(.*)</result>", reply) == ["10", "20"]
        assert await ask(client, "resume") == reply
        second = json.loads(re.findall('the interpreter (".*"):', reply)[1])
        assert await ask(client, code="price + 1", name=second) == "<result>21</result>"
    assert sorted(shop.ran) == ["look_up 1", "look_up 2"]


async def test_a_long_script_reports_progress(shop, monkeypatch):
    async def on_progress(*_):
        shop.go.set()

    monkeypatch.setattr("forkpoint.mcp.server._HEARTBEAT_SECONDS", 0.01)
    async with shop.client() as client:
        reply = await client.call_tool("eval", {"code": "await tools.send()"}, progress_callback=on_progress)
    assert reply.content[0].text == "<result>sent</result>"


async def test_an_answer_to_a_form_from_before_a_restart_is_asked_for_again(shop):
    request = ("eval", {"code": REFUND, "name": "a"})
    async with shop.client(shop.person()) as client:
        form = await client.session.call_tool(*request, allow_input_required=True)
    answer = types.ElicitResult(action="accept", content={"call_1": "approve"})
    async with shop.client(shop.person("reject")) as client:
        reply = await client.call_tool(
            *request, request_state=form.request_state, input_responses={"decisions": answer}
        )
    assert (reply.content[0].text, shop.ran) == (REJECTED, [])


async def test_a_run_deleted_by_another_process_starts_afresh(shop, command):
    async with shop.client() as client:
        await ask(client, code="let n = 1", name="a")
        assert (await command("rm", "a", "--store", "runs.db")).status == 0
        assert await ask(client, code="typeof n", name="a") == "<result>undefined</result>"


@pytest.mark.parametrize("arguments", [{}, {"code": 1}, {"code": "1", "dry_run": True}])
async def test_bad_arguments_get_the_script_tool_s_own_reply(shop, arguments):
    async with shop.client(store=None) as client, ScriptTool() as scripts:
        assert (
            await ask(client, failed=True, **arguments) == (await scripts.call(arguments, session="s")).text
        )
        assert "Bad arguments" in await ask(client, code="1", name=5, failed=True)
