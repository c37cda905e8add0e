"""No run gets stuck or terminated under Temporal's default limits.

The real cases take minutes, so these count the work or the bytes that would break the limit.
"""

import asyncio
import gc
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from temporalio.client import WorkflowHistory

from tests.temporal import shop
from tests.temporal.harness import Deployment, count, deployed, pending, replay, until
from tests.temporal.script_workflows import WORKFLOWS, Fan, Plain, Scripts

PAUSE = "[laps, await tools.refund({order: 1})]"


def computing(tenths):
    """A script that computes for about that many workflow tasks, each a tenth of a nominal second."""
    return f"for (let i = 0; i < {tenths}e6; i++); globalThis.laps = (globalThis.laps ?? 0) + 1"


def noise(size):
    """Random numbers do not compress."""
    return f"""
        const noise = new Uint32Array({size // 4});
        for (let i = 0, x = 1; i < noise.length; i++) noise[i] = x = Math.imul(x, 1664525) + 1013904223;
    """


def size(history):
    return sum(event.ByteSize() for event in history.events)


def task_timeout(history):
    return history.events[0].workflow_execution_started_event_attributes.workflow_task_timeout.ToTimedelta()


async def test_computing_counts_towards_continue_as_new(client):
    async with deployed(client) as temporal:
        handle = await temporal.start(Scripts, [*[computing(4)] * 4, PAUSE], {})
        await pending(handle)
        histories = await temporal.histories(handle)
    assert len(histories) > 1 and all(count(each, "timer_fired") <= 11 for each in histories)
    assert {task_timeout(each) for each in histories} == {timedelta(seconds=10)}
    async with deployed(client, queue=temporal.queue) as temporal:
        await handle.signal("forkpoint.decide", {"approve": ["1"]})
        assert await handle.result() == '<result>[4, "refunded 1"]</result>'
        await temporal.replay(handle)


async def test_a_long_step_moves_to_a_history_with_longer_tasks(client):
    code = f"const first = await tools.ticket(); {computing(15)}; [first, laps]"
    async with deployed(client) as temporal:
        handle = await temporal.start(Scripts, [code], {})
        assert await handle.result() == "<result>[1, 1]</result>"
        short, long = await temporal.histories(handle)
    assert count(short, "timer_fired") <= 11 and task_timeout(long) == timedelta(minutes=2)
    assert len(shop.ran("ticket")) == 1


async def test_an_agents_long_step_moves_too(agents):
    code = f"const first = await tools.count(); {computing(15)}; [first, laps]"
    async with agents() as temporal:
        handle = await temporal.start("Chat", [code], {}, [])
        assert (await handle.result())["answers"] == ["<result>[1, 1]</result>"]
        assert task_timeout((await temporal.histories(handle))[-1]) == timedelta(minutes=2)
        assert await temporal.scheduled(handle) == {"invoke_model": 2, "invoke_tool": 1}


async def test_computing_does_not_fail_a_workflow_whose_heap_is_too_large_to_carry(client):
    async with deployed(client) as temporal:
        scripts = [noise(2_400_000), computing(5), "noise.length"]
        assert await temporal.execute(Scripts, scripts, {}) == "<result>600000</result>"


async def test_forks_on_request_do_not_fill_the_parents_history(client):
    async with deployed(client) as temporal:
        code = f"{noise(800_000)} [noise.length, await tools.refund({{order: 1}})]"
        parent = await temporal.start(Scripts, [code], {})
        await pending(parent)
        forks = [{"id": f"{parent.id}-{n}"} for n in range(8)]
        await asyncio.gather(*(parent.execute_update("forkpoint.fork", each) for each in forks))
        assert sum(map(size, await temporal.histories(parent))) < 5 * 2**20
        for handle in (parent, *(client.get_workflow_handle(each["id"]) for each in forks)):
            await handle.execute_update("forkpoint.decide", {"approve": ["1"]})
            assert await handle.result() == '<result>[200000, "refunded 1"]</result>'
        await temporal.replay(parent)
        await temporal.replay(handle)


async def test_a_workflows_own_forks_do_not_fill_its_history(client):
    async with deployed(client) as temporal:
        parent = await temporal.start(Fan, noise(800_000), "noise.length", 6)
        assert await parent.result() == [200_000] * 6
        assert size(await parent.fetch_history()) < 4 * 2**20


async def test_a_worker_computes_only_a_few_workflow_tasks_at_once(client):
    class Counting(ThreadPoolExecutor):
        running = most = 0
        mutex = threading.Lock()

        def submit(self, function, activation):
            computes = not any(job.HasField("remove_from_cache") for job in activation.jobs)
            self.add(computes)
            future = super().submit(function, activation)
            future.add_done_callback(lambda _: self.add(-computes))
            return future

        def add(self, change):
            with self.mutex:
                self.running += change
                self.most = max(self.most, self.running)

    waiting = Deployment(client, [], uuid.uuid4().hex)
    handles = [await waiting.start(Plain, [computing(1)], {}) for _ in range(14)]
    with Counting(100) as executor:
        async with deployed(client, queue=waiting.queue, workflow_task_executor=executor):
            assert [await each.result() for each in handles] == [["<result>1</result>"]] * 14
    assert executor.most <= 8


async def test_a_call_is_not_pending_before_history_has_the_task_that_asked_for_it(client):
    """A worker can answer a query from such a task, which then runs again with a later clock."""
    async with deployed(client) as temporal:
        handle = await temporal.start(
            Scripts, ["await tools.echo({}); await tools.refund({order: Date.now()})"], {}
        )
        [call] = await pending(handle)
        events = list((await handle.fetch_history()).events)
    [echoed] = [
        at for at, each in enumerate(events) if each.HasField("activity_task_completed_event_attributes")
    ]
    assert events[echoed + 2].HasField("workflow_task_started_event_attributes")
    assert (await replay([WorkflowHistory(handle.id, events[: echoed + 3])], WORKFLOWS))["pending"] == []
    assert (await replay([WorkflowHistory(handle.id, events)], WORKFLOWS))["pending"] == [call]


@pytest.mark.parametrize("prompt", ["await tools.nap({ms: 60000})", 'do [["nap", {"ms": 60000}]]'])
async def test_an_agent_that_is_dropped_in_mid_turn_ends_cleanly(agents, monkeypatch, prompt):
    unraisable = []
    async with agents() as temporal:
        await temporal.start("Chat", [prompt], {}, [])
        await until(lambda: shop.ran("wait"))
    monkeypatch.setattr(sys, "unraisablehook", lambda each: unraisable.append(repr(each.exc_value)))
    del temporal
    await asyncio.sleep(0)  # the loop's last callbacks hold the worker
    gc.collect()
    assert not unraisable
