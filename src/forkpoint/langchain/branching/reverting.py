"""Taking back the effects of a thread, whichever script, model or sub-agent asked for them.

Those calls are in many journals. They are put in one order here, and the driver's `Reversal` does the rest,
in a journal of its own in the same thread.
"""

import contextlib
import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END

from forkpoint import journal, values
from forkpoint.driver.advance import Cuts
from forkpoint.driver.decisions import Decisions, check_by
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.effects import undo
from forkpoint.driver.limits import Limits
from forkpoint.driver.results import Result
from forkpoint.driver.reverting import Reversal
from forkpoint.driver.timeline import CallRecord, Timeline
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError
from forkpoint.journal import Open, Outcome
from forkpoint.langchain.branching import parts, threads
from forkpoint.langchain.branching.adoption import require_idle
from forkpoint.langchain.journal import listing, ownership
from forkpoint.langchain.journal.records import Checkpointer, Records
from forkpoint.langchain.journal.savers import Agent, Saver, address, thread_of, with_saver
from forkpoint.langchain.journal.segments import SegmentJournal
from forkpoint.langchain.scripts.call_journals import CallJournal
from forkpoint.langchain.scripts.record import AgentCall, thread_calls
from forkpoint.langchain.scripts.reverted import REVERTS, journal_of
from forkpoint.langchain.scripts.scope import BRANCH, digest
from forkpoint.tools.tool import Caller, Tool
from forkpoint.tools.toolbox import Toolbox

_RUNTIME = "revert"
_NOTICE = "forkpoint-reverted-"
_TOOLS_SHOWN = 12
_NUMBER = re.compile(r"\b9\d{14}\b")


async def revert_thread(
    agent: Agent,
    config: RunnableConfig,
    *,
    by: str | None = None,
    retry: Iterable[str] = (),
    reject: Iterable[str] = (),
    results: Mapping[str, Any] | None = None,
) -> Result:
    """Takes back a thread's own effects, newest first, with the `revert` functions of their tools.

    A message in the conversation then tells the model.
    Its value lists what was `reverted` and `not_reverted`. If a revert was cut off by a crash, the result is
    paused at that call: decide on it with `retry`, `reject` or `results`, as for `Interpreter.resume`.
    """
    thread = thread_of(config)
    agent, saver = await with_saver(agent, thread)
    await require_idle(saver, thread, "revert")
    decisions = Decisions(retry=retry, reject=reject, results=results, by=by)
    return await revert_and_tell(agent, saver, thread, decisions)


async def revert_and_tell(agent: Agent, saver: Saver, thread: str, decisions: Decisions) -> Result:
    """Ends the conversation with a message that says what has been taken back, unless it has that one."""
    config = address(thread)
    if (before := await agent.aget_state(config)).next:
        raise ConflictError(
            f"Thread {thread!r} is in the middle of a turn, which would go on as if its effects still held. "
            "Finish the turn, or leave it by sending a new message, and then revert. Nothing was done."
        )
    result = await revert(agent, saver, thread, decisions)
    calls = await thread_calls(saver, thread, key=parts.signing_key_of(agent), begun_here=True)
    undone = Counter(call.tool for call in calls if call.reverted)
    id = f"{_NOTICE}{digest(thread):.8}-{undone.total()}"
    if undone and all(each.id != id for each in before.values["messages"]):
        journals = sorted({*before.values.get(REVERTS, ()), journal_of(thread)})
        await agent.aupdate_state(
            config, {"messages": [HumanMessage(_notice(undone), id=id)], REVERTS: journals}
        )
        if (await agent.aget_state(config)).next:  # as when a tool had ended the last turn
            await agent.aupdate_state(config, None, as_node=END)
    return result


def is_notice(message: BaseMessage) -> bool:
    return (message.id or "").startswith(_NOTICE)


def _notice(undone: Counter[str]) -> str:
    counts = ", ".join(f"{tool} ({count:,})" for tool, count in undone.most_common(_TOOLS_SHOWN))
    return (
        f"Of the calls in this conversation so far, these have been reverted, and their results no longer "
        f"hold: {counts}{', and more' * (len(undone) > _TOOLS_SHOWN)}. Any other effects remain."
    )


