"""What the graph's state says about the interpreter, between one script and the next."""

from collections.abc import Mapping
from typing import Any, TypedDict

HEAD = "_forkpoint_head"
"""Where the journal stands. Empty if the next script starts with no variables."""

FAILED = "_forkpoint_failed"
"""A `Failed` while the latest script can be repaired, and otherwise empty."""


class Failed(TypedDict, total=False):
    head: str
    dropped: bool
    """Its variables were dropped, as `mode` demands, so `HEAD` is empty. Its record is at `head`."""
    delegated: dict[str, int]
    """By tool, the effects of its sub-agents, and of those of the failed scripts just before it."""
    unapplied: list[str]
    """What its calls wrote, if it was abandoned and the state never got that. A repair counts on it."""


def failed_in(state: Mapping[str, Any]) -> Failed:
    failed: Failed = state.get(FAILED, {})
    return failed


def head_in(state: Mapping[str, Any], mode: str) -> str:
    """Where the next script's journal goes on from."""
    if (failed := failed_in(state)).get("dropped"):
        return failed["head"]
    return "" if mode == "call" else state.get(HEAD, "")


def after(state: Mapping[str, Any], mode: str, head: str, failed: Failed | None) -> dict[str, Any]:
    """The update for a script that has ended at `head`. `failed` is None unless it can be repaired."""
    if failed is not None:
        failed = failed | {"head": head if mode == "call" else "", "dropped": mode == "call"}
    update: dict[str, Any] = {} if mode == "call" else {HEAD: head}
    return update | ({FAILED: failed or {}} if failed or failed_in(state) else {})


def without_variables(state: Mapping[str, Any]) -> dict[str, Any]:
    """The update for a new turn, with `mode="turn"`."""
    update: dict[str, Any] = {HEAD: ""} if state.get(HEAD) else {}
    if (failed := failed_in(state)) and not failed["dropped"]:
        update[FAILED] = failed | {"head": state.get(HEAD, ""), "dropped": True}
    return update
