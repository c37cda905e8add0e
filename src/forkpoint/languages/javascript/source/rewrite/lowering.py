"""Reduce TypeScript and module syntax to a plain script. Types become spaces."""

from tree_sitter import Node

from .enums import rewrite_enum
from .modules import IMPORT, NO_MODULES, rewrite_export, rewrite_import
from .survey import Survey
from .text import Edits, field, parts

_TYPES = frozenset(
    {
        "type_annotation",
        "type_arguments",
        "type_parameters",
        "type_predicate_annotation",
        "asserts_annotation",
        "implements_clause",
    }
)
_TYPE_DECLARATIONS = frozenset(
    {
        "interface_declaration",
        "type_alias_declaration",
        "ambient_declaration",
        "function_signature",
        "method_signature",
        "abstract_method_signature",
        "index_signature",
    }
)
_MODIFIERS = frozenset({"accessibility_modifier", "override_modifier", "readonly"})
_MARKS = _MODIFIERS | {"abstract", "accessor", "?", "!"}
_PARAMETERS = frozenset({"required_parameter", "optional_parameter"})
_MEMBERS = frozenset({"public_field_definition", "method_definition"})
_MARKED = (
    _PARAMETERS | _MEMBERS | {"abstract_class_declaration", "variable_declarator", "non_null_expression"}
)
_NAMESPACES = ("internal_module", "module")
_ENDED_BY_SEMICOLON = frozenset(
    {
        "expression_statement",
        "lexical_declaration",
        "variable_declaration",
        "return_statement",
        "throw_statement",
        "export_statement",
        "public_field_definition",
    }
)


def lower(survey: Survey) -> bytes:
    lowering = _Lowering(Edits(survey.code, survey.token_ends))
    # Each node comes with the id of the scope that holds it.
    pending = [(survey.root, 0)]
    while pending:
        node, scope = pending.pop()
        if node.type == "statement_block":
            scope = node.id
        pending += [(child, scope) for child in reversed(lowering.visit(node, scope))]
    return lowering.edits.apply()


