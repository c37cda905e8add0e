"""Variables follow the conversation's messages."""

import asyncio
from dataclasses import replace

import pytest
from pydantic_ai import Tool, capture_run_messages
from pydantic_ai.messages import repair_messages
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from forkpoint import ConflictError, Runs
from forkpoint.agents import conversations
from forkpoint.pydantic_ai import CodeMode
from tests.pydantic_ai.scripted import agent_with, scripts, told, value

LANGUAGES = ("python", "javascript")


def after(agent, earlier, *turns, **options):
    return agent.run(scripts(*turns), message_history=earlier.all_messages(), **options)


async def test_rewinding_and_branching(tmp_path):
    def agent():  # each has nothing but the store
        return agent_with(mode=CodeMode(store=tmp_path / "runs.db"))

    first = await agent().run(scripts("xs = [1]"), conversation_id="chat")
    second = await after(agent(), first, "xs.append(2)", "1 / 0")
    rewound = await after(agent(), first, "xs.append(3); xs")
    branch = await after(agent(), second, "xs.append(4); xs", conversation_id="other")
    assert (value(rewound), value(branch)) == ("[1, 3]", "[1, 2, 4]")
    assert [value(await after(agent(), each, "xs")) for each in (second, rewound)] == ["[1, 2]", "[1, 3]"]
    assert "NameError" in value(await agent().run(scripts("xs"), conversation_id="chat"))
    async with Runs(tmp_path / "runs.db") as runs:
        assert (await runs.get("other")).parent == "chat"
        assert len(await runs.list()) == 4


async def test_branches_at_the_same_moment():
    agent = agent_with()
    first = await agent.run(scripts("xs = []"))
    results = await asyncio.gather(*(after(agent, first, f"xs.append({n})", "xs") for n in range(5)))
    assert [value(each) for each in results] == [f"[{n}]" for n in range(5)]


async def test_a_rewind_to_a_script_that_was_refused():
    agent = agent_with()
    refused = await agent.run(scripts("x = 1", {"code": "x = 2", "repair": True}))
    assert "nothing to repair" in value(refused)
    assert [value(await after(agent, refused, "x += 10; x")) for _ in range(2)] == ["11", "11"]


async def test_a_history_that_is_trimmed_or_names_no_conversation():
    agent = agent_with()
    result = await after(agent, await agent.run(scripts("x = 1")), "x += 1")
    messages = result.all_messages()[4:]
    assert value(await agent.run(scripts("x"), message_history=messages)) == "2"
    bare = [replace(each, conversation_id=None) for each in messages]
    assert value(await agent.run(scripts("x"), message_history=bare)) == "2"


async def test_a_history_that_has_been_through_a_web_page():
    agent = agent_with()
    result = await agent.run(scripts("x = 1", "x += 1; 1 / 0"))
    messages = VercelAIAdapter.load_messages(VercelAIAdapter.dump_messages(result.all_messages()))
    assert value(await agent.run(scripts("x"), message_history=messages)) == "2"


async def test_agents_that_share_a_history_have_the_variables_of_their_own_language(tmp_path):
    py, js = (agent_with(mode=CodeMode(store=tmp_path / "runs.db", language=e)) for e in LANGUAGES)
    result = await after(js, await py.run(scripts("x = 1")), "let x = 20")
    result = await after(py, result, "x + 1")
    assert (value(result), value(await after(js, result, "x + 1"))) == ("2", "21")


async def test_an_agent_gives_up_a_script_in_another_language(tmp_path):
    pay = Tool(lambda: 1, name="pay", requires_approval=True)
    py, js = (agent_with(pay, mode=CodeMode(store=tmp_path / "runs.db", language=e)) for e in LANGUAGES)
    paused = await py.run(scripts("await pay()"))
    result = await js.run(scripts("[1].length"), message_history=repair_messages(paused.all_messages()))
    assert "Cancelled" in result.all_messages()[2].parts[0].content and value(result) == "1"


async def test_another_tenants_history_opens_nothing():
    agent = agent_with(mode=CodeMode(labels=lambda ctx: {"tenant": ctx.deps}))
    theirs = await agent.run(scripts("secret = 1"), deps="acme")
    with pytest.raises(ConflictError, match="label"):
        await after(agent, theirs, "secret", deps="globex")


async def test_a_history_does_not_open_a_new_run_that_has_its_deleted_ones_name(tmp_path):
    agent = agent_with(mode=CodeMode(store=tmp_path / "runs.db"))
    first = await agent.run(scripts("x = 1"), conversation_id="chat")
    async with Runs(tmp_path / "runs.db") as runs:
        await runs.delete("chat")
    await agent.run(scripts("x = 'theirs'"), conversation_id="chat")
    assert "NameError" in value(await after(agent, first, "x"))


async def test_without_a_store_only_the_latest_conversations_are_kept(monkeypatch):
    monkeypatch.setattr(conversations, "KEPT_RUNS", 2)
    agent = agent_with(mode=CodeMode(language="javascript"))
    oldest, _, newest = [await agent.run(scripts(f"let x = {n}")) for n in range(3)]
    assert value(await after(agent, newest, "x")) == "2"
    assert "ReferenceError" in value(await after(agent, oldest, "x"))


MAILS = "for n in range(4): await mail(n=n)"


@pytest.fixture
async def cut_off():
    """An agent whose run was cancelled during the third mail, the mails that were sent, and the messages."""
    sent, stuck = [], asyncio.Event()

    async def mail(n: int) -> None:
        if n == 2 and not stuck.is_set():
            stuck.set()
            await asyncio.Future()
        sent.append(n)

    agent = agent_with(mail)
    with capture_run_messages() as messages:
        task = asyncio.create_task(agent.run(scripts(MAILS), conversation_id="chat"))
        await stuck.wait()
        task.cancel()
        await asyncio.wait([task])
    return agent, sent, messages


async def test_after_a_crash_that_lost_the_messages_the_same_script_carries_on(cut_off):
    agent, sent, _ = cut_off
    result = await agent.run(scripts(MAILS, "n"), conversation_id="chat")
    assert (value(result), sent) == ("3", [0, 1, 2, 3])


async def test_after_a_crash_that_lost_the_messages_another_script_gets_the_report_first(cut_off):
    agent, sent, _ = cut_off
    code = "for n in [0, 1, 2, 3]: await mail(n=n)"
    result = await agent.run(scripts(code, {"code": code, "repair": True}), conversation_id="chat")
    assert "mail" in told(result)[0] and "Your script was not run" in told(result)[0]
    assert sent == [0, 1, 2, 3]


async def test_a_new_prompt_after_an_interrupted_script_comes_with_its_report(cut_off):
    agent, sent, messages = cut_off
    result = await agent.run("What happened?", message_history=messages)
    [report] = [p.content for m in result.all_messages() for p in m.parts if p.part_kind == "tool-return"]
    assert "Cancelled" in report and "mail" in report
    assert sent == [0, 1]


async def test_a_script_that_was_cut_off_is_not_copied(cut_off):
    agent, sent, messages = cut_off
    with pytest.raises(ConflictError, match="its own conversation, 'chat'"):
        await agent.run(message_history=messages[:2], conversation_id="new")
    await agent.run(message_history=messages[:2])
    assert sent == [0, 1, 2, 3]
