import asyncio
import contextlib
import json
import random
import sqlite3
import subprocess
import sys
import zlib

import pytest

from forkpoint import BusyError, Interpreter, Limits, NotFoundError, ReplayError, StoreError, UsageError
from forkpoint.driver.run import Run
from forkpoint.languages.wasm.machine import WasmMachine
from forkpoint.store import open_store
from forkpoint.store.memory import MemoryJournal

BULK = "const bulk = Array.from({length: 40000}, () => Math.random() + 'x')"


def sql(store, statement, *parameters):
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        return database.execute(statement, parameters).fetchall()


def rewrite_entry(store, position, change):
    """Alters an entry and mends its checksum, as a bug or a forger would."""
    [(key, body)] = sql(store, "SELECT key, body FROM entries WHERE key % 4294967296 = ?", position)
    new = change(body)
    assert new != body
    sql(store, "UPDATE entries SET body = ?, checksum = ? WHERE key = ?", new, zlib.crc32(new, position), key)


async def test_a_snapshot_holds_only_changed_pages(open_run, store, eager_snapshots):
    async with open_run() as js:
        await js.run(BULK.replace("40000", "200000"))
        await js.run("bulk[5] = 'changed'")
    first, second = (size for (size,) in sql(store, "SELECT length(blob) FROM snapshots ORDER BY key"))
    assert second < first / 25
    async with open_run() as js:
        assert (await js.run("[bulk.length, bulk[5]]")).value == [200000, "changed"]


async def test_opening_replays_a_bounded_tail(open_run, monkeypatch):
    async with open_run() as js:
        for _ in range(120):
            await js.run("for (let i = 0; i < 3e4; i++); globalThis.n = (globalThis.n ?? 0) + 1")
    fed, feed = [], WasmMachine.feed
    monkeypatch.setattr(WasmMachine, "feed", lambda *args, **options: fed.append(1) or feed(*args, **options))
    async with open_run() as js:
        assert (await js.run("n")).value == 120
    assert len(fed) < 30


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM snapshots",
        "DELETE FROM snapshots WHERE base IS NULL",
        "UPDATE snapshots SET blob = zeroblob(length(blob)) WHERE base IS NULL",
        "UPDATE snapshots SET blob = substr(blob, 1, length(blob) - 9) WHERE base IS NOT NULL",
        "UPDATE snapshots SET blob = 'text', base = 'x'",
        "UPDATE snapshots SET base = NULL",
        "UPDATE snapshots SET blob = (SELECT blob FROM snapshots ORDER BY key LIMIT 1)",
    ],
)
async def test_a_damaged_snapshot_only_costs_time(damage, open_run, store, desk, eager_snapshots):
    async with open_run() as js:
        await js.run("const list = Array(9000).fill(await tools.stamp())")
        await js.run("list.push(await tools.stamp())")
    sql(store, damage)
    for _ in range(2):
        async with open_run() as js:
            assert (await js.run("list.slice(-2)")).value == [1, 2]
    assert desk.counts == {"stamp": 2}


async def test_a_limit_after_a_pause_goes_back_past_the_snapshot(open_run, eager_snapshots):
    async with open_run() as js:
        await js.run("let v = 1")
        [call] = (await js.run("v = 2; await tools.gated(); (function f() { f() })()")).pending
    async with open_run() as js:
        assert (await js.resume(approve=[call.id])).error.type == "RangeError"
    async with open_run() as js:
        assert (await js.run("v")).value == 1


async def test_replay_does_not_depend_on_todays_limits(open_run, store):
    code = """let a = []; try { for (;;) a.push(new Uint8Array(1e6)) } catch {}
        const held = a.length; a = null;
        for (let i = 0; i < 1e6; i++);
        const made = (await Promise.allSettled([1, 2, 3].map(() => tools.echo()))).map(r => r.status[0]);
        [held, made]"""
    async with open_run(limits=Limits(memory_bytes=16 * 2**20, max_calls=2, compute_seconds=0.2)) as js:
        first = (await js.run(code)).value
        assert (await js.run("made.length = 0; for (let i = 0; i < 1e8; i++);")).error.type == "Timeout"
    assert first[1] == ["f", "f", "r"]
    for limits in (Limits(compute_seconds=100), Limits(compute_seconds=0.01, max_calls=0)):
        sql(store, "DELETE FROM snapshots")
        async with open_run(limits=limits) as js:
            assert (await js.run("[held, made]")).value == first


