"""A fork repeats nothing, and from then on its branches are strangers."""

from tests.suite.languages import Script
from tests.suite.scenarios import scenario


@scenario("fork")
async def test_each_branch_decides_for_itself(host):
    paused = await host.run(
        Script(
            js='await tools.stamp(); tools.gated().then(() => "sent", () => "held")',
            py="""
        await tools.stamp()
        try:
            await tools.gated()
        except RejectedError:
            "held"
        else:
            "sent"
        """,
        )
    )
    first, second = await host.fork(), await host.fork()
    assert (await first.resume(approve=[paused.call.id])).done == "sent"
    assert (await second.resume(reject=[paused.call.id])).done == "held"
    assert await host.pending() == paused.pending
    assert (host.ran("stamp"), host.ran("gated")) == ([0], [0])


@scenario("fork")
async def test_branches_that_run_at_once_have_their_own_variables_keys_and_random_numbers(host):
    script = Script(
        js="""const list = [Math.random()];
        list.push(await tools.gated(), Math.random());
        await tools.stamp({n: list[1], until: "go"});
        list""",
        py="""
        from random import random
        kept = [random(), await tools.gated(), random()]
        await tools.stamp(n=kept[1], until="go")
        kept
        """,
    )
    id = (await host.run(script)).call.id
    runs = [await host.fork(), await host.fork(), host]
    going = [host.begin(run.resume(edit={id: {"n": n}})) for n, run in enumerate(runs)]
    for n, task in enumerate(going):
        await host.reaches("stamp", 10 * n, unless=task)
    host.release("go")
    before, own, after = zip(*[(await each).done for each in going], strict=True)
    assert (len(set(before)), own, len(set(after))) == (1, (0, 10, 20), 3)
    assert len({*host.keys("gated"), *host.keys("stamp")}) == 6


@scenario("fork")
async def test_a_fork_at_an_earlier_position_has_the_variables_of_that_time(host):
    await host.run(
        Script(js="const list = [await tools.stamp({n: 1})]", py="kept = [await tools.stamp(n=1)]")
    )
    earlier = await host.position()
    await host.run(Script(js='list.push("parent")', py='kept.append("parent")'))
    branch = await host.fork(at=earlier)
    assert (
        await branch.run(Script(js='list.push("branch"); list', py='kept.append("branch"); kept'))
    ).done == [1, "branch"]
    assert (await host.run(Script(js="list", py="kept"))).done == [1, "parent"]
    assert host.ran("stamp") == [1]


@scenario("fork")
async def test_a_fork_during_an_approved_call_does_not_inherit_the_approval(host):
    script = Script(
        js='await tools.stamp(); await tools.gated({n: 1, until: "go"}); await tools.gated({n: 2})',
        py='await tools.stamp(); await tools.gated(n=1, until="go"); await tools.gated(n=2)',
    )
    paused = await host.run(script)
    running = host.begin(host.resume(approve=[paused.call.id]))
    await host.reaches("gated", 1, unless=running)
    # The worker that makes a call can wait for it. Any other cuts the run before it.
    branch = await host.meanwhile((await host.second_worker()).fork(), release="go")
    assert (await running).call.args == {"n": 2}
    assert (await branch.resume()).call.reason == "approval"
    assert (host.ran("stamp"), host.ran("gated")) == ([0], [1])
