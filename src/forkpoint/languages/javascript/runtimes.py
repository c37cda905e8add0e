"""The versions of our built-in JavaScript. An interpreter keeps its runtime for life.

A released runtime is never edited: a change to its JavaScript or its rewriter goes into a new folder.
"""

import importlib
from pathlib import Path
from typing import TypeVar

from forkpoint import values
from forkpoint.errors import StoreError
from forkpoint.journal import Failure
from forkpoint.languages.wasm import GUEST_SHA256, Guest, Image, Slices

T = TypeVar("T")

LATEST = f"{GUEST_SHA256[:16]}-v1"
_FOLDERS = {LATEST: "v1"}


class Runtime:
    def __init__(self, id: str) -> None:
        self.id = id
        self._rewriter = importlib.import_module(f"forkpoint.languages.javascript.{_FOLDERS[id]}.rewrite")
        self.image = _whole(_boot(Path(__file__).parent / _FOLDERS[id] / "js"))
        """The memory of a new interpreter."""

    def rewrite(self, source: str) -> str | Failure:
        try:
            code: str = self._rewriter.rewrite(source)
        except self._rewriter.SourceError as error:
            return Failure("SyntaxError", error.message, f"    at script:{error.line}:{error.column}")
        return code


loaded: dict[str, Runtime] = {}


def known() -> list[str]:
    """Oldest first."""
    return list(_FOLDERS)


def runtime(id: str) -> Runtime:
    """Loading one takes milliseconds, or a second or two if the engine is not in the cache."""
    if id not in _FOLDERS:
        raise StoreError(
            f"This journal needs the runtime {id!r}, which this release lacks. Upgrade forkpoint."
        )
    if id not in loaded:
        loaded[id] = Runtime(id)
    return loaded[id]


def _boot(folder: Path) -> Slices[Image]:
    sources = {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.js"))}
    guest = Guest()
    guest.fuel = 10**11
    yield from guest.boot(sources.pop("bridge").encode())
    complaint = yield from guest.step(values.dump_json([["boot", sources]]).encode(), 0)
    assert not complaint, complaint
    return (yield from guest.freeze())


def _whole(slices: Slices[T]) -> T:
    while True:
        try:
            next(slices)
        except StopIteration as done:
            result: T = done.value
            return result
