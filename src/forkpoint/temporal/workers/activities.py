"""The activity's side of a script's call: its idempotency key, its heartbeat, and its result."""

import asyncio
import contextvars
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import RecordActivityTaskHeartbeatRequest
from temporalio.common import RawValue
from temporalio.converter import PayloadCodec, SerializationContext, WithSerializationContext
from temporalio.exceptions import ApplicationError, FailureError
from temporalio.service import RPCError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    ExecuteActivityInput,
    Worker,
)

from forkpoint.temporal.wire import names, payloads
from forkpoint.tools.tool import Caller, serving

_returned: contextvars.ContextVar[str | None] = contextvars.ContextVar("returned", default=None)
"""The tool whose result the SDK is about to encode."""

running_on: contextvars.ContextVar[Worker] = contextvars.ContextVar("worker")
"""For its client, which the SDK gives only to async activities."""


class CallInterceptor(ActivityInboundInterceptor):
    def __init__(
        self,
        next: ActivityInboundInterceptor,
        *,
        external_storage: bool,
        typed: Mapping[str, Callable[..., Any]],
    ) -> None:
        """`typed` has, by an activity's name, the function that serves a script's call in its place."""
        super().__init__(next)
        self._external_storage, self._typed = external_storage, typed

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self._heart = _Heart(outbound)
        super().init(self._heart)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if names.CALL_HEADER not in input.headers:
            return await super().execute_activity(input)
        call = json.loads(input.headers[names.CALL_HEADER].data)
        if "key" in call:
            caller = Caller(call.get("labels", {}), None, call.get("in_branch", False))
            serving.set(caller.making(call["id"], call["key"]))
            if not call.get("by_model"):
                input.fn = self._typed.get(activity.info().activity_type, input.fn)
        if call.get("once"):
            await _confirm(call["tool"])
        self._heart.start()
        try:
            result = await super().execute_activity(input)
        except Exception as error:
            if call.get("retry_errors_soon") and (hastened := _hastened(error)):
                raise hastened.with_traceback(error.__traceback__) from error.__cause__
            raise
        finally:
            self._heart.stop()
        if call.get("as_value") and not isinstance(result, RawValue):
            result = payloads.of_text(payloads.encode_result(call["tool"], result))
        return self._checked(call["tool"], result)

    def _checked(self, tool: str, result: Any) -> Any:
        try:
            size = payloads.size_of(activity.payload_converter(), [result])
        except Exception as error:
            raise payloads.unencodable(tool, error) from error
        if size > payloads.LIMIT_BYTES and not self._external_storage:
            raise payloads.too_large(f"{tool} ran, but its result", size)
        _returned.set(tool)
        return result


async def _confirm(tool: str) -> None:
    """Makes sure that the server still waits for this attempt. The SDK's own heartbeat awaits no answer.

    A worker that froze finds, as it wakes, the calls that were handed to its open polls. By then a person may
    have been asked about one, have seen that it had no effect, and have retried it.
    """
    client = running_on.get().client
    beat = RecordActivityTaskHeartbeatRequest(
        task_token=activity.info().task_token, namespace=client.namespace, identity=client.identity
    )
    try:
        answer = await client.workflow_service.record_activity_task_heartbeat(beat, retry=True)
    except RPCError as error:
        raise payloads.failure(
            f"{tool} was not started, since Temporal did not confirm that the call is still due: {error}"
        ) from None
    if answer.cancel_requested:  # as after the tool's own timeout
        raise payloads.failure(f"{tool} was not started, since its call was cancelled.")


def _hastened(error: Exception) -> ApplicationError | None:
    """The same failure, asking for Temporal's usual backoff. The policy's own is meant for a lost worker."""
    delay = timedelta(seconds=min(2 ** (activity.info().attempt - 1), 100))
    if not isinstance(error, FailureError):
        return ApplicationError(str(error), type=type(error).__name__, next_retry_delay=delay)
    if not isinstance(error, ApplicationError) or error.non_retryable or error.next_retry_delay:
        return None
    return ApplicationError(
        error.message, *error.details, type=error.type, next_retry_delay=delay, category=error.category
    )


def guard_codec(worker: Worker) -> None:
    """The SDK takes a codec's error on a result for the tool's own, and would run the tool again."""
    if (ours := worker._activity_worker) and (codec := ours._data_converter.payload_codec):
        ours._data_converter = dataclasses.replace(ours._data_converter, payload_codec=_Guarded(codec))


class _Guarded(PayloadCodec, WithSerializationContext):
    def __init__(self, codec: PayloadCodec) -> None:
        self._codec = codec

    def with_context(self, context: SerializationContext) -> "_Guarded":
        codec = self._codec
        return _Guarded(codec.with_context(context)) if isinstance(codec, WithSerializationContext) else self

    async def encode(self, sent: Sequence[Payload]) -> list[Payload]:
        try:
            return await self._codec.encode(sent)
        except Exception as error:
            if (tool := _returned.get()) is None:
                raise
            raise payloads.unencodable(tool, error) from None

    async def decode(self, received: Sequence[Payload]) -> list[Payload]:
        return await self._codec.decode(received)


class _Heart(ActivityOutboundInterceptor):
    """Beats for a tool that does not. That is how a dead worker is noticed, and a cancellation arrives."""

    def __init__(self, next: ActivityOutboundInterceptor) -> None:
        super().__init__(next)
        self._details = self.info().heartbeat_details
        self._timer: asyncio.TimerHandle | None = None

    def heartbeat(self, *details: Any) -> None:
        self._details = details  # our own beats must not erase the progress that the tool reported
        super().heartbeat(*details)

    def start(self) -> None:
        if timeout := self.info().heartbeat_timeout:
            self._timer = asyncio.get_running_loop().call_later(timeout.total_seconds() / 4, self._beat)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _beat(self) -> None:
        super().heartbeat(*self._details)
        self.start()
