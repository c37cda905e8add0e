"""TypeScript's enums, as the objects that its compiler would build."""

from tree_sitter import Node

from .text import Edits, field, parts

# Adds a member and, unless it is a string, its reverse mapping. Left out, the value counts on.
_ADD = (
    "let $fp$last=-1;const $fp$add=(key,value=$fp$last+1)=>{$fp$enum[key]=value;"
    'if(typeof value!="string")$fp$enum[value]=key;return $fp$last=value};'
)


def rewrite_enum(node: Node, edits: Edits, *, merges: bool) -> list[Node]:
    """Rewrite the enum in place, and return its initialisers. `merges` adds to an earlier enum."""
    name = edits.text(field(node, "name"))
    opening, *members, closing = parts(field(node, "body"))
    values = [field(member, "value") for member in members if member.type == "enum_assignment"]
    mentioned = _identifiers(values, edits)
    keyword = ";" if merges else "let "
    edits.overwrite(
        node.start_byte, opening.end_byte, f"{keyword}{name}=(($fp$enum,{name}=$fp$enum)=>{{{_ADD}"
    )
    for member in members:
        if member.type == ",":
            edits.replace(member, ";")
            continue
        assigned = member.type == "enum_assignment"
        key = field(member, "name") if assigned else member
        text = edits.text(key)
        variable = f"var {text}=" if text in mentioned else ""
        call = f'{variable}$fp$add("{text}"' if key.type == "property_identifier" else f"$fp$add({text}"
        if assigned:
            edits.overwrite(member.start_byte, field(member, "value").start_byte, call + ",")
            edits.around(member, after=")")
        else:
            edits.replace(member, call + ")")
    edits.replace(closing, f";return $fp$enum}})({name if merges else '{}'});")
    return values


def _identifiers(expressions: list[Node], edits: Edits) -> set[str]:
    """The names that initialisers use, since they may use earlier members without a prefix."""
    names = set()
    pending = list(expressions)
    while pending:
        node = pending.pop()
        if node.type == "identifier":
            names.add(edits.text(node))
        elif node.type != "enum_declaration":
            pending += node.named_children
    return names
