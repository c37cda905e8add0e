"""One walk over every token of a tree, noting what the later steps need."""

from tree_sitter import Node, Tree

from .statements import FUNCTIONS, LISTS
from .text import COMMENTS, error_at, parts

MAX_NESTING = 500

_OPENING = frozenset({"(", "[", "{", "${"})
_CLOSING = frozenset({")", "]", "}"})
_ANGLES = frozenset({">", ">>", ">>>"})
_MARKUP = frozenset({"jsx_element", "jsx_self_closing_element"})
_CASTS = frozenset({"as_expression", "satisfies_expression"})
_NOT_SCRIPT = frozenset({"import", "export_statement", "decorator"})
# The grammars take any character beyond ASCII for a letter.
_CURLY_QUOTES = frozenset(quote.encode() for quote in "‘’“”")
_HOLDERS = LISTS | {"object", "array", "arguments", "arrow_function"}
_FUNCTIONS = FUNCTIONS | {"function_expression", "generator_function", "method_definition", "arrow_function"}
_VARIABLES = {"identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"}
_NOTED = _MARKUP | _NOT_SCRIPT | _CASTS | _FUNCTIONS | {"update_expression", "lookup_type", "call_expression"}


class Survey:
    """`view` is the text that was parsed: `code`, with some bytes changed to suit the grammar.

    A tree with errors is surveyed only `until` the first.
    """

    def __init__(self, tree: Tree, code: bytes, view: bytes, *, until: int | None = None) -> None:
        self.root = tree.root_node
        self.code = code
        self.token_ends = [0]
        #: Where the JavaScript grammar found JSX, which may be TypeScript's `<T>value`.
        self.markup: int | None = None
        #: Whether there is an `a<b>(c)`, or a template in place of `(c)`: almost always a typed call.
        self.generic_call = False
        #: The first `await` in a function that is not async, which the engine would take for a name.
        self.stray_await: int | None = None
        #: Whether there is an import, an export or a decorator.
        self.beyond_script = False
        #: Gaps between tokens where the grammar ended a statement wrongly (False) or failed to (True).
        self.misread: list[tuple[int, int, bool]] = []
        #: The lists of statements or values, and the arrow functions, that span several lines.
        self.multiline: list[Node] = []
        #: Each `tools.name(...)` and `tools[name](...)`, and how often `tools` is named in any way.
        self.tool_calls: list[Node] = []
        self.tools_named = 0
        # For the end of an expression that nothing can follow, what would begin the next statement.
        self._final: dict[int, bytes] = {}
        # The bodies of the functions around the walk, and of some that it has left: start, end, is async.
        self._bodies: list[tuple[int, int, bool]] = []
        self._view = view
        self._walk(tree, len(view) if until is None else until)

    def _walk(self, tree: Tree, until: int) -> None:
        cursor = tree.walk()
        view, ends, final = self._view, self.token_ends, self._final
        depth = 0
        less_than = False
        previous = ""
        previous_start = 0
        while True:
            node = cursor.node
            assert node is not None
            kind = node.type
            if kind in _NOTED:
                self._note(node, kind)
            if kind in _HOLDERS and (kind == "program" or node.start_point[0] != node.end_point[0]):
                self.multiline.append(node)
            if cursor.goto_first_child():
                continue
            if kind not in COMMENTS and kind != "program":
                start, end = node.byte_range
                if start >= until:
                    return
                if kind in _OPENING:
                    depth += 1
                    if depth > MAX_NESTING:
                        message = f"Brackets nest more than {MAX_NESTING} deep. Build the value in steps."
                        raise error_at(self.code, start, message)
                    self.generic_call |= (
                        less_than and kind == "(" and previous in _ANGLES and start == ends[-1]
                    )
                elif kind in _CLOSING:
                    depth -= 1
                elif kind == "<":
                    # Nobody puts a space before type arguments.
                    less_than |= start == ends[-1]
                elif kind == "`":
                    self.generic_call |= less_than and previous in _ANGLES and start == ends[-1]
                elif kind == "await":
                    self._check_await(start)
                elif view[start : start + 3] in _CURLY_QUOTES and kind.endswith("identifier"):
                    raise error_at(self.code, start, "This quote is curly. Strings need straight quotes.")
                elif end - start == 5 and view[start:end] == b"tools" and kind in _VARIABLES:
                    self.tools_named += 1
                gap = ends[-1]
                if (previous == "identifier" or gap in final) and view.find(b"\n", gap, start) >= 0:
                    self._line_break(view[previous_start:gap], gap, start, kind)
                ends.append(end)
                previous, previous_start = kind, start
            while not cursor.goto_next_sibling():
                if not cursor.goto_parent():
                    return

    def _note(self, node: Node, kind: str) -> None:
        if kind == "call_expression":
            if self._view.startswith(b"tools", node.start_byte):
                holder = node.children[0].child_by_field_name("object")
                if holder and holder.end_byte - holder.start_byte == 5:
                    self.tool_calls.append(node)
        elif kind in _NOT_SCRIPT:
            self.beyond_script = True
        elif kind in _MARKUP:
            if self.markup is None:
                self.markup = node.start_byte
        elif kind in _CASTS:
            self._final[node.end_byte] = b"([`"
        elif kind == "lookup_type":
            self._final[node.children[0].end_byte] = b"["
        elif kind == "update_expression":
            if parts(node)[-1].type in ("++", "--"):
                self._final[node.end_byte] = b"([`"
        elif body := node.child_by_field_name("body"):
            self._bodies.append((*body.byte_range, any(each.type == "async" for each in node.children)))
            if kind == "arrow_function" and body.type == "statement_block":
                self._final[parts(body)[-1].end_byte] = b"([`+-/"

    def _check_await(self, start: int) -> None:
        bodies = self._bodies
        while bodies and bodies[-1][1] <= start:
            bodies.pop()
        is_async = next(
            (is_async for begins, ends, is_async in reversed(bodies) if begins <= start < ends), True
        )
        if not is_async and self.stray_await is None:
            self.stray_await = start

    def _line_break(self, before: bytes, gap: int, start: int, kind: str) -> None:
        if self._view[start] in self._final.get(gap, b""):
            self.misread.append((gap, start, True))
        elif before == b"await" or (before == b"let" and kind in ("identifier", "{")):
            self.misread.append((gap, start, False))
