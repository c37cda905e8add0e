"""Turn a script's top-level declarations into assignments to global properties."""

from collections import Counter

from tree_sitter import Node

from .statements import FUNCTIONS, LISTS, VARIABLES, Statement, inner_statements, unlabelled
from .text import Edits, encode, field, parts

_LOCAL = "tools"
_CONSTANTS = ("undefined", "NaN", "Infinity")
_NAMES = ("identifier", "shorthand_property_identifier_pattern", "undefined")

# Makes each name assignable, and creates the first `count` of them. An accessor is neither called nor
# replaced until the assignment: it may be costly or throw, and the initialiser may still want it.
# `Object` is reached through a literal because a script may have declared that name too.
_PREPARE = (
    "((names,count,O={}.constructor)=>{for(let i=0;i<names.length;i++){"
    "const name=names[i],old=O.getOwnPropertyDescriptor(this,name),"
    "set=value=>O.defineProperty(this,name,"
    "{__proto__:null,value,writable:true,enumerable:true,configurable:true});"
    "if(!old){if(i<count||name in this)set()}"
    "else if(old.configurable&&!old.writable)"
    "O.defineProperty(this,name,{__proto__:null,get:old.get||(()=>old.value),set})}})"
)


def quote(names: list[str]) -> str:
    # An escape in a name means the same inside a string.
    return "[" + ",".join(f'"{name}"' for name in names) + "]"


def bound_names(pattern: Node, edits: Edits) -> list[str]:
    names = []
    pending = [pattern]
    while pending:
        node = pending.pop()
        kind = node.type
        if kind in _NAMES:
            names.append(edits.text(node))
        elif kind in ("object_pattern", "array_pattern", "rest_pattern"):
            pending += [child for child in reversed(parts(node)) if child.is_named]
        elif kind == "pair_pattern":
            pending.append(field(node, "value"))
        elif kind in ("assignment_pattern", "object_assignment_pattern"):
            pending.append(field(node, "left"))
        else:
            raise edits.error(node, "Only names can be declared. To set a property, drop const, let or var.")
    return names


def declared_names(node: Node, edits: Edits) -> list[str]:
    if node.type in VARIABLES:
        return [name for each in _declarators(node) for name in bound_names(field(each, "name"), edits)]
    if node.type in FUNCTIONS or node.type == "class_declaration":
        return [edits.text(field(node, "name"))]
    return []


def lasting_names(node: Node, edits: Edits) -> list[str]:
    """The names that a top-level statement declares for later scripts."""
    return [name for name in dict.fromkeys(declared_names(node, edits)) if name != _LOCAL]


def _declarators(node: Node) -> list[Node]:
    return [child for child in node.children if child.type == "variable_declarator"]


