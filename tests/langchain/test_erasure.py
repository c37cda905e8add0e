"""`erase_thread`. The model is scripted."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from forkpoint import BusyError, NotFoundError, UsageError
from forkpoint.langchain import branches_of, erase_thread, fork_agent
from forkpoint.langchain.branching import origins
from forkpoint.langchain.hints import activity
from tests.langchain.agents import deep_agent, plain_agent
from tests.langchain.checkpointers import new_address, open_checkpointer
from tests.langchain.scripted import asking, run, thread

SECRET = "Zq7-private"
KEEP = f"let kept = '{SECRET}' + await task({{description: '{SECRET}'}}); 0"


def id_of(config):
    return config["configurable"]["thread_id"]


async def threads_in(saver):
    return {id_of(stored.config) async for stored in saver.alist(None)}


def holding(path):
    return [each.name for each in Path(path).parent.iterdir() if SECRET.encode() in each.read_bytes()]


async def test_a_thread_goes_with_its_branches_journals_and_sub_agents(checkpointer, checkpointer_address):
    agent = deep_agent(checkpointer, [])
    await run(agent, "let mine = 5; 0", config=thread("other"))
    await run(agent, KEEP)
    await agent.ainvoke(asking("await task({description: 'call gated 1'})"), thread())
    forks = await fork_agent(agent, thread(), ["a", "b"])
    deeper = await fork_agent(agent, forks["a"], ["c", "d"])
    a, b, c, d = map(id_of, [*forks.values(), *deeper.values()])

    erasure = await erase_thread(agent, deeper["d"])
    assert (erasure.erased, erasure.held_by) == ([d], [a, "main"])
    await forks.drop("a")  # its branch still has all that it inherited
    assert [*await branches_of(agent, thread())] == ["b"]
    erasure = await erase_thread(deep_agent(checkpointer, []), thread())
    assert (erasure.erased, erasure.held_by) == (["main", b, c], [])

    assert await threads_in(checkpointer) == {"other"}
    if checkpointer_address.endswith(".db"):
        assert holding(checkpointer_address) == []
    with pytest.raises(NotFoundError, match="no thread 'main'"):
        await erase_thread(agent, thread())
    assert await run(agent, "typeof kept") == "<result>undefined</result>"
    assert await run(agent, "mine", config=thread("other")) == "<result>5</result>"


async def test_what_a_killed_fork_and_a_killed_erasure_left_goes_too(tmp_path, monkeypatch):
    async def die(*_):
        raise OSError

    with contextlib.closing(
        sqlite3.connect(path := tmp_path / "saver.db", check_same_thread=False)
    ) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        agent = plain_agent(saver := SqliteSaver(connection), [])
        await asyncio.to_thread(agent.invoke, asking(f"'{SECRET}'"), thread())
        with monkeypatch.context() as patch, pytest.raises(OSError):
            patch.setattr(origins, "keep", die)
            patch.setattr(saver, "delete_thread", None)
            await fork_agent(agent, thread(), ["unrecorded"])
        with monkeypatch.context() as patch, pytest.raises(OSError):
            patch.setattr("forkpoint.langchain.journal.connections.scrub", die)
            await erase_thread(agent, thread())
        assert holding(path)
        with pytest.raises(NotFoundError):
            await erase_thread(agent, thread())
        assert holding(path) == []


@pytest.mark.parametrize("in_this_process", [True, False])
async def test_a_running_thread_is_refused(in_this_process, request, monkeypatch):
    async with open_checkpointer(new_address("memory", request)) as saver:
        agent = plain_agent(saver, ran := [])
        turn = asyncio.create_task(run(agent, "await tools.wait({ms: 600000})"))
        while not ran:
            await asyncio.sleep(0.01)
        if not in_this_process:  # then only its lease shows it
            monkeypatch.setattr(activity, "is_busy", lambda *_: asyncio.sleep(0, False))
        with pytest.raises(BusyError, match="'main' is running"):
            await erase_thread(agent, thread())
        with pytest.raises(UsageError, match="whole thread"):
            await erase_thread(agent, (await agent.aget_state(thread())).config)
        turn.cancel()
        await asyncio.wait([turn])
        assert await threads_in(saver) == {"main"}


async def test_on_valkey_no_key_is_left_and_an_id_is_never_a_pattern(request):
    async with open_checkpointer(new_address("valkey", request)) as saver:
        agent = deep_agent(saver, [])
        await run(agent, KEEP)
        with pytest.raises(UsageError, match="for a pattern"):
            await erase_thread(agent, thread("ma*"))
        assert (await erase_thread(agent, thread())).erased == ["main"]
        assert await saver.client.dbsize() == 0
