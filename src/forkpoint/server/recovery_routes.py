"""The routes that an operator uses around a deploy or a crash. Both go by this server's tools."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from forkpoint.runs import deploys
from forkpoint.runs.recovery import Recovery, recovered_json
from forkpoint.runs.work import finishes, outcome
from forkpoint.server import schemas
from forkpoint.server.replies import json_reply, script_json, waiting_json
from forkpoint.server.run_requests import Labels, runs_of
from forkpoint.server.schemas import Wait, replies

router = APIRouter(prefix="/v1", tags=["runs"])


class Recovered(BaseModel):
    name: str
    status: str = Field(description="done, error or paused; or stuck if it could not be carried on.")
    result: schemas.Result | None
    error: str | None = Field(description="Why it is stuck.")


class RecoveredRuns(BaseModel):
    status: str = Field(description="done; with status 202, running.")
    runs: list[Recovered]


class Breakage(BaseModel):
    name: str = Field(description="Of the run.")
    tool: str | None
    call: schemas.PendingCall | None
    problem: str


class Breakages(BaseModel):
    breakages: list[Breakage]


@router.post("/recover", **replies(RecoveredRuns, unfinished=True))
async def recover(request: Request, labels: Labels, wait: Wait = None) -> Response:
    """Carries on each run that was cut off, has decisions stored, or has a timer or a deadline due."""
    scripts = runs_of(request).scripts
    task = scripts.host.work.start(Recovery(scripts, labels=labels).once(), counted=False)
    if not await finishes(task, wait):
        return json_reply({"status": "running", "runs": []}, 202)
    runs = [recovered_json(each, script_json) for each in await outcome(task)]
    return json_reply({"status": "done", "runs": runs})


@router.get("/check", **replies(Breakages))
async def check(request: Request, labels: Labels) -> Response:
    """What this server's tools would break in the unfinished scripts."""
    runs = runs_of(request)
    breakages = [
        vars(each) | {"call": each.call and waiting_json([each.call])[0]}
        for each in await deploys.check(runs, runs.scripts.host.setup.toolbox, labels)
    ]
    return json_reply({"breakages": breakages})
