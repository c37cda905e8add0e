"""Each thread has a sandbox, which is forked with it and can be lost."""

import asyncio
import gc
import os
import signal
import subprocess
import sys

import pytest
from deepagents import create_deep_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import ConflictError, UsageError
from forkpoint.langchain import SandboxBackend, explore, fork_agent
from forkpoint.langchain.sandboxes.prompts import GONE, NOT_RUN
from forkpoint.sandbox import SandboxLimits, SandboxUnavailableError
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import answer, asking, run, thread
from tests.sandbox.leaks import descendants, until_no_process_but
from tests.sandbox_agents.office import APPROVE, Office, printed, questions, refund

KILLED = """
import asyncio, os, sys
from forkpoint.langchain import SandboxBackend
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import run
from tests.sandbox_agents.office import Office

async def main():
    async with open_checkpointer(sys.argv[1]) as saver:
        office = Office(SandboxBackend(), saver)
        await run(office.agent(), "touch kept")
        running = asyncio.ensure_future(run(office.agent(), "tool_call gate"))
        await office.entered.wait()
        os.kill(os.getpid(), 9)

asyncio.run(main())
"""


async def test_threads_have_their_own_files_which_the_host_can_reach(tmp_path):
    (tmp_path / "seeded.txt").write_text("seed ")
    async with SandboxBackend(seed=tmp_path) as backend:
        agent = Office(backend).agent()
        await asyncio.gather(*(run(agent, f"echo {n} >> seeded.txt", config=thread(n)) for n in "ab"))
        await backend.for_thread("a").aupload_files([("/workspace/given.txt", b"")])
        assert "given.txt" in await run(agent, 'use glob {"pattern": "*.txt"}', config=thread("a"))
        views = [backend.for_thread("a"), backend.for_thread("b"), backend]
        found = [each.download_files(["/workspace/seeded.txt"])[0].content for each in views]
    assert found == [b"seed a\n", b"seed b\n", b"seed "]


async def test_branches_get_the_files_and_keep_their_changes_apart(office):
    agent = office.agent()
    await run(agent, "echo base > f")
    before = descendants(os.getpid())
    forks = await fork_agent(agent, thread(), ["a", "b", "c"])
    await asyncio.gather(*(run(agent, f"echo {name} >> f", config=forks[name]) for name in forks))
    for name, config in {"": thread(), **forks}.items():
        assert printed(await run(agent, "cat f", config=config)).split() == ["base", *name]
        assert office.notices() == 0
    await forks.adopt("b", force=True)  # the parent has taken a turn, to look at its file
    await forks.drop()
    assert (printed(await run(agent, "cat f")), office.notices()) == ("base\nb\n", 0)
    assert len(descendants(os.getpid())) == len(before)


async def test_a_deep_agent_without_the_middleware_is_forked_too(office):
    agent = create_deep_agent(office.model, backend=office.backend, checkpointer=InMemorySaver())
    await run(agent, 'use write_file {"file_path": "/workspace/f", "content": "x"}')
    results = await explore(agent, thread(), ["a", "b"], input=asking("printf y >> f; cat f"))
    assert [printed(each.answer) for each in results.values()] == ["xy", "xy"]


async def test_a_fork_waits_for_a_running_command(office):
    agent = office.agent()
    running = asyncio.ensure_future(run(agent, "tool_call gate > f"))
    await office.entered.wait()
    forking = asyncio.ensure_future(fork_agent(agent, thread(), ["a"]))
    assert not (await asyncio.wait([forking], timeout=0.2))[0]
    office.opened.set()
    branch = (await forking)["a"]
    await asyncio.gather(running, agent.ainvoke(None, branch))
    assert (printed(await run(agent, "cat f", config=branch)), office.ran) == ("through", ["gate"])


async def test_a_paused_command_stays_with_the_parent_and_the_branch_is_told(backend, checkpointer):
    office = Office(backend, checkpointer)
    agent = office.agent()
    command = f"""echo half | tee -a f; tool_call note '{{"text": "a"}}'; {refund(1)}"""
    await agent.ainvoke(asking(command), thread())
    branch = (await fork_agent(agent, thread(), ["a"]))["a"]
    output = await agent.ainvoke(Command(resume=APPROVE), branch)
    for words in ("not been run again", "finished: note (1)", "answer: refund (1)", "half"):
        assert words in answer(output)
    assert (output["notes"], office.ran, office.notices()) == (["a"], [], 0)
    assert printed(await run(agent, "cat f", config=branch)) == "half\n"
    assert printed(answer(await agent.ainvoke(Command(resume=APPROVE), thread()))) == "half\nrefunded 1"


async def test_a_cancelled_fork_leaves_no_sandbox(backend):
    before = descendants(os.getpid())
    await backend.for_thread("main").aexecute("true")
    for milliseconds in range(0, 10, 2):
        forking = asyncio.ensure_future(backend.fork_files("main", ["a", "b"]))
        await asyncio.sleep(milliseconds / 1000)
        forking.cancel()
        for name in "ab":
            await backend.drop_files(name)
    await backend.drop_files("main")
    await until_no_process_but(before)


async def test_the_model_is_told_of_each_loss_once_and_where_it_happened(office):
    agent = office.agent()
    await run(agent, 'use write_file {"file_path": "/workspace/f", "content": "x"}')
    for losses in (1, 2):
        await office.backend.drop_files("main")
        output = await agent.ainvoke(asking("ls"), thread())
        assert printed(answer(output)) == ""
        first, second = (messages for messages, _ in office.model.requests[-2:])
        assert (first[-1].text, office.notices()) == (GONE, losses)
        assert [each.text for each in second[: len(first)]] == [each.text for each in first]
    assert GONE not in [message.text for message in output["messages"]]


