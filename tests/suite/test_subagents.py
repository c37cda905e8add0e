"""A sub-agent's calls are calls. `model.py` says what the scripted sub-agent makes of a description."""

import json
from collections import Counter

import pytest

from tests.suite.languages import Script
from tests.suite.replies import Refused
from tests.suite.scenarios import scenario


def repeated(host):
    counts = Counter((each.tool, json.dumps(each.n)) for each in host.effects())
    return [(tool, json.loads(n)) for (tool, n), count in counts.items() if count > 1]


@scenario("sub-agents")
async def test_each_of_a_sub_agents_calls_has_its_own_key(host):
    script = Script(
        js='await Promise.all([1, 2].map(() => task({description: "stamp n=1; stamp n=1"})))',
        py='await asyncio.gather(*[task(description="stamp n=1; stamp n=1") for _ in range(2)])',
    )
    assert (await host.run(script)).done == ["got 1, 1"] * 2
    assert len(set(host.keys("stamp")) - {None}) == 4


@scenario("sub-agents")
async def test_no_catch_swallows_a_sub_agents_pause(host):
    paused = await host.run(
        Script(
            js='try { await task({description: "gated n=4"}) } catch { "gave up" }',
            py="""
        try:
            await task(description="gated n=4")
        except BaseException:
            "gave up"
        """,
        )
    )
    assert (paused.call.tool, paused.call.args) == ("gated", {"n": 4})
    assert (await host.resume(approve=[paused.call.id])).done == "got 40"
    assert host.ran("gated") == [4]


@scenario("sub-agents")
async def test_sub_agents_keep_their_ids_and_their_places(host):
    paused = await host.run(
        Script(
            js="await Promise.all([1, 1, 2].map(n => task({description: `gated n=${n}`})))",
            py='await asyncio.gather(*[task(description=f"gated n={n}") for n in (1, 1, 2)])',
        )
    )
    ids = [call.id for call in paused.pending]
    assert len(set(ids)) == 3
    for _ in range(5):
        assert (await host.resume()).pending == paused.pending
    assert len(host.effects("model")) == 3

    await host.resume(approve=[ids[2]])
    rejected, edited, approved = (await host.resume(reject=[ids[0]], edit={ids[1]: {"n": 3}})).done
    assert "rejected" in rejected and edited.endswith("30") and approved == "got 20"
    assert (host.ran("gated"), len(host.effects("model"))) == ([2, 3], 6)


@scenario("sub-agents")
async def test_a_sub_agents_approval_sent_to_two_workers_has_one_effect(host):
    paused = await host.run(
        Script(
            js='await task({description: "gated n=1 until=go"})',
            py='await task(description="gated n=1 until=go")',
        )
    )
    other = await host.second_worker()
    first = host.begin(host.resume(approve=[paused.call.id]))
    await host.reaches("gated", 1, unless=first)
    second = host.begin(other.resume(approve=[paused.call.id]))
    await host.until(lambda: second.done() or len(host.ran("gated")) > 1)
    host.release("go")
    assert host.ran("gated") == [1]
    with pytest.raises(Refused) as refusal:
        await second
    assert refusal.value.is_a("BusyError")
    assert (await first).done == "got 10"


@scenario("sub-agents", "fork")
async def test_each_branch_decides_on_a_sub_agents_call_for_itself(host):
    paused = await host.run(
        Script(
            js='await task({description: "stamp n=1; gated n=2"})',
            py='await task(description="stamp n=1; gated n=2")',
        )
    )
    for run in (await host.fork(), host):
        assert (await run.resume(approve=[paused.call.id])).done == "got 1, 20"
    assert (host.ran("stamp"), host.ran("gated")) == ([1], [2, 2])
    assert len(set(host.keys("gated"))) == 2


@scenario("sub-agents", "kill")
async def test_a_sub_agents_call_that_was_cut_off_is_retried_under_its_key(host):
    script = Script(
        js='await task({description: "charge n=1; stamp n=2 until=go; stamp n=3"})',
        py='await task(description="charge n=1; stamp n=2 until=go; stamp n=3")',
    )
    await host.crash(host.run(script), during=("stamp", 2))
    host.release("go")
    assert (await host.resume()).done == "got 1, 2, 3"
    assert (host.ran("charge"), host.ran("stamp")) == ([1], [2, 2, 3])
    cut_off, retried, last = host.keys("stamp")
    assert cut_off == retried != last


@pytest.mark.parametrize("tool", ["gated", "charge"])
@scenario("sub-agents", "kill")
async def test_a_sub_agents_approved_or_once_only_call_is_uncertain_after_a_kill(host, tool):
    steps = f"{tool} n=1 until=go"
    request = host.run(Script(js=f'await task({{description: "{steps}"}})', py=f'await task("{steps}")'))
    if tool == "gated":
        request = host.resume(approve=[(await request).call.id])
    await host.crash(request, during=(tool, 1))
    host.release("go")
    uncertain = (await host.resume()).call
    assert (uncertain.reason, uncertain.tool, uncertain.args["n"]) == ("uncertain", tool, 1)
    assert (await host.resume(results={uncertain.id: "paid"})).done == "got paid"
    assert host.ran(tool) == [1]


@scenario("sub-agents", "kill")
async def test_a_hundred_calls_and_ten_sub_agents_survive_a_kill(host):
    await host.run(Script(js="let total = 1000", py="total = 1000"))
    script = Script(
        js="""const said = [];
        for (let n = 0; n < 100; n++) {
          total += await tools.stamp({n, until: n === 60 ? "go" : ""});
          if (n % 10 === 9) said.push(await task({description: `${n}`}));
        }
        [total, said]""",
        py="""
        said = []
        for n in range(100):
            total += await tools.stamp(n=n, until="go" if n == 60 else "")
            if n % 10 == 9:
                said.append(await task(description=str(n)))
        [total, said]
        """,
    )
    await host.crash(host.run(script), during=("stamp", 60))
    host.release("go")
    assert (await host.resume()).done == [5950, [f"got {n}" for n in range(9, 100, 10)]]
    assert repeated(host) == [("stamp", 60)]


@scenario("sub-agents", "kill")
async def test_answers_keep_their_places_after_a_kill_at_the_gate(host):
    script = Script(
        js="""const all = await Promise.all([1, 2, 3].map(async n => {
          await tools.stamp({n, until: `turn${n}`});
          return task({description: `${n}`});
        }));
        await tools.gated();
        all""",
        py="""
        async def ask(n):
            await tools.stamp(n=n, until=f"turn{n}")
            return await task(description=str(n))
        answers = await asyncio.gather(*map(ask, [1, 2, 3]))
        await tools.gated()
        answers
        """,
    )
    running = host.begin(host.run(script))
    for n in (2, 3, 1):
        host.release(f"turn{n}")
        await host.reaches("model", [str(n), 0], unless=running)
    paused = await running
    await host.restart()
    assert (await host.resume(approve=[paused.call.id])).done == ["got 1", "got 2", "got 3"]
    assert repeated(host) == []
