"""The branches that a script offers with `branch([...])`, which reach an agent's host as an interrupt."""

from collections.abc import Iterable
from typing import Any

from langgraph.types import Command, Interrupt

from forkpoint.driver.names import offer_names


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
            return dict(zip(offer_names(offered), answers, strict=True))
    return {}
