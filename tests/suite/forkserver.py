"""Real processes that start in milliseconds, because each is forked from a server that has done the imports.

Importing LangChain or Temporal takes seconds. The `forkserver` of multiprocessing would do, but a process can
have only one, and it must be told all that it is to import before it starts.
"""

import asyncio
import contextlib
import gc
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
import traceback
from pathlib import Path

_MAX_REQUEST_BYTES = 2**16


class ForkServer:
    def __init__(self):
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-m", __name__]
            self._server = subprocess.Popen(command, stdin=theirs, cwd=Path(__file__).parents[2])
        self._one_at_a_time = threading.Lock()

    def close(self):
        """The server kills whatever it has started, and ends."""
        self._control.close()
        self._server.wait()

    async def start(self, function, *arguments, warm, log, environment):
        """Calls `function` in a new process, whose stderr goes to the file `log`.

        The server calls `warm` first, unless it has already. That is the place for slow imports.
        """
        ours, theirs = socket.socketpair()
        with theirs, open(log, "ab") as errors:
            request = ("start", warm, environment, function, arguments)
            pid = await asyncio.to_thread(self._ask, request, [theirs.fileno(), errors.fileno()])
        return Process(self, pid, Path(log), *await asyncio.open_connection(sock=ours, limit=2**26))

    def _ask(self, request, descriptors=()):
        with self._one_at_a_time:
            socket.send_fds(self._control, [pickle.dumps(request)], descriptors)
            answer = self._control.recv(_MAX_REQUEST_BYTES)
        assert answer, "The fork server has ended. Its stderr says why."
        return pickle.loads(answer)


class Process:
    """`reader` has its stdout, and ends only when the process does. `writer` goes to its stdin."""

    def __init__(self, server, pid, log, reader, writer):
        self._server, self.pid, self.log, self.reader, self.writer = server, pid, log, reader, writer
        self.killed = False

    async def kill(self):
        """Sends SIGKILL to the process and its children, and returns once it is gone."""
        if not self.killed:
            self.killed = True
            await asyncio.to_thread(self._server._ask, ("kill", self.pid))
            self.writer.close()

    async def logs(self, pattern):
        """Waits for a match in its stderr."""
        while not (found := re.search(pattern, text := self.log.read_text())):
            assert not self.reader.at_eof(), f"The process has ended:\n{text}"
            await asyncio.sleep(0.02)
        return found

    def stop(self):
        """Sends SIGSTOP, and returns once it has taken effect."""
        self._server._ask(("stop", self.pid))

    def signal(self, number):
        assert not self.killed  # until then the server has not reaped it, so the id is still its own
        os.kill(self.pid, number)


def _serve(control):
    children, warmed = set(), set()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no child outlives us
    try:
        while (message := socket.recv_fds(control, _MAX_REQUEST_BYTES, 2))[0]:
            match pickle.loads(message[0]):
                case "kill", pid:
                    children.remove(pid)
                    _kill(pid)
                case "stop", pid:
                    os.kill(pid, signal.SIGSTOP)
                    os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                case "start", warm, environment, function, arguments:
                    if warm not in warmed:
                        warmed.add(warm)
                        warm()
                        gc.freeze()  # or else a child's first collection would copy every page
                    if (pid := os.fork()) == 0:
                        control.close()
                        _be_child(*message[1], environment, function, arguments)
                    os.setpgid(pid, pid)
                    children.add(pid)
            for descriptor in message[1]:
                os.close(descriptor)
            control.send(pickle.dumps(pid))
    finally:
        for pid in children:
            _kill(pid)


def _kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _be_child(line, errors, environment, function, arguments):
    try:
        # `line` stays open beside its copies, so that the parent reads to its end only when we have ended.
        for number, descriptor in enumerate([line, line, errors]):
            os.dup2(descriptor, number)
        # The server's own objects remember what kind of file they were opened on.
        sys.stdout, sys.stderr = (open(n, "w", buffering=1, closefd=False) for n in (1, 2))  # noqa: SIM115
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.update(environment)
        function(*arguments)
    except SystemExit:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=os.dup(0)))
