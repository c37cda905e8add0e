"""A worker that gets to a call only after the server has given up on it, as when its machine has slept."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from forkpoint import tool
from forkpoint.temporal import ForkpointPlugin
from tests.temporal import shop
from tests.temporal.harness import QUICK, deployed, pending
from tests.temporal.script_workflows import Scripts

CHARGE = "await tools.charge().catch(error => error.message)"


@activity.defn(name="charge")
def charge_in_a_thread(ms: int = 0) -> None:
    shop.executions.append(("charge", None))
    raise ValueError("the card was declined")


@tool(once=True, timeout=2)
@activity.defn(name="charge")
async def charge(ms: int = 0) -> None:
    shop.executions.append(("charge", None))


class Sleeper(Interceptor):
    """Holds the first charge that its worker is handed, and hears nothing meanwhile."""

    def __init__(self):
        self.wake, self.over, self.slept = asyncio.Event(), asyncio.Event(), False

    def intercept_activity(self, next):
        sleeper = self

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                if sleeper.slept or activity.info().activity_type != "charge":
                    return await super().execute_activity(input)
                sleeper.slept = True
                while not sleeper.wake.is_set():
                    with contextlib.suppress(asyncio.CancelledError):
                        await sleeper.wake.wait()
                try:
                    return await super().execute_activity(input)
                finally:
                    sleeper.over.set()

        return Inbound(next)


@pytest.mark.parametrize("served", [shop.charge, charge_in_a_thread], ids=["async", "sync"])
async def test_a_once_call_that_a_person_has_retried_is_not_begun_by_the_late_worker(
    client, monkeypatch, served
):
    monkeypatch.setattr(shop, "ACTIVITIES", [served])
    sleeper, plugin = Sleeper(), ForkpointPlugin(tool_activity_options=QUICK)
    with ThreadPoolExecutor(100) as threads:
        async with deployed(
            client, plugin=plugin, interceptors=[sleeper], activity_executor=threads
        ) as temporal:
            try:
                handle = await temporal.start(Scripts, [CHARGE], {})
                [call] = await pending(handle)
                assert call["reason"] == "uncertain" and not shop.ran("charge")
                await handle.execute_update("forkpoint.decide", {"retry": [call["id"]]})
                assert "the card was declined" in await handle.result()
            finally:
                sleeper.wake.set()
            await sleeper.over.wait()
    assert len(shop.ran("charge")) == 1


async def test_a_once_call_is_not_begun_after_its_own_timeout(client, monkeypatch):
    """The server would still take its result, since no heartbeat is overdue yet."""
    monkeypatch.setattr(shop, "ACTIVITIES", [charge])
    monkeypatch.setattr(shop, "TOOLS", [charge, shop.refund])
    sleeper = Sleeper()
    async with deployed(client, interceptors=[sleeper]) as temporal:
        try:
            handle = await temporal.start(Scripts, [f"{CHARGE}; await tools.refund({{order: 1}})"], {})
            await pending(handle)
        finally:
            sleeper.wake.set()
        if sleeper.slept:  # on a busy machine, the time may run out before any worker has the call
            await sleeper.over.wait()
    assert not shop.ran("charge")


async def test_a_once_call_is_not_begun_if_the_server_cannot_be_asked(client, monkeypatch):
    async def unavailable(*_, **__):
        raise RPCError("no route", RPCStatusCode.UNAVAILABLE, b"")

    monkeypatch.setattr(client.workflow_service, "record_activity_task_heartbeat", unavailable)
    async with deployed(client) as temporal:
        reply = await temporal.execute(Scripts, [CHARGE], {})
    assert "charge was not started" in reply and "no route" in reply
    assert not shop.ran("charge")
