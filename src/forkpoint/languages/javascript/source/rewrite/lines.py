"""Make the engine blame the right line.

QuickJS notes a position only at an expression statement, a call or a binary operator. A failure in
`const name = user.profile.name` would be reported on whichever earlier line last had one of those. So a
line that begins with anything else gets a statement or an operator that does nothing.
"""

from tree_sitter import Node

from .statements import LISTS, VARIABLES
from .survey import Survey
from .text import Edits, field

_STATEMENTS = VARIABLES | {
    f"{kind}_statement" for kind in ("return", "if", "for", "for_in", "while", "switch")
}
# None of these can be an anonymous function, which a comma would keep from being named.
_EXPRESSIONS = {"template_string"} | {
    f"{kind}_expression" for kind in ("member", "subscript", "call", "binary", "ternary", "unary", "await")
}
OPERATOR = "0|0,"


def mark_lines(survey: Survey, edits: Edits) -> None:
    for holder in survey.multiline:
        if holder.type in LISTS:
            for statement in holder.named_children:
                # A top-level declaration becomes an expression statement anyway.
                global_variable = holder.type == "program" and statement.type in VARIABLES
                if statement.type in _STATEMENTS and not global_variable and edits.begins_line(statement):
                    edits.insert(statement, "0;")
        elif holder.type == "arrow_function":
            _mark_expression(field(holder, "body"), edits)
        else:
            for item in holder.named_children:
                _mark_expression(item, edits)


def _mark_expression(item: Node, edits: Edits) -> None:
    value = field(item, "value") if item.type == "pair" else item
    if value.type in _EXPRESSIONS and (edits.begins_line(item) or edits.begins_line(value)):
        edits.insert(value, f"({OPERATOR}")
        edits.around(value, after=")")
