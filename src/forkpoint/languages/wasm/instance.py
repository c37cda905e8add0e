"""One running guest: text in, text out, in slices of fuel."""

import ctypes
import struct
from collections.abc import Generator
from typing import Any, Literal, TypeAlias, TypeVar, cast

import wasmtime
from wasmtime import _ffi as ffi

from forkpoint.languages.wasm.image import Image
from forkpoint.languages.wasm.modules import modules

T = TypeVar("T")

Slices: TypeAlias = Generator[int, None, T]
"""Long work that yields the fuel it has just spent, or its equivalent, so that the caller can breathe."""

SLICE_FUEL = 10_000_000

_WASM_PAGE = 65536
_COPY_SLICE = 8 * 2**20

# The control block, as laid out in glue.wat.
_CONTROL = 1177312
_INBOX, _INBOX_BYTES = _CONTROL + 128, 16384
_REQUEST = struct.Struct("<qII")
_REPLY = struct.Struct("<IIII")


def _raw(name: str, result: Any, *parameters: Any) -> Any:
    """A C function that takes plain addresses. Through wasmtime-py a call costs several times more."""
    return ctypes.CFUNCTYPE(result, *parameters)((name, ffi.dll))


_ADDRESS, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_set_fuel = _raw("wasmtime_context_set_fuel", _ADDRESS, _ADDRESS, ctypes.c_uint64)
_get_fuel = _raw("wasmtime_context_get_fuel", _ADDRESS, _ADDRESS, _ADDRESS)
_start = _raw("wasmtime_func_call_async", _ADDRESS, *[_ADDRESS] * 3, _SIZE, _ADDRESS, _SIZE, *[_ADDRESS] * 2)
_poll = _raw("wasmtime_call_future_poll", ctypes.c_bool, _ADDRESS)
_delete = _raw("wasmtime_call_future_delete", None, _ADDRESS)


class Fault(Exception):
    """The guest stopped in the middle of a step. Its memory is no longer of any use."""

    def __init__(self, cause: Literal["fuel", "stack", "memory"]) -> None:
        super().__init__(cause)
        self.cause = cause


class _Store(wasmtime.Store):
    """Owns its unfinished call, which must be freed first. The garbage collector keeps no such order."""

    call: int | None = None

    def end_call(self) -> None:
        call, self.call = self.call, None
        if call:
            _delete(call)

    def close(self) -> None:
        self.end_call()
        super().close()


