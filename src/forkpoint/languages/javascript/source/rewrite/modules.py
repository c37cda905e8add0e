"""A script is not a module: exports are dropped, and imports explain what to use instead."""

from tree_sitter import Node

from .text import Edits, parts

# As long as `import`, so that no column moves.
IMPORT = "$fp$im"
# The runtime's `require` throws the message that points to the tools.
IMPORT_DEFINITION = f"const {IMPORT}=async name=>this.require(name);"

NO_MODULES = (
    "There are no modules here, so nothing can be imported. "
    "Remove the import, and use the built-in globals and `await tools.…(…)` instead."
)


def rewrite_import(node: Node, edits: Edits) -> None:
    if not _imports_only_types(node):
        raise edits.error(node, NO_MODULES)
    edits.replace(node, ";")


def _imports_only_types(node: Node) -> bool:
    clause = parts(node)[1]
    if clause.type == "type":
        return True
    if clause.type != "import_clause" or parts(clause)[0].type != "named_imports":
        return False
    specifiers = [each for each in parts(clause)[0].children if each.type == "import_specifier"]
    return bool(specifiers) and all(each.children[0].type == "type" for each in specifiers)


def rewrite_export(node: Node, edits: Edits) -> list[Node]:
    """Drop the prefix, and return the nodes that remain."""
    children = parts(node)
    if children[0].type == "decorator":
        return children[:1]
    if declaration := node.child_by_field_name("declaration"):
        edits.overwrite(node.start_byte, declaration.start_byte, ";")
        return [declaration]
    if children[1].type in ("default", "="):
        # After a comma, a brace or `function` begins a value.
        edits.overwrite(node.start_byte, children[1].end_byte, "0,")
        return children[2:]
    if node.child_by_field_name("source") and children[1].type != "type":
        raise edits.error(node, NO_MODULES)
    edits.replace(node, ";")
    return []
