"""The branches that a script offers with `branch([...])`, which reach an agent's host as an interrupt."""

import json
from collections.abc import Iterable
from typing import Any

from langgraph.types import Command, Interrupt

from forkpoint import values

_LABEL_CHARS = 60


def offered_values(question: Interrupt) -> list[Any] | None:
    match question.value:
        case {"type": "branch", "values": list(offered)}:
            return offered
    return None


def offer_in(interrupts: Iterable[Interrupt]) -> dict[str, Command[Any]]:
    """For the first offer, if there is one: a name for each value, and the input that chooses it."""
    for question in interrupts:
        if offered := offered_values(question):
            answers: list[Command[Any]] = [Command(resume={question.id: value}) for value in offered]
            return dict(zip(_labels(offered), answers, strict=True))
    return {}


def _labels(offered: list[Any]) -> list[str]:
    """The values themselves if they all make good names, and otherwise their places in the list."""
    texts = [each if isinstance(each, str) else json.dumps(values.to_json(each)) for each in offered]
    plain = all(isinstance(each, str | int | float | None) for each in offered)
    fit = all(0 < len(text) <= _LABEL_CHARS and text.isprintable() and "/" not in text for text in texts)
    if plain and fit and len(set(texts)) == len(texts):
        return texts
    return [str(place) for place in range(1, len(offered) + 1)]
