"""Answers a repeated `Idempotency-Key` with the first reply, instead of acting again.

A receipt is written before the action and completed after it. One that is incomplete and that no task is
working on was cut off by a crash. The action then runs again, with the `mark` that it noted beforehand, from
which it can tell whether it took effect.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from forkpoint.errors import ConflictError, UsageError
from forkpoint.server.replies import is_refusal
from forkpoint.server.work import Work, outcome

KEEP_SECONDS = 24 * 3600
MAX_KEPT_BYTES = 64 * 2**20
_ROW_BYTES = 256

# A stored format: change it by making a table with the next number.
_SCHEMA = """CREATE TABLE IF NOT EXISTS http_receipts_1 (
    key TEXT PRIMARY KEY,
    request TEXT NOT NULL,    -- a hash of the method, path and body
    time INTEGER NOT NULL,
    mark INTEGER NOT NULL,
    status INTEGER,           -- NULL until the action has replied
    body BLOB)"""
_DROP_OLD_BODIES = """UPDATE http_receipts_1 SET body = NULL WHERE rowid IN (
    SELECT id FROM (SELECT rowid AS id, sum(length(body)) OVER (ORDER BY rowid DESC) AS total
                    FROM http_receipts_1 WHERE body IS NOT NULL) WHERE total > ?)"""

Query = Callable[[str, Sequence[object]], list[Any]]


@dataclass(frozen=True)
class Receipt:
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    """For a name that the client left to us. It is the same on every attempt."""
    cut_off_at: int | None = None
    """The mark of an earlier attempt that never replied."""


Action = Callable[[Receipt], Awaitable[Response]]


class Receipts:
    def __init__(self, query: Query, work: Work) -> None:
        self._query, self._work = query, work
        self._acting: dict[str, asyncio.Task[Response]] = {}
        self._written = 0
        query(_SCHEMA, ())
        self._prune()

    async def once(
        self, request: Request, key: str | None, action: Action, mark: Callable[[], int] = lambda: 0
    ) -> Response:
        if key is None:
            return await action(Receipt())
        digest = hashlib.sha256(f"{request.method} {request.scope['path']}\n".encode())
        digest.update(await request.body())
        sql = "SELECT request, time, mark, status, body FROM http_receipts_1 WHERE key = ?"
        if not (rows := self._query(sql, (key,))):
            began, cut_off_at = int(time.time()), None
            row = (key, digest.hexdigest(), began, mark())
            self._query("INSERT INTO http_receipts_1 VALUES (?, ?, ?, ?, NULL, NULL)", row)
        else:
            [(first, began, cut_off_at, status, body)] = rows
            if first != digest.hexdigest():
                raise UsageError(f"The Idempotency-Key {key!r} was used for another request. Use a new key.")
            if status is not None:
                return _replayed(status, body)
        if key not in self._acting:
            receipt = Receipt(hashlib.sha256(f"{began} {key}".encode()).hexdigest()[:10], cut_off_at)
            self._acting[key] = self._work.start(self._act(key, action, receipt), counted=False)
        reply = await outcome(self._acting[key])
        return _reply(reply.status_code, bytes(reply.body))

    async def _act(self, key: str, action: Action, receipt: Receipt) -> Response:
        try:
            reply = await action(receipt)
        except Exception as error:
            if receipt.cut_off_at is None and is_refusal(error):  # so the key is as good as unused
                self._query("DELETE FROM http_receipts_1 WHERE key = ?", (key,))
            raise
        finally:
            del self._acting[key]
        sql = "UPDATE http_receipts_1 SET status = ?, body = ? WHERE key = ?"
        self._query(sql, (reply.status_code, reply.body, key))
        self._written += len(reply.body) + _ROW_BYTES
        if self._written > MAX_KEPT_BYTES // 8:
            self._prune()
        return reply

    def _prune(self) -> None:
        self._written = 0
        self._query("DELETE FROM http_receipts_1 WHERE time < ?", (int(time.time()) - KEEP_SECONDS,))
        self._query(_DROP_OLD_BODIES, (MAX_KEPT_BYTES,))


def _replayed(status: int, body: bytes | None) -> Response:
    if body is None:
        raise ConflictError("This request was carried out, but its reply is no longer kept.")
    return _reply(status, body)


def _reply(status: int, body: bytes) -> Response:
    return Response(body, status, media_type="application/json" if body else None)
