"""Reading one moment of a LangGraph thread, and writing it as the newest moment of another.

This is the only part of branching that knows how LangGraph lays out checkpoints.

A copy keeps its checkpoint's id. Task ids are hashed from it, and interrupt ids and the namespaces of
sub-agents from those, so finished tasks stay finished and paused ones can be resumed.
"""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph._internal._constants import NULL_TASK_ID, PULL, PUSH, RESUME, SNAPSHOT_BUMPS, TASKS
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef
from langgraph.pregel import Pregel
from langgraph.pregel._algo import _xxhash_str, task_path_str
from langgraph.pregel._checkpoint import achannels_from_checkpoint
from langgraph.pregel._task_status import TaskStatus, read_task_statuses

from forkpoint.langchain.branching.notes import address

Agent = Pregel[Any, Any, Any, Any]
Saver = BaseCheckpointSaver[Any]


@dataclass(frozen=True)
class Moment:
    head: CheckpointTuple
    """It holds every value in full, so it needs no earlier checkpoint."""
    nested: list[CheckpointTuple]
    """The checkpoints of sub-agents and subgraphs that will be needed again, oldest first."""

    @property
    def thread(self) -> str:
        return str(self.head.config["configurable"]["thread_id"])

    def messages(self) -> list[BaseMessage]:
        """The conversation, with what the finished tasks of an unfinished step have added."""
        stored = self.head.checkpoint["channel_values"].get("messages", [])
        stored = stored.value if isinstance(stored, _DeltaSnapshot) else stored
        added = [value for _, channel, value in self.head.pending_writes or () if channel == "messages"]
        found = [each for part in (stored, *added) for each in (part if isinstance(part, list) else [part])]
        return list({each.id: each for each in found if isinstance(each, BaseMessage)}.values())


def task_statuses(stored: CheckpointTuple) -> dict[str, TaskStatus]:
    return read_task_statuses(stored.pending_writes or ())


async def read_moment(agent: Agent, saver: Saver, head: CheckpointTuple, *, latest: bool) -> Moment:
    """An earlier checkpoint also stores what happened next, which is no part of its moment."""
    writes = [
        (task, channel, value)
        for task, channel, value in (head.pending_writes or () if latest else ())
        # An answer that the parent is still acting on must not approve the same call in every branch.
        if (task, channel) != (NULL_TASK_ID, RESUME)
    ]
    head = head._replace(pending_writes=writes)
    nested = await _nested(saver, head, latest)
    return Moment(await _in_full(agent, saver, head), nested)


async def prepare(saver: Saver, moment: Moment, thread: str) -> None:
    """Writes all but the head. Until `commit`, LangGraph sees no change in the thread."""
    for stored in moment.nested:
        parent = stored.parent_config["configurable"]["checkpoint_id"] if stored.parent_config else None
        await _put_writes(saver, stored, thread)
        await _put(saver, stored, thread, parent)
    await _put_writes(saver, moment.head, thread)


async def commit(saver: Saver, moment: Moment, thread: str, after: str | None = None) -> None:
    await _put(saver, moment.head, thread, after)


def following(saver: Saver, moment: Moment, last: CheckpointTuple) -> Moment | None:
    """The moment, made fit to come after `last` in that thread. None if its paused tasks rule that out."""
    checkpoint = moment.head.checkpoint.copy()
    if checkpoint["id"] <= last.checkpoint["id"]:  # the newest checkpoint is the one with the highest id
        if moment.head.pending_writes:
            return None
        checkpoint["id"] = str(uuid6(clock_seq=moment.head.metadata["step"]))

    # Checkpointers store a value once for each version, and that thread may have used ours already.
    seen = {node: each for node, each in checkpoint["versions_seen"].items() if node != SNAPSHOT_BUMPS}
    used = {version for each in (checkpoint["channel_versions"], *seen.values()) for version in each.values()}
    version = max(last.checkpoint["channel_versions"].values(), default=None)
    fresh = {old: (version := saver.get_next_version(version, None)) for old in sorted(used)}
    checkpoint["channel_versions"] = {key: fresh[old] for key, old in checkpoint["channel_versions"].items()}
    checkpoint["versions_seen"] = {
        node: {key: fresh[old] for key, old in each.items()} for node, each in seen.items()
    }
    return replace(moment, head=moment.head._replace(checkpoint=checkpoint))


