"""What a task can learn of other workers that have run it, before or at the same time."""

import asyncio
import time
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.pregel._task_status import read_task_statuses

from forkpoint.langchain.internals.layout import interrupt_id
from forkpoint.langchain.internals.task import GraphTask


def questions_from_within(task: GraphTask) -> dict[str, Any]:
    """By id, the values of the stored interrupts that the task passed on from its inner calls.

    Those that middleware raised about the tool call itself are left out.
    """
    writes = [write for write in task._loop.checkpoint_pending_writes if write[0] == task.id]
    answered = max((len(value) for _, key, value in writes if key == keys.RESUME), default=0)
    own = {interrupt_id(task.namespace, index) for index in range(answered + 1)}
    asked = (each for _, key, raised in writes if key == keys.INTERRUPT for each in raised)
    return {each.id: each.value for each in asked if each.id not in own}


async def finished_elsewhere(task: GraphTask, seconds: float) -> bool:
    """Whether another worker has stored the task's result since this one read it, or does so in time."""

    def finished(writes: Any) -> bool:
        status = read_task_statuses(writes or ()).get(task.id)
        return status is not None and status.finished

    loop = task._loop
    if task.checkpointer is None or finished(loop.checkpoint_pending_writes):
        return False
    deadline, delay = time.monotonic() + seconds, 0.002
    while True:
        stored = await task.checkpointer.get(task.graph, loop.checkpoint["id"])
        if stored and finished(stored.pending_writes):
            return True
        if time.monotonic() + delay > deadline:
            return False
        await asyncio.sleep(delay)
        delay *= 2
