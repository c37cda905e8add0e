"""One running guest: text in, text out, in slices of fuel.

A guest's last module is its *glue*. That exports `step`, `reserve` and `probe`, which take no arguments, so
that a whole step is one call. They and the host talk through a control block in the guest's memory:

      0 time in ms (i64)    8 input address    12 input length                      written by the host
     16 status             20 output address   24 output length   28 memory pages   read by the host
     84 how many bytes of output the inbox holds
     92 a question's address, or 0   96 its length   100 where the answer goes   104 the room there
    128 the inbox, for inputs of up to 16 KiB, and then for a copy of what the step prints

A status other than 0 means that the guest could not allocate.

A guest that wants data waits for the end of its slice, with a question in the control block. The host then
writes the answer's length at 104, the answer if it fits, and 0 at 92.
"""

import ctypes
import struct
from typing import Any, cast

import wasmtime
from wasmtime import _ffi as ffi

from forkpoint.errors import ForkpointError
from forkpoint.languages.protocol import SLICE_FUEL, Slices
from forkpoint.languages.wasm.image import Image
from forkpoint.languages.wasm.modules import Cause, Program

_WASM_PAGE = 65536
_COPY_SLICE = 8 * 2**20

_INBOX_BYTES = 16384
_REQUEST = struct.Struct("<qII")
_REPLY = _QUESTION = struct.Struct("<IIII")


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

    def __init__(self, cause: Cause) -> None:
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
    def __init__(self, program: Program, image: Image | None = None) -> None:
        store = self._store = _Store(program.engine)
        store.set_fuel(SLICE_FUEL)
        # Linking checks the name and type of every export that the glue uses.
        with wasmtime.Linker(program.engine) as linker:
            for module, names in program.modules:
                instance = _instantiate(linker, store, module)
                for name in names:
                    linker.define_instance(store, name, instance)
            self._glue = instance.exports(store)
            self._memory = cast(wasmtime.Memory, linker.get(store, program.memory_from, "memory"))
        self._control, self._inbox = program.control, program.control + 128
        self._abort_means, self._answer = program.abort_means, program.answer
        ffi.wasmtime_context_fuel_async_yield_interval(store._context(), SLICE_FUEL)
        self._context = ctypes.addressof(store._context().contents)
        self._step = self._export("step")
        self._returned = (ctypes.c_uint64 * 3)()  # trap, error, fuel left
        self._returned_at = ctypes.addressof(self._returned)

        # wasmtime reserves all 4 GiB up front, so the memory never moves. Only `size` bytes may be touched.
        self._base = ctypes.addressof(self._memory.data_ptr(store).contents)
        self._view = memoryview((ctypes.c_ubyte * 2**32).from_address(self._base)).cast("B")
        self.size: int = self._memory.data_len(store)
        self._limit: int | None = None
        self.fuel = 0
        """What `step` may still burn."""
        if image is not None:
            self.grow_to(image.size)
            image.place(self._base)

    def call(self, name: str) -> Slices[tuple[int, int]]:
        """Runs an export of the glue. Returns the address and the length of its output."""
        return self._call(self._export(name))

    def step(self, text: bytes, time: int) -> Slices[str]:
        """Hands text to the bridge, runs until nothing more can happen, and returns what it says."""
        if len(text) <= _INBOX_BYTES:
            _REQUEST.pack_into(self._view, self._control, time, self._inbox, len(text))
            self._view[self._inbox : self._inbox + len(text)] = text
        else:
            yield from self.send(text, time)
        address, length = yield from self._call(self._step)
        return str(self.memory(address, length), "utf-8", "replace")

    def last_words(self) -> str:
        """After a Fault, the beginning of what the step had printed."""
        length = min(
            int.from_bytes(self._view[self._control + 84 : self._control + 88], "little"), _INBOX_BYTES
        )
        text = str(self._view[self._inbox : self._inbox + length], "utf-8", "ignore")
        return text + "…\n" if length == _INBOX_BYTES else text

    def require_room(self, size: int) -> Slices[None]:
        """Raises Fault unless `size` more bytes can be allocated."""
        _REQUEST.pack_into(self._view, self._control, 0, 0, size)
        yield from self.call("probe")

    def limit_memory(self, size: int) -> None:
        if size != self._limit:
            self._store.set_limits(memory_size=size)
            self._limit = size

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

    def send(self, text: bytes, time: int = 0) -> Slices[None]:
        """Makes `text` the input, in memory that the guest allocates."""
        _REQUEST.pack_into(self._view, self._control, time, 0, len(text))
        yield from self.call("reserve")
        _, address, _ = _REQUEST.unpack_from(self._view, self._control)
        self.memory(address, len(text))[:] = text

    def _call(self, function: int) -> Slices[tuple[int, int]]:
        context, returned, at = self._context, self._returned, self._returned_at
        _set_fuel(context, self.fuel)
        future = self._store.call = _start(context, function, None, 0, None, 0, at, at + 8)
        try:
            while not _poll(future):
                self._answer_question()
                yield SLICE_FUEL
        finally:
            self._store.end_call()
        if returned[0] or returned[1]:
            raise self._failure()
        _get_fuel(context, at + 16)
        self.fuel = returned[2]
        status, address, length, pages = _REPLY.unpack_from(self._view, self._control + 16)
        self.size = pages * _WASM_PAGE
        if status:
            raise Fault("memory")
        return address, length

    def _answer_question(self) -> None:
        question, length, address, room = _QUESTION.unpack_from(self._view, self._control + 92)
        if not (question and self._answer):
            return
        self.size = _REPLY.unpack_from(self._view, self._control + 16)[3] * _WASM_PAGE
        answer = self._answer(str(self.memory(question, length), "utf-8", "replace")).encode()
        if len(answer) <= room:
            self.memory(address, len(answer))[:] = answer
        _QUESTION.pack_into(self._view, self._control + 92, 0, 0, 0, len(answer))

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
        return Fault(self._abort_means)


def _instantiate(linker: wasmtime.Linker, store: _Store, module: wasmtime.Module) -> wasmtime.Instance:
    try:
        return linker.instantiate(store, module)
    except wasmtime.WasmtimeError as error:
        if "mmap failed" not in str(error):
            raise
        raise ForkpointError(
            "The system refused the address space for an interpreter. Each one reserves a little over 4 GiB, "
            "of which it uses only what its scripts need. Lift this process's limit on address space "
            "(`ulimit -v`, RLIMIT_AS), and limit its memory with a cgroup or Limits(memory_bytes=...)."
        ) from error
