import asyncio
import subprocess
import sys

import pytest

from forkpoint import Interpreter, Limits
from forkpoint.journal import Budget, Outcome, Surface
from forkpoint.languages import registry
from forkpoint.languages.protocol import LimitHit, Settle, Start


async def test_a_limit_lets_running_calls_finish_and_withdraws_the_rest():
    finished = []

    async def slow(n: int) -> int:
        await asyncio.sleep(n / 20)
        finished.append(n)
        return n

    async with Interpreter(tools=[slow], limits=Limits(compute_seconds=0.01, concurrency=2)) as js:
        result = await js.run(
            "console.log('before'); await Promise.race([0, 2, 3, 4].map(n => tools.slow({n}))); for (;;);"
        )
        assert (result.error.type, result.stdout, finished) == ("Timeout", "before\n", [0, 2])
        assert "slow (2)" in str(result)
        assert "2 call(s) had not started" in str(result)
        assert [moment.kind for moment in await js.history()][-3:] == ["stopped", "results", "end"]


async def test_compute_adds_up_over_the_steps_of_one_script_only():
    async def nothing() -> None: ...

    async with Interpreter(tools=[nothing], limits=Limits(compute_seconds=0.02)) as js:
        burn = "for (let i = 0; i < 3e4; i++); await tools.nothing();"
        assert (await js.run(burn * 10)).error.type == "Timeout"
        assert [(await js.run(burn)).status for _ in range(10)] == ["done"] * 10


async def test_an_earlier_scripts_timer_cannot_block_the_interpreter_for_good(tmp_path):
    async def run(code):
        async with Interpreter("run", store=tmp_path / "runs.db", limits=Limits(compute_seconds=0.01)) as js:
            return await js.run(code)

    await run("const kept = 1; setTimeout(() => { for (;;); }, 1)")
    await asyncio.sleep(0.01)
    assert "all timers were cleared" in str(await run("kept"))
    assert (await run("setTimeout(() => { throw new Error('stale') }, 1); kept")).value == 1
    await asyncio.sleep(0.01)
    result = await run("kept")
    assert (result.value, result.notes) == (1, ["A timer set by an earlier script failed: Error: stale"])


async def test_a_sleep_survives_a_restart(tmp_path):
    code = "const t = Date.now(); await new Promise(done => setTimeout(done, 300)); Date.now() - t >= 300"
    async with Interpreter("run", store=tmp_path / "runs.db") as js:
        sleeping = asyncio.create_task(js.run(code))
        while len(await js.history()) < 2:
            await asyncio.sleep(0)
        assert sleeping.cancel()
        await asyncio.gather(sleeping, return_exceptions=True)
    async with Interpreter("run", store=tmp_path / "runs.db") as js:
        assert (await js.resume()).value is True


async def test_output_is_cut_and_the_value_is_not():
    async with Interpreter(limits=Limits(max_output_chars=200)) as js:
        result = await js.run("for (let i = 0; i < 1000; i++) console.log('😀', i); 'x'.repeat(5000)")
    assert len(result.stdout) <= 202
    assert result.stdout.encode()
    assert result.value == "x" * 5000
    assert len(str(result)) < 800
    assert "Output was cut" in str(result)


async def test_a_script_that_is_too_long_is_refused():
    async with Interpreter() as js:
        for _ in range(2):
            assert "1,048,576 characters" in (await js.run("1;" * 2**22, id="long")).error.message
        assert (await js.run(f"'{'x' * 1_000_000}'.length")).value == 1_000_000


@pytest.mark.parametrize(
    "function",
    [
        "n => n ? [n].map(x => down(x - 1))[0] + 1 : 0",
        "n => n ? [n].reduce((sum, x) => sum + down(x - 1), 1) : 0",
        "async n => n ? (await Promise.all([n].map(async x => await down(x - 1))))[0] + 1 : 0",
    ],
)
async def test_recursion_through_callbacks_reaches_2000_and_is_stopped_further_down(function):
    async with Interpreter() as js:
        assert (await js.run(f"const down = {function}; await down(2000)")).value == 2000
        assert (await js.run("await down(1e5)")).error.type == "RangeError"
        assert (await js.run("await down(2000)")).value == 2000


async def test_a_built_in_that_overflows_deep_in_a_recursion_is_stopped_too():
    code = "const down = n => n ? down(n - 1) : JSON.parse('['.repeat(1e6)); try { down(8000) } catch {}"
    async with Interpreter() as js:
        assert "Maximum call stack" in (await js.run(code)).error.message


@pytest.mark.parametrize("excess", ["for (;;);", "(function f() { f() })()", "new Uint8Array(1e9)"])
async def test_output_before_a_limit_is_kept(excess):
    async with Interpreter(limits=Limits(compute_seconds=0.02)) as js:
        await js.run("console.log('earlier')")
        assert (await js.run(f"console.log('é', 1); {excess}")).stdout == "é 1\n"


async def test_a_flood_before_a_limit_is_cut():
    async with Interpreter(limits=Limits(compute_seconds=0.02)) as js:
        result = await js.run("for (;;) console.log('€'.repeat(9000))")
    assert result.stdout == "€" * (16384 // 3) + "…\n"


@pytest.mark.parametrize(
    "code",
    [
        "Array(60).fill().reduce(m => new Map([['a', m], ['b', m]]), 0)",
        "Array(60).fill().reduce(s => new Set([[s], [s]]), 0)",
        "Array(1e7)",
        "new Float64Array(1e6)",
        "'x'.repeat(2e6)",
        "Array(3e4).fill(new Date(0))",
        "Array.from({length: 1e4}, (_, id) => ({id, at: new Date(0)}))",
    ],
)
async def test_a_result_too_costly_to_hand_over_is_its_printed_text(code):
    async with Interpreter(limits=Limits(compute_seconds=0.05, max_output_chars=300)) as js:
        result = await js.run(code)
    assert str(result) == f"<result>{result.value}</result>"


async def test_a_getter_of_the_result_can_make_no_call_and_leaves_no_trace():
    async with Interpreter() as js:
        assert (await js.run("({get a() { tools.late(); return 1 }})")).value == {"a": 1}
        assert str(await js.run("2")) == "<result>2</result>"


def test_a_failure_of_the_bridge_is_not_blamed_on_memory():
    machine = registry.runtime(registry.latest()).machine()
    list(
        machine.feed(
            Start(0, "", "[async () => 1, []]", Budget(10**9, 2**26, 1, 99, False), Surface({}, []), 1)
        )
    )
    with pytest.raises(LimitHit) as caught:
        list(machine.feed(Settle(0, None, [Outcome(id=7, ok=True, value="1")])))
    assert caught.value.failure.type == "InterpreterError"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_limit_on_address_space_is_named():
    code = """
import asyncio, resource, forkpoint
resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
try:
    asyncio.run(forkpoint.Interpreter().run("1"))
except forkpoint.ForkpointError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "limit on address space (`ulimit -v`" in done.stdout, done.stderr
