"""How statements nest, short of entering a function or a class."""

from typing import NamedTuple

from tree_sitter import Node

from .text import parts

LOOPS = frozenset({"for_statement", "for_in_statement", "while_statement", "do_statement"})
FUNCTIONS = frozenset({"function_declaration", "generator_function_declaration"})
VARIABLES = frozenset({"lexical_declaration", "variable_declaration"})
DECLARATIONS = FUNCTIONS | VARIABLES | {"class_declaration", "using_declaration"}
LISTS = frozenset({"program", "statement_block", "switch_case", "switch_default"})

_CLAUSES = frozenset(
    {"else_clause", "catch_clause", "finally_clause", "switch_body", "switch_case", "switch_default"}
)
_STATEMENTS = DECLARATIONS | _CLAUSES | {"statement_block"}
_COMPOUND = (
    LOOPS
    | LISTS
    | _CLAUSES
    | {"if_statement", "try_statement", "switch_statement", "with_statement", "labeled_statement"}
)


class Statement(NamedTuple):
    node: Node
    #: The type of the node that holds it.
    parent: str

    @property
    def separator(self) -> str:
        """What a prefix must begin with, in case the statement before has no semicolon."""
        return ";" if self.parent in LISTS else " "


def inner_statements(node: Node) -> list[Statement]:
    """The statements and clauses directly inside a statement."""
    parent = node.type
    if parent not in _COMPOUND:
        return []
    return [
        Statement(child, parent)
        for child in node.named_children
        if child.type in _STATEMENTS or child.type.endswith("_statement")
    ]


def unlabelled(node: Node) -> Node:
    while node.type == "labeled_statement":
        node = parts(node)[-1]
    return node
