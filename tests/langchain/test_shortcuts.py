"""Our cheaper writes to LangGraph's savers store what the savers' own methods would."""

import contextlib
import functools
import sqlite3
import uuid

import pytest

from forkpoint.langchain.journal.records import ASIDE, Checkpointer, empty, page_id, row_id
from tests.langchain.checkpointers import open_checkpointer

PAGE = page_id(0)
WRITES = [("one", b"\x00'%s\xff"), ("two", {"a": ["text"]})]


@pytest.fixture(params=["sqlite", "postgres"])
async def saver(request, tmp_path):
    is_file = request.param == "sqlite"
    address = str(tmp_path / "db") if is_file else f"{request.getfixturevalue('postgres')} dbname=postgres"
    async with open_checkpointer(address) as opened:
        yield opened


async def stored_by(saver):
    ours = Checkpointer(saver, uuid.uuid4().hex)
    await ours.put("space", empty(PAGE), ASIDE)
    await ours.write_all("space", PAGE, row_id(0), WRITES)
    await ours.write("space", PAGE, row_id(0), "one", b"too late")
    address = {"configurable": {"thread_id": ours.thread, "checkpoint_ns": "space", "checkpoint_id": PAGE}}
    stored = await saver.aget_tuple(address)
    assert stored == await ours.get("space", PAGE)
    return stored.metadata, stored.pending_writes


async def test_a_method_that_was_replaced_is_called_and_stores_the_same(saver, monkeypatch):
    original, seen = type(saver).aput_writes, []

    @functools.wraps(original)
    async def traced(self, config, writes, task):
        seen.append(writes)
        await original(self, config, writes, task)

    by_shortcut = await stored_by(saver)
    assert by_shortcut == (ASIDE, [(row_id(0), *write) for write in WRITES])
    monkeypatch.setattr(type(saver), "aput_writes", traced)
    assert await stored_by(saver) == by_shortcut
    assert len(seen) == 2


async def test_a_write_to_a_locked_file_leaves_no_transaction_open(tmp_path):
    async with open_checkpointer(path := str(tmp_path / "db")) as saver:
        await saver.conn.execute("PRAGMA busy_timeout = 0")
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                await Checkpointer(saver, "main").write_all("space", PAGE, row_id(0), WRITES)
        assert not saver.conn.in_transaction