async def _in_full(agent: Agent, saver: Saver, head: CheckpointTuple) -> CheckpointTuple:
    """Messages and files may be stored as changes along the chain of checkpoints. This adds them up."""
    checkpoint = head.checkpoint.copy()
    values = checkpoint["channel_values"] = dict(checkpoint["channel_values"])
    channels, _ = await achannels_from_checkpoint(agent.channels, checkpoint, saver=saver, config=head.config)
    for name, channel in channels.items():
        absent = name not in values or isinstance(values[name], _TranscriptRef)
        if absent and name in checkpoint["channel_versions"] and channel.is_available():
            if isinstance(channel, DeltaChannel):
                values[name] = _DeltaSnapshot(channel.get())
            else:
                values[name] = channel.get()
    outdated = ("counters_since_delta_snapshot", "run_id")
    metadata: Any = {key: value for key, value in head.metadata.items() if key not in outdated}
    return head._replace(checkpoint=checkpoint, metadata=metadata)


async def _nested(saver: Saver, head: CheckpointTuple, latest: bool) -> list[CheckpointTuple]:
    thread, cut = head.config["configurable"]["thread_id"], head.checkpoint["id"]
    finished = {task for task, status in task_statuses(head).items() if status.finished}
    namespaces = set()
    # Every graph starts with an input checkpoint, so this finds them all without reading the whole thread.
    async for first in saver.alist({"configurable": {"thread_id": thread}}, filter={"source": "input"}):
        namespace = first.config["configurable"]["checkpoint_ns"]
        task = namespace.partition("|")[0].partition(":")[2]
        started_here = latest and first.metadata.get("parents", {}).get("") == cut
        # With no task in its name, it is a subgraph that keeps its state from one call to the next.
        if namespace and (not task or (started_here and task not in finished)):
            namespaces.add(namespace)

    nested = []
    for namespace in sorted(namespaces):
        chain = [stored async for stored in saver.alist(address(thread, namespace))]
        for stored in sorted(chain, key=lambda each: each.checkpoint["id"]):
            under = stored.metadata.get("parents", {}).get("", "")
            if under < cut or (latest and under == cut):
                nested.append(stored)
    return nested


async def _put(saver: Saver, stored: CheckpointTuple, thread: str, parent: str | None) -> None:
    where = address(thread, stored.config["configurable"].get("checkpoint_ns", ""), parent)
    checkpoint = stored.checkpoint.copy()
    checkpoint["channel_values"] = dict(checkpoint["channel_values"])
    await saver.aput(where, checkpoint, stored.metadata, checkpoint["channel_versions"])


async def _put_writes(saver: Saver, stored: CheckpointTuple, thread: str) -> None:
    where = address(thread, stored.config["configurable"].get("checkpoint_ns", ""), stored.checkpoint["id"])
    paths = dict(_task_paths(stored)) if stored.pending_writes else {}
    by_task = sorted(stored.pending_writes or (), key=lambda write: write[0])
    for task, group in itertools.groupby(by_task, key=lambda write: write[0]):
        # A write's slot is its place in the list, except for the special ones, which must take up none.
        writes = sorted((write[1:] for write in group), key=lambda write: write[0] in WRITES_IDX_MAP)
        await saver.aput_writes(where, writes, task, paths.get(task, ""))


def _task_paths(stored: CheckpointTuple) -> Iterator[tuple[str, str]]:
    """Parallel writes are applied in the order of their tasks' paths, which checkpointers do not return."""
    seed = uuid.UUID(stored.checkpoint["id"]).bytes
    outer, step = stored.config["configurable"].get("checkpoint_ns", ""), str(stored.metadata["step"] + 1)

    def task_id(node: str, *rest: str) -> str:
        return _xxhash_str(seed, f"{outer}|{node}" if outer else node, step, node, *rest)

    for index, send in enumerate(stored.checkpoint["channel_values"].get(TASKS, ())):
        yield task_id(send.node, PUSH, str(index)), task_path_str((PUSH, index, False))
    for channel in stored.checkpoint["channel_versions"]:
        if (node := channel.removeprefix("branch:to:")) != channel:
            yield task_id(node, PULL, channel), task_path_str((PULL, node))
