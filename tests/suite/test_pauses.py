"""A call that needs approval waits for it, for as long as it takes, and then runs once."""

from tests.suite.languages import Script
from tests.suite.scenarios import scenario


@scenario("kill")
async def test_a_pause_outlives_its_process(host):
    await host.run(Script(js="globalThis.laps = 0"))
    paused = await host.run(Script(js="laps++; await tools.stamp(); await tools.gated({n: 4}); laps"))
    assert (paused.call.tool, paused.call.args, paused.call.reason) == ("gated", {"n": 4}, "approval")
    await host.restart()
    assert await host.pending() == paused.pending
    assert (await host.resume(approve=[paused.call.id])).done == 1
    assert (host.ran("stamp"), host.ran("gated")) == ([0], [4])


@scenario()
async def test_calls_are_decided_one_at_a_time(host):
    script = Script(
        js="""const all = await Promise.allSettled([5, 6, 7].map(n => tools.gated({n})));
        all.map(each => each.value ?? each.reason.name)"""
    )
    paused = await host.run(script)
    five, six, seven = map(paused.id_of, [5, 6, 7])
    assert {call.id for call in (await host.resume(approve=[seven])).pending} == {five, six}
    assert (await host.resume(reject=[five])).call.id == six
    assert (await host.resume(approve=[six])).done == ["RejectedError", 60, 70]
    assert host.ran("gated") == [6, 7]


@scenario()
async def test_each_branch_decides_for_itself(host):
    paused = await host.run(Script(js='await tools.stamp(); tools.gated().then(() => "sent", () => "held")'))
    first, second = await host.fork(), await host.fork()
    assert (await first.resume(approve=[paused.call.id])).done == "sent"
    assert (await second.resume(reject=[paused.call.id])).done == "held"
    assert await host.pending() == paused.pending
    assert (host.ran("stamp"), host.ran("gated")) == ([0], [0])


@scenario("kill")
async def test_only_the_call_that_was_running_is_retried(host):
    script = Script(js='[await tools.stamp({n: 1}), await tools.stamp({n: 2, until: "go"})]')
    await host.crash(host.run(script), during=("stamp", 2))
    host.release("go")
    assert (await host.resume()).done == [1, 2]
    first, cut_off, retried = host.keys("stamp")
    assert first != cut_off == retried
