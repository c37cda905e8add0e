"""Asking a staged branch's parent whether the branch may commit. Only one of a fork's branches may.

A parent that is running takes the claim as an update. One that has ended can take none, so its journal is
read, and a note settles which branch came first. The note is written after the parent ended, and so the
server keeps it longer than the parent, without which no branch can commit.
"""

from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.exceptions import ApplicationError

from forkpoint.driver.effects import staging
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, ForkpointError
from forkpoint.temporal.client import notes
from forkpoint.temporal.client.execution import Execution, LocalRun
from forkpoint.temporal.wire import answers, names


@activity.defn(name=names.SEND_CLAIM)
async def send_claim(wanted: Any) -> None:
    """A workflow can send no update, so the branch has this activity do it."""
    try:
        await claim(activity.client(), activity.info().task_queue, answers.claim_in(wanted))
    except ForkpointError as error:  # busy: no worker answers for the parent just now
        final = not isinstance(error, BusyError)
        raise ApplicationError(str(error), type=type(error).__name__, non_retryable=final) from None


async def claim(client: Client, queue: str, wanted: staging.Claim) -> None:
    """Raises ConflictError if another branch commits. It may be tried again after any other error."""
    name, now = wanted.stage.name or "", World().now()
    parent = Execution(client, name, kind=None)
    if not name or (found := await parent.find()) is None:
        raise staging.orphaned(wanted.stage)
    if found.status == Status.RUNNING:
        await parent.update(names.CLAIM, wanted)
        await _be_first(client, queue, wanted)  # a sibling may have found it ended a moment ago
        return

    carried = await parent.journal()
    entry = staging.claiming(now, carried.ledger, wanted)
    await _be_first(client, queue, wanted)
    if entry and found.workflow_type == names.JOB_WORKFLOW and carried.last and not carried.ledger.script:
        # A later script would keep this run for longer than the note, so its journal must have the claim.
        carried.extend([entry])
        try:
            await parent.keep(LocalRun(carried, name), found)
        except ConflictError:  # a script has just been started
            await claim(client, queue, wanted)


async def _be_first(client: Client, queue: str, wanted: staging.Claim) -> None:
    """Of the branches that left the parent at one position, and of those that finish one of its scripts."""
    stage = wanted.stage
    for key in filter(None, [f"at-{stage.position}", wanted.script_at and f"script-{wanted.script_at}"]):
        note = client, stage.name or "", f"claim-{stage.uid}-{key}"
        await notes.write(*note, wanted, queue)
        entry = staging.claiming(0, Ledger(), answers.claim_in(await notes.read(*note)))
        assert entry is not None
        staging.claiming(0, Ledger(claims={entry.at: entry}), wanted)
