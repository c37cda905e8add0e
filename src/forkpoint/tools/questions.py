"""A tool's own questions.

A tool cannot wait in its process, since the answer may come days later in another. So asking ends the
attempt, and the answer starts a new one from the top, in which the same `ask` returns. What the tool must
remember in between travels in the journal, with the question.

An answer belongs to a question and to the state in which it was asked, and is never matched by its order.
A tool that has got further since the last attempt asks other things first, and must not be given an answer
that was meant for something else.
"""

import functools
import hashlib
from collections import Counter
from typing import Any, Protocol, runtime_checkable

from forkpoint import values
from forkpoint.errors import UsageError
from forkpoint.journal import QUESTION, Question


@runtime_checkable
class Waiting(Protocol):
    """A pending call of a nested run."""

    id: str
    tool: str
    args: dict[str, Any]
    reason: str
    repeats: str | None


class Asking(BaseException):
    """Ends an attempt. It is no `Exception`, so that a tool which catches those does not go on."""

    def __init__(self, question: Question) -> None:
        super().__init__("The call waits for an answer.")
        self.question = question


class Refused(Exception):
    """The question was rejected. Unless the tool catches this, its script gets a `RejectedError`."""


def asked_in(error: BaseException) -> Question | None:
    """Also if a task group has wrapped it."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(asked_in, error.exceptions)), None)
    return error.question if isinstance(error, Asking) else None


def answer_text(verb: str, value: Any, by: str | None) -> str:
    """A decision about a question, as the journal keeps it."""
    return values.encode([verb, value, by], "answer")


def decision_about(inner: str, answer: str) -> dict[str, Any]:
    """An `answer_text` about a nested run's call, as arguments for that run's `resume`."""
    verb, value, by = values.decode(answer)
    return {verb: [inner] if verb in ("approve", "retry") else {inner: value}, "by": by}


class Dialogue:
    """The questions of one attempt."""

    def __init__(self, last: Question | None = None, answer: str | None = None) -> None:
        """`last` is the call's latest question. It has no `answer` in an attempt that a person retried."""
        self.last, self.answer = last, answer
        self.nested = last and last.nested
        """The name of the run that is nested in this call, and its position."""

    @classmethod
    def after(cls, earlier: Question) -> "Dialogue":
        """For a call that a repair makes again. It asks anew, and must remember what it has done already."""
        return cls(Question(args="", state=earlier.state, nested=earlier.nested, number=0))

    @functools.cached_property
    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = values.decode(self.last.state) if self.last else {}
        return state

    @functools.cached_property
    def scripts(self) -> Counter[str]:
        """How often this attempt has sent each script to its nested run."""
        return Counter()

    def ask(self, about: object) -> Any:
        question = self._question(about)
        if (answer := self._take(_identity(question))) is None:
            number = self.last.number + 1 if self.last else 1
            raise Asking(question._replace(answered=self._remembered, nested=self.nested, number=number))
        if question.inner is not None:
            return decision_about(question.inner, answer)
        verb, value, _ = values.decode(answer)
        if verb == "reject":
            raise Refused(f"The question was rejected{f': {value}' if value else '.'}")
        return value

    def so_far(self) -> Question | None:
        """What to store if the attempt pauses for another reason, so that no answer is asked for again."""
        if self.last is None:
            return None
        kept = self._question(None)._replace(args="", answered=self._remembered)
        return kept._replace(nested=self.nested, number=self.last.number)

    def _question(self, about: object) -> Question:
        try:
            state = values.encode(self.state, "state")
            if isinstance(about, Waiting):
                deadline = getattr(about, "expires", None)
                expires = deadline and round(deadline.timestamp() * 1000)
                args = values.encode(about.args)
                return Question(args, state, about.reason, about.tool, about.id, expires=expires)
            return Question(values.encode({QUESTION: about}, "ask()"), state)
        except values.UnrepresentableError as error:
            raise UsageError(f"{error.path} cannot be stored with a question: {error.reason}.") from None

    def _take(self, identity: str) -> str | None:
        index = next((i for i, (asked, _) in enumerate(self._unused) if asked == identity), None)
        return None if index is None else self._unused.pop(index)[1]

    @functools.cached_property
    def _unused(self) -> list[tuple[str, str]]:
        if self.last is None:
            return []
        return [*self.last.answered, *([(_identity(self.last), self.answer)] if self.answer else [])]

    @property
    def _remembered(self) -> tuple[tuple[str, str], ...]:
        """The answers that later attempts get again. A decision about a call is not one: it counts once."""
        if self.last is None:
            return ()
        is_kept = self.answer and self.last.inner is None
        return (*self.last.answered, *([(_identity(self.last), self.answer or "")] if is_kept else []))


def _identity(question: Question) -> str:
    text = values.dump_json([question.args, question.state, question.reason, question.tool, question.inner])
    return hashlib.sha256(text.encode()).hexdigest()[:32]
