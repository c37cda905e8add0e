"""Keeps an SQLite file in WAL mode safe when this process loses SQLite's locks on it.

SQLite takes POSIX locks, and a process loses all of its own on a file whenever it closes any descriptor of
that file (see `locks`). Other processes then believe that they are alone. The last to close deletes the
write-ahead log, and with it every commit that we make from then on.

A guard backs SQLite's locks with ones that cannot be lost that way. Those exclude our own SQLite too, so each
is on a byte that our own operation does not need, and that what would harm it does need:

| While we | We hold | Which keeps out |
|---|---|---|
| Are connected | The two shared locks that every connection has | Deleting the log, and resetting its index |
| Read | The first read mark, shared | Copying the log into the file under us |
| Write | The checkpoint and recovery locks | Every checkpoint, and other guarded writers |
| Checkpoint | The write lock | Every writer, and other guarded checkpoints |
| Empty the log | The recovery lock, and the first read mark | Guarded writers, and any copying |

So a commit never overlaps a checkpoint. That also rules out the "WAL-reset" bug of SQLite before 3.51.3, in
which a checkpoint that starts just as another connection restarts the log can lose later commits.

The bytes are part of SQLite's file format: https://sqlite.org/walformat.html
"""

import contextlib
import os
import struct
import sys
from collections.abc import Iterator

from forkpoint.store.sqlite import locks
from forkpoint.store.sqlite.locks import EXCLUSIVE, FREE, SHARED, Claim, set_lock

_CONNECTED_TO_FILE = (0x40000002, 510)
# These are in the `-shm` file, which is the log's index.
_WRITE, _CHECKPOINT, _RECOVER, _FIRST_READ_MARK, _CONNECTED_TO_INDEX = 120, 121, 122, 123, 128
_HEADER_BYTES = 48
_FRAMES = struct.Struct("16xI")

READING = Claim.of(SHARED, _FIRST_READ_MARK)
WRITING = Claim.of(EXCLUSIVE, _CHECKPOINT, 2)
CHECKPOINTING = Claim.of(EXCLUSIVE, _WRITE)
EMPTYING = Claim.of(EXCLUSIVE, _RECOVER)

_in_use: set[int] = set()
_idle: set[int] = set()
"""Unused descriptors. Closing one would drop the locks of this process's other connections."""


class Guard:
    def __init__(self, file: int, index: int) -> None:
        self._file, self._index, self._process = file, index, os.getpid()
        self.apply = locks.applier(index)
        """Takes or frees a claim. Raises OSError if someone else's lock is in the way."""

    @classmethod
    def of(cls, path: str) -> "Guard | None":
        """For a file that a connection has read. None if it is not in WAL mode, or the system needs none."""
        if not (locks.BY_DESCRIPTOR and os.path.exists(f"{path}-shm")):
            return None
        file = _borrow(path)
        try:
            guard = cls(file, _borrow(f"{path}-shm"))
        except OSError:
            _give_back(file)
            raise
        # Without a log, a shared lock on the file would keep out every commit.
        if os.pread(file, 1, 18) == b"\2":
            set_lock(file, SHARED, *_CONNECTED_TO_FILE)
            set_lock(guard._index, SHARED, _CONNECTED_TO_INDEX)
            return guard
        guard.close()
        return None

    def frames(self) -> int | None:
        """How many pages the log holds. None if a writer died while it updated the index's two headers."""
        headers = os.pread(self._index, 2 * _HEADER_BYTES, 0)
        whole = len(headers) == 2 * _HEADER_BYTES and headers[:_HEADER_BYTES] == headers[_HEADER_BYTES:]
        return _FRAMES.unpack_from(headers)[0] if whole else None

    def hand_back(self) -> None:
        """Gives a connection that stays open the POSIX locks that it may have lost."""
        if sys.platform != "win32" and self._process == os.getpid():
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.lockf(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB, *reversed(_CONNECTED_TO_FILE))
                fcntl.lockf(self._index, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _CONNECTED_TO_INDEX)

    def close(self) -> None:
        """Call this before the connection is closed, so that the last one can fold the log into the file."""
        if self._process == os.getpid():
            for file in (self._index, self._file):
                set_lock(file, FREE, 0, 0)
                _give_back(file)


@contextlib.contextmanager
def protected(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever this process does to the file inside the block, other processes still see our connection.

    It is for a connection that somebody else made, such as a LangGraph checkpointer's. That must have read
    the file already, and stay open until the block ends. Only the first row of the table above applies.
    """
    guard = Guard.of(os.path.realpath(path))
    try:
        yield
    finally:
        if guard:
            guard.hand_back()
            guard.close()
            close_idle()


def close_idle() -> None:
    """Closes the descriptors of files on which nobody has a lock to lose."""
    for file in list(_idle):
        if _take(file):
            if os.fstat(file).st_nlink and locks.is_locked(file, 0, 0):
                _give_back(file)
            else:
                _in_use.discard(file)
                os.close(file)


def _borrow(path: str) -> int:
    wanted = os.stat(path)
    for file in list(_idle):
        if _take(file):
            if os.path.samestat(os.fstat(file), wanted):
                return file
            _give_back(file)
    _in_use.add(file := os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY))
    return file


def _take(file: int) -> bool:
    """Without a mutex, since the garbage collector may get here on any thread, at any time."""
    try:
        _idle.remove(file)
    except KeyError:
        return False
    _in_use.add(file)
    return True


def _give_back(file: int) -> None:
    _in_use.discard(file)
    _idle.add(file)


def _disown() -> None:
    """A child's copies would keep our locks after our death."""
    for files in (_in_use, _idle):
        while files:
            with contextlib.suppress(OSError):
                os.close(files.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
