"""Where hints go in a model's request, so that each request extends the one before.

A provider's prompt cache serves only an unchanged prefix, and Claude refuses a thinking block if anything
before it has changed. So a hint that the model has seen stays where it was. Changing or removing it adds a
message that withdraws it. The agent's private state remembers what was shown, and so follows time travel.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage

Placement = Literal["history", "turn", "system"]

SHOWN = "_forkpoint_hints"
WITHDRAWAL = "Disregard my earlier hint."

_END_OF_TURN = "Noted."
# Mistral's models refuse a user's message after a tool's result. Bedrock joins the two in one turn, which it
# refuses for Llama. Both are also served under other providers' names, so this looks at the model's name too.
_STRICT = re.compile(r"(?:mi[sx]|code?s|devs|magis|minis|pix)tral|meta\.llama", re.IGNORECASE)


class Shown(TypedDict):
    """One change of hint that the model has seen."""

    hint: str | None
    after: str
    """The id of the last reply before it, or "" if there was none."""
    in_system: bool
    thread: str


def updated(
    state: Mapping[str, Any], thread: str, hint: str | None, placement: Placement, anchor: str | None
) -> list[Shown]:
    """What the next request shows. `anchor` is where release 0.1.0 had put this hint, if it had."""
    shown: list[Shown] = state.get(SHOWN) or []
    # From the state, since earlier middleware may add messages to the request that will not last. Replies,
    # since Deep Agents gives no id to a message that was passed as a bare string.
    replies = [each for each in state.get("messages") or () if isinstance(each, AIMessage)]
    if shown and shown[-1]["thread"] != thread:
        # A fork and an adoption leave hints behind, unless the model's reasoning is bound to them.
        is_needed = shown[-1]["hint"] == hint or _has_reasoning(replies, shown[0]["after"])
        shown = [{**each, "thread": thread} for each in shown] if is_needed else []
    if hint == (shown[-1]["hint"] if shown else None):
        return shown
    latest = (replies[-1].id or "") if replies else ""
    after = latest if shown or anchor not in ("", *(each.id for each in replies)) else anchor or ""
    return [
        *shown,
        Shown(hint=hint, after=after, in_system=placement == "system" and not shown, thread=thread),
    ]


def placed(request: ModelRequest[Any], shown: Sequence[Shown], placement: Placement) -> ModelRequest[Any]:
    messages = request.messages
    if shown and shown[0]["in_system"]:
        request = request.override(system_message=_before(shown[0]["hint"] or "", request.system_message))
    if any(not each["in_system"] for each in shown):
        messages = _with_hints(messages, shown)
    if _follows_a_result(messages) and (placement == "turn" or _is_strict(request.model)):
        messages = _in_turns(messages)
    return request if messages is request.messages else request.override(messages=messages)


def _has_reasoning(replies: Sequence[AIMessage], after: str) -> bool:
    ids = [each.id for each in replies]
    later = replies[ids.index(after) + 1 :] if after in ids else replies
    blocks = (block for each in later if isinstance(each.content, list) for block in each.content)
    kinds = (str(block.get("type")) for block in blocks if isinstance(block, dict))
    return any("thinking" in kind or "reasoning" in kind for kind in kinds)


def _before(hint: str, system: SystemMessage | None) -> SystemMessage:
    system = system or SystemMessage("")
    content: str | list[Any]
    if isinstance(system.content, str):
        content = f"{hint}\n\n{system.content}" if system.content else hint
    else:
        content = [{"type": "text", "text": f"{hint}\n\n"}, *system.content]
    return system.model_copy(update={"content": content})


def _with_hints(messages: list[AnyMessage], shown: Sequence[Shown]) -> list[AnyMessage]:
    """Each goes before the first reply that followed it. If a summary took its place, before the first."""
    replies = [at for at, message in enumerate(messages) if isinstance(message, AIMessage)]
    places = [*replies, len(messages)]
    following = {messages[at].id: place for at, place in zip(replies, places[1:], strict=True)}
    added: dict[int, list[AnyMessage]] = {}
    for before, each in zip([None, *shown], shown, strict=False):
        texts = [before and before["hint"] and WITHDRAWAL, None if each["in_system"] else each["hint"]]
        place = following.get(each["after"], places[0])
        added.setdefault(place, []).extend(HumanMessage(text) for text in texts if text)
    merged = list(messages)
    for place in sorted(added, reverse=True):
        merged[place:place] = added[place]
    return merged


def _follows_a_result(messages: Sequence[AnyMessage]) -> list[int]:
    """The places of the user's messages that come straight after a tool's result."""
    return [
        at
        for at in range(1, len(messages))
        if isinstance(messages[at - 1], ToolMessage) and isinstance(messages[at], HumanMessage)
    ]


def _in_turns(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The model's turn is ended for it, so that the user's message begins a turn of its own."""
    ended = list(messages)
    for place in reversed(_follows_a_result(messages)):
        ended.insert(place, AIMessage(_END_OF_TURN))
    return ended


def _is_strict(model: BaseChatModel) -> bool:
    names = (getattr(model, name, None) for name in ("model", "model_name", "model_id", "base_model_id"))
    return any(isinstance(name, str) and _STRICT.search(name) for name in (type(model).__name__, *names))
