"""The routes under /v1/sandboxes."""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, BinaryIO
from urllib.parse import unquote

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from forkpoint.driver.results import Result
from forkpoint.errors import NotFoundError, UsageError
from forkpoint.runs.work import Work, outcome
from forkpoint.sandbox import CommandResult, Sandbox
from forkpoint.server import bodies, schemas
from forkpoint.server.receipts import Receipt, Receipts
from forkpoint.server.replies import Refusal, json_reply, script_json, unfinished_json, waiting_json
from forkpoint.server.sandboxes import Sandboxes
from forkpoint.server.schemas import Key, Wait, replies

router = APIRouter(prefix="/v1/sandboxes", tags=["sandboxes"])

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def _sandboxes(request: Request) -> Sandboxes:
    sandboxes: Sandboxes = request.app.state.sandboxes
    return sandboxes


async def _once(
    request: Request,
    key: str | None,
    action: Callable[[], Coroutine[Any, Any, Any]],
    status: int = 200,
    *,
    counted: bool = True,
) -> Response:
    """Carries out an action, whose outcome is a reply or the data of one, whether or not the client stays."""
    work: Work = request.app.state.work
    receipts: Receipts = request.app.state.sandbox_receipts

    async def act(receipt: Receipt) -> Response:
        if receipt.cut_off_at is not None:
            message = "The first request with this key failed, and may have taken effect. Use a new key."
            raise Refusal(409, "conflict", message)
        data = await outcome(work.start(action(), counted=counted))
        if isinstance(data, Response):
            return data
        return Response(status_code=204) if data is None else json_reply(data, status)

    return await receipts.once(request, key, act)


@router.get("", **replies(schemas.SandboxList))
async def list_sandboxes(request: Request) -> Response:
    """The live sandboxes and the tags."""
    return json_reply(_sandboxes(request).listing())


@router.post("", **replies(schemas.Sandbox, 201))
async def create_sandbox(
    request: Request, body: bodies.NewSandbox | None = None, key: Key = None
) -> Response:
    """Starts a sandbox whose programs can call the server's tools."""
    name, env = (body.name, body.env) if body else (None, {})
    return await _once(request, key, lambda: _sandboxes(request).create(name, env), 201)


@router.post("/tags/{tag}/spawn", **replies(schemas.Sandbox, 201))
async def spawn(request: Request, tag: str, body: bodies.Spawning | None = None, key: Key = None) -> Response:
    """Starts a sandbox from a tag. A script that was running then carries on in it."""
    name, hint = (body.name, body.hint) if body else (None, None)
    return await _once(request, key, lambda: _sandboxes(request).spawn(tag, name, hint), 201)


@router.delete("/tags/{tag}", status_code=204)
async def delete_tag(request: Request, tag: str, key: Key = None) -> Response:
    """Frees a tag. The sandboxes that were spawned from it live on."""
    return await _once(request, key, lambda: _sandboxes(request).delete_tag(tag), counted=False)


@router.delete("/{name}", status_code=204)
async def delete_sandbox(request: Request, name: str, key: Key = None) -> Response:
    """Ends a sandbox. Its branches and tags live on."""
    return await _once(request, key, lambda: _sandboxes(request).delete(name), counted=False)


@router.post("/{name}/execute", **replies(schemas.CommandResult))
async def execute(request: Request, name: str, body: bodies.Command, key: Key = None) -> Response:
    """Runs a bash command until it ends or pauses."""

    async def run() -> dict[str, Any]:
        with _sandboxes(request).using(name) as sandbox:
            return _json(await sandbox.execute(body.command, timeout=body.timeout))

    return await _once(request, key, run)


@router.post("/{name}/python", **replies(schemas.Result, unfinished=True))
async def run_python(
    request: Request, name: str, body: bodies.Python, wait: Wait = None, key: Key = None
) -> Response:
    """Runs code in the sandbox's persistent Python process, after any script that is running there."""

    async def run() -> Response:
        code = body.code.removeprefix("\ufeff")
        with _sandboxes(request).using(name) as sandbox:
            # `Sandbox.python` does not tell when the script has begun, and an earlier branch would lack it.
            script = await sandbox._with_live(lambda live: live.start_script(code, body.timeout))
            return await _within(script.result(), wait)

    return await _once(request, key, run)


