"""What a state_dir keeps, what that costs, and what happens when saving fails."""

import asyncio
import contextlib
import os
import random
import sqlite3
import subprocess
import sys

import pytest

from forkpoint import ConflictError, StoreError, UsageError
from forkpoint.langchain import SandboxBackend
from forkpoint.sandbox import SandboxLimits
from forkpoint.sandbox.saving import trees
from tests.langchain.scripted import run
from tests.sandbox_agents.office import Office

MEBIBYTE = 2**20
LISTING = """
find . -type d -printf '%p %m\\n' -o -printf '%p %y %m %s %T@ %l\\n' | sort
find . -type f | sort | xargs cat"""
CHANGES = [
    "mkdir -p {0}/{1}",
    "echo $RANDOM > {0}/{1}",
    "echo $RANDOM >> {0}",
    "rm -rf {0}",
    "rm -rf {0}/{1}",
    "mv -T {0} {1}",
    "mv {0} {1}/",
    "rm -rf {0}; mkdir {0}",
    "ln -sfT {1} {0}",
    "ln {0} {1}",
    "chmod 750 {0}",
]
# Dies in the middle of storing a version, when the file already holds a part of it.
KILLED = """
import io, os, pathlib, sys
from forkpoint.sandbox.inside import bundles
from forkpoint.sandbox.saving import objects, versions

store, bundle = versions.Versions(pathlib.Path(sys.argv[1]), 9, 2**30), io.BytesIO()
pieces = [(n * 2**18, os.urandom(2**18)) for n in range(24)]
bundles.write(bundle, bundles.Entry("/workspace/f", "file", 0o644, 0, 24 * 2**18), pieces)
bundle.seek(0)
objects.Objects.collect = lambda *_: os.kill(os.getpid(), 9)
store.save("a", store.head("a").root, bundle, as_new=False)
"""


async def shell(backend, command, thread="a"):
    response = await backend.for_thread(thread).aexecute(command)
    assert response.exit_code == 0, response.output
    return response.output


def size(folder):
    return sum(each.stat().st_size for each in folder.iterdir())


async def test_any_series_of_changes_is_saved_exactly(tmp_path):
    chance = random.Random(1)
    async with SandboxBackend(state_dir=tmp_path) as one, SandboxBackend(state_dir=tmp_path) as two:
        for writer, reader in [(one, two), (two, one)] * 4:
            for _ in range(8):
                changes = [chance.choice(CHANGES).format(*chance.sample("abcd", 2)) for _ in range(3)]
                await shell(writer, "; ".join([*changes, "true"]))
            assert await shell(writer, LISTING) == await shell(reader, LISTING)


async def test_a_write_through_a_memory_mapping_is_saved(tmp_path):
    change = "import mmap; f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[0] + 1"
    async with SandboxBackend(state_dir=tmp_path) as one, SandboxBackend(state_dir=tmp_path) as two:
        await shell(one, "printf a > f; sleep 0.05")
        await shell(one, f'python -c "{change}"')
        assert await shell(two, "cat f") == "b"


async def test_only_what_changed_is_read_and_stored(tmp_path, monkeypatch):
    (seed := tmp_path / "seed").mkdir()
    (seed / "data").write_bytes(os.urandom(4 * MEBIBYTE))
    read, store = [], trees.store
    monkeypatch.setattr(trees, "store", lambda *a: read.append(os.fstat(a[2].fileno()).st_size) or store(*a))
    async with SandboxBackend(state_dir=(state := tmp_path / "state"), seed=seed) as backend:
        await shell(backend, "head -c 1000000 /dev/urandom > made; sleep 0.05")
        await shell(backend, "true", thread="b")
        await backend.fork_files("a", list("cdefg"))
        read.clear()
        for thread in "ac":
            await shell(backend, "cat data made > /dev/null; echo more > small", thread)
        assert max(read) < 1000
        await shell(backend, "echo more >> data")
    assert size(state) < 5.3 * MEBIBYTE


@pytest.mark.parametrize("options", [{"max_versions": 3}, {"limits": SandboxLimits(disk_bytes=MEBIBYTE)}])
async def test_history_stays_within_its_limits(tmp_path, options):
    async with SandboxBackend(state_dir=tmp_path, **options) as backend:
        agent = Office(backend).agent()
        for _ in range(8):
            await run(agent, "head -c 500000 /dev/urandom > f")
    assert 1_400_000 < size(tmp_path) < 1_700_000


