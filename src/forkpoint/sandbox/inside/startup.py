"""How the keeper leaves the host behind, taking only what sandboxes may read."""

from __future__ import annotations

import os
import resource
import select
import shutil
import signal
import socket
import sys

from . import handles, isolation, linux, wire
from .keeper import SYSTEM, Keeper
from .wire import Message

_NOBODY = 65534
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
    "shm": "/run/shm",
}
# Any folder would do: it is covered only in the keeper's own mount namespace.
_STAGE = "/tmp"


def main() -> None:
    channel = wire.connect(int(sys.argv[1]))
    settings, [host] = wire.receive(channel)
    os.umask(0o022)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536),) * 2)
    try:
        _isolate(settings, channel, host)
        keeper = Keeper(channel, settings)
    except OSError as error:
        wire.send(channel, wire.failure(error))
        os._exit(1)
    wire.send(channel, {})
    keeper.serve()
    os._exit(0)


def _isolate(settings: Message, channel: socket.socket, host: int) -> None:
    privileged = _must_leave_root()
    if privileged:
        _unshare_keeping_every_user()
    else:
        user, group = os.geteuid(), os.getegid()
        linux.unshare(linux.NEW_USER | linux.NEW_MOUNT)
        isolation.map_user(user, group)
    linux.mount("", "/", flags=linux.RECURSIVE | linux.PRIVATE)
    _stage_system(settings["binds"])
    if privileged:
        # Real root could write kernel settings from any namespace, and ignores the process limit.
        os.setgroups([])
        os.setresgid(_NOBODY, _NOBODY, _NOBODY)
        os.setresuid(_NOBODY, _NOBODY, _NOBODY)

    # Copied into a second user namespace, the read-only mounts can never be made writable.
    user, group = os.geteuid(), os.getegid()
    network = 0 if settings["network"] else linux.NEW_NET
    linux.unshare(linux.NEW_USER | linux.NEW_MOUNT | linux.NEW_PID | linux.NEW_UTS | linux.NEW_IPC | network)
    isolation.map_user(user, group)
    socket.sethostname("sandbox")
    keeper = os.fork()
    if keeper:
        channel.close()
        _watch(host, keeper)
    os.close(host)
    linux.control(linux.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    linux.mount(_STAGE, _STAGE, flags=linux.BIND | linux.RECURSIVE)
    os.chdir(_STAGE)
    linux.mount("proc", "proc", "proc", linux.NO_SETUID | linux.NO_DEVICES | linux.NO_EXECUTE)
    linux.pivot_here()


def _watch(host: int, keeper: int) -> None:
    """The channel alone would stay open after the host's death if a fork of the host held it."""
    either = select.poll()
    either.register(host, select.POLLIN)
    either.register(handles.open_process(keeper), select.POLLIN)
    either.poll()
    os.kill(keeper, signal.SIGKILL)
    os.waitpid(keeper, 0)
    os._exit(0)


def _ranges(name: str) -> list[list[int]]:
    with open(f"/proc/self/{name}") as file:
        return [[int(field) for field in line.split()] for line in file]


def _must_leave_root() -> bool:
    if os.geteuid() != 0:
        return False
    # In a rootless container with one user, root is an ordinary user already.
    ranges = _ranges("uid_map")
    return any(outside == 0 or inside <= _NOBODY < inside + count for inside, outside, count in ranges)


def _unshare_keeping_every_user() -> None:
    """Root's Python may lie where only root can go. Only a process left outside can write such maps."""
    maps = {
        name: "".join(f"{first} {first} {count}\n" for first, _, count in _ranges(name))
        for name in ("uid_map", "gid_map")
    }
    unshared, announce = os.pipe()
    writer = os.fork()
    if writer == 0:
        status = 1
        try:
            os.close(announce)
            if os.read(unshared, 1):
                for name, text in maps.items():
                    isolation.write_setting(f"/proc/{os.getppid()}/{name}", text)
                status = 0
        finally:
            os._exit(status)
    try:
        linux.unshare(linux.NEW_USER | linux.NEW_MOUNT)
        os.write(announce, b".")
    finally:
        wire.close_all([unshared, announce])
        _, status = os.waitpid(writer, 0)
    if status:
        raise OSError("root needs CAP_SETUID and CAP_SETGID to become an ordinary user")


def _stage_system(binds: dict[str, str]) -> None:
    binds = {**binds, **{f"/dev/{name}": f"/dev/{name}" for name in _DEVICES}}
    trees = {target: linux.clone_tree(source) for target, source in binds.items()}
    package = os.open(os.path.dirname(__file__), os.O_RDONLY)
    linux.mount("tmpfs", _STAGE, "tmpfs", linux.NO_SETUID, "mode=755")
    system = _STAGE + SYSTEM
    for folder in (f"{_STAGE}/proc", f"{_STAGE}/layers", f"{system}/dev/pts"):
        os.makedirs(folder)
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"{system}/dev/{name}")
    os.fchdir(package)
    os.close(package)
    _install_clients(f"{system}/.forkpoint")
    for target, tree in trees.items():
        os.makedirs(os.path.dirname(system + target), exist_ok=True)
        if os.path.isdir(tree):
            os.mkdir(system + target)
        else:
            os.mknod(system + target)
        linux.make_read_only(tree)
        linux.attach(tree, system + target)
        os.close(tree)
    whole = os.open(_STAGE, os.O_PATH)
    linux.make_read_only(whole)
    os.close(whole)


def _install_clients(home: str) -> None:
    """Copies, since the sandbox's user may not be allowed to read this package where it is."""
    for folder in ("bin", "lib/_forkpoint"):
        os.makedirs(f"{home}/{folder}")
    for source, target in ((".", "lib/_forkpoint"), ("clients", "lib")):
        for name in os.listdir(source):
            if os.path.isfile(f"{source}/{name}") and name != "__init__.py":
                shutil.copyfile(f"{source}/{name}", f"{home}/{target}/{name}")
    for name in ("tool_call", "spawn_agent"):
        with open(f"{home}/bin/{name}", "w") as file:
            file.write(f'#!/usr/bin/env bash\n. /.forkpoint/lib/tools.bash\n{name} "$@"\n')
            os.fchmod(file.fileno(), 0o755)
