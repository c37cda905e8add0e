"""A frozen guest memory, from which any number of guests can start."""

import ctypes
import functools
import mmap
import os
import sys
import weakref
from collections.abc import Callable

_MAP_FIXED = 0x10
_CLOSE_ON_EXEC = 1


class Image:
    """Filled by `append`, in order. On Linux its pages are shared copy-on-write, elsewhere copied."""

    def __init__(self) -> None:
        self.size = 0
        self._file = _memory_file()
        self._copy = bytearray()
        if self._file is not None:
            weakref.finalize(self, os.close, self._file).atexit = False

    @property
    def shared(self) -> bool:
        return self._file is not None

    def append(self, chunk: memoryview) -> None:
        if self._file is not None:
            try:
                written = os.pwrite(self._file, chunk, self.size)
            except OSError:
                written = 0
            if written != len(chunk):  # a limit on file size also applies to files in memory
                self._copy += os.pread(self._file, self.size, 0)
                self._file = None
        if self._file is None:
            self._copy += chunk
        self.size += len(chunk)

    def read(self, start: int, length: int) -> bytes:
        """Past its end, an image reads as zeros."""
        data = (
            self._copy[start : start + length] if self._file is None else os.pread(self._file, length, start)
        )
        return bytes(data).ljust(length, b"\0")

    def place(self, address: int) -> None:
        """Makes the `size` bytes at `address` read as this image."""
        if self._file is None:
            ctypes.memmove(address, (ctypes.c_char * self.size).from_buffer(self._copy), self.size)
            return
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        if _mmap()(address, self.size, protection, flags, self._file, 0) != address:
            raise OSError(ctypes.get_errno(), "cannot map an interpreter's memory")


def _memory_file() -> int | None:
    create = _memfd_create()
    descriptor = create(b"forkpoint", _CLOSE_ON_EXEC) if create else -1
    return None if descriptor == -1 else descriptor


@functools.cache
def _memfd_create() -> Callable[[bytes, int], int] | None:
    # `os` lacks it in a Python that was built for older systems, as conda's is.
    return getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None


@functools.cache
def _mmap() -> Callable[..., int]:
    # The mmap module cannot map at a given address.
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return function
