"""The plan in the model's place: it asks for its calls one at a time, and waits if one of them fails."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.types import interrupt
from pydantic import BaseModel

from forkpoint import values
from forkpoint.errors import UsageError
from forkpoint.langchain.staging import phases
from forkpoint.langchain.staging.phases import COMMIT, Commit, Committing

_OPENING = (
    "This way has been chosen, so the calls that were only planned above are now made. Their real results "
    "follow, and replace the made-up ones. A planned call that has no result below has not happened."
)
_HALTED = (
    'A call of the plan has failed or was rejected, so the rest wait. Answer {"type": "approve"} to go on '
    "without it. Or send the agent a new message, which gives up the rest."
)
_TEXT_CHARS = 200
_SHOWN = 12


class GoOn(BaseModel):
    type: Literal["approve"]


def opening(commit: Commit, messages: int) -> HumanMessage:
    """It begins the turn. There may be another, if middleware or a tool has ended that turn early."""
    return HumanMessage(_OPENING, id=f"{commit['id']}_opening{messages}")


def is_opening(message: AnyMessage) -> bool:
    return message.text == _OPENING


def is_open(state: Mapping[str, Any], thread: str) -> bool:
    """Whether the thread has a commit that has neither ended nor been given up by a new message."""
    commit: Commit | None = state.get(COMMIT)
    if not commit or commit["thread"] != thread:
        return False
    messages: Sequence[AnyMessage] = state["messages"]
    latest = next((each for each in reversed(messages) if isinstance(each, HumanMessage)), None)
    if latest and (latest.id or "").startswith(commit["id"]):
        return True
    has_begun = [each for each in messages if (each.id or "").startswith(commit["id"])]
    if not has_begun:
        return len(messages) == commit["messages"]
    # A summary may have taken the opening's place, but it comes before the plan's own messages.
    return latest is None or messages.index(latest) < messages.index(has_begun[-1])


def for_agent(state: Mapping[str, Any], tools: Sequence[Any]) -> tuple[AIMessage | None, dict[str, Any]]:
    """At a model call: the reply if it is the plan's to give, and an update for the state."""
    phase = phases.phase_in(state)
    if isinstance(phase, phases.Staging):
        require_own_tools(tools)
    if (
        not isinstance(phase, Committing)
        or "|" in (settings := get_config()["configurable"])["checkpoint_ns"]
    ):
        return None, {}
    if not is_open(state, str(settings.get("thread_id"))):
        return None, {COMMIT: {}}
    message = reply(phase, state["messages"])
    return message, {} if message.tool_calls else {COMMIT: {}}


def require_own_tools(tools: Sequence[Any]) -> None:
    if others := [each for each in tools if isinstance(each, dict)]:
        name = others[0].get("name") or others[0].get("type")
        raise UsageError(
            f"Cannot stage effects: the model's provider runs the tool {name!r} itself, so forkpoint cannot "
            'hold its calls back. Take the tool out, or fork with effects="run".'
        )


def for_subagent() -> Any:
    """The node that takes the place of the model's in a graph that is starting, if one does."""
    phase = phases.current.get()
    if not isinstance(phase, Committing) or phase.is_outermost:
        return None
    return lambda state: {"messages": [reply(phase, state["messages"])]}


def reply(phase: Committing, messages: Sequence[AnyMessage]) -> AIMessage:
    asked = [index for each in messages if (index := phase.index_of(each.id)) is not None]
    results = [
        each
        for each in messages
        if isinstance(each, ToolMessage) and phase.index_of(each.tool_call_id) is not None
    ]
    following = asked[-1] + 1 if asked else 0
    if results and results[-1].status == "error":
        question = {
            "type": "plan_halted",
            "name": phase.steps[following - 1]["tool"],
            "reason": results[-1].text,
            "waiting": [each["tool"] for each in phase.steps[following:]],
            "description": _HALTED,
        }
        interrupt(question, response_schema=GoOn)
    if following == len(phase.steps):
        return AIMessage(_closing(phase, results), id=f"{phase.id}_closing")
    step, id = phase.steps[following], phase.call_id(following)
    return AIMessage(
        "", tool_calls=[ToolCall(name=step["tool"], args=values.decode(step["args"]), id=id)], id=id
    )


def _closing(phase: Committing, results: Sequence[ToolMessage]) -> str:
    tools = [phase.steps[phase.index_of(each.tool_call_id) or 0]["tool"] for each in results]
    if phase.is_outermost:
        made = Counter((tool, each.status) for tool, each in zip(tools, results, strict=True))
        parts = [
            f"{words}: {', '.join(listed[:_SHOWN])}{', and more' * (len(listed) > _SHOWN)}."
            for status, words in (("success", "These calls were made"), ("error", "Failed or rejected"))
            if (listed := [f"{tool} ({count:,})" for (tool, each), count in made.items() if each == status])
        ]
        return " ".join(["The plan has been carried out, with the results above.", *parts])
    # Nobody else sees a sub-agent's conversation.
    lines = [
        f"- {tool}{' failed or was rejected' * (each.status == 'error')}: {each.text[-_TEXT_CHARS:]}"
        for tool, each in zip(tools, results, strict=True)
    ]
    more = [f"- and {len(lines) - _SHOWN:,} more"] * (len(lines) > _SHOWN)
    return "\n".join(["The sub-agent's planned calls have now been made:", *lines[:_SHOWN], *more])
