"""Starts a fork without putting its state into the parent's history.

A child's arguments are recorded in its parent, and the server terminates a workflow whose history reaches
50 MB: sixty forks of an 800 kB heap would do that. So once the parent's history is large, a fork starts with
a placeholder for its state. The state follows as a signal, sent by a local activity, whose arguments are
not recorded. The fork then continues as new with it, and so begins exactly as any other fork does.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

from temporalio import workflow

from forkpoint.temporal.wire import names
from forkpoint.temporal.workflows.world import workflow_world

_LARGE_HISTORY_BYTES = 2 * 2**20


def is_needed() -> bool:
    return workflow_world().is_revised() and workflow.info().get_current_history_size() > _LARGE_HISTORY_BYTES


async def send(child: workflow.ChildWorkflowHandle[Any, Any], state: bytes) -> None:
    """In the parent. Returns once the fork has its state, so that it can take decisions."""
    address = [child.id, child.first_execution_run_id]
    await workflow_world().run_locally(names.SEND_STATE, *address, state)
    await workflow.execute_activity(
        names.AWAIT_FORK, args=address, start_to_close_timeout=timedelta(seconds=20)
    )


async def receive(args: Sequence[Any]) -> NoReturn:
    """In the fork, in place of the workflow's own method."""
    states: list[bytes] = []

    def keep(state: bytes) -> None:
        states.append(state)

    workflow.set_signal_handler(names.STATE, keep)
    await workflow.wait_condition(lambda: bool(states))
    workflow.continue_as_new(args=[*args[:-1], states[0]])
