"""A sandbox is saved to a file and started from it."""

import contextlib
import json
import os
import random
import sqlite3

import pytest

from forkpoint import StoreError, UsageError
from forkpoint.sandbox import Sandbox, SandboxError, SandboxLimits
from forkpoint.sandbox.saving.objects import transaction
from tests.sandbox.support import shell

LISTING = """
find . ~ /data -type d -printf '%p %m\\n' -o -printf '%p %y %m %s %T@ %l\\n' | sort | cat -v
cat /tmp/note kept/a; tail -c 4 sparse; md5sum random"""
SMALL = SandboxLimits(disk_bytes=2**20)


def forge(path, build):
    """A file with true checksums. `build` is given a function that stores a folder, and returns the root."""
    path.touch()
    with transaction(path, "write") as objects:
        root = build(lambda records: objects.put(json.dumps(records).encode(), []))
        objects.database.execute("INSERT INTO versions VALUES (1, '', '', ?, NULL, 0)", [root])
    return path


async def test_every_kind_of_file_comes_back(tmp_path):
    for name in ("kept", "removed"):
        (tmp_path / "seed" / name).mkdir(parents=True)
        (tmp_path / "seed" / name / "a").write_text(name)
    saved = tmp_path / "my box?#%.fp"
    async with Sandbox(seed=tmp_path / "seed") as box:
        await shell(
            box,
            "rm -r removed; mkdir empty /data; echo n > /tmp/note; touch ~/.rc /data/x $'odd\\n\\xff' é;"
            "touch locked; chmod 0 locked; chmod 555 kept; ln -s /nowhere link; mkfifo pipe;"
            "head -c 700000 /dev/urandom > random;"
            "truncate -s 1T sparse; echo end >> sparse",
        )
        before = await shell(box, LISTING)
        async with await box.fork() as branch:
            await branch.save(saved)
    assert saved.stat().st_size < 2**20
    assert sorted(os.listdir(tmp_path)) == [saved.name, "seed"]
    async with Sandbox(seed=saved) as box:
        assert await shell(box, LISTING) == before
        await shell(box, 'python -c \'import os; os.rename("kept", "moved")\'')
        await box.save(saved)
    async with Sandbox(seed=saved) as box:
        assert await shell(box, "cat moved/a") == "kept"


async def test_a_damaged_or_foreign_file_is_refused(box, tmp_path):
    await box.upload("data", random.Random(0).randbytes(200_000))
    await box.save(path := tmp_path / "saved")
    whole = path.read_bytes()
    with contextlib.closing(sqlite3.connect(tmp_path / "other")) as other:
        other.execute("CREATE TABLE versions (root)")
    flipped = whole[:150_000] + bytes([whole[150_000] ^ 1]) + whole[150_001:]
    for content in (b"", b"some text", whole[: len(whole) // 2], flipped, (tmp_path / "other").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(StoreError, match="is damaged, or is not a sandbox"):
            await Sandbox(seed=path).open()
        assert (path.read_bytes(), sorted(os.listdir(tmp_path))) == (content, ["other", "saved"])


@pytest.mark.parametrize("name", ["..", "a/b", "", "nul\0", "\u0100"])
async def test_a_name_that_no_file_can_have_is_refused(tmp_path, name):
    path = forge(tmp_path / "forged", lambda folder: folder({name: ["file", 0o644]}))
    with pytest.raises(StoreError, match="no file can be named"):
        await Sandbox(seed=path).open()


async def test_a_saved_file_cannot_replace_the_system(tmp_path):
    link = ["link", 0o777, 0, 0, str(tmp_path)]
    path = forge(tmp_path / "forged", lambda folder: folder({"usr": link, "proc": link, "mine": link}))
    async with Sandbox(seed=path) as box:
        assert await shell(box, "stat -c %F /usr /proc /mine") == "directory\ndirectory\nsymbolic link\n"
    assert os.listdir(tmp_path) == ["forged"]


async def test_a_small_file_that_stands_for_endless_folders_is_refused(tmp_path):
    def doubling(folder):
        root = folder({})
        for _ in range(14):
            root = folder({name: ["folder", 0o755, 0, 0, root] for name in "ab"})
        return root

    with pytest.raises(UsageError, match="disk limit"):
        await Sandbox(seed=forge(tmp_path / "forged", doubling), limits=SMALL).open()


async def test_a_save_that_fails_leaves_the_earlier_file(tmp_path):
    async with Sandbox(limits=SMALL) as box:
        await box.save(path := tmp_path / "saved")
        earlier = path.read_bytes()
        for wrong in (tmp_path, tmp_path / "missing/saved"):
            with pytest.raises(StoreError, match="cannot be saved as"):
                await box.save(wrong)
        await shell(box, "head -c 900000 /dev/zero > a; ln a b; ln a c")
        with pytest.raises(SandboxError, match="Delete some"):
            await box.save(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (earlier, ["saved"])
