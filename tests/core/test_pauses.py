import asyncio

import pytest

from forkpoint import BusyError, ConflictError, Interpreter, NotFoundError, UsageError, tool


async def test_a_pause_survives_a_restart(open_run, desk):
    async with open_run() as js:
        await js.run("globalThis.laps = 0")
        paused = await js.run("laps++; console.log('a'); await tools.stamp(); await tools.gated(); laps")
    assert (paused.status, paused.stdout) == ("paused", "a\n")
    [call] = paused.pending
    assert (call.tool, call.args, call.reason) == ("gated", {}, "approval")
    async with open_run() as js:
        assert await js.resume() == paused
        result = await js.resume(approve=[call.id])
    assert (result.value, result.stdout) == (1, "a\n")
    assert desk.counts == {"stamp": 1, "gated": 1}


async def test_edit_answer_and_reject_with_a_reason(open_run, desk):
    async with open_run() as js:
        code = "Promise.all([1, 2, 3].map(n => tools.gated({n}).catch(e => `${e.name}: ${e.message}`)))"
        a, b, c = (call.id for call in (await js.run(code)).pending)
        result = await js.resume(edit={a: {"n": 10}}, results={b: {"by": "hand"}}, reject={c: "too much"})
    assert result.value == [10, {"by": "hand"}, "RejectedError: The call to gated was rejected: too much"]
    assert desk.seen == [10]


async def test_a_bad_decision_records_none_of_them(open_run, desk):
    async with open_run() as js:
        a, b = (call.id for call in (await js.run("Promise.all([tools.gated(), tools.gated()])")).pending)
        before = await js.history()
        for error, message, decisions in [
            (NotFoundError, "no call with the id '99'", {"approve": [a, "99"]}),
            (UsageError, "more than one decision", {"approve": [a], "reject": [a]}),
            (UsageError, "n: Input should be", {"approve": [a], "edit": {b: {"n": "x"}}}),
            (UsageError, "result.x cannot be passed", {"approve": [a], "results": {b: {"x": object()}}}),
            (UsageError, "takes a list", {"approve": a}),
            (ConflictError, "has not run yet", {"retry": [a]}),
        ]:
            with pytest.raises(error, match=message):
                await js.resume(**decisions)
        assert await js.history() == before
        await js.resume(approve=[a])
        with pytest.raises(ConflictError, match="already been decided"):
            await js.resume(approve=[a])
    assert desk.counts == {"gated": 1}


async def test_script_ids(open_run, desk):
    async with open_run() as js:
        first = await js.run("await tools.stamp()", id="a")
        paused = await js.run("await tools.gated()", id="b")
    async with open_run() as js:
        assert await js.run("await tools.stamp()", id="a") == first
        assert await js.run("await tools.gated()", id="b") == paused
        for id in ("a", "b"):
            with pytest.raises(ConflictError, match="other code"):
                await js.run("1", id=id)
        with pytest.raises(ConflictError, match="paused"):
            await js.run("1")
    assert desk.counts == {"stamp": 1}


async def test_cancel_undoes_a_paused_script(open_run, desk):
    async with open_run() as js:
        await js.run("let v = 1")
        [call] = (await js.run("v = 2; await tools.gated()")).pending
        assert (await js.cancel()).error.type == "Cancelled"
        with pytest.raises(ConflictError, match="nothing to cancel"):
            await js.cancel()
    async with open_run() as js:
        assert (await js.run("v")).value == 1
        assert (await js.run("tools.gated()")).pending[0].id != call.id
    assert not desk.counts


async def test_an_interrupted_call_is_retried_under_its_key(open_run, desk):
    async with open_run() as js:
        running = asyncio.create_task(js.run("[await tools.stamp(), await tools.block()]"))
        await desk.blocked.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        with pytest.raises(ConflictError, match="unfinished"):
            await js.run("1")
        desk.release.set()
        assert (await js.resume()).value == [1, "released"]
    assert desk.counts == {"stamp": 1, "block": 2}
    assert desk.keys[0] != desk.keys[1] == desk.keys[2]


async def test_an_interrupted_once_call_is_uncertain_and_cannot_be_approved(open_run, desk):
    async with open_run(tools=[tool(once=True)(desk.block)]) as js:
        running = asyncio.create_task(js.run("await tools.block()"))
        await desk.blocked.wait()
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        [call] = (await js.resume()).pending
        assert call.reason == "uncertain"
        with pytest.raises(ConflictError, match="may have taken effect"):
            await js.resume(approve=[call.id])
        desk.release.set()
        assert (await js.resume(retry=[call.id])).value == "released"
    assert desk.keys[0] == desk.keys[1]


async def test_a_tool_that_has_gone_leaves_the_run_whole(open_run, desk):
    async with open_run() as js:
        [call] = (await js.run("[await tools.gated(), await tools.stamp()]")).pending
    async with open_run(tools=[desk.stamp]) as js:
        with pytest.raises(NotFoundError, match="'gated'"):
            await js.resume(approve=[call.id])
    async with open_run(tools=[desk.gated]) as js:
        with pytest.raises(NotFoundError, match="'stamp'"):
            await js.resume(approve=[call.id])
    async with open_run() as js:
        assert (await js.resume()).value == [0, 1]
    assert desk.counts == {"gated": 1, "stamp": 1}


async def test_one_writer_at_a_time_and_others_catch_up(open_run, desk):
    async with open_run() as first, open_run() as second:
        await second.run("let v = 1")
        running = asyncio.create_task(first.run("v++; await tools.block()"))
        await desk.blocked.wait()
        with pytest.raises(BusyError, match="Another writer"):
            await second.run("v")
        assert (await second.history())[-1].kind == "calls"
        desk.release.set()
        await running
        assert (await second.run("v")).value == 2


async def test_scripts_given_to_one_interpreter_at_once_run_in_order(open_run):
    async with open_run() as js:
        results = await asyncio.gather(js.run("globalThis.v = await tools.wait({ms: 20})"), js.run("v + 1"))
    assert [result.value for result in results] == [20, 21]


async def test_a_tool_cannot_deadlock_its_own_interpreter():
    async def again() -> None:
        await js.run("1")

    async with Interpreter(tools=[again]) as js:
        assert "Use another" in (await js.run("await tools.again()")).error.message


async def test_a_deadline_that_passed_during_a_pause_wins_its_race(open_run):
    async with open_run() as js:
        code = "Promise.race([tools.gated(), new Promise(done => setTimeout(done, 500, 'late'))])"
        [call] = (await js.run(code)).pending
    await asyncio.sleep(0.55)
    async with open_run() as js:
        assert (await js.resume(results={call.id: "in time"})).value == "late"


async def test_a_script_keeps_its_approvals_under_a_host_that_forgot_them(open_run, desk):
    async with open_run(tools=[desk.gated, tool(approval=True)(desk.block)]) as js:
        [first] = (await js.run("await tools.gated(); await tools.block()")).pending
    async with open_run() as js:
        [second] = (await js.resume(approve=[first.id])).pending
        running = asyncio.create_task(js.resume(approve=[second.id]))
        await desk.blocked.wait()
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        assert [call.reason for call in (await js.resume()).pending] == ["uncertain"]
    assert desk.counts["block"] == 1
