"""Our cheaper writes to LangGraph's savers store what the savers' own methods would."""

import contextlib
import contextvars
import functools
import sqlite3
import threading
import uuid

import pytest
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from psycopg_pool import AsyncConnectionPool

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


async def stored_by(saver, reader=None):
    ours = Checkpointer(saver, uuid.uuid4().hex)
    await ours.put("space", empty(PAGE), ASIDE)
    await ours.write_all("space", PAGE, row_id(0), WRITES)
    await ours.write("space", PAGE, row_id(0), "one", b"too late")
    address = {"configurable": {"thread_id": ours.thread, "checkpoint_ns": "space", "checkpoint_id": PAGE}}
    stored = await (reader or saver).aget_tuple(address)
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


async def test_a_subclass_is_called(saver):
    seen = []

    class Audited(type(saver)):
        async def aput_writes(self, config, writes, task):
            seen.append(writes)
            await super().aput_writes(config, writes, task)

    assert await stored_by(Audited(saver.conn)) == await stored_by(saver)
    assert len(seen) == 2


async def test_a_cipher_runs_where_the_saver_would_run_it_and_finds_its_key(saver):
    key, on_the_loop = contextvars.ContextVar("key"), []

    class ByTenant:
        def encrypt(self, plain):
            if plain == WRITES[0][1]:
                on_the_loop.append(threading.current_thread() is loops_thread)
            return "xor", self.decrypt("xor", plain)

        def decrypt(self, name, data):
            return bytes(byte ^ key.get() for byte in data)

    key.set(7)
    loops_thread, plain = threading.current_thread(), await stored_by(saver)
    saver.serde = EncryptedSerializer(ByTenant())
    assert await stored_by(saver) == plain
    address = {"thread_id": uuid.uuid4().hex, "checkpoint_ns": "", "checkpoint_id": PAGE}
    await saver.aput_writes({"configurable": address}, WRITES, row_id(0))
    ours, savers = on_the_loop
    assert ours == savers


@pytest.mark.parametrize("through", ["a pipeline", "a pool", "a pool that does not autocommit"])
async def test_another_connection_sees_a_write_to_postgres_as_soon_as_it_returns(through, postgres):
    address = f"{postgres} dbname=postgres"
    async with contextlib.AsyncExitStack() as stack:
        reader = await stack.enter_async_context(open_checkpointer(address))
        if through == "a pipeline":
            opening = AsyncPostgresSaver.from_conn_string(address, pipeline=True)
            writer = await stack.enter_async_context(opening)
        else:
            pool = AsyncConnectionPool(
                address, min_size=2, kwargs={"autocommit": through == "a pool"}, open=False
            )
            writer = AsyncPostgresSaver(await stack.enter_async_context(pool))
        assert await stored_by(writer, reader) == await stored_by(reader)


async def test_a_write_to_a_locked_file_leaves_no_transaction_open(tmp_path):
    async with open_checkpointer(path := str(tmp_path / "db")) as saver:
        await saver.conn.execute("PRAGMA busy_timeout = 0")
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                await Checkpointer(saver, "main").write_all("space", PAGE, row_id(0), WRITES)
        assert not saver.conn.in_transaction


async def test_a_saver_that_is_given_a_new_connection_writes_through_that_one(tmp_path):
    async with (
        open_checkpointer(str(tmp_path / "a")) as saver,
        open_checkpointer(str(tmp_path / "b")) as other,
    ):
        before = await stored_by(saver)
        saver.conn = other.conn
        assert await stored_by(saver, other) == before
