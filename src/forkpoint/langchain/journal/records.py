"""How an interpreter is kept in a LangGraph checkpointer.

Everything is in the agent's own thread, so deleting the thread deletes it, and copying all of the thread's
namespaces to another thread id copies it (see `forks`). Nothing here is ever changed once it is written.
docs/format.md lists the namespaces and the fields of a row.

A *segment* is the part of the journal that one script wrote. Its name is `TASK.GENERATION`. TASK is
LangGraph's id for the tool call, which derives from the checkpoint's id: running again from the same
checkpoint finds the script, and time travel, which makes a new checkpoint, starts another (or takes the
script over, if its step was left unfinished). The first row names the place that it goes on from, so segments
form a tree as checkpoints do, and holds an `Open` or a `Fork` entry, so every script has its own keys and
random stream. GENERATION goes up when a script that has begun is continued as a branch.

A *record* is an empty checkpoint alone in its namespace, and its *rows* are pending writes. That is the one
thing which every checkpointer lets only the first writer store. The loser is not told, so a writer reads
its row back; small records keep that cheap.
"""

import datetime
import hmac
from typing import Any

import xxhash
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple

from forkpoint.driver.world import current_world
from forkpoint.errors import StoreError
from forkpoint.langchain.internals.checkpointer import Checkpointer as Checkpointer

PREFIX = "forkpoint:"
PACK = f"{PREFIX}pack"
VERSION = 1

# Sorts below every real checkpoint, for those who list a thread without naming a namespace.
_CHECKPOINT_ID = "00000000-0000-6000-8000-000000000001"
# Some checkpointers require task ids to be UUIDs.
_ROW_ID = "00000000-0000-4000-8000-{:012d}"
_CHANNEL = "forkpoint"
_UNSIGNED = bytes(32)


class Records:
    def __init__(self, checkpointer: Checkpointer, key: bytes | None = None) -> None:
        self.checkpointer, self._key = checkpointer, key
        self._pack: dict[str, dict[str, Any]] | None = None

    async def read(self, name: str, *, or_packed: bool = False) -> list[bytes]:
        """A record's payloads, in order. Raises StoreError unless they are as they were written."""
        rows = await self._rows(name)
        if or_packed and not rows:
            if self._pack is None:
                self._pack = unpack(await self.checkpointer.get(PACK, _CHECKPOINT_ID))
            rows = self._pack.get(PREFIX + name, {})
        return [self._open(name, index, rows.get(_ROW_ID.format(index))) for index in range(len(rows))]

    async def write(self, name: str, index: int, payload: bytes) -> bool:
        """Adds a row. False if another writer had taken its place."""
        checkpointer, row_id = self.checkpointer, _ROW_ID.format(index)
        if index == 0:
            await checkpointer.put(PREFIX + name, _empty(), {"source": "update", "step": -1, "parents": {}})
        body = self._signature(name, index, payload) + payload
        row = bytes([VERSION]) + _checksum(name, index, body) + body
        await checkpointer.write(PREFIX + name, _CHECKPOINT_ID, row_id, _CHANNEL, row)
        return bool((await self._rows(name)).get(row_id) == row)

    async def _rows(self, name: str) -> dict[str, Any]:
        record = await self.checkpointer.get(PREFIX + name, _CHECKPOINT_ID)
        return {id: row for id, _, row in record.pending_writes or ()} if record else {}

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


def unpack(pack: CheckpointTuple | None) -> dict[str, dict[str, Any]]:
    """By namespace, each record's rows. They are checked as they are read, like any others."""
    records = {}
    for write in pack.pending_writes or () if pack else ():
        match write[2]:
            case [str(namespace), dict(rows)]:
                records[namespace] = rows
    return records


def damaged(why: str) -> StoreError:
    return StoreError(f"The interpreter's journal in the checkpointer is damaged: {why}.")


def newer(version: int) -> StoreError:
    return StoreError(
        f"The interpreter's journal has version {version}, from a newer release of forkpoint; "
        f"this release reads up to version {VERSION}. Upgrade forkpoint."
    )


def _checksum(name: str, index: int, body: bytes) -> bytes:
    return xxhash.xxh3_64_digest(body, xxhash.xxh3_64_intdigest(f"{name}/{index}".encode()))


def _empty() -> Checkpoint:
    now = datetime.datetime.fromtimestamp(current_world().now() / 1000, datetime.UTC)
    return Checkpoint(
        v=4,
        id=_CHECKPOINT_ID,
        ts=now.isoformat(),
        channel_values={},
        channel_versions={},
        versions_seen={},
        updated_channels=None,
    )
