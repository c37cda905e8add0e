"""Wraps how a resumed invocation stores its steps, so that something can be done around each. See `hooks`."""

import contextlib
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.prebuilt import ToolNode
from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop
from langgraph.types import Command

from forkpoint.langchain.internals.checkpointer import Checkpointer

BlockOn = Callable[[Coroutine[Any, Any, None]], None]


class Gate(Protocol):
    """For one invocation. Under `invoke` it is called from several threads, each with an event loop."""

    async def enter(self, checkpoint: str) -> None:
        """Raises unless the step that follows this checkpoint may be stored."""

    async def leave(self, checkpoint: str) -> None:
        """The next checkpoint has been stored. If this raises, nothing is done from that checkpoint."""

    def give_up(self) -> None:
        """A step could not be stored, so no later one will be."""


def gate_resumed_agents(
    is_ours: Callable[[ToolNode], bool], gate: Callable[[Checkpointer, str], Gate], block_on: BlockOn
) -> None:
    """`gate` gets the invocation's thread and namespace. `block_on` runs its methods under `invoke`."""
    enter, aenter = SyncPregelLoop.__enter__, AsyncPregelLoop.__aenter__

    def attach(loop: Any, *, sync: bool) -> None:
        node = getattr(loop.nodes.get("tools"), "bound", None)
        if _is_resumed(loop) and isinstance(node, ToolNode) and is_ours(node):
            settings = loop.config[keys.CONF]
            thread = Checkpointer(loop.checkpointer, str(settings["thread_id"]), sync=sync, settings=settings)
            namespace = settings.get(keys.CONFIG_KEY_CHECKPOINT_NS, "")
            _Steps(loop, gate(thread, namespace), block_on).attach(sync=sync)

    def entering(loop: Any) -> Any:
        entered = enter(loop)
        attach(loop, sync=True)
        return entered

    async def aentering(loop: Any) -> Any:
        entered = await aenter(loop)
        attach(loop, sync=False)
        return entered

    setattr(SyncPregelLoop, "__enter__", entering)  # noqa: B010
    setattr(AsyncPregelLoop, "__aenter__", aentering)  # noqa: B010


def _is_resumed(loop: Any) -> bool:
    if not loop.checkpointer or loop.durability == "exit":
        return False
    has_no_input = loop.input is None or isinstance(loop.input, Command)
    return bool(loop.config[keys.CONF].get(keys.CONFIG_KEY_RESUMING, has_no_input))


class _Steps:
    def __init__(self, loop: Any, gate: Gate, block_on: BlockOn) -> None:
        self._loop, self._gate, self._block_on = loop, gate, block_on
        self._put, self._put_writes = loop._checkpointer_put_after_previous, loop.checkpointer_put_writes
        goes_back = loop.is_replaying or loop.config[keys.CONF].get(keys.CONFIG_KEY_REPLAY_STATE)
        self._revisited = loop.checkpoint["id"] if goes_back else None
        """The user has chosen this checkpoint, which may well have a next step already."""
        self._results: set[str] = set()
        """The tasks whose writes end a step."""

    def attach(self, *, sync: bool) -> None:
        self._loop._checkpointer_put_after_previous = self._put_step if sync else self._aput_step
        self._loop.checkpointer_put_writes = self._put_result if sync else self._aput_result
        self._loop.put_writes = self._take_writes

    def _take_writes(self, task_id: str, writes: Sequence[tuple[str, Any]], **options: Any) -> None:
        """By the time that they are stored, the loop may have forgotten the task."""
        task = getattr(self._loop, "tasks", {}).get(task_id)
        # Tool calls are left out: workers may share those of one step, and journals keep them apart.
        if task and task.name != "tools" and any(key not in WRITES_IDX_MAP for key, _ in writes):
            self._results.add(task_id)
        type(self._loop).put_writes(self._loop, task_id, writes, **options)

    def _put_result(self, config: RunnableConfig, writes: Any, task_id: str, *rest: Any) -> None:
        with self._storing(config if task_id in self._results else None) as after:
            if after:
                self._block_on(self._gate.enter(after))
            self._put_writes(config, writes, task_id, *rest)

    async def _aput_result(self, config: RunnableConfig, writes: Any, task_id: str, *rest: Any) -> None:
        with self._storing(config if task_id in self._results else None) as after:
            if after:
                await self._gate.enter(after)
            await self._put_writes(config, writes, task_id, *rest)

    def _put_step(self, previous: Any, writes: Any, config: RunnableConfig, *rest: Any) -> None:
        with self._storing(config) as after:
            if after:
                self._block_on(self._gate.enter(after))
            self._put(previous, writes, config, *rest)
            if after:
                self._block_on(self._gate.leave(after))

    async def _aput_step(self, previous: Any, writes: Any, config: RunnableConfig, *rest: Any) -> None:
        with self._storing(config) as after:
            if after:
                await self._gate.enter(after)
            await self._put(previous, writes, config, *rest)
            if after:
                await self._gate.leave(after)

    @contextlib.contextmanager
    def _storing(self, config: RunnableConfig | None) -> Iterator[str | None]:
        """Yields the id of the checkpoint that the step follows, if the gate has a say."""
        after = config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_ID) if config else None
        try:
            yield None if after == self._revisited else after
        except BaseException:
            if after:
                self._gate.give_up()
            raise