class Guest:
    def __init__(self, image: Image | None = None) -> None:
        compiled = modules()
        store = self._store = _Store(compiled.engine)
        store.set_fuel(SLICE_FUEL)
        # Linking checks the name and type of every export that the glue uses.
        with wasmtime.Linker(compiled.engine) as linker:
            imports = linker.instantiate(store, compiled.imports)
            linker.define_instance(store, "env", imports)
            linker.define_instance(store, "wasi_snapshot_preview1", imports)
            linker.define_instance(store, "guest", linker.instantiate(store, compiled.guest))
            self._glue = linker.instantiate(store, compiled.glue).exports(store)
            self._memory = cast(wasmtime.Memory, linker.get(store, "guest", "memory"))
        ffi.wasmtime_context_fuel_async_yield_interval(store._context(), SLICE_FUEL)
        self._context = ctypes.addressof(store._context().contents)
        self._step = self._export("step")
        self._returned = (ctypes.c_uint64 * 3)()  # trap, error, fuel left
        self._returned_at = ctypes.addressof(self._returned)

        # wasmtime reserves all 4 GiB up front, so the memory never moves. Only `size` bytes may be touched.
        self._base = ctypes.addressof(self._memory.data_ptr(store).contents)
        self._view = memoryview((ctypes.c_ubyte * 2**32).from_address(self._base)).cast("B")
        self.size: int = self._memory.data_len(store)
        self.fuel = 0
        """What `step` may still burn."""
        if image is not None:
            self.grow_to(image.size)
            image.place(self._base)

    def boot(self, source: bytes) -> Slices[None]:
        """Starts the engine on the bridge's source. See `boot` in glue.wat."""
        yield from self._call(self._export("allocate_control"))
        yield from self._send(source, 0)
        yield from self._call(self._export("boot"))

    def step(self, text: bytes, time: int) -> Slices[str]:
        """Hands text to the bridge, runs until nothing more can happen, and returns what it says."""
        if len(text) <= _INBOX_BYTES:
            _REQUEST.pack_into(self._view, _CONTROL, time, _INBOX, len(text))
            self._view[_INBOX : _INBOX + len(text)] = text
        else:
            yield from self._send(text, time)
        address, length = yield from self._call(self._step)
        return str(self.memory(address, length), "utf-8", "replace")

    def last_words(self) -> str:
        """After a Fault, the beginning of what the step had printed."""
        length = min(int.from_bytes(self._view[_CONTROL + 84 : _CONTROL + 88], "little"), _INBOX_BYTES)
        text = str(self._view[_INBOX : _INBOX + length], "utf-8", "ignore")
        return text + "…\n" if length == _INBOX_BYTES else text

    def require_room(self, size: int) -> Slices[None]:
        """Raises Fault unless `size` more bytes can be allocated."""
        _REQUEST.pack_into(self._view, _CONTROL, 0, 0, size)
        yield from self._call(self._export("probe"))

    def limit_memory(self, size: int) -> None:
        self._store.set_limits(memory_size=size)

    def grow_to(self, size: int) -> None:
        if size > self.size:
            self._memory.grow(self._store, (size - self.size) // _WASM_PAGE)
            self.size = self._memory.data_len(self._store)

    def memory(self, address: int, length: int) -> memoryview:
        """A window on the guest's memory. It must not outlive the guest."""
        if not 0 <= address <= address + length <= self.size:
            raise Fault("memory")
        return self._view[address : address + length]

    def freeze(self) -> Slices[Image]:
        image = Image()
        for start in range(0, self.size, _COPY_SLICE):
            if start:
                yield SLICE_FUEL
            image.append(self.memory(start, min(_COPY_SLICE, self.size - start)))
        if image.shared:
            image.place(self._base)  # gives up our own copy of every page
        return image

    def _export(self, name: str) -> int:
        return ctypes.addressof(cast(wasmtime.Func, self._glue[name])._func)

    def _send(self, text: bytes, time: int) -> Slices[None]:
        _REQUEST.pack_into(self._view, _CONTROL, time, 0, len(text))
        yield from self._call(self._export("reserve"))
        _, address, _ = _REQUEST.unpack_from(self._view, _CONTROL)
        self.memory(address, len(text))[:] = text

    def _call(self, function: int) -> Slices[tuple[int, int]]:
        context, returned, at = self._context, self._returned, self._returned_at
        _set_fuel(context, self.fuel)
        future = self._store.call = _start(context, function, None, 0, None, 0, at, at + 8)
        try:
            while not _poll(future):
                yield SLICE_FUEL
        finally:
            self._store.end_call()
        if returned[0] or returned[1]:
            raise self._failure()
        _get_fuel(context, at + 16)
        self.fuel = returned[2]
        status, address, length, pages = _REPLY.unpack_from(self._view, _CONTROL + 16)
        self.size = pages * _WASM_PAGE
        if status:
            raise Fault("memory")
        return address, length

    def _failure(self) -> Exception:
        trap, error, _ = self._returned
        self._returned[0] = self._returned[1] = 0
        if error:
            return wasmtime.WasmtimeError._from_ptr(ctypes.cast(error, ctypes.POINTER(ffi.wasmtime_error_t)))
        with wasmtime.Trap._from_ptr(ctypes.cast(trap, ctypes.POINTER(ffi.wasm_trap_t))) as cause:
            code = cause.trap_code
        if self._store.get_fuel() == 0:
            return Fault("fuel")
        # The guest's stack lies at the bottom of its memory, so overflowing it is an access out of bounds.
        if code in (wasmtime.TrapCode.STACK_OVERFLOW, wasmtime.TrapCode.MEMORY_OUT_OF_BOUNDS):
            return Fault("stack")
        return Fault("memory")  # the guest's Rust aborts when it cannot allocate
