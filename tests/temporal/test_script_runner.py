"""Approvals, forks and continue-as-new for a workflow that runs scripts."""

import asyncio
import functools
import re
import uuid

import pytest
from temporalio.client import WorkflowFailureError

from forkpoint import StoreError, UsageError
from forkpoint.temporal.wire.state import State
from tests.temporal import shop
from tests.temporal.harness import Deployment, count, deployed, is_idle, pending, refusal, until
from tests.temporal.script_workflows import Deadlines, Forgetful, Plain, Scripts

# Random numbers do not compress, so this heap is over the payload limit.
LARGE_HEAP = """
    const noise = new Uint32Array(6e5);
    for (let i = 0, x = 1; i < noise.length; i++) noise[i] = x = Math.imul(x, 1664525) + 1013904223;
    const last = noise.at(-1)
"""


async def test_approvals_wait_without_a_worker(client):
    code = """
        await tools.ticket();
        (await Promise.allSettled([5, 6, 7].map(order => tools.refund({order})))).map(each => each.status)
    """
    async with deployed(client, max_cached_workflows=0) as temporal:
        handle = await temporal.start(Scripts, [code], {})
        five, six, seven = await pending(handle)
        assert five == {"id": five["id"], "tool": "refund", "args": {"order": 5}, "reason": "approval"}
    assert not (await handle.describe()).raw_description.pending_activities
    await handle.signal("forkpoint.decide", "nonsense")
    await handle.signal("forkpoint.decide", {"approve": [seven["id"]]})

    async with deployed(client, queue=temporal.queue) as temporal:
        assert "already been decided" in await refusal(handle, "forkpoint.decide", {"approve": [seven["id"]]})
        assert "no call with the id" in await refusal(handle, "forkpoint.decide", {"approve": ["99"]})
        assert "not 'allow'" in await refusal(handle, "forkpoint.decide", {"allow": [six["id"]]})
        assert "order" in await refusal(handle, "forkpoint.decide", {"edit": {six["id"]: {"order": "x"}}})
        await handle.execute_update("forkpoint.decide", {"reject": {five["id"]: "too old"}})
        assert await pending(handle) == [six]
        await handle.execute_update("forkpoint.decide", {"edit": {six["id"]: {"order": 60}}})
        assert (await handle.result()).startswith('<result>["rejected", "fulfilled", "fulfilled"]</result>')
        await temporal.replay(handle)
    assert sorted(shop.ran("refund")) == [7, 60] and len(shop.ran("ticket")) == 1


@pytest.mark.parametrize("beside", ["", "tools.wait({ms: 2000});"])
async def test_an_update_to_a_cold_worker_finds_the_call_and_the_clock_as_they_were(client, beside):
    """The SDK may replay a task that made no command as one with the update's, after another such task."""
    code = f"""
        {beside} await Promise.all([tools.echo({{}}), tools.wait({{ms: 300}})]);
        const order = Date.now();
        [order, await tools.refund({{order}}), await tools.echo({{value: order}})]
    """
    async with deployed(client, max_cached_workflows=0) as temporal:
        handle = await temporal.start(Scripts, [code], {})
        [call] = await pending(handle)
        await handle.execute_update("forkpoint.decide", {"approve": [call["id"]]})
        order = call["args"]["order"]
        assert await handle.result() == f'<result>[{order}, "refunded {order}", {order}]</result>'


async def test_an_update_to_a_cold_worker_between_two_results_does_not_move_the_clock(client):
    """Neither result leads to a call, so their workflow tasks would have no command."""
    code = """
        const refund = tools.refund({order: 1});
        const times = await Promise.all([0, 1, 2].map(turn => tools.held({turn}).then(Date.now)));
        await refund;
        await tools.echo({value: times}).then(sent => String(sent) === String(times))
    """

    async def has_seen(results):
        history = await handle.fetch_history()
        return count(history, "activity_task_completed") == results and is_idle(history)

    async with deployed(client, []) as tools:
        async with deployed(client, queue=tools.queue, no_remote_activities=True, max_cached_workflows=0):
            handle = await tools.start(Scripts, [code], {})
            for results in (1, 2):
                shop.executions.append(("released", None))
                await until(functools.partial(has_seen, results))
        async with deployed(client, queue=tools.queue, no_remote_activities=True) as cold:
            await handle.execute_update("forkpoint.decide", {"approve": ["1"]})
            shop.executions.append(("released", None))
            assert await handle.result() == (await cold.replay(handle))["result"] == "<result>true</result>"


async def test_a_signal_that_a_tools_validator_chokes_on_is_ignored(client):
    async with deployed(client) as temporal:
        handle = await temporal.start(Scripts, ["await tools.ship({size: 'small'})"], {})
        await pending(handle)
        await handle.signal("forkpoint.decide", {"edit": {"1": {"size": "huge"}}})
        await handle.signal("forkpoint.decide", {"approve": ["1"]})
        assert await asyncio.wait_for(handle.result(), 20) == "<result>1</result>"


