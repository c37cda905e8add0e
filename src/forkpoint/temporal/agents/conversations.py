"""An agent's LangGraph thread as it travels between workflows: the writes that make a copy of it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import zstandard
from deepagents.backends import CompositeBackend, StateBackend
from deepagents.backends.protocol import BackendProtocol
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.memory import InMemorySaver
from temporalio import workflow
from temporalio.deepagents._tools import TemporalBackend

from forkpoint.errors import UsageError
from forkpoint.langchain.branching import approvals, threads
from forkpoint.langchain.branching.threads import Agent
from forkpoint.langchain.hints import notes
from forkpoint.langchain.journal.copies import belongs_to
from forkpoint.langchain.journal.savers import address, namespace_of


class _Recorder(InMemorySaver):
    def __init__(self, saver: InMemorySaver) -> None:
        super().__init__(serde=saver.serde)
        self.recorded: list[list[Any]] = []

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self.recorded.append(["put", _place(config), checkpoint, metadata, new_versions])
        return config

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.recorded.append(["writes", _place(config), writes, task_id, task_path])


async def pack(agent: Agent, saver: InMemorySaver, thread: str, *, hint: str | None, branch: bool) -> bytes:
    """The latest checkpoint in full, with its paused sub-agents. A branch has only its own hint."""
    copy = _Recorder(saver)
    if head := saver.get_tuple(address(thread, "")):
        read = approvals.moment_for_branches if branch else threads.read_moment
        moment = await read(agent, saver, head, latest=True, begun=threads.open_calls(head))
        if not moment.nested:  # then all journals here have ended, but for those of the step's own calls
            calls = threads.open_calls(head)
            live = [
                each for each in moment.records if any(belongs_to(namespace_of(each), id) for id in calls)
            ]
            moment = dataclasses.replace(moment, records=live)
        await threads.prepare(copy, moment, thread)
        await threads.commit(copy, moment, thread)
    if hint:
        with workflow.unsafe.sandbox_unrestricted():  # LangGraph stamps it with a time that nothing reads
            await notes.write_note(copy, thread, notes.Note(hint=hint))
    elif not branch:
        _copy_namespace(saver, copy, thread, notes.NAMESPACE)
    kind, data = saver.serde.dumps_typed(copy.recorded)
    return kind.encode() + b"\n" + zstandard.compress(data)


def unpack(packed: bytes, saver: InMemorySaver, thread: str) -> None:
    kind, _, data = packed.partition(b"\n")
    try:
        recorded = saver.serde.loads_typed((kind.decode(), zstandard.decompress(data)))
    except (ValueError, NotImplementedError, zstandard.ZstdError) as error:
        raise UsageError("The conversation in `state` is damaged.") from error
    for verb, place, *arguments in recorded:
        (saver.put if verb == "put" else saver.put_writes)(address(thread, *place), *arguments)


def _copy_namespace(saver: InMemorySaver, copy: _Recorder, thread: str, namespace: str) -> None:
    if stored := saver.get_tuple(address(thread, namespace)):
        checkpoint = stored.checkpoint
        copy.put(address(thread, namespace), checkpoint, stored.metadata, checkpoint["channel_versions"])
        for task, channel, value in stored.pending_writes or ():
            copy.put_writes(stored.config, [(channel, value)], task)


def _place(config: RunnableConfig) -> list[str | None]:
    where = config["configurable"]
    return [where.get("checkpoint_ns", ""), where.get("checkpoint_id")]


def outside_backend(middleware: Sequence[Any]) -> str | None:
    """The kind of a backend that keeps files anywhere but in the thread."""
    backends = [getattr(each, "backend", None) for each in middleware]
    for backend in backends:
        if isinstance(backend, CompositeBackend):
            backends += [backend.default, *backend.routes.values()]
        elif isinstance(backend, BackendProtocol | TemporalBackend) and not isinstance(backend, StateBackend):
            return type(backend).__name__
    return None
