"""Upgrading an SQLite store, reading one that cannot be written, erasing, and what a listing costs."""

import asyncio
import contextlib
import fcntl
import random
import shutil
import sqlite3
import tempfile
from pathlib import Path

import pytest

from forkpoint.store import open_store
from forkpoint.store.base import Record, Snapshot
from forkpoint.store.sql import rows, snapshots
from tests.store import worker
from tests.store.samples import BY_STATUS, end, fork, paused, script, tick

FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "sqlite" / "format-1.sqlite"


def sql(path, statement, *parameters):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, parameters).fetchall()


async def contents(path):
    with contextlib.closing(await open_store(path)) as store:
        runs = await store.runs()
        for run in runs:
            assert run in await store.runs(
                status=run.status, family=run.family, updated_before=run.updated + 1
            )
        return runs, [await (await store.journal(run.name)).read(0) for run in runs]


@pytest.mark.parametrize("kind", ["sqlite", "agent"])
async def test_an_upgrade_survives_a_kill_after_any_statement(kind, tmp_path):
    async def everything(path):
        with contextlib.closing(await open_store(path)) as store:
            agents = await store.records("agent-runs").list()
        return await contents(path), agents, sql(path, "SELECT name, sql FROM sqlite_master ORDER BY name")

    original = FIRST_RELEASE.parents[1] / kind / FIRST_RELEASE.name
    (runs, _), agents, _ = expected = await everything(shutil.copy(original, tmp_path / "whole.db"))
    assert agents if kind == "agent" else {run.status for run in runs} >= {"paused", "interrupted"}
    with worker.started("upgrade", original, tmp_path) as killer:
        assert killer.wait() == 0
    copies = [*tmp_path.glob("killed-*.db")]
    assert len(copies) > 18
    for path in copies:
        assert await everything(path) == expected
        assert sql(path, "SELECT count(*) FROM states WHERE state = 'unknown'") == [(0,)]


async def test_the_first_release_can_go_on_writing_beside_this_one(path):
    """These are its statements."""
    append = "INSERT INTO entries (key, checksum, body) VALUES (?, ?, ?)"
    with contextlib.closing(await open_store(path)) as store:
        run = await store.create("run", labels={"tenant": "acme"}, entries=BY_STATUS["interrupted"])
        assert sql(path, "PRAGMA user_version") == [(1,)]
        sql(path, append, *rows.row_of(run.id, 4, paused())[:3])
        sql(path, "INSERT INTO runs (name, parent, inherited, created) VALUES ('branch', ?, 4, 0)", run.id)
        sql(path, append, *rows.row_of(run.id + 1, 5, fork())[:3])
        listed = await store.runs(status="paused", labels={"tenant": "acme"}, family=run.id)
        assert [each.name for each in listed] == ["run", "branch"]
        await run.append(5, tick())
        sql(path, "UPDATE runs SET name = NULL WHERE id = ?", run.id + 1)
        assert sql(path, "SELECT run, state FROM states") == [(run.id, "active")]
        assert sql(path, "SELECT run FROM labels") == [(run.id,)]


async def test_the_first_releases_receipts_and_agent_runs_become_records(path):
    shutil.copy(FIRST_RELEASE, path)
    sql(path, "CREATE TABLE agent_runs (id INTEGER PRIMARY KEY, format, name, thread, origin, shared)")
    sql(path, "INSERT INTO agent_runs VALUES (7, 1, 'büro', 'abc', NULL, 0)")
    sql(path, "CREATE TABLE http_receipts_1 (key TEXT PRIMARY KEY, request, time, mark, status, body)")
    sql(path, "INSERT INTO http_receipts_1 VALUES ('k', 'hash', 5, 2, 201, ?)", b"{}")
    with contextlib.closing(await open_store(path)) as store:
        agents, receipts = store.records("agent-runs"), store.records("http-receipts")
        assert (await agents.get("büro")).fields == {
            "format": 1,
            "thread": "abc",
            "origin": None,
            "shared": 0,
        }
        assert (await receipts.get("k"))[1:5] == (
            {"request": "hash", "mark": 2, "status": 201},
            b"{}",
            None,
            5000,
        )
        with open(f"{path}-lock", "w") as file:
            fcntl.lockf(file, fcntl.LOCK_EX, 1, 2**30 + 7)
            assert await agents.is_owned("büro")
        await receipts.delete("k")
    sql(path, "INSERT INTO agent_runs VALUES (8, 1, 'later', 'def', NULL, 0)")
    with contextlib.closing(await open_store(path)) as store:
        assert [each.key for each in await store.records("agent-runs").list()] == ["büro", "later"]
        assert await store.records("http-receipts").list() == []


