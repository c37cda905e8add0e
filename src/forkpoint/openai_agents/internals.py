"""Every use of the SDK's private names. They are why its version has an upper bound."""

import contextlib
import contextvars
import copy
import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from agents import Agent, FunctionTool, RunContextWrapper, RunResult, RunState, ToolGuardrailFunctionOutput
from agents import agent_tool_state as nested_runs
from agents._function_tool_arguments import PreparedFunctionArguments
from agents.function_schema import FuncSchema
from agents.run_internal import tool_execution
from agents.run_internal.run_steps import ToolRunFunction
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from forkpoint.errors import UsageError

_mcp_results: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("mcp_results", default=None)


class Step:
    """The part of a run that is calling the script tool. It can call other tools in the same way.

    A tool is not given its run's hooks or its lists of guardrail results. Only its caller has them, so they
    are found on the stack.
    """

    def __init__(self) -> None:
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), tool_execution._FunctionToolBatchExecutor):
            frame = frame.f_back
        if frame is None:
            raise UsageError("The script tool runs only when a Runner calls it, with no timeout of its own.")
        self._executor = executor = frame.f_locals["self"]
        self.context: RunContextWrapper[Any] = executor.context_wrapper
        self.agent: Agent[Any] = executor.public_agent
        self.config = executor.config
        # Before each call, the SDK asks every tool of this agent whether it is enabled.
        self._bindings = dataclasses.replace(executor.bindings, execution_agent=Agent(self.agent.name))

    async def call(
        self, tool: FunctionTool, call: ResponseFunctionToolCall, verdicts: list[ToolGuardrailFunctionOutput]
    ) -> tuple[Any, bool]:
        """With its span, guardrails and hooks. Returns the output, and whether a sub-agent paused instead."""
        executor, before, after = self._executor, [], []  # type: ignore[var-annotated]
        try:
            [result], _, _ = await tool_execution.execute_function_tool_calls(
                bindings=self._bindings,
                tool_runs=[ToolRunFunction(call, tool)],
                hooks=executor.hooks,
                context_wrapper=dataclasses.replace(
                    self.context, _approvals={}
                ),  # a RunState keeps none of it
                config=self.config,
                tool_input_guardrail_results=before,
                tool_output_guardrail_results=after,
            )
        finally:
            executor.tool_input_guardrail_results += before
            executor.tool_output_guardrail_results += after
            verdicts += [each.output for each in before + after]
        return result.output, bool(result.interruptions)

    async def refusal_before_approval(self, tool: FunctionTool, call: ResponseFunctionToolCall) -> str | None:
        """What a tool's input guardrails say against a call that is about to wait for a person."""
        context = ToolContext.from_agent_context(
            self.context, call.call_id, call, self.agent, run_config=self.config
        )
        return await tool_execution._execute_tool_input_guardrails(
            func_tool=tool,
            tool_context=context,
            agent=self.agent,
            tool_input_guardrail_results=self._executor.tool_input_guardrail_results,
        )


def reporting_failures(tool: FunctionTool, report: Callable[[Exception, str], None]) -> FunctionTool:
    """A copy that tells `report` of an exception, and of the message that its caller gets in its place."""

    async def failed(context: RunContextWrapper[Any], error: Exception) -> str:
        config = context.run_config if isinstance(context, ToolContext) else None
        message = str(error) or type(error).__name__
        if not tool._use_default_failure_error_function or (config and config.tool_error_formatter):
            own = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if own is None:
                raise error
            message = own
        report(error, message)
        return message

    return set_function_tool_failure_error_function(copy.copy(tool), failed)


def signature_of(tool: FunctionTool) -> FuncSchema | None:
    """How `function_tool` parses a tool's arguments. None for a tool that was made otherwise."""
    if not hasattr(tool, "__wrapped__"):
        return None
    invoke = tool.on_invoke_tool._invoke_tool_impl  # type: ignore[attr-defined]
    schema: FuncSchema = invoke.__closure__[invoke.__code__.co_freevars.index("schema")].cell_contents
    return schema


def give_arguments(tool: FunctionTool, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Has a function tool called with these, and not with what it would parse from JSON."""
    invoke: Any = tool.on_invoke_tool

    async def invoke_with_them(context: ToolContext[Any], text: str) -> Any:
        owner = invoke.prepare_arguments(text, tool.name).owner
        context._function_tool_arguments = PreparedFunctionArguments(owner, text, args, kwargs)
        return await invoke(context, text)

    tool.on_invoke_tool = invoke_with_them


def is_agent_tool(tool: FunctionTool) -> bool:
    return tool._is_agent_tool


def mcp_source(tool: FunctionTool) -> tuple[Any, Any] | None:
    """The server of an MCP tool, and the tool as that lists it."""
    source: Any = tool._mcp_server_ref
    return None if source is None else source.resolve()


@contextlib.contextmanager
def mcp_results(server: Any) -> Iterator[list[Any]]:
    """What the server answers within the block. The SDK makes text of that, and drops the flag for errors."""
    if not getattr(call_tool := server.call_tool, "is_watched", False):
        server.call_tool = _watched(call_tool)
    token = _mcp_results.set(results := list[Any]())
    try:
        yield results
    finally:
        _mcp_results.reset(token)


def _watched(call_tool: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def watched(*args: Any, **kwargs: Any) -> Any:
        result = await call_tool(*args, **kwargs)
        if (results := _mcp_results.get()) is not None:
            results.append(result)
        return result

    watched.is_watched = True  # type: ignore[attr-defined]
    return watched


# A tool interrupts its run by leaving a nested run that has interruptions, as `Agent.as_tool` does.


def may_interrupt(tool: FunctionTool, nested: Agent[Any]) -> None:
    tool._is_agent_tool, tool._agent_instance = True, nested


def interrupt(context: ToolContext[Any], nested: RunResult | None) -> None:
    """With None, the call is no longer interrupted."""
    assert context.tool_call is not None
    scope = nested_runs.get_agent_tool_state_scope(context)
    nested_runs.drop_agent_tool_run_result(context.tool_call, scope_id=scope)
    if nested:
        nested_runs.record_agent_tool_run_result(context.tool_call, nested, scope_id=scope)


def nested_context(context: ToolContext[Any]) -> RunContextWrapper[Any]:
    nested = RunContextWrapper(context.context)
    nested_runs.set_agent_tool_state_scope(nested, nested_runs.get_agent_tool_state_scope(context))
    return nested


def interrupted(context: ToolContext[Any]) -> tuple[RunState[Any], RunContextWrapper[Any]] | None:
    """The nested run at which this call was interrupted, and its context, which has the decisions."""
    assert context.tool_call is not None
    scope = nested_runs.get_agent_tool_state_scope(context)
    if (nested := nested_runs.peek_agent_tool_run_result(context.tool_call, scope_id=scope)) is None:
        return None
    state = nested_runs._nested_decision_state(nested)
    assert state._context is not None
    return state, state._context
