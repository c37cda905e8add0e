"""The journals in a thread, whose rows are copied as they are. `journal.copies` explains why that works."""

from collections.abc import Collection, Iterable, Iterator

from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.errors import ConflictError
from forkpoint.langchain.journal import copies, packs
from forkpoint.langchain.journal.records import CHANNEL, MAX_WRITE_BYTES, PACK, VERSION, row_id, rows_in
from forkpoint.langchain.journal.savers import Saver, address, listed, namespace_of


async def has_begun(saver: Saver, thread: str, task: str) -> bool:
    """Whether a tool call has stored the start of a script or of a sub-agent."""
    for namespace in copies.first_namespaces(task):
        if await saver.aget_tuple(address(thread, namespace)):
            return True
    return False


async def read_all(saver: Saver, thread: str, *, without: Collection[str] = ()) -> list[CheckpointTuple]:
    """Every record by itself, but for those of some tasks."""
    found = await listed(saver, {"configurable": {"thread_id": thread}}, source="update")
    records = {namespace_of(stored): stored for stored in found if copies.is_record(namespace_of(stored))}
    if pack := records.pop(PACK, None):
        records = {namespace_of(stored): stored for stored in _unpacked(pack)} | records
    return [stored for namespace, stored in records.items() if not _of_any(namespace, without)]


def packed(
    records: list[CheckpointTuple], live: Collection[str], latest: str | None
) -> list[CheckpointTuple]:
    """With all entries in one record, for one write, but for those of the tasks that may run again.

    `latest` is the namespace that a reader of the thread's variables comes to first.
    """
    apart: list[CheckpointTuple] = []
    together: dict[str, packs.Rows] = {}
    for stored in records:
        namespace, rows = namespace_of(stored), rows_in(stored)
        is_done = rows and copies.is_entries(namespace) and not _of_any(namespace, live)
        if is_done and packs.size(rows) <= MAX_WRITE_BYTES:
            together[namespace], model = rows, stored
        else:
            apart.append(stored)
    if not together:
        return records
    contents: list[object] = [*packs.frames(together, MAX_WRITE_BYTES)]
    if latest in together:  # a release that knows no frames finds only this, and asks for an upgrade
        contents.append([latest, {row_id(0): bytes([VERSION])}])
    writes = [(row_id(0), CHANNEL, each) for each in contents]
    return [_moved(model, PACK)._replace(pending_writes=writes), *apart]


async def missing_from(
    saver: Saver, thread: str, records: Iterable[CheckpointTuple]
) -> list[CheckpointTuple]:
    """The records of a branch that its parent lacks, in whole or in part."""
    present = {namespace_of(stored): rows_in(stored) for stored in await read_all(saver, thread)}
    missing = []
    for stored in records:
        ours, theirs = rows_in(stored), present.get(namespace_of(stored), {})
        if any(theirs.get(row, content) != content for row, content in ours.items()):
            # A checkpointer never replaces a row, so the adopted heap would silently be the other one.
            raise ConflictError(
                f"Cannot adopt this branch: it was forked in the middle of a step, and thread {thread!r} now "
                "holds another ending of that step's script. Carry on with the branch's own config instead."
            )
        if ours.keys() - theirs.keys():
            missing.append(stored)
    return missing


def _unpacked(pack: CheckpointTuple) -> Iterator[CheckpointTuple]:
    for namespace, rows in packs.unpack(pack).items():
        yield _moved(pack, namespace)._replace(pending_writes=[(row, CHANNEL, rows[row]) for row in rows])


def _moved(stored: CheckpointTuple, namespace: str) -> CheckpointTuple:
    thread = stored.config["configurable"]["thread_id"]
    return stored._replace(config=address(thread, namespace, stored.checkpoint["id"]))


def _of_any(namespace: str, tasks: Collection[str]) -> bool:
    return any(copies.belongs_to(namespace, task) for task in tasks)
