"""Rewrite a script, as a model wrote it, into one that behaves like a line of a forgiving REPL.

The steps are: find the code among Markdown (`fences`), parse it (`parsing`), reduce TypeScript and
module syntax to a plain script (`lowering`), then keep its last value (`completion`), call the function
that holds all of its work (`entry`), make its top-level names global (`declarations`) and mark its lines
for errors (`lines`) and calls (`calls`). No step adds or removes a line.
"""

import contextlib
import json

from .calls import mark_calls
from .completion import RESULT, keep_result
from .declarations import Declarations, lasting_names, quote
from .entry import exported_name, find_entry
from .errors import SourceError
from .fences import readings
from .final_object import split_final_braces
from .lines import mark_lines
from .lowering import lower
from .modules import IMPORT, IMPORT_DEFINITION
from .parsing import parse
from .statements import Statement, inner_statements
from .survey import Survey
from .text import Edits, decode, encode, error_at

__all__ = ["SourceError", "rewrite"]


def rewrite(source: str) -> str:
    """Return text for a sloppy indirect `eval`, whose value is `[asyncFunction, names, note]`.

    Calling the function runs the script. `names` are those that its last statement declares. The
    note, if it is not empty, says that a function which looks like the script's work is never called.
    Line N of `source` is line N + 1 of the text. Raises `SourceError` if the script cannot be parsed.
    """
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    *earlier, last = readings(source)
    for reading in earlier:
        try:
            return _wrap(*_plain_script(reading))
        except SourceError:
            continue
    return _wrap(*_plain_script(last))


def _plain_script(source: str) -> tuple[Survey, str | None]:
    """The script without types or exports, and the name that was its default export."""
    if source.lstrip().startswith("#!"):
        source = source.replace("#!", "//", 1)
    survey, typed = _parse_script(encode(source))
    exported = exported_name(survey)
    if typed or survey.beyond_script:
        survey, _ = parse(lower(survey), allow_types=False)
    return survey, exported


def _parse_script(code: bytes) -> tuple[Survey, bool]:
    try:
        return parse(code, allow_types=True)
    except SourceError:
        with contextlib.suppress(SourceError):
            if pieces := split_final_braces(code):
                before, braces, after = pieces
                # After an unfinished statement, such as `if (a)`, the braces are a block after all.
                parse(before, allow_types=True)
                return parse(b"%b;(%b)%b" % (before, braces, after), allow_types=True)
        raise


def _wrap(survey: Survey, exported: str | None) -> str:
    if survey.stray_await is not None:
        message = (
            "await only works at the top level and in async functions. Put async before this function, "
            "and await its result. For a list, use await Promise.all(list.map(async item => ...))."
        )
        raise error_at(survey.code, survey.stray_await, message)
    edits = Edits(survey.code, survey.token_ends)
    # The prologue's line ends after whatever was put around the first token, and before any mark.
    edits.overwrite(0, 0, "\n")
    statements = inner_statements(survey.root)
    strict = _is_strict(statements, edits)
    statements = [each for each in statements if each.node.type != "empty_statement"]
    keep_result(statements, edits)
    result, note = find_entry(survey, [each.node for each in statements], exported, edits)
    declarations = Declarations(edits, strict=strict)
    declarations.rewrite(statements)
    mark_calls(survey, edits)
    mark_lines(survey, edits)
    names = lasting_names(statements[-1].node, edits) if statements else []
    body = decode(edits.apply())
    prologue = '"use strict";' if strict else ""
    prologue += IMPORT_DEFINITION if IMPORT in body else ""
    prologue += f"let {RESULT};{declarations.prologue()}"
    # An arrow function has the global `this` even in strict code, and no `arguments`.
    return f"[async()=>{{{prologue}{body}\n;return {result}}},{quote(names)},{json.dumps(note)}]"


def _is_strict(statements: list[Statement], edits: Edits) -> bool:
    for node, _ in statements:
        if node.type != "expression_statement" or node.children[0].type != "string":
            break
        if edits.text(node.children[0])[1:-1] == "use strict":
            return True
    return False
