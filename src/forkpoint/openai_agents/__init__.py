"""Durable scripts for agents of the OpenAI Agents SDK."""

from forkpoint.errors import MissingExtraError

try:
    import agents.run_state  # noqa: F401 (other packages have the name `agents` too)
except ImportError as error:
    raise MissingExtraError.of("openai-agents", error) from error

from forkpoint.openai_agents.agent import code_mode
from forkpoint.openai_agents.interruptions import decide

__all__ = ["code_mode", "decide"]
