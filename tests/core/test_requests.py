"""Decisions and cancels for a script that is advancing, and what else must not keep anyone waiting."""

import asyncio

import pytest

from forkpoint import ConflictError, Interpreter
from forkpoint.driver import wakings
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.replica import Replica

BOTH = "await Promise.all([tools.block(), tools.gated({n: 7})])"


@pytest.mark.parametrize("same", [True, False])
async def test_a_call_can_be_decided_while_another_runs_and_only_once(open_run, desk, same):
    async with open_run() as js, open_run() as other:
        running = asyncio.create_task(js.run(BOTH))
        await desk.blocked.wait()
        run = (js if same else other)._run
        twice = [run.decide(Decisions(approve=["2"], by=by)) for by in ("first", "second")]
        outcomes = await asyncio.gather(*twice, return_exceptions=True)
        assert sorted(isinstance(each, ConflictError) for each in outcomes) == [False, True]
        while not desk.seen:
            await asyncio.sleep(0.005)
        desk.release.set()
        assert (await running).value == ["released", 7]
    assert desk.seen == [7]


async def test_a_running_script_can_be_stopped_from_elsewhere(open_run, desk):
    async with open_run() as js, open_run() as other:
        running = asyncio.create_task(js.run("for (;;) await tools.wait({ms: 1})"))
        while not desk.counts:
            await asyncio.sleep(0.005)
        stopped = await other._run.stop()
        assert stopped.error.type == (await running).error.type == "Cancelled"
        assert sum(call.state == "done" for call in stopped.calls) == desk.counts["wait"]


@pytest.mark.parametrize("delay", [1, 20])
async def test_a_timer_that_would_wake_a_script_for_ever_is_refused_early(monkeypatch, delay):
    monkeypatch.setattr(wakings, "MAX_TICKS", 5000)
    monkeypatch.setattr(wakings, "_PATIENCE_MS", 30)
    async with Interpreter() as js:
        sleep = f"await new Promise(wake => setTimeout(wake, {delay}))"
        assert (await js.run(f"for (let n = 0; n < {100 // delay}; n++) {sleep}")).status == "done"
        assert (await js.run(f"for (;;) {sleep}")).error.type == "Timeout"
        assert len(await js.history()) < 500


async def test_reopening_for_each_approval_costs_no_more_as_the_script_goes_on(open_run, monkeypatch):
    observed, observe = [], Replica._observe
    monkeypatch.setattr(Replica, "_observe", lambda *args: observed.append(1) or observe(*args))
    async with open_run() as js:
        result = await js.run("for (let n = 0; n < 120; n++) await tools.gated({n})")
    costs = []
    while result.pending:
        observed.clear()
        async with open_run() as js:
            result = await js.resume(approve=[result.pending[0].id])
        costs.append(len(observed))
    assert max(costs[60:]) <= 1.2 * max(costs[:40])
