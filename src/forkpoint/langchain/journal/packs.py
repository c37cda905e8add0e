"""A *pack* holds the rows of many records, compressed. A fork gives one to each branch.

Each of its writes is a zstd frame. Inside is a line of JSON, which gives each record's namespace and the ids
and lengths of its rows, and then the bytes of those rows. Release 0.1.0 wrote each record as a plain list.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import zstandard
from langgraph.checkpoint.base import CheckpointTuple

Rows = dict[str, Any]
"""By id: bytes, the name of the record that has a long row's pieces, or None for a row that is lost."""

_LONGEST_FRAME = 2**22


def size(rows: Rows) -> int:
    """At most how many bytes a record adds to a write."""
    return 100 + sum(50 + len(row or b"") for row in rows.values())


def frames(records: Mapping[str, Rows], most_bytes: int) -> Iterator[bytes]:
    """Each holds records whose `size` adds up to `most_bytes` or less."""
    group: dict[str, Rows] = {}
    room = most_bytes
    for namespace, rows in records.items():
        if group and size(rows) > room:
            yield _frame(group)
            group, room = {}, most_bytes
        group[namespace], room = rows, room - size(rows)
    yield _frame(group)


def unpack(pack: CheckpointTuple | None) -> dict[str, Rows]:
    """By namespace. Rows are checked as they are read, like any others, and a damaged frame's are missing."""
    plain: dict[str, Rows] = {}
    compressed: dict[str, Rows] = {}
    for write in pack.pending_writes or () if pack else ():
        match write[2]:
            case [str(namespace), dict(rows)]:
                plain[namespace] = rows
            case bytes(frame):
                with contextlib.suppress(zstandard.ZstdError, ValueError, TypeError, AttributeError):
                    compressed |= _records_in(frame)
    return plain | compressed


def _frame(records: Mapping[str, Rows]) -> bytes:
    index = {
        namespace: {id: len(row) if isinstance(row, bytes) else row for id, row in rows.items()}
        for namespace, rows in records.items()
    }
    contents = [row for rows in records.values() for row in rows.values() if isinstance(row, bytes)]
    compressor = zstandard.ZstdCompressor(level=9, write_checksum=True)
    return compressor.compress(b"".join([json.dumps(index).encode(), b"\n", *contents]))


def _records_in(frame: bytes) -> dict[str, Rows]:
    if not 0 <= zstandard.frame_content_size(frame) <= _LONGEST_FRAME:
        raise ValueError("no fork writes such a frame")
    index, _, contents = zstandard.decompress(frame).partition(b"\n")
    records: dict[str, Rows] = json.loads(index)
    start = 0
    for rows in records.values():
        for id, length in rows.items():
            if isinstance(length, int):
                rows[id], start = contents[start : start + length], start + length
    return records
