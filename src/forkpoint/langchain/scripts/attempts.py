"""One attempt at a call that can pause itself, as with `interrupt()` or a sub-agent that needs an approval.

The driver holds such a call. Its questions, and the answers that it has had, are kept in the journal rather
than by LangGraph, so the ledger alone decides whether an answer still counts.
"""

import base64
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Interrupt

from forkpoint import values
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.langchain.internals import GraphTask, interrupt_id
from forkpoint.langchain.internals.checkpointer import Checkpointer
from forkpoint.tools.tool import Attempt, CallPaused


class Waiting(NamedTuple):
    """What is kept about a call that has paused itself."""

    namespace: str
    interrupts: list[Interrupt]
    answered: list[Any]
    """The answers to its own earlier interrupts, which it gets again when it runs again."""
    args: dict[str, Any] | None = None
    """As they first went down to the middleware. A guard that is given an edit must see these again."""
    approved: bool = False
    """The driver had asked about it, in place of its first guard."""
    effects: Mapping[str, int] = MappingProxyType({})
    """By tool, what its sub-agents have done so far."""

    @property
    def own_id(self) -> str:
        """Of the call's next interrupt. Any other is from a graph that it runs."""
        return interrupt_id(self.namespace, len(self.answered))

    @property
    def asks_itself(self) -> bool:
        return any(each.id == self.own_id for each in self.interrupts)


class Resumed(NamedTuple):
    """What an attempt goes on from."""

    before: Waiting | None
    namespace: str
    answered: list[Any]
    """The answers to the call's own interrupts, in order."""
    answers: dict[str, Any]
    """By id, for the interrupts of a graph that it runs."""

    def paused(self, interrupts: Sequence[Interrupt], args: dict[str, Any]) -> Waiting:
        return Waiting(self.namespace, list(interrupts), self.answered, args)

    def args(self, recorded: dict[str, Any]) -> dict[str, Any]:
        """Those to send down. The journal's may have an edit, which the guard must make itself."""
        return recorded if self.before is None or self.before.args is None else self.before.args


class Calls:
    """The calls in one journal: a script's, a command's, or a single one of a model's."""

    def __init__(
        self, task: GraphTask, middleware: Sequence[object], checkpointer: Checkpointer | None
    ) -> None:
        """`middleware` is the agent's, and `checkpointer` has the journal."""
        self.task, self.middleware = task, middleware
        self.refused: Exception | None = None
        """Why an answer did not fit its question. The call is still waiting."""
        self._serde = checkpointer.saver.serde if checkpointer else JsonPlusSerializer()

    def tool_call_id(self, call: int) -> str:
        raise NotImplementedError

    def question_id(self, ledger: Ledger, call: OpenCall) -> str:
        """For a question of the driver's. It stays the same until the question is answered."""
        raise NotImplementedError

    def revisits(self, ledger: Ledger, waiting: Waiting) -> bool:
        """Whether a paused call runs again without an answer, to find out what it is waiting for now."""
        raise NotImplementedError

    def guards_question(self, call: OpenCall) -> tuple[dict[str, Any], bool] | None:
        """If the driver holds a call in a guard's place: what that would ask, and whether it batches."""
        return None

    def tool_for(self, name: str) -> BaseTool | None:
        """By its name in the journal."""
        return self.task.tools.get(name)

    def resume(self, attempt: Attempt, namespace: str) -> Resumed:
        """`namespace` is for a call that has none yet."""
        if not attempt.detail:
            return Resumed(None, namespace, [], {})
        before = self.waiting(attempt.detail)
        answers = self.unpack(values.decode(attempt.answer)) if attempt.answer else {}
        own = [answers.pop(before.own_id)] if before.own_id in answers else []
        return Resumed(before, before.namespace, [*before.answered, *own], answers)

    def pause(self, waiting: Waiting) -> CallPaused:
        interrupts = [[each.id, each.value, each.response_schema] for each in waiting.interrupts]
        return CallPaused(self.pack([waiting.namespace, interrupts, *waiting[2:-1], dict(waiting.effects)]))

    def waiting(self, detail: str) -> Waiting:
        return read_waiting(self._serde, detail)

    def pack(self, value: object) -> str:
        """Whatever a checkpoint could hold, as text."""
        kind, data = self._serde.dumps_typed(value)
        return f"{kind}:{base64.b64encode(data).decode()}"

    def unpack(self, text: str) -> Any:
        return unpack(self._serde, text)


def unpack(serde: SerializerProtocol, text: str) -> Any:
    kind, _, data = text.rpartition(":")
    return serde.loads_typed((kind, base64.b64decode(data)))


def read_waiting(serde: SerializerProtocol, detail: str) -> Waiting:
    namespace, interrupts, *rest = unpack(serde, values.decode(detail))
    asked = [Interrupt(value, id, response_schema=schema) for id, value, schema in interrupts]
    return Waiting(namespace, asked, *rest)
