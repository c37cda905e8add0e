"""What a script comes to, for a program and for a model."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from forkpoint import values
from forkpoint.driver.attachments import Attachment, attachments_json, without_base64
from forkpoint.driver.open_calls import PendingCall as PendingCall
from forkpoint.driver.record import Call
from forkpoint.journal import End


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a script failed."""

    type: str
    message: str
    stack: str = ""


@dataclass(frozen=True, kw_only=True)
class Result:
    """The state of a script. `str(result)` is the text for a model."""

    status: Literal["done", "error", "paused"]
    value: Any = None
    stdout: str = ""
    error: Failure | None = None
    pending: list[PendingCall] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Remarks for the author of the script, such as that output was cut."""
    attachments: list[Attachment] = field(default_factory=list)
    """The images and files that the script returned, or passed to `attach`."""
    _text: str = field(default="", repr=False)

    @functools.cached_property
    def calls(self) -> list[Call]:
        """The calls of this script, in the order it asked for them."""
        find: Callable[[], list[Call]] = self.__dict__.pop("_find_calls", list)
        return find()

    def _with_calls(self, find: Callable[[], list[Call]]) -> Self:
        # Few callers look, so the list is made on demand. It is no field, which keeps a result plain data.
        self.__dict__["_find_calls"] = find
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"calls": self.calls} | self.__dict__

    def __str__(self) -> str:
        stdout = self.stdout.removesuffix("\n")
        parts = [f"<stdout>\n{inert(without_base64(stdout))}\n</stdout>"] if self.stdout else []
        if self.error:
            kind = re.sub(r"[^\w.$ -]", "_", self.error.type)
            detail = "\n".join(filter(None, [self.error.message, self.error.stack]))
            parts.append(f'<error type="{kind}">{inert(detail)}</error>')
        elif self.status == "paused":
            waiting = ", ".join(f"{call.tool} ({call.reason})" for call in self.pending[:20])
            more = f" and {len(self.pending) - 20} more" if len(self.pending) > 20 else ""
            parts.append(f"<paused>Waiting for a decision on: {inert(waiting)}{more}</paused>")
        else:
            parts.append(f"<result>{inert(without_base64(self._text))}</result>")
        parts += [f"<note>{inert(note)}</note>" for note in self.notes]
        return values.well_formed("\n".join(parts))


def result_of(end: End) -> Result:
    notes = [*end.notes, *end.told]
    shared: dict[str, Any] = {"stdout": end.stdout, "notes": notes}
    shared["attachments"] = [Attachment._of(each) for each in end.attachments]
    if end.failure:
        return Result(status="error", error=Failure(**end.failure._asdict()), **shared)
    try:
        value = None if end.value is None else values.decode(end.value)
    except values.UNREADABLE:
        value = end.text
    return Result(status="done", value=value, _text=end.shown or end.text, **shared)


def pending_json(calls: Iterable[PendingCall]) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in vars(call).items() if value is not None}
        | {"args": values.to_json(call.args)}
        | ({"expires": call.expires.isoformat()} if call.expires else {})
        for call in calls
    ]


def pending_from(data: dict[str, Any]) -> PendingCall:
    """From one item of `pending_json`."""
    times = {"expires": datetime.fromisoformat(data["expires"])} if data.get("expires") else {}
    fields: dict[str, Any] = data | times
    return PendingCall(**fields)


def result_json(result: Result) -> dict[str, Any]:
    """A result as strict JSON data, the same on the command line and over HTTP."""
    attached = attachments_json(each._stored() for each in result.attachments)
    return {
        "status": result.status,
        "value": values.to_json(result.value),
        "stdout": result.stdout,
        "error": result.error and vars(result.error),
        "pending": pending_json(result.pending),
        "notes": result.notes,
    } | ({"attachments": attached} if attached else {})


# Escaping only our own tags leaves code and markup in the output readable.
_OUR_TAGS = re.compile(r"<(?=[\s/]{0,100}(?:stdout|result|error|paused|note)\b|[\s/]{100})", re.IGNORECASE)


def inert(text: str) -> str:
    return _OUR_TAGS.sub("&lt;", text)
