"""Forks the thread `parent` again and again, each time in a process that is killed one write later.

Usage: python -m tests.branching.victim ADDRESS. Prints how many were killed before one got through.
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


if __name__ == "__main__":
    for writes in itertools.count():
        if (child := os.fork()) == 0:
            asyncio.run(fork_and_die(sys.argv[1], writes))
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            print(writes)
            sys.exit(status)
