"""Source text as bytes, and changes to it that keep every line where it is."""

from tree_sitter import Node

from .errors import SourceError

_TO_SPACES = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))
_COMMENTS = ("comment", "html_comment", "hash_bang_line")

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
    return [child for child in node.children if child.type not in _COMMENTS]


def field(node: Node, name: str) -> Node:
    """A child that the grammar guarantees."""
    child = node.child_by_field_name(name)
    assert child is not None, (node.type, name)
    return child


class Edits:
    """Changes to `code`, by byte offset. Callers add outer constructs before inner ones."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        self._changes: list[tuple[int, int, int, int, bytes]] = []

    def text(self, node: Node) -> str:
        return decode(self.code[node.start_byte : node.end_byte])

    def error(self, node: Node, message: str) -> SourceError:
        return error_at(self.code, node.start_byte, message)

    def open(self, offset: int, text: str) -> None:
        """Insert the beginning of a construct."""
        self._changes.append((offset, _OPEN, len(self._changes), offset, encode(text)))

    def close(self, offset: int, text: str) -> None:
        """Insert the end of a construct. Inner constructs end first."""
        self._changes.append((offset, _CLOSE, -len(self._changes), offset, encode(text)))

    def replace(self, node: Node, text: str = "") -> None:
        self.overwrite(node.start_byte, node.end_byte, text)

    def overwrite(self, start: int, end: int, text: str = "") -> None:
        """Blank a range and write `text` over its beginning, so that later columns stay if it fits."""
        first, newline, rest = self.code[start:end].translate(_TO_SPACES).partition(b"\n")
        replacement = encode(text).ljust(len(first)) + newline + rest
        self._changes.append((start, _REPLACE, len(self._changes), end, replacement))

    def apply(self) -> bytes:
        pieces = []
        done = 0
        for start, _, _, end, replacement in sorted(self._changes):
            if start >= done:
                pieces += (self.code[done:start], replacement)
                done = end
        pieces.append(self.code[done:])
        return b"".join(pieces)
