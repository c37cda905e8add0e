"""TypeScript that the grammar does not know, respelled in the parser's view as something that it does.

Each swap keeps the length and the lines. Only the view changes, so a match inside a string or a comment does
no harm. A word that is hidden is inside a type, which is erased as a whole, or is a modifier that the grammar
sees as another, or is a name or a keyword that stays as it was written.
"""

import re

_NAME = rb"[\w$\x80-\xff]+"
_BEFORE_NAME = rb"[ \t]+(?!(?:in|instanceof|as|satisfies|of)\b)[\w$#\x80-\xff]"

# The first group of each pattern is replaced.
_SWAPS = [
    (re.compile(pattern), new)
    for pattern, new in [
        # interface Box<in out T>
        (rb"[<,]\s*(?:const[ \t]+)?((?:in[ \t]+)?(?:in|out))(?=[ \t]+%b\s*(?:[,>=]|extends\b))" % _NAME, b""),
        # export type * as names from "module"
        (rb"\bexport[ \t]+type[ \t]*(\*(?:[ \t]*as[ \t]+%b)?[ \t]?)(?=\s*from\b)" % _NAME, b"{}"),
        # import("module").Name<T> and import("module").Name[]
        (rb"""\b(import\((?:"[\w@./:-]*"|'[\w@./:-]*')\))(?=(?:\.%b)+(?:<|\[\]))""" % _NAME, b"_"),
        # keyof readonly string[]
        (rb"\bkeyof[ \t]+(readonly)\b", b""),
        # static accessor count, and abstract accessor count
        (rb"\b(?:static|abstract|override)[ \t]+(accessor)(?=%b)" % _BEFORE_NAME, b"readonly"),
        # abstract override readonly count: number
        (rb"\babstract[ \t]+(override)(?=%b)" % _BEFORE_NAME, b""),
        # static [key: string]: T
        (rb"\b(static)(?=[ \t]+(?:readonly[ \t]+)?\[%b[ \t]*:)" % _NAME, b""),
        # A field, a label or a variable whose name is a keyword only in other places.
        (rb"\b(abstract|any|boolean|never|number|object|readonly|string|symbol|unknown)(?=\??:)", b"_"),
        # using file: File = open()
        (rb"\b((?:await[ \t]+)?using)(?=[ \t]+%b[ \t]*:)" % _NAME, b"const"),
    ]
]

# What the type arguments of sql<Row[]>`...` may hold: nothing that opens a string or a comment.
_TYPE_TEXT = re.compile(rb"""(?:[\w\s.,:;?|&<>\[\]{}\x80-\xff]|"[\w .-]*"|'[\w .-]*')+""")
_MAX_TYPE_BYTES = 2000


def hide_tag_arguments(view: bytes) -> bytes:
    """The grammar takes them for two comparisons. As a row of `!` marks they are erased all the same."""
    changed = bytearray(view)
    for match in re.finditer(rb"(?<=[^`]>)`", view):
        end = match.start()
        # An opening bracket is never sought past the previous template, so no byte is read twice.
        first = max(end - _MAX_TYPE_BYTES, view.rfind(b"`", 0, end) + 1, 1)
        depth = 0
        for start in range(end - 1, first - 1, -1):
            depth += (view[start] == ord(">")) - (view[start] == ord("<"))
            if depth == 0:
                if _are_tag_arguments(view, start, end):
                    changed[start:end] = b"!" * (end - start)
                break
    return bytes(changed)


def _are_tag_arguments(view: bytes, start: int, end: int) -> bool:
    text = view[start:end]
    follows_name = re.match(_NAME, view[start - 1 : start])
    return bool(follows_name and _TYPE_TEXT.fullmatch(text)) and text.count(b"{") == text.count(b"}")


def simplify_types(view: bytes) -> bytes:
    changed = bytearray(view)
    for pattern, new in _SWAPS:
        for match in pattern.finditer(view):
            start, end = match.span(1)
            if len(new) <= end - start:
                changed[start:end] = new.ljust(end - start, b"_" if new == b"_" else b" ")
    return bytes(changed)
