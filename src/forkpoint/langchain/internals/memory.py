"""Which checkpoint a sub-agent with `checkpointer=True` starts from.

Such a sub-agent keeps one history for all its calls, its *memory*, in a namespace without task ids. LangGraph
loads that history's latest checkpoint, which may be from a timeline that the thread has left, and cannot tell
whether it is an earlier call's end or this call's middle. So each checkpoint is stamped with the call that
made it, and the agent's state names each memory's *head*: its last checkpoint in this timeline.
"""

import contextvars
from collections.abc import Coroutine, Mapping
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop

from forkpoint.langchain.internals.task import GraphTask

T = TypeVar("T")

_CALL, _OUTERMOST_CALL = "forkpoint_call", "forkpoint_outermost_call"


class Memories:
    """Of all the sub-agents under one call of the outermost agent."""

    def __init__(self, task: GraphTask, call: str, heads: Mapping[str, str]) -> None:
        """`call` is that call's namespace. `heads` has a checkpoint's id for each memory's namespace."""
        self.task, self.call, self.heads = task, call, heads
        self.loops: dict[str, Any] = {}

    async def moved(self, *, resumed: bool) -> dict[str, str]:
        """The heads that the call has changed. Before it `resumed`, it may have visited other memories."""
        found = {namespace: loop.checkpoint["id"] for namespace, loop in self.loops.items()}
        if resumed and (checkpointer := self.task.checkpointer):
            for namespace in sorted(self.heads.keys() - found.keys()):
                latest = await checkpointer.get(namespace, "")
                if latest and latest.metadata.get(_OUTERMOST_CALL) == self.call:
                    found[namespace] = latest.checkpoint["id"]
        return found


class Caller(NamedTuple):
    memories: Memories
    call: str
    """The namespace of the innermost call that is running."""


caller: contextvars.ContextVar[Caller | None] = contextvars.ContextVar("forkpoint_caller", default=None)


def follow_timelines() -> None:
    """Wraps the start of every graph's loop. See `hooks`."""
    enter, aenter = SyncPregelLoop.__enter__, AsyncPregelLoop.__aenter__

    def entering(loop: Any) -> Any:
        if (start := _Start.of(loop, sync=True)) is None:
            return enter(loop)
        _without_waiting(start.choose())
        return start.end(enter(loop))

    async def aentering(loop: Any) -> Any:
        if (start := _Start.of(loop, sync=False)) is None:
            return await aenter(loop)
        await start.choose()
        return start.end(await aenter(loop))

    setattr(SyncPregelLoop, "__enter__", entering)  # noqa: B010
    setattr(AsyncPregelLoop, "__aenter__", aentering)  # noqa: B010


