"""Records a LangGraph SQLite checkpointer in today's format: `python -m tests.stored.langgraph.record FILE`.

A file that a release made is never recorded again.
"""

import asyncio
import contextlib
import sqlite3
import sys
from pathlib import Path

from tests.langchain.agents import deep_agent
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import asking, run, thread

KEY = "not a secret"
SETUP = """
class Counter { #n = 0; next() { return ++this.#n } }
const counter = new Counter(), drawn = Math.random();
for (let i = 0; i < 3e6; i++);  // long enough to earn a snapshot
counter.next(); drawn
"""
PAUSED = """
await tools.writeFile({file_path: "/note", content: "kept"});
const winner = await Promise.race([50, 1].map(ms => tools.wait({ms})));
const done = await task({description: "x"});
const gates = [tools.gated({n: 1}), task({description: "call gated 2"})];
[winner, done, ...await Promise.all(gates), counter.next()]
"""


async def record(path):
    async with open_checkpointer(path) as saver:
        agent = deep_agent(saver, [], snapshot_signing_key=KEY)
        await run(agent, SETUP)
        assert len((await agent.ainvoke(asking(PAUSED), thread()))["__interrupt__"]) == 2
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode=DELETE; VACUUM")


if __name__ == "__main__":
    [path] = sys.argv[1:]
    if Path(path).exists():
        sys.exit(f"{path} exists.")
    asyncio.run(record(path))
