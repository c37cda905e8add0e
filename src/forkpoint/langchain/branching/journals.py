"""The interpreters' journals in a thread, which are copied as they are. `forks` explains why that works."""

from collections.abc import Collection, Iterable

from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.errors import ConflictError
from forkpoint.langchain import forks
from forkpoint.langchain.branching.notes import address
from forkpoint.langchain.branching.stored import Saver, listed, namespace_of
from forkpoint.langchain.records import PREFIX


async def has_begun(saver: Saver, thread: str, task: str) -> bool:
    """Whether a tool call has stored the start of a script or of a sub-agent."""
    for namespace in (f"{PREFIX}{task}.0:0", f"tools:{task}"):
        if await saver.aget_tuple(address(thread, namespace)):
            return True
    return False


async def read_all(saver: Saver, thread: str, *, without: Collection[str] = ()) -> list[CheckpointTuple]:
    """Every record, but for those of some tasks."""
    return [
        stored
        for stored in await listed(saver, {"configurable": {"thread_id": thread}}, source="update")
        if forks.is_record(namespace := namespace_of(stored))
        and not any(forks.belongs_to(namespace, task) for task in without)
    ]


async def missing_from(
    saver: Saver, thread: str, records: Iterable[CheckpointTuple]
) -> list[CheckpointTuple]:
    """The records of a branch that its parent lacks, in whole or in part."""
    present = {namespace_of(stored): _rows(stored) for stored in await read_all(saver, thread)}
    missing = []
    for stored in records:
        ours, theirs = _rows(stored), present.get(namespace_of(stored), {})
        if any(theirs.get(row, content) != content for row, content in ours.items()):
            # A checkpointer never replaces a row, so the adopted heap would silently be the other one.
            raise ConflictError(
                f"Cannot adopt this branch: it was forked in the middle of a step, and thread {thread!r} now "
                "holds another ending of that step's script. Carry on with the branch's own config instead."
            )
        if ours.keys() - theirs.keys():
            missing.append(stored)
    return missing


def _rows(stored: CheckpointTuple) -> dict[str, object]:
    return {row: content for row, _, content in stored.pending_writes or ()}
