"""The context of a script: something that its tools need and that must never be stored, such as credentials.

A host wraps each operation in `giving(context)`. The tasks that the operation starts inherit the context, so
it reaches previews, branches and commits, and two operations on one run each have their own.

The journal records only that a script began with a context. Such a script does not go on without one, since
its tools might then act for nobody, or with the service's own rights.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from forkpoint.errors import UsageError

_given: contextvars.ContextVar[Any] = contextvars.ContextVar("forkpoint_context", default=None)


class ContextMissing(UsageError):
    def __init__(self) -> None:
        super().__init__(
            "The script began with a context, which is never stored, and it does not go on without one. "
            "Carry it on from Python, and pass context= again."
        )


@contextlib.contextmanager
def giving(context: Any) -> Iterator[None]:
    """None is no context."""
    token = _given.set(context)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
            _given.reset(token)


def given() -> Any:
    return _given.get()


def withhold() -> None:
    """In a tool's own task: a script that the tool runs has a context only if the tool passes one."""
    if _given.get() is not None:
        _given.set(None)


def require(needed: bool) -> None:
    if needed and _given.get() is None:
        raise ContextMissing
