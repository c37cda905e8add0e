"""What the routes for runs share: finding the run, and replying with how far its script got."""

from collections.abc import Awaitable
from typing import Annotated

from fastapi import Depends, Path, Query, Request, Response

from forkpoint.driver.contexts import ContextMissing
from forkpoint.errors import NotFoundError, UsageError
from forkpoint.journal import Entry
from forkpoint.runs.advancing import ScriptRun
from forkpoint.runs.kinds import Handle, Progress, Unfinished
from forkpoint.runs.needs import ToolMissing
from forkpoint.runs.stored import StoredRuns
from forkpoint.server.receipts import Receipt, Receipts, name_in_path
from forkpoint.server.replies import json_reply, script_json, unfinished_json
from forkpoint.store.names import parse_labels

Name = Annotated[str, Path(description="The run's name, percent-encoded.")]
Limit = Annotated[int, Query(ge=1, le=1000)]


async def _labels(
    label: Annotated[
        list[str] | None, Query(description="KEY=VALUE: only runs with this label. Repeatable.")
    ] = None,
) -> dict[str, str] | None:
    return parse_labels(label or ()) or None


Labels = Annotated[dict[str, str] | None, Depends(_labels)]


def runs_of(request: Request) -> StoredRuns:
    runs: StoredRuns = request.app.state.runs
    return runs


def receipts_of(request: Request) -> Receipts:
    receipts: Receipts = request.app.state.run_receipts
    return receipts


async def find(request: Request, name: Name) -> Handle:
    name = name_in_path(name)
    try:
        return await runs_of(request).find(name)
    except (NotFoundError, UsageError):
        raise NotFoundError(f"There is no run named {name!r:.220}.") from None


Source = Annotated[Handle, Depends(find)]
"""Not for a route that keeps receipts, since a repeat gets its reply even if the run has gone."""


def script_run(source: Handle, verb: str) -> ScriptRun:
    if not isinstance(source, ScriptRun):
        source.refuse(verb)
    return source


async def reply(advancing: Awaitable[Progress], **fields: str) -> Response:
    """For a request that is on record even if this server then lacks a tool."""
    try:
        progress = await advancing
    except (ToolMissing, ContextMissing) as error:
        progress = Unfinished("interrupted", str(error))
    return progress_reply(progress, **fields)


def progress_reply(progress: Progress, **fields: str) -> Response:
    if not isinstance(progress, Unfinished):
        return json_reply({**fields, **script_json(progress)})
    lead = "This server cannot carry the script on. " * (progress.status == "interrupted")
    notes = [lead + progress.note] if progress.note else []
    return json_reply({**fields, **unfinished_json(progress.status, *notes)}, 202)


async def since(source: Handle, receipt: Receipt) -> list[Entry]:
    """What has been recorded since an attempt that was cut off began."""
    return [] if receipt.cut_off_at is None else await source.read(receipt.cut_off_at)


async def position(request: Request, name: str) -> int:
    return (await (await find(request, name)).record()).position
