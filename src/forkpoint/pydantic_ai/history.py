"""Where a call of the script tool stands among Pydantic AI's messages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import ModelMessage, ModelRequest, ModelResponse, RunContext, ToolCallPart, ToolReturnPart

from forkpoint.agents.conversations import NAME
from forkpoint.agents.lineage import Sent, key_of
from forkpoint.errors import UsageError

_BRANCH, _PAUSED = "forkpoint_branch", "forkpoint_paused"


def sent_in(ctx: RunContext[Any], labels: Mapping[str, str], *, has_begun: bool) -> Sent:
    """For the call that `ctx` belongs to."""
    index = last_response(ctx.messages)
    response = ctx.messages[index] if index is not None else None
    ids = [call.tool_call_id for call in script_calls(response)]
    if index is None or not isinstance(response, ModelResponse) or ctx.tool_call_id not in ids:
        raise UsageError(f"{NAME} runs only as a model's own call, which the message history ends with.")
    call_id, ours, theirs = ctx.tool_call_id, ctx.conversation_id, _branch_of(response)
    # A history that names no conversation gets a new id in each run, and that is no branch.
    branches = response.conversation_id not in (None, ours)
    together = [
        _key(response, each, branch)
        for each in reversed(ids[: ids.index(call_id)])
        for branch in dict.fromkeys([ours, theirs, None])
    ]

    def earlier() -> Iterator[str]:
        yield from together
        for keys, _ in scripts_in(ctx.messages[:index]):
            yield from keys

    return Sent(
        key=_key(response, call_id, ours if branches else theirs),
        alias=None if branches or theirs else _key(replace(response, run_id=None), call_id, None),
        conversation=ours or key_of(ctx.run_id),
        earlier=earlier(),
        together=frozenset(together),
        copy_of=_key(response, call_id, theirs) if branches else None,
        has_begun=has_begun or (response.metadata or {}).get(_PAUSED) == call_id,
        labels=labels,
    )


def note_pause(ctx: RunContext[Any]) -> None:
    """On the model's response, since a pause adds no message. A run takes its conversation from that too."""
    index = last_response(ctx.messages)
    assert index is not None
    last = ctx.messages[index]
    metadata = (last.metadata or {}) | {_PAUSED: ctx.tool_call_id}
    if last.conversation_id not in (None, ctx.conversation_id):
        last, metadata = (
            replace(last, conversation_id=ctx.conversation_id),
            metadata | {_BRANCH: ctx.conversation_id},
        )
    ctx.messages[index] = replace(last, metadata=metadata)


def scripts_in(messages: Sequence[ModelMessage]) -> Iterator[tuple[list[str], ToolReturnPart | None]]:
    """Newest first, the keys that each script may have, and what the model was told of it."""
    answered: dict[str, tuple[str | None, ToolReturnPart]] = {}
    for message in reversed(messages):
        if isinstance(message, ModelRequest):
            returns = (part for part in message.parts if isinstance(part, ToolReturnPart))
            answered |= {part.tool_call_id: (message.conversation_id, part) for part in returns}
            continue
        for call in reversed(script_calls(message)):
            conversation, part = answered.pop(call.tool_call_id, (None, None))
            branches = dict.fromkeys([conversation, _branch_of(message), None])
            keys = [key_in(part), *(_key(message, call.tool_call_id, each) for each in branches)]
            yield [key for key in keys if key], part


def key_in(part: ToolReturnPart | None) -> str | None:
    """That of the script whose reply this is, if it says. The reply of one that failed cannot."""
    match part and part.metadata:
        case {"forkpoint": {"script": str(key)}}:
            return key
    return None


def last_response(messages: Sequence[ModelMessage]) -> int | None:
    return next((i for i in reversed(range(len(messages))) if isinstance(messages[i], ModelResponse)), None)


def script_calls(message: ModelMessage | None) -> list[ToolCallPart]:
    calls = message.tool_calls if isinstance(message, ModelResponse) else []
    return [call for call in calls if call.tool_name == NAME]


def _branch_of(response: ModelResponse) -> str | None:
    branch: str | None = (response.metadata or {}).get(_BRANCH)
    return branch


def _key(response: ModelResponse, call_id: str, branch: str | None) -> str:
    """`branch` is the conversation that has taken a copy of the script, if it is not the original.

    Some models give every call the same id, so it takes more than that. A history that has been through a
    web page has no `run_id`, and then only the exact time and the code tell one script from another.
    """
    time = response.timestamp
    if response.run_id is None:
        codes = [call.args_as_dict().get("code") for call in script_calls(response)]
        return key_of(time.timestamp(), codes, call_id, branch)
    return key_of(response.run_id, int(time.timestamp()), time.microsecond // 1000, call_id, branch)
