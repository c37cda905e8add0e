"""The LangGraph task that is running: its answers, its checkpoint, and the tasks beside it."""

import asyncio
import concurrent.futures
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph._internal import _constants as keys
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.channels import BaseChannel
from langgraph.prebuilt import ToolNode
from langgraph.pregel._algo import PregelTaskWrites, local_read

from forkpoint.errors import StoreError
from forkpoint.langchain.internals import guards
from forkpoint.langchain.internals.checkpointer import Checkpointer
from forkpoint.langchain.internals.layout import task_id

Write = tuple[str, Any]

_CONTROL = (keys.RESUME, keys.ERROR, keys.INTERRUPT)
_CALL_NAMESPACE = f"{keys.NS_SEP}call{keys.NS_END}"
_ERASED = "_forkpoint_erased"
_PATIENCE_SECONDS = 5


class GraphTask:
    """The LangGraph task that is running: a model call, or one tool call."""

    def __init__(self, config: RunnableConfig, *, sync: bool) -> None:
        self._settings = settings = config.get("configurable", {})
        self.sync = sync
        try:
            call = settings[keys.CONFIG_KEY_CALL]
            self._loop = call.keywords["schedule_task"].__self__
            self._futures = call.keywords["futures"]
            self._node: ToolNode = self._loop.nodes["tools"].bound
            self.tools: Mapping[str, BaseTool] = self._node.tools_by_name
            self._scratchpad, channels, self._managed = settings[keys.CONFIG_KEY_READ].args[:3]
        except (KeyError, AttributeError, ValueError) as error:
            raise guards.cannot_tell() from error
        self.channels: Mapping[str, BaseChannel[Any, Any, Any]] = channels
        self.id: str = settings[keys.CONFIG_KEY_TASK_ID]
        self.namespace: str = settings[keys.CONFIG_KEY_CHECKPOINT_NS]
        self.send: Callable[[Sequence[Write]], None] = settings[keys.CONFIG_KEY_SEND]
        # Not the one in the config, which is the parent's even where this graph has opted out.
        saver = self._loop.checkpointer
        self.checkpointer = saver and Checkpointer(saver, str(settings.get("thread_id")), sync=sync)
        self._shown_before: set[str] = set()

    @property
    def is_root(self) -> bool:
        return keys.NS_SEP not in self.namespace

    @property
    def under_script(self) -> bool:
        """In a sub-agent that a script has called."""
        return _CALL_NAMESPACE in self.namespace

    @property
    def superseded(self) -> bool:
        """The user has gone back to a checkpoint that the thread had left."""
        return bool(self._loop._addressed_checkpoint_superseded)

    @property
    def middleware(self) -> list[object]:
        """Those that wrap tool calls, outermost first."""
        return guards.middleware_of(self._node)

    # Approval

    def is_once(self, tool: BaseTool) -> bool:
        """Whether a call must not be retried unasked. Unless the tool says, that is if it is guarded."""
        return bool((tool.metadata or {}).get("once", bool(guards.rules_for(self.middleware, tool.name))))

    def unseeing_guards(self, ours: guards.Middleware) -> list[guards.Middleware]:
        return guards.unseeing(self.middleware, ours)

    async def answers(self, waiting: Sequence[str]) -> dict[str, Any]:
        """What the user has just answered to any of these interrupts."""
        by_id = self._settings.get(keys.CONFIG_KEY_RESUME_MAP)
        if self._scratchpad.get_null_resume(False) is not None:
            await self._erase_bare_answer()
            # After a crash, the script may be waiting for something that the user has yet to be shown.
            shown = len(waiting) == 1 and waiting[0] in self._shown()
            if not by_id and shown and (answer := self._scratchpad.get_null_resume(True)) is not None:
                return {waiting[0]: answer}
        return {id: by_id[id] for id in waiting if id in by_id} if by_id else {}

    def _shown(self) -> set[str]:
        """The ids of the interrupts that the user can be answering."""
        if not self.superseded:
            return set(self._loop._pending_interrupts()) or self._shown_before
        return _raised(self._loop.checkpoint_pending_writes)

    async def _erase_bare_answer(self) -> None:
        """LangGraph keeps an answer that came without an id, and would give it to the next question too."""
        if not self.checkpointer or self._loop.durability == "exit":
            return
        outermost = self._loop
        while call := outermost.config[keys.CONF].get(keys.CONFIG_KEY_CALL):
            outermost = call.keywords["schedule_task"].__self__
        # Every script of this invocation sees the answer. Only the first will find it stored.
        marks, root = vars(outermost), self._settings[keys.CONFIG_KEY_CHECKPOINT_MAP][""]

        def arrived(write: Any) -> bool:
            return _ERASED in marks or (
                write[:2] == (keys.NULL_TASK_ID, keys.RESUME) and write[2] is not None
            )

        await self._until_stored("", root, arrived)
        if _ERASED not in marks:
            await self.checkpointer.write("", root, keys.NULL_TASK_ID, keys.RESUME, None)
            marks[_ERASED] = True

    # Durability

    async def checkpoint_stored(self) -> None:
        """Waits for the checkpoints that lead to this task, which LangGraph stores in the background."""
        if self._loop.durability == "exit":
            return
        if (storing := getattr(self._loop, "_put_checkpoint_fut", None)) is not None:
            await _ended(storing)
            storing.result()
        graph = self.namespace.rpartition(keys.NS_SEP)[0]
        for namespace, id in self._settings[keys.CONFIG_KEY_CHECKPOINT_MAP].items():
            if namespace != graph:
                await self._until_stored(namespace, id, None)

    async def _until_stored(self, namespace: str, id: str, write: Callable[[Any], bool] | None) -> None:
        """Gives up in the end, since an outer graph may be one that stores nothing."""
        if self.checkpointer is None:
            raise StoreError("There is no checkpointer to wait for.")
        delay = 0.0
        while delay < _PATIENCE_SECONDS / 2:
            await asyncio.sleep(delay)
            stored = await self.checkpointer.get(namespace, id)
            if stored and (write is None or any(map(write, stored.pending_writes or ()))):
                return
            delay = 2 * delay or 0.002

    async def former_ids(self, tool_call: str | None) -> list[str]:
        """The ids that a tool call's task had, latest first, before `update_state` or a replay renamed it.

        Only from a step that was never completed. Going back to one that was is time travel.
        """
        graph, _, own = self.namespace.rpartition(keys.NS_SEP)
        node = own.partition(keys.NS_END)[0]
        found = []
        source, parent = self._loop.checkpoint_metadata.get("source"), self._loop.prev_checkpoint_config
        while source in ("update", "fork") and parent and self.checkpointer:
            if not (stored := await self.checkpointer.get(graph, parent[keys.CONF]["checkpoint_id"])):
                break
            calls = {
                task_id(stored, node, keys.PUSH, str(index)): send.arg[0].get("id")
                for index, send in enumerate(stored.checkpoint["channel_values"].get(keys.TASKS) or ())
                if send.node == node and isinstance(send.arg, list)
            }
            writes = stored.pending_writes or ()
            if calls and calls.keys() <= {id for id, key, _ in writes if key == "messages"}:
                break
            found += [id for id in calls if calls[id] == tool_call]
            self._shown_before = self._shown_before or _raised(writes)
            source, parent = stored.metadata.get("source"), stored.parent_config
        return found

    # The other tool calls of the same model turn

    def earlier_calls(self, tool: str) -> list[Any]:
        before = itertools.takewhile(lambda task: task.id != self.id, self._loop.tasks.values())
        return [task for task in before if isinstance(task.input, list) and task.input[0].get("name") == tool]

    async def writes_of(self, tasks: Sequence[Any]) -> list[Write] | None:
        """Waits for tasks. None if one of them has paused or failed."""
        found: list[Write] = []
        for task in tasks:
            for future, running in dict.copy(self._futures() or {}).items():
                if running is task:
                    await _ended(future)
            if not (writes := [write for write in task.writes if write[0] not in _CONTROL]):
                return None
            found += writes
        return found

    @property
    def is_alone(self) -> bool:
        return len(self._loop.tasks) == 1

    # Inner calls

    def call_namespace(self, key: str) -> str:
        return f"{self.namespace}{_CALL_NAMESPACE}{key}"

    def call_settings(
        self,
        *,
        namespace: str,
        channels: Mapping[str, BaseChannel[Any, Any, Any]],
        writes: list[Write],
        answered: list[Any],
        answers: dict[str, Any],
        resuming: bool,
    ) -> dict[str, Any]:
        """`configurable` for a call that is, to LangGraph, a task of its own.

        Interrupts and sub-agents are matched to their answers and checkpoints by their order within a
        task. With a namespace and counters for each call, it does not matter which calls run, or when.

        Args:
            writes: Receives what the call writes to the graph's state.
            answered: The answers to the call's own interrupts, in order.
            answers: By id, for the interrupts of a graph that it runs.
            resuming: Whether such a graph goes on from its latest checkpoint, and ignores its input. One
                that keeps its memory between calls has a checkpoint even at a call's first attempt.
        """
        scratchpad = PregelScratchpad(
            step=self._scratchpad.step,
            stop=self._scratchpad.stop,
            call_counter=self._scratchpad.call_counter,
            interrupt_counter=itertools.count().__next__,
            subgraph_counter=itertools.count().__next__,
            get_null_resume=lambda *_: None,
            resume=answered,
        )
        own = PregelTaskWrites((), "tools", writes, ())
        return self._settings | {
            keys.CONFIG_KEY_CHECKPOINT_NS: namespace,
            keys.CONFIG_KEY_SCRATCHPAD: scratchpad,
            keys.CONFIG_KEY_SEND: writes.extend,
            keys.CONFIG_KEY_READ: functools.partial(local_read, scratchpad, channels, self._managed, own),
            keys.CONFIG_KEY_RESUME_MAP: answers,
            keys.CONFIG_KEY_RESUMING: resuming,
            keys.CONFIG_KEY_REPLAY_STATE: None,
        }


def answers_taken(writes: Sequence[Write]) -> int:
    """How many of its `answered` a call has used so far, going by its `writes`."""
    return max((len(taken) for key, taken in writes if key == keys.RESUME), default=0)


def _raised(writes: Sequence[tuple[str, str, Any]]) -> set[str]:
    return {each.id for _, key, interrupts in writes if key == keys.INTERRUPT for each in interrupts}


async def _ended(future: "asyncio.Future[Any] | concurrent.futures.Future[Any]") -> None:
    """Neither raises what the future raised, nor cancels it."""
    if isinstance(future, concurrent.futures.Future):
        concurrent.futures.wait([future])  # under `invoke` the loop is our own
    elif not future.done():
        done = asyncio.Event()
        future.add_done_callback(lambda _: done.set())
        await done.wait()
