"""Answers a repeated `Idempotency-Key` with the first reply, instead of acting again.

A receipt is a record in the store, so all servers on that store share it. Whoever acts owns the record, and
a repeat waits for that. The owner notes a `mark` before the action and the reply after it. A record with a
mark, no reply and no owner was cut off by a crash. The action then runs again with the mark, from which it
can tell whether it took effect.
"""

import asyncio
import contextlib
import hashlib
import json
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import Response

from forkpoint.errors import BusyError, ConflictError, NotFoundError, UsageError
from forkpoint.runs.kinds import RunRecord, moment_of
from forkpoint.runs.work import POLL_SECONDS, Work, outcome
from forkpoint.server.access import access_of
from forkpoint.server.replies import is_refusal
from forkpoint.store.base import REPLIES, Record, Store
from forkpoint.store.names import MAX_NAME_CHARS

KEEP_SECONDS = 24 * 3600
MAX_KEPT_BYTES = 64 * 2**20
_ROW_BYTES = 256


@dataclass(frozen=True)
class Receipt:
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    """For a name that the client left to us. It is the same on every attempt."""
    cut_off_at: int | None = None
    """The mark of an earlier attempt that never replied."""
    began: int = 0

    def is_older_than(self, run: RunRecord) -> bool:
        """Where the mark is the store's newest id: whether the run was made after a cut-off attempt began."""
        if self.cut_off_at is None:
            return False
        return run._id > self.cut_off_at if run.kind == "script" else run.created > moment_of(self.began)


Action = Callable[[Receipt], Awaitable[Response]]
Mark = Callable[[], Awaitable[int]]


class Receipts:
    def __init__(self, store: Store, work: Work) -> None:
        self._store, self._records, self._work = store, store.records(REPLIES), work
        self._written = 0

    async def once(
        self,
        request: Request,
        key: str | None,
        action: Action,
        mark: Mark | None = None,
        *,
        keep: bool = True,
    ) -> Response:
        """Unless it is to `keep` the reply, it only stores that the request was carried out."""
        if key is None:
            return await action(Receipt())
        digest = hashlib.sha256(f"{request.method} {request.scope['path']}\n".encode())
        digest.update(await request.body())
        digest.update((access_of(request).name or "").encode())  # one person's reply is no answer to another
        blank = Record(
            key, {"request": digest.hexdigest(), "mark": None, "status": None}, about=_subject(request)
        )
        return await outcome(self._work.start(self._first_reply(blank, action, mark, keep), counted=False))

    async def _first_reply(self, blank: Record, action: Action, mark: Mark | None, keep: bool) -> Response:
        while True:
            await self._records.add(blank)
            seen = await self._records.get(blank.key)
            async with contextlib.AsyncExitStack() as stack:
                try:
                    await stack.enter_async_context(self._records.own(blank.key))
                    owned = True
                except (BusyError, NotFoundError):  # somebody is acting, or has just been refused
                    owned = False
                if record := await self._records.get(blank.key):
                    if record.fields["request"] != blank.fields["request"]:
                        raise UsageError(
                            f"The Idempotency-Key {blank.key!r} was used for another request. Use a new key."
                        )
                    if record.fields["status"] is not None:
                        return _replayed(record)
                    if owned and seen and seen.id == record.id:
                        return await self._act(record, action, mark, keep)
            await asyncio.sleep(POLL_SECONDS)

    async def _act(self, record: Record, action: Action, mark: Mark | None, keep: bool) -> Response:
        token = hashlib.sha256(f"{record.time // 1000} {record.key}".encode()).hexdigest()[:10]
        receipt = Receipt(token, record.fields["mark"], record.time)
        try:
            if receipt.cut_off_at is None:
                record = record._replace(fields={**record.fields, "mark": await mark() if mark else 0})
                await self._records.update(record)
            reply = await action(receipt)
        except Exception as error:
            if receipt.cut_off_at is None and is_refusal(error):  # so the key is as good as unused
                await self._records.delete(record.key)
            raise
        fields = {**record.fields, "status": reply.status_code}
        if reply.status_code == 201:  # it describes what it has made
            record = record._replace(about=json.loads(bytes(reply.body)).get("name"))
        await self._records.update(record._replace(fields=fields, blob=bytes(reply.body) if keep else None))
        self._written += len(reply.body) + _ROW_BYTES
        if self._written > MAX_KEPT_BYTES // 8:
            self._written = 0
            await prune(self._store)
        return reply


async def prune(store: Store) -> None:
    oldest = int(time.time() - KEEP_SECONDS) * 1000
    await store.records(REPLIES).prune(before=oldest, max_blob_bytes=MAX_KEPT_BYTES)


def name_in_path(text: str) -> str:
    # Browsers and curl resolve two names away, however they are encoded.
    return {"=.": ".", "=..": ".."}.get(text) or unquote(text)


def _subject(request: Request) -> str | None:
    """The run whose data the reply will hold. That of a deletion holds none, and must not keep the name."""
    name = name_in_path(request.path_params.get("name", ""))
    return (
        name
        if request.method != "DELETE" and name and name.isprintable() and len(name) <= MAX_NAME_CHARS
        else None
    )


def _replayed(record: Record) -> Response:
    if record.blob is None:
        raise ConflictError("This request was carried out, but its reply is no longer kept.")
    return Response(
        record.blob, record.fields["status"], media_type="application/json" if record.blob else None
    )
