"""Ctrl-C under `invoke`. It reaches only the main thread, and a script runs on another, with its own loop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator

from forkpoint.driver.run import Run
from forkpoint.langchain.internals import GraphTask
from forkpoint.langchain.internals.hooks import Halt


@contextlib.contextmanager
def when_abandoned(task: GraphTask, stop: Callable[[], Awaitable[object]]) -> Iterator[None]:
    """Awaits `stop` if the invocation is abandoned during the block, which then ends with `Halt`."""
    if not task.abandonments:
        yield
        return
    signals = [asyncio.wrap_future(each) for each in task.abandonments]

    async def watch() -> None:
        await asyncio.wait(signals, return_when=asyncio.FIRST_COMPLETED)
        await stop()

    watching = asyncio.create_task(watch())
    try:
        yield
    except asyncio.CancelledError:
        if not task.abandoned:
            raise
    finally:
        for each in (watching, *signals):
            each.cancel()
    if task.abandoned:
        raise Halt(KeyboardInterrupt())


async def stop_run(run: Run) -> None:
    """No call starts. Those that are running cannot be cut off, so they finish and are recorded."""
    async with run.quiet(None):
        run.interrupt(Halt(KeyboardInterrupt()))


def canceller() -> Callable[[], Awaitable[None]]:
    """A way to stop that cancels the asyncio task which asks for it, as Ctrl-C does under `ainvoke`."""
    running = asyncio.current_task()

    async def cancel() -> None:
        if running:
            running.cancel()

    return cancel
