"""The workflow's side of a tool call: activities as tools, and the policy that every tool's activity gets."""

import asyncio
import contextvars
import dataclasses
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from temporalio import activity, exceptions, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RetryPolicy
from temporalio.deepagents._activity import INVOKE_MODEL, INVOKE_MODEL_STREAMING, INVOKE_TOOL
from temporalio.deepagents._tools import _resolve_tool_options, get_registered_tool
from temporalio.worker import StartActivityInput

from forkpoint import values
from forkpoint.errors import UsageError
from forkpoint.temporal.wire import payloads
from forkpoint.temporal.workflows.world import workflow_world
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import Attempt, CallFailed, CallPaused, Tool

HEADER = "forkpoint-call"
"""Tells an activity which tool it is, and which call of a script it is serving, if any."""

ERROR_PREFIX = "forkpoint."
"""Starts the type of an ApplicationError that chooses the name of the script's error."""

RETRY = RetryPolicy(maximum_attempts=3)
TIMEOUT = timedelta(hours=1)
HEARTBEAT = timedelta(seconds=20)

_SHUT_DOWN = "WorkerShutdown"
"""The type of the SDK's error for an activity that its worker cut off as it stopped."""


class Serving(NamedTuple):
    tool: Tool
    attempt: Attempt
    graph_task: str | None
    """The LangGraph task that made the call. What a sub-agent does, it does in tasks of its own."""


serving: contextvars.ContextVar[Serving | None] = contextvars.ContextVar("workflow_call", default=None)


def adapt(tool: Tool) -> Tool:
    """An activity is called as one. Any other async function is workflow code, which may call some."""
    if tool.source is None and is_once(tool.name):
        tool = dataclasses.replace(tool, once=True)
    function = tool.source.func if isinstance(tool.source, functools.partial) else tool.source
    if callable(function) and (definition := activity._Definition.from_callable(function)):
        tool = _as_activity(tool, function, definition)
    elif inspect.isroutine(function) and not inspect.iscoroutinefunction(function):
        raise UsageError(
            f"The tool {tool.name} is not an activity, so it would run again at every replay. Decorate it "
            "with @activity.defn and register it on the worker, or make it async if it is workflow code."
        )

    async def invoke(arguments: Any, attempt: Attempt) -> Any:
        task = graph_task()
        await workflow_world().breathe_for(len(attempt.args), _weight(tool) if task else 1)
        serving.set(Serving(tool, attempt, task))
        return await explained(tool.invoke(arguments, attempt), tool.name, once=tool.once)

    return dataclasses.replace(tool, invoke=invoke)


def _weight(tool: Tool) -> int:
    """LangChain's work for a call, in plain commands. A sub-agent's start is by far the most."""
    return 25 if tool.hidden or tool.name == "task" else 5


def is_once(name: str) -> bool:
    """`tool_as_activity` leaves a tool's metadata behind, in its registry."""
    registered = get_registered_tool(name)
    return bool(registered and (registered.metadata or {}).get("once"))


def _agent_says_once(name: str) -> bool:
    from langgraph.config import get_config  # a graph is running, so LangChain is loaded

    from forkpoint.langchain.internals import GraphTask

    try:
        task = GraphTask(get_config(), sync=False)
        return name in task.tools and task.is_once(task.tools[name])
    except UsageError:  # a graph that is no agent
        return False


def graph_task() -> str | None:
    module = sys.modules.get("langchain_core.runnables.config")  # if it is not loaded, no graph is running
    config = module and module.var_child_runnable_config.get()
    return config.get("configurable", {}).get("__pregel_task_id") if config else None


def start_activity(tool: str, name: str, args: list[Any], result_type: Any) -> Awaitable[Any]:
    """With the plugin's `tool_activity_options` for this tool."""
    options = {"summary": f"tool:{tool}", "start_to_close_timeout": TIMEOUT}
    options |= _resolve_tool_options(tool, None)
    return workflow.start_activity(name, args=args, result_type=result_type, **options)  # type: ignore[call-overload,no-any-return]


