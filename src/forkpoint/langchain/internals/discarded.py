"""The tool calls of a step that the thread left unfinished, because of a new message or `update_state`."""

from typing import Any, NamedTuple

from langgraph._internal import _constants as keys
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command

from forkpoint.langchain.internals.task import GraphTask, _is_complete, _raised, _tool_calls


class Discarded(NamedTuple):
    """After `update_state` a call has several tasks. Lists of these have the latest first."""

    task: str
    call: Any
    seems_complete: bool
    """Its step has a reply to each call, and never paused. `update_state` may have written one of those."""


async def by_new_input(task: GraphTask) -> list[Discarded]:
    """For a task in a turn's first steps."""
    if task.checkpointer is None:
        return []
    await task.checkpoint_stored()
    found: list[Discarded] = []
    stored, is_earlier = await task.checkpointer.get(task.graph, None), task._loop.durability == "exit"
    following = None
    while stored:
        source = stored.metadata.get("source")
        if is_earlier and source != "input":
            calls = _tool_calls(stored, "tools")
            if calls and following != "update" and _is_complete(stored, calls):
                break
            found += _calls_after(stored)
            if source == "loop":
                break
        is_earlier, following = is_earlier or source == "input", source
        stored = await _parent(task, stored.parent_config)
    return found


def may_follow_update(task: GraphTask) -> bool:
    """For the model's task: whether `update_state` may have led to it. Nothing is read."""
    loop = task._loop
    if loop.checkpoint_metadata.get("source") in ("update", "fork"):
        return True
    if not (loop.input is None or isinstance(loop.input, Command)):
        return False
    hooks, steps_taken = _hooks(task), loop.step - (loop.stop - loop.config["recursion_limit"] - 1)
    return bool(hooks) and steps_taken <= len(hooks) + 1


async def by_update(task: GraphTask) -> list[Discarded]:
    """For the model's task."""
    await task.checkpoint_stored()
    source, parent = task._loop.checkpoint_metadata.get("source"), task._loop.prev_checkpoint_config
    hooks, sources = _hooks(task), ["update", "fork", "loop"]
    found: list[Discarded] = []
    while source in sources and (stored := await _parent(task, parent)):
        if source != "loop":
            found += _calls_after(stored)
            sources = sources[:2]
        elif stored.checkpoint["channel_values"].keys().isdisjoint(hooks):
            break
        source, parent = stored.metadata.get("source"), stored.parent_config
    return found


def _hooks(task: GraphTask) -> list[str]:
    """The channels that lead to the hooks before the model, each of which takes a step of its own."""
    return [f"branch:to:{name}" for name in task._loop.nodes if name.endswith(".before_model")]


async def _parent(task: GraphTask, config: Any) -> CheckpointTuple | None:
    if not (config and task.checkpointer):
        return None
    return await task.checkpointer.get(task.graph, config[keys.CONF]["checkpoint_id"])


def _calls_after(stored: CheckpointTuple) -> list[Discarded]:
    calls = _tool_calls(stored, "tools")
    seems_complete = _is_complete(stored, calls) and not _raised(stored.pending_writes or ())
    return [Discarded(id, call, seems_complete) for id, call in calls.items()]
