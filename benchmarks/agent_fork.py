"""Forking a running agent of 10 and of 100 steps into 100 branches, on the SQLite checkpointer.

The model is scripted. The parent is forked while it waits for the model, so the pause includes no wait for a
running call.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.measure import Row, main
from forkpoint.langchain import CodeInterpreterMiddleware, HintMiddleware, fork_agent

BRANCHES = 100
ROUNDS = 3
PAGE_CHARS = 1000
MOST_KIB = 473 / 5
"""For each branch of 100 scripts: a fifth of what this benchmark measured for release 0.1.0."""
SOURCE = Path(argparse.__file__).read_text() + Path(statistics.__file__).read_text()


def reader_of(*, is_real):
    async def read(page: int) -> str:
        """Reads a page."""
        text = SOURCE[page * PAGE_CHARS :] if is_real else f"Page {page}. ".ljust(PAGE_CHARS, "x")
        return text[:PAGE_CHARS]

    return read


class Reader(BaseChatModel):
    """Scripted: reads a page at each step, waits to be let go, and answers with the last result."""

    steps: int
    scripts: bool
    waiting: asyncio.Event
    released: asyncio.Event

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        results = [message.text for message in messages if message.type == "tool"]
        page, reply = len(results), AIMessage("".join(results[-1:]))
        code = f"(globalThis.pages ??= []).push(await tools.read({{page: {page}}}))"
        name, args = ("eval", {"code": code}) if self.scripts else ("read", {"page": page})
        if page <= self.steps:
            reply = AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{page}"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, *_, **__):
        if sum(message.type == "tool" for message in messages) == self.steps:
            self.waiting.set()
            await self.released.wait()
        return self._generate(messages)


async def used_bytes(saver):
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    [(size,)] = await saver.conn.execute_fetchall(query + "pragma_page_size")
    return size


async def measure(saver, steps, scripts, is_real):
    read = reader_of(is_real=is_real)
    model = Reader(steps=steps, scripts=scripts, waiting=asyncio.Event(), released=asyncio.Event())
    middleware = CodeInterpreterMiddleware(ptc=["read"]) if scripts else HintMiddleware()
    agent = create_agent(model, [read], middleware=[middleware], checkpointer=saver)
    config = {"configurable": {"thread_id": "parent"}}
    parent = asyncio.create_task(agent.ainvoke({"messages": "Read."}, config, durability="sync"))
    await model.waiting.wait()
    parent_bytes = await used_bytes(saver)

    samples, forks = [], None
    for _ in range(ROUNDS):
        if forks:
            await forks.drop()
        before, start = await used_bytes(saver), time.perf_counter()
        forks = await fork_agent(agent, config, {f"b{n}": f"Hint {n}." for n in range(BRANCHES)})
        took = (time.perf_counter() - start) * 1000
        samples.append((took, forks.pause_ms, await used_bytes(saver) - before))

    model.released.set()
    expected = f"<result>{steps + 1}</result>" if scripts else await read(steps)
    for ending in (parent, *(agent.ainvoke(None, forks[name]) for name in ("b0", f"b{BRANCHES - 1}"))):
        assert (await ending)["messages"][-1].text == expected

    took, pause, stored = map(statistics.median, zip(*samples, strict=True))
    work = f"Agent of {steps} {'scripts' if scripts else 'steps'} into {BRANCHES} branches"
    each = stored / BRANCHES / 1024
    if is_real:
        return [Row(f"{work}: stored for each, if the pages are real text", each, "KiB")]
    most = MOST_KIB * 1024 / parent_bytes if scripts and steps == 100 else None
    return [
        Row(f"{work}: time", took, "ms"),
        Row(f"{work}: the parent's pause", pause, "ms", "the copy", took - pause, at_most=1 / 10),
        Row(f"{work}: stored for each", each, "KiB", "the parent", parent_bytes / 1024, most),
    ]


async def rows():
    found = []
    for case in [
        (10, False, False),
        (100, False, False),
        (10, True, False),
        (100, True, False),
        (100, True, True),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            async with AsyncSqliteSaver.from_conn_string(str(Path(folder, "agent.db"))) as saver:
                await saver.setup()
                await saver.conn.execute("PRAGMA synchronous = NORMAL")
                found += await measure(saver, *case)
    return found


if __name__ == "__main__":
    main(rows)