class Declarations:
    """Rewrites the declarations of one script. `prologue` must run before it."""

    def __init__(self, edits: Edits, *, strict: bool) -> None:
        self._edits = edits
        self._strict = strict
        self._hoisted: list[str] = []
        self._lexical: list[str] = []
        self._function_calls: list[str] = []
        # The let, const and class names in scope, which keep a block's function from leaving it.
        self._in_scope: Counter[str] = Counter()

    def rewrite(self, statements: list[Statement]) -> None:
        for statement in statements:
            for name in self._lexical_names(statement.node):
                if name in _CONSTANTS:
                    raise self._edits.error(statement.node, f"{name} cannot be declared. Use another name.")
                self._lexical.append(name)
        self._in_scope.update(self._lexical)
        for statement in statements:
            node = statement.node
            if node.type == "lexical_declaration":
                self._variables(node)
            elif node.type == "class_declaration":
                self._edits.around(node, f";{self._edits.text(field(node, 'name'))}=", ";")
            elif unlabelled(node).type in FUNCTIONS:
                self._function(statement)
            else:
                self._nested(statement)

    def prologue(self) -> str:
        # Sloppy code creates a let or const by assigning it, so a use before that is still a ReferenceError.
        created = dict.fromkeys(self._hoisted + self._lexical if self._strict else self._hoisted)
        names = created | dict.fromkeys(self._lexical)
        text = ""
        if _LOCAL in names:
            text = f"var {_LOCAL}=this.{_LOCAL};"
            del names[_LOCAL]
            created.pop(_LOCAL, None)
        if names:
            text += f"{_PREPARE}({quote(list(names))},{len(created)});"
        return text + "".join(self._function_calls)

    def _lexical_names(self, node: Node) -> list[str]:
        if node.type in ("lexical_declaration", "class_declaration"):
            return declared_names(node, self._edits)
        return []

    def _variables(self, node: Node) -> None:
        """`let a = 1, {b} = c` becomes `0,  a = 1, {b} = c`, which no line before it can continue into."""
        edits = self._edits
        edits.replace(node.children[0], "0,")
        if edits.code[edits.token_end(node.end_byte) - 1] != ord(";"):
            edits.around(node, after=";")
        for declarator in _declarators(node):
            name = field(declarator, "name")
            if declarator.child_by_field_name("value"):
                continue
            if name.type not in _NAMES:
                raise edits.error(name, "A destructuring declaration needs a value: add `= ...`.")
            if node.type == "variable_declaration":
                edits.replace(name, "0")
            else:
                edits.around(name, after="=void 0")

    def _function(self, statement: Statement) -> None:
        """Leave the function on its lines, inside a hoisted one that assigns it and is called first."""
        edits = self._edits
        node = unlabelled(statement.node)
        name_node = field(node, "name")
        name = edits.text(name_node)
        assigner = f"$fp$hoist{len(self._function_calls)}"
        self._hoisted.append(name)
        self._function_calls.append(f"{assigner}();")
        edits.around(statement.node, f";function {assigner}(){{{name}=", "}")
        edits.overwrite(statement.node.start_byte, node.start_byte)
        # A named function expression would see itself for ever, instead of the global.
        if encode(name) in edits.code[name_node.end_byte : node.end_byte]:
            edits.replace(name_node)

    def _nested(self, outermost: Statement) -> None:
        """Find what leaves its block: `var`, and in sloppy code plain functions."""
        pending: list[Statement | list[str]] = [outermost]
        while pending:
            item = pending.pop()
            if isinstance(item, list):
                self._in_scope.subtract(item)
                continue
            node = item.node
            if node.type == "variable_declaration":
                self._hoisted += declared_names(node, self._edits)
                self._variables(node)
                continue
            inner = inner_statements(node)
            if not inner:
                continue
            names = self._enter(item, inner)
            if names:
                self._in_scope.update(names)
                pending.append(names)
            pending += reversed(inner)

    def _enter(self, statement: Statement, inner: list[Statement]) -> list[str]:
        """Rewrite the head and the functions of a compound statement, and return the names it binds."""
        node = statement.node
        kind = node.type
        if kind == "for_in_statement":
            return self._loop_head(node)
        if kind == "catch_clause":
            parameter = node.child_by_field_name("parameter")
            return bound_names(parameter, self._edits) if parameter and parameter.type not in _NAMES else []
        if kind == "switch_statement":
            inner = [each for case in inner_statements(inner[0].node) for each in inner_statements(case.node)]
            self._block_functions(inner, node.start_byte, node.end_byte, statement.separator)
        elif kind == "statement_block":
            self._block_functions(inner, node.start_byte + 1, parts(node)[-1].start_byte, "")
        elif kind in ("if_statement", "else_clause"):
            for branch in inner:
                if branch.node.type == "function_declaration":
                    self._block_functions([branch], branch.node.start_byte, branch.node.end_byte, "")
        elif kind in LISTS:
            return []  # A case: its names belong to the whole switch.
        return [name for each in inner for name in self._lexical_names(each.node)]

    def _loop_head(self, loop: Node) -> list[str]:
        edits = self._edits
        keyword = loop.child_by_field_name("kind")
        if keyword is None:
            return []
        target = field(loop, "left")
        names = bound_names(target, edits)
        if keyword.type != "var":
            return names
        self._hoisted += names
        if loop.child_by_field_name("value") and field(loop, "operator").type == "in":
            # The legacy `for (var a = 1 in b)` becomes `for (a in (a = 1, b))`.
            edits.replace(keyword, f"{''.join(names[:1])} in(")
            edits.replace(field(loop, "operator"), ",")
            edits.around(field(loop, "right"), after=")")
        elif target.type == "identifier" and names[0] in ("async", "let"):
            edits.replace(keyword, "(")
            edits.around(target, after=")")
        else:
            edits.replace(keyword)
        return []

    def _block_functions(self, inner: list[Statement], start: int, end: int, separator: str) -> None:
        """Copy a block's functions to globals, where the engine would copy them to the script's locals."""
        if self._strict:
            return
        edits = self._edits
        functions = [
            (edits.text(field(node, "name")), node)
            for node in (unlabelled(each.node) for each in inner)
            if node.type == "function_declaration" and node.children[0].type != "async"
        ]
        functions = [(name, node) for name, node in functions if name != _LOCAL]
        if not functions:
            return
        # A `let` of the same name around the block is what stops the engine's copy.
        edits.wrap(start, end, f"{separator}{{let {','.join(dict(functions))};{{", "}}")
        for name, node in functions:
            if not self._in_scope[name]:
                self._hoisted.append(name)
                edits.around(node, after=f";this.{name}={name};")
