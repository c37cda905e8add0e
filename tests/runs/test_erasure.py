"""Erasing and pruning script runs, from Python, the shell and HTTP."""

# ruff: noqa: F811 (fixtures)

import asyncio
import contextlib
import shutil
import sqlite3
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from forkpoint import (
    BusyError,
    ConflictError,
    Interpreter,
    NotFoundError,
    Runs,
    UsageError,
    current_call,
    tool,
)
from forkpoint.runs.scripts import ScriptRuns
from forkpoint.store import open_store
from forkpoint.store.base import PLANS, REPLIES, Record
from forkpoint.store.status import now
from tests.cli.conftest import cli  # noqa: F401
from tests.server.process import Server, error_of
from tests.store import servers, worker
from tests.store.conftest import postgres  # noqa: F401
from tests.store.samples import BY_STATUS, fork, paused, script

SECRET = "Zq7-private"


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    return servers.address_of(request.getfixturevalue("postgres"))


@pytest.fixture
async def store(location):
    with contextlib.closing(await open_store(location)) as store:
        yield store


@tool(approval=True)
def send(text: str) -> str:
    return text


def holding(path, text=SECRET):
    """The store's files that have the text in them."""
    return [
        each.name
        for each in Path(path).parent.glob(f"{Path(path).name}*")
        if text.encode() in each.read_bytes()
    ]


async def names(runs):
    return [run.name for run in await runs.list()]


async def branch_of(run, name):
    return await run.fork(name, (await run.info()).position, [fork()])


async def test_a_label_takes_its_runs_with_their_branches_and_records(store, location):
    for tenant in ("acme", "other"):
        run = await store.create(tenant, labels={"tenant": tenant}, entries=BY_STATUS["paused"])
        await branch_of(await branch_of(run, f"{tenant}.a"), f"{tenant}.a.b")
        for kind in (PLANS, REPLIES, "any other"):
            await store.records(kind).add(
                *(Record(name, {}, b"data", name) for name in (tenant, f"{tenant}.a"))
            )
    await store.delete("acme.a")  # its reply stays for now, and its branch has its entries
    async with Runs(location) as runs:
        erasure = await runs.erase(labels={"tenant": "acme"})
        assert (erasure.erased, erasure.held_by) == (["acme", "acme.a.b"], [])
        assert await names(runs) == ["other", "other.a", "other.a.b"]
        assert (await runs.erase(labels={"tenant": "acme"})).erased == []
    for kind in (PLANS, REPLIES, "any other"):
        assert [each.key for each in await store.records(kind).list()] == ["other", "other.a"]
    assert await store.database.read(lambda query: query("SELECT count(*) FROM runs")) == [(3,)]


async def test_it_names_what_still_holds_the_inherited_data(store, location):
    root = await store.create("root", entries=BY_STATUS["done"])
    middle = await branch_of(root, "middle")
    await branch_of(root, "sibling")
    await branch_of(await branch_of(middle, "leaf"), "twig")
    async with Runs(location) as runs:
        erasure = await runs.erase("leaf")
        assert (erasure.erased, erasure.held_by) == (["leaf", "twig"], ["middle", "root"])
        await runs.delete("root")
        assert (await runs.erase("middle")).held_by == ["sibling"]
        assert (await runs.erase("sibling")).held_by == []


async def test_what_cannot_be_meant_or_is_running_erases_nothing(store, location):
    run = await store.create("run", labels={"a": "b"}, entries=BY_STATUS["interrupted"])
    await branch_of(run, "branch")
    async with Runs(location) as runs:
        for arguments, labels in [
            ((), None),
            ((), {}),
            (("run",), {"a": "b"}),
            ((["run"],), None),
            ((), {"a": 1}),
        ]:
            with pytest.raises(UsageError):
                await runs.erase(*arguments, labels=labels)
        with pytest.raises(NotFoundError, match="no run named 'absent'"):
            await runs.erase("absent")
        async with run.own():
            with pytest.raises(BusyError, match="'run' is running"):
                await runs.erase(labels={"a": "b"})
        assert await names(runs) == ["run", "branch"]


async def test_a_branch_that_is_made_meanwhile_goes_too(store, location, monkeypatch):
    run, delete = await store.create("run", entries=BY_STATUS["done"]), ScriptRuns.delete

    async def after_a_fork(*arguments, **options):
        monkeypatch.undo()
        await branch_of(run, "late")
        await delete(*arguments, **options)

    monkeypatch.setattr(ScriptRuns, "delete", after_a_fork)
    async with Runs(location) as runs:
        assert (await runs.erase("run")).erased == ["run", "late"]


