"""The server's sandboxes and tags, by name. They live in this process and end with it."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, ForkpointError, NotFoundError
from forkpoint.sandbox import Sandbox, Snapshot
from forkpoint.server.replies import Refusal


@dataclass(frozen=True)
class _Named:
    sandbox: Sandbox
    about: dict[str, Any]


@dataclass(frozen=True)
class _Tagged:
    snapshot: Snapshot
    about: dict[str, Any]


class Sandboxes:
    def __init__(self, make: Callable[..., Sandbox], limit: int) -> None:
        self._make, self._limit, self._world = make, limit, World()
        self._sandboxes: dict[str, _Named] = {}
        self._tags: dict[str, _Tagged] = {}
        self._coming: set[tuple[str, str]] = set()
        """The sandboxes and tags that are being made."""

    def listing(self) -> dict[str, Any]:
        return {
            "sandboxes": [each.about for each in self._sandboxes.values()],
            "tags": [each.about for each in self._tags.values()],
        }

    def get(self, name: str) -> Sandbox:
        return self._named(name).sandbox

    @contextlib.contextmanager
    def using(self, name: str) -> Iterator[Sandbox]:
        """For work that another client may cut short by deleting the sandbox."""
        named = self._named(name)
        try:
            yield named.sandbox
        except ForkpointError as error:
            if self._sandboxes.get(name) is named:
                raise
            raise NotFoundError(f"The sandbox {name!r} was deleted before this finished.") from error

    async def create(self, name: str | None, env: dict[str, str]) -> dict[str, Any]:
        name = name or self._new_name()
        with self._reserved("sandbox", [name]):
            return self._keep(name, await self._make(env=env).open())

    async def spawn(self, tag: str, name: str | None, hint: str | None) -> dict[str, Any]:
        name, tagged = name or self._new_name(), self._tagged(tag)
        with self._reserved("sandbox", [name]):
            return self._keep(name, await tagged.snapshot.spawn(hint=hint), tag=tag, hint=hint)

    async def tag(self, name: str, tag: str) -> dict[str, Any]:
        with self.using(name) as sandbox, self._reserved("tag", [tag]):
            snapshot = await sandbox.snapshot()
        about = {"tag": tag, "sandbox": name, "pause_ms": snapshot.pause_ms, "created": self._world.now()}
        self._tags[tag] = _Tagged(snapshot, about)
        return about

    async def branch(self, parent: str, hints: list[str]) -> dict[str, Any]:
        """All the branches or none, from one pause."""
        numbered = (f"{parent}.{number}" for number in itertools.count(1))
        free = (name for name in numbered if not self._is_taken("sandbox", name))
        names = list(itertools.islice(free, min(len(hints), self._limit + 1)))
        with self.using(parent) as sandbox, self._reserved("sandbox", names):
            async with await sandbox.snapshot() as snapshot:
                spawning = [snapshot.spawn(hint=hint) for hint in hints]
                made = await asyncio.gather(*spawning, return_exceptions=True)
            opened = [each for each in made if isinstance(each, Sandbox)]
            for each in made:
                if isinstance(each, BaseException):
                    await asyncio.gather(*(branch.close() for branch in opened))
                    raise each
        branches = [
            self._keep(name, branch, parent=parent, hint=hint)
            for name, branch, hint in zip(names, opened, hints, strict=True)
        ]
        return {"pause_ms": snapshot.pause_ms, "branches": branches}

    async def delete(self, name: str) -> None:
        sandbox = self.get(name)
        del self._sandboxes[name]
        await sandbox.close()

    async def delete_tag(self, tag: str) -> None:
        snapshot = self._tagged(tag).snapshot
        del self._tags[tag]
        await snapshot.close()

    async def close(self) -> None:
        closing = [*map(self.delete, self._sandboxes), *map(self.delete_tag, self._tags)]
        await asyncio.gather(*closing, return_exceptions=True)

    def _named(self, name: str) -> _Named:
        if name not in self._sandboxes:
            raise NotFoundError(f"There is no sandbox named {name!r:.120}. Sandboxes end with the server.")
        return self._sandboxes[name]

    def _tagged(self, tag: str) -> _Tagged:
        if tag not in self._tags:
            raise NotFoundError(f"There is no tag {tag!r:.120}. Tags end with the server.")
        return self._tags[tag]

    def _new_name(self) -> str:
        return f"sandbox-{self._world.token()[:10]}"

    def _keep(self, name: str, sandbox: Sandbox, **origin: str | None) -> dict[str, Any]:
        about = {"name": name, "parent": None, "tag": None, "hint": None, "created": self._world.now()}
        self._sandboxes[name] = _Named(sandbox, about | origin)
        return self._sandboxes[name].about

    def _is_taken(self, kind: str, name: str) -> bool:
        return name in (self._tags if kind == "tag" else self._sandboxes) or (kind, name) in self._coming

    @contextlib.contextmanager
    def _reserved(self, kind: str, names: list[str]) -> Iterator[None]:
        if len(self._sandboxes) + len(self._tags) + len(self._coming) + len(names) > self._limit:
            message = f"The server keeps at most {self._limit} sandboxes and tags (--max-sandboxes)."
            raise Refusal(429, "too_many", f"{message} Delete some.")
        for name in names:
            if self._is_taken(kind, name):
                raise ConflictError(
                    f"A {kind} named {name!r} already exists. Choose another name, or delete it."
                )
        claims = {(kind, name) for name in names}
        self._coming |= claims
        try:
            yield
        finally:
            self._coming -= claims
