"""Where the plugin sees every activity: as a workflow starts it, and as a worker runs it."""

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import worker, workflow
from temporalio.exceptions import ApplicationError

from forkpoint.errors import UsageError
from forkpoint.temporal.workers.activities import CallInterceptor
from forkpoint.temporal.workflows import calls, runner
from forkpoint.temporal.workflows.world import SETTINGS, WorkerSettings, workflow_world

# What a model's replies lead to. History holds those, so the task would fail for ever. They are listed by
# name since LangChain takes seconds to load.
_AGENT_ERRORS = {
    "GraphRecursionError",
    "InvalidUpdateError",
    "ModelCallLimitExceededError",
    "PIIDetectionError",
    "StructuredOutputError",
    "ToolCallLimitExceededError",
}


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
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))
        for name in (runner.DECIDE, runner.FORK):
            if workflow.get_update_handler(name) is None:
                workflow.set_update_handler(name, self._until_there_is_a_runner(name))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        world = workflow_world()
        world.start = input
        marking = asyncio.ensure_future(world.mark_pinned_tasks())
        try:
            return await super().execute_workflow(input)
        except Exception as error:
            if any(kind.__name__ in _AGENT_ERRORS for kind in type(error).__mro__):
                raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from error
            raise
        finally:
            if not isinstance(sys.exception(), GeneratorExit):  # collected, long after its worker stopped
                marking.cancel()

    def _until_there_is_a_runner(self, name: str) -> Callable[[Any], Awaitable[Any]]:
        """An update that arrives with a history's first task is handled before the workflow's first line."""

        async def handle(request: Any) -> Any:
            await workflow.wait_condition(lambda: workflow_world().start is not None)
            handler = workflow.get_update_handler(name)
            if handler is None or handler is handle:
                raise UsageError(f"This workflow has no ScriptRunner or AgentRunner to take {name}.")
            answer = handler(request)
            return await answer if inspect.isawaitable(answer) else answer

        return handle


class _Outbound(worker.WorkflowOutboundInterceptor):
    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        calls.prepare(input)
        workflow_world().note_command()
        return super().start_activity(input)
