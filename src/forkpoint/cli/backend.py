"""Where the commands find runs: in a store on this machine, or on a Temporal server."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from forkpoint.cli.app import needs_extra
from forkpoint.cli.loading import ToolSources
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.history import Moment
from forkpoint.driver.limits import Limits
from forkpoint.driver.results import Result
from forkpoint.journal import Entry


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the shared options said."""

    store: Path | None = None
    """None: in memory."""
    temporal: str | None = None
    sources: ToolSources = field(default_factory=ToolSources)
    limits: Limits = field(default_factory=Limits)
    fsync: bool = False
    watch: Callable[[Entry], None] | None = None
    """For live progress: a backend that sees entries as they are committed passes each to this."""


@dataclass(frozen=True, kw_only=True)
class Relative:
    """A run in a tree of branches."""

    name: str
    status: str
    parent: str | None = None
    forked_at: int | None = None


@dataclass(frozen=True, kw_only=True)
class Description:
    status: str
    """One of new, running, interrupted, paused, done and error."""
    result: Result | None
    """Of the latest script, if it has ended or is paused."""
    history: list[Moment]
    family: list[Relative]
    """The run and every run related to it by forks, parents first."""


class Backend(Protocol):
    """Each method raises a `ForkpointError` for an unknown run or a request that is refused."""

    async def run(self, name: str, code: str, id: str) -> Result:
        """Creates the run if need be. A known id continues that script, or returns its recorded result."""

    async def resume(self, name: str, decisions: Decisions) -> Result:
        """Records the decisions, which may be none, and carries on to the end or the next pause."""

    async def decide(self, name: str, decisions: Decisions) -> Result | None:
        """Like `resume`, with no tools given. None if the decisions could only be recorded."""

    async def cancel(self, name: str) -> Result: ...

    async def fork(self, name: str, branch: str, at: int | None) -> None: ...

    async def describe(self, name: str) -> Description: ...


@contextlib.asynccontextmanager
async def open_backend(settings: Settings) -> AsyncIterator[Backend]:
    """Each backend is made from the settings, and is an async context manager that yields itself."""
    if settings.temporal is None:
        from forkpoint.cli.local import LocalBackend

        async with LocalBackend(settings) as local:
            yield local
    else:
        with needs_extra("temporal"):
            from forkpoint.cli.temporal import TemporalBackend
        async with TemporalBackend(settings) as remote:
            yield remote
