"""Lets an application that was written for plain `interrupt_on` answer about a script's calls unchanged.

Such a guard asks about a script's calls one by one, as `interrupt_mode="per_call"` does. So that code for
either mode can read the question, it also has the fields of a batch of one, and takes such a batch's answer.
"""

from collections.abc import Sequence
from typing import Any

from langgraph.types import Interrupt


def question(asked: Interrupt, allowed: Sequence[str]) -> Interrupt:
    if not is_approval(asked):
        return asked
    action = {key: asked.value[key] for key in ("name", "args", "description")}
    review = {"action_name": action["name"], "allowed_decisions": list(allowed)}
    value = asked.value | {"action_requests": [action], "review_configs": [review]}
    return Interrupt(value, asked.id, response_schema=asked.response_schema)


def decision(asked: Interrupt, answer: Any) -> Any:
    match answer:
        case {"decisions": [one]} if is_approval(asked):
            return one
    return answer


def is_approval(asked: Interrupt) -> bool:
    return isinstance(asked.value, dict) and asked.value.get("type") == "tool_approval"
