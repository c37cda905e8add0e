"""`ScriptTool`, as an agent's loop uses it. tests/suite has its guarantees, with real kills."""

import asyncio
import concurrent.futures
import json
import subprocess
import sys

import jsonschema
import pytest

from forkpoint import ConflictError, NotFoundError, Runs, UsageError, current_call, tool
from forkpoint.agents import ScriptTool


class Office:
    def __init__(self):
        self.ran, self.blocked, self.go = [], asyncio.Event(), asyncio.Event()

        async def mail(to: int) -> int:
            """Sends a mail."""
            self.ran.append(to)
            return to

        @tool(approval=True)
        async def refund(amount: int) -> int:
            self.ran.append(-amount)
            return amount

        async def wait() -> None:
            self.blocked.set()
            await self.go.wait()

        self.tools = [mail, refund, wait]


@pytest.fixture
def office():
    return Office()


@pytest.fixture(params=["memory", "sqlite"])
async def scripts(office, request, tmp_path):
    store = tmp_path / "runs.db" if request.param == "sqlite" else None
    async with ScriptTool(tools=office.tools, store=store) as opened:
        yield opened


def send(scripts, code, call_id=None, session="s", **flags):
    return scripts.call({"code": code, **flags}, session=session, call_id=call_id)


@pytest.mark.parametrize(
    ("language", "signature", "other"),
    [
        ("javascript", "tools.mail(args: {to: number}): Promise<number>", "Python"),
        ("python", "async def mail(to: int) -> int:", "JavaScript"),
    ],
)
def test_what_a_model_is_shown(office, language, signature, other):
    scripts = ScriptTool(tools=office.tools, language=language, name="run_code")
    jsonschema.Draft202012Validator.check_schema(scripts.input_schema)
    assert list(scripts.input_schema["properties"]) == ["code", "repair", "allow_changed", "preview"]
    for words in (signature, "`run_code`", "[has effects, needs approval]", "`repair: true`"):
        assert words in scripts.instructions
    assert other not in json.dumps([scripts.description, scripts.input_schema, scripts.instructions])


async def test_each_session_keeps_its_variables_and_can_be_forked(scripts):
    await send(scripts, "let n = 1", "a")
    first = (await scripts.history(session="s"))[-1].position
    await send(scripts, "++n", "b")
    now, then = await scripts.fork(session="s"), await scripts.fork(session="s", name="then", at=first)
    texts = [(await send(scripts, "++n", "c", session=name)).text for name in (now, then, "s")]
    assert texts == ["<result>3</result>", "<result>2</result>", "<result>3</result>"]
    assert (await send(scripts, "typeof n", "a", session="other")).text == "<result>undefined</result>"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "code: Field required"),
        (None, "valid dictionary"),
        ({"code": ["1"]}, "code: Input should be a valid string"),
        ({"script": "1"}, "script: no such argument"),
        ({"code": "tools.mail({to: 1})", "dry_run": True}, "dry_run: no such argument"),
        ({"code": "tools.mail({to: 1})", "repair": "perhaps"}, "repair: "),
        ({"code": "tools.mail({to: 1})", "allow_changed": True}, "goes with repair"),
        ('{"code": "tools.mail({to: 1})', "Invalid JSON"),
        ("", "Invalid JSON"),
    ],
)
async def test_bad_arguments_get_a_reply_that_says_what_to_send(office, arguments, words):
    async with ScriptTool(tools=office.tools) as scripts:
        reply = await scripts.call(arguments, session="s", call_id="a")
    assert (reply.status, reply.is_error, office.ran) == ("refused", True, [])
    assert words in reply.text and '"code"' in reply.text


@pytest.mark.parametrize(
    "arguments", ['{"code": "1", "repair": null}', {"code": "1", "preview": "false"}, {"code": "1 // \ud800"}]
)
async def test_arguments_are_taken_as_models_write_them(arguments):
    async with ScriptTool() as scripts:
        assert (await scripts.call(arguments, session="s")).text == "<result>1</result>"


@pytest.mark.parametrize("id", ["toolu_1", "x\0" * 5000], ids=["plain", "huge"])
async def test_a_call_id_runs_once_however_often_it_comes(scripts, office, id):
    code = "await tools.mail({to: 1}) + await tools.refund({amount: 5})"
    paused, again = await asyncio.gather(send(scripts, code, id), send(scripts, code, id))
    assert paused == again and paused.status == "paused"
    done = await scripts.resume(session="s", approve=[paused.pending[0].id], by="finance")
    await send(scripts, "2", "later")
    assert await send(scripts, code, id) == done and done.text == "<result>6</result>"
    with pytest.raises(ConflictError, match="other code"):
        await send(scripts, "await tools.mail({to: 2})", id)
    assert office.ran == [1, -5]
    assert [call.decided_by for call in await scripts.calls(session="s")] == [None, "finance"]


async def test_the_same_code_runs_again_under_another_id_or_none(scripts, office):
    for id in ("a", "b", None, ""):
        assert (await send(scripts, "await tools.mail({to: 1})", id)).text == "<result>1</result>"
    assert office.ran == [1] * 4


async def test_the_calls_of_one_turn_run_in_their_order(office, tmp_path):
    scripts = ScriptTool(tools=office.tools, store=tmp_path / "runs.db")  # so they also race to open it
    await asyncio.gather(*(send(scripts, f"await tools.mail({{to: {n}}})", f"c{n}") for n in range(6)))
    await scripts.close()
    assert office.ran == list(range(6))


