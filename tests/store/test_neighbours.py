"""An SQLite store, and what tools and other programs do to its files."""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys

import aiosqlite
import pytest

from forkpoint import BusyError, Interpreter
from forkpoint.store import open_store
from forkpoint.store.sqlite import database, guard, guests
from tests.store import worker
from tests.store.samples import BY_STATUS, script, tick

ELSEWHERE = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], timeout=0)
try:
    print(connection.execute(sys.argv[2]).fetchone()[0])
except sqlite3.OperationalError as error:
    print(error)
connection.close()
"""
POSIX_LOCK = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 1)"


def elsewhere(path, statement):
    """In another process, which deletes the log as it leaves if it believes itself to be the last."""
    return subprocess.check_output([sys.executable, "-ISc", ELSEWHERE, path, statement], text=True).strip()


def back_up(path):
    with contextlib.closing(sqlite3.connect(path)) as source, contextlib.closing(sqlite3.connect("")) as copy:
        source.backup(copy)


def copy_folder(path):
    shutil.rmtree(shutil.copytree(path.parent, f"{path.parent}-copy"))


@pytest.mark.parametrize("pry", [worker.read_every_file, back_up, copy_folder])
async def test_a_tool_costs_no_commit_and_no_lock(pry, path):
    def look() -> list[int]:
        pry(path)
        # As the first release takes a run's lock.
        taken = subprocess.run(
            [sys.executable, "-ISc", POSIX_LOCK, f"{path}-lock"], stderr=subprocess.DEVNULL
        )
        return [taken.returncode, int(elsewhere(path, "SELECT count(*) FROM entries"))]

    async with Interpreter("run", store=path, tools=[look]) as js:
        result = await js.run("[await tools.look(), await tools.look(), await tools.look()]")
        assert result.value == [[1, 3], [1, 5], [1, 7]]
    assert sorted(os.listdir(path.parent)) == ["runs.db", "runs.db-lock"]


async def test_writers_that_keep_losing_their_locks_lose_no_commit(path):
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(worker.started("write", path, name)) for name in "abc"]
        assert [each.stdout.readline() for each in writers] == ["ready\n"] * 3
        for each in writers:
            print(file=each.stdin, flush=True)
        assert [each.wait() for each in writers] == [-9] * 3
    assert os.path.getsize(f"{path}-wal") < 6_000_000  # it was checkpointed as it went
    assert elsewhere(path, "PRAGMA integrity_check") == "ok"
    assert elsewhere(path, "SELECT count(*) FROM entries") == "4500"


async def test_a_commit_and_a_checkpoint_never_overlap(path):
    """SQLite before 3.51.3 can lose commits if they do, and by itself it lets them."""
    with contextlib.closing(await open_store(path)) as store:
        journal = await store.create("run", entries=BY_STATUS["paused"])

        def while_writing(query):
            worker.read_every_file(path)
            return elsewhere(path, "PRAGMA wal_checkpoint")

        assert await store.database.write(while_writing, fsync=False) == "1"  # refused
        assert elsewhere(path, "PRAGMA wal_checkpoint") == "0"

        connection, refusals = store.database._connection, []

        def trace(statement):
            if "wal_checkpoint" in statement:
                worker.read_every_file(path)
                refusals.append(elsewhere(path, "DELETE FROM inbox RETURNING id"))

        connection._sqlite.set_trace_callback(trace)
        await journal.append(4, script(source="x" * 2_500_000))
        await journal.append(5, tick())
        assert refusals == ["database is locked"]


async def test_a_writer_that_died_while_updating_the_index_holds_nobody_up(path):
    with contextlib.closing(await open_store(path)) as store:
        journal = await store.create("run", entries=BY_STATUS["paused"])
        with open(f"{path}-shm", "r+b") as index:
            os.pwrite(index.fileno(), b"torn", 48 + 8)
        await journal.append(4, tick())
        assert len(await journal.read(0)) == 4


async def test_waiting_for_a_locked_store_leaves_the_event_loop_free(path, desk, monkeypatch):
    async with Interpreter("run", store=path, tools=desk.tools) as js:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            running = asyncio.create_task(js.run("await tools.stamp()"))
            assert not (await asyncio.wait([running], timeout=0.2))[0]
            assert await js.history() == []
            other.execute("COMMIT")
            assert (await running).value == 1

            other.execute("BEGIN IMMEDIATE")
            monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
            with pytest.raises(BusyError, match=r"kept .* locked"):
                await js.run("await tools.stamp()")


def test_another_programs_connection_is_protected_during_the_block_and_after_it(path):
    descriptors = len(os.listdir("/dev/fd"))
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as theirs:
        theirs.executescript("PRAGMA journal_mode = WAL; CREATE TABLE rows (x)")
        with guard.protected(path), guard.protected(path):
            worker.read_every_file(path)
            assert elsewhere(path, "SELECT count(*) FROM rows") == "0"
        for count in ("1", "2"):
            theirs.execute("INSERT INTO rows VALUES (1)")
            assert elsewhere(path, "SELECT count(*) FROM rows") == count
    guard.close_idle()
    assert os.listdir(path.parent) == ["runs.db"]
    assert len(os.listdir("/dev/fd")) <= descriptors


async def test_closing_a_store_leaves_the_locks_of_another_connection_in_this_process(path):
    with contextlib.closing(await open_store(path)):
        theirs = sqlite3.connect(path, isolation_level=None)
        theirs.execute("CREATE TABLE rows (x)")
    with contextlib.closing(theirs):
        for count in ("1", "2"):
            theirs.execute("INSERT INTO rows VALUES (1)")
            assert elsewhere(path, "SELECT count(*) FROM rows") == count


async def test_a_guest_in_the_stores_file_leaves_its_checkpoints_to_us(path, monkeypatch):
    monkeypatch.setattr(guests, "LOOK_SECONDS", 0.01)
    (await open_store(path)).close()
    async with aiosqlite.connect(path) as theirs, guests.guest(str(path), theirs.execute):
        assert await theirs.execute_fetchall("PRAGMA wal_autocheckpoint") == [(0,)]
        await theirs.executescript("CREATE TABLE rows AS SELECT zeroblob(5000000)")
        while path.stat().st_size < 5_000_000:
            await asyncio.sleep(0.01)