async def test_a_store_that_cannot_be_written_can_be_listed():
    with tempfile.TemporaryDirectory() as folder:  # another user must be able to reach it
        path = Path(shutil.copy(FIRST_RELEASE, folder))
        before = path.read_bytes()

        def allow(writing):
            for each in [Path(folder), *Path(folder).iterdir()]:
                each.chmod(0o755 if writing else 0o555)

        def listed():
            allow(False)
            print(file=reader.stdin, flush=True)
            names = reader.stdout.readline().split()
            allow(True)
            return names

        allow(False)
        with worker.started("look", path) as reader:
            assert "paused" in (first := listed())
            assert [each.read_bytes() for each in Path(folder).iterdir()] == [before]
            with contextlib.closing(await open_store(path)) as store:
                await store.create("later", entries=BY_STATUS["paused"])
                assert listed() == [*first, "later"]
                assert "must be writable" in reader.communicate()[0]


async def test_what_is_deleted_and_scrubbed_is_in_no_file(path):
    dice = random.Random(1)
    with contextlib.closing(await open_store(path)) as store:
        words = ["SECRET" if n % 2 else "public" for n in range(40)]
        runs = [await store.create(f"{word}{n}", labels={"who": word}) for n, word in enumerate(words)]
        for position in range(1, 31):
            for run in dice.sample(runs, len(runs)):
                text = run.name * dice.choice([1, 2, 5, 300])
                await run.append(position, script(text[:40], text) if position % 2 else end(text[:40]))
        await runs[1].inbox.post("SECRET")
        await store.records("notes").add(Record("SECRET", {}, b"SECRET"))
        await store.records("notes").delete("SECRET")
        await store.delete(*(run.name for run in runs[1::2]))
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as reader:
            reader.executescript("BEGIN; SELECT * FROM runs")
            scrubbing = asyncio.create_task(store.scrub())
            assert not (await asyncio.wait([scrubbing], timeout=0.1))[0]
            reader.execute("COMMIT")
            await scrubbing
        assert [each.name for each in path.parent.iterdir() if b"SECRET" in each.read_bytes()] == []
        assert len(await runs[0].read(0)) == 30


async def steps(store, work):
    """How many instructions SQLite carries out."""
    count = []
    store.database._connection._sqlite.set_progress_handler(lambda: count.append(1), 10)
    result = await work
    store.database._connection._sqlite.set_progress_handler(None, 0)
    return len(count), result


async def test_a_page_costs_the_same_in_a_large_store(tmp_path):
    async def costs(size):
        def fill(query):
            for n in range(size):
                rare = n % (size // 50) == 0
                entries = [script(), paused(1) if rare else end()]
                store.insert(query, str(n), {"tenant": "rare" if rare else "usual", "all": "yes"}, entries)

        with contextlib.closing(await open_store(tmp_path / f"{size}.db")) as store:
            await store.database.write(fill, fsync=False)
            pages = [
                await steps(store, store.runs(limit=50, **conditions))
                for conditions in (
                    {"status": "paused"},
                    {"labels": {"tenant": "rare"}},
                    {"labels": {"tenant": "usual"}, "status": "done"},
                    {"labels": {"all": "yes"}, "status": "paused"},
                    {"updated_before": 2},
                    {"updated_before": 9},
                )
            ]
            assert [len(page) for _, page in pages] == [50] * 6
            return [cost for cost, _ in pages]

    ratios = [large / small for small, large in zip(await costs(1000), await costs(10_000), strict=True)]
    assert max(ratios) < 1.2, ratios


@pytest.mark.parametrize("change", ["", "UPDATE states SET state = 'unknown'", "UPDATE runs SET name = NULL"])
async def test_listing_forks_of_forks_is_linear(change, tmp_path):
    async def cost(depth):
        with contextlib.closing(await open_store(path := tmp_path / f"{depth}.db")) as store:
            run = await store.create("root", entries=BY_STATUS["paused"])
            for n in range(depth):
                await run.fork(f"leaf{n}", 3 + n, [fork()])
                run = await run.fork(f"stem{n}", 3 + n, [fork()])
            if change:
                sql(path, change + " WHERE name LIKE 'stem%'" * ("name" in change))
            count, runs = await steps(store, store.runs())
            assert {run.status for run in runs} == {"paused"}
            return count

    assert await cost(500) < 11 * await cost(50)


async def test_old_snapshots_are_kept_within_a_budget_unless_they_are_needed(path):
    large = bytes(snapshots.SPARE_BYTES + 1)

    async def turn(run, ending, base, blob=large):
        position = (await run.info()).position + 1
        await run.append(position, ending)
        assert await run.save_snapshot(Snapshot(position, base, blob))
        return [at for (at,) in sql(path, "SELECT key % 4294967296 FROM snapshots WHERE key < 2 << 32")]

    with contextlib.closing(await open_store(path)) as store:
        run = await store.create("run")
        assert await turn(run, end(), None, b"small") == [1]
        assert await turn(run, end(), None) == [1, 2]
        assert await turn(run, paused(), None) == [2, 3]  # the script may yet be undone
        assert await turn(run, end(), 3) == [3, 4]
        branch = await run.fork("branch", 3, [fork()])
        assert await turn(run, end(), None) == [3, 5]
        await turn(branch, end(), None)
        assert await turn(run, end(), None) == [6]
    assert path.stat().st_size < 2.5 * len(large)  # the run's and the branch's
