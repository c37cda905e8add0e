"""What the driver needs from the place where it runs: a clock, randomness, and leave to compute.

Apart from these, the driver uses only tasks, futures, locks and timers of the running event loop, in a
fixed order. That is what lets it run unchanged as Temporal workflow code.
"""

import asyncio
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from forkpoint.driver import attachments
from forkpoint.driver.threads import threads
from forkpoint.journal import Entry, Failure
from forkpoint.languages import registry
from forkpoint.languages.protocol import SLICE_FUEL, Runtime

if TYPE_CHECKING:
    from forkpoint.tools.tool import Tool

_LONG_SCRIPT_CHARS = 20_000  # parsing more than this would hold up the event loop


class World:
    """An ordinary process."""

    deterministic = False
    """True where the host replays this very code, so that nothing may depend on the rest of the process."""

    def __init__(self) -> None:
        self._spent = 0

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def token(self) -> str:
        return os.urandom(16).hex()

    def latest_runtime(self, language: str = registry.DEFAULT) -> str:
        """The runtime for a new interpreter."""
        return registry.latest(language)

    async def runtime(self, id: str) -> Runtime:
        loaded: Runtime = registry.loaded.get(id) or await self.call_blocking(load_runtime, id)
        return loaded

    async def rewrite(self, runtime: Runtime, source: str) -> str | Failure:
        """The code that runs for a script's source, or why it is refused."""
        if len(source) < _LONG_SCRIPT_CHARS or self.deterministic:
            return runtime.rewrite(source)
        code: str | Failure = await self.call_blocking(runtime.rewrite, source)
        return code

    async def as_recorded(self, entry: Entry) -> Entry:
        """In a deterministic world: the entry as it was first committed, however a replay words it."""
        return entry

    async def breathe(self, fuel: int) -> None:
        """Told of all fuel that is spent. Lets other work run now and then."""
        self._spent += fuel
        if self._spent >= SLICE_FUEL:
            self._spent = 0
            await asyncio.sleep(0)

    async def call_blocking(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return await threads.run(functools.partial(function, *args, **kwargs))

    def is_revised(self) -> bool:
        """False where a history that release 0.1.0 began goes on. Tools must then behave as they did."""
        return True

    def attachment_bytes(self) -> int | None:
        """How much a script may send as images and files. None where scripts are as they were in 0.1.0."""
        return attachments.MAX_BYTES

    def is_branch(self) -> bool:
        """True where all that runs belongs to a fork, as in a workflow that was forked from another."""
        return False

    def adapt(self, tool: "Tool") -> "Tool":
        """A tool as it must be called from here."""
        return tool


finders: list[Callable[[], World | None]] = []
"""A host adds a function that returns its world when called from inside it."""


def current_world() -> World:
    return next((world for find in finders if (world := find()) is not None), None) or World()


_loading = threading.Lock()


def load_runtime(id: str | None = None) -> Runtime:
    """Blocks, and may be called from any thread."""
    with _loading:
        return registry.runtime(id or registry.latest())


def warm(language: str, progress: Callable[[str], None] = lambda sentence: None) -> None:
    """Loads every runtime of a language, so that no script waits for a compile. Blocks."""
    registry.progress_hooks.append(progress)
    try:
        for id in registry.known(language):
            load_runtime(id)
    finally:
        registry.progress_hooks.remove(progress)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )
