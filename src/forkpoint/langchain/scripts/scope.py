"""What a running tool call hands down to the sub-agents that it runs, at any depth."""

import contextlib
import contextvars
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.prebuilt import ToolRuntime

from forkpoint.driver.world import current_world
from forkpoint.langchain.internals import GraphTask, Write, memory
from forkpoint.tools.tool import Caller

MEMORIES = "_forkpoint_memories"
"""The state key that says where each sub-agent with `checkpointer=True` stands in this timeline."""

BRANCH = "_forkpoint_branch"
"""The state key that is true in a thread that was forked from another."""

labels: contextvars.ContextVar[Mapping[str, str] | None] = contextvars.ContextVar("labels", default=None)
"""Set by a host that keeps its threads as runs, as `forkpoint agent` does. A thread itself has none."""


def caller_of(runtime: ToolRuntime[Any, Any]) -> Caller:
    """What the tools of the outermost agent, and of all its sub-agents, are told."""
    is_forked = isinstance(runtime.state, Mapping) and runtime.state.get(BRANCH)
    return Caller(labels.get() or {}, runtime.context, bool(is_forked or current_world().is_branch()))


@dataclass(frozen=True)
class Scope:
    signing_key: bytes | None
    """Of the outermost agent. The journals of its sub-agents' calls are signed with it too."""
    keeper: GraphTask
    """The innermost task that has a checkpointer, if any has."""
    namespace: str
    """The call's. It is the same at every attempt."""
    memories: memory.Memories | None = None
    """None directly around the outermost agent's script, since each of its calls has its own."""
    effects: tuple[Counter[str], ...] = ()
    """By tool, the effects of the sub-agents under this call, and then of those under each call around it."""
    caller: Caller = field(default_factory=Caller)
    _counts: dict[str, Iterator[int]] = field(default_factory=dict)

    def inner(self, task: GraphTask, namespace: str, state: Any) -> "Scope":
        """For a call that is made within this one. `state` is that of the agent that makes it."""
        heads = state.get(MEMORIES) if isinstance(state, Mapping) else None
        memories = self.memories or memory.Memories(task, namespace, heads or {})
        keeper = task if task.checkpointer else self.keeper
        return Scope(self.signing_key, keeper, namespace, memories, (Counter(), *self.effects), self.caller)

    def count_effect(self, tool: str) -> None:
        """For a call that was made within this one."""
        for counts in self.effects:
            counts[tool] += 1

    async def remembered(self, outer: "Scope", *, resumed: bool) -> list[Write]:
        """What the outermost call writes to the graph's state about its sub-agents' memories."""
        if outer.memories or not self.memories:
            return []
        heads = await self.memories.moved(resumed=resumed)
        return [(MEMORIES, heads)] if heads else []

    def name_for(self, *call: str) -> str:
        """A name that is the same when this call runs again and its sub-agent does the same as before.

        It is for a graph that stores nothing, whose tasks get new ids each time. Equal calls are counted.
        """
        same = digest(*call)
        return digest(self.namespace, same, str(next(self._counts.setdefault(same, itertools.count()))))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        ours = current.set(self)
        theirs = memory.caller.set(memory.Caller(self.memories, self.namespace) if self.memories else None)
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
                memory.caller.reset(theirs)
                current.reset(ours)


current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("forkpoint_scope", default=None)


def digest(*parts: str) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()
