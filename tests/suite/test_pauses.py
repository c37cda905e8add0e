"""A call that needs approval waits for it, and then runs once, as it was shown."""

import pytest

from tests.suite.languages import Script
from tests.suite.replies import Refused
from tests.suite.scenarios import scenario


@scenario()
async def test_calls_are_decided_one_at_a_time(host):
    script = Script(
        js="""const all = await Promise.allSettled([5, 6, 7].map(n => tools.gated({n})));
        all.map(each => each.value ?? each.reason.name)""",
        py="""
        done = await asyncio.gather(*map(tools.gated, [5, 6, 7]), return_exceptions=True)
        [type(each).__name__ if isinstance(each, Exception) else each for each in done]
        """,
    )
    paused = await host.run(script)
    five, six, seven = map(paused.id_of, [5, 6, 7])
    assert {call.id for call in (await host.resume(approve=[seven])).pending} == {five, six}
    assert (await host.resume(reject=[five])).call.id == six
    assert (await host.resume(approve=[six])).done == ["RejectedError", 60, 70]
    assert [each.n for each in host.effects("gated")] == [7, 6]


@scenario()
async def test_no_catch_swallows_a_pause(host):
    paused = await host.run(
        Script(
            js='try { await tools.gated() } catch { "no" } finally { tools.stamp() }',
            py="""
        try:
            await tools.gated()
        except BaseException:
            "no"
        finally:
            await tools.stamp()
        """,
        )
    )
    assert paused.call.reason == "approval"
    assert host.effects() == []


@scenario()
async def test_a_call_that_was_not_awaited_pauses_too(host):
    paused = await host.run(
        Script(
            js='tools.gated({n: 1}).then(console.log); "early"',
            py="""
        asyncio.create_task(tools.gated(n=1)).add_done_callback(lambda task: print(task.result()))
        "early"
        """,
        )
    )
    reply = await host.resume(approve=[paused.call.id])
    assert (reply.done, reply.stdout) == ("early", "10")


@scenario()
async def test_a_call_can_be_edited_or_answered(host):
    paused = await host.run(
        Script(
            js="await Promise.all([1, 2].map(n => tools.gated({n})))",
            py="await asyncio.gather(*map(tools.gated, [1, 2]))",
        )
    )
    reply = await host.resume(edit={paused.id_of(1): {"n": 3}}, results={paused.id_of(2): "by hand"})
    assert reply.done == [30, "by hand"]
    assert host.ran("gated") == [3]


@scenario()
async def test_a_decision_that_does_not_fit_leaves_the_call_waiting(host):
    paused = await host.run(Script(js="await tools.gated({n: 1})", py="await tools.gated(n=1)"))
    with pytest.raises(Refused):
        await host.resume(retry=[paused.call.id])
    assert host.effects() == []
    assert (await host.resume(approve=[paused.call.id])).done == 10


@scenario()
async def test_an_approval_that_is_sent_again_approves_nothing_else(host):
    first = await host.run(
        Script(
            js="await tools.gated({n: 1}); await tools.gated({n: 1})",
            py="await tools.gated(n=1); await tools.gated(n=1)",
        )
    )
    second = await host.resume(approve=[first.call.id])
    assert second.call.id != first.call.id
    await host.may_refuse(host.resume(approve=[first.call.id]))
    assert await host.pending() == second.pending
    assert host.ran("gated") == [1]


@scenario()
async def test_giving_up_a_paused_script_undoes_it_and_voids_its_calls(host):
    await host.run(Script(js="let v = 1", py="v = 1"))
    given_up = await host.run(
        Script(js="v = 2; await tools.gated({n: 1})", py="v = 2; await tools.gated(n=1)")
    )
    await host.cancel()
    later = await host.run(Script(js="await tools.gated({n: v})", py="await tools.gated(n=v)"))
    assert later.call.args == {"n": 1}
    assert later.call.id != given_up.call.id
    assert host.effects() == []


@scenario()
async def test_a_script_can_offer_branches(host):
    # Beside an approval, since an MCP server runs all the branches of a script that waits for nothing else.
    paused = await host.run(
        Script(
            js='await Promise.all([branch(["bus", "train"]), tools.gated({n: 1})])',
            py='await asyncio.gather(branch(["bus", "train"]), tools.gated(n=1))',
        )
    )
    [offer] = [call for call in paused.pending if call.reason == "branch"]
    assert offer.args == {"values": ["bus", "train"]}
    assert (await host.resume(results={offer.id: "train"}, approve=[paused.id_of(1)])).done == ["train", 10]


@scenario("kill")
async def test_a_time_zone_is_there_in_mid_script_and_in_its_replay(host):
    script = Script(
        js="""const local = (timeZone) => new Date(17e11).toLocaleString("sv-SE", {timeZone});
        const before = local("America/New_York");
        await tools.gated({n: 1});
        [before, local("Asia/Kolkata")]""",
        py="""
        from datetime import datetime
        from zoneinfo import ZoneInfo
        local = lambda zone: f"{datetime.fromtimestamp(17e8, ZoneInfo(zone)):%Y-%m-%d %H:%M:%S}"
        before = local("America/New_York")
        await tools.gated(n=1)
        [before, local("Asia/Kolkata")]
        """,
    )
    paused = await host.run(script)
    await host.restart()
    reply = await host.resume(approve=[paused.call.id])
    assert reply.done == ["2023-11-14 17:13:20", "2023-11-15 03:43:20"]
