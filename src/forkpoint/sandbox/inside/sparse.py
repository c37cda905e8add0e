"""Copying a file without filling its holes, which could be far larger than the disk limit."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator


def extents(file: int, size: int) -> Iterator[tuple[int, int]]:
    """Where each stretch of data in the first `size` bytes starts and ends."""
    end = 0
    while end < size:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
            end = os.lseek(file, start, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Nothing but a hole is left.
                return
            raise
        yield start, min(end, size)


def copy_content(source: int, destination: int) -> None:
    size = os.fstat(source).st_size
    os.ftruncate(destination, size)
    for position, end in extents(source, size):
        os.lseek(destination, position, os.SEEK_SET)
        while position < end:
            sent = os.sendfile(destination, source, position, end - position)
            if not sent:
                return
            position += sent
