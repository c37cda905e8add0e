import asyncio
import pickle
import time

import pytest

from forkpoint import ConflictError, Limits, UsageError


def mails(fail_at=None, text="'hello'", count=50):
    return f"""
        for (const to of await tools.orders({{count: {count}}})) {{
          if (to === {"null" if fail_at is None else fail_at}) null.name
          await tools.mail({{to, text: {text}}})
        }}
        'sent'"""


async def test_a_repair_sends_only_the_mails_that_are_missing(js, shop):
    failed = await js.run(mails(fail_at=40))
    assert "These effects happened: mail (40)." in str(failed)
    assert "repair()" in str(failed)
    result = await js.repair(mails())
    assert result.value == "sent"
    assert [to for to, _ in shop.mails] == list(range(50))
    assert shop.reads == 1
    assert "happened: mail (10)" in str(result) and "not run again: mail (40)" in str(result)
    assert [call.source for call in result.calls] == ["record"] * 41 + ["tool"] * 10
    assert [call.line for call in result.calls[:2]] == [2, 4]
    assert sum(call.source == "tool" and not call.read_only for call in await js.calls()) == 50


async def test_a_failure_without_effects_gets_no_note(js):
    assert (await js.run("await tools.orders(); null.x")).notes == []


async def test_variables_are_as_before_the_failed_script_also_when_reopened(open_run):
    async with open_run() as js:
        await js.run("let n = 1")
        await js.run("n += 10; await tools.mail({to: n}); null.x")
        await js.repair("n += 10; await tools.mail({to: n}); null.y")
    async with open_run() as js:
        assert (await js.repair("n += 10; await tools.mail({to: n}); n")).value == 11
    async with open_run() as js:
        assert (await js.run("n")).value == 11
        assert sum(call.attempts for call in await js.calls()) == 1


async def test_an_open_interpreter_follows_a_repair_made_elsewhere(open_run):
    async with open_run() as first, open_run() as second:
        await first.run("globalThis.n = (globalThis.n ?? 0) + 1; null.x")
        await second.repair("globalThis.n = (globalThis.n ?? 0) + 1")
        assert (await first.run("n")).value == 1


@pytest.mark.parametrize("between", ["syntax error here", "for (;;) {}", "null.x"])
async def test_the_record_outlasts_further_failures(open_run, shop, between):
    async with open_run(limits=Limits(compute_seconds=0.05)) as js:
        await js.run(mails(fail_at=3, count=5))
        assert (await js.repair(between)).status == "error"
        assert (await js.run(between)).status == "error"
        assert (await js.repair(mails(count=5))).status == "done"
    assert len(shop.mails) == 5


async def test_dates_and_generated_ids_repeat(js, shop):
    code = """
        await Promise.all([30, 5, 15].map(async ms => {
          await tools.wait({ms})
          await new Promise(wake => setTimeout(wake, 3))
          await tools.mail({to: ms, text: crypto.randomUUID() + new Date().toISOString()})
        }))"""
    await js.run(code + "; null.x")
    await asyncio.sleep(0.01)
    result = await js.repair("await tools.orders();" + code + "; await tools.orders(); Date.now()")
    assert (result.status, len(shop.mails)) == ("done", 3)
    assert result.value >= result.calls[-1].asked.timestamp() * 1000 - 1  # the clock has caught up


async def test_the_random_stream_of_a_branch_repeats(js, shop):
    code = "await tools.secret(); await tools.mail({to: 1, text: crypto.randomUUID()})"
    [call] = (await js.run(code + "; null.x")).pending
    async with await js.fork() as branch:
        await branch.resume(approve=[call.id])
        assert (await branch.repair(code)).status == "done"
    assert len(shop.mails) == 1


async def test_equal_calls_are_counted_and_field_order_is_free(js, shop):
    await js.run("await tools.mail({to: 1, text: 'a'}); await tools.mail({to: 1, text: 'a'}); null.x")
    await js.repair("for (const _ of [1, 2, 3]) await tools.mail({text: 'a', to: 1})")
    assert len(shop.mails) == 3


async def test_a_near_miss_stops_and_shows_both_calls(js, shop):
    await js.run(mails(fail_at=3, count=5))
    result = await js.repair(mails(text="'Hello'", count=5))
    assert result.error.type == "ChangedCallError"
    assert all(part in result.error.message for part in ('"hello"', '"Hello"', "allow_changed=True"))
    assert len(shop.mails) == 3
    await js.repair(mails(text="'Hello'", count=5), allow_changed=True)
    assert len(shop.mails) == 8


async def test_a_new_call_waits_only_until_the_records_are_claimed(js, shop):
    await js.run("await Promise.all([1, 2].map(to => tools.mail({to}))); null.x")
    assert (await js.repair("await Promise.all([3, 2, 1].map(to => tools.mail({to})))")).status == "done"
    assert [to for to, _ in shop.mails] == [1, 2, 3]


