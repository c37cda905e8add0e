"""Where the plugin sees every activity: as a workflow starts it, and as a worker runs it."""

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import worker, workflow
from temporalio.deepagents._activity import (
    INVOKE_MODEL,
    INVOKE_MODEL_STREAMING,
    INVOKE_TOOL,
    ToolActivityInput,
)
from temporalio.exceptions import ApplicationError

from forkpoint.errors import UsageError
from forkpoint.temporal.agents.loading import patches
from forkpoint.temporal.wire import names
from forkpoint.temporal.wire.state import is_awaited
from forkpoint.temporal.workers.activities import CallInterceptor
from forkpoint.temporal.workflows import calls, handover
from forkpoint.temporal.workflows.replay_budget import MODEL_CALL_FUEL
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
        storage = self._settings.external_storage
        return CallInterceptor(next, external_storage=storage, typed={INVOKE_TOOL: _invoke_typed})

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        input.unsafe_extern_functions[SETTINGS] = lambda: self._settings
        return _Inbound


async def _invoke_typed(call: ToolActivityInput) -> Any:
    from forkpoint.temporal.agents.typed_tools import invoke_typed  # loads LangChain

    return await invoke_typed(call)


class _Inbound(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))
        patches.catch_up()
        for name in (names.DECIDE, names.FORK, names.PREVIEW, names.CLAIM):
            if workflow.get_update_handler(name) is None:
                workflow.set_update_handler(name, self._until_there_is_a_runner(name))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        if input.args and is_awaited(input.args[-1]):
            await handover.receive(input.args)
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
            if not isinstance(sys.exception(), GeneratorExit):  # collected without having been evicted
                marking.cancel()

    def _until_there_is_a_runner(self, name: str) -> Callable[[Any], Awaitable[Any]]:
        """An update that arrives with a history's first task is handled before the workflow's first line."""

        async def handle(request: Any) -> Any:
            await workflow.wait_condition(lambda: workflow_world().start is not None)
            handler = workflow.get_update_handler(name)
            if handler is None or handler is handle:
                raise UsageError(f"This workflow has no ScriptRunner or AgentRunner that takes {name}.")
            answer = handler(request)
            return await answer if inspect.isawaitable(answer) else answer

        return handle


class _Outbound(worker.WorkflowOutboundInterceptor):
    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        world = workflow_world()
        if input.activity in (INVOKE_MODEL, INVOKE_MODEL_STREAMING):
            world.require_room("The request to the model", input.args)
            world.burnt += MODEL_CALL_FUEL
        elif calls.graph_task():
            from forkpoint.temporal.agents import tool_calls  # a graph is running, so LangChain is loaded

            return tool_calls.start(input, self._start)
        elif call := calls.current():
            calls.prepare(input, call)
        return self._start(input)

    def _start(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        workflow_world().note_command()
        return super().start_activity(input)
