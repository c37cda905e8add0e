"""One invocation of an agent in a process of its own, which may be killed part-way."""

import asyncio
import collections
import gc
import json
import multiprocessing
import os
import signal
from pathlib import Path
from types import SimpleNamespace

from tests.langchain.agents import deep_agent
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import ScriptedModel, obey, thread

# Each child is forked from a server that has only imported LangChain, which takes seconds.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__])
deep_agent(None, [])  # the first one in a process reads the metadata of every installed package


class Processes:
    """They share a checkpointer and a log of tool and model calls, and nothing else."""

    def __init__(self, address, folder):
        self.address, self.log = address, Path(folder, "calls.jsonl")
        self.log.touch()

    def invoke(self, input, **options):
        """Returns the agent's output."""
        status, output = self._run(input, None, **options)
        assert status == 0
        return output

    def crash(self, input, *, at, **options):
        """Sends SIGKILL from within the call that logs `at`, such as `("stamp", 3)`."""
        assert self._run(input, at, **options)[0] == -signal.SIGKILL

    def counts(self):
        return collections.Counter(tuple(json.loads(line)) for line in self.log.read_text().splitlines())

    def repeated(self):
        return {call for call, count in self.counts().items() if count > 1}

    def _run(self, input, at, *, lag=0.0, durability=None):
        reader, writer = _context.Pipe(duplex=False)
        child = _context.Process(target=_main, args=(self, input, at, lag, durability, writer), daemon=True)
        child.start()
        writer.close()
        with reader:
            try:
                output = reader.recv()
            except EOFError:
                output = None
        child.join()
        return child.exitcode, output


def _main(*arguments):
    gc.disable()  # a collection would copy every page of the server's heap
    os.environ["FORKPOINT_LEASE_SECONDS"] = "0.1"  # how long the next process waits if this one is killed
    asyncio.run(_invoke(*arguments))


async def _invoke(shared, input, at, lag, durability, writer):
    def log(call):
        with shared.log.open("a") as file:
            file.write(json.dumps(call) + "\n")
        if call == at:
            os.kill(os.getpid(), signal.SIGKILL)

    def respond(messages, tools):
        asked = next(each.text for each in reversed(messages) if each.type == "human")
        log(("model" if messages[-1].type == "human" else "model again", asked))
        return obey(messages, tools)

    async with open_checkpointer(shared.address) as saver:
        if lag:
            _delay_checkpoints(saver, lag)
        agent = deep_agent(saver, SimpleNamespace(append=log), model=ScriptedModel(respond=respond))
        writer.send(await agent.ainvoke(input, thread(), durability=durability))


def _delay_checkpoints(saver, seconds):
    store = saver.aput

    async def slowly(config, *arguments):
        if not config["configurable"]["checkpoint_ns"]:
            await asyncio.sleep(seconds)
        return await store(config, *arguments)

    saver.aput = slowly
