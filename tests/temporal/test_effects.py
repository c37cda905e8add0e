"""Repairs, plans, commits and reverts in a user's workflow. tests/suite has those of `forkpoint worker`."""

import asyncio

import pytest
from temporalio.client import WorkflowFailureError
from temporalio.converter import PayloadCodec

from forkpoint.languages import registry
from forkpoint.temporal import ForkpointPlugin
from forkpoint.temporal.wire import journals
from tests.temporal import shop
from tests.temporal.harness import QUICK, count, deployed, pending, refusal, until
from tests.temporal.script_workflows import Steps

CONTINUE, CHOOSE = ["continue_as_new", {}], ["choose", {}]
OFFER = "const n = await branch([1, 2]); await tools.refund({order: n}); (await tools.book({room: n})).total"


def run(code, method="run"):
    return [method, {"code": code}]


def mails(fail_at):
    body = f"if (n === {fail_at}) null.x; await tools.echo({{value: n}}); sent++"
    return f"for (let n = 0; n < 8; n++) {{ {body} }} sent"


async def test_a_repair_goes_on_across_continue_as_new(client):
    steps = [run("let sent = 0"), run(mails(3)), CONTINUE, run(mails(5), "repair"), run(mails(-1), "repair")]
    async with deployed(client) as temporal:
        handle = await temporal.start(Steps, [*steps, run("1", "repair")], {"after": 10}, [])
        _, first, second, third, fourth = await handle.result()
        assert len(await temporal.histories(handle)) > 4
        await temporal.replay(handle)
    assert "echo (3)" in first and "TypeError" in second and third.startswith("<result>8</result>")
    assert "nothing to repair" in fourth and shop.ran("echo") == list(range(8))


async def test_a_record_that_is_too_long_to_carry_refuses_a_repair_and_a_revert(client, monkeypatch):
    monkeypatch.setattr(journals, "_MOST_ENTRIES", 5)
    steps = [
        run("let sent = 0"),
        run(mails(3)),
        CONTINUE,
        run(mails(-1), "repair"),
        ["revert", {}],
        run("sent"),
    ]
    async with deployed(client) as temporal:
        *_, repair, revert, sent = await temporal.execute(Steps, steps, {}, [])
    assert repair == revert and "too large to carry over" in repair
    assert sent == "<result>3</result>" and shop.ran("echo") == [0, 1, 2]


async def test_a_workflow_that_restarts_at_another_step_fails_before_it_repeats_a_call(client):
    async with deployed(client) as temporal:
        handle = await temporal.start(Steps, [run("await tools.refund({order: 1})")], {}, [])
        await pending(handle)
        await handle.execute_update("forkpoint.fork", {"id": f"{handle.id}-copy"})
        history = await client.get_workflow_handle(f"{handle.id}-copy").fetch_history()
        payloads = history.events[0].workflow_execution_started_event_attributes.input.payloads
        state = (await client.data_converter.decode(payloads))[-1]
        with pytest.raises(WorkflowFailureError) as failure:
            await temporal.execute(Steps, [["revert", {}]], {}, [], state)
    assert "taken during `run`" in failure.value.cause.message


async def test_a_plan_is_previewed_amended_and_approved_by_updates(client):
    code = "for (const order of [1, 2, 3]) await tools.refund({order}).catch(() => {})"
    async with deployed(client) as temporal:
        handle = await temporal.start(Steps, [run(code), CHOOSE], {}, [])
        await pending(handle)
        whole = await handle.execute_update("forkpoint.preview", {})
        _, two, three = (call["id"] for call in whole["calls"])
        amendments = {"reject": [two], "edit": {three: {"order": 30}}}
        plan = await handle.execute_update("forkpoint.preview", amendments)
        assert [call["args"]["order"] for call in plan["calls"]] == [1, 30] and not shop.ran("refund")
        assert "not a plan" in await refusal(handle, "forkpoint.decide", {"plan": plan["id"]})
        assert "not 'cod'" in await refusal(handle, "forkpoint.preview", {"cod": "1"})
        await handle.execute_update("forkpoint.decide", {"plan": plan["plan"], "by": "finance"})
        await until(lambda: shop.ran("refund")[1:])
        for stale in (whole, plan):
            assert "stale" in await refusal(handle, "forkpoint.decide", {"plan": stale["plan"]})
        await handle.signal("go")
        await handle.result()
        await temporal.replay(handle)
        accepted = count(await handle.fetch_history(), "workflow_execution_update_accepted")
    assert shop.ran("refund") == [1, 30] and accepted == 3  # the validator refused the others


