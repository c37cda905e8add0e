"""Calls in sequence through an agent, on checkpointers that people deploy, beside langchain-quickjs.

The model is scripted. Each checkpointer and its database have their default settings, so every commit waits
for the disk. We store each call, and the peer stores none.
"""

import os
import tempfile
import time

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.agent import CALLS, IN_SEQUENCE, PEER, turn
from benchmarks.measure import Row, main, race
from tests.store.servers import own_postgres

FLUSHES = 2 * CALLS
"""As many as the calls with effects wait for."""


def flush(folder):
    """A rival in the race, so that it meets the same disk: the mean time to write a page and flush it."""

    async def timed():
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            start = time.perf_counter()
            for _ in range(FLUSHES):
                os.pwrite(file.fileno(), os.urandom(4096), 0)
                os.fsync(file.fileno())
            return (time.perf_counter() - start) / FLUSHES

    return timed


async def measure(name, saver, folder):
    await saver.setup()
    effects, reads, theirs = (
        turn(package, "0", IN_SEQUENCE % tool, sum(range(CALLS)), saver)
        for package, tool in (("forkpoint", "echo"), ("forkpoint", "look"), (PEER, "echo"))
    )
    effects, reads, theirs, flushed = await race(effects, reads, theirs, flush(folder), rounds=3)
    where = f"in sequence, on the {name} checkpointer"
    return [
        Row(f"{CALLS} calls with effects, {where}", effects, "ms", PEER, theirs, 1 / 2),
        Row(f"{CALLS} calls to a read-only tool, {where}", reads, "ms", PEER, theirs, 1 / 5),
        Row(f"One flush of the disk, during the {name} rounds", flushed, "ms"),
    ]


async def rows():
    with tempfile.TemporaryDirectory() as folder:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/agent.db") as saver:
            found = await measure("SQLite", saver, folder)
        with own_postgres(fsync=True) as server:
            async with AsyncPostgresSaver.from_conn_string(f"{server} dbname=postgres") as saver:
                return found + await measure("Postgres", saver, folder)


if __name__ == "__main__":
    main(rows)
