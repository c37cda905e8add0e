"""Descriptors for processes and for files in memory.

`os` and `signal` have these calls, but not in a Python that was built for older systems, as conda's is.
"""

from __future__ import annotations

import ctypes
import functools
import os
import signal

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _PIDFD_GETFD = 424, 434, 438
_CLOSE_ON_EXEC = 1


def open_process(pid: int) -> int:
    return _system_call(_PIDFD_OPEN, pid, 0)


def kill_process(descriptor: int) -> None:
    _system_call(_PIDFD_SEND_SIGNAL, descriptor, signal.SIGKILL, 0, 0)


def copy_descriptor(process: int, number: int) -> int:
    return _system_call(_PIDFD_GETFD, process, number, 0)


def memory_file(name: str) -> int:
    return _checked(_libc().memfd_create(name.encode(), _CLOSE_ON_EXEC))


def _system_call(*numbers: int) -> int:
    return _checked(_libc().syscall(*map(ctypes.c_long, numbers)))


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@functools.cache
def _libc() -> ctypes.CDLL:
    """Loaded late, because the host imports this on any system."""
    return ctypes.PyDLL(None, use_errno=True)