class _Start:
    """It stands in for LangGraph's `ReplayState`: a loop asks that for a checkpoint, and adds its input."""

    def __init__(self, loop: Any, called_by: Caller, *, sync: bool) -> None:
        self._loop, self._sync = loop, sync
        self._memories, self._call = called_by
        self._namespace: str = loop.config[keys.CONF][keys.CONFIG_KEY_CHECKPOINT_NS]
        self._chosen: CheckpointTuple | None = None

    @classmethod
    def of(cls, loop: Any, *, sync: bool) -> "_Start | None":
        """None for a graph that has no memory, is under no call of ours, or was sent to a checkpoint."""
        called_by = caller.get()
        if called_by is None or not (loop.checkpointer and loop.is_nested):
            return None
        if str(loop.config[keys.CONF].get("thread_id")) != called_by.memories.task.thread:
            return None
        namespace = loop.config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_NS)
        addressed = loop.checkpoint_config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_ID)
        return (
            cls(loop, called_by, sync=sync) if namespace and ":" not in namespace and not addressed else None
        )

    async def choose(self) -> None:
        loop, latest = self._loop, await self._get()
        # A script's calls share the memory of the model's. Threads of the first release have one apart.
        if latest is None and "|call" in self._namespace:
            self._namespace = "|".join(part for part in self._namespace.split("|") if part != "call")
            loop.checkpoint_ns = tuple(self._namespace.split("|"))
            latest = await self._get()
        place: dict[str, Any] = {keys.CONFIG_KEY_CHECKPOINT_NS: self._namespace}
        loop.config = _with(loop.config, place)
        stamp = {_CALL: self._call, _OUTERMOST_CALL: self._memories.call}
        metadata = {**loop.checkpoint_config.get("metadata", {}), **stamp}

        own = latest if latest and self._is_own(latest) else None
        if latest and not own and loop.config[keys.CONF].get(keys.CONFIG_KEY_RESUMING):
            # Another call has used the memory while this one was paused.
            found = await self._list(filter={_CALL: self._call}, limit=1)
            if own := next(filter(self._is_own, found), None):
                place = place | {keys.CONFIG_KEY_CHECKPOINT_ID: own.checkpoint["id"]}
        loop.checkpoint_config = {**_with(loop.checkpoint_config, place), "metadata": metadata}
        if own is None and latest is not None:
            self._chosen = await self._head(latest)
        loop.config[keys.CONF][keys.CONFIG_KEY_REPLAY_STATE] = self if latest and not own else None

    def end(self, entered: T) -> T:
        self._loop.config[keys.CONF][keys.CONFIG_KEY_REPLAY_STATE] = None
        self._memories.loops[self._namespace] = self._loop
        return entered

    def get_checkpoint(self, *_: object) -> CheckpointTuple | None:
        return self._chosen

    async def aget_checkpoint(self, *_: object) -> CheckpointTuple | None:
        return self._chosen

    def _is_own(self, stored: CheckpointTuple) -> bool:
        stamp: Mapping[str, Any] = stored.metadata
        if _CALL in stamp:
            return bool(stamp[_CALL] == self._call)
        # From before there were stamps. Ids of tool calls may repeat, but not under one checkpoint.
        config = self._loop.config
        return bool(
            stamp.get("parents") == config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_MAP)
            and stamp.get("lc_tool_call_id") == config.get("metadata", {}).get("lc_tool_call_id")
        )

    async def _head(self, latest: CheckpointTuple) -> CheckpointTuple | None:
        memories = self._memories
        if latest.metadata.get(_OUTERMOST_CALL) == memories.call:
            return latest
        if head := memories.heads.get(self._namespace):
            # One with no stamp is what the application made of the memory, with `update_state`.
            is_head = latest.checkpoint["id"] == head or _CALL not in latest.metadata
            return latest if is_head else await self._get(head) or latest
        # No call in this timeline has left a head. A stamped checkpoint is then another timeline's, unless
        # it is deep enough for its outermost call to have ended without coming back here.
        bound = memories.task.replayed_from
        earlier = await self._list(before={keys.CONF: {"checkpoint_id": bound}} if bound else None)
        return next((each for each in earlier if _CALL not in each.metadata or "|" in self._namespace), None)

    async def _get(self, id: str | None = None) -> CheckpointTuple | None:
        saver: BaseCheckpointSaver[Any] = self._loop.checkpointer
        address = self._address(id)
        return saver.get_tuple(address) if self._sync else await saver.aget_tuple(address)

    async def _list(self, **options: Any) -> list[CheckpointTuple]:
        saver, address = self._loop.checkpointer, self._address(None)
        if self._sync:
            return list(saver.list(address, **options))
        return [each async for each in saver.alist(address, **options)]

    def _address(self, id: str | None) -> RunnableConfig:
        place = {keys.CONFIG_KEY_CHECKPOINT_NS: self._namespace, keys.CONFIG_KEY_CHECKPOINT_ID: id}
        return _with(self._loop.checkpoint_config, place)


def _with(config: RunnableConfig, settings: Mapping[Any, Any]) -> RunnableConfig:
    return {**config, "configurable": {**config["configurable"], **settings}}


def _without_waiting(work: Coroutine[Any, Any, None]) -> None:
    """For a coroutine that calls only a checkpointer's sync methods, and so never suspends."""
    try:
        work.send(None)
    except StopIteration:
        return
    raise AssertionError("it suspended")
