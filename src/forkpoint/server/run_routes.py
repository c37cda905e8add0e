"""The routes under /v1/runs, and the stream of all runs."""

import contextlib
import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response

from forkpoint import values
from forkpoint.driver import names
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.results import result_of
from forkpoint.errors import BusyError, NotFoundError, UsageError
from forkpoint.journal import Decided, End, Entry, Stopped
from forkpoint.runs import adoption, versions
from forkpoint.runs.advancing import ScriptRun
from forkpoint.runs.kinds import Handle, Selection
from forkpoint.runs.stored import StoredRuns
from forkpoint.server import bodies, schemas
from forkpoint.server.access import decider, require_everything
from forkpoint.server.receipts import Receipt
from forkpoint.server.replies import EventStream, json_reply, run_json, script_json
from forkpoint.server.run_requests import (
    Labels,
    Limit,
    Name,
    Source,
    find,
    position,
    receipts_of,
    reply,
    runs_of,
    script_run,
    since,
)
from forkpoint.server.schemas import After, Key, Seen, Wait, replies
from forkpoint.server.watcher import Watcher

router = APIRouter(prefix="/v1", tags=["runs"])

_EVENTS = {EventStream.media_type: {"schema": schemas.Event.model_json_schema()}}
_STREAM: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": _EVENTS}}}


def _watcher(request: Request) -> Watcher:
    watcher: Watcher = request.app.state.watcher
    return watcher


@router.get("/runs", **replies(schemas.RunPage))
async def list_runs(
    request: Request,
    labels: Labels,
    status: Annotated[str | None, Query(description="Only runs with this status.")] = None,
    older_than: Annotated[
        float | None, Query(description="Only runs in which nothing has happened for this many seconds.")
    ] = None,
    cursor: Annotated[str, Query(pattern=r"^[0-9]{1,20}$")] = "0",
    limit: Limit = 100,
) -> Response:
    """The runs in the store that meet every condition, oldest first."""
    wanted = Selection(status=status, labels=labels, older_than=older_than)
    runs = await runs_of(request).list(after=int(cursor), limit=limit + 1, wanted=wanted)
    following = str(runs[limit - 1]._id) if len(runs) > limit else None
    return json_reply({"runs": [run_json(run) for run in runs[:limit]], "next": following})


@router.post("/runs", **replies(schemas.Run, 201))
async def create_run(request: Request, body: bodies.NewRun | None = None, key: Key = None) -> Response:
    """Makes an empty run."""
    runs = runs_of(request)

    async def create(receipt: Receipt) -> Response:
        name = (body and body.name) or f"run-{receipt.token}"
        language = (body and body.language) or request.app.state.language
        made = await _made_earlier(runs, name, receipt) or await runs.scripts.create(
            name, language, body.labels if body else None
        )
        return json_reply(run_json(await made.record()), 201)

    return await receipts_of(request).once(request, key, create, runs.store.newest_id)


@router.get("/runs/{name}", **replies(schemas.RunWithResult))
async def get_run(source: Source, wait: Wait = None) -> Response:
    """A run and the result of its latest script. With `wait`, waits while that is running."""
    run, result = await source.settled(wait or 0), None
    while run.status in ("done", "error", "paused"):
        before, result, run = run, await source.result(), await source.record()
        if (run.status, run.position) == (before.status, before.position):
            break
        result = None  # it has moved on meanwhile
    language = None if run.status == "damaged" else await source.language()
    return json_reply({**run_json(run), "language": language, "result": result and script_json(result)})


@router.delete("/runs/{name}", status_code=204)
async def delete_run(request: Request, name: Name, key: Key = None, seen: Seen = None) -> Response:
    """Deletes a run. Its branches keep what they inherited."""
    runs = runs_of(request)

    async def delete(receipt: Receipt) -> Response:
        try:
            run = await (await find(request, name)).record()
        except NotFoundError:
            if receipt.cut_off_at is None:
                raise
        else:
            if not receipt.is_older_than(run):  # else the first attempt did it, and the name is in use again
                await versions.require_current(await find(request, name), seen)
                await runs.delete(run.name)
        return Response(status_code=204)

    return await receipts_of(request).once(request, key, delete, runs.store.newest_id)


