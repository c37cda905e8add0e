"""Run tree-sitter within a fixed amount of work."""

from functools import cache

import tree_sitter_javascript
from tree_sitter import Language, LogType, Parser, Point, Tree

from .text import error_at

# Work is counted in bytes read and in parser steps, never in time, so that every machine agrees.
_CHUNK = 256
_SPARE_READS = 16_384
_READS_PER_CHUNK = 24
_LOG_MESSAGES = 1_000_000

# Tree-sitter frees the ambiguous entries of its stack by recursion, and does not show how deep that is.
# On `{a:{a:{a:...` it overflows a thread's 8 MiB, and crashes the process, after some 600,000 steps.
_MAX_STEPS = 450_000
_STEPS_PER_REPORT = 100


@cache
def javascript() -> Language:
    return Language(tree_sitter_javascript.language())


@cache
def typescript() -> Language:
    import tree_sitter_typescript

    return Language(tree_sitter_typescript.language_typescript())


class _Reader:
    """Feeds text to the parser, and pretends that it has ended when the parser must stop."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        self.reads_left = _SPARE_READS + _READS_PER_CHUNK * (len(code) // _CHUNK)
        self.offset = 0

    def __call__(self, offset: int, _: Point) -> bytes:
        if self.reads_left <= 0:
            return b""
        self.offset = offset
        if offset < len(self.code):
            self.reads_left -= 1
        return self.code[offset : offset + _CHUNK]


def parse_tree(language: Language, code: bytes) -> Tree:
    reader = _Reader(code)
    reports = 0

    def progress(_offset: int, _has_error: bool) -> bool:
        nonlocal reports
        reports += 1
        if reports * _STEPS_PER_REPORT > _MAX_STEPS:
            reader.reads_left = 0
        return False

    # A parser holds state, so threads cannot share one. Making one costs little.
    tree = Parser(language).parse(reader, progress_callback=progress)
    if reports * _STEPS_PER_REPORT > _MAX_STEPS:
        message = (
            "The script has too much code to parse. Split it into several scripts, "
            "or put large data in a string and use JSON.parse."
        )
        raise error_at(code, reader.offset, message)
    if reader.reads_left <= 0:
        message = "The script is too tangled to parse. Look for an unclosed bracket, quote or comment."
        raise error_at(code, reader.offset, message)
    return tree


class Locator:
    """Finds where the parser got stuck. All its searches share one allowance of work.

    Error nodes show what recovery threw away, which can begin many lines before the mistake.
    Only the parser's log has the exact place, so this parses again, and listens.
    """

    def __init__(self) -> None:
        self._messages_left = _LOG_MESSAGES

    def stuck_at(self, tree: Tree, code: bytes) -> int:
        """The end of the last token that the parser could accept, in a tree with errors."""
        start = _last_sound_statement(tree)
        reader = _Reader(code[start:])
        furthest = (0, 0)
        stuck = False

        def log(_: LogType, message: str) -> None:
            nonlocal furthest, stuck
            if stuck or self._messages_left <= 0:
                reader.reads_left = 0
                return
            self._messages_left -= 1
            if message.startswith("process version:"):
                row, _separator, column = message.rpartition("row:")[2].partition(", col:")
                furthest = max(furthest, (int(row), int(column)))
            stuck = message.startswith("resume version:")

        Parser(tree.language, logger=log).parse(reader)
        if not stuck:
            return _first_error(tree)
        row, column = furthest
        return len(code) - len(reader.code.split(b"\n", row)[-1]) + column


def _last_sound_statement(tree: Tree) -> int:
    """Where to begin again, since logging is slow."""
    start = 0
    if not tree.root_node.is_error:
        for statement in tree.root_node.children:
            if statement.has_error:
                break
            if not statement.is_extra:
                start = statement.start_byte
    return start


def _first_error(tree: Tree) -> int:
    node = tree.root_node
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    return node.start_byte
