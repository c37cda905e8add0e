"""A machine's memory as compressed pages: all of them, or those that differ from an earlier state.

A blob is a magic number, a checksum, and zstd frames, each after its length. The first frame is a JSON
header. Each of the others is a count, that many page numbers, and those pages. All numbers are
little-endian.

With a *base*, each page is stored XORed with the base's page of that number. Counting references changes a
few bytes in hundreds of pages, and the XOR of such a page is nearly all zeros, which compress to nothing.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import xxhash
import zstandard

from forkpoint import values
from forkpoint.languages.protocol import SLICE_FUEL, Captured, DamagedSnapshot, Slices
from forkpoint.languages.wasm.image import Image
from forkpoint.languages.wasm.instance import Fault, Guest

PAGE_BYTES = 4096

_MAGIC = b"forkpoint-heap-1"
_PREFIX_BYTES = len(_MAGIC) + 8
_NUMBER = struct.Struct("<I")
_PAGES_PER_FRAME = 256
_PAGES_PER_SCAN = 2048
_HASH_BYTES = 8


def capture(guest: Guest, earlier: bytes, state: Any, base: Image | None) -> Slices[Captured]:
    """Stores `state` and the pages that differ from `earlier` hashes. With no hashes, that is all of them."""
    hashes = yield from scan(guest)
    changed = [
        at // _HASH_BYTES
        for at in range(0, len(hashes), _HASH_BYTES)
        if hashes[at : at + _HASH_BYTES] != earlier[at : at + _HASH_BYTES]
    ]
    compress = zstandard.ZstdCompressor(level=1).compress
    compress_harder = zstandard.ZstdCompressor(level=9).compress
    header = {"size": guest.size, "digest": xxhash.xxh3_64_hexdigest(hashes), "state": state}
    frames = [compress(values.dump_json(header).encode())]
    for start in range(0, len(changed), _PAGES_PER_FRAME):
        if start:
            yield SLICE_FUEL
        numbers = changed[start : start + _PAGES_PER_FRAME]
        index = struct.pack(f"<{len(numbers) + 1}I", len(numbers), *numbers)
        data = b"".join([_page(guest, number) for number in numbers])
        xored = _xor(data, base, numbers)
        # A higher level gains a lot on XORed pages that are nearly all zeros. On full ones it is only slow.
        is_sparse = xored is not data and xored.count(0) > 0.95 * len(xored)
        frames.append((compress_harder if is_sparse else compress)(index + xored))
    body = b"".join(part for frame in frames for part in (_NUMBER.pack(len(frame)), frame))
    return Captured(_MAGIC + xxhash.xxh3_64_digest(body) + body, hashes, len(changed))


def state_of(blob: bytes) -> Any:
    """The state that was captured with a heap, without restoring that. Raises DamagedSnapshot."""
    try:
        return json.loads(next(_frames(blob)))["state"]
    except _UNREADABLE as error:
        raise DamagedSnapshot from error


def restore(guest: Guest, chain: Sequence[bytes], base: Image | None) -> Slices[tuple[bytes, list[int]]]:
    """Writes each blob in turn over a new guest. Returns the hashes, and how many pages each blob held."""
    counts: list[int] = []
    try:
        for blob in chain:
            counts.append(0)
            frames = _frames(blob)
            header = json.loads(next(frames))
            guest.grow_to(header["size"])
            for frame in frames:
                [count] = _NUMBER.unpack_from(frame)
                numbers = struct.unpack_from(f"<{count}I", frame, 4)
                data = memoryview(_xor(frame[4 + 4 * count :], base, numbers))
                for index, number in enumerate(numbers):
                    _page(guest, number)[:] = data[index * PAGE_BYTES : (index + 1) * PAGE_BYTES]
                counts[-1] += count
                yield SLICE_FUEL * count // _PAGES_PER_FRAME
        hashes = yield from scan(guest)
        if xxhash.xxh3_64_hexdigest(hashes) != header["digest"]:
            raise ValueError("the pages are not the ones that were captured")
    except _UNREADABLE as error:
        damage = DamagedSnapshot()
        damage.index = len(counts) - 1
        raise damage from error
    return hashes, counts


_UNREADABLE = (
    ValueError,
    TypeError,
    LookupError,
    StopIteration,
    OverflowError,
    struct.error,
    zstandard.ZstdError,
    Fault,
)


def _frames(blob: bytes) -> Iterator[bytes]:
    body = memoryview(blob)[_PREFIX_BYTES:]
    if blob[:_PREFIX_BYTES] != _MAGIC + xxhash.xxh3_64_digest(body):
        raise ValueError("the checksum differs")
    decompress = zstandard.ZstdDecompressor().decompress
    while body:
        [length] = _NUMBER.unpack_from(body)
        yield decompress(body[4 : 4 + length])
        body = body[4 + length :]


def _xor(data: bytes, base: Image | None, numbers: Sequence[int]) -> bytes:
    if base is None or min(numbers) * PAGE_BYTES >= base.size:
        return data
    old = b"".join([base.read(number * PAGE_BYTES, PAGE_BYTES) for number in numbers])
    return (int.from_bytes(data) ^ int.from_bytes(old)).to_bytes(len(old))


def _page(guest: Guest, number: int) -> memoryview:
    return guest.memory(number * PAGE_BYTES, PAGE_BYTES)


def scan(guest: Guest) -> Slices[bytes]:
    """A hash of each page."""
    pages = guest.size // PAGE_BYTES
    parts = []
    for start in range(0, pages, _PAGES_PER_SCAN):
        if start:
            yield SLICE_FUEL
        parts.append(_hash_pages(guest, start, min(_PAGES_PER_SCAN, pages - start)))
    return b"".join(parts)


def _hash_pages(guest: Guest, first: int, count: int) -> bytes:
    view, digest = guest.memory(first * PAGE_BYTES, count * PAGE_BYTES), xxhash.xxh3_64_digest
    return b"".join([digest(view[at : at + PAGE_BYTES]) for at in range(0, len(view), PAGE_BYTES)])
