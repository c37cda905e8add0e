import inspect
import re
import warnings

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint import UsageError, journal
from forkpoint.agents.offer import Offer
from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware, reset_interpreter
from forkpoint.langchain.journal import records
from forkpoint.tools.tool import BadArguments
from tests.langchain.agents import APPROVE, counting_tools, deep_agent, plain_agent, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, calling, run, thread
from tests.langchain.stored_rows import is_snapshot, rewrite, snapshots

BUSY = "let v = 'old'; for (let n = 0; n < 3e6; n++);"  # long enough to get a snapshot


def named(name):
    return tool(name, description="Does nothing.")(lambda: None)


def resealed(namespace, index, row, old, new):
    """As someone would who can write to the database and knows the format, but not the key."""
    body = row[9:].replace(old, new)
    return row[:1] + records._checksum(namespace.removeprefix(records.PREFIX), index, body) + body


@pytest.fixture
def quickjs():
    with warnings.catch_warnings(action="ignore"):
        from langchain_quickjs import CodeInterpreterMiddleware

        yield CodeInterpreterMiddleware


def test_it_takes_every_argument_of_langchain_quickjs_with_the_same_default(quickjs):
    ours = inspect.signature(CodeInterpreterMiddleware.__init__).parameters
    theirs = inspect.signature(quickjs.__init__).parameters
    assert len(theirs) > 10
    assert {name: ours[name].default for name in theirs} == {
        name: each.default for name, each in theirs.items()
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "forever"}, "mode is"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": float("nan")}, "timeout"),
        ({"memory_limit": "1G"}, "memory_limit"),
        ({"max_ptc_calls": 0}, "max_ptc_calls"),
        ({"max_subagent_concurrency": True}, "max_subagent_concurrency"),
        ({"max_snapshot_bytes": 0}, "max_snapshot_bytes"),
        ({"snapshot_signing_key": ""}, "snapshot_signing_key"),
        ({"tool_name": ""}, "tool_name"),
        ({"ptc": "stamp"}, "ptc is a list"),
        ({"ptc": True}, "ptc is a list"),
        ({"ptc": [len]}, "@tool"),
        ({"ptc": ["task"]}, "Leave `task` out"),
        ({"ptc": [named("a"), named("a")]}, "Two tools in ptc are named 'a'"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        CodeInterpreterMiddleware(**options)


@pytest.mark.parametrize("ptc", ["stamp", None, [1], {"only": []}, {"include": [], "exclude": []}])
def test_a_bad_selection_is_refused(ptc):
    with pytest.raises(UsageError, match="ptc is True"):
        SandboxPtcMiddleware(ptc=ptc)


@pytest.mark.parametrize(
    ("middleware", "extra", "message"),
    [
        (CodeInterpreterMiddleware(ptc=["stmap"]), [], "'stmap'.*Did you mean 'stamp'"),
        (SandboxPtcMiddleware(ptc=["zzz"]), [], "'zzz'.*It has: .*stamp"),
        (SandboxPtcMiddleware(ptc={"exclude": ["gatd"]}), [], "Did you mean 'gated'"),
        (CodeInterpreterMiddleware(ptc=[named("stamp")]), [], "Two tools are named 'stamp'"),
        (CodeInterpreterMiddleware(), [named("eval")], "Two tools are named 'eval'"),
        (SandboxPtcMiddleware(), [named("js_eval")], "Two tools are named 'js_eval'"),
    ],
)
async def test_a_bad_set_up_is_refused_before_the_model_is_called(middleware, extra, message):
    model, saver = ScriptedModel(), InMemorySaver()
    agent = create_agent(model, [*counting_tools(print), *extra], middleware=[middleware], checkpointer=saver)
    with pytest.raises(UsageError, match=message):
        await run(agent, "6 * 7")
    assert model.requests == []
    assert answer(await plain_agent(saver, []).ainvoke(None, thread())) == "<result>42</result>"


async def test_an_unknown_sub_agent_type_is_the_scripts_to_catch():
    reply = await run(deep_agent(None, []), 'await task({description: "x", subagentType: "poet"})')
    assert reply.startswith('<error type="ToolError">')
    assert "poet" in reply and "general-purpose" in reply


DAMAGE = {
    "a flipped bit": (lambda _, index, row: row[:-1] + bytes([row[-1] ^ 1]), "does not match its checksum"),
    "cut short": (lambda _, index, row: row[:5], "does not match its checksum"),
    "a missing row": (lambda _, index, row: None if index == 1 else row, "is missing"),
    "a missing end": (lambda _, index, row: None if index == 2 else row, "is missing"),
    "all rows missing": (lambda _, index, row: None, "is missing"),
    "a newer row": (lambda _, index, row: b"\x09" + row[1:], "version 9.*Upgrade forkpoint"),
    "nonsense": (lambda *row: resealed(*row, b'"', b"'"), "cannot be read"),
    "another outcome": (lambda *row: resealed(*row, b"40 + 2", b"40 + 3"), "Replay differs"),
}


async def lose_the_heap(saver, message, **options):
    agent = plain_agent(saver, [], **options)
    output = await agent.ainvoke(asking("v"), thread())
    assert re.search(message, answer(output)), answer(output)
    assert "This script did not run" in answer(output)
    assert len(output["messages"]) == 8
    assert re.search(message, await run(agent, "typeof v"))
    await reset_interpreter(agent, thread())
    assert await run(agent, "typeof v") == "<result>undefined</result>"


@pytest.mark.parametrize("kind", DAMAGE)
async def test_a_damaged_journal_stops_scripts_until_it_is_reset(kind):
    saver, (change, message) = InMemorySaver(), DAMAGE[kind]
    await run(plain_agent(saver, []), "let v = 40 + 2; v")
    rewrite(saver, change)
    await lose_the_heap(saver, message)


async def test_a_journal_from_a_newer_release_says_so(monkeypatch):
    saver = InMemorySaver()
    with monkeypatch.context() as patch:
        patch.setattr(journal, "FORMAT", journal.FORMAT + 1)
        await run(plain_agent(saver, []), "let v = 1")
    await lose_the_heap(saver, "newer")


@pytest.mark.parametrize(
    ("head", "message"), [("7:new", "version 7"), ("?", "cannot be read"), (5, "cannot be read")]
)
async def test_a_bad_pointer_in_the_state_says_so(head, message):
    saver = InMemorySaver()
    await run(agent := plain_agent(saver, []), "let v = 1")
    await agent.aupdate_state(thread(), {"_forkpoint_head": head})
    await lose_the_heap(saver, message)


async def test_a_damaged_pause_runs_no_call():
    ran, saver = [], InMemorySaver()
    await plain_agent(saver, ran).ainvoke(asking("await tools.stamp(); await tools.gated()"), thread())
    rewrite(saver, DAMAGE["a flipped bit"][0])
    assert "damaged" in answer(await resume(plain_agent(saver, ran), APPROVE))
    assert ran == [("stamp", 0)]


@pytest.mark.parametrize("key", [None, "secret"])
@pytest.mark.parametrize(
    "change",
    [
        DAMAGE["a flipped bit"][0],
        DAMAGE["all rows missing"][0],
        lambda name, index, row: resealed(name, index, row[:-9], b"", b""),
    ],
)
async def test_a_bad_snapshot_is_rebuilt_from_the_journal(change, key):
    saver = InMemorySaver()
    await run(plain_agent(saver, [], snapshot_signing_key=key), BUSY)
    assert snapshots(saver)
    rewrite(saver, lambda name, index, row: change(name, index, row) if is_snapshot(name) else row)
    assert await run(plain_agent(saver, [], snapshot_signing_key=key), "v") == "<result>old</result>"


async def test_only_a_signing_key_stops_a_careful_forger():
    async def forged(**options):
        saver = InMemorySaver()
        await run(plain_agent(saver, [], **options), "let v = 'true'")
        assert await run(plain_agent(saver, [], **options), "v.length") == "<result>4</result>"
        rewrite(saver, lambda *row: resealed(*row, b"'true'", b"'fake'"))
        return await run(plain_agent(saver, [], **options), "v")

    assert await forged() == "<result>fake</result>"
    assert "tampered with" in await forged(snapshot_signing_key=b"secret")


@pytest.mark.parametrize("key", [None, "another"])
async def test_a_journal_under_another_key_or_none_never_runs(key):
    saver = InMemorySaver()
    await run(plain_agent(saver, [], snapshot_signing_key=key), BUSY)
    await lose_the_heap(saver, "not signed with this snapshot_signing_key", snapshot_signing_key="secret")


async def test_a_failing_checkpointer_stops_the_script_and_loses_nothing():
    class Failing(InMemorySaver):
        full = False

        async def aput_writes(self, config, *arguments):
            if self.full and config["configurable"]["checkpoint_ns"]:
                raise OSError("No space left on device")
            await super().aput_writes(config, *arguments)

    ran, saver = [], Failing()
    await run(agent := plain_agent(saver, ran), "let v = 1")
    saver.full = True
    with pytest.raises(OSError, match="No space"):
        await run(agent, "v += await tools.stamp({n: 2})")
    saver.full = False
    assert ran == []
    assert answer(await agent.ainvoke(None, thread())) == "<result>3</result>"


async def test_a_thread_begun_under_langchain_quickjs_carries_on(quickjs, checkpointer):
    old = create_agent(ScriptedModel(), middleware=[quickjs()], checkpointer=checkpointer)
    assert await run(old, "globalThis.v = 1") == "<result>1</result>"
    agent = plain_agent(checkpointer, [])
    output = await agent.ainvoke(asking("globalThis.w = typeof v"), thread())
    assert answer(output).startswith("<result>undefined</result>")
    assert "variables from earlier scripts are gone" in answer(output)
    assert len(output["messages"]) == 8
    assert await run(agent, "w") == "<result>undefined</result>"


@pytest.mark.parametrize("arguments", [{}, {"code": "1", "dry_run": True}])
async def test_bad_arguments_get_the_reply_that_every_host_gives(arguments):
    model = ScriptedModel(
        respond=lambda seen, tools: seen[-1].text if seen[2:] else calling("eval", arguments)
    )
    with pytest.raises(BadArguments) as refusal:
        Offer(name="eval").read(arguments)
    assert await run(plain_agent(None, [], model=model), "go") == str(refusal.value)
