"""A model's effects that have no journal, and are not in the conversation either.

The thread has left their timeline: the user went back, or two workers each sent a message at the same moment
and the other's turn ended last. All that is left of such a call is the checkpoint of its step.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.langchain.branching import threads
from forkpoint.langchain.internals.layout import TASKS, TaskStatus
from forkpoint.langchain.journal import listing
from forkpoint.langchain.journal.savers import Saver, address, listed
from forkpoint.langchain.scripts.record import AgentCall
from forkpoint.langchain.scripts.scope import digest


async def stray_calls(saver: Saver, thread: str, is_effect: Callable[[str | None], bool]) -> list[AgentCall]:
    every = {stored.checkpoint["id"]: stored for stored in await listed(saver, address(thread))}
    found = []
    for id in sorted(_steps_left(every)):
        stored = every[id]
        ended, statuses = threads.ended_calls(stored), threads.task_statuses(stored)
        sends = stored.checkpoint["channel_values"].get(TASKS, ())
        for (task, tool), send in zip(threads.calls_in(stored).items(), sends, strict=True):
            if (
                tool
                and task in ended
                and is_effect(tool)
                and not await listing.has_begun(saver, thread, task)
            ):
                found.append(_as_call(stored, task, send.arg[0], statuses[task]))
    return found


def _steps_left(every: dict[str, CheckpointTuple]) -> set[str]:
    """The ids of the checkpoints whose tasks' replies the conversation lacks."""
    parents = {
        id: stored.parent_config["configurable"]["checkpoint_id"]
        for id, stored in every.items()
        if stored.parent_config
    }

    def followed_by(source: str) -> set[str]:
        return {parent for id, parent in parents.items() if every[id].metadata.get("source") == source}

    # `update_state` stores what it is given as a task's reply, though no tool ran.
    left, id = every.keys() - (followed_by("update") - followed_by("loop")), max(every, default="")
    left.discard(id)
    while id in parents:
        if every[id].metadata.get("source") == "loop":
            left.discard(parents[id])
        id = parents[id]
    return left


def _as_call(stored: CheckpointTuple, task: str, call: Any, status: TaskStatus) -> AgentCall:
    written = [
        value if isinstance(value, list) else [value] for key, value in status.output if key == "messages"
    ]
    reply = next((each for part in written for each in part if isinstance(each, ToolMessage)), None)
    has_failed = not status.finished or (reply is not None and reply.status == "error")
    failure = {"name": "ToolError", "message": str(reply.text if reply else status.error)}
    time = datetime.fromisoformat(stored.checkpoint["ts"])
    return AgentCall(
        id=f"m{digest(task):.8}",
        caller="model",
        tool=call["name"],
        args=call["args"],
        original_args=call["args"],
        line=None,
        read_only=False,
        state="failed" if has_failed else "done",
        source="tool",
        result=failure if has_failed else reply and reply.content,
        attempts=1,
        idempotency_key=None,
        decision=None,
        decided_by=None,
        decided=None,
        earlier=None,
        reverted=False,
        position=0,
        end_position=None,
        asked=time,
        started=time,
        ended=None,
    )
