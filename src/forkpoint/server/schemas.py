"""The bodies of requests and replies. Requests are checked against these; replies are described by them."""

from typing import Annotated, Any

from fastapi import Header, Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from forkpoint.store.names import MAX_NAME_CHARS
from forkpoint.values import well_formed

MAX_POSITION = 2**32 - 1
MAX_WAIT_SECONDS = 86_400


def _check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("it has a NUL character")
    if well_formed(text) != text:
        raise ValueError("it has a lone surrogate")
    return text


Text = Annotated[str, AfterValidator(_check_text)]
"""What a Linux process can be given."""
RunName = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
ShortName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)]
Position = Annotated[int, Field(ge=1, le=MAX_POSITION)]
Time = Annotated[int, Field(description="Milliseconds since the epoch.")]
Seconds = Annotated[float, Field(ge=0.001, le=MAX_WAIT_SECONDS)]

Wait = Annotated[
    float | None,
    Query(ge=0, le=MAX_WAIT_SECONDS, description="Reply after at most this many seconds. The work goes on."),
]
After = Annotated[int, Query(ge=0, le=MAX_POSITION, description="Leave out this position and earlier ones.")]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="A request that repeats this key is not carried out again.",
    ),
]


class _Body(BaseModel):
    # A misspelt field must not pass for a default.
    model_config = ConfigDict(extra="forbid", strict=True)


class NewRun(_Body):
    name: RunName | None = None


class NewScript(_Body):
    code: str = Field(examples=["6 * 7"])
    id: str | None = Field(
        None,
        min_length=1,
        max_length=255,
        description="A known id continues that script, or gives its result.",
    )


class NewFork(_Body):
    name: RunName | None = None
    at: Position | None = Field(None, description="A position from the history. By default, now.")


class SandboxDecisions(_Body):
    approve: list[str] = []
    reject: list[str] | dict[str, str] = Field([], description="An object gives each call a reason.")
    edit: dict[str, dict[str, Any]] = Field({}, description="Calls to run with other arguments.")
    results: dict[str, Any] = Field({}, description="Calls to answer without running the tool.")


class RunDecisions(SandboxDecisions):
    retry: list[str] = Field([], description="Uncertain calls to run again.")


class Approval(_Body):
    calls: list[str] = Field(min_length=1)


class Rejection(Approval):
    reason: str = Field("", description="What the script is told.")


class NewSandbox(_Body):
    name: ShortName | None = None
    env: dict[Text, Text] = Field({}, description="Environment variables to set.")


class Spawning(_Body):
    name: ShortName | None = None
    hint: Text | None = Field(None, description="The content of /run/hint.")


class Command(_Body):
    command: Text
    timeout: Seconds | None = None


class Python(_Body):
    code: Text
    timeout: Seconds | None = None


class NewTag(_Body):
    tag: ShortName


class Branching(_Body):
    hints: list[Text] = Field(min_length=1, description="One branch for each, which finds it in /run/hint.")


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
    reason: str = Field(description="approval, uncertain or branch. There may be more in future.")


class Result(BaseModel):
    status: str = Field(description="done, error or paused; with status 202, running or interrupted.")
    value: Any
    stdout: str
    error: Failure | None
    pending: list[PendingCall]
    notes: list[str]
    text: str = Field(description="The result as a model should read it.")


class ScriptResult(Result):
    id: str


class Run(BaseModel):
    name: str
    parent: str | None
    forked_at: int | None
    position: int
    kind: str = Field(description="script, or agent for a run of `forkpoint agent`.")
    status: str = Field(description="new, running, interrupted, paused, done, error, damaged or unknown.")
    pending: list[PendingCall] = Field(description="Calls that wait for a decision, also while others run.")
    created: Time
    updated: Time


class RunWithResult(Run):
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
    event: str = Field(description="moment, run, deleted or ready. There may be more in future.")
    data: str = Field(description="JSON: a Moment, a Run, or the `name` of a deleted run.")
    id: str = Field("", description="A moment's position, for `Last-Event-ID`.")


class Call(BaseModel):
    id: str
    tool: str
    state: str = Field(description="waiting, running, done, failed, withdrawn, or the reason why it is held.")
    position: int
    end_position: int | None
    asked: Time
    started: Time | None
    ended: Time | None
    attempts: int
    args_preview: str = Field(description="For people. Its wording may change.")
    result_preview: str | None
    digest: str = Field(description="Equal for two calls whose whole arguments and result are.")


class CallDetail(Call):
    args: Any
    result: Any
    args_text: str = Field(description="For people, and exact where JSON is not.")
    result_text: str | None


class Script(BaseModel):
    id: str
    code: str
    position: int
    started: Time
    end_position: int | None
    ended: Time | None
    stdout: str
    result_text: str | None
    error: Failure | None
    notes: list[str]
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
