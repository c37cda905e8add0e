"""Read a final `{rows, total: 3}` as the object that was meant. To the language it is a broken block."""

from .explain import tokens
from .grammar import javascript, parse_tree


def split_final_braces(code: bytes) -> tuple[bytes, bytes, bytes] | None:
    """What comes before the braces that end a script, those braces with their content, and the rest.

    None unless they begin a line or follow a semicolon.
    """
    found = list(tokens(parse_tree(javascript(), code).root_node, len(code)))
    while found and found[-1].type == ";":
        found.pop()
    if not found or found[-1].type != "}":
        return None
    end = found[-1].end_byte
    depth = 0
    for token in reversed(found):
        depth += (token.type == "}") - (token.type in ("{", "${"))
        if depth == 0:
            before = code[: token.start_byte]
            if before.rstrip(b" \t")[-1:] in b"\n;":
                return before, code[token.start_byte : end], code[end:]
            break
    return None