@pytest.mark.parametrize("location", [None])
async def test_a_store_in_memory_has_the_same_rules(store):
    run = await store.create("run", entries=BY_STATUS["done"])
    seen, replies = await run.info(), store.records(REPLIES)
    await branch_of(run, "branch")
    await replies.add(Record("a", {}, b"x", "run"), Record("b", {}, b"x", "gone"), Record("c", {}, b"x"))
    with pytest.raises(ConflictError):
        await store.delete("run", erase=True)
    await run.append(seen.position + 1, script())
    with pytest.raises(ConflictError):
        await store.delete(seen)
    await store.delete("run", "branch", erase=True)
    await store.forget_replies(unattributed=True)
    assert [(each.key, each.blob) for each in await replies.list()] == [("c", None)]


async def test_prune_takes_only_runs_that_ended_long_ago(store, location, monkeypatch):
    for status, entries in BY_STATUS.items():  # their times are in 1970
        await store.create(status, labels={"status": status}, entries=entries)
    woken = await store.create("woken", entries=BY_STATUS["done"])
    async with Interpreter("recent", store=location) as js:
        await js.run("1")
    delete = ScriptRuns.delete

    async def after_a_script_has_paused(*arguments, **options):
        monkeypatch.undo()
        await woken.append(position := len(BY_STATUS["done"]) + 1, script("next"))
        await woken.append(position + 1, paused())
        await delete(*arguments, **options)

    async with Runs(location) as runs:
        assert await runs.prune(older_than=60, labels={"status": "error"}, dry_run=True) == ["error"]
        for age in (None, -1, "30d"):
            with pytest.raises(UsageError, match="older_than"):
                await runs.prune(older_than=age)
        monkeypatch.setattr(ScriptRuns, "delete", after_a_script_has_paused)
        assert sorted(await runs.prune(older_than=timedelta(days=1))) == ["done", "error"]
        assert {*await names(runs)} == {*BY_STATUS, "woken", "recent"} - {"done", "error"}


async def test_prune_keeps_the_parent_that_a_staged_branch_needs(tmp_path, monkeypatch):
    async with Interpreter("parent", store=(path := tmp_path / "runs.db"), tools=[send]) as js:
        await js.run("1")
        ended = now()
        monkeypatch.setattr("forkpoint.runs.kinds.now", lambda: ended)
        await asyncio.sleep(0.005)
        async with await js.fork("staged", effects="stage") as branch, Runs(path) as runs:
            await branch.run("await tools.send({text: 'a'})")
            assert await runs.prune(older_than=0) == []
            assert (await branch.commit()).status == "paused"
            await runs.delete("staged")
        async with Runs(path) as runs:
            monkeypatch.undo()
            assert await runs.prune(older_than=0) == ["parent"]


async def test_a_tools_nested_run_is_kept_while_it_may_be_needed_and_erased_with_its_outer_run(tmp_path):
    async def delegate() -> str:
        async with Interpreter(current_call(), store=path) as nested:
            await nested.run(f"'{SECRET}'")
        return current_call().ask("Go on?")

    async with Interpreter("outer", store=(path := tmp_path / "runs.db"), tools=[delegate]) as js:
        assert (await js.run("await tools.delegate()")).status == "paused"
    async with Runs(path) as runs:
        assert [run.status for run in await runs.list()] == ["paused", "done"]
        assert await runs.prune(older_than=0) == []
        assert len((await runs.erase("outer")).erased) == 2
        assert await runs.list() == [] and holding(path) == []