@router.get("/{name}/python", **replies(schemas.Result, unfinished=True))
async def python_result(request: Request, name: str, wait: Wait = None) -> Response:
    """Waits for the latest Python script, which in a branch may be one that its parent began."""
    with _sandboxes(request).using(name) as sandbox:
        return await _within(sandbox.wait(), wait)


@router.post("/{name}/resume", **replies(schemas.Result | schemas.CommandResult))
async def resume_sandbox(
    request: Request, name: str, body: bodies.SandboxDecisions, key: Key = None
) -> Response:
    """Decides on pending calls, and gives the next result of the command or script that made them."""

    async def resume() -> dict[str, Any]:
        with _sandboxes(request).using(name) as sandbox:
            return _json(await sandbox.resume(**dict(body)))

    return await _once(request, key, resume)


@router.post("/{name}/cancel", status_code=204)
async def cancel_sandbox(request: Request, name: str, key: Key = None) -> Response:
    """Stops every command and script that is running or paused."""
    return await _once(request, key, lambda: _sandboxes(request).get(name).cancel(), counted=False)


@router.post("/{name}/branch", **replies(schemas.SandboxBranches, 201))
async def branch_sandbox(request: Request, name: str, body: bodies.Branching, key: Key = None) -> Response:
    """Makes one branch for each hint. A running script carries on in all of them, and in this sandbox."""
    return await _once(request, key, lambda: _sandboxes(request).branch(name, body.hints), 201)


@router.post("/{name}/tags", **replies(schemas.Tag, 201))
async def tag_sandbox(request: Request, name: str, body: bodies.NewTag, key: Key = None) -> Response:
    """Keeps the sandbox's present state, frozen, under a tag."""
    return await _once(request, key, lambda: _sandboxes(request).tag(name, body.tag), 201)


@router.put("/{name}/files/{path:path}", status_code=204, openapi_extra={"requestBody": {"content": _BYTES}})
async def upload(request: Request, name: str, path: str) -> Response:
    """Writes the body to a file. A path starts at /workspace, unless it starts with a slash."""
    with _file(request, name, path) as (sandbox, decoded):
        await sandbox.upload(decoded, await request.body())
    return Response(status_code=204)


@router.get("/{name}/files/{path:path}", response_class=Response, responses={200: {"content": _BYTES}})
async def download(request: Request, name: str, path: str) -> Response:
    """The bytes of a file."""
    with _file(request, name, path) as (sandbox, decoded):
        # `Sandbox.download` would hold the whole file, which may be as large as the sandbox's disk.
        file = await sandbox._open_file(decoded, write=False)
    return StreamingResponse(_chunks(file), media_type="application/octet-stream")


async def _chunks(file: BinaryIO) -> AsyncIterator[bytes]:
    with file:
        left = os.fstat(file.fileno()).st_size  # so that a file which keeps growing has an end
        while chunk := await asyncio.to_thread(file.read, min(left, 2**20)):
            left -= len(chunk)
            yield chunk


@contextlib.contextmanager
def _file(request: Request, name: str, path: str) -> Iterator[tuple[Sandbox, str]]:
    path = unquote(path)
    try:
        with _sandboxes(request).using(name) as sandbox:
            yield sandbox, path
    except OSError as error:
        message = f"{path!r:.200} in the sandbox {name!r}: {error.strerror}."
        if error.errno in (errno.ENOSPC, errno.EFBIG):
            raise Refusal(413, "too_large", message) from error
        raise (NotFoundError if error.errno == errno.ENOENT else UsageError)(message) from error


async def _within(waiting: Coroutine[Any, Any, Result], seconds: float | None) -> Response:
    """Giving up the wait does not stop the script."""
    try:
        async with asyncio.timeout(seconds):
            return json_reply(_json(await waiting))
    except TimeoutError:
        return json_reply(unfinished_json("running"), 202)


def _json(result: Result | CommandResult) -> dict[str, Any]:
    if isinstance(result, Result):
        return script_json(result)
    return {**vars(result), "pending": waiting_json(result.pending)}
