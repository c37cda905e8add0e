"""What the inspector reads, under /v1/page. These routes change with the page, and are no part of the API.

The page acts only through the public routes.
"""

import asyncio
import contextlib
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from forkpoint import values
from forkpoint.driver.seen import StaleError
from forkpoint.errors import NotFoundError
from forkpoint.runs import comparing, cuts, tables, versions
from forkpoint.runs.agents import AgentRun
from forkpoint.runs.families import Portraits, in_tree_order
from forkpoint.server.access import access_of
from forkpoint.server.colours import coloured
from forkpoint.server.inbox_routes import overview_of
from forkpoint.server.replies import call_record_json, json_reply, run_json
from forkpoint.server.run_requests import Labels, Limit, Source, runs_of
from forkpoint.server.schemas import After, Seen

router = APIRouter(prefix="/v1/page", include_in_schema=False)

Text = Annotated[str, Query(max_length=1000, pattern=r"^[^\x00]*$")]
Start = Annotated[int, Query(ge=0)]


def _without_calls(run: dict[str, Any]) -> dict[str, Any]:
    return run | {"pending": len(run["pending"])}


@router.get("/me")
async def me(request: Request) -> Response:
    return json_reply({**access_of(request)._asdict(), "waiting": await overview_of(request).waiting()})


@router.get("/runs")
async def search_runs(
    request: Request,
    labels: Labels,
    text: Text = "",
    status: Annotated[str | None, Query(pattern=r"^[a-z]+$")] = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,19}-[0-9]{1,19}$")] = None,
    limit: Limit = 50,
) -> Response:
    ids = [min(int(id), 2**62) for id in cursor.split("-")] if cursor else None
    found = await overview_of(request).listing(
        text=text, labels=labels or {}, status=status, before=(ids[0], ids[1]) if ids else None, limit=limit
    )
    runs = [run_json(run) | {"pending": calls} for run, calls in zip(found.runs, found.waiting, strict=True)]
    following = found.next and "-".join(map(str, found.next))
    return json_reply({"runs": runs, "next": following, "counts": found.counts, "unread": found.unread})


@router.get("/runs/{name}")
async def follow_run(source: Source, after: After = 0, seen: Seen = None) -> Response:
    """The run, and its scripts that have changed since the page was given `after` and `seen`."""
    record = await source.record()
    if record.kind == "agent":  # its journal is replaced when it adopts a branch
        after = 0
    try:
        await versions.position_seen(source, seen)
    except StaleError:
        after = 0
    view, language = await source.view(), await source.language()
    news = await view.scripts(after)
    for script in news["scripts"]:
        if script["position"] > after:
            script["pieces"] = await asyncio.to_thread(coloured, script["code"], language)
    # The version must name what is on show, and the run may have moved while that was read.
    data, ledger = _without_calls(run_json(replace(record, position=news["position"]))), view.ledger
    facts = {
        "language": language,
        "next_step": source.next_step if isinstance(source, AgentRun) else None,
        "staged": await source.is_staged() if record.kind == "agent" else ledger.stage is not None,
        "committed": ledger.committed,
        "committing": bool(ledger.to_commit),
        "repairable": ledger.failed and ledger.script is None,
        "taken_by": ledger.taken_by or ledger.finished_by,
        "own_from": view.forks[-1][0] if view.forks else 0,
    }
    return json_reply({**data, **facts, "after": after, "upto": news["position"], "scripts": news["scripts"]})


@router.get("/runs/{name}/calls/{id}")
async def show_call(source: Source, id: str, seen: Seen = None) -> Response:
    await versions.position_seen(source, seen)
    view = await source.view()
    data = await view.call(id)
    call = view.timeline.calls[int(id)]
    whole = await view.whole(call)
    fields = tables.listed(
        _decoded(whole.args), _decoded(whole.asked_args) if call.decision == "edit" else None
    )
    brief = {name: value for name, value in data.items() if not name.endswith(("args", "args_text"))}
    return json_reply(brief | {"result": None, "fields": fields, "fork_before": cuts.before(call)})


@router.get("/runs/{name}/search")
async def search_calls(source: Source, text: Text) -> Response:
    """The ids of the calls that have this text anywhere in their arguments or results."""
    view, found = await source.view(), []
    for count, call in enumerate(list(view.timeline.calls.values())):
        whole = await view.whole(call)
        result = whole.outcome and _decoded(whole.outcome.value)
        if tables.mentions(text, f"#{call.id} {call.tool}", _decoded(whole.args), result):
            found.append(str(call.id))
        if count % 100 == 0:
            await asyncio.sleep(0)
    return json_reply({"ids": found})


@router.get("/runs/{name}/record")
async def show_record(
    source: Source, text: Text = "", only: str = "", start: Start = 0, limit: Limit = 100
) -> Response:
    calls = await source.calls()
    wanted = [
        call
        for call in calls
        if (only != "decided" or call.decision or call.decided_by)
        and (only != "effects" or not call.read_only)
        and (not text or tables.record_mentions(text, call))
    ]
    rows = [
        {name: value for name, value in call_record_json(call).items() if not name.endswith("args")}
        | {
            "fields": tables.listed(call.args, call.original_args if call.decision == "edit" else None),
            "result": tables.result_of(call),
        }
        for call in wanted[start : start + limit]
    ]
    return json_reply({"calls": rows, "total": len(wanted), "all": len(calls)})


@router.get("/runs/{name}/plan")
async def show_plan(source: Source, id: str | None = None) -> Response:
    """A plan that has been made, or with no id that of a staged branch."""
    plan = await (source.plan() if id is None else source.kept_plan(id))
    data = tables.plan_tables(plan)
    if data["code"] is not None:
        data["pieces"] = await asyncio.to_thread(coloured, data["code"], await source.language())
    return json_reply(data)


@router.get("/runs/{name}/cut")
async def show_cut(source: Source, at: After) -> Response:
    return json_reply(await cuts.consequences(await source.view(), at))


@router.get("/runs/{name}/family")
async def show_family(request: Request, source: Source, start: Start = 0, limit: Limit = 100) -> Response:
    portraits: Portraits = request.app.state.portraits
    family = in_tree_order(await source.family())
    runs = [
        _without_calls(run_json(run)) | await portraits.of(run) | {"depth": depth}
        for run, depth in family[start : start + limit]
    ]
    return json_reply({"runs": runs, "total": len(family)})


@router.get("/compare")
async def compare_runs(
    request: Request,
    run: Annotated[list[str], Query(min_length=2, max_length=comparing.MAX_RUNS)],
    only_differences: bool = False,
    limit: Limit = 50,
) -> Response:
    """Runs that have been deleted are left out."""
    found = []
    for name in run:
        with contextlib.suppress(NotFoundError):
            found.append(await runs_of(request).find(name))
    if not found:
        raise NotFoundError("These runs have all been deleted.")
    columns = [_without_calls(run_json(await each.record())) for each in found]
    compared = await comparing.compare(found, limit=limit, only_differences=only_differences)
    return json_reply({"runs": columns, **compared})


@router.get("/runs/{name}/conversation")
async def show_conversation(request: Request, source: Source) -> Response:
    if not isinstance(source, AgentRun):
        source.refuse("show the conversation of")
    messages = await (await runs_of(request).agents.threads("read")).conversation(source.thread)
    for message in messages:
        message["calls"] = [
            {"tool": call["tool"], "code": call["args"].get("code"), "fields": tables.listed(call["args"])}
            for call in message["calls"]
        ]
    return json_reply({"messages": messages})


def _decoded(text: str) -> Any:
    try:
        return values.decode(text)
    except values.UNREADABLE:
        return text
