"""Branches: what they inherit, and that they share nothing afterwards."""

import asyncio
import contextlib
import uuid

import pytest

from forkpoint.errors import BusyError, UsageError
from forkpoint.sandbox import SandboxError
from tests.sandbox.support import HAS_WALLS, shell, until_exists, value

WAIT_FOR_GO = "open('started', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.005)\n"


@pytest.fixture
async def fork():
    """Forks a sandbox, and closes the branch when the test ends."""
    async with contextlib.AsyncExitStack() as branches:

        async def make(parent, **options):
            return await branches.enter_async_context(await parent.fork(**options))

        yield make


async def test_a_branch_has_the_files_and_variables_and_shares_no_writes(box, fork):
    await value(box, "import json; x = [1]; open('f', 'w').write('base')")
    tmp, shm = (f"{folder}/{uuid.uuid4().hex}" for folder in ("/tmp", "/dev/shm"))
    left, right = await asyncio.gather(fork(box, hint="left\n'é'"), fork(box))
    for sandbox, name in ((box, "parent"), (left, "left"), (right, "right")):
        await value(sandbox, f"x.append('{name}'); open('f', 'a').write(' {name}')")
        await shell(sandbox, f"touch {tmp}-{name} {shm}-{name}")
    for sandbox, name in ((box, "parent"), (left, "left"), (right, "right")):
        assert await value(sandbox, "json.dumps(x)") == f'[1, "{name}"]'
        assert await shell(sandbox, "cat f") == f"base {name}"
        assert await shell(sandbox, f"echo {tmp}-* {shm}-*") == f"{tmp}-{name} {shm}-{name}\n"
    assert await shell(left, "cat $FORKPOINT_HINT_FILE") == "left\n'é'"
    assert [(await each.execute("test -e /run/hint")).exit_code for each in (box, right)] == [1, 1]


async def test_every_kind_of_change_to_files_is_inherited(box, fork):
    await shell(box, "mkdir -p old/sub; touch old/sub/a gone")
    child = await fork(box)
    await shell(
        child,
        """rm -r gone old; mkdir old; echo new > old/b; ln old/b hard; ln -s /nowhere soft; mkfifo pipe
        truncate -s 1100M sparse; touch -d 2001-01-01 dated; chmod 751 dated; mkdir shut; chmod 0 shut""",
    )
    listing = "find . -mindepth 1 -printf '%p %y %m %l %T@\\n' 2>&1 | sort; stat -c '%h %s' hard sparse"
    grandchild = await fork(child)
    assert await shell(grandchild, listing) == await shell(child, listing)
    assert await shell(grandchild, "ls old; ls gone 2>&- || true") == "b\n"


async def test_open_files_keep_their_offsets(box, fork):
    await box.upload("data", "0123456789")
    await value(
        box,
        """
import os, sqlite3, tempfile
os.mkdir('sub'); os.chdir('sub')
raw = os.open('../data', os.O_RDONLY); twin = os.dup(raw); apart = os.open('../data', os.O_RDONLY)
os.read(raw, 2); os.read(apart, 2)
log = open('log', 'w'); log.write('buffered ')
nameless = tempfile.TemporaryFile(buffering=0); nameless.write(b'temp ')
db = sqlite3.connect('db', isolation_level=None)
db.executescript("pragma journal_mode=wal; create table t(v); insert into t values ('base')");
""",
    )
    for sandbox, name in ((await fork(box), "child"), (box, "parent")):
        code = f"""
log.write('{name}'); log.close(); nameless.write(b'{name}'); nameless.seek(0)
db.execute("insert into t values ('{name}')")
[(os.read(raw, 1) + os.read(twin, 1) + os.read(apart, 1)).decode(), open('log').read(),
 nameless.read().decode(), db.execute('select group_concat(v) from t').fetchone()[0]]"""
        assert await value(sandbox, code) == ["232", f"buffered {name}", f"temp {name}", f"base,{name}"]


async def test_shared_memory_becomes_each_branchs_own(box, fork):
    await box.upload("mapped", "file")
    await value(
        box,
        "import mmap; f = open('mapped', 'r+b'); m = mmap.mmap(f.fileno(), 0)\n"
        "a = mmap.mmap(-1, 4); a[:] = b'anon'",
    )
    left, right = await asyncio.gather(fork(box), fork(box))
    await value(left, "m[0] = a[0] = ord('L')")
    await value(box, "m[1] = a[1] = ord('P')")
    look = "m[:].decode() + a[:].decode() + open('mapped').read()"
    assert [await value(each, look) for each in (left, right, box)] == [
        "LileLnonLile",
        "fileanonfile",
        "fPleaPonfPle",
    ]


