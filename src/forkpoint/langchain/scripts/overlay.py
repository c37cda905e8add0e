"""The graph's state as a script's calls see it: with what its earlier calls wrote."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, Topic
from langgraph.types import Overwrite

from forkpoint.langchain.internals import GraphTask, Write

DEFERRED = "_forkpoint_deferred"
"""Values for keys that take one write a step, from a script beside other tool calls, which may set them too.

The next model call applies them.
"""


class Overlay:
    def __init__(self, task: GraphTask, state: Mapping[str, Any]) -> None:
        self._task = task
        self.channels = dict(task.channels)
        self.state = dict(state)
        self._writes: list[Write] = []

    def copy(self) -> "Overlay":
        twin = copy.copy(self)
        twin._writes = []
        return twin

    def relevant(self, writes: Sequence[Write]) -> list[Write]:
        """Messages are left out, as nothing may come between a tool call and its result."""
        return [
            (key, value)
            for key, value in writes
            if key in self.channels and key != "messages" and not key.startswith(("__", "branch:"))
        ]

    def apply(self, writes: Sequence[Write], *, ours: bool = True) -> None:
        """All or, if a reducer raises, nothing. Calls that are running keep the state that they had."""
        seen = [
            write for key, value in writes for write in (value.items() if key == DEFERRED else [(key, value)])
        ]
        changed = {key: self.channels[key].copy() for key, _ in seen}
        for key, value in seen:
            changed[key].update([value])
        if changed:
            self.channels = self.channels | changed
            self.state = self.state | {
                key: each.get() for key, each in changed.items() if each.is_available()
            }
        if ours:
            self._writes += writes

    def merged(self) -> list[Write]:
        """The script's writes in a form that LangGraph takes from one task in one step."""
        last: dict[str, Any] = {}
        for key, value in self._writes:
            if not isinstance(self.channels[key], BinaryOperatorAggregate | DeltaChannel | Topic):
                last[key] = value
            elif isinstance(value, Overwrite):
                last[key] = Overwrite(self.state[key])
        writes = [write for write in self._writes if write[0] not in last]
        return [*writes, (DEFERRED, last)] if last and not self._task.is_alone else [*writes, *last.items()]
