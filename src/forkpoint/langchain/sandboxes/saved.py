"""Threads' sandboxes whose files are saved in a `state_dir`.

The saved head is the truth, and an open sandbox is a cache of it: each use first checks that the head is
what the sandbox has, and ends by saving what it changed.
"""

import asyncio
import contextlib
import functools
import uuid
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from forkpoint.errors import ConflictError, ForkpointError
from forkpoint.langchain.sandboxes.threads import Make, Thread, closed_backend
from forkpoint.sandbox import Sandbox
from forkpoint.sandbox.saving.versions import BEGINNING, Overtaken, Version, Versions

T = TypeVar("T")

_REMEMBERED_THREADS = 10_000


@dataclass
class _Open:
    sandbox: Sandbox
    root: str | None
    """Of the saved files that it had last."""
    users: int = 0
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


class SavedSandboxes:
    """As `ThreadSandboxes`. What is async runs on the sandboxes' own loop."""

    def __init__(self, make: Make, most: int, versions: Versions) -> None:
        self._make, self._most, self._versions = make, most, versions
        self._open: dict[Thread, _Open] = {}
        """The one that was used longest ago comes first."""
        self._opening = 0
        self._heads: dict[Thread, Version] = {}
        self._replays: dict[Thread, str] = {}
        self._turns: weakref.WeakValueDictionary[Thread, asyncio.Lock] = weakref.WeakValueDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False

    @property
    def in_use(self) -> bool:
        return bool(self._open or self._tasks)

    def files_id(self, thread: Thread) -> str | None:
        return self._heads.get(thread, Version()).files_id

    def sandbox_id(self, thread: Thread) -> str | None:
        held = self._open.get(thread)
        return held.name if held and held.sandbox._alive else None

    def version(self, thread: Thread, after: str) -> str | None:
        return self._heads.get(thread, Version()).name or None

    async def follow(self, thread: Thread, name: str | None, replay: str | None) -> None:
        async def follow() -> None:
            if name is None:
                head = await asyncio.to_thread(self._versions.head, _key(thread))
            else:
                back = replay is not None and self._replays.get(thread) != replay
                wanted = name or (BEGINNING if back else "")
                head = await asyncio.to_thread(self._versions.follow, _key(thread), wanted, back=back)
                if replay:
                    self._replays[thread] = replay
            await self._learn(thread, head)

        await self._in_turn(thread, follow)

    @contextlib.asynccontextmanager
    async def using(self, thread: Thread, *, by_agent: bool) -> AsyncIterator[Sandbox]:
        while (held := await self._in_turn(thread, lambda: self._current(thread))) is not self._open.get(
            thread
        ):
            pass  # It was closed to make room before this task woke.
        held.users += 1
        try:
            yield held.sandbox
        except BaseException:
            with contextlib.suppress(ForkpointError):
                await self._in_turn(thread, lambda: self._save(thread, held, as_new=by_agent))
            raise
        else:
            await self._in_turn(thread, lambda: self._save(thread, held, as_new=by_agent))
        finally:
            held.users -= 1

    async def save(self, thread: Thread, *, by_agent: bool) -> None:
        """For what a paused command or a background process has changed."""
        if held := self._open.get(thread):
            with contextlib.suppress(Overtaken):
                await self._in_turn(thread, lambda: self._save(thread, held, as_new=by_agent))

    async def fork(self, thread: str, into: Sequence[str]) -> None:
        await self._copy(thread, into, functools.partial(self._versions.copy, thread, into))

    async def fork_conversation(
        self, thread: str, into: Sequence[str], name: str, *, earlier: bool, or_present: bool
    ) -> None:
        fork = functools.partial(
            self._versions.fork, thread, into, name, earlier=earlier, or_present=or_present
        )
        await self._copy(thread, into, fork)

    async def _copy(self, thread: str, into: Sequence[str], write: Callable[[], None]) -> None:
        """A copy gets its sandbox when it first needs one."""
        if self._closed:
            raise closed_backend()
        await self.save(thread, by_agent=False)
        await self._in_turn(thread, lambda: asyncio.to_thread(write))
        for each in into:
            await self._in_turn(each, functools.partial(self._end, each))

    async def drop(self, thread: Thread) -> None:
        async def drop() -> None:
            await self._end(thread)
            await asyncio.to_thread(self._versions.erase, _key(thread))
            await self._learn(thread, Version())

        await self._settle()  # A fork that was cancelled may still be giving it files.
        await self._in_turn(thread, drop)

    async def close(self) -> None:
        self._closed = True
        await self._settle()
        try:
            for thread in list(self._open):
                await self.save(thread, by_agent=False)
        finally:
            await asyncio.gather(*map(self._end, list(self._open)))

    async def _settle(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _in_turn(self, thread: Thread, work: Callable[[], Awaitable[T]]) -> T:
        """One thing at a time for each thread, and each to its end, even if its caller is cancelled."""
        turn = self._turns.setdefault(thread, asyncio.Lock())

        async def run() -> T:
            async with turn:
                return await work()

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(task)

    async def _learn(self, thread: Thread, head: Version) -> None:
        """Notes the head, and ends a sandbox that has other files."""
        self._heads[thread] = head
        if len(self._heads) > _REMEMBERED_THREADS:  # Each step of a conversation asks again.
            oldest = next(each for each in self._heads if each != thread)
            del self._heads[oldest]
            self._replays.pop(oldest, None)
        if (held := self._open.get(thread)) and (held.root != head.root or not held.sandbox._alive):
            await self._end(thread)

    async def _end(self, thread: Thread) -> None:
        if held := self._open.pop(thread, None):
            await held.sandbox.close()

    async def _current(self, thread: Thread) -> _Open:
        while not self._closed:
            head = await asyncio.to_thread(self._versions.head, _key(thread))
            await self._learn(thread, head)
            if thread in self._open:
                self._open[thread] = self._open.pop(thread)
                return self._open[thread]
            with contextlib.suppress(Overtaken):
                await self._start(thread, head.root)
        raise closed_backend()

    async def _start(self, thread: Thread, root: str | None) -> None:
        await self._make_room()
        self._opening += 1
        try:
            restore = functools.partial(self._versions.restore, _key(thread), root) if root else None
            sandbox = await self._make(thread, restore)
            try:
                await sandbox._with_live(lambda live: live.space.track(restored=root is not None))
            except BaseException:
                await sandbox.close()
                raise
            held = self._open[thread] = _Open(sandbox, root)
        finally:
            self._opening -= 1
        if root is None:  # Going back to before the first command must not need the seed to be the same.
            await self._save(thread, held, as_new=False)

    async def _make_room(self) -> None:
        async def retire(thread: Thread) -> None:
            if (held := self._open.get(thread)) and not held.users:
                with contextlib.suppress(Overtaken):
                    await self._save(thread, held, as_new=False)
                if not held.users:
                    await self._end(thread)

        tried: set[Thread] = set()
        while len(self._open) + self._opening >= self._most:
            idle = [each for each, held in self._open.items() if not held.users and each not in tried]
            if not idle:
                raise ConflictError(
                    f"This SandboxBackend may hold {self._most:,} sandboxes, and all are in use. "
                    "Try again later, or raise max_sandboxes."
                )
            tried.add(idle[0])
            with contextlib.suppress(ForkpointError):  # One whose files cannot be saved stays open.
                await self._in_turn(idle[0], functools.partial(retire, idle[0]))

    async def _save(self, thread: Thread, held: _Open, *, as_new: bool) -> None:
        if self._open.get(thread) is not held or not held.sandbox._alive:
            raise Overtaken(
                "The sandbox was ended before it could save its files. The next command has them as they "
                "were last saved."
            )
        space = held.sandbox._opened().space
        with await space.bundle(whole=False) as bundle:
            if bundle.read(1):
                bundle.seek(0)
                save = functools.partial(self._versions.save, _key(thread), held.root, bundle, as_new=as_new)
                try:
                    head = await asyncio.to_thread(save)
                except Overtaken:
                    await self._end(thread)
                    raise
                held.root = head.root
                await self._learn(thread, head)
        await space.mark_saved()


def _key(thread: Thread) -> str:
    return thread or ""
