import pytest

from forkpoint import ConflictError, Interpreter, UsageError, tool

OFFERS = """
    const first = await tools.mail({to: 0, text: crypto.randomUUID()})
    const text = await branch(['ten', 'twenty', 'thirty'])
    const [to] = await tools.orders()
    globalThis.sent = await tools.mail({to, text})
    await tools.refund({order: Math.floor(Math.random() * 1e9), amountDue: Date.now()});
    [first, sent]"""


async def test_best_of_three_makes_one_offer(js, shop):
    await js.run(OFFERS)
    branches = [branch.interpreter for branch in await js.run_branches(effects="stage")]
    plans = [await branch.plan() for branch in branches]
    assert [plan.calls[0].args["text"] for plan in plans] == ["ten", "twenty", "thirty"]
    assert (len(shop.mails), shop.refunds) == (1, [])
    assert "NOT run" in str(plans[0].result)

    result = await branches[1].commit(approve=plans[1], by="sales")
    assert result.value == ["mail-1", "mail-2"]
    assert (shop.mails[1:], len(shop.refunds), shop.reads) == ([(0, "twenty")], 1, 3)
    assert (await branches[1].run("sent")).value == "mail-2"
    for branch, why in zip(branches, ("only one may", "already", "only one may"), strict=True):
        with pytest.raises(ConflictError, match=why):
            await branch.commit()
    [offer] = (await js.resume()).pending
    with pytest.raises(ConflictError, match="has committed this script"):
        await js.resume(results={offer.id: "ten"})
    assert len(await js.run_branches(effects="stage")) == 3
    assert len(shop.mails) == 2


async def test_a_commit_runs_every_script_with_real_results_and_usual_approvals(js, shop):
    await js.run("let log = []")
    branch = await js.fork(effects="stage")
    await branch.run("log.push((await tools.refund({order: 1})).id)")
    await branch.run("await tools.mail({to: 7}); null.x")
    await branch.repair("await tools.mail({to: 7}); await tools.mail({to: 1, text: log[0]}); log")
    plan = await branch.plan()
    assert [call.tool for call in plan.calls] == ["refund", "mail", "mail"] and plan.incomplete
    [call] = (await branch.commit()).pending
    with pytest.raises(ConflictError, match="paused"):
        await branch.run("1")
    assert (await branch.resume(approve=[call.id])).value == ["r1"]
    assert shop.mails == [(7, "hello"), (1, "r1")]


@pytest.mark.parametrize(
    "change", ["toString()", "toUpperCase()", "slice(0, 8)", "slice(3)", "replaceAll('-', ' ')"]
)
async def test_a_marker_that_was_copied_into_a_call_waits_for_a_person(js, shop, change):
    branch = await js.fork(effects="stage")
    marker = (await branch.run(f"(await tools.mail({{to: 1}})).{change}")).value
    await branch.run(f"await tools.mail({{to: 2, text: {marker!r}}})")
    [call] = (await branch.commit(approve=await branch.plan())).pending
    assert (call.args["to"], len(shop.mails)) == (2, 1)


async def test_a_marker_that_a_script_has_cut_beyond_recognition_is_not_sent(js, shop):
    branch = await js.fork(effects="stage")
    await branch.run("await tools.mail({to: 2, text: (await tools.mail({to: 1})).slice(0, 4)})")
    await branch.commit(approve=await branch.plan())
    assert shop.mails[1] == (2, "mail")


async def test_after_a_failed_call_the_rest_wait(js, shop):
    branch = await js.fork(effects="stage")
    for to in (1, 2, 3):
        await branch.run(f"await tools.mail({{to: {to}}})")
    shop.broken = {2}
    for _ in range(2):
        result = await branch.commit()
        assert "order 2 is broken" in str(result) and "1 later script(s) wait" in str(result)
    assert len(shop.keys) == 2
    with pytest.raises(ConflictError, match="commit is unfinished"):
        await branch.run("1")
    shop.broken = set()
    await branch.repair("await tools.mail({to: 2})")
    assert [to for to, _ in shop.mails] == [1, 2, 3]


async def test_the_rest_of_a_commit_can_be_given_up(js, shop):
    branch = await js.fork(effects="stage")
    await branch.run("await tools.mail({to: 1})")
    await branch.run("globalThis.seen = await tools.mail({to: 2})")
    shop.broken = {1}
    await branch.commit()
    await branch.cancel()
    assert ((await branch.run("typeof seen")).value, shop.mails) == ("undefined", [])


async def test_a_commit_survives_a_crash(open_run, shop):
    async with open_run() as js, await js.fork("a", effects="stage") as branch:
        await (await js.fork("b", effects="stage")).close()
        for to in (1, 2, 3):
            await branch.run(f"globalThis.last = await tools.mail({{to: {to}}})")
    async with open_run("a") as branch:
        await shop.crash(2, branch.commit())
    async with open_run("a") as branch, open_run("b") as sibling:
        with pytest.raises(ConflictError, match="'a' of this fork"):
            await sibling.commit()
        assert (await branch.commit()).value == "mail-3"
    async with open_run("a") as branch:
        assert (await branch.run("last")).value == "mail-3"
    assert len(shop.mails) == len(set(shop.keys)) == 3


async def test_a_branch_of_a_staged_branch_is_staged_and_claims_the_same_fork(js, shop):
    branch = await js.fork(effects="stage")
    await branch.run("await tools.mail({to: 1})")
    leaf = await branch.fork()
    await leaf.run("await tools.mail({to: 2})")
    assert shop.mails == []
    await leaf.commit()
    with pytest.raises(ConflictError, match="only one may"):
        await branch.commit()
    assert len(shop.mails) == 2


async def test_a_branch_cannot_commit_a_call_that_its_parent_has_made_since(js, shop):
    [call] = (await js.run("await tools.refund({order: 1})")).pending
    branch = await js.fork(effects="stage")
    with pytest.raises(ConflictError, match="has not ended"):
        await branch.commit()
    await branch.resume()
    plan = await branch.plan()
    await js.resume(approve=[call.id])
    with pytest.raises(ConflictError, match="parent has gone on"):
        await branch.commit(approve=plan)
    assert len(shop.refunds) == 1


async def test_bad_requests_change_nothing(js, shop):
    with pytest.raises(UsageError, match="effects is"):
        await js.fork(effects="staged")
    with pytest.raises(ConflictError, match="not a staged branch"):
        await js.commit()
    branch = await js.fork(effects="stage")
    plan = await branch.plan()
    await branch.run("await tools.refund({order: 1})")
    with pytest.raises(ConflictError, match="stale"):
        await branch.commit(approve=plan)
    with pytest.raises(ConflictError, match="staged branch has had no effects"):
        await branch.revert()
    assert (await branch.commit(approve=await branch.plan())).status == "done"


async def test_a_read_is_not_asked_about_a_stand_in_in_capitals():
    asked = []

    @tool
    def order() -> str:
        return "o1"

    @tool(read_only=True)
    def look_up(id: str) -> None:
        asked.append(id)

    async with Interpreter(tools=[order, look_up]) as js:
        branch = await js.fork(effects="stage")
        await branch.run("await tools.lookUp({id: (await tools.order()).toUpperCase()})")
        await branch.commit()
    assert asked == ["O1"]
