"""Commits among repairs, cancels and forks at earlier positions."""

import pytest

from forkpoint import ConflictError

BROKEN = "await tools.mail({to: 1}); null.x; await tools.mail({to: 2})"
MENDED = BROKEN.replace("null.x;", "")


async def test_a_commit_counts_the_effects_of_all_its_scripts(js):
    async with await js.fork(effects="stage") as branch:
        for to in range(3):
            await branch.run(f"await tools.mail({{to: {to}}})")
        assert (await branch.commit()).notes == ["These effects happened: mail (3)."]
        assert "mail (1)" in str(await branch.run(BROKEN))


async def test_giving_up_a_commit_says_so(js, shop):
    async with await js.fork(effects="stage") as branch:
        for to in range(3):
            await branch.run(f"await tools.mail({{to: {to}}})")
        shop.broken = {1}
        assert "These effects happened: mail (1). These ran and failed: mail (1)." in str(
            await branch.commit()
        )
        assert "given up: 1 script(s) did not run" in str(await branch.cancel())


async def test_a_parent_cannot_repair_a_script_that_a_branch_has_committed(js, shop):
    code = "await tools.mail({to: 1}); await tools.mail({to: await branch([2, 3])})"
    await js.run(code)
    winner, loser = [branch.interpreter for branch in await js.run_branches(effects="stage")]
    async with winner, loser:
        assert "branch()" not in str(await winner.commit())
    told = str(await js.cancel())
    assert "has committed this script" in told and "repair" not in told
    with pytest.raises(ConflictError, match="has committed the rest"):
        await js.repair(code.replace("await branch([2, 3])", "2"))
    assert len(shop.mails) == 2


@pytest.mark.parametrize("first", ["parent", "branch"])
async def test_a_failed_script_is_repaired_by_the_parent_or_a_staged_branch_but_not_both(js, shop, first):
    await js.run(BROKEN)
    async with await js.fork(effects="stage") as branch:
        await branch.repair(MENDED)
        steps = [lambda: js.repair(MENDED), branch.commit][:: 1 if first == "parent" else -1]
        await steps[0]()
        with pytest.raises(ConflictError):
            await steps[1]()
    assert [to for to, _ in shop.mails] == [1, 2]


async def test_a_commit_keeps_a_failed_script_whose_variables_a_later_repair_uses(js, shop):
    async with await js.fork(effects="stage") as branch:
        await branch.run("globalThis.to = 5; await tools.mail({to: 0}); null.x")
        await branch.run("await tools.mail({to}); null.x")
        await branch.repair("await tools.mail({to})")
        assert [call.args["to"] for call in (await branch.plan()).calls] == [0, 5]
        assert (await branch.commit()).status == "done"
    assert [to for to, _ in shop.mails] == [0, 5]


async def test_a_branch_can_be_staged_from_before_its_parent_was_forked(js, shop):
    await js.run("1")
    at = (await js.history())[-1].position
    async with await js.fork() as parent, await parent.fork(at=at, effects="stage") as branch:
        await branch.run(MENDED)
        assert (await branch.commit()).status == "done"
    assert len(shop.mails) == 2
