"""Giving each branch files of its own, or saying that this cannot be done."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from deepagents.backends import CompositeBackend, StateBackend
from deepagents.backends.protocol import BackendProtocol
from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.errors import UsageError


@runtime_checkable
class ForkableBackend(Protocol):
    """A Deep Agents backend that keeps each thread's files apart and can copy them."""

    async def fork_files(self, thread: str, into: Sequence[str]) -> None:
        """Gives each thread of `into` a copy of this thread's files, in place of any it had.

        No tool of `thread` starts meanwhile. Adopting a branch is a fork into its parent.
        """

    async def drop_files(self, thread: str) -> None:
        """Frees a thread's files. There may be none."""


@runtime_checkable
class _FollowingBackend(Protocol):
    """One whose files go with a conversation's state, which names a version of them."""

    _keeps_history: bool

    async def _fork_conversation(
        self, thread: str, into: Sequence[str], state: Mapping[str, Any], *, earlier: bool, or_present: bool
    ) -> None: ...


async def fork_files(
    backend: ForkableBackend,
    thread: str,
    into: Sequence[str],
    checkpoint: CheckpointTuple,
    *,
    earlier: bool = False,
    or_present: bool = False,
) -> None:
    """For threads that take over from a checkpoint. With `or_present`, the present files will do."""
    if isinstance(backend, _FollowingBackend):
        state = checkpoint.checkpoint["channel_values"]
        await backend._fork_conversation(thread, into, state, earlier=earlier, or_present=or_present)
    else:
        await backend.fork_files(thread, into)


def forkable_backends(
    middleware: Iterable[Any], *, shared_files: bool, latest: bool
) -> list[ForkableBackend]:
    """The backends to fork along with the conversation. Files in graph state need nothing."""
    found = {id(leaf): leaf for each in middleware for leaf in _leaves(getattr(each, "backend", None))}
    outside = [backend for backend in found.values() if not isinstance(backend, StateBackend)]
    forkable = [backend for backend in outside if isinstance(backend, ForkableBackend)]
    if shared_files:
        return forkable
    for backend in outside:
        name = type(backend).__name__
        if not isinstance(backend, ForkableBackend):
            raise UsageError(
                f"The files of this agent's {name} cannot be forked, so branches would see each other's "
                "changes. Use StateBackend or SandboxBackend, or pass shared_files=True to accept that."
            )
        if not latest and not (isinstance(backend, _FollowingBackend) and backend._keeps_history):
            raise UsageError(
                f"{name} has only its present files, not those of an earlier checkpoint. Fork the thread "
                "as it is now, or pass shared_files=True to start each branch from the present files."
            )
    return forkable


def _leaves(backend: object) -> Iterator[object]:
    if isinstance(backend, CompositeBackend):
        for part in (backend.default, *backend.routes.values()):
            yield from _leaves(part)
    elif isinstance(backend, BackendProtocol):
        yield backend
