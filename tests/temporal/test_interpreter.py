"""`Interpreter` in a workflow, with activities as its tools."""

import asyncio
import json

import pytest
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import CancelledError

from forkpoint import Interpreter
from forkpoint.languages import registry
from forkpoint.temporal import ForkpointPlugin
from forkpoint.tools.search.index import Index
from forkpoint.tools.tool import BadArguments
from tests.temporal import shop
from tests.temporal.harness import QUICK, count, deployed, until
from tests.temporal.script_workflows import Awkward, Misconfigured, Options, Plain, Searching, WhatIf


async def test_activities_are_tools_with_typed_values(client):
    scripts = [
        "const order = await tools.lookup({order: 7, discount: 2.5}); order",
        "[order.id, await tools.echo({value: 5}), await tools.echo({value: '5'})]",
        "await tools.lookup({order: 'seven'}).catch(error => error.name)",
    ]
    async with deployed(client, plugins=[ForkpointPlugin()]) as temporal:  # it is on the client too
        assert await temporal.execute(Plain, scripts, {}) == [
            "<result>{id: 7, total: 37.5}</result>",
            '<result>[7, 5, "5"]</result>',
            "<result>TypeError</result>",
        ]


async def test_a_search_replays_though_the_ranking_has_changed(client, monkeypatch):
    code = """const [best] = await tools.searchTools({query: "discounts"});
        (await tools[best.name]({order: 7})).id"""
    async with deployed(client, [Searching]) as temporal:
        handle = await temporal.start(Searching, code)
        assert await handle.result() == "<result>7</result>"
        monkeypatch.setattr(Index, "rank", lambda self, query: [])
        await temporal.replay(handle)


async def test_time_and_randomness_are_the_same_after_eviction(client):
    """The tool's answer comes from history, while the variables are computed again at every task."""
    code = """
        const before = Date.now();
        await new Promise(resolve => setTimeout(resolve, 200));
        const kept = [Math.random(), Date.now(), crypto.randomUUID()];
        const returned = await tools.echo({value: kept});
        await tools.echo({});
        [JSON.stringify(kept) === JSON.stringify(returned), kept[1] - before >= 200]
    """
    async with deployed(client, max_cached_workflows=0) as temporal:
        handles = [await temporal.start(Plain, [code], {}) for _ in range(2)]
        for handle in handles:
            assert await handle.result() == ["<result>[true, true]</result>"]
            assert count(await handle.fetch_history(), "timer_fired") == 1
    one, other = filter(None, shop.ran("echo"))
    assert one[0] != other[0] and one[2] != other[2]


@pytest.mark.parametrize("cached", [0, 100])
async def test_results_are_batched_alike_live_and_on_replay(client, cached):
    """The clock and the order both depend on batching, and each new call carries them out."""
    code = """
        const seen = [];
        await Promise.all(Array.from({length: 24}, async (_, index) => {
            await tools.wait({ms: index * 37 % 120});
            seen.push([index, Date.now(), performance.now(), Math.random()]);
            const sent = JSON.stringify(seen);
            if (await tools.echo({value: sent}) !== sent) throw new Error("replayed differently");
        }));
        JSON.stringify(seen)
    """
    async with deployed(client, max_cached_workflows=cached) as temporal:
        [text] = await temporal.execute(Plain, [code], {"concurrency": 8})
    assert text == f"<result>{max(shop.ran('echo'), key=len)}</result>"
    assert len(json.loads(max(shop.ran("echo"), key=len))) == 24


async def test_computing_to_the_limit_is_a_script_error(client):
    scripts = ["let kept = 1", "kept = 2; for (;;) {}", "kept"]
    async with deployed(client) as temporal:
        handle = await temporal.start(Plain, scripts, {"compute_seconds": 1})
        _, stopped, after = await handle.result()
        history = await handle.fetch_history()
    assert stopped.startswith('<error type="Timeout">') and after == "<result>1</result>"
    assert count(history, "timer_fired") >= 9 and count(history, "workflow_task_failed") == 0


async def test_a_long_loop_replays_on_a_busy_worker(client):
    code = "let sum = 0; for (let i = 0; i < 3e6; i++) sum += i % 7; await tools.echo({value: sum})"
    async with deployed(client) as temporal:
        handle = await temporal.start(Plain, [code], {})
        assert await handle.result() == [f"<result>{sum(i % 7 for i in range(3_000_000))}</result>"]
        assert count(await handle.fetch_history(), "timer_fired") >= 1
        rivals = [await temporal.start(Plain, ["for (;;) {}"], {"compute_seconds": 0.4}) for _ in range(3)]
        await temporal.replay(handle)
        await asyncio.gather(*(rival.result() for rival in rivals))


async def test_failures_end(client):
    code = """
        (await Promise.allSettled([tools.broken(), tools.charge(), tools.slow()]))
            .map(each => `${each.reason.name}: ${each.reason.message}`).join("\\n")
    """
    async with deployed(client) as temporal:
        [text] = await temporal.execute(Plain, [code], {})
    assert "ToolError: the database is down\nToolError: the card was declined\nTimeoutError: slow" in text
    assert len(shop.ran("broken")) == 3 and len(set(shop.ran("broken"))) == 1
    assert len(shop.ran("charge")) == 1


