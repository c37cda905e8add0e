"""The record of an agent's thread: the calls in all its journals, whoever made them.

It is read from the journals and not from the conversation. So it also has the calls of a script that was
abandoned, and those of a timeline that was left by going back: their effects happened all the same.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from langgraph.checkpoint.serde.base import SerializerProtocol

from forkpoint import journal
from forkpoint.driver import record
from forkpoint.driver.timeline import ScriptRecord, Timeline
from forkpoint.errors import NotFoundError, UsageError
from forkpoint.langchain.journal import copies, fitness, listing
from forkpoint.langchain.journal.records import PREFIX, Checkpointer, Records
from forkpoint.langchain.journal.savers import Saver, address, namespace_of
from forkpoint.langchain.journal.segments import SegmentJournal
from forkpoint.langchain.scripts import attempts, call_journals, outputs, pauses
from forkpoint.langchain.scripts.scope import digest

_FIRST_RECORD = re.compile(rf"{PREFIX}(.+)\.(\d{{1,9}}):0", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class AgentCall(record.Call):
    caller: Literal["script", "model", "subagent"]
    """Who asked for it: a script, the agent's model, or the model of a sub-agent."""


class _Found(NamedTuple):
    """A call, as one segment has it."""

    last_written: int
    script: str
    call: AgentCall


async def thread_calls(
    saver: Saver, thread: str, *, key: bytes | None = None, begun_here: bool | None = None
) -> list[AgentCall]:
    """For a reader that has no agent. Without a `key`, signatures are not checked.

    `begun_here` picks the journals that were written in this thread, or else those that were copied into it.
    """
    if await saver.aget_tuple(address(thread)) is None:
        raise NotFoundError(f"Thread {thread!r} has no checkpoint. Check its id.")
    checkpointer = Checkpointer(saver, thread)
    names = [namespace_of(stored) for stored in await listing.read_all(saver, thread)]
    if not names and not await fitness.lists_whole_threads(checkpointer):
        raise UsageError(
            "The calls of a thread in this checkpointer cannot be listed: listing a thread leaves out the "
            "namespaces that hold its journals. See the table of checkpointers in docs/langchain.md."
        )
    records, stores = Records(checkpointer, key), []
    for match in filter(None, map(_FIRST_RECORD.fullmatch, names)):
        stores.append(store := SegmentJournal(records, match[1], "reader", 0))
        await store.open_segment(int(match[2]))

    found: list[_Found] = []
    surfaces: dict[str, journal.Surface | None] = {}
    for store in sorted(stores, key=lambda each: each.position - len(each.entries)):
        entries, before = store.entries, store.origin.before_script
        is_own = store.origin.thread == thread
        if not is_own and (cut := await copies.marked_cut(checkpointer, store.segment)) is not None:
            del entries[cut - (before.position if before else 0) :]  # the parent went on while it was copied
        surface = surfaces.get(before.segment) if before else None
        timeline = Timeline(entries, after=before.position if before else 0, surface=surface)
        surfaces[store.segment] = timeline.surface
        for script in timeline.scripts if begun_here in (None, is_own) else ():
            calls = _calls_in(script, entries, saver.serde)
            found += [_Found(entries[-1].time, script.script.id, call) for call in calls]
    return _with_reverts(_with_distinct_ids(_latest(found)))


def _calls_in(
    script: ScriptRecord, entries: list[journal.Entry], serde: SerializerProtocol
) -> Iterator[AgentCall]:
    is_models = isinstance(entries[0], journal.Open) and entries[0].runtime == call_journals.RUNTIME
    holds: dict[str, list[journal.Hold]] = {}
    for hold in (hold for entry in entries if isinstance(entry, journal.Calls) for hold in entry.held):
        holds.setdefault(str(hold.id), []).append(hold)
    for plain in record.calls_of(script.calls):
        call = _without_inner_questions(
            AgentCall(**vars(plain), caller="script"), holds.get(plain.id, []), serde
        )
        yield _as_models(call, script.script, serde) if is_models else call


def _without_inner_questions(
    call: AgentCall, holds: list[journal.Hold], serde: SerializerProtocol
) -> AgentCall:
    """A call that pauses itself is let go by any answer, even one that rejects a call of its sub-agent."""
    at_guards = sum(
        bool(each.detail and pauses.at_guard(attempts.read_waiting(serde, each.detail))) for each in holds
    )
    if holds and all(each.detail for each in holds) and not at_guards:
        return dataclasses.replace(call, decision=None, decided_by=None, decided=None)
    return dataclasses.replace(call, attempts=call.attempts - at_guards)  # those never reached the tool


def _as_models(call: AgentCall, script: journal.Script, serde: SerializerProtocol) -> AgentCall:
    """Its result is stored as what the tool node returned. The script's source is the call's namespace."""
    changes: dict[str, Any] = {
        "id": f"m{digest(script.id):.8}",
        "caller": "subagent" if "|" in script.source else "model",
    }
    if call.source == "tool" and call.state == "done":
        message = outputs.message_in(attempts.unpack(serde, call.result)[0])
        changes["result"] = message and message.content
        if message and message.status == "error":
            changes |= {"state": "failed", "result": {"name": "ToolError", "message": str(message.text)}}
    return dataclasses.replace(call, **changes)


def _latest(found: list[_Found]) -> list[AgentCall]:
    """A script that went on in another segment is in both. A call counts twice only if it ran twice."""
    versions: dict[tuple[str, str], dict[object, AgentCall]] = {}
    for each in sorted(found, key=lambda each: (each.last_written, each.call.state == "withdrawn")):
        call, known = each.call, versions.setdefault((each.script, each.call.id), {})
        known.pop(None, None)
        act = call.idempotency_key if call.attempts else call.ended
        if act is not None or not known:
            known[act] = call
    calls = (call for known in versions.values() for call in known.values())
    return sorted(calls, key=lambda call: (call.asked, call.position, len(call.id), call.id))


def _with_reverts(calls: list[AgentCall]) -> list[AgentCall]:
    """Reverts have a journal of their own, so only their keys say which calls they took back."""
    ids = {f"{call.idempotency_key}-revert": call.id for call in calls if call.attempts}
    undoes = {call.id: ids[key] for call in calls if (key := call.idempotency_key) and key in ids}
    undone = {undoes[call.id] for call in calls if call.id in undoes and call.state == "done"}
    return [
        dataclasses.replace(call, reverted=call.id in undone, earlier=undoes.get(call.id, call.earlier))
        if call.id in undone or call.id in undoes
        else call
        for call in calls
    ]


def _with_distinct_ids(calls: list[AgentCall]) -> list[AgentCall]:
    """Each interpreter numbers its calls from 1, and a thread may have had several. The second 7 is 7-2."""
    seen, distinct = Counter[str](), []

    def shown(id: str) -> str:
        return id if seen[id] <= 1 else f"{id}-{seen[id]}"

    for call in calls:
        seen[call.id] += 1
        distinct.append(
            dataclasses.replace(call, id=shown(call.id), earlier=call.earlier and shown(call.earlier))
        )
    return distinct