async def test_branches_draw_different_random_numbers(box, fork):
    await value(box, "import random, numpy; random.seed(1); numpy.random.seed(1)")
    draws = [
        await value(each, "[random.random(), numpy.random.rand()]")
        for each in (await fork(box), await fork(box), box)
    ]
    assert len({number for pair in draws for number in pair}) == 6


async def test_fork_handlers_run_in_a_branch(box, fork):
    code = """
import os, threading
lock, ran = threading.Lock(), set()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
os.register_at_fork(after_in_child=lambda: ran.add(os.stat('/proc/self/ns/pid').st_ino))"""
    await value(box, code)
    look = "[lock.locked(), os.stat('/proc/self/ns/pid').st_ino in ran]"
    assert [await value(each, look) for each in (await fork(box), box)] == [[False, True], [False, False]]


async def test_a_running_loop_continues_in_both(box, fork):
    code = """
import os
print('before'); open('started', 'w').close()
while not os.path.exists('go'): pass
print(word := open('go').read())
tool_call('echo', {'value': word})"""
    running = asyncio.ensure_future(box.python(code))
    await until_exists(box, "started")
    child = await fork(box)
    grandchild = await fork(child)
    for sandbox, word in ((grandchild, "grandchild"), (child, "child"), (box, "parent")):
        await shell(sandbox, f"printf {word} > next; mv next go")
        result = await sandbox.wait()
        assert (result.value, result.stdout) == (word, f"before\n{word}\n")
    assert (await running).value == "parent"


async def test_a_running_event_loop_continues_in_both(box, fork):
    code = """
import asyncio, os
async def main():
    open('started', 'w').close()
    while not os.path.exists('go'): await asyncio.sleep(0.005)
    return await asyncio.to_thread(tool_call, 'double', {'number': 2})
asyncio.run(main())"""
    running = asyncio.ensure_future(box.python(code))
    await until_exists(box, "started")
    child = await fork(box)
    for sandbox in (child, box):
        await sandbox.upload("go", "")
    assert [(await child.wait()).value, (await running).value] == [4, 4]


async def test_an_idle_thread_pool_works_in_a_branch(box, fork):
    await value(box, "from concurrent.futures import *; pool = ThreadPoolExecutor(2)")
    use = "list(pool.map(abs, [-1, -2, -3], timeout=10))"
    await value(box, use)
    child = await fork(box)
    assert [await value(each, use) for each in (child, box)] == [[1, 2, 3]] * 2
    assert await value(await fork(child), use) == [1, 2, 3]


async def test_a_fork_waits_for_a_running_tool_and_does_not_repeat_it(box, desk, fork):
    running = asyncio.ensure_future(box.python("[tool_call('gate'), tool_call('double', {'number': 1})]"))
    await desk.entered.wait()
    with pytest.raises(BusyError, match="gate"):
        await box.fork(timeout=0.05)
    forking = asyncio.ensure_future(fork(box))
    assert not (await asyncio.wait([forking], timeout=0.1))[0]
    desk.opened.set()
    child = await forking
    assert (await child.wait()).value == (await running).value == ["through", 2]
    assert desk.ran == ["gate", 1, 1]


async def test_forks_amid_a_stream_of_calls_lose_and_repeat_none(box, desk, fork):
    code = """
import os
seen = []
open('started', 'w').close()
while not os.path.exists('go'): seen.append(tool_call('serial'))
seen"""
    running = asyncio.ensure_future(box.python(code))
    await until_exists(box, "started")
    histories = []
    for _ in range(15):
        child = await fork(box)
        await child.upload("go", "")
        histories.append((await child.wait()).value)
    await box.upload("go", "")
    parent = (await running).value
    # Each serial number is given out once: to the parent, before a branch left it, or to that branch.
    own = [number for history in histories for number in history if number not in set(parent)]
    assert sorted(parent + own) == list(range(desk.serial))
    for history in histories:
        shared = len(set(history) & set(parent))
        assert history[:shared] == parent[:shared]


async def test_a_call_awaiting_approval_is_each_branchs_own(box, desk, fork):
    [call] = (await box.python("tool_call('refund', {'order': 7})")).pending
    what_if, other = await fork(box), await fork(box)
    assert (await what_if.wait()).pending == [call]
    assert (await what_if.resume(results={call.id: "pretend"})).value == "pretend"
    assert desk.ran == []
    for sandbox in (other, box):
        assert (await sandbox.resume(approve=[call.id])).value == "refunded 7"
    assert len(set(desk.keys)) == 2


