"""A script's source in pieces, each with the kind of token that gives it a colour."""

import functools

from pygments.lexers.javascript import TypeScriptLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Number, Operator, String, is_token_subtype

LONGEST_COLOURED = 20_000

_KINDS = [
    (Comment, "comment"),
    (String, "string"),
    (Number, "literal"),
    (Keyword.Constant, "literal"),
    (Keyword.Type, ""),  # the lexer takes whatever follows a colon for a type
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
]


@functools.lru_cache(maxsize=256)
def _pieces(source: str, language: str | None) -> list[tuple[str, str]]:
    lexer = PythonLexer() if language == "python" else TypeScriptLexer()
    pieces: list[tuple[str, str]] = []
    before = ("", "")
    for _, token, text in lexer.get_tokens_unprocessed(source):
        kind = next((kind for parent, kind in _KINDS if is_token_subtype(token, parent)), "")
        kind, before = "tool" if before == ("tools", ".") else kind, (before[1], text)
        if pieces and pieces[-1][0] == kind:
            text = pieces.pop()[1] + text
        pieces.append((kind, text))
    return pieces


def coloured(source: str, language: str | None) -> list[tuple[str, str]]:
    """Whatever a lexer makes of it, the pieces add up to the source."""
    pieces = _pieces(source, language) if len(source) <= LONGEST_COLOURED else []
    return pieces if "".join(text for _, text in pieces) == source else [("", source)]
