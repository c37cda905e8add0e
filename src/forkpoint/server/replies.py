"""How data and failures are written into replies."""

import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse

from forkpoint.driver.contexts import ContextMissing
from forkpoint.driver.record import Call, call_json
from forkpoint.driver.results import PendingCall, Result, pending_json, result_json
from forkpoint.driver.seen import StaleError
from forkpoint.errors import BusyError, ConflictError, ForkpointError, NotFoundError, StoreError, UsageError
from forkpoint.runs.advancing import ToolMissing
from forkpoint.runs.kinds import RunRecord, record_json
from forkpoint.runs.versions import version_of
from forkpoint.runs.waiting import Waiting, announced_json
from forkpoint.runs.work import Stopping, TooMuchWork
from forkpoint.sandbox import SandboxUnavailableError
from forkpoint.tools.tool import field_path


class Refusal(ForkpointError):
    """A failure that only the server has."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.status, self.kind = status, kind


_STATUSES: list[tuple[type[Exception], int, str]] = [
    (ContextMissing, 409, "conflict"),
    (UsageError, 422, "invalid"),
    (TooMuchWork, 429, "too_many"),
    (Stopping, 503, "stopping"),
    (ToolMissing, 409, "conflict"),
    (NotFoundError, 404, "not_found"),
    (StaleError, 409, "stale"),
    (BusyError, 409, "busy"),
    (ConflictError, 409, "conflict"),
    (StoreError, 500, "store"),
    (SandboxUnavailableError, 501, "unsupported"),
    (ForkpointError, 500, "failed"),
]
_HTTP_KINDS = {400: "invalid", 404: "not_found", 405: "not_allowed", 413: "too_large"}
_WRONG_ROUTES = {
    404: "There is no such route. GET /openapi.json lists them. In a name, write / as %2F.",
    405: "This route takes another method. GET /openapi.json lists them.",
}
# FastAPI reports all of these as "an error parsing the body".
_UNREADABLE: list[tuple[type[Exception], str]] = [
    (UnicodeDecodeError, "it is not UTF-8"),
    (RecursionError, "it is nested too deeply"),
    (ValueError, "a number has too many digits"),
]


def _dump(data: object) -> str:
    # ASCII escapes are the only way for a lone surrogate to get through.
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


def json_reply(data: object, status: int = 200) -> Response:
    return Response(f"{_dump(data)}\n", status, media_type="application/json")


def error_reply(error: Exception) -> Response:
    status, kind, message = _describe(error)
    reply = json_reply({"error": {"type": kind, "message": message}}, status)
    if isinstance(error, HTTPException):
        reply.headers.update(error.headers or {})
    if status == 401:
        reply.headers["WWW-Authenticate"] = "Bearer"
    if kind in ("busy", "too_many", "stopping"):
        reply.headers["Retry-After"] = "1"
    return reply


def is_refusal(error: BaseException) -> bool:
    """Whether the request was turned down, as opposed to failing part of the way through."""
    return _describe(error)[0] < 500


def _describe(error: BaseException) -> tuple[int, str, str]:
    if isinstance(error, Refusal):
        return error.status, error.kind, str(error)
    if isinstance(error, RequestValidationError):
        return 422, "invalid", " ".join(map(_problem, error.errors()[:5]))
    if isinstance(error, ClientDisconnect):
        return 400, "invalid", "The body ended early."
    if isinstance(error, HTTPException):
        for cls, why in _UNREADABLE:
            if isinstance(error.__cause__, cls):
                return 422, "invalid", f"The body cannot be read: {why}."
        status = error.status_code
        return status, _HTTP_KINDS.get(status, "failed"), _WRONG_ROUTES.get(status, error.detail)
    for cls, status, kind in _STATUSES:
        if isinstance(error, cls):
            return status, kind, str(error)
    return 500, "failed", "The server failed. Its log has the details."


def _problem(problem: dict[str, Any]) -> str:
    if problem["type"] == "json_invalid":
        return f"The body is not JSON: {problem['ctx']['error']} at character {problem['loc'][-1]}."
    return f"{field_path(problem['loc']):.200}: {problem['msg'].removeprefix('Value error, ')}."


def run_json(run: RunRecord) -> dict[str, Any]:
    times = {name: _milliseconds(getattr(run, name)) for name in ("created", "updated")}
    return {**record_json(run), **times, "pending": waiting_json(run.pending), "version": version_of(run)}


def waiting_json(calls: Sequence[PendingCall]) -> list[dict[str, Any]]:
    return [
        data | ({"expires": _milliseconds(call.expires)} if call.expires else {})
        for call, data in zip(calls, pending_json(calls), strict=True)
    ]


def notice_json(waiting: Waiting) -> dict[str, Any]:
    return announced_json(waiting) | {"call": waiting_json([waiting.call])[0]}


def call_record_json(call: Call) -> dict[str, Any]:
    times = {name: _milliseconds(value) for name, value in vars(call).items() if isinstance(value, datetime)}
    return {**call_json(call), **times}


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def script_json(result: Result) -> dict[str, Any]:
    try:
        data = result_json(result)
    except RecursionError:
        notes = [*result.notes, "The value is nested too deeply to send."]
        data = result_json(replace(result, value=None, notes=notes))
    return {**data, "pending": waiting_json(result.pending), "text": str(result)}


def unfinished_json(status: str, *notes: str) -> dict[str, Any]:
    """The shape of a result, for a script that has none yet."""
    return {**result_json(Result(status="done", notes=list(notes))), "status": status, "text": ""}


def event(name: str, data: object, id: int | None = None) -> str:
    lines = f"event: {name}\ndata: {_dump(data)}\n\n"
    return lines if id is None else f"id: {id}\n{lines}"


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, content: AsyncIterator[str], status_code: int = 200) -> None:
        # Without this header nginx holds events back.
        super().__init__(content, status_code, {"X-Accel-Buffering": "no"})