async def test_a_thread_that_never_had_a_sandbox_is_told_nothing(office):
    await run(office.agent(), "use nothing {}")
    with SandboxBackend() as backend:
        restarted = Office(backend, office.checkpointer)
        await run(restarted.agent(), "true")
    assert restarted.notices() == 0


async def test_a_command_written_for_a_lost_sandbox_is_not_run(office):
    agent = office.agent(interrupt_on={"execute": True})
    await run(agent, 'use write_file {"file_path": "/workspace/f", "content": "x"}')
    await agent.ainvoke(asking("""tool_call double '{"n": 1}'"""), thread())
    await office.backend.drop_files("main")
    assert answer(await agent.ainvoke(Command(resume={"decisions": [APPROVE]}), thread())) == NOT_RUN
    assert (office.notices(), office.ran) == (1, [])


async def test_an_approval_for_a_lost_sandbox_runs_nothing(office):
    agent = office.agent()
    await run(agent, "true")
    assert questions(await agent.ainvoke(asking(refund(1)), thread()))
    await office.backend.drop_files("main")
    reply = answer(await agent.ainvoke(Command(resume=APPROVE), thread()))
    assert ("its process is gone" in reply, office.notices(), office.ran) == (True, 1, [])


async def test_a_first_command_that_is_resumed_on_another_backend_is_not_carried_on(office):
    assert questions(await office.agent().ainvoke(asking(refund(1)), thread()))
    with SandboxBackend() as backend:
        restarted = Office(backend, office.checkpointer)
        reply = answer(await restarted.agent().ainvoke(Command(resume=APPROVE), thread()))
    assert ("sandbox is gone" in reply, office.ran, restarted.ran) == (True, [], [])


async def test_after_a_kill_the_model_is_told_and_no_call_is_repeated(backend, tmp_path):
    address = str(tmp_path / "checkpoints.db")
    assert subprocess.run([sys.executable, "-c", KILLED, address], timeout=80).returncode == -9
    async with open_checkpointer(address) as saver:
        office = Office(backend, saver)
        assert "not been run again" in answer(await office.agent().ainvoke(None, thread()))
        assert (office.notices(), office.ran) == (1, [])
        assert printed(await run(office.agent(), "ls")) == ""


async def test_a_sandbox_that_is_killed_under_a_command_is_replaced(office):
    agent = office.agent()
    await run(agent, "touch f")
    running = asyncio.ensure_future(run(agent, "tool_call gate"))
    await office.entered.wait()
    sandbox = await office.backend._sandboxes.get("main")
    sandbox._live.space.family._process.send_signal(signal.SIGKILL)
    assert "ended from outside" in await running
    await run(agent, "true")
    assert (printed(await run(agent, "ls")), office.notices()) == ("", 1)


async def test_closing_or_forgetting_a_backend_ends_its_sandboxes():
    before = descendants(os.getpid())
    closed, view = SandboxBackend(), SandboxBackend().for_thread("a")
    gc.collect()
    assert [each.execute("sleep 60 &").exit_code for each in (closed, view)] == [0, 0]
    closed.close()
    with pytest.raises(UsageError, match="closed"):
        closed.execute("true")
    del view
    gc.collect()
    await until_no_process_but(before)


async def test_a_sandbox_past_the_cap_is_refused_and_none_is_lost():
    async with SandboxBackend(max_sandboxes=2) as backend:
        agent = Office(backend).agent()
        await run(agent, "touch f")
        with pytest.raises(ConflictError, match="max_sandboxes"):
            await fork_agent(agent, thread(), ["a", "b"])
        forks = await fork_agent(agent, thread(), ["a"])
        with pytest.raises(ConflictError, match="drop_files"):
            await run(agent, "true", config=thread("other"))
        await forks.adopt("a")
        await forks.drop()
        racing = (backend.for_thread(name).aexecute("true") for name in "xy")
        outcomes = await asyncio.gather(*racing, return_exceptions=True)
        assert [isinstance(each, ConflictError) for each in outcomes] == [False, True]
        assert printed(await run(agent, "ls")) == "f\n"


async def test_bad_use_is_named(backend, monkeypatch, tmp_path):
    with pytest.raises(UsageError, match="limits"):
        SandboxBackend(limits=5)
    with pytest.raises(UsageError, match="max_sandboxes"):
        SandboxBackend(max_sandboxes=0)
    with pytest.raises(UsageError, match="thread_id"):
        backend.for_thread(thread())
    with pytest.raises(UsageError, match="for_thread"):
        await backend.for_thread("a").fork_files("a", ["b"])
    assert "NUL" in backend.execute("\0").output
    with SandboxBackend(limits=SandboxLimits(disk_bytes=2**20)) as small:
        big, fine = small.upload_files([("/workspace/big", bytes(2**21)), ("/workspace/fine", b"")])
    assert ("No space" in big.error, fine.error) == (True, None)
    with pytest.raises(UsageError, match="not a folder"):
        await run(Office(SandboxBackend(seed=tmp_path / "missing")).agent(), "true")
    monkeypatch.setattr("forkpoint.sandbox.family.sys", type("Mac", (), {"platform": "darwin"}))
    with pytest.raises(SandboxUnavailableError):
        await run(Office(backend).agent(), "true")
