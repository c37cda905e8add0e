"""How an interpreter is kept in a LangGraph checkpointer.

Everything is in the agent's own thread, so deleting the thread deletes it, and copying all of the thread's
namespaces to another thread id copies it (see `copies`). Nothing here is ever changed once it is written.
docs/format.md lists the namespaces and the fields of a row.

A *segment* is the part of the journal that one script wrote. Its name is `TASK.GENERATION`. TASK is
LangGraph's id for the tool call, which derives from the checkpoint's id: running again from the same
checkpoint finds the script, and time travel, which makes a new checkpoint, starts another (or takes the
script over, if its step was left unfinished). The first row names the place that it goes on from, so segments
form a tree as checkpoints do, and holds an `Open` or a `Fork` entry, so every script has its own keys and
random stream. GENERATION goes up when a script that has begun is continued as a branch.

A *record* is an empty checkpoint alone in its namespace, and its *rows* are pending writes, since only the
first writer of one stores it (see `fitness`). The loser is not told, so a writer that may have a rival reads
its row back; small records keep that cheap.

Nothing follows a journal's last row to show that it was there. So the write that stores an entry also stores
a *stub* beside it, as a cheque leaves one in its book. A stub without its row is damage.
"""

import datetime
import hmac
import re
from typing import Any

import xxhash
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple

from forkpoint.driver.world import current_world
from forkpoint.errors import StoreError
from forkpoint.langchain.internals.checkpointer import Checkpointer as Checkpointer
from forkpoint.langchain.journal.packs import unpack

PREFIX = "forkpoint:"
PACK = f"{PREFIX}pack"
CHANNEL = "forkpoint"
VERSION = 2
MAX_WRITE_BYTES = 300_000
"""A longer entry is stored in pieces. DynamoDB's items end at 400 kB."""
ASIDE: CheckpointMetadata = {"source": "fork", "step": -2, "parents": {}}
"""The metadata of our checkpoints that are no records. A fork finds what it copies by other sources."""

_RECORD: CheckpointMetadata = {"source": "update", "step": -1, "parents": {}}
# It is a version byte alone, which has a release that knows no stubs ask for an upgrade.
_STUB = ("forkpoint-stub", bytes([VERSION]))
_UNSIGNED = bytes(32)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Damaged(StoreError):
    """No worker could read this journal, unlike one under another key or from a newer release."""


def page_id(number: int) -> str:
    """A checkpoint's id that sorts below every real one, for those who list a whole thread."""
    return f"00000000-0000-6000-8000-{number:012d}"


def row_id(number: int) -> str:
    """A task's id. Some checkpointers require those to be UUIDs."""
    return f"00000000-0000-4000-8000-{number:012d}"


_CHECKPOINT_ID = page_id(1)