async def revert(agent: Agent, saver: Saver, thread: str, decisions: Decisions, parent: str = "") -> Result:
    """Leaves alone what the thread has inherited, and what its `parent` has adopted."""
    check_by(decisions.by)
    world, checkpointer, name = World(), Checkpointer(saver, thread), journal_of(thread)
    tools, signing_key = parts.described_tools(agent), parts.signing_key_of(agent)
    others = await thread_calls(saver, thread, key=signing_key, begun_here=False)
    if parent and await saver.aget_tuple(address(parent)):
        others += await thread_calls(saver, parent, key=signing_key)
    theirs = {call.idempotency_key for call in others if call.attempts}
    own = [
        call
        for call in await thread_calls(saver, thread, key=signing_key, begun_here=True)
        if call.attempts and call.idempotency_key not in theirs and not call.tool.startswith("revert(")
    ]
    own.sort(key=lambda call: (call.ended or call.started or call.asked, call.end_position or call.position))
    timeline, shown = Timeline(), {}
    for rank, call in enumerate(own):
        record = _as_record(call, tools.get(call.tool), rank)
        timeline.calls[record.id], shown[str(record.id)] = record, call.id
    for task, tool in await _without_journals(agent, saver, thread):
        record = CallRecord(_number(task), tool, "null", "null", None, 0, 0, start_position=1, attempts=1)
        record.outcome = Outcome(record.id, True, "null")
        timeline.calls[record.id], shown[str(record.id)] = record, f"m{digest(task):.8}"
    head = await saver.aget_tuple(address(thread))
    in_branch = bool(head and head.checkpoint["channel_values"].get(BRANCH))
    made = {call.tool for call in timeline.calls.values()}

    async with ownership.owned(checkpointer, name) as lease:
        store = SegmentJournal(Records(checkpointer, signing_key), name, world.token(), 0, lease)
        await store.open(None)
        kept: Any = CallJournal(store)  # all that a reversal needs of a replica, with `journal`
        kept.journal, ledger = store, kept.ledger
        if ledger.position == 0:
            await kept.commit(Open(world.now(), journal.FORMAT, _RUNTIME, world.token()))
        if entry := decisions.entry(world.now(), ledger, None):
            await kept.commit(entry)
        if ledger.script is None:
            await kept.commit(undo.opening(world, Limits(), (), 0, decisions.by))
        for each in kept.entries:
            timeline.add(each)
        toolbox = Toolbox([tool for name, tool in tools.items() if name in made], ())
        reversal = Reversal(timeline, toolbox, position=ledger.script_position, since=0, inherited=0)
        dispatcher = Dispatcher(
            ledger=ledger,
            commit=kept.commit,
            toolbox=reversal.toolbox,
            limits=Limits(),
            world=world,
            caller=Caller(in_branch=in_branch),
        )
        async with (cuts := Cuts()).access:
            try:
                await reversal.advance(kept, dispatcher, cuts, world, None)
            except BaseException:
                await dispatcher.abandon()
                raise
    return _with_ids(ledger.result(), shown)


async def _without_journals(agent: Agent, saver: Saver, thread: str) -> list[tuple[str, str]]:
    """The task and the tool of the model's plain calls. None of those tools has a revert."""
    effects, found = parts.effects_among(agent), []
    async for stored in threads.history(saver, thread):
        for task, tool in threads.ended_calls(stored).items():
            if tool and effects(tool) and not await listing.has_begun(saver, thread, task):
                found.append((task, tool))
    return found


def _number(key: str) -> int:
    """An id that is the same in every revert, and is none of the revert's own."""
    return 9 * 10**14 + int(digest(key), 16) % 10**14


def _as_record(call: AgentCall, tool: Tool | None, rank: int) -> CallRecord:
    id, args, result = _number(call.idempotency_key or ""), values.encode(call.args), call.result
    returns = tool.schemas()[1] if tool else None
    if call.caller != "script" and isinstance(result, str) and (returns or {}).get("type") != "string":
        with contextlib.suppress(ValueError):  # a model was given the result as text
            result = json.loads(result)
    record = CallRecord(id, call.tool, args, args, None, 0, 0, call.read_only, call.state, start_position=1)
    record.attempts, record.key, record.decision, record.rank = 1, call.idempotency_key, call.decision, rank
    if call.source is not None:
        record.outcome = Outcome(id, call.state == "done", values.encode(result))
    return record


def _with_ids(result: Result, shown: Mapping[str, str]) -> Result:
    """With the ids that `calls_of` gives."""

    def named(text: str) -> str:
        return _NUMBER.sub(lambda found: shown.get(found[0], found[0]), text)

    value = json.loads(named(json.dumps(result.value)))
    return dataclasses.replace(result, value=value, notes=list(map(named, result.notes)))
