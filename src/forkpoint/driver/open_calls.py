"""A call that has no outcome yet: as the ledger keeps it, and as a person is shown it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from forkpoint import values
from forkpoint.journal import BRANCH_TOOL, QUESTION, Question


@dataclass(frozen=True, kw_only=True)
class PendingCall:
    """A call that waits for a decision."""

    id: str
    tool: str
    args: dict[str, Any]
    reason: str
    """`"approval"`, `"uncertain"` (it was running at a crash), `"branch"`, `"external"` (the application
    makes it) or `"question"` (its tool asks `args["question"]`). There may be more in future."""
    repeats: str | None = None
    """The id of a call with the same tool and arguments that a failed script has made already."""
    expires: datetime | None = None
    """When it is rejected unless it has been decided, if its tool has an `approval_timeout`."""


@dataclass(slots=True)
class OpenCall:
    """A call that has been asked for and has no outcome yet."""

    id: int
    tool: str
    args: str
    state: Literal["asked", "held", "released", "running"] = "asked"
    reason: str = ""
    detail: str | None = None
    answer: str | None = None
    owner: str | None = None
    """The uid of the branch that started it."""
    key: str | None = None
    """Its idempotency key, if it takes over an earlier call's or is a `journal.key_of_read`."""
    how: str | None = None
    """See `journal.Divert`."""
    repeats: int | None = None
    held_at: int = 0
    """The position at which it last began to wait."""
    line: int | None = None
    asked_args: str | None = None
    """Its arguments as the script wrote them, if `args` has changed since."""
    question: Question | None = None
    """The latest that its tool has asked."""
    expires: int | None = None
    """See `journal.Hold`."""
    was_let_go: bool = False
    """A decision other than the answer to a question has let it start."""

    @property
    def is_approved(self) -> bool:
        """It was let go, and has yet to start or was cut off by a crash."""
        if self.reason == QUESTION:  # an answer approves nothing
            return self.state == "released" and self.was_let_go
        return self.state == "released" or (self.state == "running" and self.reason == "approval")

    def note_start(self) -> None:
        """Before its state becomes `running`."""
        if self.state == "released" and self.reason != QUESTION:
            self.was_let_go = True
        elif self.state == "running" and self.reason == QUESTION and self.pending_reason == "uncertain":
            # The attempt that was cut off may have passed a retry down to its nested run. That counts once.
            self.answer = None

    def change_args(self, args: str | None) -> None:
        if args:
            self.asked_args, self.args = self.asked_args or self.args, args

    @property
    def pending_id(self) -> str:
        """Each of a call's questions has its own, so an answer that is sent twice cannot answer the next."""
        asked = self.question if self.reason == QUESTION else None
        return f"{self.id}.{asked.number}" if asked else str(self.id)

    @property
    def pending_reason(self) -> str:
        return self.question.reason if self.question and self.reason == QUESTION else self.reason

    def pending(self) -> PendingCall:
        if self.reason != QUESTION or (asked := self.question) is None:
            return self.as_asked()
        tool, args, expires = asked.tool or self.tool, values.decode(asked.args), _moment(self.expires)
        return PendingCall(id=self.pending_id, tool=tool, args=args, reason=asked.reason, expires=expires)

    def as_asked(self) -> PendingCall:
        """The call itself, even if what waits is a question of its tool's."""
        tool = "branch" if self.tool == BRANCH_TOOL else self.tool
        args = values.decode(self.args) or {}  # a script may pass null for no arguments
        repeats = None if self.repeats is None else str(self.repeats)
        expires = _moment(self.expires)
        return PendingCall(
            id=str(self.id), tool=tool, args=args, reason=self.reason, repeats=repeats, expires=expires
        )


def _moment(time: int | None) -> datetime | None:
    return None if time is None else datetime.fromtimestamp(time / 1000, UTC)
