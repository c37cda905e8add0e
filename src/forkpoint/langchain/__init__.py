"""Durable scripts for LangChain agents and Deep Agents."""

from forkpoint.errors import MissingExtraError

try:
    import deepagents  # noqa: F401 (it needs all the rest)
except ImportError as error:
    raise MissingExtraError.of("langchain", error) from error

from forkpoint.langchain.code_interpreter import CodeInterpreterMiddleware
from forkpoint.langchain.sandbox_ptc import SandboxPtcMiddleware

__all__ = [
    "CodeInterpreterMiddleware",
    "SandboxPtcMiddleware",
]
