"""Function bodies: giving their references new numbers, and making every recursion use the guest's stack.

A WebAssembly program has two stacks. The guest's lies in its memory, holds only variables whose address is
taken, and is the one that CPython watches. The native one holds the rest, in frames whose size depends on the
processor. C code that recursed on the native stack alone would escape CPython's guard, and be stopped at
another depth on another machine, so a journal might not replay there.

Any recursion goes through an indirect call, or through a direct call that closes a cycle. Each of those is
made to take some of the guest's stack while it runs, which then always runs out first.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .binary import GLOBAL_GET, Reader, constant, number

_BRANCH_TABLE, _CALL, _CALL_INDIRECT, _GLOBAL_SET = 0x0E, 0x10, 0x11, 0x24

# A run of instructions that refer to no function, type or global.
_PLAIN = re.compile(
    rb"""(?:
        [\x0c\x0d\x20-\x22\x3f-\x42] N             # branches, locals, the memory's size, integers
      | [\x00\x01\x05\x0b\x0f\x1a\x1b\x45-\xc4]    # no operand
      | [\x28-\x3e] N N                            # loads and stores
      | [\x02-\x04] [\x40\x7c-\x7f]                # blocks with at most one result
      | \x43 .{4} | \x44 .{8}                      # floats
      | \xfc (?: [\x00-\x07] | \x0a N N | \x0b N ) # saturating conversions, memory.copy and memory.fill
    )*+""".replace(b"N", rb"[\x80-\xff]*+."),
    re.VERBOSE | re.DOTALL,
)

_STACK_BYTES_PER_CALL = 128
_GET_STACK, _SET_STACK = b"\x23\0", b"\x24\0"
# The stack lies at the bottom of memory, so reading at its pointer traps once it has run out.
_TAKE_STACK = b"%b%b\x6b%b%b\x28\2\0\x1a" % (
    _GET_STACK,
    constant(_STACK_BYTES_PER_CALL),
    _SET_STACK,
    _GET_STACK,
)
_RETURN_STACK = b"%b%b\x6a%b" % (_GET_STACK, constant(_STACK_BYTES_PER_CALL), _SET_STACK)

Body = list[bytes | int]
"""Finished code, and between it the numbers of the functions that are called directly."""


class Numbering(NamedTuple):
    """What a library's own indexes become in the linked module."""

    types: Sequence[int]
    functions: Sequence[int]
    globals: Sequence[int | None]
    """A constant, or None for the stack pointer, which is the only global left."""


def renumber(code: bytes, numbering: Numbering) -> Body:
    reader = Reader(code)
    for _ in reader.count():  # the locals
        reader.number(), reader.number()
    body: Body = []
    copied = 0
    while True:
        plain = _PLAIN.match(code, reader.at)
        assert plain
        reader.at = start = plain.end()
        if start == len(code):
            return [*body, code[copied:]]
        opcode, operand = reader.number(), reader.number()
        if opcode == _BRANCH_TABLE:
            for _ in range(operand + 1):
                reader.number()
            continue
        body.append(code[copied:start])
        if opcode == _CALL:
            body.append(numbering.functions[operand])
        elif opcode == _CALL_INDIRECT:
            reader.number()  # the only table
            body.append(b"%b\x11%b\0%b" % (_TAKE_STACK, number(numbering.types[operand]), _RETURN_STACK))
        elif opcode == GLOBAL_GET:
            value = numbering.globals[operand]
            body.append(_GET_STACK if value is None else constant(value))
        else:
            assert opcode == _GLOBAL_SET and numbering.globals[operand] is None, f"instruction {opcode:#x}"
            body.append(_SET_STACK)
        copied = reader.at


def assemble(bodies: Sequence[Body], roots: Iterable[int]) -> dict[int, bytes]:
    """The code of every function that `roots` can reach, by a search in depth."""
    done: dict[int, bytes] = {}
    for root in roots:
        # The functions that the search is inside, with their finished pieces. A call to one closes a cycle.
        path: dict[int, list[bytes]] = {} if root in done else {root: []}
        while path:
            function, pieces = next(reversed(path.items()))
            for piece in bodies[function][len(pieces) :]:
                if isinstance(piece, bytes):
                    pieces.append(piece)
                elif piece in done:
                    pieces.append(b"\x10" + number(piece))
                elif piece in path:
                    pieces.append(b"%b\x10%b%b" % (_TAKE_STACK, number(piece), _RETURN_STACK))
                else:
                    path[piece] = []
                    break
            else:
                done[function] = b"".join(path.pop(function))
    return done
