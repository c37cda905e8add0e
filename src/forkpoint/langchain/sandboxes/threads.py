"""One sandbox for each thread of an agent. All but `files_id` runs on the sandboxes' own loop."""

import asyncio
import uuid
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from forkpoint.errors import ConflictError, UsageError
from forkpoint.sandbox import Sandbox

Thread = str | None
"""None stands for all use outside a thread."""


class _Held(NamedTuple):
    sandbox: Sandbox
    files_id: str


class ThreadSandboxes:
    def __init__(self, make: Callable[[], Sandbox], most: int) -> None:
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

    async def get(self, thread: Thread) -> Sandbox:
        """The thread's sandbox, or a new one if it has none or that was ended from outside."""
        while not (held := self._living(thread)):
            self._require_open()
            self._require_room([thread])
            await asyncio.shield(self._opening.get(thread) or self._begin(self._open(thread), [thread]))
        return held.sandbox

    async def fork(self, thread: Thread, into: Sequence[str]) -> None:
        """If a copy cannot be made, every thread keeps what it had."""
        self._require_open()
        if held := self._living(thread):
            self._require_room(into)
            await asyncio.shield(self._begin(self._copy(held, into), into))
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

    async def _copy(self, held: _Held, into: Sequence[str]) -> None:
        async with await held.sandbox.snapshot() as snapshot:
            made = await asyncio.gather(*(snapshot.spawn() for _ in into), return_exceptions=True)
        copies = [each for each in made if isinstance(each, Sandbox)]
        if failure := next((each for each in made if isinstance(each, BaseException)), None):
            await asyncio.gather(*(each.close() for each in copies))
            raise failure
        await self._keep({name: _Held(each, held.files_id) for name, each in zip(into, copies, strict=True)})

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
            raise UsageError("This SandboxBackend is closed. Make another.")

    def _require_room(self, threads: Sequence[Thread]) -> None:
        """Ending an idle sandbox instead would lose files that exist nowhere else."""
        if len({*filter(self._living, self._held), *self._opening, *threads}) > self._most:
            raise ConflictError(
                f"This SandboxBackend may hold {self._most:,} sandboxes. Call drop_files(thread_id) for "
                "threads that are over, or raise max_sandboxes."
            )

    async def _open(self, thread: Thread) -> None:
        await self._keep({thread: _Held(await self._make().open(), uuid.uuid4().hex)})

    async def _keep(self, new: dict[Thread, _Held]) -> None:
        unwanted = [self._held[thread] for thread in new if thread in self._held]
        if self._closed:
            unwanted += new.values()
        else:
            self._held.update(new)
        await asyncio.gather(*(each.sandbox.close() for each in unwanted))
