"""One writer per run, by a byte of a lock file that the operating system frees when its owner dies."""

import errno
import os
import sys
import threading

if sys.platform == "win32":
    import msvcrt

    def _set(file: int, byte: int, locked: bool) -> None:
        os.lseek(file, byte, os.SEEK_SET)
        msvcrt.locking(file, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

    def _held_elsewhere(file: int, byte: int) -> None:
        _set(file, byte, True)
        _set(file, byte, False)

else:
    import fcntl

    def _set(file: int, byte: int, locked: bool) -> None:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)

    def _held_elsewhere(file: int, byte: int) -> None:
        # Only tests the lock. Taking it, however briefly, could turn a real writer away.
        os.lseek(file, byte, os.SEEK_SET)
        os.lockf(file, os.F_TEST, 1)


_TAKEN = (errno.EACCES, errno.EAGAIN, errno.EDEADLK)


class RunLocks:
    """There must be one of these per file and process: closing any descriptor drops all POSIX locks.

    Such locks belong to a process, so a tool's child process never keeps one alive, and writers within
    this process are kept apart by `_held`.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._file: int | None = None
        self._held: set[int] = set()
        self._mutex = threading.RLock()  # collecting an abandoned script releases its lock

    def acquire(self, run: int) -> bool:
        with self._mutex:
            if run in self._held:
                return False
            try:
                _set(self._open(), run, True)
            except OSError as error:
                if self._file is not None and error.errno in _TAKEN:
                    return False
                raise
            self._held.add(run)
            return True

    def release(self, run: int) -> None:
        with self._mutex:
            self._held.discard(run)
            if self._file is not None:
                _set(self._file, run, False)

    def is_held(self, run: int) -> bool:
        with self._mutex:
            try:
                _held_elsewhere(self._open(), run)
            except OSError as error:
                return self._file is not None and error.errno in _TAKEN
            return run in self._held

    def close(self) -> None:
        with self._mutex:
            if self._file is not None:
                os.close(self._file)
                self._file = None

    def disown(self) -> None:
        """In a child process, which inherits none of the locks."""
        self._held, self._mutex = set(), threading.RLock()
        self.close()

    def _open(self) -> int:
        if self._file is None:
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        return self._file
