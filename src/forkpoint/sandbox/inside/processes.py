"""What /proc says about processes. It is the kernel's word, where a message would be the sandbox's."""

from __future__ import annotations

import contextlib
import os
import select
import signal
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from . import handles


class Entry(NamedTuple):
    pid: int
    parent: int
    session: int


def living() -> Iterator[Entry]:
    for name in os.listdir("/proc"):
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                    fields = file.read(4096).rpartition(b")")[2].split()
            except OSError:
                continue
            # A zombie with threads is a process whose first thread alone has ended.
            if fields and (fields[0] != b"Z" or fields[17] != b"1"):
                yield Entry(int(name), int(fields[1]), int(fields[3]))


def fields_of(path: str) -> dict[str, str]:
    with open(path, "rb", buffering=0) as file:
        lines = file.read(16384).decode(errors="replace").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def descendants(ancestor: int, spared: Collection[int] = ()) -> list[int]:
    """Parents before their children, and without the processes `spared` and what is below them."""
    children: dict[int, list[int]] = {}
    for entry in living():
        if entry.pid not in spared:
            children.setdefault(entry.parent, []).append(entry.pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def kill_all(find: Callable[[], list[int]]) -> None:
    """Looks again until there are none, since they may be starting others."""
    for _ in range(1000):
        if not (doomed := find()):
            return
        for pid in doomed:
            kill(pid)
        os.sched_yield()


class Process:
    """A process held by descriptor, so that a reused number is never mistaken for it."""

    def __init__(self, descriptor: int) -> None:
        self.pid = int(fields_of(f"/proc/self/fdinfo/{descriptor}").get("Pid", "-1"))
        if self.pid <= 1:
            raise ValueError("a process that the sandbox named does not exist")
        self._descriptor = os.dup(descriptor)

    @classmethod
    def of(cls, pid: int) -> Process:
        descriptor = handles.open_process(pid)
        try:
            return cls(descriptor)
        finally:
            os.close(descriptor)

    def status(self) -> dict[str, str]:
        return fields_of(f"/proc/{self.pid}/status")

    def namespace(self, kind: str) -> str:
        return os.readlink(f"/proc/{self.pid}/ns/{kind}")

    def has_ended(self, within_ms: int = 0) -> bool:
        ending = select.poll()
        ending.register(self._descriptor, select.POLLIN)
        return bool(ending.poll(within_ms))

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            handles.kill_process(self._descriptor)
        self.has_ended(within_ms=5000)
        self.forget()

    def forget(self) -> None:
        os.close(self._descriptor)
