"""The two forks that turn a template into a branch: pid 1 of its namespaces, and then its worker.

Pid 1 keeps, for as long as the branch lives, its own copy of every page that it or the template writes on
the way. Python writes to whatever it touches, so the calls here are prepared once and made bare.
"""

from __future__ import annotations

import errno
import os
import resource
import socket
from typing import NamedTuple

from . import linux, wire

_TOO_DEEP = (
    "the kernel allows no more namespaces. They nest about 30 deep, so fork an earlier generation; "
    "or close some sandboxes, or raise the limits in /proc/sys/user"
)


class Spawned(NamedTuple):
    channel: int
    output: int
    files: int
    adopted: int
    """Unless this is written to, pid 1 ends with the worker: the keeper could not end what it never knew."""


def serve(requests: socket.socket, *, network: bool) -> Spawned:
    """Returns once for each request, in the worker of a new branch."""
    namespaces = linux.NEW_USER | linux.NEW_MOUNT | linux.NEW_PID | linux.NEW_IPC
    clone = linux.prepare_fork_into(namespaces | (0 if network else linux.NEW_NET))
    fork, pause = linux.prepare("fork"), linux.prepare("pause")
    drop_capabilities = linux.prepare_to_drop_capabilities()
    room, most_files = socket.CMSG_SPACE(3 * 4), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    os.chdir("/")
    while True:
        extras = requests.recvmsg(2, room)[1]
        if not extras:
            os._exit(0)
        received = memoryview(extras[0][2]).cast("i")
        pid = clone()
        if not pid:
            break
        if pid < 0:
            _refuse(received[0], "clone")
        for descriptor in received:
            os.close(descriptor)

    (adoption, adopted), (disarming, disarmed) = os.pipe(), os.pipe()
    pid = fork()
    if pid < 0:
        _refuse(received[0], "fork")
        os._exit(1)
    if pid:
        drop_capabilities()
        os.dup2(adoption, 0)
        os.closerange(1, most_files)
        if not os.read(0, 1):
            os._exit(0)
        while True:
            pause()

    linux.run_fork_handlers()
    requests.close()
    wire.close_all([adoption, disarmed])
    os.read(disarming, 1)  # The keeper checks that pid 1 has no capabilities.
    os.close(disarming)
    return Spawned(received[0], received[1], received[2], adopted)


def _refuse(channel: int, call: str) -> None:
    error = linux.last_error(call)
    with wire.connect(os.dup(channel)) as refused:
        wire.send(refused, wire.failure(OSError(_TOO_DEEP) if error.errno == errno.ENOSPC else error))
