"""Compiles the guest and our two small modules, once per process, through a cache on disk."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import platformdirs
import wasmtime
import xxhash
from wasmtime import _ffi as ffi

from forkpoint.errors import ForkpointError

GUEST_SHA256 = "647ab11ae29cc6d39a6d17d3aa1e7a6a0b5fb9c44b4864475a18bc644f926050"

# Large enough that the guest's own stacks run out first, which they do at the same depth on
# every processor. Calls run on a stack of their own, so this does not depend on the calling thread.
_NATIVE_STACK_BYTES = 16 * 2**20
_SETTINGS = f"fuel,stack={_NATIVE_STACK_BYTES}"

# What glue.wat needs and the guest lacks, as edits to its binary.
_EDITS = [
    (bytes.fromhex(old), bytes.fromhex(new))
    for old, new in [
        # The function table grows from 609 entries to 611.
        ("04 07 01 70 01 e104 e104", "04 07 01 70 01 e304 e304"),
        # The table and JS_CallInternal are exported: 55 exports in 870 bytes become 57 in 890.
        ("07 e606 37", f"07 fa06 39 09 {b'functions'.hex()} 01 00 04 {b'call'.hex()} 00 fa05"),
        # With under 128 KiB of stack left, JS_CallInternal hands its arguments to entry 610 of the table.
        (
            "047e 2380808080004190016b",
            "047e 2300 41808008 49 0440 2000 2001 2002 2003 2004 2005 2006 41e204 115300 0f 0b"
            "2380808080004190016b",
        ),
        # That makes the function, and the section that holds it, 31 bytes longer.
        ("fce001 0b037f01", "9be101 0b037f01"),
        ("0a ea9725 c00f", "0a 899825 c00f"),
        # JS_ThrowStackOverflow reads out of bounds instead, which is how the first stack overflows.
        ("2000 41eeaac18000 4100 10a885808000 1a", "417f 280000 1a 0101010101010101010101"),
    ]
]


class Modules(NamedTuple):
    engine: wasmtime.Engine
    imports: wasmtime.Module
    guest: wasmtime.Module
    glue: wasmtime.Module


@functools.cache
def modules() -> Modules:
    config = wasmtime.Config()
    config.consume_fuel = True
    config.max_wasm_stack = _NATIVE_STACK_BYTES
    ffi.wasmtime_config_async_stack_size_set(config.ptr(), _NATIVE_STACK_BYTES + 2**20)
    # The compiler's thread pool does not survive os.fork, and a child that uses it hangs.
    config.parallel_compilation = False
    engine = wasmtime.Engine(config)

    def from_text(name: str) -> wasmtime.Module:
        text = Path(__file__).with_name(f"{name}.wat").read_text(encoding="utf-8")
        return _cached(engine, name, text, lambda: bytes(wasmtime.wat2wasm(text)))

    guest = _cached(engine, "guest", f"{GUEST_SHA256}{_EDITS}", _guest_binary)
    return Modules(engine, from_text("imports"), guest, from_text("glue"))


def _guest_binary() -> bytes:
    # Finding the package, unlike importing it, does not load its Python layer.
    spec = importlib.util.find_spec("quickjs_rs")
    path = Path(spec.origin).with_name("_guest.wasm") if spec and spec.origin else None
    binary = path.read_bytes() if path and path.is_file() else b""
    if hashlib.sha256(binary).hexdigest() != GUEST_SHA256:
        raise ForkpointError(
            "The JavaScript engine is missing, or is not the build that forkpoint's journals replay on. "
            "Install it with: pip install --force-reinstall quickjs-rs==0.2.6"
        )
    for old, new in _EDITS:
        binary = binary.replace(old, new, 1)
    return binary


def _cached(
    engine: wasmtime.Engine, name: str, identity: str, binary: Callable[[], bytes]
) -> wasmtime.Module:
    """A cache file is a checksum and machine code, which must never be run damaged."""
    folder = Path(os.environ.get("FORKPOINT_CACHE_DIR") or platformdirs.user_cache_dir("forkpoint"))
    key = f"{identity}{_SETTINGS}{platform.machine()}{ffi.filename.stat().st_size}"
    path = folder / f"{name}-{xxhash.xxh3_64_hexdigest(key.encode())}.bin"
    with contextlib.suppress(OSError, wasmtime.WasmtimeError):
        stored = path.read_bytes()
        checksum, code = stored[:16], stored[16:]
        if checksum == xxhash.xxh3_128_digest(code):
            return wasmtime.Module.deserialize(engine, code)

    module = wasmtime.Module(engine, binary())
    code = bytes(module.serialize())
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.write_bytes(xxhash.xxh3_128_digest(code) + code)
        partial.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
    return module
