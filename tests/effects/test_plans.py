import asyncio

import pytest

from forkpoint import ConflictError, Interpreter, NotFoundError, Plan, UsageError, tool

REFUNDS = "for (const order of await tools.orders()) await tools.refund({order}); 'done'"


async def test_one_decision_approves_a_loop(js, shop):
    shop.orders_left = 50
    [call] = (await js.run(REFUNDS)).pending
    before = await js.history()
    plan = await js.preview()
    assert [each.args["order"] for each in plan.calls] == list(range(50))
    assert plan.calls[0].id == call.id and all(each.needs_approval for each in plan.calls)
    assert (plan.incomplete, shop.refunds, await js.history()) == (False, [], before)
    result = await js.resume(approve=plan, by="finance")
    assert (result.value, len(shop.refunds)) == ("done", 50)
    assert {each.decided_by for each in result.calls[1:]} == {"finance"}
    with pytest.raises(ConflictError, match="stale"):
        await js.resume(approve=plan)
    assert len(shop.refunds) == 50


async def test_a_new_script_can_be_previewed_and_approved_in_another_process(open_run, shop):
    code = """
        await tools.wait({ms: 3})
        await new Promise(wake => setTimeout(wake, 20))
        await tools.refund({order: Math.floor(Math.random() * 1e9), amountDue: Date.now()})
        await tools.refund({order: 2, amountDue: Date.now()})"""
    async with open_run() as js:
        plan = await js.preview(code)
    await asyncio.sleep(0.01)
    async with open_run() as js:
        assert (await js.resume(approve=Plan.load(plan.dump()))).status == "done"
    assert shop.refunds == [(each.args["order"], each.args["amount_due"]) for each in plan.calls]
    for bad in ("", "[]", plan.dump()[:-9], plan.dump().replace('order\\":2', 'order\\":3')):
        with pytest.raises(UsageError, match="Preview again"):
            Plan.load(bad)


async def test_a_plan_covers_exactly_what_was_shown(js, shop):
    plan = await js.preview(REFUNDS)
    shop.orders_left = 6
    [call] = (await js.resume(approve=plan)).pending
    assert (call.args, len(shop.refunds)) == ({"order": 5}, 5)


async def test_unused_lines_end_with_the_script_and_do_not_pass_to_a_branch(js, shop):
    code = "for (const order of (await tools.orders()).reverse()) await tools.refund({order})"
    plan = await js.preview(code)
    shop.orders_left = 6
    [call] = (await js.resume(approve=plan)).pending
    async with await js.fork() as branch:
        assert (await branch.resume(approve=[call.id])).pending[0].args == {"order": 4}
    await js.cancel()
    assert (await js.run("await tools.refund({order: 1})")).status == "paused"


async def test_lines_can_be_left_out_and_edited(js, shop):
    code = """
        for (const order of await tools.orders())
          await tools.refund({order}).then(() => tools.mail({to: order}), () => {})"""
    await js.run(code)
    first = await js.preview()
    ids = {(each.tool, *each.args.values()): each.id for each in first.calls}
    plan = await js.preview(
        reject={ids["refund", 0]: "fraud", ids["mail", 4]: "opted out"},
        edit={ids["refund", 2]: {"order": 2, "amount_due": 5}},
    )
    assert [each.args for each in plan.left_out] == [{"order": 0}, {"to": 4}]
    assert [each.original_args for each in plan.calls if each.edited] == [{"order": 2}]
    result = await js.resume(approve=plan, by="finance")
    assert shop.refunds == [(1, 50), (2, 5), (3, 50), (4, 50)]
    assert [to for to, _ in shop.mails] == [1, 2, 3]
    assert "opted out" in result.error.message and "finance edited" in str(result)


async def test_leaving_out_a_line_may_end_a_loop_and_the_second_of_equal_calls_can_be_left_out(js, shop):
    code = "for (const _ of [1, 2, 3]) await tools.refund({order: 1})"
    plan = await js.preview(code, reject=[(await js.preview(code)).calls[1].id])
    assert (len(plan.calls), len(plan.left_out), plan.incomplete) == (1, 1, True)
    await js.resume(approve=plan)
    assert len(shop.refunds) == 1


