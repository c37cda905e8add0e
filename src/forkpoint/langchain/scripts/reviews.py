"""Decisions at a guard that asks about all of a model's calls at once, before any reaches the tool node.

A call that was approved or edited gets its journal at the tool node, so the model's message carries the
reviewer's name there. One that was rejected or answered never arrives, and gets its journal here.
"""

import functools
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, ToolCall

from forkpoint import values
from forkpoint.driver.decisions import TYPES, Decision, Decisions
from forkpoint.driver.world import current_world
from forkpoint.errors import UsageError
from forkpoint.journal import Ask, Calls, Hold
from forkpoint.langchain.blocking import block_on
from forkpoint.langchain.internals import GraphTask
from forkpoint.langchain.scripts import call_journals
from forkpoint.langchain.scripts.call_journals import ID
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.tools.tool import Tool

_DECIDED_BY = "forkpoint_decided_by"
"""In the `response_metadata` of a model's message: by the id of a tool call, who decided on it."""
_WAITED = "forkpoint_waited_ms"
"""Likewise: for how long the question had been open. It is noted only if a tool has a deadline."""


def note(task: GraphTask, signing_key: bytes | None, question: Any, answer: Any) -> None:
    """In the guard's own task, once it has its answer."""
    message = _latest(task.read("messages"))
    if message is None:
        return
    is_timed = task.checkpointer and not current_world().deterministic  # a replay makes its checkpoints anew
    asked = (task.tools.get(action["name"]) for action in question["action_requests"])
    if is_timed and any(Exposed(each).options.approval_timeout for each in asked if each):
        message.response_metadata[_WAITED] = current_world().now() - task.due_since
    for index, (call, given) in enumerate(_decided(message, question, answer)):
        if by := given.get("by"):  # the guard writes this very message back to the state
            message.response_metadata.setdefault(_DECIDED_BY, {})[str(call["id"])] = by
        is_final = given["type"] in (TYPES["reject"], TYPES["results"])
        if is_final and task.checkpointer and not current_world().deterministic:
            work = functools.partial(_record, task, signing_key, f"{task.id}.r{index}", call, given)
            block_on(work()) if task.sync else task.in_background(work)


def decided_by(state: Any, call: ToolCall) -> str | None:
    message = _latest(state.get("messages", ())) if isinstance(state, dict) else None
    by: str | None = message.response_metadata.get(_DECIDED_BY, {}).get(str(call["id"])) if message else None
    return by


def came_late(state: Any, tool: Tool) -> bool:
    """Whether the approval of a call to this tool was given after its deadline."""
    if tool.approval_timeout is None:
        return False
    message = _latest(state.get("messages", ())) if isinstance(state, dict) else None
    if message is None or _WAITED not in message.response_metadata:
        raise UsageError(
            f"{tool.name} has an approval_timeout, but here `interrupt_on` asks about a model's direct calls "
            "in a way that keeps no deadline. The call did not run. Give the tool approval=True instead."
        )
    return bool(message.response_metadata[_WAITED] >= tool.approval_timeout * 1000)


def _latest(messages: Any) -> AIMessage | None:
    return next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)


def _decided(message: AIMessage, question: Any, answer: Any) -> Iterator[tuple[ToolCall, Any]]:
    """The question lists some of the message's calls, in order and without their ids."""
    calls = iter(message.tool_calls)
    for action, given in zip(question["action_requests"], answer["decisions"], strict=True):
        same = (call for call in calls if (call["name"], call["args"]) == (action["name"], action["args"]))
        if call := next(same, None):
            yield call, given


async def _record(task: GraphTask, signing_key: bytes | None, name: str, call: ToolCall, given: Any) -> None:
    ask, now = Ask(ID, call["name"], values.encode(call["args"], "args")), current_world().now()
    opened = call_journals.opened(
        task, signing_key, name, ask, namespace=task.namespace, renamed=(), going_back=False
    )
    async with opened as journal:
        if journal.ledger.next_call_id == ID:
            await journal.commit(Calls(now, [ask], [], [Hold(ID, "approval")]))
        decisions = Decisions.of([(str(ID), Decision.read(given))], by=given.get("by"))
        if journal.decided is None and (entry := decisions.entry(now, journal.ledger, None)):
            await journal.commit(entry)
