"""Finding what has changed among a sandbox's files since they were last saved.

What is not in the writable layer cannot have changed, so only that layer's folders are looked through.
Programs may be running meanwhile, so everything is reached by descriptor, never through a link.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from . import bundles
from .bundles import PIECE_BYTES, Entry
from .layers import OPEN_FOLDER, opened
from .layout import DEEPEST_FOLDER, LONGEST_PATH
from .sparse import extents

# The clock that stamps files. A write in the tick of a scan could leave the same stamp as the one before.
_COARSE_CLOCK = 5
_OVERTAKEN = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

Known = dict[str, Any]
"""By name: a folder's own `Known`, or a file's stamp. None is a stamp that matches nothing."""


class Changes:
    """`system` has the paths that a sandbox gets from its host, which are never saved."""

    def __init__(self, writable: str, system: set[str], most_bytes: int) -> None:
        self._writable, self._system, self._most_bytes = writable, system, most_bytes
        self._saved: Known | None = None
        self._offered: Known | None = None
        self._mapped: dict[int, set[int]] = {}
        self._unmapped: list[int] = []

    def on_mapped(self, pid: int, inode: int) -> None:
        """The file counts as changed until it has been saved after that process has ended."""
        self._mapped.setdefault(inode, set()).add(pid)
        if inode in self._unmapped:
            self._unmapped.remove(inode)

    def start_from_here(self) -> None:
        """For a sandbox that was just made from saved files."""
        known: dict[str, Known] = {f"{self._writable}/root": {}}
        for path, folders, files in os.walk(f"{self._writable}/root"):
            known[path].update(dict.fromkeys(files))
            for name in folders:
                is_link = os.path.islink(f"{path}/{name}")
                known[path][name] = None if is_link else known.setdefault(f"{path}/{name}", {})
        self._saved = known[f"{self._writable}/root"]

    def write(self, bundle: BinaryIO) -> None:
        """Until `mark_saved`, each bundle has all that the one before it had."""
        self._bundle, self._began = bundle, time.clock_gettime_ns(_COARSE_CLOCK)
        self._unmapped = [
            inode
            for inode, pids in self._mapped.items()
            if not any(os.path.exists(f"/proc/{n}") for n in pids)
        ]
        with opened(f"{self._writable}/root", OPEN_FOLDER) as root:
            self._offered = self._folder(root, "", self._saved)

    def mark_saved(self) -> None:
        self._saved = self._offered
        while self._unmapped:
            del self._mapped[self._unmapped.pop()]

    def _folder(self, folder: int, path: str, known: Known | None) -> Known:
        written: set[str] = set()
        if known is not None:
            with contextlib.suppress(OSError):  # Only names are read, so a link on the way does no harm.
                written = set(os.listdir(f"{self._writable}/upper{path}"))
        known = known or {}
        found: Known = {}
        if path:
            found["/"] = mode = stat.S_IMODE(os.fstat(folder).st_mode)  # No file can have this name.
            if known.get("/") != mode:
                bundles.write(self._bundle, Entry(path, "folder", mode))
        for name in os.listdir(folder):
            if name in known and name not in written:
                found[name] = known[name]
            elif f"{path}/{name}" not in self._system:
                try:
                    found[name] = self._entry(folder, name, f"{path}/{name}", known.get(name))
                except OSError as error:
                    if error.errno not in _OVERTAKEN:
                        raise
        for name in known.keys() - found.keys():
            bundles.write(self._bundle, Entry(f"{path}/{name}", "gone"))
        return found

    def _entry(self, folder: int, name: str, path: str, known: Any) -> Any:
        if len(os.fsencode(path)) > LONGEST_PATH or path.count("/") > DEEPEST_FOLDER:
            raise ValueError(f"{path[:80]!r}... is too long a path, or too many folders deep")
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            with opened(name, OPEN_FOLDER, folder) as inner:
                return self._folder(inner, path, known if isinstance(known, dict) else None)
        if known == _stamp(status) and status.st_ino not in self._mapped:
            return known
        with opened(name, os.O_PATH | os.O_NOFOLLOW, folder) as held:
            status = os.fstat(held)
            entry = Entry(path, "gone", stat.S_IMODE(status.st_mode), status.st_mtime_ns)
            if stat.S_ISREG(status.st_mode):
                with opened(f"/proc/self/fd/{held}", os.O_RDONLY | os.O_NONBLOCK) as file:
                    entry = entry._replace(kind="file", size=status.st_size)
                    bundles.write(self._bundle, entry, self._pieces(file, status.st_size))
            elif stat.S_ISLNK(status.st_mode):
                bundles.write(self._bundle, entry._replace(kind="link", target=os.readlink("", dir_fd=held)))
            else:  # A socket is nothing without its process.
                bundles.write(
                    self._bundle, entry._replace(kind="pipe") if stat.S_ISFIFO(status.st_mode) else entry
                )
        return _stamp(status) if status.st_ctime_ns < self._began else None

    def _pieces(self, file: int, size: int) -> Iterator[tuple[int, bytes]]:
        for start, end in extents(file, size):
            while start < end:
                if self._bundle.tell() > self._most_bytes:
                    raise ValueError("they take more than twice the disk limit")
                length = min(end - start, PIECE_BYTES - start % PIECE_BYTES)
                yield start, os.pread(file, length, start)
                start += length


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size
