import pytest

from forkpoint import ConflictError

CODE = "for (const order of [1, 2, 3]) await tools.refund({order}); await tools.mail({to: 1})"


async def run_approved(js, code=CODE, **options):
    return await js.resume(approve=await js.preview(code, **options))


async def test_a_revert_goes_newest_first_once_and_lists_what_stays(js, shop):
    await run_approved(js, "globalThis.n = 1; await tools.refund({order: 0})")
    await run_approved(js)
    result = await js.revert(by="finance")
    assert shop.taken_back == ["r3", "r2", "r1"]
    assert result.value["not_reverted"] == [{"id": "5", "tool": "mail", "why": "its tool has no revert"}]
    assert [(call.earlier, call.decided_by) for call in result.calls] == [(id, "finance") for id in "432"]
    assert (await js.revert()).value["reverted"] == []
    assert (await js.revert(since=0)).value["reverted"] == ["1"]
    assert len(set(shop.keys)) == len(shop.keys)
    assert [call.reverted for call in await js.calls()][:5] == [True] * 4 + [False]
    assert (await js.run("await tools.orders(); n")).value == 1


async def test_a_revert_takes_in_the_script_that_was_repaired(js, shop):
    await run_approved(js, "await tools.refund({order: 1}); null.x")
    await run_approved(js, repair=True)
    await js.revert()
    assert shop.taken_back == ["r3", "r2", "r1"]


async def test_a_reverted_call_is_no_record(js, shop):
    await run_approved(js, CODE + "; null.x")
    await js.revert()
    await run_approved(js, repair=True)
    assert (len(shop.refunds), len(shop.mails), len(set(shop.keys))) == (6, 1, 10)


async def test_a_branch_never_reverts_what_it_inherited(js, shop):
    await run_approved(js, "await tools.refund({order: 1})")
    async with await js.fork() as branch:
        await run_approved(branch, "await tools.refund({order: 2})")
        result = await branch.revert(since=0)
    assert shop.taken_back == ["r2"] and "before this branch" in result.value["not_reverted"][0]["why"]


async def test_a_revert_that_was_cut_off_is_uncertain(open_run, shop):
    async with open_run() as js:
        await run_approved(js, "globalThis.n = 1;" + CODE)
        await shop.crash(2, js.revert())
    async with open_run() as js:
        [call] = (await js.revert()).pending
        assert (call.tool, call.reason) == ("revert(refund)", "uncertain")
        assert (await js.resume(results={call.id: None})).value["reverted"] == ["3", "2", "1"]
    async with open_run() as js:
        assert (await js.run("n")).value == 1
    assert shop.taken_back == ["r3", "r1"]


async def test_a_revert_that_fails_is_shown_and_can_be_tried_again(js, shop):
    with pytest.raises(ConflictError, match="nothing to revert"):
        await js.revert()
    await run_approved(js)
    shop.broken = {2}
    result = await js.revert()
    assert result.error.type == "RevertError" and "order 2 is broken" in str(result)
    shop.broken = set()
    await js.revert()
    assert shop.taken_back == ["r3", "r1", "r2"] and shop.keys[-1] == shop.keys[-3]