async def test_a_snapshot_keeps_a_moment_of_a_running_script(box):
    running = asyncio.ensure_future(box.python(f"import os, time\n{WAIT_FOR_GO}open('/run/hint').read()"))
    await until_exists(box, "started")
    async with await box.snapshot() as snapshot:
        assert snapshot.pause_ms > 0
        await box.upload("go", "")
        assert (await running).error.type == "FileNotFoundError"
        await box.close()
        branches = await asyncio.gather(*(snapshot.spawn(hint=hint) for hint in "abc"))
    for branch, hint in zip(branches, "abc", strict=True):
        async with branch:
            await shell(branch, "test ! -e go && touch go")
            assert (await branch.wait()).value == hint
    with pytest.raises(UsageError, match="closed"):
        await snapshot.spawn()


async def test_branches_outlive_their_ancestors_and_their_crashes(box, fork):
    await value(box, "x = 1")
    child = await fork(box)
    grandchild = await fork(child)
    await box.close()
    assert (await child.python("import os; os.abort()")).status == "error"
    await child.close()
    assert await value(await fork(grandchild), "tool_call('double', {'number': x})") == 2


async def test_the_parent_keeps_its_threads_and_background_processes(box, fork):
    await shell(box, "sleep 100 & until grep -qs '(sleep)' /proc/$!/stat; do :; done")
    await value(box, "import threading; threading.Thread(target=threading.Event().wait).start()")
    child = await fork(box)
    assert [await value(each, "threading.active_count()") for each in (box, child)] == [2, 1]
    assert [
        (await each.execute("grep -qs '(sleep)' /proc/[0-9]*/stat")).exit_code for each in (box, child)
    ] == [
        0,
        1,
    ]


async def test_a_branch_does_not_hold_its_parents_connections(box, fork):
    await value(
        box,
        "import socket; s = socket.create_server(('127.0.0.1', 0))\n"
        "c = socket.create_connection(s.getsockname()); a, _ = s.accept()",
    )
    assert (await (await fork(box)).python("c.sendall(b'child')")).error.type == "BrokenPipeError"
    assert await value(box, "c.sendall(b'parent'); a.recv(99).decode()") == "parent"


async def test_one_sandbox_can_be_forked_again_and_again(box, fork):
    branches = []
    for step in range(40):
        await value(box, f"step = {step}")
        branches.append(await fork(box))
    assert [await value(branch, "step") for branch in branches] == list(range(40))
    if HAS_WALLS:  # Its walls must leave programs room for their own.
        await value(box, "from _forkpoint import linux; linux.enter_domain()")


async def test_the_limit_on_generations_is_an_error_that_loses_nothing(box, fork):
    await value(box, "depth = 0")
    with pytest.raises(SandboxError, match="earlier generation"):
        for _ in range(40):
            box = await fork(box)
            await value(box, "depth += 1")
    assert await value(box, "depth") > 20


async def test_a_script_that_cannot_be_reached_fails_the_fork_and_carries_on(box, fork):
    code = f"""
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
{WAIT_FOR_GO}signal.pthread_sigmask(signal.SIG_SETMASK, [])
x = 5"""
    running = asyncio.ensure_future(box.python(code))
    await until_exists(box, "started")
    with pytest.raises(BusyError, match="Python"):
        await box.fork(timeout=0.1)
    await box.upload("go", "")
    assert (await running).status == "done"
    assert await value(await fork(box), "x") == 5


@pytest.mark.parametrize(
    ("step", "words"), [("linux.drop_capabilities", "capabilities"), ("isolation.enter_root", "own files")]
)
async def test_a_branch_that_is_not_properly_isolated_is_refused(box, step, words):
    await value(box, f"from _forkpoint import isolation, linux; {step} = lambda *_: None")
    with pytest.raises(SandboxError, match=words):
        await box.fork()
    assert await value(box, "1") == 1


async def test_a_fork_whose_signal_is_missed_still_happens(box, fork):
    code = """
import signal, time
number = signal.SIGRTMAX - 3
handler = signal.signal(number, lambda *_: signal.signal(number, handler))
open('started', 'w').close()
time.sleep(20)"""
    running = asyncio.ensure_future(box.python(code))
    await until_exists(box, "started")
    child = await fork(box, timeout=10)
    assert not running.done()
    assert await shell(child, "ls") == "started\n"
    await box.cancel()
    await running
