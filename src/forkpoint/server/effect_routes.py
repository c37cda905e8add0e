"""The routes for a run's effects: its record, plans, commits, reverts, and replaying it as a test."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.plans import Plan, terms_of
from forkpoint.driver.results import result_of
from forkpoint.errors import UsageError
from forkpoint.journal import Commit, Decided, End, Entry, Script
from forkpoint.runs import plans, versions
from forkpoint.runs.kinds import Handle
from forkpoint.runs.replays import replay_within, replayed_json
from forkpoint.runs.spreadsheet import calls_csv
from forkpoint.runs.work import outcome
from forkpoint.server import bodies, schemas
from forkpoint.server.access import decider, require_everything
from forkpoint.server.receipts import Receipt
from forkpoint.server.replies import call_record_json, json_reply, script_json
from forkpoint.server.run_requests import (
    Limit,
    Name,
    Source,
    find,
    position,
    progress_reply,
    receipts_of,
    reply,
    script_run,
    since,
)
from forkpoint.server.schemas import Key, Seen, Wait, replies
from forkpoint.tools.stand_ins import has_marker

router = APIRouter(prefix="/v1", tags=["effects"])

_BYTES = "application/octet-stream"
_CSV, _EXPORT = "text/csv", "text/plain"


def _text(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": {"type": "string"}}}}}


@router.get("/runs/{name}/calls", response_model=schemas.CallPage, responses=_text(_CSV))
async def list_calls(
    source: Source,
    cursor: Annotated[str, Query(pattern=r"^[0-9]{1,18}$")] = "0",
    limit: Limit = 1000,
    format: Annotated[Literal["json", "csv"], Query(description="CSV has every call, on one page.")] = "json",
) -> Response:
    """The record: every call with its whole arguments and result, and who decided on it. Oldest first."""
    calls, start = await source.calls(), int(cursor)
    if format == "csv":
        return Response(calls_csv(calls), media_type=_CSV)
    following = str(start + limit) if start + limit < len(calls) else None
    return json_reply({"calls": [*map(call_record_json, calls[start : start + limit])], "next": following})


@router.post("/runs/{name}/preview", **replies(schemas.Plan))
async def preview(
    request: Request, name: Name, body: bodies.Preview | None = None, key: Key = None, seen: Seen = None
) -> Response:
    """The effects that a script would have, or the rest of the paused one. Only read-only tools run."""
    asked = body or bodies.Preview.model_validate({})
    reject = asked.reject if isinstance(asked.reject, dict) else dict.fromkeys(asked.reject, "")
    if asked.code is not None:
        require_everything(request, "preview a new script")
    if asked.restore and asked.plan is None:
        raise UsageError("`restore` goes with the `plan` in which those calls were changed.")

    async def make(_: Receipt) -> Response:
        source = await find(request, name)
        await versions.require_current(source, seen)
        if asked.plan is None:
            plan = await source.preview(
                asked.code,
                repair=asked.repair,
                allow_changed=asked.allow_changed,
                reject=reject,
                edit=asked.edit,
            )
        elif asked.code is not None or asked.repair or asked.allow_changed:
            raise UsageError("A plan knows its script. With `plan`, give only the changes to its calls.")
        else:
            plan = await plans.amend(
                source, await source.kept_plan(asked.plan), reject, asked.edit, asked.restore
            )
        return json_reply(plans.summed_json(plan))

    return await receipts_of(request).once(request, key, make)


@router.get("/runs/{name}/plan", **replies(schemas.Plan))
async def get_staged_plan(source: Source) -> Response:
    """Of a staged branch: the effects that committing it would have."""
    return json_reply(plans.summed_json(await source.plan()))


@router.get("/runs/{name}/plans/{id}", **replies(schemas.Plan))
async def get_plan(source: Source, id: str) -> Response:
    """A plan that was made earlier, by any process. It may be stale."""
    return json_reply(plans.summed_json(await source.kept_plan(id)))


@router.post("/runs/{name}/plans/{id}/approve", **replies(schemas.Result, unfinished=True))
async def approve_plan(
    request: Request,
    name: Name,
    id: str,
    body: bodies.PlanApproval | None = None,
    wait: Wait = None,
    key: Key = None,
) -> Response:
    """Lets every call in the plan run, exactly as it was shown, and starts or carries on its script."""
    by = decider(request, body.by if body else None)

    async def approve(receipt: Receipt) -> Response:
        source = await find(request, name)
        entries = await since(source, receipt)
        if any(isinstance(entry, Script) and entry.id == id for entry in entries):
            return await _finish(source, id, entries, wait)
        plan = await source.kept_plan(id)
        if plans.is_staged(plan):
            raise UsageError("This is the plan of a staged branch. Send it to the branch's `commit`.")
        if any(_grants(entry, plan, by) for entry in entries):
            return await _finish(source, None, entries, wait)
        return progress_reply(await source.decide(Decisions(approve=plan, by=by), wait=wait))

    return await receipts_of(request).once(request, key, approve, lambda: position(request, name))


@router.post("/runs/{name}/commit", **replies(schemas.Result, unfinished=True))
async def commit(
    request: Request,
    name: Name,
    body: bodies.NewCommit | None = None,
    wait: Wait = None,
    key: Key = None,
    seen: Seen = None,
) -> Response:
    """Runs a staged branch's scripts again, with their effects. One branch of a fork may do this."""
    asked = body or bodies.NewCommit.model_validate({})
    by = decider(request, asked.by)
    if asked.plan is None:
        require_everything(request, "commit a branch without its plan")

    async def make(receipt: Receipt) -> Response:
        source = await find(request, name)
        if source.kind != "agent" and any(isinstance(each, Commit) for each in await since(source, receipt)):
            return await reply(source.decide(Decisions(), wait=wait))
        await versions.require_current(source, seen)
        plan = None if asked.plan is None else await source.kept_plan(asked.plan)
        return progress_reply(await source.commit(approve=plan, by=by, wait=wait))

    return await receipts_of(request).once(request, key, make, lambda: position(request, name))


