"""Pid 1 of the namespace where a sandbox's commands run. It starts them, and opens files for the host."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import selectors
import signal
import socket
import stat

from . import isolation, processes, wire
from .layout import WORKSPACE
from .wire import Message

# The kernel refuses an argument of 128 KiB.
_LONGEST_ARGUMENT = 120_000


class Server:
    def __init__(self, channel: socket.socket, settings: Message) -> None:
        self._channel = channel
        self._settings = settings
        self._requests: dict[int, int] = {}

    def serve(self) -> None:
        ended, announce = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(announce, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        events = selectors.PollSelector()
        events.register(ended, selectors.EVENT_READ)
        events.register(self._channel, selectors.EVENT_READ)
        wire.send(self._channel, {})
        while True:
            for key, _ in events.select():
                if key.fd == ended:
                    os.read(ended, 4096)
                    self._reap()
                else:
                    self._answer(*wire.receive(self._channel))

    def _answer(self, request: Message, received: list[int]) -> None:
        try:
            if request["do"] == "run":
                self._run(request, received[0])
            elif request["do"] == "kill":
                self._kill(request["request"])
            else:
                received.append(_open_file(request["path"], request["write"]))
                wire.send(self._channel, {"id": request["id"]}, received)
        except (OSError, ValueError) as error:
            wire.send(self._channel, {**wire.failure(error), "id": request.get("id")})
        finally:
            wire.close_all(received)

    def _run(self, request: Message, output: int) -> None:
        pid = os.fork()
        if pid:
            self._requests[pid] = request["id"]
            return
        try:
            os.setsid()
            os.dup2(output, 1)
            os.dup2(output, 2)
            command = request["command"].encode(errors="replace")
            if len(command) > _LONGEST_ARGUMENT:
                script = wire.memory_file(command)
                os.set_inheritable(script, True)
                command = f'eval "$(</dev/fd/{script})" {script}<&-'.encode()
            allowed = self._settings["processes"]
            with contextlib.suppress(ValueError):  # The host's own limit is lower still.
                resource.setrlimit(resource.RLIMIT_NPROC, (allowed, allowed))
            isolation.prepare_to_execute(self._settings["memory_bytes"])
            variables = {**self._settings["variables"], "FORKPOINT_TOOLS": request["address"]}
            os.execve(self._settings["bash"], [b"bash", b"-c", command], variables)
        except BaseException as error:
            os.write(2, f"The command could not start: {error}\n".encode())
        finally:
            os._exit(126)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if pid in self._requests:
                    code = os.waitstatus_to_exitcode(status)
                    reply = {"id": self._requests.pop(pid), "exit_code": code if code >= 0 else 128 - code}
                    wire.send(self._channel, reply)

    def _kill(self, request: int) -> None:
        leader = next((pid for pid, identity in self._requests.items() if identity == request), None)
        if leader:
            processes.kill(leader)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(leader, signal.SIGKILL)
            # Job control and `timeout` make process groups of their own.
            processes.kill_all(lambda: [each.pid for each in processes.living() if each.session == leader])


def _open_file(path: str, write: bool) -> int:
    """Opened here, a path and its links mean what they would to a command, with a command's rights."""
    path = os.path.join(WORKSPACE, path)
    if write:
        with contextlib.suppress(FileExistsError):  # Opening gives the better error.
            os.makedirs(os.path.dirname(path))
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if write else os.O_RDONLY
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o644)
    status = os.fstat(descriptor)
    # This process may read things about itself in /proc that a command may not.
    if stat.S_ISREG(status.st_mode) and status.st_dev != os.stat("/proc").st_dev:
        return descriptor
    os.close(descriptor)
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    raise OSError(errno.EINVAL, "Not a regular file")
