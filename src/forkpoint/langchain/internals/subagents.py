"""Finding the sub-agents behind Deep Agents' `task` tool, which keeps them only in a closure."""

import inspect
from collections.abc import Mapping
from typing import Any

from deepagents.middleware import subagents
from langchain_core.tools import BaseTool

from forkpoint.errors import UsageError


def behind(tool: BaseTool) -> Mapping[str, Any]:
    """Each sub-agent's runnable, by its name. Any other tool has none."""
    function = getattr(tool, "func", None)
    if getattr(function, "__module__", None) != subagents.__name__:
        return {}
    found = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    if not isinstance(graphs := found.get("subagent_graphs"), Mapping):
        raise UsageError(
            "forkpoint cannot find this agent's sub-agents, so it cannot tell what branches would share. "
            "Install the release of deepagents that forkpoint[langchain] asks for."
        )
    return graphs
