"""Say what is wrong at the place where the parser got stuck, and how to fix it."""

from collections.abc import Iterator

from tree_sitter import Node

from .errors import SourceError
from .text import COMMENTS, error_at, position

_CLOSERS = {"(": ")", "[": "]", "{": "}", "${": "}", "`": "`", '"': '"', "'": "'"}
_PYTHON_WORDS = ("def", "elif", "except", "lambda", "not", "and", "or", "is")
_LONGEST_WORD = 40


def describe(code: bytes, root: Node, stuck: int) -> SourceError:
    opened: list[Node] = []
    before: Node | None = None
    for before in tokens(root, stuck):
        if opened and before.type == _CLOSERS[opened[-1].type]:
            opened.pop()
        elif before.type in _CLOSERS:
            opened.append(before)
    offset = len(code) - len(code[stuck:].lstrip())
    innermost = opened[-1] if opened else None
    if innermost and innermost.type in ('"', "'"):
        message = (
            f"This string has no closing {innermost.type} on its line. "
            "Close it, or use backticks for text of several lines."
        )
        return error_at(code, innermost.start_byte, message)
    unclosed_template = innermost and innermost.type == "`" and code.find(b"`", stuck) < 0
    # The grammar reads an unclosed comment as a slash and more.
    slash = before.start_byte - (before.type == "regex_pattern") if before else 0
    if code.startswith(b"/*", slash):
        return error_at(code, slash, "This comment is never closed. Add */ where it should end.")
    if before and before.type == "regex_pattern":
        return error_at(code, slash, "This regular expression has no closing / on its line. Add it.")
    if offset == len(code) or unclosed_template:
        if innermost:
            message = f"This {innermost.type} is never closed. Add the missing {_CLOSERS[innermost.type]}"
            return error_at(code, innermost.start_byte, message + " where it should end.")
        message = "The script ends in the middle of a statement. Finish the statement."
        return error_at(code, before.start_byte if before else 0, message)
    token = _word(code, offset)
    previous = _word(code, before.start_byte) if before else ""
    shown = f"'{token}'" if token.isprintable() else f"character U+{ord(token[0]):04X}"
    return error_at(code, offset, f"Unexpected {shown}. {_advice(code, token, previous, innermost)}")


def _advice(code: bytes, token: str, previous: str, innermost: Node | None) -> str:
    if token == "#":
        return "Comments begin with //."
    if token in _PYTHON_WORDS or previous in _PYTHON_WORDS:
        return "Write JavaScript, not Python."
    if innermost is None:
        if token in ")]}":
            return "Nothing is open here: remove it, or add the bracket that it should close."
        return "Look for a missing operator, value, quote or semicolon just before it."
    line, _ = position(code, innermost.start_byte)
    closer = _CLOSERS[innermost.type]
    return (
        f"Look for a missing comma, operator or value before it, "
        f"or a missing {closer} for the {innermost.type} on line {line}."
    )


def tokens(root: Node, end: int) -> Iterator[Node]:
    """The tokens that are really in the text, up to `end`."""
    pending = [root]
    while pending:
        node = pending.pop()
        if node.start_byte >= end:
            return
        if node.child_count:
            pending += reversed(node.children)
        elif not node.is_missing and node.type not in COMMENTS:
            yield node


def _word(code: bytes, offset: int) -> str:
    """The word at an offset, or else the one character."""
    text = code[offset : offset + _LONGEST_WORD].decode("utf-8", "replace")
    length = next((index for index, each in enumerate(text) if not (each.isalnum() or each in "_$")), None)
    return text[:length] or text[0]
