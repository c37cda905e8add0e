"""A fork that is cut off."""

import asyncio
import itertools
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from forkpoint import ConflictError
from forkpoint.langchain import fork_agent
from forkpoint.langchain.branching import attempts
from tests.branching.rig import before_each_write, thread
from tests.branching.victim import rig_on
from tests.langchain.checkpointers import open_checkpointer

GO_ON = Command(resume="-")


async def test_a_kill_leaves_no_half_made_branch_and_a_later_fork_clears_up(durable_address, monkeypatch):
    async with open_checkpointer(durable_address) as saver:
        rig = rig_on(saver)
        await rig.start()
        command = [sys.executable, "-m", "tests.branching.victim", durable_address]
        subprocess.run(command, cwd=Path(__file__).parents[2], timeout=80, check=True)

        left = await rig.threads() - {"parent"}
        whole = sorted([name for name in left if await saver.aget_tuple(thread(name))])
        assert len(left) > 10 and len(whole) == 9
        for name in whole:
            assert await rig.finish(thread(name), GO_ON) == f"<result>r0-{name.split('.')[1]}</result>"

        await (await fork_agent(rig.agent, thread(), ["soon"])).drop()
        assert await rig.threads() == {"parent", *left}  # those forks might still be running
        monkeypatch.setattr(attempts, "_STALE_AFTER", timedelta(0))
        await (await fork_agent(rig.agent, thread(), ["later"])).drop()
        # One fork got through, and one died only when it had.
        assert sorted(name.split(".")[1] for name in await rig.threads() - {"parent"}) == list("aabb")
        assert await rig.finish(thread(), GO_ON) == "<result>r0-none</result>" and rig.ran == {0: 1}


async def test_a_fork_that_was_given_up_for_dead_fails_whole(monkeypatch):
    monkeypatch.setattr(attempts, "_STALE_AFTER", timedelta(0))
    rig = rig_on(InMemorySaver())
    await rig.start()
    slow = asyncio.create_task(fork_agent(rig.agent, thread(), list(map(str, range(30)))))
    while await rig.threads() == {"parent"}:
        await asyncio.sleep(0)
    await (await fork_agent(rig.agent, thread(), ["quick"])).drop()
    with pytest.raises(ConflictError, match="gave it up"):
        await slow
    assert await rig.threads() == {"parent"}


@pytest.mark.parametrize("failure", [OSError, asyncio.CancelledError])
async def test_a_failure_at_any_write_leaves_nothing(failure):
    rig, left = rig_on(InMemorySaver()), None
    await rig.start()

    def fail_in_time():
        if next(left, None) is None:
            raise failure

    before_each_write(rig.agent.checkpointer, fail_in_time)
    for writes in itertools.count():
        left = iter(range(writes))
        try:
            await fork_agent(rig.agent, thread(), {"a": "a", "b": "b"})
            break
        except failure:
            assert await rig.threads() == {"parent"}
    assert writes > 10
