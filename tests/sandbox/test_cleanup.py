"""Nothing outlasts a sandbox."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.sandbox.leaks import churn, descendants, footprint, is_running
from tests.sandbox.support import shell, value

HOST = """
import asyncio, os, time
from forkpoint.sandbox import Sandbox

async def main():
    box = await Sandbox().open()
    await box.python("import subprocess; subprocess.Popen(['setsid', 'sleep', '100'])")
    branch, snapshot = await box.fork(), await box.snapshot()
    await branch.execute("setsid sleep 100 &")
    # A child that holds all the host's descriptors, as multiprocessing makes.
    holder = os.fork() or (time.sleep(100), os._exit(0))
    print(holder, flush=True)
    await asyncio.sleep(100)

asyncio.run(main())
"""


async def test_sandboxes_made_forked_and_closed_leave_nothing():
    before = footprint()
    await churn(4)
    assert footprint() == before


async def test_a_long_lived_sandbox_keeps_nothing_of_its_closed_branches(box):
    await value(box, "x = 1")
    await shell(box, "touch f")
    before = footprint()
    for _ in range(3):
        child = await box.fork()
        await shell(child, "sleep 100 &")
        await value(child, "import subprocess; subprocess.Popen(['sleep', '100'])")
        grandchild = await child.fork()
        await child.close()
        await grandchild.close()
    assert footprint() == before


async def test_a_fork_cancelled_at_any_step_leaves_nothing(box):
    await value(box, "x = 1")
    before = footprint()
    for milliseconds in range(0, 40, 2):
        forking = asyncio.ensure_future(box.fork())
        await asyncio.sleep(milliseconds / 1000)
        if not forking.cancel():
            await forking.result().close()
        await asyncio.wait([forking])
    assert await value(box, "x") == 1
    async with asyncio.timeout(30):
        while footprint() != before:
            await asyncio.sleep(0.02)


async def test_a_closed_parents_programs_end_although_its_branch_lives(box):
    await value(box, "import subprocess; subprocess.Popen(['sleep', '70.04'], start_new_session=True)")
    [sleeper] = [
        pid for pid in descendants(os.getpid()) if b"70.04" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]
    async with await box.fork() as branch:
        await box.close()
        assert not is_running(sleeper)
        assert await value(branch, "1") == 1


@pytest.mark.timeout(60)
def test_killing_the_host_ends_everything(tmp_path):
    variables = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", HOST], stdout=subprocess.PIPE, env=variables) as host:
        holder = int(host.stdout.readline())
        started = descendants(host.pid) - {holder}
        host.kill()
    try:
        assert len(started) >= 9
        while any(is_running(pid) for pid in started):
            time.sleep(0.02)
    finally:
        os.kill(holder, 9)
    assert os.listdir(tmp_path) == []