async def test_a_failed_call_runs_again_under_its_first_key_or_can_be_skipped(js, shop):
    shop.broken = {1, 3}
    await js.run(mails(count=5))
    shop.broken = {3}
    assert "happened: mail (2)" in str(await js.repair(mails(count=5)))
    assert shop.keys[1] == shop.keys[2] and len(set(shop.keys)) == 4
    await js.repair("for (const to of [0, 1, 2, 4]) await tools.mail({to, text: 'hello'})")
    assert [to for to, _ in shop.mails] == [0, 1, 2, 4]


async def test_a_call_that_timed_out_or_is_once_only_is_uncertain(js, shop):
    await js.run("await tools.slow()")
    [call] = (await js.repair("await tools.slow()")).pending
    assert call.reason == "uncertain"
    await js.resume(results={call.id: None})

    shop.broken = {1}
    [call] = (await js.run("await tools.refund({order: 1})")).pending
    await js.resume(edit={call.id: {"order": 1, "amount_due": 5}})
    shop.broken = set()
    [call] = (await js.repair("await tools.refund({order: 1})")).pending
    assert (call.reason, call.args["amount_due"]) == ("uncertain", 5)
    await js.resume(retry=[call.id])
    assert shop.refunds == [(1, 5)] and shop.keys[-1] == shop.keys[-2]


async def test_decisions_are_records_and_are_told(js, shop):
    code = (
        "const all = await Promise.allSettled([1, 2, 3].map(order => tools.refund({order, amountDue: 50})))"
    )
    one, two, three = (await js.run(code + "; null.x")).pending
    assert one.args == {"order": 1, "amount_due": 50}
    failed = await js.resume(
        edit={one.id: {"order": 1, "amount_due": 5}}, reject=[two.id], results={three.id: 7}, by="finance"
    )
    assert "finance edited a call to refund: amount_due was 50, and is now 5." in str(failed)
    assert "Rejected, and not run: refund (1)." in str(failed)
    result = await js.repair(code + "; all.map(each => each.value?.amount ?? each.value ?? each.reason.name)")
    assert (result.value, shop.refunds) == ([5, "RejectedError", 7], [(1, 5)])
    first, again = failed.calls[0], result.calls[0]
    assert (first.args["amount_due"], first.original_args["amountDue"], first.decided_by) == (
        5,
        50,
        "finance",
    )
    assert (again.args, again.earlier) == (first.args, first.id)
    assert pickle.loads(pickle.dumps(result)).calls == result.calls


async def test_sending_the_script_again_shows_what_it_repeats(js):
    code = "await tools.refund({order: 1}); await tools.refund({order: 2}); null.x"
    [first] = (await js.run(code)).pending
    [second] = (await js.resume(approve=[first.id])).pending
    await js.resume(reject=[second.id])
    [again] = (await js.run(code)).pending
    assert (first.repeats, again.repeats) == (None, first.id)
    assert (await js.resume(reject=[again.id])).status == "error"


async def test_a_repair_survives_a_crash(open_run, shop):
    async with open_run() as js:
        await js.run(mails(fail_at=2, count=6))
        await shop.crash(4, js.repair(mails(count=6), id="fix"))
    async with open_run() as js:
        for _ in range(2):
            assert len((await js.repair(mails(count=6), id="fix")).calls) == 7
    assert [to for to, _ in shop.mails] == list(range(6))


async def test_nothing_to_repair_changes_nothing(js):
    for _ in range(2):
        before = await js.history()
        with pytest.raises(ConflictError, match="nothing to repair"):
            await js.repair("1")
        assert await js.history() == before
        await js.run("1")
    with pytest.raises(UsageError, match="by names who"):
        await js.resume(by="")


async def test_the_record_outlasts_many_repairs_and_then_an_ordinary_failure(js, shop):
    code = "await tools.mail({to: 1})"
    await js.run(code + "; null.x")
    for _ in range(9):
        await js.repair(code + "; null.x")
    await js.run("null.x")
    assert (await js.repair(code)).status == "done"
    assert len(shop.mails) == 1


async def test_a_repair_with_no_call_to_match_sees_the_present_time(js):
    await js.run("null.x")
    await asyncio.sleep(0.02)
    before = int(time.time() * 1000)
    assert (await js.repair("Date.now()")).value >= before


async def test_a_script_that_paused_under_a_release_without_repairs_can_be_repaired(js, shop):
    code = "await tools.mail({to: 1, text: crypto.randomUUID()}); await tools.refund({order: 1})"
    [call] = (await js.run(code + "; null.x")).pending
    ledger = await (await js._open()).ledger()
    ledger.latest, ledger.script_uid, ledger.starts = None, "", ()  # as that release's snapshots are read
    await js.resume(approve=[call.id])
    assert (await js.repair(code)).status == "done"
    assert (len(shop.mails), len(shop.refunds)) == (1, 1)
