"""What a sandbox cannot see or use up. Every file, process and server here is the test's own."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from forkpoint.errors import UsageError
from forkpoint.sandbox import Sandbox, SandboxLimits, SandboxUnavailableError
from forkpoint.sandbox.inside.processes import fields_of
from tests.sandbox.leaks import descendants
from tests.sandbox.support import HAS_WALLS, shell, until_exists, value

MEBIBYTE = 2**20
COMMAND_LINES = "cat /proc/[0-9]*/cmdline 2>/dev/null; true"
needs_walls = pytest.mark.skipif(not HAS_WALLS, reason="This kernel's Landlock cannot scope signals.")


@pytest.fixture(params=["command", "script", "branch's script"])
def run(request):
    """Runs a shell command from each kind of process that a sandbox has, and gives what it printed."""

    async def in_command(box, command):
        return (await box.execute(command)).output

    async def in_script(box, command):
        return (await box.python(f"import subprocess; subprocess.run(['bash', '-c', {command!r}])")).stdout

    async def in_branch(box, command):
        await value(box, "1")
        async with await box.fork() as branch:
            return await in_script(branch, command)

    return {"command": in_command, "script": in_script, "branch's script": in_branch}[request.param]


@pytest.fixture
async def port():
    """A server on the host's loopback."""

    def greet(_, writer):
        writer.write(b"hello from the host")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


async def test_the_host_is_out_of_sight(run, tmp_path, monkeypatch, port):
    secret = uuid.uuid4().hex
    (tmp_path / "file").write_text(secret)
    monkeypatch.setenv("HOST_SECRET", secret)
    with subprocess.Popen([sys.executable, "-c", "input()", secret], stdin=subprocess.PIPE) as process:
        async with Sandbox(env={"GIVEN": "on purpose"}) as box:
            seen = await run(
                box,
                f"cat {tmp_path}/file /proc/{{$$,$PPID,{process.pid}}}/{{environ,cmdline}}; "
                f"cat </dev/tcp/127.0.0.1/{port}",
            )
        process.communicate(b"\n")
    assert "GIVEN=on purpose" in seen
    assert secret not in seen
    assert "hello from" not in seen


async def test_there_are_no_privileges_and_the_system_is_read_only(box, run):
    assert (
        await run(box, "id -u; grep -E 'CapPrm|NoNewPrivs' /proc/self/status")
        == "1000\nCapPrm:\t0000000000000000\nNoNewPrivs:\t1\n"
    )
    mounts = [line.split() for line in (await run(box, "cat /proc/self/mounts")).splitlines()]
    assert {fields[1] for fields in mounts if fields[3].startswith("rw")} == {"/", "/proc", "/dev/pts"}
    assert await run(box, "ls /proc/self/fd") == "0\n1\n2\n3\n"


async def test_root_is_not_root_in_a_sandbox(box):
    # The sandbox's user would own the kernel's files if it were the host's root.
    assert await shell(box, "stat -c %u /proc/version") == "65534\n"


async def test_the_network_is_there_when_asked_for(run, port, desk):
    async with Sandbox(network=True, tools=desk.tools) as box:
        command = f"""cat </dev/tcp/127.0.0.1/{port}; tool_call double '{{"number": 2}}'"""
        assert await run(box, command) == "hello from the host4\n"


async def test_a_call_without_the_token_is_refused(desk):
    async with Sandbox(network=True, tools=desk.tools) as box:
        port, _ = (await shell(box, "echo $FORKPOINT_TOOLS")).split(":")
        reader, writer = await asyncio.open_connection("127.0.0.1", int(port))
        writer.write(b"0" * 32 + b'\0\0tool\0double\0{"number": 1}\0')
        assert (await reader.read()).startswith(b"error")
        writer.close()
    assert desk.ran == []


async def test_relatives_do_not_see_each_other(box):
    await value(box, "import os, subprocess; x = 1")
    async with await box.fork() as left, await box.fork() as right:
        assert await value(box, "[int(n) for n in os.listdir('/proc') if n.isdigit()] == [os.getpid()]")
        await shell(left, "sleep 70.01 &")
        await value(left, "sleeper = subprocess.Popen(['sleep', '70.02'])")
        for other in (box, right):
            assert "70.0" not in await shell(other, COMMAND_LINES)
        assert "70.0" not in (await right.python(f"os.system({COMMAND_LINES!r})")).stdout
        assert await value(left, "[x, sleeper.poll()]") == [1, None]
        assert "70.01" in await shell(left, COMMAND_LINES)


