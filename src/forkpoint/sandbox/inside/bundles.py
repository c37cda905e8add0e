"""Files on their way between the host and the keeper: entries in one stream, each folder before its contents.

An entry is a line of JSON. A file's is followed by its pieces, which leave out its holes.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Literal, NamedTuple

PIECE_BYTES = 256 * 1024
_PIECE = struct.Struct("QI")


class Entry(NamedTuple):
    path: str
    """From the root, with a slash before each name."""
    kind: Literal["folder", "file", "link", "pipe", "gone"]
    """What has been removed is "gone"."""
    mode: int = 0
    modified: int = 0
    size: int = 0
    target: str = ""


def write(bundle: BinaryIO, entry: Entry, pieces: Iterable[tuple[int, bytes]] = ()) -> None:
    """Each piece is an offset and the bytes there."""
    bundle.write(json.dumps(entry).encode() + b"\n")
    for offset, content in pieces:
        if content:
            bundle.write(_PIECE.pack(offset, len(content)))
            bundle.write(content)
    bundle.write(_PIECE.pack(0, 0))


def read(bundle: BinaryIO) -> Iterator[tuple[Entry, Iterator[tuple[int, bytes]]]]:
    while line := bundle.readline():
        pieces = _pieces(bundle)
        yield Entry(*json.loads(line)), pieces
        for _ in pieces:
            pass


def _pieces(bundle: BinaryIO) -> Iterator[tuple[int, bytes]]:
    while True:
        offset, length = _PIECE.unpack(bundle.read(_PIECE.size))
        if not length:
            return
        yield offset, bundle.read(length)
