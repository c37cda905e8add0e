"""A thread's files across workers, restarts and time. Each backend here stands for one worker."""

import asyncio
import contextlib
import subprocess
import sys

import pytest
from deepagents import create_deep_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import NotFoundError, UsageError
from forkpoint.langchain import SandboxBackend, branches_of, fork_agent
from forkpoint.langchain.branching import threads
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import answer, asking, run, thread
from tests.sandbox_agents.office import APPROVE, Office, printed, refund

KILLED = """
import asyncio, os, sys
from forkpoint.langchain import SandboxBackend
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import run
from tests.sandbox_agents.office import Office

async def main():
    async with open_checkpointer(sys.argv[1]) as saver:
        office = Office(SandboxBackend(state_dir=sys.argv[2]), saver)
        await run(office.agent(), "touch kept")
        running = asyncio.ensure_future(run(office.agent(), "touch unfinished; tool_call gate"))
        await office.entered.wait()
        os.kill(os.getpid(), 9)

asyncio.run(main())
"""


class Worker(Office):
    def __init__(self, backend, checkpointer):
        super().__init__(backend, checkpointer)
        self.graph = self.agent()

    async def shell(self, command, config=None):
        return printed(await run(self.graph, command, config=config)).split()

    async def now(self):
        return (await self.graph.aget_state(thread())).config


@pytest.fixture
def worker(tmp_path):
    """Makes workers that share a checkpointer and, unless told otherwise, a state_dir."""
    saver = InMemorySaver()
    with contextlib.ExitStack() as stack:
        yield lambda **options: Worker(
            stack.enter_context(SandboxBackend(**{"state_dir": tmp_path / "state", **options})), saver
        )


async def test_files_follow_a_thread_from_worker_to_worker(worker):
    one, two = worker(), worker()
    await one.shell("echo 1 > f; touch old")
    assert await two.shell("echo 2 >> f; rm old; cat f") == ["1", "2"]
    assert (
        printed(answer(await asyncio.to_thread(one.graph.invoke, asking("ls; cat f"), thread())))
        == "f\n1\n2\n"
    )
    await two.backend.for_thread("main").aupload_files([("/workspace/given", b"")])
    assert (await one.shell("ls"), one.notices(), two.notices()) == (["f", "given"], 0, 0)
    assert await two.shell("ls", thread("other")) == []


async def test_files_follow_without_the_middleware_too(worker):
    one, two = (
        create_deep_agent(each.model, backend=each.backend, checkpointer=each.checkpointer)
        for each in (worker(), worker())
    )
    for number, agent in enumerate((one, two, one)):
        reply = await run(agent, f"printf {number} >> f; cat f")
    assert printed(reply) == "012"


@pytest.mark.parametrize("elsewhere", ["touch other", "use nothing {}"])
async def test_with_no_state_dir_a_worker_never_serves_stale_files(worker, elsewhere):
    one, two = worker(state_dir=None), worker(state_dir=None)
    await one.shell("touch stale")
    await run(two.graph, elsewhere)
    assert (await one.shell("ls; touch new"), one.notices()) == ([], 1 + elsewhere.startswith("touch"))
    assert await one.shell("ls") == ["new"]


async def test_with_no_state_dir_an_adoption_elsewhere_makes_the_files_stale(worker):
    one, two = worker(state_dir=None), worker(state_dir=None)
    await one.shell("touch base")
    await one.shell("rm base", (await fork_agent(one.graph, thread(), ["a"]))["a"])
    await (await branches_of(two.graph, thread())).adopt("a")
    assert (await one.shell("ls"), one.notices()) == ([], 1)


async def test_after_a_kill_the_files_are_those_of_the_last_finished_command(tmp_path):
    address, state = str(tmp_path / "checkpoints.db"), tmp_path / "state"
    assert subprocess.run([sys.executable, "-c", KILLED, address, state], timeout=120).returncode == -9
    async with open_checkpointer(address) as saver, SandboxBackend(state_dir=state) as backend:
        restarted = Worker(backend, saver)
        assert "changes to files may be missing" in answer(await restarted.graph.ainvoke(None, thread()))
        assert (await restarted.shell("ls"), restarted.notices(), restarted.ran) == (["kept"], 0, [])


async def test_a_paused_commands_files_reach_the_worker_that_gets_the_answer(worker):
    one, two = worker(), worker()
    await one.graph.ainvoke(asking(f"touch half; {refund(1)}; touch whole"), thread())
    assert "not been run again" in answer(await two.graph.ainvoke(Command(resume=APPROVE), thread()))
    assert await two.shell("touch later; ls") == await one.shell("ls") == ["half", "later"]


