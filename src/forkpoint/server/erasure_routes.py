"""The routes that erase and prune runs. Their replies name those runs, and so are never stored."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from forkpoint.runs import erasure
from forkpoint.runs.kinds import Selection
from forkpoint.server.bodies import RunName, _Body
from forkpoint.server.receipts import Receipt
from forkpoint.server.replies import json_reply
from forkpoint.server.run_requests import receipts_of, runs_of
from forkpoint.server.schemas import Key, replies

router = APIRouter(prefix="/v1", tags=["runs"])

_MAX_SECONDS = 10**10


class NewErasure(_Body):
    names: list[RunName] = Field([], max_length=1000)
    labels: dict[str, str] | None = Field(
        None, description="In place of names: the runs that have all these."
    )


class NewPruning(_Body):
    older_than: float = Field(ge=0, le=_MAX_SECONDS, description="Seconds since the run last changed.")
    labels: dict[str, str] | None = Field(None, description="Only the runs that have all these.")
    dry_run: bool = Field(False, description="Name the runs, and delete nothing.")


class Erasure(BaseModel):
    erased: list[str]
    held_by: list[str] = Field(description="The runs, such as ancestors, that hold what those inherited.")


class Pruning(BaseModel):
    pruned: list[str]


@router.post("/erase", **replies(Erasure))
async def erase(request: Request, body: NewErasure, key: Key = None) -> Response:
    """Removes runs with their branches and stored replies. If one of them is running, none is erased."""

    async def act(_: Receipt) -> Response:
        return json_reply(vars(await erasure.erase(runs_of(request), body.names, body.labels)))

    return await receipts_of(request).once(request, key, act, keep=False)


@router.post("/prune", **replies(Pruning))
async def prune(request: Request, body: NewPruning, key: Key = None) -> Response:
    """Deletes the runs that are done or have failed, and have not changed for so long."""

    async def act(_: Receipt) -> Response:
        wanted = Selection(labels=body.labels, older_than=body.older_than)
        return json_reply({"pruned": await erasure.prune(runs_of(request), wanted, dry_run=body.dry_run)})

    return await receipts_of(request).once(request, key, act, keep=False)