async def test_branches_share_their_prefix_and_deleting_frees_the_rest(open_run, store):
    def stored():
        return sql(store, "SELECT count(*), coalesce(sum(length(body)), 0) FROM entries")[0]

    async with open_run() as js:
        await js.run("const text = await tools.echo({v: 'x'.repeat(1e6)}); 0")
        rows, size = stored()
        async with await js.fork("child") as child:
            await (await child.fork("grandchild")).close()
        assert stored()[0] == rows + 2
        await js.run("await tools.echo({v: 'y'.repeat(1e6)}); 0")
    with contextlib.closing(await open_store(store)) as runs:
        await runs.delete("run")
        await runs.delete("child")
        assert stored()[1] < size + 1000
        assert [(info.name, info.parent, info.status) for info in await runs.runs()] == [
            ("grandchild", None, "done")
        ]
        async with open_run("grandchild") as js:
            assert (await js.run("text.length")).value == 1e6
            await runs.delete("grandchild")
            with pytest.raises(NotFoundError, match="deleted"):
                await js.run("1")
        with pytest.raises(NotFoundError, match="no run named"):
            await runs.delete("run")
    assert sql(store, "SELECT * FROM runs") == sql(store, "SELECT * FROM snapshots") == []
    assert stored() == (0, 0)
    assert store.stat().st_size < 100_000


@pytest.mark.parametrize(
    ("position", "old", "new", "message"),
    [
        (
            3,
            b'{\\"v\\":1}',
            b'{\\"v\\":2}',
            r'position 3\. Recorded: call 1 to echo with \{"v":2\}.*\{"v":1\}',
        ),
        (3, b'"echo"', b'"wait"', r"position 3\. Recorded: call 1 to wait"),
        (4, b'"1"', b'"7"', r"position 5\. Recorded: it ended with 2\. Replayed: it ended with 8"),
    ],
)
async def test_replay_is_checked(position, old, new, message, open_run, store):
    async with open_run() as js:
        await js.run("await tools.echo({v: 1}) + 1")
    rewrite_entry(store, position, lambda body: body.replace(old, new))
    async with open_run() as js:
        for _ in range(2):
            with pytest.raises(ReplayError, match=message):
                await js.run("1")
        assert (await (await js.fork(at=1)).run("1")).value == 1