async def test_a_script_behind_a_paused_one_is_refused_until_that_has_ended(scripts, office):
    await send(scripts, "await tools.mail({to: 1}); await tools.refund({amount: 5})", "a")
    behind = await send(scripts, "await tools.mail({to: 2})", "b")
    assert (behind.status, behind.pending) == ("refused", []) and "waits for a decision" in behind.text
    assert "mail (1)" in (await scripts.cancel(session="s")).text
    assert (await send(scripts, "await tools.mail({to: 2})", "b")).status == "done"
    assert office.ran == [1, 2]


async def test_a_repair_is_known_by_its_call_id_too(scripts, office):
    failed = await send(scripts, "await tools.mail({to: 1}); null.x", "a")
    assert failed.is_error and "send it with repair: true" in failed.text
    code = "await tools.mail({to: 1}); await tools.mail({to: 2})"
    plan = (await send(scripts, code, "b", repair=True, preview=True)).plan
    assert [call.args for call in plan.calls] == [{"to": 2}]
    assert await send(scripts, code, "c", repair=True) == await send(scripts, code, "c", repair=True)
    assert "nothing to repair" in (await send(scripts, code, "d", repair=True)).text
    assert office.ran == [1, 2]


async def test_a_person_can_approve_the_plan_that_the_model_previewed(scripts, office):
    code = "for (const amount of [1, 2]) await tools.refund({amount}); 'paid'"
    reply = await send(scripts, code, "a", preview=True)
    assert (reply.status, office.ran) == ("planned", []) and "refund (2)" in reply.text
    assert "paid" not in reply.text
    assert (await scripts.resume(session="s", approve=reply.plan)).text == "<result>paid</result>"
    with pytest.raises(ConflictError, match="stale"):
        await scripts.resume(session="s", approve=reply.plan)
    assert office.ran == [-1, -2]


async def test_a_script_goes_on_for_as_long_as_one_caller_waits(scripts, office):
    code = "await tools.wait(); await tools.mail({to: 1})"
    first, second = (asyncio.create_task(send(scripts, code, "a")) for _ in range(2))
    await office.blocked.wait()
    first.cancel()
    await asyncio.wait([first])
    office.go.set()
    assert (await second).text == "<result>1</result>"


async def test_a_tool_cannot_wait_for_its_own_session():
    async def nested(session: str) -> str:
        return (await send(scripts, "7", session=session)).text

    async with ScriptTool(tools=[nested]) as scripts:
        assert "7" in (await send(scripts, "await tools.nested({session: 'inner'})")).text
        assert "Use another session" in (await send(scripts, "await tools.nested({session: 's'})")).text


@pytest.mark.parametrize(
    ("language", "code", "found"),
    [
        ("javascript", "(await tools.searchTools({query: 'task 77'}))[0].signature", "tools.task77("),
        ("python", "(await tools.search_tools('task 77'))[0]['signature']", "async def task_77("),
    ],
)
async def test_many_tools_are_searched_and_not_listed(language, code, found):
    def task(n):
        return tool(name=f"task_{n}")(lambda order=0: n)

    async with ScriptTool(tools=map(task, range(300)), language=language) as scripts:
        assert "There are 301 tools" in scripts.instructions and len(scripts.instructions) < 5000
        assert found in (await send(scripts, code)).text


def test_any_event_loop_and_any_thread_may_call(office):
    scripts = ScriptTool(tools=office.tools)
    asyncio.run(send(scripts, "let n = 1", "a"))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        others = [pool.submit(asyncio.run, send(scripts, "1", "a", session=name)) for name in "xy"]
        assert [each.result().status for each in others] == ["done", "done"]
    assert asyncio.run(send(scripts, "n", "b")).text == "<result>1</result>"
    asyncio.run(scripts.close())


async def test_a_session_is_an_ordinary_run_that_keeps_its_language(office, tmp_path):
    store = tmp_path / "runs.db"
    async with ScriptTool(tools=office.tools, store=store) as scripts, Runs(store) as runs:
        paused = await send(scripts, "await tools.refund({amount: 5})", "a")
        await runs.decide("s", approve=[paused.pending[0].id])
        assert (await send(scripts, "await tools.refund({amount: 5})", "a")).text == "<result>5</result>"
    async with ScriptTool(store=store, language="python") as scripts:
        with pytest.raises(UsageError, match="keeps its language"):
            await send(scripts, "1", "b")


async def test_the_applications_own_mistakes_raise(scripts):
    for options in ({"language": "ruby"}, {"name": ""}, {"tools": "mail"}, {"limits": {}}):
        with pytest.raises(UsageError):
            ScriptTool(**options)
    for options in ({"session": ""}, {"session": 7}, {"call_id": 7}):
        with pytest.raises(UsageError):
            await send(scripts, "1", **options)
    with pytest.raises(NotFoundError):
        await scripts.resume(session="absent")
    await scripts.close()
    with pytest.raises(UsageError, match="closed"):
        await send(scripts, "1")


def test_it_loads_no_framework():
    check = (
        "import sys, forkpoint.agents; assert not {'langchain_core', 'mcp', 'temporalio'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_tools_get_each_session_s_labels_and_each_request_s_context():
    @tool(approval=True)
    def whoami() -> list:
        return [current_call().labels, current_call().context]

    async with ScriptTool(tools=[whoami], labels={"app": "shop"}) as scripts:
        arguments = {"code": "await tools.whoami()"}
        await scripts.call(arguments, session="s", labels={"tenant": "acme"}, context="first")
        with pytest.raises(UsageError, match="began with a context"):
            await scripts.resume(session="s", approve=["1"])
        reply = await scripts.resume(session="s", approve=["1"], context="second")
        assert reply.value == [{"app": "shop", "tenant": "acme"}, "second"]
        with pytest.raises(ConflictError, match="label"):
            await scripts.call(arguments, session="s", labels={"tenant": "other"})
