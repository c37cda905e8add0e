"""The system calls that the standard library lacks."""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import struct
from collections.abc import Callable

NEW_MOUNT, NEW_UTS, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USER, NEW_PID, NEW_NET = 0x10000000, 0x20000000, 0x40000000

NO_SETUID, NO_DEVICES, NO_EXECUTE = 2, 4, 8
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000

SET_PARENT_DEATH_SIGNAL, SET_DUMPABLE, SET_SECCOMP, SET_NO_NEW_PRIVILEGES = 1, 4, 22, 38

# Calls added since Linux 5.1 have one number everywhere; older ones have one for each processor.
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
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
    "seccomp": (317, 277),
    "mmap": (9, 222),
    "rename": (82, 38),  # ARM64 has only renameat.
    "renameat": (264, 38),
    "renameat2": (316, 276),
}
MACHINES = ("x86_64", "aarch64")

_CURRENT_FOLDER, _EMPTY_PATH, _WHOLE_TREE = -100, 0x1000, 0x8000

# PyDLL keeps the interpreter's lock during a call, which `clone` needs.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_libc.mmap.restype = ctypes.c_long


def number(name: str) -> int:
    return _OLDER_CALLS[name][MACHINES.index(os.uname().machine)]


def prepare(function: str, *arguments: object) -> Callable[[], int]:
    """A call that runs no Python, and returns -1 if it fails."""
    widened = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return functools.partial(getattr(_libc, function), *widened)


def last_error(what: str) -> OSError:
    code = ctypes.get_errno()
    return OSError(code, f"{what}: {os.strerror(code)}")


def _checked(what: str, result: int) -> int:
    if result == -1:
        raise last_error(what)
    return result


def _call(what: str, function: str, *arguments: object) -> int:
    return _checked(what, prepare(function, *arguments)())


def unshare(namespaces: int) -> None:
    _call("unshare", "unshare", namespaces)


def join(namespace: int) -> None:
    _call("setns", "setns", namespace, 0)


def prepare_fork_into(namespaces: int) -> Callable[[], int]:
    return prepare("syscall", number("clone"), namespaces | signal.SIGCHLD, 0, 0, 0, 0)


def fork_into(namespaces: int) -> int:
    """Like `os.fork`, into new namespaces. No fork handler runs, so the caller must have one thread."""
    return _checked("clone", prepare_fork_into(namespaces)())


def run_fork_handlers() -> None:
    """All that `os.fork` would have done for the child of a process with one thread."""
    _libc.PyOS_BeforeFork()
    _libc.PyOS_AfterFork_Child()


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


def open_folder_within(root: int, path: str) -> int:
    """Follows `path` and its links as if `root` were the root, and never onto another mount."""
    in_root, same_mount = 0x10, 0x01
    how = struct.pack("3Q", os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC, 0, in_root | same_mount)
    return _call("openat2", "syscall", _OPENAT2, root, os.fsencode(path), how, len(how))


def read_path(pid: int, address: int) -> bytes:
    """From a process's memory. In two parts, since the page after the one it starts in may not exist."""
    path, first = ctypes.create_string_buffer(4097), 4096 - address % 4096
    here = struct.pack("2Q", ctypes.addressof(path), 4096)
    there = struct.pack("4Q", address, first, address + first, 4096 - first)
    _call("process_vm_readv", "process_vm_readv", pid, here, 1, there, 2, 0)
    return path.value


def add_filter(flags: int, program: bytes) -> int:
    return _call("seccomp", "syscall", number("seccomp"), 1, flags, program)


def pivot_here() -> None:
    """Makes the working directory the root, and lets go of the old root."""
    _call("pivot_root", "syscall", number("pivot_root"), b".", b".")
    unmount(".")
    os.chdir("/")


def control(option: int, value: int, detail: object = 0) -> None:
    _call("prctl", "prctl", option, value, detail, 0, 0)


def prepare_to_drop_capabilities() -> Callable[[], int]:
    return prepare("capset", ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24))


def drop_capabilities() -> None:
    _checked("capset", prepare_to_drop_capabilities()())


def enter_domain() -> None:
    """This thread, and all that it starts from now on, can signal and inspect only each other."""
    only_signals = struct.pack("3Q", 0, 0, 2)  # A rule about files would forbid a branch's mounts.
    rules = _call("landlock", "syscall", _LANDLOCK_CREATE_RULESET, only_signals, len(only_signals), 0)
    try:
        _call("landlock", "syscall", _LANDLOCK_RESTRICT_SELF, rules, 0)
    finally:
        os.close(rules)


def map_over(address: int, length: int, protection: int, descriptor: int, offset: int) -> None:
    shared_and_fixed = 0x11
    _call("mmap", "mmap", address, length, protection, shared_and_fixed, descriptor, offset)


def event_counter(value: int, flags: int) -> int:
    return _call("eventfd", "eventfd", value, flags)
