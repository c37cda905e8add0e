"""Two workers on one run, and clients that stop waiting."""

import asyncio

import pytest

from tests.suite.languages import Script
from tests.suite.replies import Refused
from tests.suite.scenarios import scenario


@scenario()
async def test_an_approval_sent_to_two_workers_has_one_effect_and_keeps_its_result(host):
    paused = await host.run(
        Script(js='await tools.gated({n: 1, until: "go"})', py='await tools.gated(n=1, until="go")')
    )
    other = await host.second_worker()
    first = host.begin(host.resume(approve=[paused.call.id]))
    await host.reaches("gated", 1, unless=first)
    with pytest.raises(Refused) as second:
        await host.meanwhile(other.resume(approve=[paused.call.id]), release="go")
    assert second.value.is_a("ConflictError")
    assert (await first).done == 10
    assert (await other.resume()).done == 10
    assert host.ran("gated") == [1]


@scenario()
async def test_two_approvals_at_the_same_moment_have_one_effect(host):
    paused = await host.run(Script(js="await tools.gated({n: 1})", py="await tools.gated(n=1)"))
    workers = [host, await host.second_worker()]
    replies = await asyncio.gather(
        *(host.may_refuse(each.resume(approve=[paused.call.id])) for each in workers)
    )
    assert {reply.done for reply in replies if reply} == {10}
    assert host.ran("gated") == [1]


@scenario("busy")
async def test_a_live_call_is_not_taken_for_a_crashed_one(host):
    await host.run(Script(js="let v = 1", py="v = 1"))
    other = await host.second_worker()
    first = host.begin(
        host.run(
            Script(
                js='v += await tools.charge({n: 1, until: "go"})',
                py='v += await tools.charge(n=1, until="go"); v',
            )
        )
    )
    await host.reaches("charge", 1, unless=first)
    with pytest.raises(Refused) as second:
        await other.resume()
    assert second.value.is_a("BusyError")
    host.release("go")
    assert (await first).done == 2
    assert (await other.run(Script(js="v", py="v"))).done == 2
    assert host.ran("charge") == [1]


@scenario()
async def test_workers_take_turns_and_each_catches_up(host):
    other = await host.second_worker()
    await host.run(Script(js="const seen = []", py="seen = []"))
    paused = await other.run(
        Script(js="seen.push(await tools.gated({n: 1}))", py="seen.append(await tools.gated(n=1))")
    )
    await host.resume(approve=[paused.call.id])
    assert (await other.run(Script(js="seen", py="seen"))).done == [10]


THREE_CALLS = Script(
    js='[await tools.stamp({n: 1}), await tools.stamp({n: 2, until: "go"}), await tools.stamp({n: 3})]',
    py='[await tools.stamp(n=1), await tools.stamp(n=2, until="go"), await tools.stamp(n=3)]',
)


@scenario("server")
async def test_a_script_goes_on_when_its_client_gives_up(host):
    await host.give_up(host.run(THREE_CALLS), during=("stamp", 2))
    host.release("go")
    await host.reaches("stamp", 3)
    assert host.ran("stamp") == [1, 2, 3]


@scenario("caller")
async def test_a_script_whose_caller_gives_up_starts_no_call_until_it_is_resumed(host):
    await host.give_up(host.run(THREE_CALLS), during=("stamp", 2))
    host.release("go")
    assert (await host.resume()).done == [1, 2, 3]
    assert [each.n for each in host.effects("stamp")] == [1, 2, 2, 3]
    assert len(set(host.keys("stamp"))) == 3
