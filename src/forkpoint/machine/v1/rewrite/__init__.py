"""Rewrite a script, as a model wrote it, into one that behaves like a line of a forgiving REPL."""

import tree_sitter_javascript
from tree_sitter import Language, Parser

from .completion import RESULT, keep_result
from .declarations import Declarations, lasting_names, quote
from .errors import SourceError
from .statements import inner_statements
from .text import Edits, decode, encode

__all__ = ["SourceError", "rewrite"]


def rewrite(source: str) -> str:
    code = encode(source.removeprefix("\ufeff").replace("\r\n", "\n"))
    root = Parser(Language(tree_sitter_javascript.language())).parse(code).root_node
    if root.has_error:
        raise SourceError("Invalid syntax.", 1, 1)
    edits = Edits(code)
    statements = [each for each in inner_statements(root) if each.node.type != "empty_statement"]
    keep_result(statements, edits)
    declarations = Declarations(edits, strict=False)
    declarations.rewrite(statements)
    names = lasting_names(statements[-1].node, edits) if statements else []
    body = decode(edits.apply())
    return f"[async()=>{{let {RESULT};{declarations.prologue()}\n{body}\n;return {RESULT}}},{quote(names)}]"
