"""Reading one moment of a LangGraph thread, and writing it as the newest moment of another.

This is the only part of branching that knows how LangGraph lays out checkpoints.

Task ids are hashed from a checkpoint's id, and interrupt ids and the names of sub-agents and scripts from
those. So a copy made in the middle of a step keeps the id: finished tasks stay finished and paused ones can
be resumed. Any other copy gets a new one, so that what it does next is never mistaken for the parent's.
"""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.base.id import uuid6

from forkpoint.langchain.internals.layout import (
    INTERRUPT,
    NULL_TASK_ID,
    PULL,
    PUSH,
    RESUME,
    SNAPSHOT_BUMPS,
    TASKS,
    DeltaSnapshot,
    TaskStatus,
    TranscriptRef,
    achannels_from_checkpoint,
    read_task_statuses,
    task_id,
    task_path_str,
)
from forkpoint.langchain.journal import copies, listing
from forkpoint.langchain.journal.savers import Agent as Agent
from forkpoint.langchain.journal.savers import Saver as Saver
from forkpoint.langchain.journal.savers import address, listed, namespace_of
from forkpoint.langchain.scripts.standing import HEAD

ADOPTED = "forkpoint_adopted"
"""In the metadata of a checkpoint that was adopted: the id of the fork that it came from."""
_BRANCH, _ANCESTORS = "forkpoint_branch", "forkpoint_ancestors"
"""In the metadata of a branch's first checkpoint: a mark to find it by, and the threads that it came from."""


@dataclass(frozen=True)
class Moment:
    head: CheckpointTuple
    """It holds every value in full, so it needs no earlier checkpoint."""
    nested: list[CheckpointTuple]
    """The checkpoints of sub-agents and subgraphs that will be needed again, oldest first."""
    records: list[CheckpointTuple]
    """The journals of its interpreters."""
    mid_step: bool

    def for_a_branch(self) -> "Moment":
        if self.mid_step:
            return self
        checkpoint = self.head.checkpoint.copy()
        checkpoint["id"] = str(uuid6(clock_seq=self.head.metadata["step"]))
        return replace(self, head=self.head._replace(checkpoint=checkpoint))

    def with_state(self, saver: Saver, changes: Mapping[str, Any]) -> "Moment":
        """With these values in place of those that the state has."""
        checkpoint = self.head.checkpoint.copy()
        latest = max(checkpoint["channel_versions"].values(), default=None)
        version: Any = saver.get_next_version(latest, None)
        checkpoint["channel_values"] = {**checkpoint["channel_values"], **changes}
        checkpoint["channel_versions"] = checkpoint["channel_versions"] | dict.fromkeys(changes, version)
        return replace(self, head=self.head._replace(checkpoint=checkpoint))

    def adopted_from(self, fork: str) -> "Moment":
        metadata: Any = {**self.head.metadata, ADOPTED: fork}
        return replace(self, head=self.head._replace(metadata=metadata))

    def descended_from(self, ancestors: list[str]) -> "Moment":
        metadata: Any = {**self.head.metadata, _BRANCH: 1, _ANCESTORS: json.dumps(ancestors)}
        return replace(self, head=self.head._replace(metadata=metadata))

    def packed(self) -> "Moment":
        """For a new thread: the same, in as few writes as can be."""
        live = [task for stored in (self.head, *self.nested) for task, _ in _sent_tasks(stored)]
        latest = copies.namespace_at(self.head.checkpoint["channel_values"].get(HEAD))
        return replace(self, records=listing.packed(self.records, live, latest))

    def messages(self) -> list[BaseMessage]:
        """The conversation, with what the finished tasks of an unfinished step have added."""
        stored = self.head.checkpoint["channel_values"].get("messages", [])
        stored = stored.value if isinstance(stored, DeltaSnapshot) else stored
        added = [value for _, channel, value in self.head.pending_writes or () if channel == "messages"]
        found = [each for part in (stored, *added) for each in (part if isinstance(part, list) else [part])]
        # Deep Agents gives no id to a message that was passed as a bare string.
        return list({each.id or id(each): each for each in found if isinstance(each, BaseMessage)}.values())


