"""The steps that shut a process into a sandbox."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import resource
import signal
import struct
from collections.abc import Sequence

from . import linux
from .layout import USER, WORKSPACE


def write_setting(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def map_user(user: int = USER, group: int = USER) -> None:
    """Gives this process, just arrived in a user namespace, its identity there."""
    # The maps belong to root while a process is not dumpable.
    linux.control(linux.SET_DUMPABLE, 1)
    write_setting("/proc/self/setgroups", "deny")
    write_setting("/proc/self/uid_map", f"{USER} {user} 1")
    write_setting("/proc/self/gid_map", f"{USER} {group} 1")
    linux.control(linux.SET_DUMPABLE, 0)


def enter_root(tree: int, shared: Sequence[str], source: str = "") -> None:
    """Makes `tree` the root, with the read-only paths `shared` taken from under `source`."""
    # Absolute paths go on naming the old root, although the new one covers it.
    linux.attach(tree, "/")
    os.fchdir(tree)
    for path in shared:
        linux.mount(source + path, "." + path, flags=linux.BIND | linux.RECURSIVE)
    inert = linux.NO_SETUID | linux.NO_EXECUTE
    linux.mount("devpts", "dev/pts", "devpts", inert, "newinstance,ptmxmode=0666,max=64")
    # Workers are not dumpable, so this option hides those of branches from their ancestors.
    linux.mount("proc", "proc", "proc", inert | linux.NO_DEVICES, "hidepid=ptraceable")
    linux.pivot_here()


def close_all_but(*kept: int) -> None:
    start = 0
    for descriptor in sorted(kept):
        if start < descriptor:
            os.closerange(start, descriptor)
        start = descriptor + 1
    os.closerange(start, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def hold_namespace() -> None:
    """What remains for a pid 1 to do: exist. With SIGCHLD ignored the kernel reaps its orphans."""
    close_all_but()
    while True:
        signal.pause()


def prepare_to_execute(memory_bytes: int) -> None:
    # RLIMIT_AS would count address space that is only reserved, and node reserves gigabytes.
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # When the host runs out of memory, the kernel should pick a sandboxed program first.
    linux.control(linux.SET_DUMPABLE, 1)
    write_setting("/proc/self/oom_score_adj", "1000")
    # If a command has spoiled the working directory, the next one must still be able to repair it.
    with contextlib.suppress(OSError):
        os.makedirs(WORKSPACE, exist_ok=True)
        os.chdir(WORKSPACE)


LOAD, IF_EQUAL, _IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
ALLOW = (RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (RETURN, 0, 0, 0x50000 | errno.EPERM)
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# The keyring is shared with the host's user; the rest is kernel surface that scripts can do without.
_REFUSED = ("add_key", "request_key", "keyctl", "bpf", "perf_event_open", "userfaultfd", "io_uring_setup")


def filter_system_calls(*, nesting: bool) -> None:
    """`nesting` is for workers, whose namespaces hold their branches' workers as well."""
    architecture = ARCHITECTURES[os.uname().machine]
    program = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, architecture), _REFUSE]
    program += [(LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, 0x40000000), _REFUSE]
    for name in _REFUSED:
        program += [(IF_EQUAL, 0, 1, linux.number(name)), _REFUSE]
    if nesting:
        # kill(-1) would reach any branch that is not walled off.
        program += _refuse_when("kill", offset=16, value=0xFFFFFFFF)
        # The hard limit on processes has to leave room for branches, so the soft one must stay put.
        program += _refuse_when("setrlimit", offset=16, value=resource.RLIMIT_NPROC)
        program += [(IF_EQUAL, 0, 7, linux.number("prlimit"))]
        program += [(LOAD, 0, 0, 24), (IF_EQUAL, 0, 5, resource.RLIMIT_NPROC)]
        program += [(LOAD, 0, 0, 32), (IF_EQUAL, 0, 2, 0), (LOAD, 0, 0, 36), (IF_EQUAL, 1, 0, 0), _REFUSE]
    program.append(ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    linux.control(linux.SET_NO_NEW_PRIVILEGES, 1)
    linux.control(linux.SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)))


def _refuse_when(call: str, *, offset: int, value: int) -> list[tuple[int, int, int, int]]:
    argument_matches = [(LOAD, 0, 0, offset), (IF_EQUAL, 0, 1, value), _REFUSE, ALLOW]
    return [(IF_EQUAL, 0, len(argument_matches), linux.number(call)), *argument_matches]
