"""The persistent Python process.

The host's requests raise a signal, so they are answered between any two bytecodes of a script and during
a blocking call. That is how a script is interrupted, and how it is forked in the middle of a loop.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import socket
import sys
from types import FrameType

from . import handles, linux, template, wire
from .evaluation import Interrupted, Session, tools
from .wire import Message

_REQUEST_SIGNAL = signal.SIGRTMAX - 3
# Landlock's domains nest 16 deep, and programs such as xz fail if they cannot have one.
_MOST_WALLS = 12


class Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._session = Session()
        self._output = template.identity(1)
        self._script: Message | None = None
        self._attending = False
        self._walls = 0
        self._listen(channel)

    def _listen(self, channel: socket.socket) -> None:
        self._channel = channel
        self._pid = os.getpid()
        channel.set_inheritable(False)
        fcntl.fcntl(channel, fcntl.F_SETOWN, self._pid)
        fcntl.fcntl(channel, fcntl.F_SETSIG, _REQUEST_SIGNAL)
        fcntl.fcntl(channel, fcntl.F_SETFL, os.O_ASYNC)

    def serve(self) -> None:
        signal.signal(_REQUEST_SIGNAL, self._on_signal)
        wire.send(self._channel, {}, [own := handles.open_process(self._pid)])
        os.close(own)
        while True:
            while self._script is None:
                self._answer()
            outcome = self._session.run(self._script["code"], self._script["limit"], self._catch_up)
            if os.getpid() != self._pid:
                os._exit(0)  # The script called os.fork, and this is its child.
            wire.send(self._channel, {**outcome, "id": self._script["id"]})
            self._script = None

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._session.running:
            self._catch_up()

    def _catch_up(self) -> None:
        while not self._attending and self._has_request():
            self._attending = True
            try:
                # A signal may have been handled since the test above.
                if self._has_request():
                    self._answer()
            finally:
                self._attending = False

    def _has_request(self) -> bool:
        waiting = select.poll()
        waiting.register(self._channel, select.POLLIN)
        return bool(waiting.poll(0))

    def _answer(self) -> None:
        request, received = self._receive()
        if request["do"] == "run":
            self._script = request
            tools._connect(request["address"])
        elif request["do"] == "interrupt" and self._session.running:
            raise Interrupted
        elif request["do"] == "freeze":
            self._freeze(request, *received)
        elif request["do"] == "wall_off":
            self._wall_off()

    def _wall_off(self) -> None:
        """Puts every process that exists now, and so every branch, out of this one's reach."""
        # Another thread would stay outside the wall, and so would the programs that it starts.
        if self._walls < _MOST_WALLS and len(sys._current_frames()) == 1:
            with contextlib.suppress(OSError):  # It takes Linux 6.12.
                linux.enter_domain()
                self._walls += 1

    def _receive(self) -> tuple[Message, list[int]]:
        try:
            return wire.receive(self._channel)
        except (EOFError, OSError):
            os._exit(0)

    def _freeze(self, request: Message, requests: int, thaw: int) -> None:
        """Waits, after making a template, until the host has copied the files and closes `thaw`."""
        reply: Message = {}
        try:
            branch = template.freeze(requests, self._channel, self._output, request)
        except OSError as error:
            branch, reply = None, wire.failure(error)
        if branch:
            self._output = branch.output
            tools._connect(branch.address)
            self._listen(branch.channel)
        else:
            os.close(requests)
            wire.send(self._channel, {**reply, "id": request["id"]})
            os.read(thaw, 1)
        os.close(thaw)


def main() -> None:
    linux.control(linux.SET_DUMPABLE, 0)
    os.setsid()
    worker = Worker(wire.connect(int(sys.argv.pop())))
    sys.argv[:] = [""]
    sys.path.insert(0, "")
    worker.serve()
