"""What the guest needs to know of a tool's schemas: the order of its parameters, and its result's types.

A `Decimal` or a date crosses as text. To turn it back, the guest is given a list of *shapes*, of which
the first is the result's own. A shape refers to others by their index, and has any of these keys:

    formats   what a text or a number here may stand for, such as "decimal"
    items     the shape of a list's items, after those that `first` lists
    fields    the shape of some of a dict's values, by key; `values` is the shape of the others
"""

from typing import Any

from forkpoint.journal import Signature

_FORMATS = {"decimal", "date", "date-time", "time", "uuid", "seconds"}
_MAX_SHAPES = 2000


def signature_of(arguments: Any, result: Any) -> Signature:
    parameters: dict[str, Any] = {}
    for each in _alternatives(arguments, arguments):
        parameters |= _mapping(each.get("properties"))
    first = _alternatives(next(iter(parameters.values()), False), arguments)
    takes_dict = any("object" in str(each.get("type", "object")) and not _is_compound(each) for each in first)
    return Signature(list(parameters), takes_dict, _Shapes(result).all())


class _Shapes:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._indexes: dict[tuple[int, ...], int] = {}
        self._pending: list[list[dict[str, Any]]] = []

    def all(self) -> list[dict[str, Any]] | None:
        """None if nothing in the result needs turning back."""
        self._index([self._root])
        shapes = [self._shape(alternatives) for alternatives in self._pending]  # which grows meanwhile
        useful = {index for index, shape in enumerate(shapes) if shape["formats"]}
        while more := {i for i, shape in enumerate(shapes) if i not in useful and useful & _inner(shape)}:
            useful |= more
        return [_only(shape, useful) for shape in shapes] if useful else None

    def _index(self, schemas: list[Any]) -> int | None:
        alternatives = [each for schema in schemas for each in _alternatives(schema, self._root)]
        key = tuple(id(each) for each in alternatives if not _is_compound(each))
        if key and key not in self._indexes and len(self._pending) < _MAX_SHAPES:
            self._indexes[key] = len(self._pending)
            self._pending.append(alternatives)
        return self._indexes.get(key)

    def _shape(self, alternatives: list[dict[str, Any]]) -> dict[str, Any]:
        formats = [each["format"] for each in alternatives if str(each.get("format")) in _FORMATS]
        # Of `str | date`, nobody can say which a text was.
        is_text = any(
            each.get("type") == "string" and str(each.get("format")) not in _FORMATS for each in alternatives
        )
        fields = [_mapping(each.get("properties")) for each in alternatives]
        tuples = [each["prefixItems"] for each in alternatives if isinstance(each.get("prefixItems"), list)]
        return {
            "formats": [] if is_text else sorted(formats),  # a date is tried before a date and time
            "first": [self._index([item]) for item in tuples[0]] if len(tuples) == 1 else [],
            "items": self._index([each.get("items") for each in alternatives]),
            "fields": {
                name: self._index([each.get(name) for each in fields]) for own in fields for name in own
            },
            "values": self._index([each.get("additionalProperties") for each in alternatives]),
        }


def _inner(shape: dict[str, Any]) -> set[int | None]:
    return {*shape["first"], shape["items"], *shape["fields"].values(), shape["values"]}


def _only(shape: dict[str, Any], useful: set[int]) -> dict[str, Any]:
    """Without what leads to no format, so that the guest does not walk it."""

    def keep(index: int | None) -> int | None:
        return index if index in useful else None

    values = keep(shape["values"])
    kept = {
        "formats": shape["formats"],
        "first": [keep(index) for index in shape["first"]],
        "items": keep(shape["items"]),
        "fields": {name: keep(i) for name, i in shape["fields"].items() if i in useful or values is not None},
        "values": values,
    }
    return {key: value for key, value in kept.items() if value or value == 0}


def _alternatives(schema: Any, root: Any) -> list[dict[str, Any]]:
    """A schema, and those that it refers to or is combined from."""
    found: dict[int, dict[str, Any]] = {}
    pending = [schema]
    while pending:
        if isinstance(each := pending.pop(0), dict) and id(each) not in found:
            found[id(each)] = each
            for combinator in ("allOf", "anyOf", "oneOf"):
                pending += each[combinator] if isinstance(each.get(combinator), list) else []
            if isinstance(reference := each.get("$ref"), str) and reference.startswith("#"):
                target = root
                for step in reference.split("/")[1:]:
                    target = _mapping(target).get(step.replace("~1", "/").replace("~0", "~"))
                pending.append(target)
    return list(found.values())


def _is_compound(schema: dict[str, Any]) -> bool:
    """Whether it only points to other schemas."""
    own = {"type", "format", "properties", "items", "prefixItems", "additionalProperties"}
    return not own & schema.keys() and bool({"$ref", "allOf", "anyOf", "oneOf"} & schema.keys())


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
