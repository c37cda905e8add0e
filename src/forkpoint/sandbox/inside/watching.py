"""Lets the keeper act just before a sandbox's program makes one of a few system calls.

An unprivileged overlay cannot rename a folder that is in a frozen layer. So the kernel holds each rename
while the keeper rebuilds such a folder in the writable layer, and then lets the call go ahead. Only a folder
that is renamed is ever copied. Nothing here is a guard: every call still runs with the program's own rights.

Writing through a shared mapping leaves a file's times as they were, so those mappings are reported too.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import stat
import struct
from collections.abc import Callable, Iterator

from . import handles, linux
from .isolation import ALLOW, ARCHITECTURES, IF_EQUAL, LOAD, RETURN
from .layers import OPEN_FOLDER, opened

_IF_ANY_BIT, _NOTIFY = 0x45, (RETURN, 0, 0, 0x7FC00000)
_NEW_LISTENER, _ONLY_KILLS_INTERRUPT = 8, 32
_RECEIVE, _SEND, _CARRY_ON = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("QIIiIQ6Q")
_CURRENT_FOLDER, _EXCHANGE = -100, 2
_WRITABLE, _SHARED, _ANONYMOUS = 2, 1, 0x20


def listen(*, mappings: bool) -> list[int]:
    """Watches this process and all that it starts. Returns the descriptor for `answer`.

    A process can have one watcher, so there is none if the host's container has taken that place.
    """
    program = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, ARCHITECTURES[os.uname().machine]), ALLOW, (LOAD, 0, 0, 0)]
    for name in ("rename", "renameat", "renameat2"):
        program += [(IF_EQUAL, 0, 1, linux.number(name)), _NOTIFY]
    if mappings:
        program += [(IF_EQUAL, 0, 6, linux.number("mmap")), (LOAD, 0, 0, 32), (_IF_ANY_BIT, 0, 4, _WRITABLE)]
        program += [(LOAD, 0, 0, 40), (_IF_ANY_BIT, 0, 2, _SHARED), (_IF_ANY_BIT, 1, 0, _ANONYMOUS), _NOTIFY]
    program.append(ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    for flags in (_NEW_LISTENER | _ONLY_KILLS_INTERRUPT, _NEW_LISTENER):  # The first needs Linux 5.19.
        with contextlib.suppress(OSError):
            return [linux.add_filter(flags, struct.pack("HP", len(program), ctypes.addressof(code)))]
    return []


def answer(listener: int, on_mapped: Callable[[int, int], None]) -> None:
    """Deals with one held call. `on_mapped` is given a process and the inode number of the file it maps."""
    notice = bytearray(_NOTICE.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, notice)
    except OSError:  # The caller was interrupted.
        return
    identity, pid, _, call, _, _, *arguments = _NOTICE.unpack(notice)
    reply = struct.pack("QqiI", identity, 0, 0, _CARRY_ON)
    try:
        if call == linux.number("mmap"):
            with _borrowed(pid, arguments[4]) as (process, file):
                on_mapped(process, os.fstat(file).st_ino)
        elif call not in (linux.number("renameat"), linux.number("renameat2")):
            _make_movable(pid, _CURRENT_FOLDER, arguments[0])
        else:
            _make_movable(pid, *arguments[:2])
            if call == linux.number("renameat2") and arguments[4] & _EXCHANGE:
                _make_movable(pid, *arguments[2:4])
    except Exception as error:  # The call itself will say what is wrong with it.
        if getattr(error, "errno", None) == errno.ENOSPC:
            reply = struct.pack("QqiI", identity, 0, -errno.ENOSPC, 0)
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SEND, reply)


@contextlib.contextmanager
def _borrowed(thread: int, number: int) -> Iterator[tuple[int, int]]:
    """A thread's process id, and a copy of one of its descriptors. /proc does not show a worker's."""
    with open(f"/proc/{thread}/status", "rb") as status:
        pid = next(int(line.split()[1]) for line in status if line.startswith(b"Tgid:"))
    with contextlib.ExitStack() as closing:
        closing.callback(os.close, process := handles.open_process(pid))
        closing.callback(os.close, copy := handles.copy_descriptor(process, ctypes.c_int(number).value))
        yield pid, copy


def _make_movable(pid: int, start: int, address: int) -> None:
    path = os.fsdecode(linux.read_path(pid, address)).rstrip("/")
    if not path.startswith("/"):
        if ctypes.c_int(start).value == _CURRENT_FOLDER:
            path = os.path.join(os.readlink(f"/proc/{pid}/cwd"), path)
        else:
            with _borrowed(pid, start) as (_, folder):
                path = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), path)
    above, name = os.path.split(path)
    if name in ("", ".", ".."):
        return
    with opened(f"/proc/{pid}/root", os.O_PATH) as root:
        parent = linux.open_folder_within(root, above)
    try:
        if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode) and _copy_up(parent, name):
            spare = f".forkpoint-{os.urandom(8).hex()}"
            _move(parent, name, parent, spare)
            os.rename(spare, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        os.close(parent)


def _copy_up(parent: int, name: str) -> bool:
    """Brings an entry into the writable layer, where space may run out. True if it is a frozen folder."""
    status = os.lstat(name, dir_fd=parent)
    if status.st_dev != os.fstat(parent).st_dev and stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EBUSY, "A part of the system is mounted there")
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=parent, follow_symlinks=False)
    # An overlay reports one link for a folder that is in several layers.
    if not stat.S_ISDIR(status.st_mode) or os.lstat(name, dir_fd=parent).st_nlink != 1:
        return False
    with opened(name, OPEN_FOLDER, parent) as folder:
        for each in os.listdir(folder):
            _copy_up(folder, each)
    return True


def _move(parent: int, name: str, new_parent: int, new_name: str) -> None:
    """Moves a frozen folder entry by entry, so files that are open stay so. A failure moves them back."""
    try:
        os.rename(name, new_name, src_dir_fd=parent, dst_dir_fd=new_parent)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    os.mkdir(new_name, dir_fd=new_parent)
    with opened(name, OPEN_FOLDER, parent) as old, opened(new_name, OPEN_FOLDER, new_parent) as new:
        status = os.fstat(old)
        try:
            for each in os.listdir(old):
                _move(old, each, new, each)
            os.rmdir(name, dir_fd=parent)
        except BaseException:
            for each in os.listdir(new):
                os.rename(each, each, src_dir_fd=new, dst_dir_fd=old)
            os.rmdir(new_name, dir_fd=new_parent)
            raise
        os.chmod(new, stat.S_IMODE(status.st_mode))
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