@router.post("/runs/{name}/scripts", **replies(schemas.ScriptResult, unfinished=True))
async def run_script(
    source: Source, body: bodies.NewScript, wait: Wait = None, key: Key = None, seen: Seen = None
) -> Response:
    """Runs a script until it ends or pauses. The Idempotency-Key is its `id`, unless the body has one."""
    id = body.id or key or secrets.token_hex(16)
    run = script_run(source, "repair a script of" if body.repair else "run a script in")
    at = await versions.position_seen(run, seen)
    if body.repair:
        repairing = run.repair(body.code, id, allow_changed=body.allow_changed, wait=wait, seen=at)
        return await reply(repairing, id=id)
    if body.allow_changed:
        raise UsageError("`allow_changed` goes with `repair`.")
    return await reply(run.script(body.code, id, wait=wait, seen=at), id=id)


@router.get("/runs/{name}/scripts", **replies(schemas.Scripts))
async def list_scripts(source: Source, after: After = 0) -> Response:
    """The run's scripts with their calls. With `after`, only those that have changed since."""
    return json_reply(await (await source.view()).scripts(after))


@router.get("/runs/{name}/calls/{id}", **replies(schemas.CallDetail))
async def get_call(source: Source, id: str) -> Response:
    """One call, with its whole arguments and result."""
    return json_reply(await (await source.view()).call(id))


@router.post("/runs/{name}/resume", **replies(schemas.Result, unfinished=True))
async def resume(
    request: Request,
    name: Name,
    body: bodies.RunDecisions | None = None,
    wait: Wait = None,
    key: Key = None,
    seen: Seen = None,
) -> Response:
    """Records decisions on pending calls, all or none, and carries the script on."""
    choices = dict(body or {})
    by = choices.pop("by", None)
    return await _decide(request, name, choices, by, wait, key, seen)


@router.post("/runs/{name}/approve", **replies(schemas.Result, unfinished=True))
async def approve(
    request: Request, name: Name, body: bodies.Approval, wait: Wait = None, key: Key = None, seen: Seen = None
) -> Response:
    """Lets calls run, and carries the script on."""
    return await _decide(request, name, {"approve": body.calls}, body.by, wait, key, seen)


@router.post("/runs/{name}/reject", **replies(schemas.Result, unfinished=True))
async def reject(
    request: Request,
    name: Name,
    body: bodies.Rejection,
    wait: Wait = None,
    key: Key = None,
    seen: Seen = None,
) -> Response:
    """Makes calls fail in the script, and carries it on."""
    return await _decide(
        request, name, {"reject": dict.fromkeys(body.calls, body.reason)}, body.by, wait, key, seen
    )


@router.post("/runs/{name}/cancel", **replies(schemas.Result))
async def cancel(
    request: Request, name: Name, body: bodies.Cancellation | None = None, key: Key = None, seen: Seen = None
) -> Response:
    """Gives up the script that is running, paused or interrupted. Variables are as they were before it."""

    async def give_up(receipt: Receipt) -> Response:
        source = script_run(await find(request, name), "cancel")
        entries = await since(source, receipt)
        stopped = next((at for at, entry in enumerate(entries) if isinstance(entry, Stopped)), len(entries))
        end = next((entry for entry in entries[stopped:] if isinstance(entry, End)), None)
        if end:
            return json_reply(script_json(result_of(end)))
        at, by = await versions.position_seen(source, seen), body.by if body else None
        return json_reply(script_json(await source.cancel(seen=at, by=by)))

    return await receipts_of(request).once(request, key, give_up, lambda: position(request, name))


@router.post("/runs/{name}/fork", **replies(schemas.Run, 201))
async def fork(
    request: Request, name: Name, body: bodies.NewFork | None = None, key: Key = None, seen: Seen = None
) -> Response:
    """Copies a run, as it is now or was at a position. The copy does nothing until it is resumed."""
    runs, asked = runs_of(request), body or bodies.NewFork.model_validate({})

    async def make(receipt: Receipt) -> Response:
        source = await find(request, name)
        branch = asked.name or names.branch_name(source.name, receipt.token)
        shown = await versions.position_seen(source, seen)
        made = await _made_earlier(runs, branch, receipt) or await runs.find(
            await source.fork(branch, asked.at or shown or None, stage=asked.effects == "stage")
        )
        return json_reply(run_json(await made.record()), 201)

    return await receipts_of(request).once(request, key, make, runs.store.newest_id)