async def process_ids(argument):
    """Of the `sleep` that this test started with that argument: its id in each namespace, outermost first."""
    while True:
        for pid in descendants(os.getpid()):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes() == f"sleep\0{argument}\0".encode():
                    return fields_of(f"/proc/{pid}/status")["NSpid"].split()
        await asyncio.sleep(0.01)


async def test_relatives_cannot_signal_each_other(box):
    async def in_command(sandbox, command):
        return (await sandbox.execute(command)).exit_code

    async def in_script(sandbox, command):
        return await value(sandbox, f"subprocess.call(['bash', '-c', {command!r}])")

    await value(box, "import subprocess")
    async with await box.fork() as left, await box.fork() as right:
        places = [(each, run) for each in (box, left, right) for run in (in_command, in_script)]
        ids = {}
        for number, (sandbox, run) in enumerate(places):
            # Uses up ids first, so that no two of the sleepers have the same one.
            await run(sandbox, f"for _ in {{0..{30 * number + 30}}}; do (:); done; sleep 71.{number} &")
            ids[sandbox, run] = await process_ids(f"71.{number}")
        reached = set()
        for (sandbox, run), target in itertools.product(places, places):
            # Its id at the sender's depth. With no isolation at all, that is its id on the host.
            pid = ids[target][: len(ids[sandbox, run])][-1]
            if await run(sandbox, f"kill -0 {pid}") == 0:
                reached.add(((sandbox, run), target))
    allowed = set() if HAS_WALLS else {((box, in_script), (branch, in_script)) for branch in (left, right)}
    assert reached - allowed == {(place, place) for place in places}


async def reach_of(branch, argument):
    """Starts a program in a first-generation branch, and gives a script that tries to reach it from above."""
    await value(branch, f"open('own', 'w').close(); subprocess.Popen(['sleep', '{argument}'])")
    pid = (await process_ids(argument))[-2]
    signalled = f"subprocess.call(['bash', '-c', 'kill -0 {pid}']) == 0"
    return f"['{pid}' in os.listdir('/proc'), os.path.exists('/proc/{pid}/cwd/own'), {signalled}]"


@needs_walls
async def test_python_cannot_reach_its_branches_however_many_are_made_in_a_row(box):
    await value(box, "import os, subprocess")
    async with contextlib.AsyncExitStack() as stack:
        branches = [await stack.enter_async_context(await box.fork()) for _ in range(14)]
        assert await value(box, await reach_of(branches[-1], "72.1")) == [False] * 3


@needs_walls
async def test_a_script_that_was_running_at_the_fork_cannot_reach_the_branch(box):
    code = """
import os, subprocess, time
open('started', 'w').close()
while not os.path.exists('next'): time.sleep(0.005)
eval(open('next').read())"""
    running = asyncio.ensure_future(box.python(code))
    await until_exists(box, "started")
    async with await box.fork() as branch:
        await branch.cancel()
        await box.upload("written", await reach_of(branch, "72.2"))
        await shell(box, "mv written next")
        assert (await running).value == [False] * 3


@needs_walls
async def test_the_wall_waits_until_it_parts_python_from_no_program_of_its_own(box):
    await value(box, "import os, subprocess; own = subprocess.Popen(['sleep', '72.3'])")
    async with await box.fork() as branch:
        reach = await reach_of(branch, "72.4")
        assert await value(box, "own.kill(); own.wait()") == -9
        assert await value(box, reach) == [False] * 3


async def test_python_can_still_end_what_its_older_threads_start(box):
    await value(box, "import subprocess, concurrent.futures as f; pool = f.ThreadPoolExecutor(1)")
    await value(box, "pool.submit(int).result()")
    async with await box.fork():
        code = "own = pool.submit(subprocess.Popen, ['sleep', '72.5']).result(); own.kill(); own.wait()"
        assert await value(box, code) == -9


