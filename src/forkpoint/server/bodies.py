"""The bodies of requests, which are checked against these."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from forkpoint.server.schemas import MAX_POSITION, MAX_WAIT_SECONDS
from forkpoint.store.names import MAX_NAME_CHARS
from forkpoint.values import well_formed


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
Seconds = Annotated[float, Field(ge=0.001, le=MAX_WAIT_SECONDS)]
By = Annotated[str | None, Field(min_length=1, max_length=200, description="Who decides, for the record.")]
Effects = Annotated[
    Literal["run", "stage"], Field(description="With stage, a branch only plans its effects until `commit`.")
]
Repair = Annotated[
    bool, Field(description="Take the place of the failed script, and repeat none of its calls.")
]
AllowChanged = Annotated[bool, Field(description="In a repair, also run changed forms of finished calls.")]


class _Body(BaseModel):
    # A misspelt field must not pass for a default.
    model_config = ConfigDict(extra="forbid", strict=True)


class NewRun(_Body):
    name: RunName | None = None
    language: Literal["javascript", "python"] | None = Field(None, description="By default, the server's.")
    labels: dict[str, str] = Field({}, description="Whose run it is. Its branches inherit them.")


class NewScript(_Body):
    code: str = Field(examples=["6 * 7"])
    id: str | None = Field(
        None,
        min_length=1,
        max_length=255,
        description="A known id continues that script, or gives its result.",
    )
    repair: Repair = False
    allow_changed: AllowChanged = False


class NewFork(_Body):
    name: RunName | None = None
    at: Position | None = Field(None, description="A position from the history. By default, now.")
    effects: Effects = "run"


class NewBranches(_Body):
    effects: Effects = "run"


class Preview(_Body):
    code: str | None = Field(None, description="A new script. By default, the rest of the paused one.")
    repair: Repair = False
    allow_changed: AllowChanged = False
    plan: str | None = Field(None, description="An earlier plan, whose script and changes the new one keeps.")
    reject: list[str] | dict[str, str] = Field([], description="Calls to leave out. An object gives reasons.")
    edit: dict[str, dict[str, Any]] = Field({}, description="Calls to give other arguments.")
    restore: list[str] = Field([], description="Calls of `plan` whose changes are dropped.")


class NewCommit(_Body):
    plan: str | None = Field(None, description="The id of the branch's plan, to approve the calls in it.")
    by: By = None


class NewRevert(_Body):
    since: int | None = Field(None, ge=0, le=MAX_POSITION, description="Take back all after this position.")
    by: By = None


class Cancellation(_Body):
    by: By = None


class NewReplay(_Body):
    file: str = Field(description="The text of an exported run.")
    script: str | None = Field(None, description="To run in place of its last script.")


class SandboxDecisions(_Body):
    approve: list[str] = []
    reject: list[str] | dict[str, str] = Field([], description="An object gives each call a reason.")
    edit: dict[str, dict[str, Any]] = Field({}, description="Calls to run with other arguments.")
    results: dict[str, Any] = Field({}, description="Calls to answer without running the tool.")


class RunDecisions(SandboxDecisions):
    retry: list[str] = Field([], description="Uncertain calls to run again.")
    by: By = None


class PlanApproval(_Body):
    by: By = None


class Approval(_Body):
    calls: list[str] = Field(min_length=1)
    by: By = None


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
