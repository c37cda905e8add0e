"""Durable scripts for LangChain agents and Deep Agents."""

from forkpoint.errors import MissingExtraError

try:
    import deepagents  # noqa: F401 (it needs all the rest)
except ImportError as error:
    raise MissingExtraError.of("langchain", error) from error

from forkpoint.langchain.branching.erasure import erase_thread
from forkpoint.langchain.branching.exploration import explore
from forkpoint.langchain.branching.fork import branches_of, fork_agent, set_hint
from forkpoint.langchain.branching.record import write_record
from forkpoint.langchain.branching.reverting import revert_thread
from forkpoint.langchain.hints.middleware import HintMiddleware
from forkpoint.langchain.record import calls_of
from forkpoint.langchain.sandboxes.backend import SandboxBackend
from forkpoint.langchain.sandboxes.middleware import SandboxPtcMiddleware
from forkpoint.langchain.sandboxes.protocol import InteractiveBackend
from forkpoint.langchain.scripts.code_interpreter import CodeInterpreterMiddleware
from forkpoint.langchain.scripts.resetting import reset_interpreter

__all__ = [
    "CodeInterpreterMiddleware",
    "HintMiddleware",
    "InteractiveBackend",
    "SandboxBackend",
    "SandboxPtcMiddleware",
    "branches_of",
    "calls_of",
    "erase_thread",
    "explore",
    "fork_agent",
    "reset_interpreter",
    "revert_thread",
    "set_hint",
    "write_record",
]