async def test_cancelling_the_workflow_cancels_its_calls(client):
    code = "await Promise.allSettled([tools.wait({ms: 90000}), tools.wait({ms: 90001})]); tools.echo({})"
    async with deployed(client, plugin=ForkpointPlugin(tool_activity_options=QUICK)) as temporal:
        handle = await temporal.start(Plain, [code], {})
        await until(lambda: len(shop.ran("wait")) == 2)
        await handle.cancel()
        with pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
        assert isinstance(failure.value.cause, CancelledError)
        await until(lambda: len(shop.ran("cancelled")) == 2)
        await temporal.replay(handle)
    assert not shop.ran("echo")


async def test_three_megabytes_are_one_catchable_error(client):
    scripts = [
        "await tools.text({size: 3e6}).catch(error => error.message)",
        "await tools.echo({value: 'x'.repeat(3e6)}).catch(error => error.message)",
    ]
    async with deployed(client) as temporal:
        result, arguments = await temporal.execute(Plain, scripts, {})
    assert "text ran, but its result is 3,000,0" in result and "external storage" in result
    assert "The input of echo is 3,000,0" in arguments
    assert shop.executions == [("text", 3_000_000)]


async def test_three_megabytes_go_through_external_storage(client, tmp_path):
    code = "(await tools.echo({value: await tools.text({size: 3e6})})).length"
    async with deployed(client, storage=tmp_path) as temporal:
        assert await temporal.execute(Plain, [code], {}) == ["<result>3000000</result>"]
    assert len(shop.ran("text")) == 1


async def test_large_arguments_are_spread_over_tasks(client):
    code = (
        "await Promise.all([...'abcde'].map(c => tools.echo({value: c.repeat(9e5)}))).then(all => all.length)"
    )
    async with deployed(client) as temporal:
        handle = await temporal.start(Plain, [code], {})
        assert await handle.result() == ["<result>5</result>"]
        assert count(await handle.fetch_history(), "workflow_task_failed") == 0


async def test_pausing_and_forking_within_a_workflow(client):
    async with deployed(client) as temporal:
        code = "await tools.refund({order: 7}).catch(() => 'held')"
        assert await temporal.execute(WhatIf, code) == ["held", "refunded 7"]
    assert shop.ran("refund") == [7]


async def test_a_sync_function_that_is_no_activity_fails_the_workflow(client):
    async with deployed(client) as temporal:
        with pytest.raises(WorkflowFailureError) as failure:
            await temporal.execute(Misconfigured)
    assert "@activity.defn" in failure.value.cause.message


async def test_an_activitys_result_is_what_any_other_host_gives(client):
    code = "const {half, ...rest} = await tools.picture(); [rest, half.charCodeAt(0)]"
    async with Interpreter(tools=[shop.picture]) as js:
        expected = str(await js.run(code))
    shop.executions.clear()
    async with deployed(client) as temporal:
        assert await temporal.execute(Awkward, code) == expected
    assert "Uint8Array" in expected and len(shop.ran("picture")) == 1


async def test_a_result_that_cannot_be_encoded_does_not_run_its_tool_again(client):
    code = """
        const calls = [tools.odd({kind: "object"}), tools.odd({kind: "serialiser"}), tools.throughWorkflow()];
        (await Promise.allSettled(calls)).map(each => each.reason.message.includes(" ran, but its result"))
    """
    async with deployed(client) as temporal:
        assert await temporal.execute(Awkward, code) == "<result>[true, true, true]</result>"
    assert sorted(shop.ran("odd")) == ["nested", "object", "serialiser"]


async def test_a_result_that_external_storage_refuses_does_not_run_its_tool_again(client, tmp_path):
    (tmp_path / "a file").touch()
    async with deployed(client, storage=tmp_path / "a file") as temporal:
        [text] = await temporal.execute(Plain, ["await tools.text({size: 1e6}).catch(String)"], {})
    assert "text may have run, but external storage failed" in text and len(shop.ran("text")) == 1


async def test_a_timeout_of_more_than_an_hour_is_not_cut_short(client):
    async with deployed(client) as temporal:
        assert await temporal.execute(Awkward, "await tools.patient() > 7200") == "<result>true</result>"


async def test_a_replay_needs_neither_the_rewriter_nor_the_wording_of_an_error(client, monkeypatch):
    code = "await tools.lookup({order: 'seven'}).catch(error => error.message)"
    async with deployed(client) as temporal:
        handle = await temporal.start(Plain, [code, "let ="], {})
        results = await handle.result()
        monkeypatch.setattr(BadArguments, "__str__", lambda self: "other words")
        monkeypatch.setattr(type(registry.runtime(registry.latest())), "rewrite", lambda self, source: "0")
        assert (await temporal.replay(handle))["result"] == results
    assert "valid integer" in results[0] and "SyntaxError" in results[1]


@pytest.mark.parametrize("remote", [False, True])
async def test_a_revert_and_a_stand_in_reach_the_workflow(client, remote):
    async with deployed(client, plugin=ForkpointPlugin(tools=[shop.book, shop.nested])) as temporal:
        assert await temporal.execute(Options, remote) == [{"id": 7, "total": 0}]
    assert shop.executions == [("unbook", ({"room": 7, "nights": 1}, shop.Order(7, 80), "owner-1"))]


async def test_an_activitys_argument_names_are_converted_or_refused_at_any_depth(client):
    code = """
        const call = options => tools.nested({options}).catch(error => error.name);
        [await call({dryRun: true}), await call({dry: true})]
    """
    async with deployed(client) as temporal:
        assert await temporal.execute(Awkward, code) == '<result>[true, "TypeError"]</result>'