@router.post("/runs/{name}/revert", **replies(schemas.Result, unfinished=True))
async def revert(
    request: Request,
    name: Name,
    body: bodies.NewRevert | None = None,
    wait: Wait = None,
    key: Key = None,
    seen: Seen = None,
) -> Response:
    """Takes back the latest script's effects, newest first, with their tools' `revert` functions."""
    asked = body or bodies.NewRevert.model_validate({})

    async def make(receipt: Receipt) -> Response:
        source = await find(request, name)
        if source.kind == "agent":  # it reverts no call twice, so a cut-off attempt is just repeated
            await versions.require_current(source, None if receipt.cut_off_at is not None else seen)
            return progress_reply(await source.revert(since=asked.since, by=asked.by, wait=wait))
        entries = await since(source, receipt)
        for entry in entries:
            if isinstance(entry, Script) and entry.redo and entry.redo.kind == "revert":
                return await _finish(source, entry.id, entries, wait)
        run, at = script_run(source, "revert"), await versions.position_seen(source, seen)
        return progress_reply(await run.revert(since=asked.since, by=asked.by, wait=wait, seen=at))

    return await receipts_of(request).once(request, key, make, lambda: position(request, name))


@router.get("/runs/{name}/attachments/{id}", response_class=Response, responses=_text(_BYTES))
async def get_attachment(source: Source, id: str) -> Response:
    """The bytes of an image or a file that a script returned or attached."""
    found = await (await source.view()).attachment(id)
    # A script chooses the bytes, and a browser would run a page or an SVG with this server's origin.
    how = "inline" if found.is_image else "attachment"
    headers = {"Content-Disposition": f"{how}; filename*=UTF-8''{quote(found.name)}"}
    return Response(found.data, media_type=found.media_type if found.is_readable else _BYTES, headers=headers)


@router.get("/runs/{name}/export", response_class=Response, responses=_text(_EXPORT))
async def export(source: Source) -> Response:
    """The run's whole record, as the file that `forkpoint replay` and `POST /v1/replay` take."""
    return Response(await source.export(), media_type=_EXPORT)


@router.post("/replay", **replies(schemas.Replayed))
async def replay(request: Request, body: bodies.NewReplay) -> Response:
    """Runs an exported run again from its record. No tool runs, and nothing is stored."""
    state = request.app.state
    replaying = replay_within(state.limits, body.file.removeprefix("\ufeff"), body.script)
    replayed = await outcome(state.work.start(replaying))
    return json_reply(replayed_json(replayed, script_json))


def _grants(entry: Entry, plan: Plan, by: str | None) -> bool:
    """Whether an entry is this approval of this plan, and not someone else's of another."""
    if not (isinstance(entry, Decided) and entry.grant):
        return False
    terms = terms_of(plan)
    wanted = {(step.tool, step.asked_args, step.verb) for step in terms.steps if not has_marker(step.args)}
    granted = {(line.tool, line.args, line.verb) for line in entry.grant.lines}
    return (entry.grant.clock, entry.by) == (terms.clock, by) and wanted <= granted


async def _finish(
    source: Handle, script_id: str | None, entries: list[Entry], wait: float | None
) -> Response:
    """For a script that an earlier attempt set going. It may have ended, and others may have run since."""
    for entry in entries:
        if isinstance(entry, End) and script_id in (None, entry.id):
            return progress_reply(result_of(entry))
    return await reply(source.decide(Decisions(), wait=wait))
