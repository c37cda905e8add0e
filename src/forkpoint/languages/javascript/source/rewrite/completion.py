"""Keep the value of a script's last statement, by the rules that `eval` follows."""

from tree_sitter import Node

from .lines import OPERATOR
from .statements import DECLARATIONS, FUNCTIONS, LISTS, LOOPS, Statement, inner_statements, unlabelled
from .text import Edits, parts

RESULT = "$fp$result"

# These give undefined, rather than the value before them, when nothing inside gives a value.
_RESETTING = LOOPS | {"if_statement", "switch_statement", "try_statement", "with_statement"}


def keep_result(statements: list[Statement], edits: Edits) -> None:
    """Assign the value to `RESULT`. Functions are hoisted, so those at the end do not count as last."""
    last = next((each for each in reversed(statements) if each.node.type not in FUNCTIONS), None)
    if last is None or last.node.type in DECLARATIONS:
        return
    if _is_shorthand_object(last.node):
        _assign(last, last.node, edits)
        return
    pending = [last]
    while pending:
        statement = pending.pop()
        node = statement.node
        if node.type == "expression_statement":
            _assign(statement, parts(node)[0], edits)
            continue
        if node.type == "finally_clause":
            continue
        if statement.parent == "catch_clause":
            edits.wrap(node.start_byte + 1, node.end_byte, f"{RESULT}=void 0;")
        elif statement is not last:
            _reset(statement, edits)
        inner = inner_statements(node)
        pending += reversed(_not_overwritten(inner) if node.type in LISTS else inner)


def _not_overwritten(statements: list[Statement]) -> list[Statement]:
    """Leave out the expressions whose value the next statement replaces."""
    kept = []
    overwritten = False
    for statement in reversed(statements):
        kind = statement.node.type
        if kind in DECLARATIONS:
            continue
        if not (overwritten and kind == "expression_statement"):
            kept.append(statement)
        overwritten = kind == "expression_statement" or kind in _RESETTING
    return kept[::-1]


def _assign(statement: Statement, expression: Node, edits: Edits) -> None:
    # The comma keeps an anonymous function from being named after the variable.
    edits.around(expression, f"{statement.separator}{RESULT}=(0,", ")")
    if edits.begins_line(expression):
        edits.insert(expression, OPERATOR)


def _reset(statement: Statement, edits: Edits) -> None:
    node, parent = statement
    if parent in LISTS and unlabelled(node).type in _RESETTING:
        edits.around(node, f";{RESULT}=void 0;")
    elif parent in LOOPS and unlabelled(node).type in _RESETTING:
        edits.around(node, f"{{{RESULT}=void 0;", "}")


def _is_shorthand_object(node: Node) -> bool:
    """Whether a block reads `{}`, `{a}` or `{a, b}`. The parser already takes other objects for objects."""
    if node.type != "statement_block":
        return False
    pending = parts(node)[1:-1]
    if len(pending) > 1:
        return False
    while pending:
        part = pending.pop()
        if part.type in ("expression_statement", "sequence_expression"):
            pending += parts(part)
        elif part.type not in ("identifier", ","):
            return False
    return True
