"""The LangGraph task that is running: its answers, its checkpoint, and the tasks beside it."""

import asyncio
import concurrent.futures
import dataclasses
import functools
import itertools
import uuid
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph._internal import _constants as keys
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.prebuilt import ToolNode
from langgraph.pregel._algo import PregelTaskWrites, local_read
from langgraph.pregel._loop import SyncPregelLoop
from langgraph.types import Command

from forkpoint.errors import StoreError
from forkpoint.langchain.internals import guards, loops
from forkpoint.langchain.internals.checkpointer import Checkpointer
from forkpoint.langchain.internals.layout import task_id

Write = tuple[str, Any]

_CONTROL = (keys.RESUME, keys.ERROR, keys.INTERRUPT)
_CALL_NAMESPACE = f"{keys.NS_SEP}call{keys.NS_END}"
_UNDER_SCRIPT = "__forkpoint_under_script"
_ERASED = "_forkpoint_erased"
_GOING_BACK = "_forkpoint_going_back"
_PATIENCE_SECONDS = 5


class GraphTask:
    """The LangGraph task that is running: a model call, or one tool call."""

    def __init__(self, config: RunnableConfig, *, sync: bool, node: ToolNode | None = None) -> None:
        """`node` is the graph's tool node, by default the one that `create_agent` makes."""
        self._settings = settings = config.get("configurable", {})
        self.sync = sync
        try:
            call = settings[keys.CONFIG_KEY_CALL]
            self._loops = loops.around(config)
            self._loop = self._loops[0]
            self._futures = call.keywords["futures"]
            self.node: ToolNode = node or self._loop.nodes["tools"].bound
            self.tools: Mapping[str, BaseTool] = self.node.tools_by_name
            self._scratchpad, channels, self._managed = settings[keys.CONFIG_KEY_READ].args[:3]
        except (LookupError, AttributeError, ValueError) as error:
            raise guards.cannot_tell() from error
        self.channels: Mapping[str, BaseChannel[Any, Any, Any]] = channels
        self.id: str = settings[keys.CONFIG_KEY_TASK_ID]
        self.namespace: str = settings[keys.CONFIG_KEY_CHECKPOINT_NS]
        self.graph = self.namespace.rpartition(keys.NS_SEP)[0]
        """The namespace of the graph that it is a task of."""
        self.thread = str(settings.get("thread_id"))
        self.send: Callable[[Sequence[Write]], None] = settings[keys.CONFIG_KEY_SEND]
        # Not the one in the config, which is the parent's even where this graph has opted out.
        saver = self._loop.checkpointer
        self.checkpointer = saver and Checkpointer(saver, self.thread, sync=sync, settings=settings)
        self._shown_before: set[str] = set()

    @property
    def is_root(self) -> bool:
        return keys.NS_SEP not in self.namespace

    @property
    def under_script(self) -> bool:
        """In a sub-agent that a script has called."""
        return bool(self._settings.get(_UNDER_SCRIPT))

    @property
    def is_one_call(self) -> bool:
        """The task is a tool node's, with one call to make. In a graph made by hand it may do more."""
        task = self._loop.tasks.get(self.id)
        if task is None or task.config[keys.CONF][keys.CONFIG_KEY_CHECKPOINT_NS] != self.namespace:
            return False
        if getattr(self._loop.nodes.get(task.name), "bound", None) is not self.node:
            return False
        return len(self.node._parse_input(task.input)[0]) == 1

    @property
    def replayed_from(self) -> str | None:
        """The id of the checkpoint that this invocation was told to go back to."""
        replay = self._loops[-1].config[keys.CONF].get(keys.CONFIG_KEY_REPLAY_STATE)
        return str(replay.checkpoint_id) if replay else None

    @functools.cached_property
    def abandonments(self) -> "list[concurrent.futures.Future[None]]":
        """One of these is done after Ctrl-C under `invoke`. Under `ainvoke` the task is cancelled instead."""
        return [loops.abandonment(loop) for loop in self._loops if isinstance(loop, SyncPregelLoop)]

    @property
    def abandoned(self) -> bool:
        return any(each.done() for each in self.abandonments)

    @property
    def superseded(self) -> bool:
        """The user has gone back to a checkpoint that the thread had left."""
        return bool(self._loop._addressed_checkpoint_superseded)

    @property
    def going_back(self) -> str | None:
        """If the user has gone back to such a checkpoint: a name for this invocation."""
        return vars(self._loop).setdefault(_GOING_BACK, uuid.uuid4().hex) if self.superseded else None

    @property
    def middleware(self) -> list[object]:
        """Those that wrap tool calls, outermost first."""
        return guards.middleware_of(self.node)

    @property
    def under_invoke(self) -> bool:
        return isinstance(self._loop, SyncPregelLoop)

    @property
    def due_since(self) -> int:
        """When the checkpoint was made that it starts from, in milliseconds since the epoch."""
        return int(datetime.fromisoformat(self._loop.checkpoint["ts"]).timestamp() * 1000)

    def read(self, key: str) -> Any:
        """The very object that the task has under a key of its state."""
        return self.channels[key].get()

    def in_background(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Under `ainvoke`. As with a checkpoint, the invocation waits for it and raises what it raises."""
        self._loop.submit(work)

    # Approval

    def is_once(self, tool: BaseTool) -> bool:
        return guards.is_once(self.middleware, tool)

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
        # Every script of this invocation sees the answer. Only the first will find it stored.
        marks, root = vars(self._loops[-1]), self._settings[keys.CONFIG_KEY_CHECKPOINT_MAP][""]

        def arrived(write: Any) -> bool:
            return _ERASED in marks or (
                write[:2] == (keys.NULL_TASK_ID, keys.RESUME)
                and (write[2] is not None or loops.has_stored_its_input(self._loop, self._futures))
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
        for outer in self._loops[1:]:
            # It may be on another event loop, even one that this graph blocks, so give up in the end.
            storing, delay = getattr(outer, "_put_checkpoint_fut", None), 0.002
            await asyncio.sleep(0)
            while storing is not None and not storing.done() and delay < _PATIENCE_SECONDS / 2:
                await asyncio.sleep(delay)
                delay *= 2

    async def _until_stored(self, namespace: str, id: str, write: Callable[[Any], bool]) -> None:
        """Gives up in the end, since an outer graph may be one that stores nothing."""
        if self.checkpointer is None:
            raise StoreError("There is no checkpointer to wait for.")
        delay = 0.0
        while delay < _PATIENCE_SECONDS / 2:
            await asyncio.sleep(delay)
            stored = await self.checkpointer.get(namespace, id)
            if stored and any(map(write, stored.pending_writes or ())):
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
        # After an update `as_node="model"`, the hooks that follow the model take steps of their own.
        hooks = [f"branch:to:{name}" for name in self._loop.nodes if name.endswith(".after_model")]
        steps_taken = self._loop.step - (self._loop.stop - self._loop.config["recursion_limit"] - 1)
        renaming = ["update", "fork"]
        if hooks and self.checkpointer and steps_taken <= len(hooks) + 1:
            renaming.append("loop")
            await self.checkpoint_stored()
        while source in renaming and parent and self.checkpointer:
            if not (stored := await self.checkpointer.get(graph, parent[keys.CONF]["checkpoint_id"])):
                break
            if source == "loop":
                if stored.checkpoint["channel_values"].keys().isdisjoint(hooks):
                    break
                source, parent = stored.metadata.get("source"), stored.parent_config
                continue
            calls = _tool_calls(stored, node)
            if calls and _is_complete(stored, calls):
                break
            found += [id for id in calls if calls[id].get("id") == tool_call]
            self._shown_before = self._shown_before or _raised(stored.pending_writes or ())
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
    def rank(self) -> tuple[int, int]:
        """Its graph's step, and its place among that step's tasks."""
        return self._loop.step, next((at for at, id in enumerate(self._loop.tasks) if id == self.id), 0)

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
        by_script: bool,
    ) -> dict[str, Any]:
        """`configurable` for a call that is, to LangGraph, a task of its own.

        Interrupts and sub-agents are matched to their answers and checkpoints by their order within a
        task. With a namespace and counters for each call, it does not matter which calls run, or when.

        Args:
            writes: Receives what the call writes to the graph's state.
            answered: The answers to the call's own interrupts, in order.
            answers: By id, for the interrupts of a graph that it runs.
            resuming: Whether such a graph goes on from its latest checkpoint, and ignores its input.
            by_script: Whether a script makes the call, rather than a model.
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
            _UNDER_SCRIPT: by_script or self.under_script,
        }

    def first_settings(self, writes: list[Write], answered: list[Any]) -> dict[str, Any]:
        """`configurable` for the first attempt at a call that is the whole task.

        The task may have paused before it had a journal, so LangGraph's own answers hold. `answered` receives
        those that the call uses, and `writes` what it writes.
        """
        answered += self._scratchpad.resume
        scratchpad = dataclasses.replace(self._scratchpad, resume=answered)
        own = PregelTaskWrites((), "tools", writes, ())
        return self._settings | {
            keys.CONFIG_KEY_SCRATCHPAD: scratchpad,
            keys.CONFIG_KEY_SEND: writes.extend,
            keys.CONFIG_KEY_READ: functools.partial(
                local_read, scratchpad, self.channels, self._managed, own
            ),
        }


def answers_taken(writes: Sequence[Write]) -> int:
    """How many of its `answered` a call has used so far, going by its `writes`."""
    return max((len(taken) for key, taken in writes if key == keys.RESUME), default=0)


def without_answers(writes: Sequence[Write]) -> list[Write]:
    return [write for write in writes if write[0] != keys.RESUME]


def writes_in(command: Command[Any]) -> Sequence[Write]:
    return command._update_as_tuples()


def _tool_calls(stored: CheckpointTuple, node: str) -> dict[str, Any]:
    """By task id: those of the step that follows a checkpoint."""
    return {
        task_id(stored, node, keys.PUSH, str(index)): send.arg[0]
        for index, send in enumerate(stored.checkpoint["channel_values"].get(keys.TASKS) or ())
        if send.node == node and isinstance(send.arg, list)
    }


def _is_complete(stored: CheckpointTuple, calls: Mapping[str, Any]) -> bool:
    return calls.keys() <= {id for id, key, _ in stored.pending_writes or () if key == "messages"}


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
