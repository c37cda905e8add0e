"""Copying a file without filling its holes, which could be far larger than the disk limit."""

from __future__ import annotations

import errno
import os


def copy_content(source: int, destination: int) -> None:
    size = os.fstat(source).st_size
    os.ftruncate(destination, size)
    position = 0
    while position < size:
        try:
            position = os.lseek(source, position, os.SEEK_DATA)
            end = os.lseek(source, position, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Nothing but a hole is left.
                return
            raise
        os.lseek(destination, position, os.SEEK_SET)
        sent = os.sendfile(destination, source, position, end - position)
        if not sent:
            return
        position += sent