async def test_a_command_that_runs_too_long_is_ended_with_all_that_it_started(box):
    result = await box.execute("echo begun; sleep 70.03 & timeout 99 sleep 70.03", timeout=0.5)
    assert (result.exit_code, result.timed_out) == (124, True)
    assert result.output.startswith("begun\n")
    assert "70.03" not in await shell(box, COMMAND_LINES)


async def test_a_script_that_runs_too_long_is_interrupted_or_else_killed(box):
    await value(box, "import signal, time; x = 1; end = time.time() + 30")
    code = "for _ in range(2):\n try:\n  while time.time() < end: pass\n except Exception: pass"
    result = await box.python(code, timeout=0.1)
    assert result.error.type == "TimeoutError"
    assert await value(box, "x") == 1
    result = await box.python(
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); time.sleep(30)", timeout=0.5
    )
    assert result.error.type == "TimeoutError"
    assert "variables" in result.error.message
    assert (await box.python("x")).error.type == "NameError"


async def test_long_output_keeps_its_start_and_its_end():
    async with Sandbox(limits=SandboxLimits(max_output_bytes=1000)) as box:
        result = await box.execute("echo start; yes | head -c 20000000; echo end")
        printed = (await box.python("print('start', 'y' * 20_000_000, 'end')")).stdout
    assert result.truncated
    for text in (result.output, printed):
        assert (text[:5], text[-4:], len(text) < 1100, "omitted" in text) == ("start", "end\n", True, True)


async def test_memory_is_limited(run):
    async with Sandbox(limits=SandboxLimits(memory_bytes=64 * MEBIBYTE)) as box:
        assert "MemoryError" in await run(box, "python -c 'bytearray(100_000_000)'")
        assert (await box.python("bytearray(100_000_000)")).error.type == "MemoryError"


async def test_processes_are_limited(run):
    code = """
import os, resource, time
try: resource.setrlimit(resource.RLIMIT_NPROC, (resource.getrlimit(resource.RLIMIT_NPROC)[1],) * 2)
except ValueError: pass
for count in range(40):
    try: os.fork() or (time.sleep(20), os._exit(0))
    except OSError: break
print(count)"""
    async with Sandbox(limits=SandboxLimits(processes=16)) as box:
        assert 8 < int(await run(box, f"python -c '{code}'")) < 16


async def test_many_branches_do_not_use_up_a_parents_processes():
    async with Sandbox(limits=SandboxLimits(processes=8)) as box:
        await value(box, "import os")
        branches = await asyncio.gather(*(box.fork() for _ in range(10)))
        statuses = [await value(each, "os.system('true')") for each in (box, *branches)]
        await asyncio.gather(*(branch.close() for branch in branches))
    assert statuses == [0] * 11


async def test_disk_is_limited(run):
    async with Sandbox(limits=SandboxLimits(disk_bytes=2 * MEBIBYTE)) as box:
        for folder in ("/workspace", "/dev/shm"):
            command = f"big=$(mktemp -p {folder}); head -c 3000000 /dev/zero > $big; rm $big"
            assert "No space" in await run(box, command)
        with pytest.raises(OSError, match="No space"):
            await box.upload("big", bytes(3 * MEBIBYTE))


async def test_files_past_the_disk_limit_are_refused_on_the_way_in_and_out(tmp_path):
    limits = SandboxLimits(disk_bytes=MEBIBYTE)
    (tmp_path / "big").write_bytes(bytes(2 * MEBIBYTE))
    with pytest.raises(UsageError, match="disk limit"):
        await Sandbox(seed=tmp_path, limits=limits).open()
    async with Sandbox(limits=limits) as box:
        await shell(box, "truncate -s 20M sparse")
        with pytest.raises(OSError, match="too large"):
            await box.download("sparse")


async def test_another_system_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SandboxUnavailableError, match="needs Linux"):
        await Sandbox().open()


async def test_a_kernel_that_forbids_namespaces_is_refused_with_what_to_enable(box):
    # Commands may make no namespaces, so a sandbox is such a system.
    code = "import asyncio, forkpoint.sandbox as s; asyncio.run(s.Sandbox().open())"
    result = await box.execute(f"{os.path.basename(sys.executable)} -c '{code}'")
    assert "SandboxUnavailableError" in result.output
    assert "user.max_user_namespaces" in result.output
