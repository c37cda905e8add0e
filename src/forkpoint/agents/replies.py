"""What a model is told in answer to its script, and what its application must know besides."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from forkpoint import values
from forkpoint.driver.attachments import Attachment
from forkpoint.driver.plans import Plan
from forkpoint.driver.results import PendingCall, Result, inert


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The answer to one call of the script tool."""

    text: str
    """For the model."""
    status: Literal["done", "error", "paused", "planned", "refused", "running"]
    """`"planned"` answers a preview, and `"refused"` means that nothing ran. There may be more in future."""
    value: Any = None
    """That of a script which is done, for the application."""
    pending: list[PendingCall] = field(default_factory=list)
    """The calls of this script that wait for a decision."""
    attachments: list[Attachment] = field(default_factory=list)
    """The script's images and files. Send the model those that are `is_readable`, with the text."""
    plan: Plan | None = None
    """If the model asked for a preview."""

    @property
    def is_error(self) -> bool:
        return self.status in ("error", "refused")

    def __str__(self) -> str:
        return self.text


def of_result(result: Result) -> Reply:
    return Reply(
        text=str(result),
        status=result.status,
        value=result.value,
        pending=result.pending,
        attachments=result.attachments,
    )


def of_plan(plan: Plan) -> Reply:
    # Without the script's result, which is made up and would read as if the work had been done.
    listed = str(plan).replace("<", "&lt;")
    reply = Reply(text=f"<plan>\n{listed}\n</plan>", status="planned", plan=plan)
    return noted(reply, "No variable has changed. To run the script, send it again without preview.")


def refusal(why: object) -> Reply:
    return Reply(text=values.well_formed(str(why)), status="refused")


def still_running(pending: list[PendingCall]) -> Reply:
    return Reply(text="<running>The script is still running.</running>", status="running", pending=pending)


def noted(reply: Reply, *notes: str) -> Reply:
    text = "\n".join([reply.text, *(f"<note>{inert(note)}</note>" for note in notes)])
    return replace(reply, text=values.well_formed(text))
