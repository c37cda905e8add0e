"""Parse a script, making up for the places where the grammars differ from the language.

The grammar reads a *view*: the script with a few bytes swapped and none added, so that every offset
in the tree is also an offset in the script. The engine still gets the script's own bytes.
"""

from tree_sitter import Language, Tree

from .explain import describe
from .grammar import Locator, javascript, parse_tree, typescript
from .newer_types import hide_tag_arguments, simplify_types
from .survey import Survey
from .text import COMMENTS, error_at

# Every repair parses the script again, so a long script gets fewer of them.
_REPAIR_BYTES = 1_000_000
_MAX_REPAIRS = 100
_WHITESPACE = b" \t\n\v\f"

# Swaps that keep the structure: a tagged template may hold any escape, and the grammars take a line
# that begins with `in_stock` for the operator `in`.
_HARMLESS = [(b"\\u", b"\\n"), (b"\\x", b"\\n")] + [
    (word + bytes([following]), word.upper() + bytes([following]))
    for word in (b"in", b"instanceof")
    for following in b"_$0123456789"
]


def parse(code: bytes, *, allow_types: bool) -> tuple[Survey, bool]:
    """The surveyed tree, and whether it is TypeScript."""
    view = _readable(code)
    plain = _Attempt(javascript(), code, view)
    if plain.survey and plain.survey.markup is None and not (allow_types and plain.survey.generic_call):
        return plain.survey, False
    typed = _Attempt(typescript(), code, hide_tag_arguments(view)) if allow_types else None
    if typed and typed.survey:
        return typed.survey, True
    plain.repair()
    if plain.survey and plain.survey.markup is None and not (typed and plain.survey.generic_call):
        return plain.survey, False
    if typed:
        typed.repair()
        if typed.survey:
            return typed.survey, True
    if plain.survey:
        if plain.survey.markup is None:
            return plain.survey, False
        raise error_at(code, plain.survey.markup, "JSX is not supported. Put the markup in a string.")
    # The grammar that read further is the one that the script was meant for.
    failed = typed if typed and typed.stuck > plain.stuck else plain
    raise describe(code, failed.tree.root_node, failed.stuck)


def _readable(code: bytes) -> bytes:
    """Hide NUL and lone surrogates, which the parser takes for the end of the text and for bad UTF-8."""
    view = code.replace(b"\0", b"_")
    # 0xED begins the surrogates and the last Hangul syllables; after 0xEB all of these are Hangul.
    return view.replace(b"\xed", b"\xeb")


class _Attempt:
    """One grammar's reading of a script. `survey` is None while that reading has errors."""

    def __init__(self, language: Language, code: bytes, view: bytes) -> None:
        self._language = language
        self._code = code
        self._view = view
        self.stuck = 0
        self.tree, self.survey = self._read()

    def _read(self) -> tuple[Tree, Survey | None]:
        tree = parse_tree(self._language, self._view)
        if tree.root_node.has_error:
            return tree, None
        survey = Survey(tree, self._code, self._view)
        if not survey.misread:
            return tree, survey
        self._view = _with_gaps(self._view, survey.misread)
        tree = parse_tree(self._language, self._view)
        return tree, None if tree.root_node.has_error else Survey(tree, self._code, self._view)

    def repair(self) -> None:
        """Apply the rule that the grammars only approximate: a semicolon is implied before a token
        that cannot continue the line before."""
        if self.survey:
            return
        view = self._view
        for old, new in _HARMLESS:
            view = view.replace(old, new)
        if self._language is not javascript():
            view = simplify_types(view)
        if view != self._view:
            self._view = view
            self.tree, self.survey = self._read()
        repairs_left = min(_MAX_REPAIRS, 1 + _REPAIR_BYTES // len(view))
        locator = Locator()
        tree, passed = self.tree, -1
        while not self.survey:
            stuck = locator.stuck_at(tree, self._view)
            if stuck <= passed:
                return  # The semicolon did not help, so the mistake is where it was put.
            self.tree, self.stuck = tree, stuck
            if not repairs_left:
                return
            start, passed = self._gap(stuck)
            if self._may_end_statement(start, passed):
                gaps = [(start, passed, True)]
            else:
                # A line that was wrongly joined to the one before can go wrong further on.
                gaps, passed = Survey(tree, self._code, self._view, until=stuck).misread, -1
            if not gaps:
                return
            repairs_left -= 1
            self._view = _with_gaps(self._view, gaps)
            tree, self.survey = self._read()

    def _gap(self, offset: int) -> tuple[int, int]:
        """The white space and comments around an offset."""
        view = self._view
        start = offset
        while start:
            if view[start - 1] in _WHITESPACE:
                start -= 1
                continue
            node = self.tree.root_node.descendant_for_byte_range(start - 1, start)
            if node is None or node.type not in COMMENTS:
                break
            start = node.start_byte
        return start, len(view) - len(view[offset:].lstrip(_WHITESPACE))

    def _may_end_statement(self, start: int, end: int) -> bool:
        view = self._view
        if start == 0 or b"\n" not in view[start:end] or view[end : end + 1] in (b"", b"}"):
            return False
        before = self.tree.root_node.descendant_for_byte_range(start - 1, start)
        if before is None or before.type in ("string_fragment", "escape_sequence", "regex_pattern"):
            return False
        # A quote ends a statement only if it ends a string.
        parent = before.parent if before.type in ("'", '"') else None
        return parent is None or (parent.type == "string" and parent.end_byte == start)


def _with_gaps(view: bytes, gaps: list[tuple[int, int, bool]]) -> bytes:
    """Fill gaps between tokens with spaces, ending with a semicolon where asked."""
    changed = bytearray(view)
    for start, end, semicolon in gaps:
        changed[start:end] = (b";" if semicolon else b"").rjust(end - start)
    return bytes(changed)
