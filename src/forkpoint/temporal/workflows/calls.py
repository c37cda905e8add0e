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
from temporalio.common import RawValue, RetryPolicy
from temporalio.deepagents._tools import _resolve_tool_options
from temporalio.worker import StartActivityInput

from forkpoint import values
from forkpoint.errors import UsageError
from forkpoint.temporal.wire import names, payloads
from forkpoint.temporal.workflows.world import workflow_world
from forkpoint.tools.functions import as_tool
from forkpoint.tools.options import Revert, options_of
from forkpoint.tools.tool import Attempt, Caller, CallFailed, CallPaused, CurrentCall, Tool

RETRY = RetryPolicy(maximum_attempts=3, backoff_coefficient=25)
"""The third attempt comes late, unless the tool itself failed.

A worker that freezes, or whose machine vanishes, leaves polls open for a minute. The server hands attempts to
those too, and with its usual backoff all three could be lost that way.
"""
TIMEOUT = timedelta(hours=1)
HEARTBEAT = timedelta(seconds=20)
_LONGEST_SECONDS = 10**9

_SHUT_DOWN = "WorkerShutdown"
"""The type of the SDK's error for an activity that its worker cut off as it stopped."""

_NOT_STORED = "ExternalStorageError"
"""The type of the SDK's error for a payload that external storage did not take, or did not give back."""


class Value:
    """As an activity's result type: its result as any other host would give it to a script."""


class Serving(NamedTuple):
    tool: Tool
    attempt: Attempt
    graph_task: str | None
    """The LangGraph task that made the call. What a sub-agent does, it does in tasks of its own."""


serving: contextvars.ContextVar[Serving | None] = contextvars.ContextVar("workflow_call", default=None)


