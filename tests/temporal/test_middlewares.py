"""The middlewares, unchanged, in `create_temporal_deep_agent`. The model is scripted."""

import asyncio
import json
import sys
import threading

import pytest
from quickjs_rs import ThreadWorker
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import CancelledError

from forkpoint.temporal.agents import stock
from tests.pictures import BLOCK, LABEL
from tests.temporal import shop
from tests.temporal.agent_workflows import Ask
from tests.temporal.desk import TOOL_THEN_SUBAGENT
from tests.temporal.harness import count, until


@pytest.mark.parametrize("cached", [0, 100])
@pytest.mark.parametrize("kind", TOOL_THEN_SUBAGENT)
async def test_a_tool_and_then_a_subagent(agents, kind, cached):
    async with agents(max_cached_workflows=cached) as temporal:
        handle = await temporal.start(Ask, [TOOL_THEN_SUBAGENT[kind]], {"kind": kind})
        assert await handle.result() == ["<result>answer to city 7</result>"]
        assert await temporal.scheduled(handle) == {"invoke_model": 3, "invoke_tool": 1}
        await temporal.replay(handle)
        assert not [each.name for each in threading.enumerate() if "quickjs" in each.name]


async def test_the_patch_for_stock_quickjs_is_inert_outside_workflows(agents):
    async def thread_name():
        return threading.current_thread().name

    original = ThreadWorker.__init__
    async with agents():
        await until(lambda: ThreadWorker.__init__ is not original)
        async with agents() as second, ThreadWorker("its-own") as worker:
            await second.execute(Ask, [], {})
            assert worker.run_sync(thread_name()) == await worker.run_async(thread_name()) == "its-own"
        assert ThreadWorker.__init__ is not original
    assert ThreadWorker.__init__ is original


def test_nothing_of_stock_quickjs_is_imported_if_it_is_absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_quickjs", None)
    monkeypatch.delitem(sys.modules, "quickjs_rs")
    with stock.inline_workers():
        stock.warm()
    assert "quickjs_rs" not in sys.modules


async def test_values_keep_their_types_and_calls_have_keys(agents):
    code = """
        const sent = [5, "5", null, [], {lc: 1, type: "secret", id: ["HOME"]}];
        const back = await Promise.all(sent.map(value => tools.same({value})));
        [JSON.stringify(back) === JSON.stringify(sent), back.slice(0, 2),
         await tools.count(), await tools.count(), await tools.text({size: 2})]
    """
    async with agents() as temporal:
        assert await temporal.execute(Ask, [code], {}) == ['<result>[true, [5, "5"], 1, 2, "xx"]</result>']
    assert len(set(shop.ran("count"))) == 2


async def test_time_randomness_and_variables_survive_eviction(agents):
    first = """
        await new Promise(resolve => setTimeout(resolve, 50));
        const kept = JSON.stringify([Math.random(), Date.now(), crypto.randomUUID()]);
        const returned = await tools.same({value: kept})
    """
    async with agents(max_cached_workflows=0) as temporal:
        answers = await temporal.execute(Ask, [first, "kept === returned"], {"checkpointer": True})
    assert answers[1] == "<result>true</result>"


async def test_failures_end_and_reject_in_the_script(agents):
    code = """
        (await Promise.allSettled([
            tools.failing({}), tools.failing({kind: "handled"}), tools.single({}), tools.sized({size: 3e6}),
            task({description: 'do [["failing", {"kind": "nested"}]]'}),
        ])).map(each => `${each.reason.name}: ${each.reason.message}`).join("\\n")
    """
    async with agents() as temporal:
        [text] = await temporal.execute(Ask, [code], {})
    raised, handled, single, sized, nested = (
        text.removeprefix("<result>").partition("</result>")[0].split("\n")
    )
    assert raised == nested == "ToolError: the database is down"
    assert (handled, single) == ("ToolError: no such order", "ToolError: the card was declined")
    assert "sized ran, but its result is 3,000," in sized
    assert sorted(shop.ran("failing")) == ["handled", *["nested"] * 3, *["raised"] * 3]
    assert len(shop.ran("single")) == len(shop.ran("text")) == 1


async def test_a_limit_or_a_flood_of_calls_fails_no_workflow_task(agents):
    flood = """
        const write = (_, n) => tools.writeFile({file_path: `/${n}`, content: ""});
        (await Promise.all(Array.from({length: 120}, write))).length
    """
    async with agents() as temporal:
        handle = await temporal.start(Ask, ["for (;;) {}", flood], {"arguments": {"timeout": 0.4}})
        stopped, flooded = await handle.result()
        history = await handle.fetch_history()
    assert stopped.startswith('<error type="Timeout">') and flooded == "<result>120</result>"
    assert count(history, "timer_fired") >= 5 and count(history, "workflow_task_failed") == 0


async def test_cancelling_the_workflow_cancels_calls_and_subagents(agents):
    code = """
        await Promise.allSettled([tools.nap({ms: 50000}), task({description: 'do [["nap", {"ms": 50001}]]'})])
    """
    async with agents() as temporal:
        handle = await temporal.start(Ask, [code], {})
        await until(lambda: len(shop.ran("wait")) == 2)
        await handle.cancel()
        with pytest.raises(WorkflowFailureError) as failure:
            await asyncio.wait_for(handle.result(), 30)
        assert isinstance(failure.value.cause, CancelledError)
        await until(lambda: len(shop.ran("cancelled")) == 2)


async def test_a_wrapped_activity_gives_a_script_bytes(agents):
    async with agents() as temporal:
        code = "[...(await tools.photo({name: 'a'})).data]"
        assert await temporal.execute(Ask, [code], {"more_tools": True}) == [
            "<result>[137, 80, 78, 71]</result>"
        ]
    assert len(shop.ran("picture")) == 1


async def test_the_models_own_call_to_an_activity_with_a_summary_is_not_retried_for_ever(agents):
    async with agents(seconds=30) as temporal:
        with pytest.raises(WorkflowFailureError):
            await temporal.execute(Ask, ['do [["pay", {"card": "a"}]]'], {"more_tools": True})
    assert shop.ran("declined") == ["a"] * 3


async def test_a_models_own_calls_have_a_key_each(agents):
    async with agents() as temporal:
        twice = 'do [["count", {}], ["count", {}]]'
        await temporal.execute(Ask, [twice, f"await task({{description: {twice!r}}})"], {})
    assert len(set(shop.ran("count"))) == 4


async def test_an_activity_that_is_given_to_scripts_as_a_function_runs_as_an_activity(agents):
    async with agents() as temporal:
        assert await temporal.execute(Ask, ["await tools.ticket()"], {"more_tools": True}) == [
            "<result>1</result>"
        ]
    assert len(shop.ran("ticket")) == 1


async def test_an_image_reaches_the_model_unless_it_would_fill_a_payload(agents):
    code = f"attach(new Uint8Array(400_001), 'large.bin'); ({json.dumps(BLOCK)})"
    async with agents(max_cached_workflows=0) as temporal:
        handle = await temporal.start(Ask, [code], {})
        [told] = await handle.result()
        assert LABEL in told and "400,000 bytes in all" in told
        events = [
            each.activity_task_scheduled_event_attributes for each in (await handle.fetch_history()).events
        ]
        last_request = [each.input.payloads[0].data.decode() for each in events if each.input.payloads][-1]
        assert f'"base64":"{BLOCK["data"]}"' in last_request
        await temporal.replay(handle)
