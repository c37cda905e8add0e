"""A call that may have happened is never reported as certain, and never repeated without asking."""

import asyncio

from forkpoint import Interpreter, Runs, tool


async def refund_two(js):
    code = "await tools.refund({order: 1}); await tools.refund({order: 2})"
    await js.resume(approve=await js.preview(code))


async def cut_off_refund(js, shop, code):
    [call] = (await js.run(code)).pending
    await shop.crash(1, js.resume(approve=[call.id]))
    [call] = (await js.resume()).pending
    return call


async def test_a_timeout_is_not_told_as_a_failure(js):
    assert "may or may not have happened: slow (1)." in str(await js.run("await tools.slow()"))


async def test_rejecting_an_uncertain_call_does_not_say_that_it_never_ran(js, shop):
    call = await cut_off_refund(js, shop, "await tools.refund({order: 1}).catch(() => {})")
    result = await js.resume(reject=[call.id])
    assert result.notes == ["Cut off and then rejected, but may have happened: refund (1)."]


async def test_a_call_whose_result_was_given_in_a_repair_can_be_reverted(js, shop):
    code = "await tools.refund({order: 1})"
    await cut_off_refund(js, shop, code)
    await js.cancel()
    [call] = (await js.repair(code)).pending
    await js.resume(results={call.id: {"id": "found", "amount": 50, "flagged": False}})
    assert (await js.revert()).value["not_reverted"] == []
    assert shop.taken_back == ["found"]


async def test_a_revert_that_was_cut_off_and_cancelled_asks_before_it_runs_again(js, shop):
    await refund_two(js)
    await shop.crash(2, js.revert())
    assert "may or may not have happened: revert(refund) (1)." in str(await js.cancel())
    for _ in range(2):
        [call] = (await js.revert()).pending
        assert (call.reason, shop.taken_back) == ("uncertain", [])
        await js.cancel()
    [call] = (await js.revert()).pending
    assert (await js.resume(retry=[call.id])).status == "done"
    assert shop.taken_back == ["r2", "r1"]


async def test_a_revert_that_is_running_can_be_cancelled(tmp_path):
    begun, taken_back = asyncio.Event(), []

    async def take_back(args, result):
        begun.set()
        while not any(moment.kind == "stopped" for moment in await js.history()):
            await asyncio.sleep(0.01)
        taken_back.append(args["n"])

    @tool(revert=take_back)
    async def book(n: int) -> None: ...

    async with Interpreter("run", store=tmp_path / "runs.db", tools=[book]) as js:
        await js.run("console.log('booking'); for (const n of [1, 2]) await tools.book({n})")
        reverting = asyncio.ensure_future(js.revert())
        await begun.wait()
        async with Runs(tmp_path / "runs.db") as runs:
            result = await asyncio.wait_for(runs.cancel("run"), 10)
        assert (result.error.type, result.stdout, taken_back) == ("Cancelled", "", [2])
        assert (await reverting).status == "error"
        await js.revert()
        assert taken_back == [2, 1]