def adapt(tool: Tool) -> Tool:
    """An activity is called as one. Any other async function is workflow code, which may call some."""
    function = tool.source.func if isinstance(tool.source, functools.partial) else tool.source
    if not tool.external and (name := _activity_name(function, f"The tool {tool.name}")):
        tool = _as_activity(tool, function, name)
    revert = tool.revert
    if isinstance(revert, Revert) and (name := _activity_name(revert.function, f"The revert of {tool.name}")):
        elsewhere = functools.partial(_call_activity, tool.name, name, None)
        tool = dataclasses.replace(tool, revert=dataclasses.replace(revert, function=elsewhere))
    if tool.search:
        tool = dataclasses.replace(tool, invoke=functools.partial(_recorded_search, tool.invoke))
    tool = _as_recorded(tool)

    def served(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def serve(*args: Any) -> Any:
            attempt, task = args[-1], graph_task()
            await workflow_world().breathe_for(len(attempt.args), _weight(tool) if task else 1)
            serving.set(Serving(tool, attempt, task))
            return await explained(function(*args), tool.name, once=tool.once)

        return serve

    return dataclasses.replace(
        tool,
        invoke=served(tool.invoke),
        revert=tool.revert and served(tool.revert),
        stand_in=tool.stand_in and served(tool.stand_in),
    )


async def _recorded_search(invoke: Callable[..., Awaitable[Any]], args: Any, attempt: Attempt) -> Any:
    """A replay gets what was found at first, though a later release or ranker might rank otherwise."""
    return await workflow_world().recorded(await invoke(args, attempt))


def _weight(tool: Tool) -> int:
    """LangChain's work for a call, in plain commands. A sub-agent's start is by far the most."""
    return 25 if tool.hidden or tool.name == "task" else 5


def _activity_name(function: Any, what: str) -> str | None:
    """None for workflow code."""
    if callable(function) and (definition := activity._Definition.from_callable(function)):
        if definition.name is None:
            raise UsageError(f"{what} is a dynamic activity, which has no name to call it by.")
        return definition.name
    if inspect.isroutine(function) and not inspect.iscoroutinefunction(function):
        raise UsageError(
            f"{what} is not an activity, so it would run again at every replay. Decorate it "
            "with @activity.defn and register it on the worker, or make it async if it is workflow code."
        )
    return None


def _as_recorded(tool: Tool) -> Tool:
    """A history that release 0.1.0 began must make the calls that it made then."""
    if (lax := tool.validate_as_0_1) is None:
        return tool
    world = workflow_world()
    if tool.source is None:  # a LangChain tool, whose options that release ignored
        if world.is_revised():
            return tool
        return dataclasses.replace(
            tool, validate=lax, own_names=lambda args: args, approval=False, timeout=None
        )
    # Asked only at a call, since an interpreter may be made before its workflow has started.
    return dataclasses.replace(
        tool, validate=lambda args: (tool.validate if world.is_revised() else lax)(args)
    )


def graph_task() -> str | None:
    module = sys.modules.get("langchain_core.runnables.config")  # if it is not loaded, no graph is running
    config = module and module.var_child_runnable_config.get()
    return config.get("configurable", {}).get("__pregel_task_id") if config else None


def start_activity(tool: str, name: str, args: list[Any], result_type: Any) -> Awaitable[Any]:
    """With the plugin's `tool_activity_options` for this tool."""
    options = {"summary": f"tool:{tool}", "start_to_close_timeout": TIMEOUT}
    options |= _resolve_tool_options(tool, None)
    return workflow.start_activity(name, args=args, result_type=result_type, **options)  # type: ignore[call-overload,no-any-return]


def current() -> Serving | None:
    """The call of a script that the running code is serving. A sub-agent's own calls are not that."""
    call = serving.get()
    return call if call and call.graph_task == graph_task() else None


def prepare(request: StartActivityInput, call: Serving) -> None:
    """For an activity that serves a script's call."""
    tool, attempt, _ = call
    about: dict[str, Any] = {"tool": tool.name, "id": str(attempt.id), "key": attempt.key}
    about |= whose(attempt.caller)
    if request.ret_type is Value:
        request.ret_type, about["as_value"] = RawValue, True
    # JSON may grow sixfold when it is encoded again. Anything smaller is not worth converting twice.
    if len(attempt.args) > payloads.LIMIT_BYTES // 8 or tool.revert:  # a revert also carries the result
        workflow_world().require_room(f"The input of {tool.name}", request.args)
    bound(request, about, once=tool.once, timeout=tool.timeout)


def whose(caller: Caller | CurrentCall) -> dict[str, Any]:
    """What an activity is told of the run. Never a context, since history keeps this."""
    known = {"labels": dict(caller.labels), "in_branch": caller.in_branch}
    return {name: value for name, value in known.items() if value}


def bound(request: StartActivityInput, about: dict[str, Any], *, once: bool, timeout: float | None) -> None:
    """Makes sure that a tool's activity ends, and tells it `about` the call that it serves."""
    # A tool that was wrapped before the plugin was made lacks the plugin's options.
    defaults = _resolve_tool_options(about["tool"], None)
    policy = request.retry_policy or defaults.get("retry_policy") or RETRY
    if dataclasses.replace(policy, maximum_attempts=RETRY.maximum_attempts) == RETRY:
        about = about | {"retry_errors_soon": True}
    if once:
        about = about | {"once": True}
    request.headers = {**request.headers, names.CALL_HEADER: payloads.json_payload(values.dump_json(about))}
    request.retry_policy = dataclasses.replace(
        policy,
        maximum_attempts=1 if once else policy.maximum_attempts,
        non_retryable_error_types=[*(policy.non_retryable_error_types or ()), _NOT_STORED],
    )
    if timeout and request.start_to_close_timeout:
        # The driver ends the call when the tool's own timeout says, and the server must not do so earlier.
        enough = timedelta(seconds=min(timeout, _LONGEST_SECONDS)) + HEARTBEAT
        request.start_to_close_timeout = max(request.start_to_close_timeout, enough)
    if request.heartbeat_timeout is None and request.task_queue is None:
        # Only on our own queue: another's workers may lack the plugin, which beats.
        request.heartbeat_timeout = defaults.get("heartbeat_timeout", HEARTBEAT)


async def as_value(tool: str, result: Awaitable[RawValue], declared: Any) -> Any:
    """Awaits an activity whose result type was `Value`. `declared` is the type that it says it returns."""
    if payloads.is_value(raw := await result):
        return payloads.value_of(raw)
    try:  # from a worker without the plugin, or of the first release
        return workflow.payload_converter().from_payload(raw.payload, declared)
    except Exception as error:
        raise CallFailed(f"{tool} ran, but its result cannot be decoded: {error}", unsure=True) from error


async def explained(call: Awaitable[Any], tool: str, *, once: bool = False) -> Any:
    """Turns an activity's failure into what the driver expects of a tool."""
    try:
        return await call
    except exceptions.ActivityError as error:
        raise _meaning(error.cause or error, tool, once, ran=True) from error
    except exceptions.ApplicationError as error:
        raise _meaning(error, tool, once, ran=False) from error
    except CallFailed as error:  # a sub-agent's, which says that it may have had effects before it failed
        if not (error.unsure and isinstance(inner := error.__cause__, exceptions.ActivityError)):
            raise
        meaning = _meaning(inner.cause or inner, tool, once, ran=True)
        if isinstance(meaning, CallFailed):
            meaning.unsure = True
        raise meaning from inner


def _meaning(cause: BaseException, tool: str, once: bool, *, ran: bool) -> BaseException:
    """`ran`: the failure came out of an activity, and not from trying to start one."""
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
    if kind == _NOT_STORED:
        if once:
            return CallPaused(reason="uncertain")
        return CallFailed(f"{tool} may have run, but external storage failed: {cause}", unsure=True)
    if isinstance(cause, exceptions.ApplicationError):
        if kind.startswith((names.ERROR_PREFIX, names.UNSURE_PREFIX)):
            unsure = kind.startswith(names.UNSURE_PREFIX)
            content = payloads.content_of(cause)
            return CallFailed(cause.message, kind.partition(".")[2], unsure=unsure, content=content)
        message = f"{kind}: {cause.message}" if kind == "KeyError" else cause.message or kind
        return CallFailed(message, unsure=ran and kind == payloads.TOO_LARGE)
    return CallFailed(str(cause))


async def _call_activity(tool: str, name: str, declared: Any, *args: Any) -> Any:
    return await as_value(tool, start_activity(tool, name, list(args), Value), declared)


def _as_activity(tool: Tool, function: Callable[..., Any], name: str) -> Tool:
    declared = activity._Definition.must_from_callable(function).ret_type
    takes_dict = options_of(function).schema is not None
    signature = inspect.signature(function)
    fixed = tool.source if isinstance(tool.source, functools.partial) else functools.partial(function)
    unbound = next(iter(signature.parameters), None) == "self"
    if unbound:  # as in `Orders.lookup`: the instance is the worker's
        fixed = functools.partial(fixed, None)
        tool = dataclasses.replace(as_tool(fixed), name=tool.name)
    parameters = list(signature.parameters.values())[len(fixed.args) :]

    async def invoke(arguments: Mapping[str, Any], attempt: Attempt) -> Any:
        given = {**fixed.keywords, **({parameters[0].name: arguments} if takes_dict else arguments)}
        args = [*fixed.args[unbound:], *(given.get(each.name, each.default) for each in parameters)]
        return await _call_activity(tool.name, name, declared, *args)

    return dataclasses.replace(tool, invoke=invoke)
