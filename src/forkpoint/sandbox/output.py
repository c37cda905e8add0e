"""What a command or script prints. It has a pipe to itself, so it can never be taken for a call."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field

_LARGEST_PIPE = 2**20


@dataclass
class Capture:
    """The start and the end of some output, since an error usually comes last."""

    limit: int
    head: bytes = b""
    tail: bytes = field(default=b"", repr=False)
    total: int = 0

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        room = self.limit // 2 - len(self.head)
        self.head += chunk[:room]
        if len(chunk) > room:
            self.tail = (self.tail + chunk[room:])[self.limit // 2 - self.limit :]

    @property
    def truncated(self) -> bool:
        return self.total > self.limit

    def text(self) -> str:
        gap = f"\n[{self.total - self.limit:,} bytes of output omitted]\n" if self.truncated else ""
        return (self.head + gap.encode() + self.tail).decode(errors="replace")


class Relay(Capture):
    """Passes output on, and keeps none."""

    def __init__(self, on_output: Callable[[bytes], object]) -> None:
        super().__init__(0)
        self._on_output = on_output

    def add(self, chunk: bytes) -> None:
        self._on_output(chunk)


class OutputPipe:
    """Read until its last writer has gone, so that a background process neither blocks nor breaks."""

    def __init__(self, capture: Capture | None = None) -> None:
        self.capture = capture
        self._reader, self.far_end = os.pipe()
        # /dev/stdout opens the pipe again, and root's sandboxes run as another user.
        os.fchmod(self._reader, 0o666)
        os.set_blocking(self._reader, False)
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._reader, self._read)

    def handed_over(self) -> None:
        if self.far_end >= 0:
            os.close(self.far_end)
            self.far_end = -1

    def _read(self, size: int = 65536) -> None:
        try:
            chunk = os.read(self._reader, size)
        except BlockingIOError:
            return
        if not chunk:
            self.close()
        elif self.capture:
            self.capture.add(chunk)

    def drain(self) -> None:
        """Takes all that has been written so far."""
        if not self.closed:
            self._read(_LARGEST_PIPE)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.handed_over()
            self._loop.remove_reader(self._reader)
            os.close(self._reader)
