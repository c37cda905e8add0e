"""The interpreters that an MCP client works with, and what a model may do to them."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from forkpoint.driver.limits import Limits
from forkpoint.driver.results import Result
from forkpoint.errors import ConflictError, NotFoundError
from forkpoint.interpreter import Branch, Interpreter
from forkpoint.store import open_store
from forkpoint.store.base import Store, StoredJournal
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import Toolbox


class Interpreters:
    def __init__(self, *, store: Path | None, tools: Sequence[Tool], limits: Limits, fsync: bool) -> None:
        self.toolbox = Toolbox(tools)
        self.default_name = f"mcp-{os.urandom(6).hex()}"
        """Each server has its own, so that two clients of one store do not meet by accident."""
        self._tools, self._limits, self._fsync = tools, limits, fsync
        self._location = store
        self._store: Store | None = None
        self.path: str | None = None
        self._open: dict[str, Interpreter] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._explored: dict[tuple[str, int], list[Branch]] = {}

    async def __aenter__(self) -> Self:
        if self._location is not None:
            self._store = await open_store(self._location)
            self.path = self._store.location
        return self

    async def __aexit__(self, *_: object) -> None:
        for interpreter in self._open.values():
            await interpreter.close()
        if self._store:
            self._store.close()

    async def get(self, name: str, *, create: bool = False) -> Interpreter:
        known = self._open.get(name)
        if name == self.default_name and known is None and not create:
            raise NotFoundError(
                "No script has run without a name since this server started. "
                "Give a name; `interpreters` lists them, including any from before a restart."
            )
        if self._store:
            # Another process may have deleted the run, or made a new one of that name.
            stored = await self._store.journal(name, create=create)
            ours = known and known._opened().journal
            known = known if isinstance(ours, StoredJournal) and ours.id == stored.id else None
        elif known is None and not create:
            raise NotFoundError(f"There is no interpreter named {name!r}.")
        self._open[name] = known or Interpreter(
            name, store=self.path, tools=self._tools, limits=self._limits, fsync=self._fsync
        )
        await self._open[name]._open()
        return self._open[name]

    async def statuses(self) -> dict[str, str]:
        if self._store:
            return {run.name: run.status for run in await self._store.runs()}
        found: dict[str, str] = {}
        for name, interpreter in list(self._open.items()):
            ledger = await interpreter._opened().ledger()
            result = ledger.result()
            found[name] = result.status if result else "unfinished" if ledger.script else "new"
        return found

    async def evaluate(self, name: str, code: str) -> Result:
        """A client that sends an unfinished script again, as after a crash, continues it."""
        interpreter = await self.get(name, create=True)
        async with self._turns[name]:
            unfinished = (await interpreter._opened().ledger()).script
            if unfinished and unfinished.source == code:
                return await interpreter.resume()
            return await interpreter.run(code)

    async def fork(self, name: str, branch: str | None, at: int | None) -> str:
        parent = await self.get(name)
        if self._store is None and branch in self._open:
            raise ConflictError(f"An interpreter named {branch!r} already exists. Choose another name.")
        child = await parent.fork(branch, at=at)
        self._open[child.name] = child
        return child.name

    async def run_branches(self, name: str) -> list[Branch]:
        parent = await self.get(name)
        async with self._turns[name]:
            # A store finds the branches that it has made before. In memory they would all run again.
            key = (name, (await parent._opened().ledger()).position)
            branches = self._explored.get(key) or await parent.run_branches()
            if self._store is None:
                self._explored[key] = branches
        self._open |= {branch.interpreter.name: branch.interpreter for branch in branches}
        return branches