async def test_a_call_that_was_left_out_does_not_run_with_other_arguments(js, shop):
    code = "const {id} = await tools.refund({order: 1}); await tools.mail({to: 1, text: id})"
    first = await js.preview(code)
    assert first.incomplete and first.calls[1].uses_stand_in
    result = await js.resume(approve=await js.preview(code, reject=[first.calls[1].id]))
    assert ([call.args for call in result.pending], shop.mails) == ([{"to": 1, "text": "r1"}], [])


@pytest.mark.parametrize(
    ("code", "incomplete"),
    [
        ("if ((await tools.refund({order: 3})).flagged) await tools.mail({to: 3})", True),
        ("if (!(await tools.refund({order: 3})).flagged) await tools.mail({to: 3})", True),
        ("if ((await tools.refund({order: 3})).amount > 100) await tools.mail({to: 3})", True),
        ("if ((await tools.refund({order: 3})).id === 'r3') await tools.mail({to: 3})", True),
        ("await tools.mail({to: 1}); await branch([1, 2])", True),
        ("await tools.mail({to: 1}); null.x", True),
        ("let sum = 0; for (const order of [1, 2]) sum += (await tools.refund({order})).amount; sum", False),
    ],
)
async def test_a_plan_says_when_it_may_be_incomplete(js, code, incomplete):
    plan = await js.preview(code)
    assert (plan.incomplete, bool(plan.notes)) == (incomplete, incomplete)


async def test_a_read_that_needs_approval_is_planned_and_sleeping_takes_no_time(js, shop):
    code = "await new Promise(wake => setTimeout(wake, 864e5)); await tools.secret()"
    plan = await js.preview(code)
    assert [call.tool for call in plan.calls] == ["secret"]
    await js.preview(code, edit={plan.calls[0].id: {}})
    assert shop.reads == 0


async def test_a_tool_can_give_its_own_stand_in():
    @tool(stand_in=lambda amount: amount * 2)
    def pay(amount: int) -> int:
        raise AssertionError

    async with Interpreter(tools=[pay]) as js:
        assert (await js.preview("await tools.pay({amount: 4})")).result.value == 8


async def test_a_repair_can_be_previewed(js, shop):
    await js.run("await tools.mail({to: 1}); null.x")
    code = "await tools.mail({to: 1}); await tools.refund({order: 1})"
    assert [call.repeats for call in (await js.preview(code)).calls] == ["1", None]
    plan = await js.preview(code, repair=True)
    assert [call.tool for call in plan.calls] == ["refund"]
    assert (await js.resume(approve=plan)).status == "done"
    assert (len(shop.mails), len(shop.refunds)) == (1, 1)


async def test_an_approval_survives_a_crash_and_counts_once(open_run, shop):
    async with open_run() as js:
        await js.run(REFUNDS)
        await shop.crash(2, js.resume(approve=await js.preview()))
    async with open_run() as js:
        [call] = (await js.resume()).pending
        assert call.reason == "uncertain"
        assert (await js.resume(retry=[call.id])).value == "done"
    assert [order for order, _ in shop.refunds] == list(range(5))


async def test_bad_requests_change_nothing(js):
    with pytest.raises(ConflictError, match="nothing to preview"):
        await js.preview()
    await js.run(REFUNDS)
    plan = await js.preview()
    with pytest.raises(NotFoundError, match="no line"):
        await js.preview(reject=["p1"])
    with pytest.raises(UsageError, match="order"):
        await js.preview(edit={plan.calls[1].id: {"order": "x"}})
    with pytest.raises(UsageError, match="another preview"):
        await js.resume(approve=plan, reject=[plan.calls[0].id])
    async with await js.fork() as branch:
        with pytest.raises(ConflictError, match="stale"):
            await branch.resume(approve=plan)
    assert (await js.resume(approve=plan)).value == "done"
