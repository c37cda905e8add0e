"""Locks on bytes of a file, which the operating system frees when their owner dies.

A POSIX lock belongs to a process, and closing *any* descriptor of its file drops it. A tool that reads every
file in a folder does that. So where the system has them (Linux and macOS), these are open-file-description
locks, which belong to one descriptor. The two kinds exclude each other, so a release that takes POSIX locks
is still kept out. On Windows, every lock belongs to one handle.
"""

import contextlib
import errno
import os
import struct
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

TAKEN = (errno.EACCES, errno.EAGAIN, errno.EDEADLK)

if sys.platform == "win32":
    import msvcrt

    BY_DESCRIPTOR = False
    SHARED, EXCLUSIVE, FREE = msvcrt.LK_NBLCK, msvcrt.LK_NBLCK, msvcrt.LK_UNLCK

    def _set(file: int, kind: int, start: int, length: int) -> None:
        os.lseek(file, start, os.SEEK_SET)
        msvcrt.locking(file, kind, length)

    def _request(kind: int, start: int, length: int) -> bytes:
        return b""

    def applier(file: int) -> Callable[[bytes], object]:
        raise NotImplementedError("Windows needs no guard")

    def is_locked(file: int, start: int, length: int) -> bool:
        if free := set_lock(file, EXCLUSIVE, start, length):
            set_lock(file, FREE, start, length)
        return not free

else:
    import fcntl
    import functools

    SHARED, EXCLUSIVE, FREE = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK
    _LINUX = sys.platform == "linux"
    # macOS has had them since 10.13, but Python names them only if it was built on a later one.
    _OFD_GET, _OFD_SET = (36, 37) if _LINUX else (92, 90)
    _FLOCK = struct.Struct("hhqqi4x" if _LINUX else "qqihh8x")

    def _request(kind: int, start: int, length: int) -> bytes:
        return _FLOCK.pack(kind, 0, start, length, 0) if _LINUX else _FLOCK.pack(start, length, 0, kind, 0)

    def _has_descriptor_locks() -> bool:
        with contextlib.suppress(OSError), open(os.__file__, "rb") as file:
            return (_LINUX or sys.platform == "darwin") and bool(
                fcntl.fcntl(file, _OFD_GET, _request(SHARED, 0, 1))
            )
        return False

    BY_DESCRIPTOR = _has_descriptor_locks()
    """Whether these locks are separate from the POSIX locks that SQLite takes in this process."""
    _GET, _SET = (_OFD_GET, _OFD_SET) if BY_DESCRIPTOR else (fcntl.F_GETLK, fcntl.F_SETLK)

    def _set(file: int, kind: int, start: int, length: int) -> None:
        fcntl.fcntl(file, _SET, _request(kind, start, length))

    def applier(file: int) -> Callable[[bytes], object]:
        """A function that takes either half of a `Claim`."""
        return functools.partial(fcntl.fcntl, file, _SET)

    def is_locked(file: int, start: int, length: int) -> bool:
        """By anyone else. This only tests: taking the lock, however briefly, could turn a real owner away."""
        reply = _FLOCK.unpack(fcntl.fcntl(file, _GET, _request(EXCLUSIVE, start, length)))
        return bool(reply[0 if _LINUX else 3] != FREE)


class Claim(NamedTuple):
    """A lock that is taken at every commit, so its system calls' arguments are made once."""

    take: bytes
    free: bytes

    @classmethod
    def of(cls, kind: int, start: int, length: int = 1) -> "Claim":
        return cls(_request(kind, start, length), _request(FREE, start, length))


def set_lock(file: int, kind: int, start: int, length: int = 1) -> bool:
    """False if someone else's lock is in the way. Never waits."""
    try:
        _set(file, kind, start, length)
    except OSError as error:
        if error.errno in TAKEN:
            return False
        raise
    return True


class SlotLocks:
    """One owner for each byte of a lock file. Owners within this process are kept apart by `_held`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file: int | None = None
        self._held: set[int] = set()
        self._mutex = threading.RLock()  # collecting an abandoned script releases its lock

    def acquire(self, slot: int) -> bool:
        with self._mutex:
            if self._file is None:
                self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            if slot in self._held or not set_lock(self._file, EXCLUSIVE, slot):
                return False
            self._held.add(slot)
            return True

    def release(self, slot: int) -> None:
        with self._mutex:
            if slot in self._held and self._file is not None:
                set_lock(self._file, FREE, slot)
            self._held.discard(slot)

    def is_held(self, slot: int) -> bool:
        with self._mutex:
            if self._file is not None:
                return slot in self._held or is_locked(self._file, slot, 1)
            # Looking creates nothing, and needs no leave to write.
            with contextlib.suppress(OSError), open(self._path, "rb") as file:
                return is_locked(file.fileno(), slot, 1)
            return False

    def close(self) -> None:
        with self._mutex:
            for slot in list(self._held):  # a child that has not yet run its program shares the descriptor
                self.release(slot)
            if self._file is not None:
                os.close(self._file)
                self._file = None

    def disown(self) -> None:
        """In a child process, whose copy of the descriptor would keep the locks after their owner's death."""
        self._held, self._mutex = set(), threading.RLock()
        self.close()
