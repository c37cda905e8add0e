"""The system calls that the standard library lacks."""

from __future__ import annotations

import ctypes
import os
import signal
import struct

NEW_MOUNT, NEW_UTS, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USER, NEW_PID, NEW_NET = 0x10000000, 0x20000000, 0x40000000

NO_SETUID, NO_DEVICES, NO_EXECUTE = 2, 4, 8
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000

SET_PARENT_DEATH_SIGNAL, SET_DUMPABLE, SET_SECCOMP, SET_NO_NEW_PRIVILEGES = 1, 4, 22, 38

# Calls added since Linux 5.1 have one number everywhere; older ones have one for each processor.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_OLDER_CALLS = {
    "clone": (56, 220),
    "pivot_root": (155, 41),
    "kill": (62, 129),
    "setrlimit": (160, 164),
    "prlimit": (302, 261),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
}
MACHINES = ("x86_64", "aarch64")

_CURRENT_FOLDER, _EMPTY_PATH, _WHOLE_TREE = -100, 0x1000, 0x8000

# PyDLL keeps the interpreter's lock during a call, which `clone` needs.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_libc.mmap.restype = ctypes.c_long


def number(name: str) -> int:
    return _OLDER_CALLS[name][MACHINES.index(os.uname().machine)]


def _call(what: str, function: str, *arguments: object) -> int:
    widened = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{what}: {os.strerror(code)}")
    return result


def unshare(namespaces: int) -> None:
    _call("unshare", "unshare", namespaces)


def join(namespace: int) -> None:
    _call("setns", "setns", namespace, 0)


def fork_into(namespaces: int) -> int:
    """Like `os.fork`, into new namespaces. No fork handler runs, so the caller must have one thread."""
    return _call("clone", "syscall", number("clone"), namespaces | signal.SIGCHLD, 0, 0, 0, 0)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = [os.fsencode(each) for each in (source, target, kind)]
    _call(f"mount {kind or source}", "mount", *names, flags, options.encode())


def unmount(target: str) -> None:
    _call("umount", "umount2", os.fsencode(target), 2)


def clone_tree(path: str) -> int:
    """A descriptor for a copy of the mounts at `path`, which `attach` can put in any namespace."""
    flags = 1 | os.O_CLOEXEC | _WHOLE_TREE
    return _call(f"open_tree {path}", "syscall", _OPEN_TREE, _CURRENT_FOLDER, os.fsencode(path), flags)


def attach(tree: int, target: str) -> None:
    _call("move_mount", "syscall", _MOVE_MOUNT, tree, b"", _CURRENT_FOLDER, os.fsencode(target), 4)


def make_read_only(tree: int) -> None:
    attributes = struct.pack("4Q", 1 | NO_SETUID, 0, 0, 0)
    flags = _EMPTY_PATH | _WHOLE_TREE
    _call("mount_setattr", "syscall", _MOUNT_SETATTR, tree, b"", flags, attributes, len(attributes))


def pivot_here() -> None:
    """Makes the working directory the root, and lets go of the old root."""
    _call("pivot_root", "syscall", number("pivot_root"), b".", b".")
    unmount(".")
    os.chdir("/")


def control(option: int, value: int, detail: object = 0) -> None:
    _call("prctl", "prctl", option, value, detail, 0, 0)


def drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    _call("capset", "capset", header, bytes(24))


def map_over(address: int, length: int, protection: int, descriptor: int, offset: int) -> None:
    shared_and_fixed = 0x11
    _call("mmap", "mmap", address, length, protection, shared_and_fixed, descriptor, offset)


def event_counter(value: int, flags: int) -> int:
    return _call("eventfd", "eventfd", value, flags)


def sleep_for_ever() -> None:
    """Runs no more Python, so that the pages shared with other processes stay shared."""
    while True:
        _libc.pause()
