"""The names that forkpoint makes up: for a run that was given none, and for a branch."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from forkpoint import values
from forkpoint.driver.world import World
from forkpoint.store.names import MAX_NAME_CHARS

_RANDOM_CHARS = 16  # two unnamed runs that drew one name would be one run
_DIGEST_CHARS = 16
_VALUE_CHARS = 60


def new_name(world: World, prefix: str = "run") -> str:
    return f"{prefix}-{world.token()[:_RANDOM_CHARS]}"


def new_branch_name(world: World, parent: str) -> str:
    return branch_name(parent, world.token()[:_RANDOM_CHARS])


def new_branch_names(world: World, parent: str, labels: Iterable[str]) -> dict[str, str]:
    """For the branches of one fork, where another fork may use the same labels."""
    token = world.token()[:_RANDOM_CHARS]
    return {label: branch_name(parent, f"{label}.{token}") for label in labels}


def branch_name(parent: str, label: str) -> str:
    """`PARENT.LABEL`. If that is too long, its middle gives way to a digest, so that no two are alike."""
    whole = f"{parent}.{label}"
    if len(whole) <= MAX_NAME_CHARS:
        return whole
    digest = hashlib.sha256(whole.encode("utf-8", "surrogatepass")).hexdigest()[:_DIGEST_CHARS]
    end = f"~{digest}.{label[:100]}"
    return parent[: MAX_NAME_CHARS - len(end)] + end


def offer_label(call_id: str, index: int, value: Any) -> str:
    """For the branch in which a script's `branch([...])` returns its value number `index`, from 0."""
    word = value if isinstance(value, str) and re.fullmatch(r"[\w-]{1,30}", value) else ""
    return f"{call_id}-{index + 1}-{word}".rstrip("-")


def offer_names(offered: Sequence[Any]) -> list[str]:
    """For an agent's branches: the offered values if they all make good names, and otherwise their places."""
    texts = [each if isinstance(each, str) else json.dumps(values.to_json(each)) for each in offered]
    plain = all(isinstance(each, str | int | float | None) for each in offered)
    fit = all(0 < len(text) <= _VALUE_CHARS and text.isprintable() and "/" not in text for text in texts)
    if plain and fit and len(set(texts)) == len(texts):
        return texts
    return [str(place) for place in range(1, len(offered) + 1)]
