"""The activities that an agent's tools start, whether a script or the model called the tool."""

from collections.abc import Callable
from typing import Any, cast

from langchain_core.tools import BaseTool
from langgraph.config import get_config
from temporalio import activity, workflow
from temporalio.deepagents._activity import INVOKE_TOOL
from temporalio.deepagents._tools import _ROUTED_TOOL_NAMES, get_registered_tool
from temporalio.worker import StartActivityInput

from forkpoint.errors import UsageError
from forkpoint.langchain.internals.task import GraphTask
from forkpoint.langchain.scripts import exposed
from forkpoint.temporal.agents.typed_tools import TypedOutput
from forkpoint.temporal.workflows import calls
from forkpoint.temporal.workflows.world import workflow_world
from forkpoint.tools.tool import current_call, serving

Handle = workflow.ActivityHandle[Any]


def start(request: StartActivityInput, schedule: Callable[[StartActivityInput], Handle]) -> Handle:
    """In a task of a graph."""
    try:
        task = GraphTask(get_config(), sync=False)
    except UsageError:  # a graph that is no agent
        task = None
    wrappers = [each for each in (task.tools.values() if task else ()) if _wraps(each, request.activity)]

    if call := calls.current():
        declared, is_wrapped = (
            request.ret_type,
            any(each.name in (call.tool.name, call.tool.alias) for each in wrappers),
        )
        if request.activity == INVOKE_TOOL:
            request.ret_type = TypedOutput
        elif is_wrapped:
            request.ret_type = calls.Value
        calls.prepare(request, call)
        handle = schedule(request)
        # `activity_as_tool` only awaits the handle, so a coroutine can stand in for it.
        return cast(Handle, calls.as_value(call.tool.name, handle, declared)) if is_wrapped else handle

    # The model's own call. Its summary names the tool, unless `activity_as_tool` was given another.
    summary = request.summary or ""
    named = [summary.removeprefix("tool:")] if summary.startswith("tool:") else []
    if names := named or [each.name for each in wrappers]:
        found = ((task and task.tools.get(name)) or get_registered_tool(name) for name in names)
        tools = [(each, exposed.Exposed(each).described) for each in found if each]
        once = any(described.once or (task and task.is_once(each)) for each, described in tools)
        timeout = max((described.timeout or 0 for _, described in tools), default=None)
        workflow_world().require_room(f"The input of {names[0]}", request.args)
        about: dict[str, Any] = {"tool": names[0]}
        if serving.get(None):
            own = current_call()
            about |= {"id": own.id, "key": own.idempotency_key, "by_model": True} | calls.whose(own)
        calls.bound(request, about, once=once, timeout=timeout)
    return schedule(request)


def _wraps(tool: BaseTool, name: str) -> bool:
    """Whether `activity_as_tool` made this tool of the activity with this name."""
    function = getattr(tool, "coroutine", None)
    definition = activity._Definition.from_callable(function) if function else None
    return tool.name in _ROUTED_TOOL_NAMES and definition is not None and definition.name == name


def _behind(tool: BaseTool) -> BaseTool | None:
    """`tool_as_activity` makes a proxy, and leaves the tool with its options behind in a registry."""
    is_proxy = getattr(getattr(tool, "coroutine", None), "__module__", None) == get_registered_tool.__module__
    return get_registered_tool(tool.name) if is_proxy else None


exposed.originals.append(_behind)
