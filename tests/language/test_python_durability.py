"""Pauses, forks, replay and limits, for Python."""

import asyncio
import os
import subprocess
import sys
import time

import pytest

from forkpoint import Interpreter, Limits, UsageError
from forkpoint.journal import Budget, Outcome, Surface
from forkpoint.languages import registry
from forkpoint.languages.protocol import Settle, Start, finish

CHANCE = (
    "import random, time, uuid, os\ndef draw(): return [random.random(), str(uuid.uuid4()), os.urandom(8)]\n"
)


async def test_a_pause_in_a_gather_is_no_exception_and_survives_reopening(shop, tmp_path):
    code = f"""{CHANCE}before = draw(), time.time(), list({{"a", "b", object()}}).index("a")
await echo(before)
try:
    done = await asyncio.gather(refund(1), refund(2), return_exceptions=True)
except BaseException:
    done = "swallowed"
before, done[0], type(done[1]).__name__"""
    async with shop.interpreter("run", store=tmp_path / "runs.db") as py:
        first, second = (await py.run(code)).pending
    async with Interpreter("run", store=tmp_path / "runs.db", tools=shop.tools) as py:
        result = await py.resume(approve=[first.id], reject=[second.id])
    assert result.value == [shop.ran[0], "refunded 1", "RejectedError"]
    assert shop.ran[1:] == ["refund 1"]


async def test_a_run_keeps_its_language(shop, tmp_path):
    await shop.run("1", name="py", store=tmp_path / "runs.db")
    async with Interpreter("js", store=tmp_path / "runs.db") as js:
        await js.run("1")
    for name, actual, other in [("py", "python", "javascript"), ("js", "javascript", "python")]:
        with pytest.raises(UsageError, match=f"This run is in {actual}"):
            async with Interpreter(name, store=tmp_path / "runs.db", language=other) as wrong:
                await wrong.run("1")
    with pytest.raises(UsageError, match="language is 'javascript' or 'python'"):
        Interpreter(language="ruby")


async def test_branches_share_the_past_and_draw_their_own_numbers(shop):
    async with shop.interpreter() as py:
        await py.run(f"{CHANCE}past = draw()\nway = await branch(['a', 'b'])\nway, past, draw()")
        branches = await py.run_branches()
        a, b = (branch.result.value for branch in branches)
        for branch in branches:
            await branch.interpreter.close()
    assert (a[0], b[0], a[1]) == ("a", "b", b[1])
    assert all(ours != theirs for ours, theirs in zip(a[2], b[2], strict=True))


async def test_a_seed_of_the_scripts_own_holds_in_later_scripts(shop):
    assert (await shop.run("import random\nrandom.seed(42)", "random.random()")).value == 0.6394267984578837


@pytest.mark.parametrize("sleep", ["await asyncio.sleep(0.2)", "(lambda: time.sleep(0.2))()"])
async def test_a_sleep_is_a_timer_that_survives_a_restart(shop, tmp_path, sleep):
    code = f"import time\nt = time.time()\n{sleep}\nawait echo(time.time() - t >= 0.2)\n{sleep}\nt"
    async with shop.interpreter("run", store=tmp_path / "runs.db") as py:
        sleeping = asyncio.create_task(py.run(code))
        while len(await py.history()) < 2:
            await asyncio.sleep(0)
        assert sleeping.cancel()
        await asyncio.gather(sleeping, return_exceptions=True)
    async with shop.interpreter("run", store=tmp_path / "runs.db") as py:
        began = (await py.resume()).value
    assert shop.ran == [True]
    assert time.time() >= began + 0.4


def started(code):
    runtime = registry.runtime(registry.latest("python"))
    machine = runtime.machine()
    finish(machine.feed(Start(1000, "seed", code, Budget(10**10, 2**26, 99, 999, True), Surface({}, []), 1)))
    return machine


