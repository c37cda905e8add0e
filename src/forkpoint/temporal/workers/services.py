"""The activities through which a workflow records what it must not compute again, and reaches its forks."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowContinuedAsNewError, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from forkpoint.driver.world import load_runtime
from forkpoint.journal import Failure
from forkpoint.temporal.wire import names, payloads


@activity.defn(name=names.RECORD)
async def record(data: bytes) -> bytes:
    """History keeps the result, so a replay gets this in place of whatever it would have computed."""
    return data


@activity.defn(name=names.REWRITE)
async def rewrite(runtime: str, source: bytes) -> bytes:
    """The code that runs for a script's source, or else the fields of the failure that refuses it."""
    code = await asyncio.to_thread(lambda: load_runtime(runtime).rewrite(payloads.unsqueeze(source)))
    if len(answer := payloads.squeeze(code)) <= payloads.LIMIT_BYTES:
        return answer
    message = "This script is too long for Temporal to record. Fetch large data through a tool."
    return payloads.squeeze(Failure("RangeError", message))


@activity.defn(name=names.SEND_STATE)
async def send_state(id: str, run_id: str, state: bytes) -> None:
    try:
        await activity.client().get_workflow_handle(id, run_id=run_id).signal(names.STATE, state)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # else an earlier attempt has delivered it
            raise


@activity.defn(name=names.AWAIT_FORK)
async def await_fork(id: str, run_id: str) -> None:
    """Until the run that waited for its state has ended. If it failed, the parent's handle says so."""
    with contextlib.suppress(WorkflowContinuedAsNewError, WorkflowFailureError):
        await activity.client().get_workflow_handle(id, run_id=run_id).result(follow_runs=False)


ACTIVITIES: list[Callable[..., Any]] = [record, rewrite, send_state, await_fork]