class Records:
    def __init__(self, checkpointer: Checkpointer, key: bytes | None = None) -> None:
        self.checkpointer, self._key = checkpointer, key
        self._pack: dict[str, dict[str, Any]] | None = None

    async def exists(self, name: str) -> bool:
        return bool(await self._rows(name))

    async def read(self, name: str, *, or_packed: bool = False) -> list[bytes]:
        """A record's payloads, in order. Raises StoreError unless they are as they were written."""
        rows = await self._rows(name)
        if or_packed and not rows:
            if self._pack is None:
                self._pack = unpack(await self.checkpointer.get(PACK, _CHECKPOINT_ID))
            rows = self._pack.get(PREFIX + name, {})
        return [self._open(name, at, await self._whole(rows.get(row_id(at)))) for at in range(len(rows))]

    async def write(self, name: str, payload: bytes) -> bool:
        """Stores a record of one row. False if another writer had stored it."""
        row = self._sealed(name, 0, payload)
        await self._store(name, 0, [(CHANNEL, row)])
        return bool((await self._rows(name)).get(row_id(0)) == row)

    async def append(self, name: str, index: int, payload: bytes, *, contested: bool) -> bool:
        """Adds a row of entries. False if it is `contested` and another writer had taken its place."""
        sealed = self._sealed(name, index, payload)
        row = sealed if len(sealed) <= MAX_WRITE_BYTES else await self._in_pieces(name, sealed)
        await self._store(name, index, [(CHANNEL, row), _STUB])
        return not contested or (await self._rows(name)).get(row_id(index)) == row

    async def _store(self, name: str, index: int, writes: list[tuple[str, Any]]) -> None:
        if index == 0:
            await self.checkpointer.put(PREFIX + name, empty(_CHECKPOINT_ID), _RECORD)
        await self.checkpointer.write_all(PREFIX + name, _CHECKPOINT_ID, row_id(index), writes)

    async def _in_pieces(self, name: str, row: bytes) -> str:
        """Returns the name of their record, which takes the row's place once they are all stored."""
        pieces = f"{name.rpartition(':')[0]}:p{xxhash.xxh3_128_hexdigest(row)}"
        for index, start in enumerate(range(0, len(row), MAX_WRITE_BYTES)):
            await self._store(pieces, index, [(CHANNEL, row[start : start + MAX_WRITE_BYTES])])
        return pieces

    async def _whole(self, row: object) -> object:
        if not isinstance(row, str):
            return row
        pieces = await self._rows(row)
        return b"".join(piece for _, piece in sorted(pieces.items()) if isinstance(piece, bytes))

    async def _rows(self, name: str) -> dict[str, Any]:
        return rows_in(await self.checkpointer.get(PREFIX + name, _CHECKPOINT_ID))

    def _sealed(self, name: str, index: int, payload: bytes) -> bytes:
        body = self._signature(name, index, payload) + payload
        return bytes([VERSION]) + _checksum(name, index, body) + body

    def _open(self, name: str, index: int, row: object) -> bytes:
        where = f"row {index} of {PREFIX}{name}"
        if not isinstance(row, bytes) or not row:
            raise damaged(f"{where} is missing")
        if row[0] > VERSION:
            raise newer(row[0])
        checksum, signature, payload = row[1:9], row[9:41], row[41:]
        if checksum != _checksum(name, index, row[9:]):
            raise damaged(f"{where} does not match its checksum")
        if self._key and not hmac.compare_digest(signature, self._signature(name, index, payload)):
            raise StoreError(
                f"The interpreter's journal is not signed with this snapshot_signing_key ({where}). "
                "It was tampered with, or written under another key or none."
            )
        return payload

    def _signature(self, name: str, index: int, payload: bytes) -> bytes:
        if self._key is None:
            return _UNSIGNED
        return hmac.digest(self._key, f"{PREFIX}{name}/{index}/".encode() + payload, "sha256")


def rows_in(record: CheckpointTuple | None) -> dict[str, Any]:
    """By id. A row of which only the stub is left is None."""
    writes = record.pending_writes or () if record else ()
    return {id: None for id, _, _ in writes} | {id: row for id, channel, row in writes if channel == CHANNEL}


def copy_proof(text: str, thread: str) -> str:
    """The same JSON, with the thread's id escaped if it is a UUID.

    When `langgraph dev` copies a thread, it replaces that id wherever it finds it, also inside our rows.
    """
    return text.replace(thread, thread.replace("-", "\\u002d")) if _UUID.fullmatch(thread) else text


def damaged(why: str) -> Damaged:
    return Damaged(f"The interpreter's journal in the checkpointer is damaged: {why}.")


def newer(version: int, known: int = VERSION) -> StoreError:
    return StoreError(
        f"The interpreter's journal has version {version}, from a newer release of forkpoint; "
        f"this release reads up to version {known}. Upgrade forkpoint."
    )


def _checksum(name: str, index: int, body: bytes) -> bytes:
    return xxhash.xxh3_64_digest(body, xxhash.xxh3_64_intdigest(f"{name}/{index}".encode()))


def empty(id: str) -> Checkpoint:
    now = datetime.datetime.fromtimestamp(current_world().now() / 1000, datetime.UTC)
    return Checkpoint(
        v=4,
        id=id,
        ts=now.isoformat(),
        channel_values={},
        channel_versions={},
        versions_seen={},
        updated_channels=None,
    )
