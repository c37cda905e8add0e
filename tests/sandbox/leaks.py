"""Counting what sandboxes leave behind. `python -m tests.sandbox.leaks 1000` is the long version."""

import asyncio
import contextlib
import os
import sys
import tempfile
from pathlib import Path

import pytest

from forkpoint.sandbox import Sandbox
from forkpoint.sandbox.inside import processes

_earlier = set()


@pytest.fixture(autouse=True)
def ignore_earlier_processes():
    """Other tests' servers last for the session, and start and end processes of their own."""
    _earlier.clear()
    _earlier.update(descendants(os.getpid()))


def descendants(ancestor):
    return set(processes.descendants(ancestor, _earlier))


async def until_no_process_but(before):
    async with asyncio.timeout(30):
        while descendants(os.getpid()) - before:
            await asyncio.sleep(0.01)


def is_running(pid):
    return any(entry.pid == pid for entry in processes.living())


def footprint():
    """This process's descriptors, and the mounts of it and of each process below it."""
    mounts = {}
    for pid in (os.getpid(), *descendants(os.getpid())):
        with contextlib.suppress(OSError):
            mounts[pid] = Path(f"/proc/{pid}/mounts").read_text().count("\n")
    return {"descriptors": len(os.listdir("/proc/self/fd")), "mounts by process": mounts}


async def churn(count):
    """Makes, uses, forks and closes `count` sandboxes."""
    for number in range(count):
        async with Sandbox() as box:
            await box.python(f"x = {number}; f = open('f', 'w')")
            async with await box.fork() as branch:
                assert (await branch.execute("sleep 100 & ls")).output == "f\n"
                assert (await branch.python("x")).value == number
                seen = descendants(os.getpid())
        # An orphan would no longer be a descendant, so each is looked for by its id.
        assert seen
        assert not seen & {entry.pid for entry in processes.living()}


async def main(count):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        before = footprint()
        await churn(count)
        after = footprint()
        print(f"before: {before}\nafter {count} sandboxes and {count} branches: {after}")
        assert (after, os.listdir(scratch)) == (before, [])


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
