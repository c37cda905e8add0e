"""Where the plugin sees every activity: as a workflow starts it, and as a worker runs it."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import worker, workflow

from forkpoint.errors import UsageError
from forkpoint.temporal import calls, runner
from forkpoint.temporal.activities import CallInterceptor
from forkpoint.temporal.world import SETTINGS, WorkerSettings


class ForkpointInterceptor(worker.Interceptor):
    def __init__(self, *, external_storage: bool) -> None:
        self._settings = WorkerSettings(external_storage=external_storage, adapt=calls.adapt)

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return CallInterceptor(next, external_storage=self._settings.external_storage)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        input.unsafe_extern_functions[SETTINGS] = lambda: self._settings
        return _Inbound


class _Inbound(worker.WorkflowInboundInterceptor):
    _started = False

    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))
        for name in (runner.DECIDE, runner.FORK):
            if workflow.get_update_handler(name) is None:
                workflow.set_update_handler(name, self._until_there_is_a_runner(name))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        self._started = True
        return await super().execute_workflow(input)

    def _until_there_is_a_runner(self, name: str) -> Callable[[Any], Awaitable[Any]]:
        """An update that arrives with a history's first task is handled before the workflow's first line."""

        async def handle(request: Any) -> Any:
            await workflow.wait_condition(lambda: self._started)
            handler = workflow.get_update_handler(name)
            if handler is None or handler is handle:
                raise UsageError(f"This workflow has no ScriptRunner or AgentRunner to take {name}.")
            answer = handler(request)
            return await answer if inspect.isawaitable(answer) else answer

        return handle


class _Outbound(worker.WorkflowOutboundInterceptor):
    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        calls.prepare(input)
        return super().start_activity(input)