def test_a_blocking_sleep_keeps_back_only_the_calls_after_it():
    code = (
        "import time\nt = asyncio.create_task(tools.a())\nawait asyncio.sleep(0)\n"
        "time.sleep(60)\nawait tools.b()"
    )
    machine = started(code)
    assert ([(ask.tool, ask.line) for ask in machine.asked], machine.next_timer // 10) == ([("a", 2)], 6100)
    finish(machine.feed(Settle(2000, None, [Outcome(1, True, "1")])))
    assert len(machine.asked) == 1
    finish(machine.feed(Settle(machine.next_timer, None, [])))
    assert (machine.asked[1].tool, machine.asked[1].line) == ("b", 5)


@pytest.mark.parametrize("earlier", [None, b""], ids=["snapshot", "base"])
def test_a_paused_script_is_small_and_goes_on_alike_when_restored_or_forked(earlier):
    machine = started(
        f"{CHANCE}await asyncio.gather(*[tools.a(n=n) for n in range(3)]), draw(), id(object())"
    )
    blob = finish(machine.capture(earlier, {})).blob
    assert len(blob) < 50 * 1024
    restored = machine.runtime.machine()
    finish(restored.restore([blob]))
    restored.registers = machine.registers
    ends = []
    for each in (finish(machine.fork()), restored, machine):
        finish(each.feed(Settle(2000, None, [Outcome(id, True, str(id)) for id in (3, 1, 2)])))
        ends.append((each.reply, each.fuel_used, finish(each.capture(None, {})).hashes))
    assert ends[0] == ends[1] == ends[2]
    assert machine.reply.text.startswith("([1, 2, 3], ")


FORGE = "import sys\nsys.modules['_forkpoint.bridge']._lines = lambda: %r"


@pytest.mark.parametrize(
    ("excess", "type"),
    [
        ("while True:\n  try:\n    while True: pass\n  except BaseException: pass", "Timeout"),
        ("import re\nre.match('(a+)+b', 'a' * 99)", "Timeout"),
        ("bytearray(10**9)", "OutOfMemory"),
        ("hoard = []\nwhile True: hoard.append('x' * 10**4 + str(kept))", "OutOfMemory"),
        (
            "hoard = []\ntry:\n  while True: hoard.append(bytes(10**4))\nexcept MemoryError: pass",
            "OutOfMemory",
        ),
        ("await asyncio.gather(*map(add, range(9)))", "CallLimit"),
        ("import os\nos._exit(1)", "InterpreterError"),
        ("import queue\nqueue.Queue().get()", "InterpreterError"),
        ("import os\nos.abort()", "InterpreterError"),
        ("import threading\nlock = threading.Lock()\nlock.acquire()\nlock.acquire()", "InterpreterError"),
        ("import signal\nsignal.raise_signal(signal.SIGTERM)", "InterpreterError"),
        ("while True: bytes(2**23).count(1)", "Timeout"),
        ("10 ** 10**7", "Timeout"),
        ("while True: await asyncio.sleep(0)", "Timeout"),
        ("class A:\n  def __repr__(self):\n    while True: pass\nA()", "Timeout"),
        (
            "import sqlite3\nsqlite3.connect(':memory:')"
            ".execute('with recursive n(v) as (select 1 union all select v from n) select count(*) from n')",
            "Timeout",
        ),
        ("import zlib\nzlib.decompress(zlib.compress(b''), bufsize=2**30) + b'x' * 2**30", "OutOfMemory"),
        pytest.param(
            FORGE % f'c\t1\t"echo"\t{{"v":{"[" * 300}{"]" * 300}}}\n', "InterpreterError", id="_deep"
        ),
        (FORGE % 'c\t1\t"echo"\t{"v":{"$fp":"decimal","v":"x"}}\n', "InterpreterError"),
        (FORGE % 'c\t1\t"echo"\t{} {}\n', "InterpreterError"),
        (FORGE % "", "InterpreterError"),
        (FORGE % "nonsense\n", "InterpreterError"),
        (FORGE % 'c\t7\t"echo"\t{}\n', "InterpreterError"),
        (FORGE % 'c\t1\t"echo"\t{]\n', "InterpreterError"),
        (FORGE % 'c\t1\t"echo"\t{}\ne\t{"notes":[]}\n', "InterpreterError"),
        (FORGE % 'e\t{"text":1,"notes":[]}\n', "InterpreterError"),
        (FORGE % 't\t"soon"\n', "InterpreterError"),
        (FORGE % "l\t[1,2,3]\n", "InterpreterError"),
    ],
)
async def test_a_limit_costs_one_script(shop, excess, type):
    async with shop.interpreter(limits=Limits(compute_seconds=0.1, memory_bytes=2**24, max_calls=5)) as py:
        await py.run("kept = 1")
        result = await py.run(f"kept = 2\nprint('so far')\n{excess}")
        assert result.error.type == type, str(result)
        assert "_lines" in excess or result.stdout.startswith("so far\n")
        assert ((await py.run("await add(kept)")).value, shop.ran) == (2, [])


@pytest.mark.parametrize("text", ["{]", "1 2", "[" * 900 + "]" * 900, '{"$fp":"uuid","v":1}'], ids=range(4))
async def test_a_forged_value_is_not_stored(shop, text):
    result = await shop.run(f"import _forkpoint.wire as wire\nwire.encode_result = lambda *_: {text!r}\n[7]")
    assert result.value == "[7]"


async def test_an_earlier_scripts_task_cannot_block_the_interpreter_for_good(shop, tmp_path):
    async def run(code):
        return await shop.run(
            code, name="run", store=tmp_path / "runs.db", limits=Limits(compute_seconds=0.05)
        )

    await run("kept = 1\ndef spin():\n  while True: pass\nasyncio.get_running_loop().call_later(0.05, spin)")
    await asyncio.sleep(0.06)  # until the timer is due
    assert "all timers were cleared" in str(await run("kept"))
    assert (await run("kept")).value == 1


async def test_a_script_that_breaks_the_library_does_not_break_the_next(shop):
    code = (
        "import builtins, json, sys\nsys.setrecursionlimit(30)\njson.loads = json.dumps = builtins.len = None"
    )
    assert (await shop.run(code, "await add(1)")).value == 2


async def test_output_is_cut_and_the_value_is_not(shop):
    result = await shop.run(
        "for n in range(999): print('😀', n)\n'x' * 5000", limits=Limits(max_output_chars=200)
    )
    assert (len(result.stdout), result.value, len(str(result)) < 800) == (202, "x" * 5000, True)
    assert "Output was cut" in str(result)


NESTED = "a = b = []\nfor _ in range(10**5): a, b = [a], [b]\n"
DEEP = [
    "def f(): f()\nf()",
    *(
        NESTED + use
        for use in ("repr(a)", "a == b", "import json; json.dumps(a)", "import pickle; pickle.dumps(a)")
    ),
    "it = iter([1])\nfor _ in range(10**5): it = map(int, it)\nnext(it)",
    "import json\njson.loads('[' * 10**6)",
    "import re\nre.compile('(' * 10**4 + ')' * 10**4)",
    "import functools\nf = int\nfor _ in range(10**5): f = staticmethod(f)\nf()",
    "a = ()\nfor _ in range(10**5): a = (a,)\nhash(a)",
    "import itertools\nit = [1]\nfor _ in range(10**5): it = itertools.chain(it)\nnext(it)",
    "import sys\nsys.setrecursionlimit(10**6)\nclass A:\n  def __getattr__(self, name): return self.b\nA().a",
]


@pytest.mark.parametrize("code", DEEP)
async def test_recursion_is_ended_by_the_guests_stack_and_never_by_the_processors(shop, code, monkeypatch):
    import wasmtime

    traps, read = [], wasmtime.Trap.trap_code.fget
    monkeypatch.setattr(
        wasmtime.Trap, "trap_code", property(lambda trap: traps.append(read(trap)) or traps[-1])
    )
    assert (await shop.run(code)).error.type == "RecursionError"
    assert wasmtime.TrapCode.STACK_OVERFLOW not in traps


async def test_ordinary_deep_recursion_works(shop):
    code = (
        "import functools, sys\nsys.setrecursionlimit(10**4)\n"
        "f = functools.cache(lambda n: n and f(n - 1) + 1)\n"
    )
    assert (await shop.run(f"{code}{NESTED}del a, b\nf(2000)")).value == 2000


def test_processes_share_one_boot_and_it_gives_the_same_heap(tmp_path):
    """The machine code is taken from the usual cache, since compiling it again would take 15 seconds."""
    import platformdirs
    import xxhash

    runtime = registry.runtime(registry.latest("python"))
    usual = os.environ.get("FORKPOINT_CACHE_DIR") or platformdirs.user_cache_dir("forkpoint")
    for name in os.listdir(usual):
        if name.startswith("cpython-") and "heap" not in name and name.endswith(".cache"):
            (tmp_path / name).symlink_to(os.path.join(usual, name))
    code = """
import xxhash
from forkpoint.driver.world import warm
from forkpoint.languages import registry
from forkpoint.languages.python.boot import Boot
make = Boot._heap
Boot._heap = lambda self: print("booting") or make(self)
warm("python", print)
print(xxhash.xxh3_64_hexdigest(registry.runtime(registry.latest("python")).boot_hashes))
"""
    environment = os.environ | {"FORKPOINT_CACHE_DIR": str(tmp_path), "TZ": "Asia/Tokyo"}
    command = [sys.executable, "-c", code]
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(2)
    ]
    outputs = [each.communicate()[0].splitlines() for each in processes]
    assert [lines[-1] for lines in outputs] == [xxhash.xxh3_64_hexdigest(runtime.boot_hashes)] * 2
    [booted] = [lines for lines in outputs if "booting" in lines]
    assert booted[0].startswith("Starting Python for the first time")


def test_without_the_extra_the_error_names_it():
    code = """
import asyncio, sys, forkpoint
sys.modules["componentize_py"] = None
asyncio.run(forkpoint.Interpreter(language="python").run("1"))
"""
    assert (
        "forkpoint's `python` extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


async def test_a_repair_draws_the_same_numbers_and_so_repeats_no_effect(shop):
    code = f"{CHANCE}sent = await echo([draw(), round(time.time())])\n"
    async with shop.interpreter() as py:
        assert (await py.run(f"{code}1 / 0")).status == "error"
        assert [(await py.repair(f"{code}sent")).value] == shop.ran


def test_a_short_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--kills", "8", "python"]
    soak = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert soak.returncode == 0, soak.stderr
    assert "'kills': 8" in soak.stdout
