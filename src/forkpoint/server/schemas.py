"""The parameters that routes share, and the models that describe their replies."""

from typing import Annotated, Any

from fastapi import Header, Query
from pydantic import BaseModel, Field

MAX_POSITION = 2**32 - 1
MAX_WAIT_SECONDS = 86_400


Time = Annotated[int, Field(description="Milliseconds since the epoch.")]

Wait = Annotated[
    float | None,
    Query(ge=0, le=MAX_WAIT_SECONDS, description="Reply after at most this many seconds. The work goes on."),
]
After = Annotated[int, Query(ge=0, le=MAX_POSITION, description="Leave out this position and earlier ones.")]
Seen = Annotated[
    str | None,
    Query(
        pattern=r"^[0-9]{1,18}-[0-9]{1,18}$",
        description="The run's `version` when it was shown. The request is refused if that is out of date.",
    ),
]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="A request that repeats this key is not carried out again.",
    ),
]


class Problem(BaseModel):
    type: str
    message: str


class ErrorReply(BaseModel):
    error: Problem


class Health(BaseModel):
    status: str


class Failure(BaseModel):
    type: str
    message: str
    stack: str


class PendingCall(BaseModel):
    id: str
    tool: str
    args: dict[str, Any] | None
    reason: str = Field(description="approval, uncertain, branch, external or question. More may come.")
    repeats: str | None = Field(None, description="The id of an equal call that a failed script has made.")
    expires: Time | None = Field(None, description="When it is rejected, unless it has been decided.")


class Attachment(BaseModel):
    id: str = Field(description="Its bytes are at /v1/runs/{name}/attachments/{id}.")
    name: str
    media_type: str
    size: int


class Result(BaseModel):
    status: str = Field(description="done, error or paused; with status 202, running or interrupted.")
    value: Any
    stdout: str
    error: Failure | None
    pending: list[PendingCall]
    notes: list[str]
    text: str = Field(description="The result as a model should read it.")
    attachments: list[Attachment] = Field([], description="The script's images and files, if it has any.")


class ScriptResult(Result):
    id: str


class Run(BaseModel):
    name: str
    parent: str | None
    forked_at: int | None
    position: int
    kind: str = Field(description="script, or agent for a run of `forkpoint agent`.")
    status: str = Field(description="new, running, interrupted, paused, done, error, damaged or unknown.")
    labels: dict[str, str]
    pending: list[PendingCall] = Field(description="Calls that wait for a decision, also while others run.")
    created: Time
    updated: Time
    version: str = Field(description="Names this state of this run, for `seen`.")


class RunWithResult(Run):
    language: str | None = Field(description="Null until its first script, if it was made with none.")
    result: Result | None = Field(description="Of the latest script, once that has ended or paused.")


class RunPage(BaseModel):
    runs: list[Run]
    next: str | None = Field(description="The `cursor` of the next page.")


class Moment(BaseModel):
    position: int
    kind: str
    time: Time
    summary: str


class History(BaseModel):
    moments: list[Moment]
    next: int | None = Field(description="The `after` of the next page.")


class Event(BaseModel):
    event: str = Field(description="moment, run, deleted, pending or ready. There may be more in future.")
    data: str = Field(description="JSON: a Moment, a Run, a waiting call, or the `name` of a deleted run.")
    id: str = Field("", description="A moment's position, for `Last-Event-ID`.")


class _CallFacts(BaseModel):
    id: str
    tool: str
    state: str = Field(
        description="waiting, running, done, failed, staged, withdrawn, cut_off, or why it is held."
    )
    position: int
    end_position: int | None
    asked: Time
    started: Time | None
    ended: Time | None
    attempts: int
    line: int | None = Field(description="The line of the script that made it.")
    read_only: bool
    source: str | None = Field(description="Of its result: tool, record, stand_in or decision.")
    idempotency_key: str | None
    decision: str | None = Field(description="approve, edit, reject, results or retry.")
    decided_by: str | None
    decided: Time | None
    earlier: str | None = Field(description="The call whose record answered it, or that it retried or undid.")
    reverted: bool


