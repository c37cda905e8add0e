"""Answers a repeated `Idempotency-Key` with the first reply, instead of acting again.

A receipt is written before the action and completed after it. One that is incomplete and that no task is
working on was cut off by a crash. The action then runs again, with the `mark` that it noted beforehand, from
which it can tell whether it took effect.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

from forkpoint.errors import ConflictError, UsageError
from forkpoint.server.replies import is_refusal
from forkpoint.server.work import Work, outcome
from forkpoint.store.base import Record, Store

KEEP_SECONDS = 24 * 3600
MAX_KEPT_BYTES = 64 * 2**20
_ROW_BYTES = 256


@dataclass(frozen=True)
class Receipt:
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    """For a name that the client left to us. It is the same on every attempt."""
    cut_off_at: int | None = None
    """The mark of an earlier attempt that never replied."""


Action = Callable[[Receipt], Awaitable[Response]]


class Receipts:
    def __init__(self, store: Store, work: Work) -> None:
        self._records, self._work = store.records("http-receipts"), work
        self._acting: dict[str, asyncio.Task[Response]] = {}
        self._written = MAX_KEPT_BYTES  # so that the first request prunes

    async def once(
        self,
        request: Request,
        key: str | None,
        action: Action,
        mark: Callable[[], Awaitable[int]] | None = None,
    ) -> Response:
        if key is None:
            return await action(Receipt())
        if self._written > MAX_KEPT_BYTES // 8:
            self._written = 0
            before = int((time.time() - KEEP_SECONDS) * 1000)
            await self._records.prune(before=before, max_blob_bytes=MAX_KEPT_BYTES)
        digest = hashlib.sha256(f"{request.method} {request.scope['path']}\n".encode())
        digest.update(await request.body())
        ours = False
        while (record := await self._records.get(key)) is None:
            fields = {"request": digest.hexdigest(), "mark": await mark() if mark else 0, "status": None}
            ours = await self._records.add(Record(key, fields))
        if record.fields["request"] != digest.hexdigest():
            raise UsageError(f"The Idempotency-Key {key!r} was used for another request. Use a new key.")
        if record.fields["status"] is not None:
            return _replayed(record.fields["status"], record.blob)
        if key not in self._acting:
            token = hashlib.sha256(f"{record.time // 1000} {key}".encode()).hexdigest()[:10]
            receipt = Receipt(token, None if ours else record.fields["mark"])
            self._acting[key] = self._work.start(self._act(record, action, receipt), counted=False)
        reply = await outcome(self._acting[key])
        return _reply(reply.status_code, bytes(reply.body))

    async def _act(self, record: Record, action: Action, receipt: Receipt) -> Response:
        try:
            reply = await action(receipt)
        except Exception as error:
            if receipt.cut_off_at is None and is_refusal(error):  # so the key is as good as unused
                await self._records.delete(record.key)
            raise
        else:
            fields = {**record.fields, "status": reply.status_code}
            await self._records.update(Record(record.key, fields, bytes(reply.body)))
        finally:
            del self._acting[record.key]
        self._written += len(reply.body) + _ROW_BYTES
        return reply


def _replayed(status: int, body: bytes | None) -> Response:
    if body is None:
        raise ConflictError("This request was carried out, but its reply is no longer kept.")
    return _reply(status, body)


def _reply(status: int, body: bytes) -> Response:
    return Response(body, status, media_type="application/json" if body else None)