async def test_a_once_call_that_a_stopping_worker_cuts_off_is_uncertain(client):
    async with deployed(client, max_cached_workflows=0) as temporal:
        handle = await temporal.start(Scripts, ["await tools.charge({ms: 60000}).catch(String)"], {})
        await until(lambda: shop.ran("charge"))
    async with deployed(client, queue=temporal.queue, seconds=30):
        [call] = await pending(handle)
        assert call["reason"] == "uncertain"
        await handle.execute_update("forkpoint.decide", {"results": {call["id"]: "charged"}})
        assert (await handle.result()).startswith("<result>charged</result>")
    assert len(shop.ran("charge")) == 1


async def test_a_timer_fires_while_a_script_is_paused(client):
    code = "setTimeout(() => tools.echo({value: 'reminder'}), 300); await tools.refund({order: 1})"
    async with deployed(client) as temporal:
        handle = await temporal.start(Scripts, [code], {})
        await until(lambda: shop.ran("echo"))
        await handle.execute_update("forkpoint.decide", {"approve": ["1"]})
        assert await handle.result() == "<result>refunded 1</result>"


async def test_forks_are_workflows_of_their_own(client):
    code = """
        const first = await tools.ticket();
        const outcome = await tools.refund({order: 7}).then(() => "sent", () => "held");
        await tools.echo({value: Math.random()});
        await tools.ticket();
        [first, outcome]
    """
    async with deployed(client) as temporal:
        parent = await temporal.start(Scripts, [code], {})
        [call] = await pending(parent)
        yes, no = (client.get_workflow_handle(f"{parent.id}-{name}") for name in ("yes", "no"))
        await parent.execute_update("forkpoint.fork", {"id": yes.id, "decisions": {"approve": [call["id"]]}})
        await parent.execute_update("forkpoint.fork", {"id": no.id})
        assert await yes.result() == '<result>[1, "sent"]</result>'
        assert "already" in await refusal(parent, "forkpoint.fork", {"id": yes.id})
        assert "hint" in await refusal(parent, "forkpoint.fork", {"id": "other", "hint": "be brief"})
        assert await pending(parent) == await pending(no) == [call]
        await temporal.replay(parent)
        await parent.terminate()

    async with deployed(client, queue=temporal.queue) as temporal:
        await no.execute_update("forkpoint.decide", {"reject": [call["id"]]})
        assert (await no.result()).startswith('<result>[1, "held"]</result>')
        await temporal.replay(no)
    assert shop.ran("refund") == [7]
    assert len(shop.ran("ticket")) == len(set(shop.ran("ticket"))) == 3
    assert len(set(shop.ran("echo"))) == 2


async def test_a_fork_waits_for_running_calls(client):
    code = "await tools.wait({ms: 1000}) + await tools.wait({ms: 1})"
    async with deployed(client) as temporal:
        parent = await temporal.start(Scripts, [code], {})
        await until(lambda: shop.ran("wait"))
        child = await parent.execute_update("forkpoint.fork", {"id": f"{parent.id}-child"})
        assert (
            await client.get_workflow_handle(child).result()
            == await parent.result()
            == "<result>1001</result>"
        )
    assert shop.ran("wait") == [1000, 1, 1]


@pytest.mark.parametrize(
    ("scripts", "options"),
    [
        (["[await tools.ticket(), await tools.ticket(), await tools.ticket()]"], {"after": 1}),
        (
            ["const a = await tools.ticket()", "[a, await tools.ticket(), await tools.ticket()]"],
            {"between": True},
        ),
    ],
)
async def test_equal_calls_with_continue_as_new_between_them(client, scripts, options):
    async with deployed(client) as temporal:
        handle = await temporal.start(Scripts, scripts, options)
        assert await handle.result() == "<result>[1, 2, 3]</result>"
        assert len(await temporal.histories(handle)) >= 2
        await temporal.replay(handle)
    assert len(set(shop.ran("ticket"))) == 3


async def test_a_limit_undoes_a_script_that_began_in_an_earlier_history(client):
    scripts = [
        "let kept = 1",
        "kept = 2; for (let i = 0; i < 4; i++) await tools.echo({}); for (;;) {}",
        "kept",
    ]
    async with deployed(client) as temporal:
        handle = await temporal.start(Scripts, scripts, {"after": 1, "limits": {"compute_seconds": 0.05}})
        assert await handle.result() == "<result>1</result>"
        assert len(await temporal.histories(handle)) >= 2


