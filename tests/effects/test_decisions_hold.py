"""What a person has left out, rejected or edited stays so, through later plans, repairs and commits."""

import asyncio

import pytest

from forkpoint import NotFoundError, Plan

LEFT_OUT = """
    await tools.refund({order: 1})
    await tools.refund({order: (await tools.orders()).length})
    await tools.mail({to: 7}).catch(() => {})
    await tools.mail({to: 8}).catch(() => {})"""


async def paused_after_a_plan_that_leaves_out_a_mail(js, shop):
    await js.run(LEFT_OUT)
    plan = await js.preview(reject=[(await js.preview()).calls[2].id])
    shop.orders_left += 1
    assert (await js.resume(approve=plan)).status == "paused"


async def test_a_second_plan_keeps_out_what_the_first_left_out(js, shop):
    await paused_after_a_plan_that_leaves_out_a_mail(js, shop)
    plan = await js.preview()
    assert [call.args for call in plan.left_out] == [{"to": 7}]
    await js.resume(approve=plan)
    assert shop.mails == [(8, "hello")]


async def test_amending_a_second_plan_keeps_it_out_too(js, shop):
    await paused_after_a_plan_that_leaves_out_a_mail(js, shop)
    plan = await js.preview(reject=[(await js.preview()).calls[-1].id])
    assert (await js.resume(approve=plan)).status == "done"
    assert shop.mails == []


async def test_a_repair_that_rewords_a_call_which_was_left_out_asks(js, shop):
    code = "await tools.mail({to: 7, text: 'Pay up'})"
    [line] = (await js.preview(code)).calls
    assert (await js.resume(approve=await js.preview(code, reject=[line.id]))).status == "error"
    assert (await js.repair(code)).error.type == "RejectedError"
    [call] = (await js.repair(code.replace("Pay up", "Please pay"))).pending
    assert (call.reason, shop.mails) == ("approval", [])


async def test_a_repair_tells_of_an_edit_again(js, shop):
    code = "await tools.refund({order: 1, amount_due: 50})"
    [call] = (await js.run(code + "; null.x")).pending
    await js.resume(edit={call.id: {"order": 1, "amount_due": 5}}, by="finance")
    await js.repair(code + "; null.y")
    assert "finance edited a call to refund: amount_due was 50, and is now 5." in str(await js.repair(code))
    assert shop.refunds == [(1, 5)]


async def test_a_commit_tells_of_an_edit_that_was_made_while_staged(js, shop):
    [call] = (await js.run("await tools.refund({order: 1, amount_due: 50})")).pending
    async with await js.fork(effects="stage") as branch:
        await branch.resume(edit={call.id: {"order": 1, "amount_due": 5}}, by="finance")
        told = str(await branch.commit(approve=await branch.plan()))
    assert told.count("edited") == 1 and "amount_due was 50, and is now 5." in told
    assert shop.refunds == [(1, 5)]


async def test_a_plan_shows_what_an_overdue_timer_does(js, shop):
    await js.run("""
        const late = new Promise(resolve => setTimeout(resolve, 200, 'late'))
        if (await Promise.race([tools.refund({order: 1}), late]) == 'late')
            await tools.refund({order: 2, amount_due: Date.now()})""")
    await asyncio.sleep(0.21)
    plan = await js.preview()
    await asyncio.sleep(0.005)
    assert (await js.resume(approve=plan)).status == "done"
    assert [call.args["order"] for call in plan.calls] == [order for order, _ in shop.refunds] == [1, 2]


async def test_leaving_out_a_line_whose_arguments_have_changed_is_refused(js, shop):
    await js.run("await tools.refund({order: 1}); await tools.refund({order: (await tools.orders()).length})")
    _, line = (await js.preview()).calls
    shop.orders_left += 1
    with pytest.raises(NotFoundError, match="the same with other arguments"):
        await js.preview(reject=[line.id])


@pytest.mark.parametrize("verb", ["reject", "edit"])
async def test_an_amendment_holds_when_the_preview_does_not_get_to_its_line(js, shop, verb):
    await js.run(
        "await tools.refund({order: 1}); if ((await tools.orders()).length) await tools.mail({to: 7})"
    )
    _, line = (await js.preview()).calls
    shop.orders_left = 0
    plan = await js.preview(**{verb: {line.id: {"to": 8} if verb == "edit" else "no"}})
    shop.orders_left = 1
    result = await js.resume(approve=Plan.load(plan.dump()))
    assert (result.status, shop.mails) == ("error" if verb == "reject" else "paused", [])
