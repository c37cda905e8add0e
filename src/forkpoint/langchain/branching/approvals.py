"""An approval counts once, so a branch asks again about a call that its parent had approved and not finished.

The driver's ledger sees to that for every call that has a journal. This covers the approvals that no ledger
has yet: between a guard's question and the start of the call, in a Temporal workflow, and in an agent without
a script middleware. LangGraph keeps those in its checkpoints, so the copy goes back to the question.
"""

import itertools
from collections.abc import Collection
from dataclasses import replace

from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.errors import ConflictError
from forkpoint.langchain.branching import threads
from forkpoint.langchain.branching.threads import Agent, Moment
from forkpoint.langchain.journal import copies
from forkpoint.langchain.journal.savers import Saver, namespace_of


async def moment_for_branches(
    agent: Agent, saver: Saver, head: CheckpointTuple, *, latest: bool, begun: Collection[str] = ()
) -> Moment:
    """As `threads.read_moment`, with each agent back at any question whose answer it was acting on."""
    start = await _unanswered(saver, head if latest else head._replace(pending_writes=[]), begun)
    latest = latest or start.checkpoint["id"] != head.checkpoint["id"]
    moment = await threads.read_moment(agent, saver, start, latest=latest, begun=begun)

    nested: list[CheckpointTuple] = []
    namespaces = {namespace_of(each) for each in (*moment.nested, *moment.records)}
    for _, group in itertools.groupby(moment.nested, namespace_of):
        chain = list(group)
        tasks = threads.open_calls(chain[-1])
        inside = [task for task in tasks if any(copies.belongs_to(each, task) for each in namespaces)]
        last = await _unanswered(saver, chain[-1], inside)
        nested += [*(each for each in chain if each.checkpoint["id"] < last.checkpoint["id"]), last]
    return replace(moment, nested=nested)


async def _unanswered(saver: Saver, head: CheckpointTuple, begun: Collection[str]) -> CheckpointTuple:
    statuses = threads.task_statuses(head)
    if found := await _question_before(saver, head):
        asking, guarded = found
        paused = {task for task, status in statuses.items() if status.pending_interrupts}
        calls = threads.open_calls(head)
        approved = [tool for task, tool in calls.items() if tool in guarded and task not in {*begun, *paused}]
        if approved and (begun or paused or any(status.finished for status in statuses.values())):
            raise ConflictError(
                f"Cannot fork: a call to {approved[0]} was approved and has not finished, beside others that "
                "have run, and an approval counts once. Let the step end, or fork at an earlier checkpoint."
            )
        if approved or _follows_model(head):
            return threads.only_questions(asking)
    # With `interrupt_mode="per_call"`, a call that failed or was cancelled has stored the answer that it got.
    return threads.without_answers(head, {task for task, status in statuses.items() if status.error})


async def _question_before(saver: Saver, head: CheckpointTuple) -> tuple[CheckpointTuple, set[str]] | None:
    """Where plain `interrupt_on` was answered since the model last spoke, and the tools in question."""
    stored = await _previous(saver, head) if threads.open_calls(head) else head
    while stored and _follows_model(stored):
        guarded = {
            action["name"]
            for status in threads.task_statuses(stored).values()
            for question in status.interrupts
            if status.finished and isinstance(question.value, dict)
            for action in question.value.get("action_requests", ())
        }
        if guarded:
            return stored, guarded
        stored = await _previous(saver, stored)
    return None


async def _previous(saver: Saver, stored: CheckpointTuple) -> CheckpointTuple | None:
    return await saver.aget_tuple(stored.parent_config) if stored.parent_config else None


def _follows_model(stored: CheckpointTuple) -> bool:
    return any(channel.endswith(".after_model") for channel in stored.checkpoint["updated_channels"] or ())