def task_statuses(stored: CheckpointTuple) -> dict[str, TaskStatus]:
    return read_task_statuses(stored.pending_writes or ())


def calls_in(stored: CheckpointTuple) -> dict[str, str | None]:
    """The tasks of a step's tool calls, each with its tool's name."""
    sent = zip(_sent_tasks(stored), stored.checkpoint["channel_values"].get(TASKS, ()), strict=True)
    return {task: _tool_in(send.arg) for (task, _), send in sent}


def open_calls(stored: CheckpointTuple) -> dict[str, str | None]:
    """Those that have not finished."""
    finished = {task for task, status in task_statuses(stored).items() if status.finished}
    return {task: tool for task, tool in calls_in(stored).items() if task not in finished}


def ended_calls(stored: CheckpointTuple) -> dict[str, str | None]:
    """Those that have finished or raised."""
    ended = {task for task, status in task_statuses(stored).items() if status.finished or status.error}
    return {task: tool for task, tool in calls_in(stored).items() if task in ended}


async def history(saver: Saver, thread: str) -> AsyncIterator[CheckpointTuple]:
    """The checkpoints that lead to the newest, from that one back."""
    stored = await saver.aget_tuple(address(thread))
    while stored:
        yield stored
        stored = await saver.aget_tuple(stored.parent_config) if stored.parent_config else None


async def has_adopted(saver: Saver, thread: str, fork: str) -> bool:
    """Whether a branch of that fork has become the thread's state, in any timeline."""
    return bool(await listed(saver, address(thread), **{ADOPTED: fork}))


async def ancestors_of(saver: Saver, thread: str) -> list[str]:
    """Nearest first. Some may have been deleted."""
    for first in await listed(saver, address(thread), **{_BRANCH: 1}):
        return [*json.loads(dict[str, Any](first.metadata)[_ANCESTORS])]
    return []


def without_answers(stored: CheckpointTuple, tasks: Collection[str]) -> CheckpointTuple:
    writes = stored.pending_writes or ()
    return stored._replace(
        pending_writes=[each for each in writes if each[1] != RESUME or each[0] not in tasks]
    )


def only_questions(stored: CheckpointTuple) -> CheckpointTuple:
    """As it was while its step waited for an answer."""
    return stored._replace(
        pending_writes=[each for each in stored.pending_writes or () if each[1] == INTERRUPT]
    )


async def read_moment(
    agent: Agent, saver: Saver, head: CheckpointTuple, *, latest: bool, begun: Collection[str] = ()
) -> Moment:
    """An earlier checkpoint also stores what happened next, which is no part of its moment.

    Nor is what the step's open calls have stored, unless they had `begun` at the cut.
    """
    # An answer with no id, which the parent is still acting on, would go to the copy's next question.
    head = without_answers(head, [NULL_TASK_ID]) if latest else head._replace(pending_writes=[])
    later = [task for task in open_calls(head) if task not in begun]
    nested = await _nested(saver, head, latest, later)
    records = await listing.read_all(saver, head.config["configurable"]["thread_id"], without=later)
    cut = head.checkpoint["id"]
    inside = any(stored.metadata.get("parents", {}).get("") == cut for stored in nested)
    return Moment(
        await _in_full(agent, saver, head), nested, records, bool(head.pending_writes or begun or inside)
    )


async def prepare(saver: Saver, moment: Moment, thread: str) -> None:
    """Writes all but the head. Until `commit`, LangGraph sees no change in the thread."""
    for stored in (*moment.records, *moment.nested):
        parent = stored.parent_config["configurable"]["checkpoint_id"] if stored.parent_config else None
        await _put_writes(saver, stored, thread)
        await _put(saver, stored, thread, parent)
        await asyncio.sleep(0)  # a checkpointer in memory never lets a parent on this loop go on
    await _put_writes(saver, moment.head, thread)


async def commit(saver: Saver, moment: Moment, thread: str, after: str | None = None) -> None:
    await _put(saver, moment.head, thread, after)
    await asyncio.sleep(0)


