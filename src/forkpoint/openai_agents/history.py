"""Where a call of the script tool stands among a run's items.

Items have no place for an application's data, and ids of calls are not always unique. So each reply ends with
its script's key.
"""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agents import FunctionTool
from agents.tool_context import ToolContext

from forkpoint.agents.conversations import NAME, Offered
from forkpoint.agents.lineage import KEY_CHARS, Sent, key_of
from forkpoint.driver.world import World
from forkpoint.openai_agents.interruptions import Pause

_MARK = re.compile(rf"\n<script-id>([a-z]{{{KEY_CHARS}}})</script-id>\Z")
_MARK_CHARS = 2 * KEY_CHARS + 1


@dataclass
class RunNotes:
    """What one run of an agent has seen, in this process."""

    tools: list[FunctionTool]
    offered: Offered
    items: Sequence[Any] = ()
    """What the model was last given."""
    ran: list[str] = field(default_factory=list)
    """The keys of the run's scripts, oldest first."""
    seen: int = 0
    """How many of those were sent before the model's latest turn."""
    has_answers: bool = False
    """The run was resumed at a script's pause."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


def marked(text: str, key: str) -> str:
    return f"{text}\n<script-id>{key}</script-id>"


def sent_in(
    context: ToolContext[Any],
    notes: RunNotes,
    pause: Pause | None,
    name: str | None,
    labels: Mapping[str, str],
) -> Sent:
    """`name` is that of the conversation, if the application has given it one."""
    if pause:
        if name is None or pause.conversation in (None, name):
            return Sent(key=pause.key, conversation=name or "", has_begun=True, labels=labels)
        return Sent(
            key=key_of(pause.key, name),
            conversation=name,
            copy_of=pause.key,
            copy_at=pause.position,
            has_begun=True,
            labels=labels,
        )
    items = notes.items or context.turn_input
    earlier = [*reversed(notes.ran), *_keys_in(items), *_keys_in(context.turn_input)]
    same = key_of(name, items, context.tool_call_id, earlier[:1])
    users = [i for i, item in enumerate(items) if _role(item) == "user"]
    return Sent(
        # With nothing to tell a repeated request from another person's equal one, it is another person's.
        key=key_of(same, context.tool_arguments if name or earlier else World().token()),
        conversation=name or f"chat-{same}",
        is_named=name is not None,
        earlier=earlier,
        said=[items[i].get("content") for i in users],
        unanswered=frozenset(n for n, i in enumerate(users) if n and _role(items[i - 1]) != "assistant"),
        is_after_answers=notes.has_answers,
        together=frozenset(notes.ran[notes.seen :]),
        labels=labels,
    )


def _role(item: object) -> object:
    return item.get("role") if isinstance(item, dict) else None


def _keys_in(items: Sequence[Any]) -> Iterator[str]:
    """Newest first. What another tool has returned may look like a key, and does not count."""
    listed = [item for item in items if isinstance(item, dict)]
    ours: dict[object, bool] = {}
    keys = []
    for item in listed:
        if item.get("type") == "function_call":
            ours[item.get("call_id")] = item.get("name") == NAME
        elif item.get("type") == "function_call_output" and ours.get(item.get("call_id"), True):
            output = item.get("output")
            text = output[0].get("text") if isinstance(output, list) and output else output
            if isinstance(text, str) and (found := _MARK.search(text[-_MARK_CHARS:])):
                keys.append(found[1])
    return reversed(keys)
