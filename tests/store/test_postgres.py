import asyncio
import contextlib
import subprocess
import sys
import traceback
from pathlib import Path

import psycopg
import pytest

from forkpoint import Interpreter, NotFoundError, StoreError, UsageError, tool
from forkpoint.store import open_store
from forkpoint.store.locations import without_password
from forkpoint.store.postgres import pool
from tests.store.samples import BY_STATUS, script
from tests.store.servers import PASSWORD, address_of, sql

OURS = "FROM pg_stat_activity WHERE application_name = %s"


@pytest.mark.parametrize("size", [1, 100_000])  # a small one is sent from the event loop
async def test_a_commit_is_one_statement_and_one_whose_reply_is_lost_counts_once(size, postgres, monkeypatch):
    execute, exchange, sent = psycopg.Connection.execute, pool._exchange, []

    def note(statement, close):
        if "leases" not in statement:
            sent.append(statement)
            if len(sent) == 2:
                close()
                raise psycopg.OperationalError("the connection is lost")

    def watched(connection, statement, *parameters):
        cursor = execute(connection, statement, *parameters)
        note(statement, connection.close)
        return cursor

    async def watched_exchange(pgconn, statement, *parameters):
        value = await exchange(pgconn, statement, *parameters)
        note(statement.decode(), pgconn.finish)
        return value

    entries = [script(f"é{n}", "x" * size) for n in range(3)]
    with contextlib.closing(await open_store(address_of(postgres))) as store:
        journal = await store.create("run", entries=BY_STATUS["paused"])
        async with journal.own():
            with monkeypatch.context() as patch:
                patch.setattr(psycopg.Connection, "execute", watched)
                patch.setattr(pool, "_exchange", watched_exchange)
                for position, entry in enumerate(entries, 4):
                    await journal.append(position, entry)
        assert len(sent) == 4 and all(".append(" in each for each in sent)
        assert await journal.read(3) == entries


async def test_dropped_connections_repeat_nothing_and_paused_runs_hold_none(postgres, desk):
    address = address_of(postgres) + "&application_name=dropped"

    @tool(once=True)
    def drop() -> int:
        return len(sql(postgres, f"SELECT pg_terminate_backend(pid) {OURS}", "dropped"))

    code = "const dropped = await tools.drop(); await tools.stamp(); await tools.gated(); dropped"
    async with contextlib.AsyncExitStack() as stack:
        js = await stack.enter_async_context(Interpreter(store=address, tools=[drop, *desk.tools]))
        [call] = (await js.run(code)).pending
        for _ in range(30):
            await stack.enter_async_context(await js.fork())
        states = sql(postgres, f"SELECT state {OURS}", "dropped")
        assert len(states) <= 10 and set(states) <= {("idle",)}
        assert (await js.resume(approve=[call.id])).value >= 1
    assert desk.counts == {"stamp": 1, "gated": 1}
    while sql(postgres, f"SELECT 1 {OURS}", "dropped"):
        await asyncio.sleep(0.05)


async def test_a_server_that_stays_away_is_a_crash(postgres, desk, monkeypatch):
    monkeypatch.setattr("forkpoint.store.postgres.pool._WAIT_SECONDS", 1)
    sql(postgres, "CREATE ROLE away SUPERUSER LOGIN")
    address = address_of(postgres).replace("tests:", "away:")

    @tool(once=True)
    def leave() -> None:
        sql(postgres, "ALTER ROLE away NOLOGIN")
        sql(postgres, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'away'")

    async with Interpreter("run", store=address, tools=[leave, *desk.tools]) as js:
        with pytest.raises(StoreError, match="What was recorded is safe") as caught:
            await js.run("await tools.stamp(); await tools.leave()")
        assert PASSWORD not in str(caught.value)
        sql(postgres, "ALTER ROLE away LOGIN")
        assert [call.reason for call in (await js.resume()).pending] == ["uncertain"]
    assert desk.counts == {"stamp": 1}


async def test_a_store_keeps_to_its_schema_and_can_be_read_without_the_right_to_write(postgres):
    address = address_of(postgres, "mine")
    with pytest.raises(NotFoundError, match="no store"):
        await open_store(address, create=False)
    # Addresses that differ have pools of their own, as separate processes would.
    stores = await asyncio.gather(*(open_store(f"{address}&application_name=w{n}") for n in range(3)))
    await stores[0].create("run", entries=BY_STATUS["paused"])
    for store in stores:
        store.close()
    assert sql(postgres, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []

    with contextlib.closing(
        await open_store(f"{address}&options=-cdefault_transaction_read_only%3Don")
    ) as store:
        assert [run.name for run in await store.runs(status="paused")] == ["run"]
        with pytest.raises(StoreError, match="read-only"):
            await store.create("other")

    sql(postgres, "UPDATE mine.forkpoint_version SET version = version + 1")
    sql(postgres, "CREATE SCHEMA theirs CREATE TABLE runs (x int)")
    for schema, message in [("mine", "newer release"), ("theirs", "another program's")]:
        with pytest.raises(StoreError, match=message):
            await open_store(address_of(postgres, schema))


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:hunter2@/db?host={}",
        "postgres://me@/db?host={}&password=hunter2",
        "postgresql://me@/db?host={}&password=a&hunter2",
        "postgresql://me:hunter2%zz@/db?host={}",
        "postgresql://me:a@hunter2@/db?host={}",
        "postgresql://me:hunter2/a@/db?host={}",
        "postgresql://me:hunter2@/db?host={}&unknown=1",
        "postgresql://me:hunter2@/db?host={}&schema=a;b",
        "postgresql+psycopg://me:hunter2@/db?host={}",
        "host={} password=hunter2",
        Path("postgresql://me:hunter2@/db"),
        b"postgresql://me:hunter2@/db",
    ],
)
async def test_no_message_shows_a_password(address, tmp_path):
    with pytest.raises((UsageError, StoreError)) as caught:
        await open_store(address.format(tmp_path) if isinstance(address, str) else address)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_an_address_is_printed_whole_but_for_its_password():
    address = "postgresql://me:secret@db:5433/app?password=secret&schema=runs"
    assert without_password(address) == "postgresql://me@db:5433/app?schema=runs"


@pytest.mark.usefixtures("pgbouncer")  # so that it is skipped if the servers are not installed
def test_a_short_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--kills", "4", "--lease", "3", "postgres"]
    soak = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert soak.returncode == 0, soak.stderr
    assert "'kills': 4" in soak.stdout and "'drops': 4" in soak.stdout
