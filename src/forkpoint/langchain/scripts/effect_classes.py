"""Which of an agent's tools have effects. What a fork copies is none: the agent's state, or `task` itself."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from deepagents.backends import CompositeBackend, StateBackend
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.tools import BaseTool

from forkpoint.langchain.internals import guards
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.tools.tool import Tool

TASK = "task"

UNKNOWN = ""
"""Among the counts of sub-agents' effects: a crash has lost some of those counts."""

_FILE_WRITERS = ("write_file", "edit_file", "delete")
_TOOLS_SHOWN = 12


def classified(described: Tool, tool: BaseTool, middleware: Sequence[object]) -> Tool:
    """With the `read_only` and `once` that follow from the agent's set-up.

    A guarded tool is not retried unasked. A sub-agent is, since each of its calls has its own journal.
    """
    if is_task_tool(tool) or _changes_only_state(tool, middleware):
        return dataclasses.replace(described, read_only=True, delegates=is_task_tool(tool))
    if described.read_only or Exposed(tool).options.once is not None:
        return described
    return dataclasses.replace(described, once=described.once or guards.is_once(middleware, tool))


def is_task_tool(tool: BaseTool | None) -> bool:
    fields = getattr(tool and tool.args_schema, "model_fields", {})
    return tool is not None and tool.name == TASK and {"description", "subagent_type"} <= fields.keys()


def note_on_subagents(effects: Mapping[str, int]) -> str:
    """For a model whose script did not end as it was written."""
    known = Counter({tool: count for tool, count in effects.items() if tool != UNKNOWN})
    listed = [f"{tool} ({count:,})" for tool, count in known.most_common(_TOOLS_SHOWN)]
    listed += [f"and {len(known) - len(listed)} more tools"] * (len(known) > len(listed))
    sentences = [f"Its sub-agents had these effects: {', '.join(listed)}."] * bool(listed)
    lost = (
        "What its sub-agents did before the process was restarted remains in effect, and is not counted here."
    )
    return " ".join(sentences + [lost] * (UNKNOWN in effects))


def _changes_only_state(tool: BaseTool, middleware: Sequence[object]) -> bool:
    function = getattr(tool, "func", None)
    if tool.name == "write_todos":
        return getattr(function, "__module__", None) == TodoListMiddleware.__module__
    # Deep Agents copies a tool to change its description, so only its function says whose it is.
    return tool.name in _FILE_WRITERS and any(
        isinstance(each, FilesystemMiddleware)
        and any(getattr(own, "func", NotImplemented) is function for own in each.tools)
        and _is_state(each.backend)
        for each in middleware
    )


def _is_state(backend: object) -> bool:
    if isinstance(backend, CompositeBackend):
        return all(map(_is_state, (backend.default, *backend.routes.values())))
    return isinstance(backend, StateBackend)
