"""One sandbox for each thread of an agent. It has the only copy of the thread's files."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from forkpoint.errors import ConflictError, UsageError
from forkpoint.sandbox import Sandbox

Thread = str | None
"""None stands for all use outside a thread."""
Make = Callable[[Thread, Callable[[BinaryIO], object] | None], Awaitable[Sandbox]]
"""Opens a thread's sandbox: from its seed, or from the bundle of saved files that a function writes."""


@dataclass
class _Held:
    sandbox: Sandbox
    files_id: str
    follows: set[str] = field(default_factory=set)
    """The names of versions that these files came after. Empty until a conversation has used them."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


def closed_backend() -> UsageError:
    return UsageError("This SandboxBackend is closed. Make another.")


class ThreadSandboxes:
    """What is async runs on the sandboxes' own loop."""

    def __init__(self, make: Make, most: int) -> None:
        self._make, self._most = make, most
        self._held: dict[Thread, _Held] = {}
        self._opening: dict[Thread, asyncio.Task[None]] = {}
        self._closed = False

    @property
    def in_use(self) -> bool:
        return bool(self._held or self._opening)

    def files_id(self, thread: Thread) -> str | None:
        held = self._living(thread)
        return held.files_id if held else None

    def sandbox_id(self, thread: Thread) -> str | None:
        held = self._living(thread)
        return held.name if held else None

    def version(self, thread: Thread, after: str) -> str | None:
        """The name for a conversation to hold from now on, in place of `after`."""
        if held := self._living(thread):
            held.follows.update((after, held.name))
        return held.name if held else None

    async def follow(self, thread: Thread, name: str | None, replay: str | None) -> None:
        """Comes before each step of a conversation.

        Args:
            name: The version that it holds: "" if it has none yet, and None if it keeps none.
            replay: Identifies the run, if that was told to go back to an earlier checkpoint.
        """
        held = self._living(thread)
        if held and name and held.follows and name not in held.follows:  # It went on without these files.
            await self.drop(thread)

    @contextlib.asynccontextmanager
    async def using(self, thread: Thread, *, by_agent: bool) -> AsyncIterator[Sandbox]:
        yield await self.get(thread)

    async def save(self, thread: Thread, *, by_agent: bool) -> None:
        """There is nowhere to save to."""

    async def get(self, thread: Thread) -> Sandbox:
        """The thread's sandbox, or a new one if it has none or that was ended from outside."""
        while not (held := self._living(thread)):
            self._require_open()
            self._require_room([thread])
            await asyncio.shield(self._opening.get(thread) or self._begin(self._open(thread), [thread]))
        return held.sandbox

    async def fork_conversation(
        self, thread: str, into: Sequence[str], name: str, *, earlier: bool, or_present: bool
    ) -> None:
        """Only the present files exist. If they are stale, so are the copies, which `follow` will see."""
        sources = filter(None, map(self._living, (thread, *into)))
        follows = {each for held in sources for each in held.follows}
        await self.fork(thread, into, follows | {name} if earlier else follows)

    async def fork(self, thread: Thread, into: Sequence[str], follows: Collection[str] = ()) -> None:
        """If a copy cannot be made, every thread keeps what it had."""
        self._require_open()
        if held := self._living(thread):
            self._require_room(into)
            await asyncio.shield(self._begin(self._copy(held, into, follows), into))
        else:
            await asyncio.gather(*map(self.drop, into))

    def _begin(self, work: Coroutine[Any, Any, None], threads: Sequence[Thread]) -> asyncio.Task[None]:
        """It goes on if its caller is cancelled, and `drop` waits for it, so no sandbox is left unowned."""

        def forget(task: asyncio.Task[None]) -> None:
            for thread in threads:
                if self._opening.get(thread) is task:
                    del self._opening[thread]

        task = asyncio.create_task(work)
        task.add_done_callback(forget)
        self._opening.update(dict.fromkeys(threads, task))
        return task

    async def _copy(self, held: _Held, into: Sequence[str], follows: Collection[str]) -> None:
        async with await held.sandbox.snapshot() as snapshot:
            made = await asyncio.gather(*(snapshot.spawn() for _ in into), return_exceptions=True)
        copies = [each for each in made if isinstance(each, Sandbox)]
        if failure := next((each for each in made if isinstance(each, BaseException)), None):
            await asyncio.gather(*(each.close() for each in copies))
            raise failure
        await self._keep(
            {name: _Held(each, held.files_id, set(follows)) for name, each in zip(into, copies, strict=True)}
        )

    async def drop(self, thread: Thread) -> None:
        if opening := self._opening.get(thread):
            await asyncio.wait([opening])
        if held := self._held.pop(thread, None):
            await held.sandbox.close()

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*map(self.drop, {*self._held, *self._opening}))

    def _living(self, thread: Thread) -> _Held | None:
        held = self._held.get(thread)
        return held if held and held.sandbox._alive else None

    def _require_open(self) -> None:
        if self._closed:
            raise closed_backend()

    def _require_room(self, threads: Sequence[Thread]) -> None:
        """Ending an idle sandbox instead would lose files that exist nowhere else."""
        if len({*filter(self._living, self._held), *self._opening, *threads}) > self._most:
            raise ConflictError(
                f"This SandboxBackend may hold {self._most:,} sandboxes. Call drop_files(thread_id) for "
                "threads that are over, raise max_sandboxes, or give it a state_dir."
            )

    async def _open(self, thread: Thread) -> None:
        await self._keep({thread: _Held(await self._make(thread, None), uuid.uuid4().hex)})

    async def _keep(self, new: dict[Thread, _Held]) -> None:
        unwanted = [self._held[thread] for thread in new if thread in self._held]
        if self._closed:
            unwanted += new.values()
        else:
            self._held.update(new)
        await asyncio.gather(*(each.sandbox.close() for each in unwanted))
