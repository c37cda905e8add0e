"""What a host answers, in one form whichever host it is."""

import re
from dataclasses import dataclass, field
from typing import Any

from tests.suite.languages import READERS


@dataclass(frozen=True)
class Pending:
    id: str
    tool: str
    args: dict
    reason: str


@dataclass(frozen=True)
class Reply:
    """A script that has ended or paused."""

    status: str
    value: Any = None
    """As JSON would have it. Some hosts only print it, so avoid long ones, and strings like "5"."""
    error: str | None = None
    """The error's type."""
    message: str = ""
    """The error's message and stack."""
    stdout: str = ""
    notes: list = field(default_factory=list)
    pending: list = field(default_factory=list)

    @classmethod
    def from_json(cls, result):
        """From the object that `--json` prints, and that HTTP sends."""
        error = result.get("error") or {}
        return cls(
            result["status"],
            result.get("value"),
            error.get("type"),
            "\n".join(filter(None, [error.get("message"), error.get("stack")])),
            result.get("stdout", "").removesuffix("\n"),
            result.get("notes", []),
            [Pending(*(call[key] for key in Pending.__annotations__)) for call in result.get("pending", [])],
        )

    @property
    def done(self):
        """The value of a script that must have succeeded."""
        assert self.status == "done", self
        return self.value

    @property
    def call(self):
        """The one call that waits."""
        assert len(self.pending) == 1, self
        return self.pending[0]

    def id_of(self, n):
        """The id of the waiting call that has this argument `n`."""
        [id] = [call.id for call in self.pending if call.args.get("n") == n]
        return id


def read_text(text, language):
    """What a model was told of a script, as `Reply.from_json` takes it. Any other text is a refusal."""
    parts = re.findall(r'<(stdout|result|error|paused|note)(?: type="(.*?)")?>(.*?)</\1>', text, re.DOTALL)
    result = {"notes": [body for tag, _, body in parts if tag == "note"]}
    for tag, kind, body in parts:
        if tag == "stdout":
            result["stdout"] = body.removeprefix("\n")
        elif tag == "result":
            result |= {"status": "done", "value": READERS[language](body)}
        elif tag == "error":
            result |= {"status": "error", "error": {"type": kind, "message": body}}
        elif tag == "paused":
            result["status"] = "paused"
    if "status" not in result:
        raise Refused(text)
    return result


class Refused(Exception):
    """The host would not do what it was asked. `kinds` are the names of the error's classes, if it tells."""

    def __init__(self, message, kinds=()):
        super().__init__(message)
        self.kinds = kinds

    def is_a(self, kind):
        return kind in self.kinds or not self.kinds


class Killed(Exception):
    """The process ended before it answered."""
