"""Whether a call is being staged, or is part of a plan that is being carried out.

In a *staged* branch, effects get stand-ins, and each call that matters to the plan leaves an item (`items`).

Adopting the branch *commits* its plan, as one more turn of the parent. There the plan takes the place of
the model (`replies`), and asks for its calls one at a time. A sub-agent that had staged calls is run again in
the same way. So the calls pass the same middleware, guards and journals as any others, they pause and survive
crashes as those do, and their real results are in the conversation when the model next reads it.

The outermost agent's state says which phase it is in. Its calls hand that down in a context variable.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from langchain_core.messages import ToolCall

from forkpoint import journal
from forkpoint.journal import Grant, Line

STAGE = "_forkpoint_stage"
"""The state key that is true in a staged branch."""

STAGED = "_forkpoint_staged"
"""The state key with the namespaces of the outermost agent's items in this timeline, in order."""

COMMIT = "_forkpoint_commit"
"""The state key with the `Commit` that is under way."""


class Step(TypedDict, total=False):
    """One call that a plan asks for in the model's place. It is plain data, since the state holds it."""

    kind: Literal["call", "script", "task"]
    tool: str
    args: str
    lines: list[Any]
    """The `Line`s that approving the plan grants."""

    # A script
    span: list[Any]
    head: str
    """For the first script of an interpreter: where the staged branch left its journal."""
    heap: int | None
    """The position of the variables to go back to first."""
    tasks: dict[str, "Step"]
    """By idempotency key: its calls to sub-agents that staged effects."""

    # A call to a sub-agent
    steps: list["Step"]
    answer: str
    """If a script made the call: what it was given, as a `values` text."""


class Commit(TypedDict):
    id: str
    thread: str
    steps: list[Step]
    approved: bool
    by: str | None
    messages: int
    """How many the conversation had when the branch was adopted."""


class Staging(NamedTuple):
    level: Literal["agent", "subagent", "read"]
    """Whose calls these are. Under a `read`, which is declared to have no effect, none can be staged."""


class Committing(NamedTuple):
    """The steps of one agent: the outermost, or a sub-agent."""

    commit: Commit
    id: str
    steps: list[Step]

    @property
    def is_outermost(self) -> bool:
        return self.id == self.commit["id"]

    def call_id(self, index: int) -> str:
        return f"{self.id}_{index}"

    def index_of(self, id: str | None) -> int | None:
        prefix, _, index = (id or "").rpartition("_")
        return (
            int(index) if prefix == self.id and index.isdecimal() and int(index) < len(self.steps) else None
        )

    def step_for(self, call: ToolCall) -> Step | None:
        return None if (index := self.index_of(call["id"])) is None else self.steps[index]

    def under(self, step: Step, id: str) -> "Committing":
        """For the sub-agent of a step."""
        return Committing(self.commit, id, step["steps"])

    def grant(self, step: Step) -> Grant | None:
        lines = journal.parse(list[Line], step.get("lines", [])) if self.commit["approved"] else []
        return Grant(lines, self.commit["by"], None) if lines else None


Phase = Staging | Committing | None

current: contextvars.ContextVar[Phase] = contextvars.ContextVar("forkpoint_phase", default=None)


def phase_in(state: Any) -> Phase:
    """For an agent that has this state."""
    if (phase := current.get()) or not isinstance(state, Mapping):
        return phase
    if state.get(STAGE):
        return Staging("agent")
    return Committing(commit, commit["id"], commit["steps"]) if (commit := state.get(COMMIT)) else None


@contextlib.contextmanager
def entered(phase: Phase) -> Iterator[None]:
    token = current.set(phase)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
            current.reset(token)


def waives(state: Any, call: ToolCall, allowed: list[str]) -> bool:
    """Whether a guard that asks after the model's reply is to let this call on to the tool node."""
    phase = phase_in(state)
    if isinstance(phase, Committing) and (step := phase.step_for(call)):
        return step["kind"] == "call" and "approve" in allowed and phase.grant(step) is not None
    return isinstance(phase, Staging) and phase.level != "read"