async def test_stores_that_cannot_be_used_are_named_and_left_alone(open_run, store, tmp_path):
    async def refused(path, message):
        before = path.read_bytes() if path.is_file() else None
        with pytest.raises(StoreError, match=message):
            async with open_run(store=path) as js:
                await js.run("1")
        assert before is None or path.read_bytes() == before

    (tmp_path / "notes.txt").write_text("not a database\n" * 100)
    await refused(tmp_path / "notes.txt", "not a forkpoint store")
    sql(tmp_path / "other.db", "CREATE TABLE theirs (x)")
    await refused(tmp_path / "other.db", "another program's database")
    await refused(tmp_path / "missing" / "runs.db", "folder must exist")
    await refused(tmp_path, "Cannot open")

    async with open_run() as js:
        await js.run("1")
    whole = store.read_bytes()
    for change, message in [
        (lambda: sql(store, "PRAGMA user_version = 2"), "newer release"),
        (lambda: rewrite_entry(store, 1, lambda body: body.replace(b",2,", b",3,")), "newer release"),
        (lambda: rewrite_entry(store, 1, lambda body: body.replace(b"-v", b"-v999")), "Upgrade"),
        (lambda: sql(store, "UPDATE entries SET checksum = 0"), "damaged at position 1"),
        (lambda: sql(store, "DELETE FROM entries WHERE key % 4294967296 = 2"), "damaged at position 2"),
        (lambda: store.write_bytes(whole[: len(whole) // 3]), "damaged"),
    ]:
        store.write_bytes(whole)
        change()
        await refused(store, message)


@pytest.mark.parametrize("name", ["", "a\nb", "x" * 201, 7])
def test_bad_names_are_refused(name):
    with pytest.raises(UsageError, match="printable"):
        Interpreter(name)


async def test_a_full_disk_loses_nothing(open_run, desk):
    code = "await tools.stamp(); (await tools.echo({v: 'x'.repeat(1e6)})).length"
    async with open_run() as js:
        query = js._run.journal.store.database._connection.query
        query("PRAGMA max_page_count = 50")
        with pytest.raises(StoreError, match="disk may be full"):
            await js.run(code, id="big")
        query("PRAGMA max_page_count = 100000")
        assert (await js.run(code, id="big")).value == 1e6
    assert desk.counts == {"stamp": 1, "echo": 1}


async def test_fsync_is_chosen_for_each_interpreter(open_run):
    async with open_run("safe", fsync=True) as safe, open_run("quick") as quick:
        for js, level in [(safe, 2), (quick, 1), (safe, 2)]:
            await js.run("1")
            assert js._run.journal.store.database._connection.query("PRAGMA synchronous") == [(level,)]


OWNER = """
import asyncio, sys
from forkpoint import Interpreter, BusyError
def block():
    print("running", flush=True)
    return sys.stdin.readline().strip()
try:
    asyncio.run(Interpreter("run", store=sys.argv[1], tools=[block]).run("await tools.block()"))
except BusyError as error:
    print(error)
"""


@contextlib.contextmanager
def owner(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER, store], **pipes) as process:
        try:
            assert process.stdout.readline() == "running\n"
            yield process
        finally:
            process.kill()


async def test_a_live_owner_blocks_and_a_dead_one_does_not(open_run, store, desk):
    desk.release.set()
    with owner(store), contextlib.closing(await open_store(store)) as runs:
        assert (await runs.runs())[0].status == "running"
        with pytest.raises(BusyError):
            await open_run().resume()
        with pytest.raises(BusyError):
            await runs.delete("run")
    assert (await (await open_store(store)).runs())[0].status == "interrupted"
    assert (await open_run().resume()).value == "released"


async def test_a_stale_owners_write_is_refused(open_run, store, desk):
    desk.release.set()
    with owner(store) as stale:
        store.with_name("runs.db-lock").unlink()
        async with open_run() as js:
            assert (await js.resume()).value == "released"
            assert "refused" in stale.communicate("stale\n")[0]
            assert (await js.resume()).value == "released"


async def test_an_exported_base_carries_a_script_and_the_heap_before_it(desk):
    async with Interpreter(tools=desk.tools) as js:
        await js.run("let v = 1")
        [call] = (await js.run("v += await tools.stamp(); await tools.gated(); v")).pending
        run = js._run
        for _ in range(2):
            run = Run(MemoryJournal(await run.export()), run.world, run.setup)
        js._run = run
        async with await js.fork() as undone:
            await undone.cancel()
            assert (await undone.run("v")).value == 1
        assert (await js.resume(approve=[call.id])).value == 2


def mutate(dice, data):
    if isinstance(data, list) and data and dice.random() < 0.85:
        at = dice.randrange(len(data))
        return [*data[:at], *([mutate(dice, data[at])] if dice.random() < 0.9 else []), *data[at + 1 :]]
    if isinstance(data, str) and data and dice.random() < 0.6:
        at = dice.randrange(len(data))
        return data[:at] + dice.choice(["", "\ud800", '"', "]", "\n", "\0"]) + data[at + 1 :]
    return dice.choice([None, -1, 0, 2, 2**70, 1e308, True, "", "end", [], [[]], {}, [1], '{"$fp":"x"}'])


async def test_a_fuzzed_journal_opens_or_is_refused(open_run, store, tmp_path):
    limits = Limits(compute_seconds=0.01)
    async with open_run(limits=limits) as js:
        await js.run("const a = await tools.echo({v: [1n << 70n]}); await new Promise(r => setTimeout(r, 1))")
        await js.run("await tools.echo(); for (;;) {}")
        await js.run(
            "await tools.echo({v: 1}); await Promise.all([tools.gated(), branch([1]), tools.gated()])"
        )
        await js.resume(approve=["4"], results={"5": 1})
        count = len(await js.history())
    whole, dice, refused = store.read_bytes(), random.Random(1), 0
    for _ in range(400):
        store.write_bytes(whole)
        rewrite_entry(
            store, dice.randint(1, count), lambda b: json.dumps(mutate(dice, json.loads(b))).encode()
        )
        try:
            async with asyncio.timeout(20), open_run(limits=limits) as js:
                await js.history()
                str(await js.resume())
        except (StoreError, NotFoundError):
            refused += 1
    assert 100 < refused < 400
