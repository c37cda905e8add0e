"""The backend for runs in an SQLite store, or in memory."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from forkpoint.cli.backend import Description, Relative, Settings
from forkpoint.cli.terminal import say
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.history import moments
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.results import Result
from forkpoint.driver.run import Run
from forkpoint.errors import NotFoundError
from forkpoint.interpreter import Branch, Interpreter
from forkpoint.journal import Entry
from forkpoint.store import open_store
from forkpoint.store.base import Journal, RunInfo, Store
from forkpoint.tools.tool import Tool


class LocalBackend:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stack = contextlib.AsyncExitStack()
        self._tools: list[Tool] | None = None
        self._interpreters: dict[str, Interpreter] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def run(self, name: str, code: str, id: str) -> Result:
        run = await self._watched(name, create=True)
        ended = await run.journal.find(id)
        with self._naming_the_options():
            result = await run.script(code, id)
        if ended:  # or an old result would pass for a new one
            say("This is the recorded result. To run the script again, give it a new --id.")
        return result

    async def resume(self, name: str, decisions: Decisions) -> Result:
        run = await self._watched(name)
        with self._naming_the_options():
            return await run.resume(decisions)

    async def decide(self, name: str, decisions: Decisions) -> Result | None:
        run = await self._watched(name)
        surface = (await run.ledger()).surface
        if surface is None or not surface.tools:
            return await run.resume(decisions)
        await run.decide(decisions)
        return None

    async def cancel(self, name: str) -> Result:
        return await (await self._interpreter(name)).cancel()

    async def fork(self, name: str, branch: str, at: int | None) -> None:
        child = await (await self._interpreter(name)).fork(branch, at=at)
        await child.close()

    async def describe(self, name: str) -> Description:
        store = await self._store()
        entries = await (await store.journal(name)).read(0)
        ledger = Ledger()
        for entry in entries:
            ledger.apply(entry)
        info = await store.get(name)
        runs = await store.runs(family=info.family)
        return Description(
            status=info.status,
            result=ledger.result(),
            history=list(moments(entries)),
            family=_family(runs, name),
        )

    async def run_branches(self, name: str) -> list[Branch]:
        branches = await (await self._interpreter(name)).run_branches()
        for branch in branches:
            self._stack.push_async_callback(branch.interpreter.close)
        return branches

    async def is_unfinished(self, name: str) -> bool:
        """Whether we got as far as opening this stored run, and it has a script to carry on."""
        opened = name in self._interpreters
        return opened and (await (await self._store()).get(name)).status in ("interrupted", "paused")

    async def save(self, name: str, path: Path) -> bool:
        """Copies a run from memory into a store. False if it has not begun."""
        interpreter = self._interpreters.get(name)
        entries = await interpreter._opened().journal.read(0) if interpreter else []
        if len(entries) < 2:
            return False
        with contextlib.closing(await open_store(path)) as store:
            await store.create(name, entries=entries)
        return True

    @contextlib.contextmanager
    def _naming_the_options(self) -> Iterator[None]:
        """With no tools there are no decisions either, so what cannot be found is a tool."""
        try:
            yield
        except NotFoundError as error:
            if self._settings.sources:
                raise
            raise NotFoundError(f"{error} This command has no --tools or --mcp.") from error

    async def _store(self) -> Store:
        assert self._settings.store is not None
        return self._stack.enter_context(
            contextlib.closing(await open_store(self._settings.store, create=False))
        )

    async def _interpreter(self, name: str, *, create: bool = False) -> Interpreter:
        settings = self._settings
        if name not in self._interpreters:
            if not create:
                await (await self._store()).journal(
                    name
                )  # refuses an unknown run, which Interpreter would create
            if self._tools is None:
                self._tools = await self._stack.enter_async_context(settings.sources.open())
            self._interpreters[name] = await self._stack.enter_async_context(
                Interpreter(
                    name,
                    store=settings.store,
                    tools=self._tools,
                    limits=settings.limits,
                    fsync=settings.fsync,
                )
            )
        return self._interpreters[name]

    async def _watched(self, name: str, *, create: bool = False) -> Run:
        run = (await self._interpreter(name, create=create))._opened()
        if watch := self._settings.watch:
            ledger = await run.ledger()
            for entry in await run.journal.read(ledger.script_position - 1) if ledger.script else ():
                watch(entry)
            _tap(run.journal, watch)
        return run


def _tap(journal: Journal, watch: Callable[[Entry], None]) -> None:
    append = journal.append

    async def watched(position: int, entry: Entry) -> None:
        await append(position, entry)
        watch(entry)

    journal.append = watched  # type: ignore[method-assign]


def _family(runs: list[RunInfo], name: str) -> list[Relative]:
    """`runs` is oldest first, so a parent comes before its branches."""
    roots: dict[str, str] = {}
    for run in runs:
        roots[run.name] = run.name if run.parent is None else roots[run.parent]
    return [
        Relative(name=run.name, status=run.status, parent=run.parent, forked_at=run.forked_at)
        for run in runs
        if roots[run.name] == roots[name]
    ]
