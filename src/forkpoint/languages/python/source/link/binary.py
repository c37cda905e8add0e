"""Reading and writing WebAssembly's binary format, as far as linking needs."""

from collections.abc import Sequence
from typing import NamedTuple

HEADER = b"\0asm\1\0\0\0"
CUSTOM, TYPES, IMPORTS, FUNCTIONS, TABLES, MEMORIES, GLOBALS, EXPORTS, _, ELEMENTS, CODE, DATA = range(12)
FUNCTION, TABLE, MEMORY, GLOBAL = range(4)
END, GLOBAL_GET, CONSTANT, ADD = 0x0B, 0x23, 0x41, 0x6A


class Reader:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self) -> int:
        """Also reads a byte below 128, and a signed number that is not negative."""
        value = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7

    def sized(self) -> bytes:
        return self.take(self.number())

    def count(self) -> range:
        return range(self.number())

    def address(self) -> "Address":
        base, offset = None, 0
        while (opcode := self.number()) != END:
            if opcode == GLOBAL_GET:
                base = self.number()
            elif opcode == CONSTANT:
                offset = self.number()
            else:
                assert opcode == ADD, "a constant expression is a sum"
        return Address(base, offset)


class Address(NamedTuple):
    """A constant expression: the index of a global, if there is one, and what is added to it."""

    base: int | None
    offset: int


class Import(NamedTuple):
    module: str
    name: str
    type: int = 0


class Library:
    """A shared library. Its imports come first in the numbering of its functions, and of its globals."""

    def __init__(self, binary: bytes) -> None:
        self.data_bytes = 0
        sections = dict.fromkeys(range(12), b"\0")
        file = Reader(binary, len(HEADER))
        while file.at < len(binary):
            kind, content = file.number(), file.sized()
            sections[kind] = content
            if kind == CUSTOM and (custom := Reader(content)).sized() == b"dylink.0":
                custom.number()  # the first subsection is about memory
                self.data_bytes = Reader(custom.sized()).number()
        read = {kind: Reader(content) for kind, content in sections.items()}

        self.types = [_function_type(read[TYPES]) for _ in read[TYPES].count()]
        self.imported_functions: list[Import] = []
        self.imported_globals: list[Import] = []
        for _ in read[IMPORTS].count():
            self._read_import(read[IMPORTS])
        self.function_types = [read[FUNCTIONS].number() for _ in read[FUNCTIONS].count()]
        self.bodies = [read[CODE].sized() for _ in read[CODE].count()]

        self.globals = []
        for _ in read[GLOBALS].count():
            kind_of_global = read[GLOBALS].take(2)
            assert kind_of_global == b"\x7f\0", "a global that changes would be state outside the memory"
            self.globals.append(read[GLOBALS].address())

        self.exports: dict[int, dict[str, int]] = {FUNCTION: {}, GLOBAL: {}}
        for _ in read[EXPORTS].count():
            name, kind = read[EXPORTS].sized().decode(), read[EXPORTS].number()
            self.exports[kind][name] = read[EXPORTS].number()

        self.table: list[int] = []
        if read[ELEMENTS].number():
            read[ELEMENTS].number(), read[ELEMENTS].address()  # one segment, at the start of our slots
            self.table = [read[ELEMENTS].number() for _ in read[ELEMENTS].count()]

        self.segments = []
        for _ in read[DATA].count():
            read[DATA].number()  # it is active, in the only memory
            self.segments.append((read[DATA].address().offset, read[DATA].sized()))

    def _read_import(self, reader: Reader) -> None:
        module, name, kind = reader.sized().decode(), reader.sized().decode(), reader.number()
        if kind == FUNCTION:
            self.imported_functions.append(Import(module, name, reader.number()))
        elif kind == GLOBAL:
            reader.take(2)
            self.imported_globals.append(Import(module, name))
        else:
            reader.take(kind == TABLE)
            for _ in range(1 + reader.number() % 2):  # a least size, and perhaps a greatest
                reader.number()


def _function_type(reader: Reader) -> bytes:
    return reader.take(1) + sized(reader.sized()) + sized(reader.sized())


def number(value: int, *, signed: bool = False) -> bytes:
    """`value` is not negative, even if it is to be read as signed."""
    out = bytearray()
    while value >= (0x40 if signed else 0x80):
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def constant(value: int) -> bytes:
    return bytes([CONSTANT]) + number(value, signed=True)


def sized(content: bytes) -> bytes:
    return number(len(content)) + content


def vector(items: Sequence[bytes]) -> bytes:
    return number(len(items)) + b"".join(items)