class _Lowering:
    def __init__(self, edits: Edits) -> None:
        self.edits = edits
        self._statement_ends: set[int] = set()
        self._enums: set[tuple[int, str]] = set()

    def visit(self, node: Node, scope: int) -> list[Node]:
        """Rewrite one node, and return the nodes inside it that remain to be visited."""
        edits = self.edits
        kind = node.type
        if kind in _ENDED_BY_SEMICOLON:
            end = node.end_byte
            # A semicolon that only the parser's view has does not end the statement for the engine.
            if node.children[-1].type == ";" and edits.code[end - 1] != ord(";"):
                end -= 1
            self._statement_ends.add(edits.token_end(end))
        if kind in _TYPES:
            self._erase(node.start_byte, node.end_byte)
        elif kind in _TYPE_DECLARATIONS:
            edits.replace(node, ";")
        elif kind in ("as_expression", "satisfies_expression"):
            value, keyword, *_ = parts(node)
            self._erase(keyword.start_byte, node.end_byte)
            return [value]
        elif kind == "type_assertion":
            # A bracket keeps the value from becoming a block, or from leaving a `return` behind.
            edits.replace(parts(node)[0], "(")
            edits.around(node, after=")")
            self._statement_ends.discard(node.end_byte)
            return parts(node)[1:]
        elif kind in _MARKED:
            return self._unmark(node)
        elif kind == "formal_parameters":
            return self._without_this(node)
        elif kind == "arrow_function":
            return self._arrow(node)
        elif kind == "enum_declaration":
            key = (scope, edits.text(field(node, "name")))
            merges = key in self._enums
            self._enums.add(key)
            return rewrite_enum(node, edits, merges=merges)
        elif kind in _NAMESPACES:
            self._namespace(node)
        else:
            return self._module_syntax(node, kind)
        return []

    def _module_syntax(self, node: Node, kind: str) -> list[Node]:
        edits = self.edits
        if kind == "export_statement":
            return rewrite_export(node, edits)
        if kind == "import_statement":
            rewrite_import(node, edits)
            return []
        if kind == "import_alias":
            raise edits.error(node, NO_MODULES)
        if kind == "import":
            edits.replace(node, IMPORT)
        elif kind in ("meta_property", "member_expression") and node.children[0].type == "import":
            raise edits.error(node, "There are no modules here, so there is no import.meta. Remove it.")
        elif kind == "decorator":
            raise edits.error(node, "Decorators are not supported. Call the function directly instead.")
        return node.named_children

    def _erase(self, start: int, end: int) -> None:
        # Without the type at its end, a statement could run on into a bracket on the next line.
        self.edits.overwrite(start, end, ";" if end in self._statement_ends else "")

    def _unmark(self, node: Node) -> list[Node]:
        """Erase modifiers, `?` and `!`."""
        children = parts(node)
        kind = node.type
        if kind == "public_field_definition" and any(
            each.type in ("declare", "abstract") for each in children
        ):
            self.edits.replace(node, ";")
            return []
        if kind == "method_definition" and self.edits.text(field(node, "name")) == "constructor":
            self._parameter_properties(node)
        for child in children:
            if child.type not in _MARKS:
                continue
            if kind in _MEMBERS and child is children[0]:
                self.edits.replace(child, ";")
            else:
                self._erase(child.start_byte, child.end_byte)
        return [child for child in children if child.is_named and child.type not in _MARKS]

    def _without_this(self, parameters: Node) -> list[Node]:
        _, first, *rest = parts(parameters)
        if first.type in _PARAMETERS and first.children[0].type == "this":
            self.edits.replace(first)
            if rest[0].type == ",":
                self.edits.replace(rest[0])
            return rest
        return [first, *rest]

    def _arrow(self, node: Node) -> list[Node]:
        """Move the brackets over types of several lines: no line may end after `async` or before `=>`."""
        edits = self.edits
        parameters = node.child_by_field_name("parameters")
        remaining = node.named_children
        if parameters is None:
            return remaining
        generics = node.child_by_field_name("type_parameters")
        if generics and b"\n" in edits.code[generics.start_byte : parameters.start_byte]:
            edits.overwrite(generics.start_byte, parameters.start_byte + 1, "(")
            remaining = [child for child in remaining if child != generics]
        returned = node.child_by_field_name("return_type")
        if returned and b"\n" in edits.code[parameters.end_byte : returned.end_byte]:
            edits.overwrite(parameters.end_byte - 1, returned.end_byte)
            edits.around(returned, after=")")
            remaining = [child for child in remaining if child != returned]
        return remaining

    def _parameter_properties(self, constructor: Node) -> None:
        names = [
            self.edits.text(field(parameter, "pattern"))
            for parameter in field(constructor, "parameters").children
            if parameter.type in _PARAMETERS
            and parameter.children[0].type in _MODIFIERS
            and field(parameter, "pattern").type == "identifier"
        ]
        if names:
            body = parts(field(constructor, "body"))
            anchor = next((statement for statement in body if _calls_super(statement)), body[0])
            self.edits.around(anchor, after=";" + "".join(f"this.{name}={name};" for name in names))

    def _namespace(self, node: Node) -> None:
        pending = [node]
        while pending:
            inner = pending.pop()
            if inner.type in _NAMESPACES:
                pending += inner.children_by_field_name("body")
            elif inner.type in ("statement_block", "export_statement", "expression_statement"):
                pending += [child for child in parts(inner) if child.is_named]
            elif inner.type not in _TYPE_DECLARATIONS and inner.type != "empty_statement":
                message = "A namespace can only hold types here. Use a plain object or top-level names."
                raise self.edits.error(node, message)
        self.edits.replace(node, ";")


def _calls_super(statement: Node) -> bool:
    if statement.type != "expression_statement":
        return False
    call = statement.children[0]
    return call.type == "call_expression" and call.children[0].type == "super"