async def fill(path):
    """Snapshots are compressed, so they are searched for as they are stored. Returns pieces of them."""
    for name, text in [("kept", "public"), (SECRET, SECRET), ("also kept", "public")]:
        async with Interpreter(name, store=path, tools=[send], labels={"who": text}) as js:
            await js.run(
                f"let rows = Array.from({{length: 200000}}, (_, n) => '{text}' + n % 99); rows.length"
            )
            await js.run(f"await tools.send({{text: '{text}'.repeat(900)}})")
            await js.preview()
    with contextlib.closing(sqlite3.connect(path)) as database:
        blobs = [blob for (blob,) in database.execute("SELECT blob FROM snapshots WHERE key >> 32 = 2")]
        others = b"".join(
            blob for (blob,) in database.execute("SELECT blob FROM snapshots WHERE key >> 32 != 2")
        )
    pieces = [blob[at : at + 32] for blob in blobs for at in range(0, len(blob) - 32, len(blob) // 40)]
    return [
        SECRET.encode(),
        *(piece for piece in pieces if piece[:16] not in others and piece[16:] not in others),
    ]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    path = tmp_path_factory.mktemp("filled") / "runs.db"
    traces = asyncio.run(fill(path))
    assert len(traces_in(path, traces)) > 10
    return path, traces


def traces_in(path, traces):
    files = [each.read_bytes() for each in path.parent.glob("runs.db*")]
    return [trace for trace in traces if any(trace in file for file in files)]


_DIES = """
import os, sys
from forkpoint.cli import main
from forkpoint.store.sqlite.connection import Connection
setattr(Connection, sys.argv.pop(1), lambda *_: os.kill(os.getpid(), 9))
main()
"""


@pytest.mark.parametrize(
    ("verb", "killed_at"), [("erase", None), ("rm", None), ("erase", "shrink"), ("rm", "empty_log")]
)
def test_nothing_is_left_in_the_files_while_another_process_writes(verb, killed_at, filled, cli, tmp_path):
    for each in filled[0].parent.iterdir():
        shutil.copy(each, tmp_path)
    path = tmp_path / "runs.db"
    command = [verb, SECRET, "--store", str(path)]
    with worker.started("keep_writing", path) as writer:
        assert writer.stdout.readline() == "writing\n"
        if killed_at:
            assert subprocess.run([sys.executable, "-c", _DIES, killed_at, *command]).returncode == -9
            assert cli(*command).is_refusal("no run named")
        else:
            assert cli(*command).status == 0
        assert traces_in(path, filled[1]) == []
        written = int(writer.communicate("stop\n")[0])
    runs = {run["name"]: run for run in cli("ls", "--json", "--store", str(path)).json}
    assert [*runs] == ["kept", "also kept", "writer"] and runs["writer"]["position"] == written
    assert runs["kept"]["pending"][0]["args"] == {"text": "public" * 900}


async def test_the_commands_print_names_and_refuse_what_is_unclear(cli):
    with contextlib.closing(await open_store("forkpoint.db")) as store:
        await branch_of(await store.create("old", entries=BY_STATUS["done"]), "branch")
        await store.create("theirs", labels={"tenant": "acme"}, entries=BY_STATUS["paused"])

    def commands():
        assert cli("erase").is_refusal("Say what to erase")
        assert "--older-than" in cli("prune").err
        erased = cli("erase", "branch")
        assert (erased.out, erased.err) == (
            "branch\n",
            "What they inherited at a fork is still held by: 'old'.\n",
        )
        assert cli("prune", "--older-than", "30d", "--dry-run").out == "old\n"
        assert cli("prune", "--older-than", "30d", "--json").json == {"pruned": ["old"]}
        assert cli("erase", "--label", "tenant=acme", "--json").json == {"erased": ["theirs"], "held_by": []}

    await asyncio.to_thread(commands)


async def test_the_first_releases_replies_lose_their_text_and_are_not_carried_out_again(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "stored" / "sqlite" / "format-1.sqlite", tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE http_receipts_1 (key TEXT PRIMARY KEY, request, time, mark, status, body)"
        )
        database.execute("INSERT INTO http_receipts_1 VALUES ('k', 'hash', 5, 2, 200, ?)", [SECRET.encode()])
    async with Runs(path) as runs:
        await runs.erase("paused")
        assert holding(path) == []
    with contextlib.closing(await open_store(path)) as store:
        assert (await store.records(REPLIES).get("k")).fields["status"] == 200


def test_over_http_the_stored_replies_go_too_and_others_stay(tmp_path):
    def pause_and_approve(name):
        server.post("/v1/runs", {"name": name}, key=f"make {name}")
        code = f"await tools.refund({{order: 1, note: '{name}'}}); '{name}'"
        [call] = server.post(f"/v1/runs/{name}/scripts", {"code": code}).json()["pending"]
        server.post(f"/v1/runs/{name}/fork", {"name": f"{name}.b"}, key=f"fork {name}")
        return lambda: server.post(f"/v1/runs/{name}/approve", {"calls": [call["id"]]}, key=f"approve {name}")

    with Server(tmp_path) as server:
        theirs, others = pause_and_approve(SECRET), pause_and_approve("other")
        assert [theirs().json()["value"], others().json()["value"]] == [SECRET, "other"]
        for body in ({}, {"labels": {}}, {"name": SECRET}):
            assert error_of(server.post("/v1/erase", body))[0] in (400, 422)
        erased = server.post("/v1/erase", {"names": [SECRET]}, key="erase")
        assert erased.json() == {"erased": [SECRET, f"{SECRET}.b"], "held_by": []}
        assert holding(server.store) == []
        assert error_of(server.post("/v1/erase", {"names": [SECRET]}, key="erase"))[0] == 409
        assert error_of(theirs())[0] == 404 and others().json()["value"] == "other"
        assert server.post("/v1/prune", {"older_than": 3600}).json() == {"pruned": []}
        assert server.post("/v1/prune", {"older_than": 0}).json() == {"pruned": ["other"]}
        assert len(server.calls("refund")) == 2 and "Traceback" not in server.log
