"""Run a script that is wrapped in a function, or say that nothing called the function.

Models often write `async () => { ... }` or `export default async function main() { ... }`, as other hosts
want. Those have no other use here, so they are called. A plain `async function main() { ... }` may be meant
for a later script, and calling it unasked could have effects. It gets a note.
"""

from tree_sitter import Node

from .completion import RESULT
from .declarations import declared_names
from .explain import tokens
from .statements import FUNCTIONS, VARIABLES
from .survey import Survey
from .text import Edits, decode, parts

_LITERALS = ("arrow_function", "function_expression")
_MENTIONS = ("identifier", "shorthand_property_identifier")
_NOT_RUN = "so none of its code ran."


def exported_name(survey: Survey) -> str | None:
    """The name in `export default name` or `export default function name() {}`."""
    for statement in survey.root.children if survey.beyond_script else ():
        if statement.type == "export_statement" and parts(statement)[1].type == "default":
            value = parts(statement)[2]
            name = value.child_by_field_name("name") if value.type in FUNCTIONS else value
            if name and name.type == "identifier":
                return decode(survey.code[name.start_byte : name.end_byte])
    return None


def find_entry(survey: Survey, statements: list[Node], exported: str | None, edits: Edits) -> tuple[str, str]:
    """The expression that gives the script's result, and a note for its reply or nothing."""
    functions = {name: found for each in statements for name, found in _functions(each, edits)}
    others = [each for each in statements if each.type not in FUNCTIONS]
    last = _value(others[-1]) if others else None
    if last and last.type in _LITERALS:
        if not _has_parameters(last):
            return f"{RESULT}()", ""
        return RESULT, f"The function has parameters and nothing called it, {_NOT_RUN} Send its body alone."
    if last and last.type == "assignment_expression" and _exports_function(last, edits):
        return RESULT, f"Nothing calls what a script exports, {_NOT_RUN} Send the function's body alone."

    # `export default name` has become the statement `0, name`, which is no use of the name.
    bare = [each for each in others if (value := _value(each)) and edits.text(value) == exported]
    is_lone = len(statements) == 1 and len(functions) == 1
    name = exported if exported in functions else next(iter(functions)) if is_lone else "main"
    if name not in functions or _is_mentioned(name, survey, [functions[name], *bare], edits):
        return RESULT, ""
    has_parameters = _has_parameters(functions[name])
    if name == exported and not has_parameters:
        return f"{name}()", ""
    if has_parameters and name not in ("main", exported):
        return RESULT, ""
    call = f"await {name}({'...' if has_parameters else ''})"
    return RESULT, f"Defined {name}, but nothing called it, {_NOT_RUN} To run it, send: {call}"


def _functions(statement: Node, edits: Edits) -> list[tuple[str, Node]]:
    """The functions that a statement declares, each as a declaration or a declarator."""
    if statement.type == "function_declaration":
        return [(declared_names(statement, edits)[0], statement)]
    if statement.type not in VARIABLES:
        return []
    return [
        (edits.text(each.children[0]), each)
        for each in statement.named_children
        if (value := each.child_by_field_name("value")) and value.type in _LITERALS
    ]


def _value(statement: Node) -> Node | None:
    """What an expression statement ends in, without brackets."""
    if statement.type != "expression_statement":
        return None
    node = parts(statement)[0]
    while node.type in ("parenthesized_expression", "sequence_expression"):
        node = [each for each in parts(node) if each.is_named][-1]
    return node


def _exports_function(assignment: Node, edits: Edits) -> bool:
    target, _, value = parts(assignment)
    return value.type in _LITERALS and edits.text(target).startswith(("module.exports", "exports."))


def _has_parameters(function: Node) -> bool:
    """Whether it needs an argument."""
    function = function.child_by_field_name("value") or function
    parameters = function.child_by_field_name("parameters")
    optional = ("assignment_pattern", "rest_pattern", "comment")
    return parameters is None or any(each.type not in optional for each in parameters.named_children)


def _is_mentioned(name: str, survey: Survey, apart_from: list[Node], edits: Edits) -> bool:
    return any(
        token.type in _MENTIONS and edits.text(token) == name
        for statement in survey.root.children
        if name in edits.text(statement)
        for token in tokens(statement, statement.end_byte)
        if not any(each.start_byte <= token.start_byte < each.end_byte for each in apart_from)
    )
