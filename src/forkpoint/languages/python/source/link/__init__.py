"""Links shared libraries into one WebAssembly module that imports nothing.

Every address is fixed, so the module's memory is the whole state of the program:

    the stack | the control block | each library's data | the heap

The stack comes first so that overflowing it traps. A function is taken from the first library that exports
it, which lets `system.wat` replace parts of libc. One that no library has becomes a trap.
"""

from collections.abc import Sequence
from typing import NamedTuple

from . import binary
from .binary import FUNCTION, GLOBAL, Import, Library, constant, number, sized, vector
from .code import Body, Numbering, assemble, renumber

_PAGE_BYTES = 65536
_ALIGNMENT = 64
_TRAP, _NOTHING = b"\0\0\x0b", b"\0\x0b"
_INITIALISERS = ("__wasm_apply_data_relocs", "_initialize")


class Linked(NamedTuple):
    module: bytes
    data: bytes
    """What the memory must hold, from the end of the stack on, before `initialize` is called."""


class _Placed(NamedTuple):
    library: Library
    address: int
    first_slot: int
    first_function: int

    def own_function(self, index: int) -> int:
        return self.first_function + index - len(self.library.imported_functions)


def link(binaries: Sequence[bytes], exports: Sequence[str], stack_bytes: int) -> Linked:
    """The module exports `memory`, `initialize`, and the functions that are named."""
    return _Linker([Library(each) for each in binaries], stack_bytes).link(exports)


class _Linker:
    def __init__(self, libraries: list[Library], stack_bytes: int) -> None:
        self._stack_bytes = stack_bytes
        self._types: dict[bytes, int] = {}
        self._function_types: list[int] = []
        self._functions: dict[str, int] = {}
        self._addresses: dict[str, int] = {}
        self._placed: list[_Placed] = []
        address, slot = stack_bytes + _PAGE_BYTES, 1  # slot 0 is the null pointer
        for library in libraries:
            self._place(_Placed(library, address, slot, len(self._function_types)))
            address = _round_up(address + library.data_bytes, _ALIGNMENT)
            slot += len(library.table)
        self._heap = _round_up(address, _PAGE_BYTES)
        self._addresses |= {"__stack_low": 0, "__stack_high": stack_bytes}
        self._addresses |= {"__heap_base": self._heap, "__heap_end": self._heap + _PAGE_BYTES}
        self._bodies: list[Body] = [[] for _ in self._function_types]
        self._table: list[int] = []

    def link(self, exports: Sequence[str]) -> Linked:
        functions = [self._number_functions(each) for each in self._placed]
        for placed, numbers in zip(self._placed, functions, strict=True):
            self._table += [numbers[index] for index in placed.library.table]
        data = bytearray(self._heap - self._stack_bytes)
        for placed, numbers in zip(self._placed, functions, strict=True):
            types = [self._type(each) for each in placed.library.types]
            numbering = Numbering(types, numbers, self._number_globals(placed))
            for index, code in enumerate(placed.library.bodies, placed.first_function):
                self._bodies[index] = renumber(code, numbering)
            for offset, content in placed.library.segments:
                start = placed.address - self._stack_bytes + offset
                data[start : start + len(content)] = content
        exported = {name: self._functions[name] for name in exports} | {"initialize": self._initialiser()}
        return Linked(self._module(exported), bytes(data))

    def _place(self, placed: _Placed) -> None:
        library = placed.library
        self._placed.append(placed)
        self._function_types += [self._type(library.types[each]) for each in library.function_types]
        for name, index in library.exports[FUNCTION].items():
            self._functions.setdefault(name, placed.own_function(index))
        for name, index in library.exports[GLOBAL].items():
            offset = library.globals[index - len(library.imported_globals)].offset
            self._addresses.setdefault(name, placed.address + offset)

    def _type(self, encoded: bytes) -> int:
        return self._types.setdefault(encoded, len(self._types))

    def _add_function(self, type: bytes, body: Body) -> int:
        self._function_types.append(self._type(type))
        self._bodies.append(body)
        return len(self._bodies) - 1

    def _number_functions(self, placed: _Placed) -> list[int]:
        library, numbers = placed.library, []
        for wanted in library.imported_functions:
            # `now` of `wasi:clocks/wall-clock@0.2.0` is exported as `wall-clock now`.
            interface = wanted.module.partition("/")[2].partition("@")[0]
            found = self._functions.get(f"{interface} {wanted.name}".lstrip())
            if found is None:
                stub = _NOTHING if wanted.name.startswith("[resource-drop]") else _TRAP
                found = self._add_function(library.types[wanted.type], [stub])
            numbers.append(found)
        return [*numbers, *range(placed.first_function, placed.first_function + len(library.bodies))]

    def _number_globals(self, placed: _Placed) -> list[int | None]:
        values = [self._imported_global(each, placed) for each in placed.library.imported_globals]
        for base, offset in placed.library.globals:
            values.append(offset if base is None else (values[base] or 0) + offset)
        return values

    def _imported_global(self, wanted: Import, placed: _Placed) -> int | None:
        if wanted.module == "GOT.mem":
            return self._addresses[wanted.name]
        if wanted.module == "GOT.func":
            if (function := self._functions.get(wanted.name)) is None:
                return 0
            if function not in self._table:
                self._table.append(function)
            return self._table.index(function) + 1
        bases = {"__memory_base": placed.address, "__table_base": placed.first_slot, "__stack_pointer": None}
        return bases[wanted.name]

    def _initialiser(self) -> int:
        calls = [
            placed.own_function(placed.library.exports[FUNCTION][name])
            for name in _INITIALISERS
            for placed in self._placed
            if name in placed.library.exports[FUNCTION]
        ]
        return self._add_function(b"\x60\0\0", [b"\0", *calls, b"\x0b"])

    def _module(self, exported: dict[str, int]) -> bytes:
        code = assemble(self._bodies, [*exported.values(), *self._table])
        slots = number(len(self._table) + 1)
        exports = [sized(name.encode()) + b"\0" + number(index) for name, index in exported.items()]
        sections = {
            binary.TYPES: list(self._types),
            binary.FUNCTIONS: [number(each) for each in self._function_types],
            binary.TABLES: [b"\x70\1" + slots + slots],
            binary.MEMORIES: [b"\0" + number(self._heap // _PAGE_BYTES + 1)],
            binary.GLOBALS: [b"\x7f\1" + constant(self._stack_bytes) + b"\x0b"],
            binary.EXPORTS: [*exports, sized(b"memory") + b"\2\0"],
            binary.ELEMENTS: [b"\0" + constant(1) + b"\x0b" + vector([number(each) for each in self._table])],
            binary.CODE: [sized(code.get(index, _TRAP)) for index in range(len(self._bodies))],
        }
        return binary.HEADER + b"".join(
            bytes([kind]) + sized(vector(each)) for kind, each in sections.items()
        )


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
