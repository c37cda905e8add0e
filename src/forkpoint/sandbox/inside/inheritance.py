"""Giving a branch its own open files and shared memory.

After a fork every descriptor still leads to the parent's file, with the parent's offset. A template notes
what each one is and lets go of it; each branch then opens its own under the same number.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import mmap
import os
import select
import socket
import stat
from collections.abc import Callable, Collection
from typing import NamedTuple

from . import handles, linux
from .sparse import copy_content

_Identity = tuple[int, int]
# Address, length, protection, offset, and how to open what backs it.
_Mapping = tuple[int, int, int, int, Callable[[], int]]
_DELETED = " (deleted)"
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_PATH


class _Open(NamedTuple):
    number: int
    path: str
    status: os.stat_result
    flags: int
    inheritable: bool

    @property
    def identity(self) -> _Identity:
        return self.status.st_dev, self.status.st_ino


class Inheritance:
    """Made in a template while its parent waits; `restore` is called in each branch."""

    def __init__(self, own: Collection[int], output: _Identity) -> None:
        try:
            self._folder = os.getcwd()
        except OSError:
            self._folder = "/"
        self._output_identity = output
        self._open = _open_files(own)
        # Files that have no name any more are saved whole, by inode.
        self._nameless: dict[int, int] = {}
        self._copies: dict[int, int] = {}
        self._ends: dict[tuple[int, int], int] = {}
        self._watches: list[tuple[int, int, int]] = []
        self._output = -1
        self._pairs = _socket_pairs(self._open)
        self._openers = [self._opener(each) for each in self._open]
        self._mappings = self._shared_mappings()
        placeholder = os.open("/dev/null", os.O_RDWR)
        for each in self._open:
            os.dup2(placeholder, each.number)
        os.close(placeholder)

    def restore(self, output: int) -> None:
        self._output = output
        for inode, saved in self._nameless.items():
            self._copies[inode] = _nameless_copy(saved)
        for each, opener in zip(self._open, self._openers):  # noqa: B905 (Python 3.9)
            # A file that cannot be opened again leaves its number on /dev/null.
            with contextlib.suppress(OSError):
                opened = opener()
                os.dup2(opened, each.number, each.inheritable)
                os.close(opened)
                os.set_blocking(each.number, not each.flags & os.O_NONBLOCK)
        for poller, watched, events in self._watches:
            with contextlib.suppress(OSError), select.epoll.fromfd(os.dup(poller)) as copy:
                copy.register(watched, events)
        for start, length, protection, offset, open_backing in self._mappings:
            backing = open_backing()
            linux.map_over(start, length, protection, backing, offset)
            os.close(backing)
        for descriptor in (*self._nameless.values(), *self._copies.values(), *self._ends.values()):
            os.close(descriptor)
        with contextlib.suppress(OSError):
            os.chdir(self._folder)

    def _opener(self, file: _Open) -> Callable[[], int]:
        mode, inode = file.status.st_mode, file.status.st_ino
        if file.identity == self._output_identity:
            return lambda: os.dup(self._output)
        if stat.S_ISFIFO(mode):
            return lambda: self._end(inode, int(file.flags & os.O_ACCMODE != os.O_RDONLY), os.pipe)
        if stat.S_ISSOCK(mode):
            first = self._pairs.get(inode, inode)
            return lambda: self._end(first, inode - first, _socket_pair)
        if file.path == "anon_inode:[eventpoll]":
            for fields in _details(file.number):
                if fields[0] == "tfd:":
                    self._watches.append((file.number, int(fields[1]), int(fields[3], 16)))
            return _poller
        if file.path == "anon_inode:[eventfd]":
            count = next(int(each[1], 16) for each in _details(file.number) if each[0] == "eventfd-count:")
            return lambda: linux.event_counter(count, 0)
        if not file.path.startswith("/") or file.path.startswith("/dev/pts/"):
            return lambda: os.open("/dev/null", os.O_RDWR)
        return self._file_opener(file)

    def _file_opener(self, file: _Open) -> Callable[[], int]:
        offset, inode = 0, file.status.st_ino
        if stat.S_ISREG(file.status.st_mode) and not file.flags & os.O_PATH:
            for earlier in self._open[: self._open.index(file)]:
                if earlier.identity == file.identity and _are_duplicates(earlier, file):
                    return functools.partial(os.dup, earlier.number)
            offset = os.lseek(file.number, 0, os.SEEK_CUR)
            if file.path.endswith(_DELETED) and inode not in self._nameless:
                self._nameless[inode] = handles.memory_file("nameless")
                with open(f"/proc/self/fd/{file.number}", "rb") as source:
                    copy_content(source.fileno(), self._nameless[inode])

        def reopen() -> int:
            nameless = file.path.endswith(_DELETED) and inode in self._copies
            path = f"/proc/self/fd/{self._copies[inode]}" if nameless else file.path
            descriptor = os.open(path, file.flags & _KEPT_FLAGS)
            if offset:
                os.lseek(descriptor, offset, os.SEEK_SET)
            return descriptor

        return reopen

    def _end(self, key: int, side: int, make: Callable[[], tuple[int, int]]) -> int:
        """One end of a new pipe or socket pair. An end that this process did not hold is closed later."""
        if (key, side) not in self._ends:
            self._ends[key, 0], self._ends[key, 1] = make()
        return os.dup(self._ends[key, side])

    def _shared_mappings(self) -> list[_Mapping]:
        mappings: list[_Mapping] = []
        with open("/proc/self/maps", "rb") as file:
            lines = [os.fsdecode(line) for line in file.read().splitlines() if b"s " in line[:40]]
        for line in lines:
            span, access, offset_text, _, inode_text, *rest = line.split(maxsplit=5)
            path, inode, offset = "".join(rest), int(inode_text), int(offset_text, 16)
            if access[3] != "s" or not path.startswith(("/", "[anon_shmem")):
                continue
            start, end = (int(each, 16) for each in span.split("-"))
            protection = sum(1 << bit for bit, letter in enumerate("rwx") if letter in access)
            opener: Callable[[], int]
            if path.startswith("/") and not path.endswith(_DELETED):
                opener = functools.partial(os.open, path, os.O_RDWR if "w" in access else os.O_RDONLY)
            elif inode in self._nameless:
                opener = functools.partial(self._copy_of, inode)
            else:
                # Anonymous memory is keyed by address, which no inode number can be mistaken for.
                self._nameless[-start] = _saved_memory(start, end - start, readable="r" in access)
                opener, offset = functools.partial(self._copy_of, -start), 0
            mappings.append((start, end - start, protection, offset, opener))
        return mappings

    def _copy_of(self, key: int) -> int:
        return os.dup(self._copies[key])


def _open_files(own: Collection[int]) -> list[_Open]:
    found = []
    for number in sorted(int(name) for name in os.listdir("/proc/self/fd")):
        if number not in own:
            with contextlib.suppress(OSError):  # The listing's own descriptor.
                path, flags = os.readlink(f"/proc/self/fd/{number}"), fcntl.fcntl(number, fcntl.F_GETFL)
                found.append(_Open(number, path, os.fstat(number), flags, os.get_inheritable(number)))
    return found


def _details(descriptor: int) -> list[list[str]]:
    with open(f"/proc/self/fdinfo/{descriptor}") as file:
        return [line.split() for line in file if line.strip()]


def _are_duplicates(first: _Open, second: _Open) -> bool:
    """Duplicates share their flags, and this flag means nothing to a regular file."""
    if first.flags != second.flags:
        return False
    fcntl.fcntl(first.number, fcntl.F_SETFL, first.flags ^ os.O_NONBLOCK)
    followed = fcntl.fcntl(second.number, fcntl.F_GETFL) != second.flags
    fcntl.fcntl(first.number, fcntl.F_SETFL, first.flags)
    return followed


def _socket_pairs(files: list[_Open]) -> dict[int, int]:
    """Maps the second inode of each `socketpair`, such as an event loop's, to the first."""
    unnamed = set()
    for file in files:
        if stat.S_ISSOCK(file.status.st_mode):
            # Told that it is non-blocking already, Python leaves the parent's flags alone.
            probe = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, file.number)
            with contextlib.suppress(OSError):
                if probe.getsockname() == probe.getpeername() == "":
                    unnamed.add(file.status.st_ino)
            probe.detach()
    pairs: dict[int, int] = {}
    for inode in sorted(unnamed):
        if inode not in pairs and inode + 1 in unnamed:
            pairs[inode + 1] = inode
    return pairs


def _socket_pair() -> tuple[int, int]:
    first, second = socket.socketpair()
    return first.detach(), second.detach()


def _poller() -> int:
    with select.epoll() as poller:
        return os.dup(poller.fileno())


def _saved_memory(start: int, length: int, *, readable: bool) -> int:
    saved = handles.memory_file("shared")
    os.ftruncate(saved, length)
    if readable:
        memory = memoryview((ctypes.c_char * length).from_address(start))
        # Written by the kernel, a page past the end of its file is an error and not a crash.
        with contextlib.suppress(OSError):
            for position in range(0, length, 256 * mmap.PAGESIZE):
                os.pwrite(saved, memory[position : position + 256 * mmap.PAGESIZE], position)
    return saved


def _nameless_copy(saved: int) -> int:
    """In the branch's own files, where it counts against the disk limit."""
    path = f"/run/shm/.forkpoint-{os.urandom(8).hex()}"
    copy = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    copy_content(saved, copy)
    return copy
