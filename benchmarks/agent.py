"""The same agent and scripts with our middleware and with langchain-quickjs's.

The model is scripted, and the checkpointer is in memory. `checkpointers.py` has those on a disk.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
import warnings

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.measure import Row, main, race
from tests.langchain.scripted import ScriptedModel, run, thread

PEER = "langchain-quickjs"
CALLS = 500
IN_SEQUENCE = f"let total = 0; for (let n = 0; n < {CALLS}; n++) total += await tools.%s({{n}}); total"
ROWS = (
    "Array.from({length: %d}, (_, id) => ({id, name: `customer ${id}`, total: id * 1.5, tags: ['a', 'b']}))"
)
COMPUTING = """(() => {
  const composite = new Uint8Array(1_000_000), counts = new Map();
  for (let n = 2; n < composite.length; n++) {
    if (composite[n]) continue;
    for (let m = 2 * n; m < composite.length; m += n) composite[m] = 1;
    const key = `ends in ${n % 1000}`;
    counts.set(key, (counts.get(key) ?? 0) + 1);
  }
  const fib = n => n < 2 ? n : fib(n - 1) + fib(n - 2);
  return [...counts.values()].sort((a, b) => a - b).reduce((a, b) => a + b) + fib(27);
})()"""
COMPUTED = 78_498 + 196_418

# The work, a script that prepares the thread, the timed script, its result, and the target for ours / theirs.
WORK = [
    (
        f"{CALLS} calls through an agent, in sequence",
        "0",
        IN_SEQUENCE % "echo",
        sum(range(CALLS)),
        1 / 3,
    ),
    (
        f"{CALLS} calls through an agent, in parallel",
        "0",
        f"(await Promise.all(Array.from({{length: {CALLS}}}, (_, n) => tools.echo({{n}}))))"
        ".reduce((a, b) => a + b)",
        sum(range(CALLS)),
        1 / 3,
    ),
    (
        "1,000 rows to a tool and back",
        "0",
        f"(await tools.keep({{rows: {ROWS % 1000}}})).at(-1).id",
        999,
        1 / 50,
    ),
    (
        "A trivial turn with 50,000 rows on the heap",
        f"globalThis.rows = {ROWS % 50_000}; 0",
        "rows.length",
        50_000,
        1 / 30,
    ),
    ("Pure computing", "0", COMPUTING, COMPUTED, 1.7),
]


@tool
async def echo(n: int) -> int:
    """Returns n."""
    return n


@tool
async def look(n: int) -> int:
    """Returns n."""
    return n


look.metadata = {"read_only": True}


@tool
async def keep(rows: list[dict]) -> list[dict]:
    """Returns the rows."""
    return rows


def new_agent(package, checkpointer=None):
    if package == PEER:
        from langchain_quickjs import CodeInterpreterMiddleware
    else:
        from forkpoint.langchain import CodeInterpreterMiddleware
    with warnings.catch_warnings(action="ignore"):  # the peer says that it is in beta
        middleware = CodeInterpreterMiddleware(ptc=["echo", "look", "keep"], max_ptc_calls=None, timeout=60)
    checkpointer = checkpointer or InMemorySaver()
    return create_agent(
        ScriptedModel(), [echo, look, keep], middleware=[middleware], checkpointer=checkpointer
    )


def turn(package, prepare, code, expected, checkpointer=None):
    """Times one whole turn, the second of its thread."""
    agent = new_agent(package, checkpointer)

    async def timed():
        config = thread(uuid.uuid4().hex)
        await run(agent, prepare, config=config)
        start = time.perf_counter()
        reply = await run(agent, code, config=config)
        seconds = time.perf_counter() - start
        assert reply == f"<result>{expected}</result>", reply
        return seconds

    return timed


async def first_script(package):
    """In a new process: from importing the middleware to the end of its first turn."""
    import deepagents  # noqa: F401 (both import it)

    # LangChain leaves some of its own imports to an agent's first turn.
    await run(create_agent(ScriptedModel(), [echo], checkpointer=InMemorySaver()), "call echo 1")
    start = time.perf_counter()
    assert await run(new_agent(package), "6 * 7") == "<result>42</result>"
    print(json.dumps([time.perf_counter() - start, 42]))


def in_process(expected, *command):
    """The command prints its own seconds and its result."""

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # a warm cache includes Python's

    async def timed():
        process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, env=environment)
        seconds, result = json.loads((await process.communicate())[0])
        assert result == expected
        return seconds

    return timed


async def rows():
    found = []
    for work, *script, target in WORK:
        ours, theirs = await race(turn("forkpoint", *script), turn(PEER, *script), rounds=3)
        found.append(Row(work, ours, "ms", PEER, theirs, target))
    if node := shutil.which("node"):
        program = f"const start = performance.now(), n = {COMPUTING};"
        program += "console.log(JSON.stringify([(performance.now() - start) / 1000, n]))"
        [theirs] = await race(in_process(COMPUTED, node, "-e", program), rounds=5)
        found.append(Row(found[-1].work, found[-1].ours, "ms", "Node", theirs))

    command = sys.executable, "-m", "benchmarks.agent", "--first-script"
    ours, theirs = await race(*(in_process(42, *command, each) for each in ("forkpoint", PEER)), rounds=3)
    work = "First script in a new process, cache warm, LangChain's imports aside"
    return [*found, Row(work, ours, "ms", PEER, theirs, 1 / 5)]


if __name__ == "__main__":
    if "--first-script" in sys.argv:
        asyncio.run(first_script(sys.argv[-1]))
    else:
        main(rows)
