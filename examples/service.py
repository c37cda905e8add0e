"""A web service with several workers, in which each tenant's scripts refund orders once a person approves.

    STORE=postgresql://USER:PASSWORD@HOST/DATABASE uvicorn service:app --app-dir examples --workers 4

Any worker can take any request, and the others finish what a dead one began. On one machine, STORE can also
be the path of an SQLite file. The tenants, their tokens and the payment provider are made up: the provider
is a file, `payments.log`, in the current folder.
"""

import asyncio
import contextlib
import json
import logging
import os
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

import forkpoint
from forkpoint import Interpreter, Runs, current_call, tool

STORE = os.environ.get("STORE", "service.db")
# A real service has these in its identity provider and in its vault.
PEOPLE = {"acme-token": ("acme", "acme's finance"), "globex-token": ("globex", "globex's finance")}
PROVIDER_KEYS = {"acme": "key-of-acme", "globex": "key-of-globex"}

log = logging.getLogger("uvicorn.error")
runs = Runs(STORE, create=True)


@tool(read_only=True)
def price_of(order: int) -> int:
    """What was paid for an order."""
    return 10 * order


@tool(approval=True, approval_timeout=24 * 3600)
def refund(order: int, amount: int) -> str:
    """Pays the money back."""
    call = current_call()
    if call.context != PROVIDER_KEYS[call.labels["tenant"]]:  # as the provider would check it
        raise PermissionError("The provider refused the key.")
    with open("payments.log", "a") as provider:
        print(json.dumps([call.labels["tenant"], order, amount, call.idempotency_key]), file=provider)
    return f"refunded {amount}"


TOOLS = [price_of, refund]


async def keep_recovering() -> None:
    """Carries on whatever has been decided, has come due, or was cut off by a worker's death."""

    async def recover() -> None:
        try:
            # A context is never stored, so it is looked up again for each run.
            for each in await runs.recover(
                tools=TOOLS, context=lambda run: PROVIDER_KEYS[run.labels["tenant"]]
            ):
                log.info("Carried on %r: %s", each.name, each.error or each.status)
        except forkpoint.StoreError as error:
            log.warning("%s", error)

    async with asyncio.TaskGroup() as group:
        while True:
            group.create_task(recover())  # not awaited, so that a long script holds up no other
            await asyncio.sleep(1)


def tell_a_reviewer(waiting: Any) -> None:
    """Of all the workers, one calls this for each call that waits. A real service would send a message."""
    log.info("Call %s of %r is waiting: %s", waiting.call.id, waiting.run.name, waiting.call.reason)


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI):
    async with runs, asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in (keep_recovering(), runs.announce(tell_a_reviewer))]
        yield
        for task in tasks:
            task.cancel()


app = FastAPI(lifespan=lifespan)


class Person(BaseModel):
    tenant: str
    name: str

    def run_of(self, chat: str) -> str:
        """A name is only ever made from the caller's own tenant, so nobody can reach another's run."""
        return f"{self.tenant}/{chat}"


def authenticate(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Person:
    if bearer.credentials not in PEOPLE:
        raise HTTPException(401, "Unknown token.")
    tenant, name = PEOPLE[bearer.credentials]
    return Person(tenant=tenant, name=name)


Caller = Annotated[Person, Depends(authenticate)]


class Script(BaseModel):
    code: str


class Decision(BaseModel):
    approve: list[str] = []
    reject: list[str] = []
    results: dict[str, Any] = {}
    """For an uncertain call, which a crash cut off: what the provider says became of it."""


@app.put("/chats/{chat}/scripts/{id}")
async def run_script(chat: str, id: str, script: Script, caller: Caller):
    """Sending it again, to any worker, repeats no call. It says how far the script has got."""
    whose = {"labels": {"tenant": caller.tenant}, "context": PROVIDER_KEYS[caller.tenant]}
    async with Interpreter(caller.run_of(chat), store=STORE, tools=TOOLS, **whose) as js:
        result = await js.run(script.code, id=id)
    return {"status": result.status, "text": str(result)}


@app.get("/approvals")
async def list_approvals(caller: Caller, after: str | None = None):
    page = await runs.list(status="paused", labels={"tenant": caller.tenant}, limit=50, after=after)
    return [
        {"chat": run.name.partition("/")[2], "calls": [*map(asdict, run.pending)], "cursor": run.cursor}
        for run in page
    ]


@app.post("/chats/{chat}/decisions", status_code=202)
async def decide(chat: str, decision: Decision, caller: Caller) -> None:
    """It is stored at once, and the next worker to recover carries the script on."""
    await runs.decide(caller.run_of(chat), **dict(decision), by=caller.name)


@app.delete("/account")
async def close_account(caller: Caller):
    labels = {"tenant": caller.tenant}
    for run in await runs.list(status="running", labels=labels):
        with contextlib.suppress(forkpoint.ConflictError):  # it has just ended
            await runs.cancel(run.name)
    return {"erased": (await runs.erase(labels=labels)).erased}


@app.exception_handler(forkpoint.ForkpointError)
def explain(_: Request, error: Exception) -> JSONResponse:
    match error:
        case forkpoint.NotFoundError():
            return JSONResponse({"detail": "There is no such chat or call."}, 404)
        case forkpoint.BusyError() | forkpoint.ConflictError():
            return JSONResponse({"detail": str(error)}, 409)
        case forkpoint.UsageError():
            return JSONResponse({"detail": str(error)}, 422)
    log.error("%s", error)
    return JSONResponse({"detail": "The store cannot be used. Try again."}, 503)
