"""Durable scripts for Pydantic AI agents."""

from forkpoint.errors import MissingExtraError

try:
    import pydantic_ai  # noqa: F401
except ImportError as error:
    raise MissingExtraError.of("pydantic-ai", error) from error

from forkpoint.pydantic_ai.capability import CodeMode

__all__ = ["CodeMode"]
