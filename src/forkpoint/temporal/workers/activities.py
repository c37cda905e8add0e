"""The activity's side of a script's call: its idempotency key, its heartbeat, and the size of its result."""

import asyncio
import json
from typing import Any

from temporalio import activity
from temporalio.deepagents._activity import INVOKE_TOOL
from temporalio.worker import ActivityInboundInterceptor, ActivityOutboundInterceptor, ExecuteActivityInput

from forkpoint.temporal.wire import payloads
from forkpoint.temporal.workflows import calls
from forkpoint.tools.tool import CurrentCall, serving


class CallInterceptor(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, *, external_storage: bool) -> None:
        super().__init__(next)
        self._external_storage = external_storage

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self._heart = _Heart(outbound)
        super().init(self._heart)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if calls.HEADER not in input.headers:
            return await super().execute_activity(input)
        call = json.loads(input.headers[calls.HEADER].data)
        if "key" in call:
            serving.set(CurrentCall(id=call["id"], idempotency_key=call["key"]))
            if activity.info().activity_type == INVOKE_TOOL:
                from forkpoint.temporal.agents.typed_tools import invoke_typed  # loads LangChain

                input.fn = invoke_typed
        self._heart.start()
        try:
            return self._checked(call["tool"], await super().execute_activity(input))
        finally:
            self._heart.stop()

    def _checked(self, tool: str, result: Any) -> Any:
        if not self._external_storage:
            size = payloads.size_of(activity.payload_converter(), [result])
            if size > payloads.LIMIT_BYTES:
                raise payloads.too_large(f"{tool} ran, but its result", size)
        return result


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
