"""Source text as bytes, and changes to it that keep every line where it is."""

from bisect import bisect_right

from tree_sitter import Node

from .errors import SourceError

_TO_SPACES = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))
COMMENTS = ("comment", "html_comment", "hash_bang_line")

# Where several changes meet, what ends comes first, then what begins, then the text itself.
_CLOSE, _OPEN, _REPLACE = range(3)


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(code: bytes) -> str:
    return code.decode("utf-8", "surrogatepass")


def error_at(code: bytes, offset: int, message: str) -> SourceError:
    return SourceError(message, *position(code, offset))


def position(code: bytes, offset: int) -> tuple[int, int]:
    start = code.rfind(b"\n", 0, offset) + 1
    characters = sum(byte & 0xC0 != 0x80 for byte in code[start:offset])
    return code.count(b"\n", 0, start) + 1, characters + 1


def parts(node: Node) -> list[Node]:
    """A node's children, without comments."""
    return [child for child in node.children if child.type not in COMMENTS]


def field(node: Node, name: str) -> Node:
    """A child that the grammar guarantees."""
    child = node.child_by_field_name(name)
    assert child is not None, (node.type, name)
    return child


class Edits:
    """Changes to `code`, by byte offset. They may be added in any order."""

    def __init__(self, code: bytes, token_ends: list[int]) -> None:
        self.code = code
        self._token_ends = token_ends
        self._changes: list[tuple[int, int, int, int, int, bytes]] = []

    def text(self, node: Node) -> str:
        return decode(self.code[node.start_byte : node.end_byte])

    def error(self, node: Node, message: str) -> SourceError:
        return error_at(self.code, node.start_byte, message)

    def token_end(self, offset: int) -> int:
        """The last end of a token up to `offset`. A node's own end can lie after a trailing comment."""
        return self._token_ends[bisect_right(self._token_ends, offset) - 1]

    def wrap(self, start: int, end: int, before: str = "", after: str = "") -> None:
        """Put text around a range. Of two wraps of one range, the first is outside.

        `before` goes right after the token before the range. That is usually on an earlier line,
        where it moves no column that an error could point at.
        """
        start, end = self.token_end(start), self.token_end(end)
        order = len(self._changes)
        if before:
            self._changes.append((start, _OPEN, -end, order, start, encode(before)))
        if after:
            self._changes.append((end, _CLOSE, -start, -order, end, encode(after)))

    def around(self, node: Node, before: str = "", after: str = "") -> None:
        self.wrap(node.start_byte, node.end_byte, before, after)

    def begins_line(self, node: Node) -> bool:
        before = self.token_end(node.start_byte)
        return before == 0 or self.code.find(b"\n", before, node.start_byte) >= 0

    def insert(self, node: Node, text: str) -> None:
        """Put text right before a node, on its line: over its indentation, if that is long enough."""
        start, room = node.start_byte, len(text)
        indented = start >= room and self.code[start - room : start] == b" " * room
        self.overwrite(start - room if indented else start, start, text)

    def replace(self, node: Node, text: str = "") -> None:
        self.overwrite(node.start_byte, node.end_byte, text)

    def overwrite(self, start: int, end: int, text: str = "") -> None:
        """Blank a range and write `text` over its beginning, so that later columns stay if it fits."""
        first, newline, rest = self.code[start:end].translate(_TO_SPACES).partition(b"\n")
        replacement = encode(text).ljust(len(first)) + newline + rest
        self._changes.append((start, _REPLACE, end, len(self._changes), end, replacement))

    def apply(self) -> bytes:
        pieces: list[bytes] = []
        done = 0
        for start, _, _, _, end, replacement in sorted(self._changes):
            pieces += (self.code[done:start], replacement)
            done = max(done, end)
        pieces.append(self.code[done:])
        return b"".join(pieces)