@router.post("/runs/{name}/branches", **replies(schemas.Branches, unfinished=True))
async def run_branches(
    source: Source, body: bodies.NewBranches | None = None, wait: Wait = None, seen: Seen = None
) -> Response:
    """Runs every branch that the paused script offers with `branch([...])`. A repeat continues them."""
    await versions.require_current(source, seen)
    stage = body is not None and body.effects == "stage"
    if (found := await source.branches(stage=stage, wait=wait)) is None:
        return json_reply({"status": "running", "branches": []}, 202)
    branches = [
        {"name": each.name, "values": values.to_json(each.values), "result": script_json(each.result)}
        for each in found
    ]
    return json_reply({"status": "done", "branches": branches})


@router.post("/runs/{name}/adopt", **replies(schemas.Run))
async def adopt(request: Request, name: Name, key: Key = None, seen: Seen = None) -> Response:
    """Makes a finished branch of an agent run its parent's conversation. Gives the parent."""

    async def take_over(_: Receipt) -> Response:
        parent = await adoption.adopt(runs_of(request).agents, await find(request, name), seen)
        return json_reply(run_json(await parent.record()))

    return await receipts_of(request).once(request, key, take_over)


@router.get("/runs/{name}/history", **replies(schemas.History))
async def history(source: Source, after: After = 0, limit: Limit = 1000) -> Response:
    """The positions at which the run can be forked, oldest first."""
    view = await source.view()
    following = after + limit if after + limit < view.ledger.position else None
    return json_reply({"moments": view.moments(after, limit), "next": following})


@router.get("/runs/{name}/events", **_STREAM)
async def run_events(
    request: Request,
    source: Source,
    after: After = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=schemas.MAX_POSITION)] = None,
    wait: Wait = None,
) -> Response:
    """Server-sent events: a `moment` for each position, `run` when the run changes, and `deleted`."""
    await source.view()  # a damaged run is refused while there can still be a status
    return _watcher(request).one_run(source, after if last_event_id is None else last_event_id, wait)


@router.get("/events", **_STREAM)
async def store_events(request: Request, wait: Wait = None) -> Response:
    """Server-sent events: a `run` for every run, then `ready`, then `run` and `deleted` as things change."""
    return _watcher(request).all_runs(wait)


@router.get("/pending", **_STREAM)
async def pending_events(request: Request, labels: Labels, wait: Wait = None) -> Response:
    """Server-sent events: a `pending` for every waiting call, then `ready`, then one for each new one."""
    return _watcher(request).waiting_calls(labels, wait)


async def _decide(
    request: Request,
    name: str,
    choices: dict[str, Any],
    by: str | None,
    wait: float | None,
    key: str | None,
    seen: str | None,
) -> Response:
    by = decider(request, by)

    async def decide(receipt: Receipt) -> Response:
        source = await find(request, name)
        if not any(choices.values()):
            require_everything(request, "carry a script on without a decision")
            await versions.require_current(source, seen if receipt.cut_off_at is None else None)
            if wait is None and receipt.cut_off_at is None and await _runs_elsewhere(source):
                raise BusyError(
                    "Another process is running the script. To wait for it, GET the run with `wait`."
                )
            return await reply(source.resume(wait=wait))
        recorded = any(_records(entry, choices) for entry in await since(source, receipt))
        decisions = Decisions(**choices, by=by, seen=await versions.position_seen(source, seen))
        return await reply(source.decide(Decisions() if recorded else decisions, wait=wait))

    return await receipts_of(request).once(request, key, decide, lambda: position(request, name))


async def _runs_elsewhere(source: Handle) -> bool:
    """That process may have stalled, so a request with no time limit must not wait for it."""
    return (
        isinstance(source, ScriptRun) and (await source.record()).status == "running" and not source.is_ours
    )


def _records(entry: Entry, choices: dict[str, Any]) -> bool:
    """Whether an entry holds these decisions, and not someone else's on the same calls."""
    if not isinstance(entry, Decided):
        return False
    verbs = {str(each.id): "approve" if each.args is None else "edit" for each in entry.released}
    verbs |= {str(each.id): "results" if each.ok else "reject" for each in entry.outcomes}
    return verbs == {id: verb.replace("retry", "approve") for verb, ids in choices.items() for id in ids}


async def _made_earlier(runs: StoredRuns, name: str, receipt: Receipt) -> Handle | None:
    """The run, if an attempt that was cut off got as far as making it."""
    if receipt.cut_off_at is not None:
        with contextlib.suppress(NotFoundError):
            run = await runs.scripts.find(name)
            return run if receipt.is_older_than(await run.record()) else None
    return None
