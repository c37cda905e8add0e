"""The inbox: every call that waits, across runs and agents."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from forkpoint.driver.decisions import VERBS
from forkpoint.runs import agent_reports, plans, printing, tables
from forkpoint.runs.agent_plans import PLAN_TOOL, AskedPlan
from forkpoint.runs.overview import Overview, Waiting
from forkpoint.runs.versions import version_of
from forkpoint.server import schemas
from forkpoint.server.replies import json_reply, waiting_json
from forkpoint.server.run_requests import Labels, Limit

router = APIRouter(prefix="/v1", tags=["runs"])


class WaitingCall(schemas.PendingCall):
    run: str
    kind: str = Field(description="Its run's: script or agent.")
    version: str = Field(description="Its run's, for `seen`.")
    labels: dict[str, str]
    since: schemas.Time
    verbs: list[str] = Field(description="The fields of `resume` that can decide on it.")
    shown: dict[str, Any] = Field(description="For people. Its form may change.")


class ToolCount(BaseModel):
    tool: str
    calls: int


class LabelCount(BaseModel):
    key: str
    value: str
    calls: int


class Inbox(BaseModel):
    calls: list[WaitingCall]
    next: str | None = Field(description="The `cursor` of the next page.")
    total: int = Field(description="How many calls pass the filters, on all pages.")
    tools: list[ToolCount] = Field(description="The commonest 200, counted without the filter by tool.")
    labels: list[LabelCount] = Field(description="The commonest 200.")
    unread: int = Field(
        description="Runs that the server has yet to look at. Ask again until there are none."
    )


def overview_of(request: Request) -> Overview:
    overview: Overview = request.app.state.overview
    return overview


@router.get("/inbox", **schemas.replies(Inbox))
async def inbox(
    request: Request,
    labels: Labels,
    tool: Annotated[str | None, Query(description="Only calls to this tool.")] = None,
    run: Annotated[str | None, Query(description="Only the calls of this run.")] = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}-")] = None,
    limit: Limit = 100,
) -> Response:
    """The calls that wait for a decision, oldest first."""
    after = None
    if cursor:
        since, order, name = cursor.split("-", 2)
        after = int(since), name, int(order)
    overview = overview_of(request)
    wanted: dict[str, Any] = {"tool": tool, "labels": labels or {}, "after": after, "limit": limit}
    found = await (overview.inbox(**wanted) if run is None else overview.inbox_of(run, **wanted))
    last = found.last
    return json_reply(
        {
            "calls": [_waiting_json(each) for each in found.calls],
            "next": last and f"{last.since}-{last.order}-{last.run}",
            "total": found.total,
            "tools": [{"tool": name, "calls": calls} for name, calls in found.tools],
            "labels": [{"key": key, "value": value, "calls": calls} for (key, value), calls in found.labels],
            "unread": found.unread,
        }
    )


def _waiting_json(waiting: Waiting) -> dict[str, Any]:
    run, call, wait = waiting
    shown: dict[str, Any]
    if call.tool == PLAN_TOOL:
        summary = [each._asdict() for each in plans.summary(AskedPlan(call))]
        shown = {"plan": {"id": call.args["id"], "incomplete": call.args["incomplete"], "summary": summary}}
    elif call.reason == "branch":
        shown = {"choices": [printing.exact_value(value) for value in call.args["values"]]}
    else:
        shown = {"fields": tables.listed(call.args), "args_text": printing.exact_value(call.args)}
    allowed = agent_reports.verbs_allowed(call) if run.kind == "agent" else None
    return waiting_json([call])[0] | {
        "run": run.name,
        "kind": run.kind,
        "version": version_of(run),
        "labels": run.labels,
        "since": wait.since,
        "verbs": allowed or VERBS.get(call.reason, ("reject", "results")),
        "shown": shown,
    }
