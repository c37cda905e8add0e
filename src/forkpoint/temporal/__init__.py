"""Scripts, agents and forks as Temporal workflows. See docs/temporal.md."""

from typing import TYPE_CHECKING, Any

from forkpoint.errors import MissingExtraError

try:
    from forkpoint.temporal.plugin import ForkpointPlugin
    from forkpoint.temporal.workflows.scripts import ScriptRunner
except ImportError as error:
    raise MissingExtraError.of("temporal", error) from error

if TYPE_CHECKING:
    from forkpoint.temporal.agents.runner import AgentRunner

__all__ = ["AgentRunner", "ForkpointPlugin", "ScriptRunner"]


def __getattr__(name: str) -> Any:
    if name != "AgentRunner":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from forkpoint.temporal.agents.runner import AgentRunner  # LangChain takes seconds to load

    return AgentRunner