async def test_a_decision_made_while_calls_run_survives_continue_as_new(client):
    code = """
        const refund = tools.refund({order: 1});
        for (let i = 0; i < 4; i++) await tools.wait({ms: 400});
        await refund
    """
    async with deployed(client) as temporal:
        handle = await temporal.start(Scripts, [code], {"after": 1})
        await until(lambda: shop.ran("wait"))
        await handle.signal("forkpoint.decide", {"approve": ["1"]})
        assert await handle.result() == "<result>refunded 1</result>"
        assert len(await temporal.histories(handle)) >= 2


@pytest.mark.parametrize(("args", "words"), [(0, "returned 0"), (2, "returned 2"), (1, "was not given")])
async def test_a_workflow_that_would_lose_its_state_fails_and_repeats_nothing(client, args, words):
    async with deployed(client, seconds=30) as temporal:
        with pytest.raises(WorkflowFailureError) as failure:
            await temporal.execute(Forgetful, args)
    assert words in failure.value.cause.message and len(shop.ran("ticket")) == (args == 1)


async def test_a_large_heap_fails_with_its_size_and_the_fix(client):
    async with deployed(client) as temporal:
        with pytest.raises(WorkflowFailureError) as failure:
            await temporal.execute(Scripts, [LARGE_HEAP, "1"], {"between": True})
    assert re.search(r"interpreter is 2,\d{3},\d{3} bytes", failure.value.cause.message)
    assert "external_storage" in failure.value.cause.message


async def test_a_large_heap_goes_through_external_storage(client, tmp_path):
    async with deployed(client, storage=tmp_path) as temporal:
        scripts = [LARGE_HEAP, "noise.at(-1) === last"]
        assert await temporal.execute(Scripts, scripts, {"between": True}) == "<result>true</result>"
    assert max(path.stat().st_size for path in tmp_path.iterdir()) > 2 * 2**20


async def test_ten_thousand_calls(client):
    """The server needs over a minute for that many activities, which benchmarks/temporal.py spends.

    Here one call in seven is an activity: enough for the server to suggest continue-as-new.
    """
    code = """
        let sum = 0;
        const call = value => value % 7 ? tools.inWorkflow({value}) : tools.echo({value});
        for (let start = 0; start < 10000; start += 500) {
            const batch = Array.from({length: 500}, (_, index) => call(start + index));
            for (const value of await Promise.all(batch)) sum += value;
        }
        sum
    """
    async with deployed(client, seconds=170) as temporal:
        handle = await temporal.start(Scripts, [code], {"limits": {"concurrency": 100}})
        assert await handle.result() == f"<result>{sum(range(10_000))}</result>"
        assert (await handle.describe()).run_id != handle.first_execution_run_id
    assert sorted(shop.ran("echo")) == list(range(0, 10_000, 7))


async def test_an_update_that_arrives_with_the_first_task(client):
    queue = uuid.uuid4().hex
    waiting = Deployment(client, [], queue)
    script = await waiting.start(Scripts, ["await tools.refund({order: 1})"], {})
    plain = await waiting.start(Plain, ["await tools.wait({ms: 500})"], {})
    forked = asyncio.ensure_future(script.execute_update("forkpoint.fork", {"id": f"{script.id}-early"}))
    refused = asyncio.ensure_future(refusal(plain, "forkpoint.decide", {}))
    await asyncio.sleep(0.2)
    async with deployed(client, queue=queue) as temporal:
        assert await pending(client.get_workflow_handle(await forked)) == await pending(script)
        assert "no ScriptRunner or AgentRunner" in await refused
        await temporal.replay(script)


def test_state_that_is_foreign_cut_short_or_newer():
    whole = State(kind="agent", blobs=[b"one\n", b"two"]).dump()
    assert State.load(whole, "agent").blobs == [b"one\n", b"two"]
    for bad in (b"", "text", {"messages": []}, whole[:-1]):
        with pytest.raises(UsageError, match="last parameter"):
            State.load(bad, "agent")
    with pytest.raises(UsageError, match="of an agent"):
        State.load(whole, "interpreter")
    with pytest.raises(StoreError, match="newer release"):
        State.load(whole.replace(b"state-1", b"state-2"), "agent")


async def test_a_replay_does_not_depend_on_how_well_the_state_compresses(client, monkeypatch):
    async with deployed(client) as temporal:
        handle = await temporal.start(Scripts, ["let kept = 1", "kept"], {"between": True})
        result = await handle.result()
        monkeypatch.setattr(State, "dump", lambda self, dump=State.dump: dump(self) + bytes(2 * 2**20))
        assert (await temporal.replay(handle))["result"] == result


async def test_an_approval_accepted_in_time_counts_and_one_never_given_expires_by_itself(client):
    async with deployed(client, workflows=[Deadlines]) as temporal:
        handle = await temporal.start(Deadlines)
        assert await handle.result() == [{"tenant": "acme"}, "RejectedError"]
        await temporal.replay(handle)
