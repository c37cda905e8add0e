"""Files that are slow to make and the same for every process: machine code, and a booted heap.

A file is its content and then a checksum, since machine code must never be run damaged. A cache that is
missing, damaged or cannot be written only costs time.
"""

import contextlib
import mmap
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import platformdirs
import xxhash

T = TypeVar("T")

_CHECKSUM_BYTES = 16

progress_hooks: list[Callable[[str], None]] = []
"""Each is given a sentence for a person before a wait of many seconds, on the thread that will wait."""


def cached(
    name: str,
    identity: str,
    make: Callable[[], bytes],
    load: Callable[[memoryview, Path | None], T],
    progress: str | None = None,
) -> T:
    """Loads what `make` returns. Of the processes that want one file at once, one makes it and the rest wait.

    Args:
        identity: Everything that the content depends on.
        load: Takes the content, which it must not keep, and its file if there is one. It raises ValueError
            for content that this machine cannot use.
        progress: What to tell a person who has to wait.
    """
    folder = Path(os.environ.get("FORKPOINT_CACHE_DIR") or platformdirs.user_cache_dir("forkpoint"))
    path = folder / f"{name}-{xxhash.xxh3_64_hexdigest(identity.encode())}.cache"
    with contextlib.suppress(OSError, ValueError):
        return _read(path, load)
    if progress:
        for hook in progress_hooks:
            hook(progress)
    with _locked(path.with_suffix(".lock")):
        with contextlib.suppress(OSError, ValueError):
            return _read(path, load)
        content = make()
        _write(path, content)
    return load(memoryview(content), None)


def _read(path: Path, load: Callable[[memoryview, Path | None], T]) -> T:
    with path.open("rb") as file:
        stored = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    content = stored[:-_CHECKSUM_BYTES]
    if stored[-_CHECKSUM_BYTES:] != xxhash.xxh3_128_digest(content):
        raise ValueError("the checksum differs")
    return load(content, path)


def _write(path: Path, content: bytes) -> None:
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        partial.write_bytes(content + xxhash.xxh3_128_digest(content))
        partial.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system frees the lock of a process that is killed, and the next one takes over."""
    import filelock  # most processes find the cache filled

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path))
        yield
