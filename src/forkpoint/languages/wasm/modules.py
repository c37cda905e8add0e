"""Compiles WebAssembly, through the cache on disk."""

import functools
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import wasmtime
from wasmtime import _ffi as ffi

from forkpoint.languages.wasm.cache import cached

Module: TypeAlias = wasmtime.Module
Cause: TypeAlias = Literal["fuel", "stack", "memory", "abort"]

# Large enough that a guest's own stacks run out first, which they do at the same depth on
# every processor. Calls run on a stack of their own, so this does not depend on the calling thread.
NATIVE_STACK_BYTES = 16 * 2**20


class Program(NamedTuple):
    """The modules of one guest. They share one memory, which is the whole of its state."""

    engine: wasmtime.Engine
    modules: Sequence[tuple[Module, tuple[str, ...]]]
    """In order, each with the names under which later ones import it. The last is the glue: see `Guest`."""
    memory_from: str
    """The name of the module that exports `memory`."""
    control: int
    """The address of the control block."""
    abort_means: Cause
    """Why this guest runs into `unreachable`."""
    answer: Callable[[str], str] | None = None
    """For a guest that asks questions in the middle of a step. A question must have one answer for ever."""


class Compiler:
    def __init__(self, canonical_nans: bool, native_stack_bytes: int) -> None:
        config = wasmtime.Config()
        config.consume_fuel = True
        config.max_wasm_stack = native_stack_bytes
        ffi.wasmtime_config_async_stack_size_set(config.ptr(), native_stack_bytes + 2**20)
        config.cranelift_nan_canonicalization = canonical_nans
        # The compiler's thread pool does not survive os.fork, and a child that uses it hangs.
        config.parallel_compilation = False
        self.engine = wasmtime.Engine(config)
        build = ffi.filename.stat().st_size
        self._settings = f"fuel,stack={native_stack_bytes},nans={canonical_nans},{platform.machine()},{build}"

    def module(
        self, name: str, identity: str, source: Callable[[], bytes | str], progress: str | None = None
    ) -> Module:
        """`source` gives a binary or text, and is called only if the cache has nothing for `identity`."""

        def make() -> bytes:
            return bytes(Module(self.engine, source()).serialize())

        return cached(name, identity + self._settings, make, self._load, progress)

    def _load(self, code: memoryview, path: Path | None) -> Module:
        try:
            # From a file, the code is mapped: processes share it, and read only the parts that they run.
            if path:
                return Module.deserialize_file(self.engine, str(path))
            return Module.deserialize(self.engine, bytes(code))
        except wasmtime.WasmtimeError as error:
            raise ValueError("this code was compiled for another processor") from error


@functools.cache
def compiler(*, canonical_nans: bool = False, native_stack_bytes: int = NATIVE_STACK_BYTES) -> Compiler:
    return Compiler(canonical_nans, native_stack_bytes)


def from_text(text: str) -> bytes:
    return bytes(wasmtime.wat2wasm(text))