class CallRecord(_CallFacts):
    args: Any = Field(description="As it ran: after any edit.")
    original_args: Any = Field(description="As the script asked for it.")
    result: Any


class CallPage(BaseModel):
    calls: list[CallRecord]
    next: str | None = Field(description="The `cursor` of the next page.")


class Call(_CallFacts):
    repeats: str | None = Field(description="While it waits: an equal call that a failed script has made.")
    args_preview: str = Field(description="For people. Its wording may change.")
    result_preview: str | None
    digest: str = Field(description="Equal for two calls whose whole arguments and result are.")


class Question(PendingCall):
    args_text: str


class CallDetail(Call, CallRecord):
    question: Question | None = Field(description="What its tool is asking. Decide on the id of this.")
    args_text: str = Field(description="For people, and exact where JSON is not.")
    original_args_text: str
    result_text: str | None


class PlannedCall(BaseModel):
    id: str = Field(description="For `reject` and `edit` in the next preview.")
    tool: str
    args: Any
    original_args: Any
    edited: bool
    needs_approval: bool
    line: int | None
    repeats: str | None = Field(description="The id of an equal call that a failed script has made.")
    uses_stand_in: bool = Field(
        description="Its arguments hold a made-up result, so the plan does not cover it."
    )


class ToolSummary(BaseModel):
    tool: str
    calls: int
    totals: dict[str, str] = Field(
        description="The sum of each amount, as exact decimal text. One of only some calls is named as in "
        "`amount (EUR)` or `tip (2 of 3 calls)`."
    )


class Plan(BaseModel):
    id: str
    calls: list[PlannedCall]
    left_out: list[PlannedCall]
    summary: list[ToolSummary]
    incomplete: bool = Field(description="Whether the real run may well make other calls. `notes` says why.")
    notes: list[str]


class Replayed(BaseModel):
    difference: str | None = Field(description="The first one, in words. Null if all was as recorded.")
    scripts: int
    calls: int
    result: Result | None


class Script(BaseModel):
    id: str
    kind: str | None = Field(description="repair, plan, commit or revert. Null for an ordinary script.")
    code: str
    position: int
    started: Time
    end_position: int | None
    ended: Time | None
    stdout: str
    result_text: str | None
    attachments: list[Attachment]
    error: Failure | None
    notes: list[str]
    cancelled_by: str | None
    failed_line: int | None
    failed_call: str | None = Field(description="The id of the call whose failure ended it.")
    calls: list[Call]


class Scripts(BaseModel):
    position: int = Field(description="The `after` that gives what changes from now on.")
    scripts: list[Script]


class Branch(BaseModel):
    name: str
    values: list[Any]
    result: Result


class Branches(BaseModel):
    status: str = Field(description="done; with status 202, running.")
    branches: list[Branch]


class Sandbox(BaseModel):
    name: str
    parent: str | None
    tag: str | None
    hint: str | None
    created: Time


class Tag(BaseModel):
    tag: str
    sandbox: str
    pause_ms: float
    created: Time


class SandboxList(BaseModel):
    sandboxes: list[Sandbox]
    tags: list[Tag]


class SandboxBranches(BaseModel):
    pause_ms: float = Field(description="How long the sandbox stood still to be copied.")
    branches: list[Sandbox]


class CommandResult(BaseModel):
    status: str = Field(description="done or paused.")
    output: str
    exit_code: int | None
    truncated: bool
    timed_out: bool
    pending: list[PendingCall]


def replies(model: Any, status: int = 200, *, unfinished: bool = False) -> dict[str, Any]:
    """The arguments with which a route describes what it returns."""
    more = {202: {"model": model, "description": "Accepted, and not finished"}} if unfinished else {}
    return {"response_model": model, "status_code": status, "responses": more}