async def test_a_new_script_is_approved_as_a_plan_and_reverted_after_continue_as_new(client):
    code = "await tools.book({room: 1}); await tools.refund({order: 1}); await tools.book({room: 2})"
    steps = [
        ["resume", {"code": code, "by": "finance"}],
        CONTINUE,
        ["revert", {"by": "audit"}],
        ["calls", {}],
    ]
    async with deployed(client) as temporal:
        *_, calls = await temporal.execute(Steps, steps, {}, [])
    assert [args["room"] for args, _, _ in shop.ran("unbook")] == [2, 1]
    assert [(tool, by) for tool, _, by in calls[1::3]] == [("refund", "finance"), ("revert(book)", "audit")]


@pytest.mark.parametrize("parent_is", ["running", "terminated"])
async def test_one_staged_workflow_commits(client, parent_is):
    async with deployed(client) as temporal:
        parent = await temporal.start(Steps, [run(OFFER), CHOOSE], {"after": 25}, [])
        [offer] = await pending(parent)
        branches = [client.get_workflow_handle(f"{parent.id}-{n}") for n in (1, 2)]
        for n, branch in enumerate(branches, 1):
            request = {"id": branch.id, "effects": "stage", "decisions": {"results": {offer["id"]: n}}}
            await parent.execute_update("forkpoint.fork", request)
        if parent_is == "terminated":
            await parent.terminate()
        assert not shop.executions
        await asyncio.gather(*(branch.signal("go") for branch in branches))
        won, lost = sorted([(await branch.result())[-1] for branch in branches])
        if parent_is == "running":
            await parent.signal("go")
            assert "Cancelled" in (await parent.result())[0]
            await temporal.replay(parent)
    assert won.startswith("<result>80</result>") and "only one may be" in lost
    assert len(shop.ran("book")) == 1 and shop.ran("refund") == shop.ran("book")


class Choosy(PayloadCodec):
    async def encode(self, payloads):
        if any(each.data == b'"xxxxx"' for each in payloads):
            raise ValueError("the key service is down")
        return list(payloads)

    async def decode(self, payloads):
        return list(payloads)


@pytest.mark.parametrize("call", ["text({size: 3e6})", "text({size: 5})", "odd({kind: 'object'})"])
async def test_a_result_that_is_lost_after_the_tool_ran_is_not_fetched_again_without_asking(client, call):
    steps = [run(f"await tools.{call}"), run(f"await tools.{call}", "repair")]
    async with deployed(
        client, plugin=ForkpointPlugin(tool_activity_options=QUICK), codec=Choosy()
    ) as temporal:
        handle = await temporal.start(Steps, steps, {}, [])
        [held] = await pending(handle)
        await handle.execute_update("forkpoint.decide", {"results": {held["id"]: 1}})
        assert "ran, but its result" in (await handle.result())[0]
    assert held["reason"] == "uncertain" and len(shop.executions) == 1


async def test_python_runs_on_a_worker_that_has_loaded_it_and_on_no_other(client, monkeypatch):
    code = "for n in range(3):\n    await echo(n)\n    {}\nn"
    steps = [run(code.format("1 / (1 - n)")), CONTINUE, run(code.format("pass"), "repair")]
    with monkeypatch.context() as unloaded:
        for id in registry.known("python"):
            unloaded.delitem(registry.loaded, id, raising=False)
        async with deployed(client) as temporal:
            handle = await temporal.start(Steps, steps, {"language": "python"}, [])
            with pytest.raises(WorkflowFailureError) as failure:
                await handle.result()
            await temporal.replay(handle)
        assert "ForkpointPlugin(language='python')" in failure.value.cause.message
        assert registry.latest("python") not in registry.loaded
    async with deployed(client, plugin=ForkpointPlugin(language="python")) as temporal:
        failed, repaired = await temporal.execute(Steps, steps, {"language": "python"}, [])
    assert "ZeroDivisionError" in failed and repaired.startswith("<result>2</result>")
    assert shop.ran("echo") == [0, 1, 2]