async def test_erasing_leaves_no_byte_that_another_thread_does_not_hold(tmp_path):
    secret, shared = os.urandom(50_000), os.urandom(50_000)  # Random bytes are stored uncompressed.
    async with SandboxBackend(state_dir=tmp_path) as backend:
        files = backend.for_thread("customer-7")
        await files.aupload_files([("/workspace/shared", shared)])
        await backend.fork_files("customer-7", ["b"])
        await files.aupload_files([("/workspace/secret", secret)])
        await run(Office(backend).agent(), "rm secret", config={"configurable": {"thread_id": "customer-7"}})
        [stored] = tmp_path.iterdir()
        marks = [b"customer-7", *(secret[at : at + 16] for at in range(0, 49_000, 1000))]
        assert sum(mark in stored.read_bytes() for mark in marks) > 45
        await backend.drop_files("customer-7")
        assert not any(mark in stored.read_bytes() for mark in marks)
        assert (await backend.for_thread("b").adownload_files(["/workspace/shared"]))[0].content == shared
        await backend.drop_files("b")
    with contextlib.closing(sqlite3.connect(stored)) as database:
        assert database.execute("SELECT count(*) FROM objects").fetchone() == (0,)
    assert list(tmp_path.iterdir()) == [stored]


async def test_a_kill_in_the_middle_of_a_save_leaves_the_version_before(tmp_path):
    async with SandboxBackend(state_dir=tmp_path) as backend:
        await shell(backend, "printf before > f")
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path], timeout=120).returncode == -9
    assert size(tmp_path) > MEBIBYTE
    async with SandboxBackend(state_dir=tmp_path) as backend:
        assert await shell(backend, "cat f") == "before"
    assert size(tmp_path) < MEBIBYTE


async def test_of_two_workers_at_once_the_later_is_told_that_it_lost(tmp_path):
    async with SandboxBackend(state_dir=tmp_path) as one, SandboxBackend(state_dir=tmp_path) as two:
        said = bytearray()

        async def meanwhile(*_):
            await shell(two, "touch second")

        command = "touch first; tool_call meanwhile"
        status = await one.for_thread("a").run_interactive(
            command, call_tool=meanwhile, on_output=said.extend
        )
        assert (status, b"changed elsewhere" in said) == (126, True)
        assert await shell(one, "ls") == "second\n"


async def test_files_too_large_to_save_are_reported_and_can_be_put_right(tmp_path):
    async with SandboxBackend(state_dir=tmp_path, limits=SandboxLimits(disk_bytes=MEBIBYTE)) as backend:
        response = await backend.for_thread("a").aexecute(
            "head -c 900000 /dev/zero > a; ln a b; ln a c; echo ran"
        )
        assert (response.exit_code, response.output[:3], "Delete some" in response.output) == (
            126,
            "ran",
            True,
        )
        await shell(backend, "rm b c")
    async with SandboxBackend(state_dir=tmp_path) as backend:
        assert await shell(backend, "ls") == "a\n"


async def test_an_idle_sandbox_makes_room_and_a_busy_one_does_not(tmp_path):
    async with SandboxBackend(state_dir=tmp_path, max_sandboxes=1) as backend:
        for name in "ab":
            await shell(backend, f"touch {name}", name)
        assert [await shell(backend, "ls", name) for name in "ab"] == ["a\n", "b\n"]

        async def meanwhile(*_):
            with pytest.raises(ConflictError, match="all are in use"):
                await shell(backend, "true", "b")

        assert not await backend.for_thread("a").run_interactive(
            "tool_call x", call_tool=meanwhile, on_output=len
        )


async def test_commands_side_by_side_are_all_saved(tmp_path):
    async with SandboxBackend(state_dir=tmp_path) as backend:
        await asyncio.gather(*(shell(backend, f"touch {n}", thread) for n in range(5) for thread in "ab"))
        async with SandboxBackend(state_dir=tmp_path) as other:
            assert [await shell(other, "echo *", thread) for thread in "ab"] == ["0 1 2 3 4\n"] * 2


async def test_a_state_dir_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "workspaces.db").write_text("something else")
    for folder, words in [(tmp_path, "is damaged"), (tmp_path / "workspaces.db", "cannot be used")]:
        async with SandboxBackend(state_dir=folder) as backend:
            with pytest.raises(StoreError, match=words):
                await shell(backend, "true")
    assert (tmp_path / "workspaces.db").read_text() == "something else"
    for option in ({"state_dir": 5}, {"seed": 5}, {"max_versions": 0}):
        with pytest.raises(UsageError, match=next(iter(option))):
            SandboxBackend(**option)
