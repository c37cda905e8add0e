"""Where the commands find runs: in a store, or on a Temporal server."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from forkpoint.cli.app import needs_extra
from forkpoint.cli.loading import ToolSources
from forkpoint.driver.endings import Wording
from forkpoint.driver.limits import Limits
from forkpoint.driver.run import Setup
from forkpoint.errors import NotFoundError
from forkpoint.journal import Entry
from forkpoint.runs.agents import OpenThreads, Threads
from forkpoint.runs.kinds import Handle, Kind
from forkpoint.runs.needs import ToolMissing
from forkpoint.runs.stored import StoredRuns
from forkpoint.store import open_store
from forkpoint.store.base import Store
from forkpoint.store.names import require_labels
from forkpoint.tools.toolbox import Toolbox

T = TypeVar("T")

WORDING = Wording(repair="run it with --repair", allow_changed="--allow-changed")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the shared options said."""

    store: str | None = None
    """None: in memory."""
    temporal: str | None = None
    sources: ToolSources = field(default_factory=ToolSources)
    limits: Limits = field(default_factory=Limits)
    fsync: bool = False
    language: str | None = None
    """None: the run's own, or JavaScript for a new run."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """For a run that the command may create."""
    attachments: Path | None = None
    """The folder in which to save them."""
    watch: Callable[[Entry], None] | None = None
    """For live progress: it is given each entry as that is committed."""


@contextlib.asynccontextmanager
async def open_runs(settings: Settings, *, create: bool = False) -> AsyncIterator[Kind]:
    if settings.temporal is not None:
        with needs_extra("temporal"):
            from forkpoint.cli.temporal import temporal_runs
        async with temporal_runs(
            settings.temporal,
            settings.sources,
            limits=settings.limits,
            language=settings.language,
            watch=settings.watch,
        ) as remote:
            yield remote
        return
    watch = settings.watch
    async with settings.sources.open() as tools:
        listener = (lambda _, entry: watch(entry)) if watch else None
        setup = Setup(
            toolbox=Toolbox(tools),
            limits=settings.limits,
            listener=listener,
            language=settings.language,
            wording=WORDING,
        )
        store = await open_store(settings.store, create=create, fsync=settings.fsync)
        runs = StoredRuns(store, setup, threads=threads_in(store))
        try:
            yield runs
        finally:
            await runs.close()


async def find_run(runs: Kind, name: str, settings: Settings, *, create: bool) -> Handle:
    if create:
        return await runs.find_or_create(name, settings.labels)
    run = await runs.find(name)
    if settings.labels:
        require_labels(name, (await run.record()).labels, settings.labels)
    return run


def using(store: str, temporal: str | None, action: Callable[[Kind], Awaitable[T]]) -> T:
    """For a command that needs no tools."""

    async def act() -> T:
        async with open_runs(Settings(store=store, temporal=temporal)) as runs:
            return await action(runs)

    return asyncio.run(act())


@contextlib.contextmanager
def tools_explained(settings: Settings) -> Iterator[None]:
    """If a tool is missing because the command was given none, the error says so."""
    try:
        yield
    except ToolMissing as error:
        if settings.sources:
            raise
        raise NotFoundError(f"{error} This command has no --tools or --mcp.") from error


def threads_in(store: Store) -> OpenThreads:
    """LangChain takes seconds to import, so that is left until an agent's thread has to be read."""

    @contextlib.asynccontextmanager
    async def opened() -> AsyncIterator[Threads]:
        with needs_extra("langchain"):
            module = await asyncio.to_thread(importlib.import_module, "forkpoint.cli.agent.threads")
        async with module.open_threads(store) as threads:
            yield threads

    return opened