async def test_a_fork_is_run_and_adopted_on_other_workers(worker):
    one, two = worker(), worker()
    await one.shell("echo base > f")
    before = await one.now()
    forks = await fork_agent(two.graph, thread(), ["a", "b"])
    for name in forks:
        assert await one.shell(f"echo {name} >> f; cat f", forks[name]) == ["base", name]
    await forks.adopt("b")
    await forks.drop()
    assert (await one.shell("cat f"), one.notices()) == (["base", "b"], 0)
    assert await two.shell("cat f", before) == ["base"]


async def test_an_adoption_that_is_cut_off_leaves_the_parent_its_files(worker, monkeypatch):
    one = worker()
    await one.shell("touch base")
    forks = await fork_agent(one.graph, thread(), ["a"])
    await one.shell("touch branch", forks["a"])
    monkeypatch.setattr(threads, "commit", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await forks.adopt("a")
    assert await one.shell("ls") == ["base"]


async def test_time_travel_takes_the_files_along(worker):
    one, two = worker(), worker()
    await one.shell("echo 1 >> f")
    first = await one.now()
    await one.shell("echo 2 >> f")
    second = await one.now()
    history = [each async for each in one.graph.aget_state_history(thread())]
    assert await two.shell("echo 3 >> f; cat f", first) == ["1", "3"]
    assert await one.shell("cat f") == ["1", "3"]
    assert await one.shell("cat f", second) == ["1", "2"]
    await one.graph.aupdate_state(first, {"notes": ["edited"]})
    assert await two.shell("cat f") == ["1"]
    for past, content in [
        (next(each for each in history if each.next == ("tools",)), "1 2"),
        (history[-1], "1"),
    ]:
        await one.graph.ainvoke(None, past.config)  # runs that turn's command again
        assert await one.shell("cat f") == content.split()
    assert (one.notices(), two.notices()) == (0, 0)


async def test_going_back_from_a_paused_command_takes_back_what_it_wrote(worker):
    one = worker()
    await one.shell("touch base")
    before = await one.now()
    await one.graph.ainvoke(asking(f"touch half; {refund(1)}"), thread())
    assert await one.shell("ls", before) == ["base"]


async def test_a_fork_at_an_earlier_checkpoint_has_that_moments_files(worker):
    one = worker()
    await run(one.graph, "touch a", "touch b")
    before = await one.now()
    await one.shell("rm a")
    branch = (await fork_agent(one.graph, before, ["past"]))["past"]
    assert (
        await one.backend.for_thread(branch["configurable"]["thread_id"]).aexecute("ls")
    ).output == "a\nb\n"
    assert (await one.shell("ls", branch), await one.shell("ls")) == (["a", "b"], ["b"])


async def test_files_that_are_no_longer_kept_are_never_replaced_in_silence(worker):
    one = worker(max_versions=1)
    await one.shell("touch a")
    before = await one.now()
    for name in "bc":
        await one.shell(f"touch {name}")
    with pytest.raises(NotFoundError, match="max_versions"):
        await fork_agent(one.graph, before, ["past"])
    branch = (await fork_agent(one.graph, before, ["past"], shared_files=True))["past"]
    assert await one.shell("ls", branch) == ["a", "b", "c"]
    assert (await one.shell("ls", before), one.notices()) == ([], 1)


async def test_erased_files_are_gone_for_every_worker(worker):
    one, two = worker(), worker()
    await one.shell("touch a")
    await two.backend.drop_files("main")
    assert (await one.shell("ls; touch b"), one.notices()) == ([], 1)
    assert (await two.shell("ls"), two.notices()) == (["b"], 1)


@pytest.mark.parametrize("options", [{}, {"state_dir": None}])
async def test_each_thread_has_its_seed_and_a_branch_has_its_parents(worker, tmp_path, options):
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/own").touch()
    one = worker(seed={"main": tmp_path / "seed", "bare": None, "wrong": 5}.__getitem__, **options)
    await run(one.graph, "use nothing {}")
    branch = (await fork_agent(one.graph, thread(), ["a"]))["a"]
    assert [await one.shell("ls", each) for each in (branch, thread(), thread("bare"))] == [
        ["own"],
        ["own"],
        [],
    ]
    with pytest.raises(UsageError, match="seed of thread 'wrong'"):
        await one.shell("ls", thread("wrong"))


@pytest.mark.parametrize(("network", "words"), [(False, "has no network"), (True, "has a network")])
async def test_the_prompt_says_whether_there_is_a_network(network, words):
    async with SandboxBackend(network=network) as backend:
        office = Office(backend)
        for ptc in (True, False):
            await run(office.agent(ptc=ptc), "use nothing {}")
            assert words in office.model.requests[-1][0][0].text
