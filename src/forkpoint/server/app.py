"""Puts the routes, the page and their state together."""

import importlib.metadata
import logging
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from forkpoint.driver.limits import Limits
from forkpoint.errors import ForkpointError, NotFoundError
from forkpoint.runs.families import Portraits
from forkpoint.runs.overview import Overview
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.work import Work
from forkpoint.server import (
    effect_routes,
    erasure_routes,
    inbox_routes,
    page_routes,
    recovery_routes,
    run_routes,
    sandbox_routes,
    schemas,
)
from forkpoint.server.receipts import Receipts
from forkpoint.server.replies import error_reply, json_reply
from forkpoint.server.sandboxes import Sandboxes
from forkpoint.server.watcher import Watcher
from forkpoint.store.memory_store import MemoryStore

log = logging.getLogger("forkpoint.server")

# Stated here because the system's own table may call JavaScript plain text, which browsers refuse to run.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_STATIC = {
    path.name: path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _MEDIA_TYPES
}

_ERRORS: dict[int | str, dict[str, Any]] = {
    401: {"model": schemas.ErrorReply, "description": "The token is missing or wrong"},
    "4XX": {"model": schemas.ErrorReply, "description": "The request was refused"},
    "5XX": {"model": schemas.ErrorReply, "description": "The server, its store or a sandbox failed"},
}

_open = APIRouter()


@_open.get("/healthz", tags=["server"], **schemas.replies(schemas.Health))
async def health() -> Response:
    """Answers without a token."""
    return json_reply({"status": "ok"})


@_open.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
async def page() -> Response:
    return await static("index.html")


@_open.get("/static/{name}", include_in_schema=False)
async def static(name: str) -> Response:
    if (path := _STATIC.get(name)) is None:
        raise NotFoundError("The page has no such file.")
    return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])


def create_app(
    runs: StoredRuns, sandboxes: Sandboxes, work: Work, limits: Limits, language: str | None
) -> FastAPI:
    """The caller wraps this in a `Guard`. `language` is for a new run that names none."""
    app = FastAPI(
        title="forkpoint",
        version=importlib.metadata.version("forkpoint"),
        summary="Durable, forkable runs and Linux sandboxes.",
        docs_url=None,  # those pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"logs": False, "operation_spans": False},  # its logs would hold parts of requests
    )
    app.state.runs, app.state.sandboxes, app.state.work = runs, sandboxes, work
    app.state.limits, app.state.language = limits, language
    app.state.watcher = Watcher(runs, work)
    app.state.overview, app.state.portraits = Overview(runs, work), Portraits(runs)
    app.state.run_receipts = Receipts(runs.store, work)
    # A sandbox ends with the process, and so must the memory of what was done to it.
    app.state.sandbox_receipts = Receipts(MemoryStore(), work)

    app.include_router(_open)
    described_token = Depends(HTTPBearer(auto_error=False))
    for router in (
        run_routes.router,
        inbox_routes.router,
        recovery_routes.router,
        effect_routes.router,
        erasure_routes.router,
        sandbox_routes.router,
    ):
        app.include_router(router, dependencies=[described_token], responses=_ERRORS)
    app.include_router(page_routes.router)
    for failure in (ForkpointError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(failure, _explain)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    reply = error_reply(error)
    if reply.status_code == 500 and isinstance(error, ForkpointError):  # uvicorn logs the other kinds
        log.error("%s %r failed: %s", request.method, request.scope["path"], error)
    return reply