def following(saver: Saver, moment: Moment, last: CheckpointTuple) -> Moment | None:
    """The moment, made fit to come after `last` in that thread. None if its paused tasks rule that out."""
    checkpoint = moment.head.checkpoint.copy()
    if checkpoint["id"] <= last.checkpoint["id"]:  # the newest checkpoint is the one with the highest id
        if moment.mid_step:
            return None
        checkpoint = moment.for_a_branch().head.checkpoint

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
        absent = name not in values or isinstance(values[name], TranscriptRef)
        if absent and name in checkpoint["channel_versions"] and channel.is_available():
            if isinstance(channel, DeltaChannel):
                values[name] = DeltaSnapshot(channel.get())
            else:
                values[name] = channel.get()
    outdated = ("counters_since_delta_snapshot", "run_id", ADOPTED, _BRANCH, _ANCESTORS)
    metadata: Any = {key: value for key, value in head.metadata.items() if key not in outdated}
    return head._replace(checkpoint=checkpoint, metadata=metadata)


async def _nested(
    saver: Saver, head: CheckpointTuple, latest: bool, later: list[str]
) -> list[CheckpointTuple]:
    thread, cut = head.config["configurable"]["thread_id"], head.checkpoint["id"]
    unneeded = {*later, *(task for task, status in task_statuses(head).items() if status.finished)}
    namespaces = set()
    # Every graph starts with an input checkpoint, so this finds them all without reading the whole thread.
    for first in await listed(saver, {"configurable": {"thread_id": thread}}, source="input"):
        namespace = namespace_of(first)
        task = namespace.partition("|")[0].partition(":")[2]
        started_here = latest and first.metadata.get("parents", {}).get("") == cut
        # With no task in its name, it is a subgraph that keeps its state from one call to the next.
        if namespace and (not task or (started_here and task not in unneeded)):
            namespaces.add(namespace)

    nested = []
    for namespace in sorted(namespaces):
        chain = await listed(saver, address(thread, namespace))
        for stored in sorted(chain, key=lambda each: each.checkpoint["id"]):
            under = stored.metadata.get("parents", {}).get("", "")
            if under < cut or (latest and under == cut):
                nested.append(stored)
    return nested


async def _put(saver: Saver, stored: CheckpointTuple, thread: str, parent: str | None) -> None:
    where = address(thread, namespace_of(stored), parent)
    checkpoint = stored.checkpoint.copy()
    checkpoint["channel_values"] = dict(checkpoint["channel_values"])
    await saver.aput(where, checkpoint, stored.metadata, checkpoint["channel_versions"])


async def _put_writes(saver: Saver, stored: CheckpointTuple, thread: str) -> None:
    where = address(thread, namespace_of(stored), stored.checkpoint["id"])
    paths = dict(_task_paths(stored)) if stored.pending_writes else {}
    by_task = sorted(stored.pending_writes or (), key=lambda write: write[0])
    for task, group in itertools.groupby(by_task, key=lambda write: write[0]):
        # A write's slot is its place in the list, except for the special ones, which must take up none.
        writes = sorted((write[1:] for write in group), key=lambda write: write[0] in WRITES_IDX_MAP)
        await saver.aput_writes(where, writes, task, paths.get(task, ""))


def _task_paths(stored: CheckpointTuple) -> Iterator[tuple[str, str]]:
    """Parallel writes are applied in the order of their tasks' paths, which checkpointers do not return."""
    yield from _sent_tasks(stored)
    for channel in stored.checkpoint["channel_versions"]:
        if (node := channel.removeprefix("branch:to:")) != channel:
            yield task_id(stored, node, PULL, channel), task_path_str((PULL, node))


def _sent_tasks(stored: CheckpointTuple) -> Iterator[tuple[str, str]]:
    for index, send in enumerate(stored.checkpoint["channel_values"].get(TASKS, ())):
        yield task_id(stored, send.node, PUSH, str(index)), task_path_str((PUSH, index, False))


def _tool_in(argument: object) -> str | None:
    match argument:
        case [{"name": str(name)}]:
            return name
    return None
