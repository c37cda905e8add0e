"""Finding the checkpoint to fork at, and keeping a running parent still while it is read."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.errors import BusyError, NotFoundError
from forkpoint.langchain.branching.threads import Agent, Saver, open_calls, task_statuses
from forkpoint.langchain.hints import activity
from forkpoint.langchain.journal import copies, listing
from forkpoint.langchain.journal.savers import address

# A graph stores its steps in the background, and never does if it was cancelled at the wrong moment.
_STORE_SECONDS = 5.0
_POLL_SECONDS = 0.002


@dataclass(frozen=True)
class Cut:
    head: CheckpointTuple
    scripts: copies.Cuts
    """Where the scripts that are running in this process stand."""
    waiting: frozenset[str]
    """Tool calls that have begun and are not running here: paused, cut off, or in another process."""

    @property
    def begun(self) -> frozenset[str]:
        return self.waiting | _tasks_of(self.scripts)


@contextlib.asynccontextmanager
async def still(saver: Saver, thread: str, timeout: float) -> AsyncIterator[Cut]:
    """Holds new tool calls, waits for running ones, and yields the checkpoint that has all their results.

    A script is not waited for, only its calls. Nor is a model call: it changes nothing, and each branch asks
    for itself, with its own hint.
    """
    watch = activity.Watch(saver, thread)
    with watch.holding():
        deadline = time.monotonic() + timeout
        while True:
            await watch.look()
            _require_stored_steps(watch.now(), thread)
            # Scripts are let go between tries, since a running tool may be waiting for one of its own.
            async with copies.hold(
                saver, thread, round(max(deadline - time.monotonic(), _POLL_SECONDS), 3)
            ) as scripts:
                if not (running := _running(watch.now(), scripts)):
                    head = await _caught_up(saver, thread, watch.now())
                    others = [task for task in open_calls(head) if task not in _tasks_of(scripts)]
                    waiting = [task for task in others if await listing.has_begun(saver, thread, task)]
                    if not (
                        running := _running(watch.now(), scripts)
                    ):  # a retry of a call gets past the hold
                        yield Cut(head, scripts, frozenset(waiting))
                        return
            if time.monotonic() > deadline:
                raise BusyError(
                    f"Cannot fork: calls were still running after {timeout:g} s ({', '.join(running)}). "
                    "Try again with a longer timeout, or fork at an earlier checkpoint."
                )
            await asyncio.sleep(_POLL_SECONDS)


async def stored_at(saver: Saver, thread: str, checkpoint: str | None = None) -> CheckpointTuple:
    if stored := await saver.aget_tuple(address(thread, "", checkpoint)):
        return stored
    if checkpoint:
        raise NotFoundError(f"Thread {thread!r} has no checkpoint {checkpoint!r}. See aget_state_history().")
    raise NotFoundError(f"Thread {thread!r} has no checkpoint. Check its id, or run the agent on it first.")


async def before_model_call(
    agent: Agent, config: RunnableConfig, number: int | None = None
) -> RunnableConfig:
    """The config of the moment before the thread's nth model call, or before its latest."""
    states = {
        state.config["configurable"]["checkpoint_id"]: state
        async for state in agent.aget_state_history(config)
    }
    moments: list[RunnableConfig] = []
    state = next(iter(states.values()), None)
    while state:  # by parents, since the history also lists what time travel has left behind
        if "model" in state.next:
            moments.insert(0, state.config)
        state = (
            states.get(state.parent_config["configurable"]["checkpoint_id"]) if state.parent_config else None
        )
    if not moments or not 0 < (number or 1) <= len(moments):
        raise NotFoundError(
            f"This run has {len(moments)} steps, so it cannot be forked after step {(number or 1) - 1}."
        )
    return moments[number - 1 if number else -1]


def _tasks_of(scripts: copies.Cuts) -> set[str]:
    return {segment.partition(".")[0] for segment in scripts}


def _running(now: activity.Activity, scripts: copies.Cuts) -> list[str]:
    """The tools to wait for."""
    still = now.queued | _tasks_of(scripts)
    return sorted({tool for task, tool in now.running.items() if task not in still})


def _require_stored_steps(now: activity.Activity, thread: str) -> None:
    if now.busy and not now.stores_steps:
        raise BusyError(
            f'Cannot fork thread {thread!r} while it runs with durability="exit", which stores nothing '
            "until the end. Wait for it, or run it with the default durability."
        )


async def _caught_up(saver: Saver, thread: str, done: activity.Activity) -> CheckpointTuple:
    deadline = time.monotonic() + _STORE_SECONDS
    while time.monotonic() < deadline:
        head = await saver.aget_tuple(address(thread))
        if head and _holds_all(head, done):
            return head
        if not done.checkpoint:
            break
        await asyncio.sleep(_POLL_SECONDS)
    return await stored_at(saver, thread)


def _holds_all(head: CheckpointTuple, done: activity.Activity) -> bool:
    if head.checkpoint["id"] != done.checkpoint:
        return head.checkpoint["id"] > done.checkpoint
    stored = task_statuses(head)
    ended = {task for task, status in stored.items() if status.finished or status.error}
    return done.finished <= ended and done.paused <= stored.keys()
