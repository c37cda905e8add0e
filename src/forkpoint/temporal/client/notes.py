"""Notes about a run that must be kept outside its own workflow: its plans, and which branch commits.

A note is the input of a workflow that ends at once. The server lets only one workflow have an id, so the
first to write a note wins. It keeps the note for the namespace's retention period.
"""

import contextlib
import hashlib
from typing import Any

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from forkpoint.temporal.client.execution import Execution
from forkpoint.temporal.wire import names, payloads


def prefix(run: str) -> str:
    """Starts the id of every workflow that is about a run, so that they can be deleted with it."""
    return f"forkpoint-{hashlib.sha256(run.encode()).hexdigest()[:24]}-"


async def write(client: Client, run: str, key: str, data: Any, queue: str) -> None:
    """Does nothing if the run has a note under this key."""
    with contextlib.suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            names.NOTE_WORKFLOW,
            payloads.squeeze(data),
            id=prefix(run) + key,
            task_queue=queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        )


async def read(client: Client, run: str, key: str) -> Any:
    """None if there is none."""
    note = Execution(client, prefix(run) + key, kind=None)
    return payloads.unsqueeze(await note.input()) if await note.find() else None
