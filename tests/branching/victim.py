"""Forks the thread `parent` once, then again and again in processes that are killed ever later.

Usage: python -m tests.branching.victim ADDRESS
"""

import asyncio
import itertools
import os
import signal
import sys

from forkpoint.langchain import CodeInterpreterMiddleware, fork_agent
from tests.branching.rig import Rig, before_each_write, scripting, thread
from tests.langchain.checkpointers import open_checkpointer


def rig_on(saver):
    rule = scripting("const kept = await tools.step({n: 0}) + await branch(['-'])", "kept + 'HINT'")
    return Rig(saver, rule, middleware=[CodeInterpreterMiddleware(ptc=["step"])])


async def fork_and_die(address, writes):
    async with open_checkpointer(address) as saver:
        count = itertools.count()
        before_each_write(saver, lambda: next(count) == writes and os.kill(os.getpid(), signal.SIGKILL))
        await fork_agent(rig_on(saver).agent, thread(), {"a": "a", "b": "b"})
        return next(count)


def in_a_child(writes):
    """Its exit status, which is how many writes the fork took if it got through."""
    if (child := os.fork()) == 0:
        os._exit(asyncio.run(fork_and_die(sys.argv[1], writes)))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    total = in_a_child(None)
    for writes in [*range(1, total - 4, 4), *range(total - 4, total)]:
        assert in_a_child(writes) == -signal.SIGKILL
