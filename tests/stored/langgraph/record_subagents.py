"""Records threads that wait at a model's own call, or whose sub-agent has a memory.

`subagents-0.1.0.sqlite.xz` is what this wrote with release 0.1.0, in which such calls had no journal. Never
record it again. For a later release: `python -m tests.stored.langgraph.record_subagents NEW_FILE`.
"""

import lzma
import sys
from pathlib import Path

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.langchain.scripted import ScriptedModel, asking, thread
from tests.langchain.workers import ROUTES, follow, pay, plan, shop, spawn

WAITING = [(route, mode) for route in ("direct", "task", "script") for mode in ("batched", "per_call")]


def agent_for(saver, paid, mode=None):
    expert = create_agent(ScriptedModel(respond=follow), checkpointer=True)
    subagents = [{"name": "expert", "description": "Remembers.", "runnable": expert}]
    return shop(saver, paid, guard=mode, subagents=subagents)


def record(path):
    with SqliteSaver.from_conn_string(":memory:") as saver:
        for route, mode in WAITING:
            agent_for(saver, None, mode).invoke(asking(ROUTES[route](pay(1))), thread(f"{route}-{mode}"))
        for text in "ab":
            agent_for(saver, None).invoke(asking(plan(spawn(text, "expert"))), thread("memory"))
        data = bytearray(saver.conn.serialize())
    Path(path).write_bytes(lzma.compress(data))


if __name__ == "__main__":
    record(sys.argv[1])