def prepare(request: StartActivityInput) -> None:
    """Makes sure that a tool's activity ends, and tells it which call of a script it serves, if any."""
    call, task = serving.get(), graph_task()
    if request.activity in (INVOKE_MODEL, INVOKE_MODEL_STREAMING):
        payloads.require_room("The request to the model", request.args)
    elif call and call.graph_task == task:
        tool, attempt, _ = call
        _bound(request, tool.name, once=tool.once)
        # JSON may grow sixfold when it is encoded again. Anything smaller is not worth converting twice.
        if len(attempt.args) > payloads.LIMIT_BYTES // 8:
            payloads.require_room(f"The input of {tool.name}", request.args)
        about = {"tool": tool.name, "id": str(attempt.id), "key": attempt.key}
        request.headers = {**request.headers, HEADER: json_payload(values.dump_json(about))}
        if request.activity == INVOKE_TOOL:
            from forkpoint.temporal.agents.typed_tools import TypedOutput  # loads LangChain

            request.ret_type = TypedOutput
    elif task and (request.summary or "").startswith("tool:"):  # a model's own call to a tool
        name = str(request.summary).removeprefix("tool:")
        _bound(request, name, once=is_once(name) or _agent_says_once(name))
        payloads.require_room(f"The input of {name}", request.args)
        request.headers = {**request.headers, HEADER: json_payload(values.dump_json({"tool": name}))}


def _bound(request: StartActivityInput, tool: str, *, once: bool) -> None:
    # A tool that was wrapped before the plugin was made lacks the plugin's options.
    defaults = _resolve_tool_options(tool, None)
    policy = request.retry_policy or defaults.get("retry_policy") or RETRY
    request.retry_policy = dataclasses.replace(policy, maximum_attempts=1) if once else policy
    if request.heartbeat_timeout is None and request.task_queue is None:
        # Only on our own queue: another's workers may lack the plugin, which beats.
        request.heartbeat_timeout = defaults.get("heartbeat_timeout", HEARTBEAT)


def json_payload(text: str) -> Payload:
    return Payload(metadata={"encoding": b"json/plain"}, data=text.encode())


async def explained(call: Awaitable[Any], tool: str, *, once: bool = False) -> Any:
    """Turns an activity's failure into what the driver expects of a tool."""
    try:
        return await call
    except exceptions.ActivityError as error:
        raise _meaning(error.cause or error, tool, once) from error
    except exceptions.ApplicationError as error:
        raise _meaning(error, tool, once) from error


def _meaning(cause: BaseException, tool: str, once: bool) -> BaseException:
    if isinstance(cause, exceptions.CancelledError):
        return asyncio.CancelledError()
    kind = getattr(cause, "type", None) or ""
    if isinstance(cause, exceptions.TimeoutError) or kind == _SHUT_DOWN:
        if kind == exceptions.TimeoutType.SCHEDULE_TO_START:
            return CallFailed(f"No worker took the call to {tool} in time.", "TimeoutError")
        if once:
            return CallPaused(reason="uncertain")
        return CallFailed(
            f"{tool} timed out, or its worker stopped. It may still take effect.", "TimeoutError"
        )
    if isinstance(cause, exceptions.ApplicationError):
        if kind.startswith(ERROR_PREFIX):
            return CallFailed(cause.message, kind.removeprefix(ERROR_PREFIX))
        return CallFailed(f"{kind}: {cause.message}" if kind == "KeyError" else cause.message or kind)
    return CallFailed(str(cause))


def _as_activity(tool: Tool, function: Callable[..., Any], definition: activity._Definition) -> Tool:
    if (name := definition.name) is None:
        raise UsageError(f"The tool {tool.name} is a dynamic activity, which has no name to call it by.")
    signature = inspect.signature(function)
    fixed = tool.source if isinstance(tool.source, functools.partial) else functools.partial(function)
    unbound = next(iter(signature.parameters), None) == "self"
    if unbound:  # as in `Orders.lookup`: the instance is the worker's
        fixed = functools.partial(fixed, None)
        method = as_tool(fixed)
        tool = dataclasses.replace(tool, validate=method.validate, schemas=method.schemas)
    parameters = list(signature.parameters.values())[len(fixed.args) :]

    async def invoke(arguments: Mapping[str, Any], attempt: Attempt) -> Any:
        given = {**fixed.keywords, **arguments}
        args = [*fixed.args[unbound:], *(given.get(each.name, each.default) for each in parameters)]
        return await start_activity(tool.name, name, args, definition.ret_type)

    return dataclasses.replace(tool, invoke=invoke)
