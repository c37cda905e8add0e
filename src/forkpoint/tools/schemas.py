"""JSON Schemas as they are found in the wild, rewritten in one dialect.

Tools come with schemas of every draft, with OpenAPI's additions, and with plain mistakes. `tidy` turns any of
them into a small, well-formed part of draft 2020-12, so that nothing after it needs to be careful. Whatever
cannot be understood is left out: the tool itself still judges its arguments, so a tidy schema may accept more
than its author meant, but must never accept less.
"""

import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_MAX_DEPTH = 60
_KINDS = ("string", "integer", "number", "boolean", "null", "array", "object")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_LIMITS = (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"))
# What every validator reads alike. `not` and `if` are kept only if they hold nothing else.
_EXACT = {"properties", "required", "const", "enum", "type", "minimum", "maximum", "anyOf", "allOf"}
_NOTES = {"title", "description"}
# What no type can say. A signature quotes these as they are written.
_QUOTED = ("not", "if", "then", "else", "dependencies", "dependentRequired", "dependentSchemas", "contains")


def tidy(schema: object) -> Schema:
    """Every subschema of the result is a dict, and every `$ref` names an entry of its `$defs`.

    The exceptions are `additionalProperties` and `items`, which may be False.
    """
    return _Tidier(schema).whole()


def for_show(schema: object, *, descriptions: bool = True) -> Schema:
    """A tidy schema for a signature. It keeps what is meant for a reader, and is no laxer than its author.

    `x-name` is what a definition was called, and `x-rules` has the rules to be quoted.
    """
    try:
        return _Shower(schema, descriptions).whole()
    except RecursionError:  # references that only refer on, hundreds deep
        return {}


def target(root: Schema, reference: str) -> Schema:
    """What a `$ref` in a tidy schema refers to."""
    found: Schema = root["$defs"][reference.rpartition("/")[2]]
    return found


def conditional(schema: Schema) -> list[Schema]:
    """The subschemas of a tidy schema that apply to some of its values only."""
    branches = [schema[key] for key in ("if", "then", "else") if key in schema]
    return [*branches, *schema.get("x-perhaps", ()), *schema.get("dependentSchemas", {}).values()]


def kind_of(value: object) -> str:
    """The JSON type of a value. Every number is a "number", and bytes are a "string"."""
    for kinds, name in ((dict, "object"), (list, "array"), (bool, "boolean"), (int | float, "number")):
        if isinstance(value, kinds):
            return name
    return "null" if value is None else "string"


class _Tidier:
    def __init__(self, root: object) -> None:
        self._root = root
        draft = root.get("$schema") if isinstance(root, dict) else None
        self._refs_stand_alone = re.search(r"draft-0\d", str(draft)) is not None
        self._numbers: dict[int, int] = {}
        self._targets: list[Any] = []
        self._references: list[str] = []
        self._named: dict[str, Any] | None = None

    def whole(self) -> Schema:
        result = self._tidy(self._root, 0)
        # The list grows while it is read, as definitions refer to further ones.
        definitions = {str(number): self._tidy(each, 0) for number, each in enumerate(self._targets)}
        finished: dict[str, bool] = {}
        for name in definitions:
            _cut_loops({"$ref": name}, definitions, finished)
        return result | {"$defs": definitions}

    def _tidy(self, given: Any, depth: int) -> Schema:
        if not isinstance(given, dict) or depth > _MAX_DEPTH:
            return {"not": {}} if given is False else {}
        reference = given.get("$ref", given.get("$dynamicRef", given.get("$recursiveRef")))
        if isinstance(reference, str) and self._refs_stand_alone:
            result = self._object({"properties": given.get("properties")}, depth + 1)
        else:
            result = _scalar(given) | self._object(given, depth + 1) | self._array(given, depth + 1)
            result |= self._combined(given, depth + 1)
        if isinstance(reference, str):
            if (found := self._find(reference)) is None:
                result.setdefault("additionalProperties", {})  # it may have named any field
            else:
                if id(found) not in self._numbers:
                    self._numbers[id(found)] = len(self._targets)
                    self._targets.append(found)
                    self._references.append(reference)
                result["$ref"] = f"#/$defs/{self._numbers[id(found)]}"
        return self._finished(result, given)

    def _finished(self, result: Schema, given: Schema) -> Schema:
        if _is_nullable(given) or given.get("default", ...) is None:
            return {"anyOf": [result, {"type": ["null"]}]}
        return result

    def _is_filled_in(self, field: Schema) -> bool:
        """Generators list as required what the tool fills in itself."""
        return "default" in field or field.get("readOnly") is True

    def _object(self, given: Schema, depth: int) -> Schema:
        result: Schema = {}
        for key in ("properties", "patternProperties"):
            if isinstance(given.get(key), dict):
                result[key] = {str(name): self._tidy(each, depth) for name, each in given[key].items()}
        listed = given["properties"] if "properties" in result else {}
        fields = {name: each for name, each in listed.items() if isinstance(each, dict)}
        required = _texts(given.get("required"))
        required += [name for name, each in fields.items() if each.get("required") is True]  # draft 3
        filled = {name for name, each in fields.items() if self._is_filled_in(each)}
        if required := [name for name in dict.fromkeys(required) if name not in filled]:
            result["required"] = required
        others = given.get("additionalProperties")
        if isinstance(others, bool | dict):
            result["additionalProperties"] = others is not False and self._tidy(others, depth)
        elif given.get("unevaluatedProperties", False) is not False:
            result["additionalProperties"] = {}
        if isinstance(given.get("propertyNames"), dict):
            result["propertyNames"] = self._tidy(given["propertyNames"], depth)
        for key in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, needs in given[key].items() if isinstance(given.get(key), dict) else ():
                needed = self._tidy({"required": needs} if isinstance(needs, list) else needs, depth)
                result.setdefault("dependentSchemas", {})[name] = needed
        return result

    def _array(self, given: Schema, depth: int) -> Schema:
        first, rest = given.get("prefixItems"), given.get("items")
        if isinstance(rest, list):  # a tuple, before 2020-12
            first, rest = rest, given.get("additionalItems")
        result: Schema = {"uniqueItems": True} if given.get("uniqueItems") is True else {}
        if isinstance(first, list) and first:
            result["prefixItems"] = [self._tidy(each, depth) for each in first]
        if isinstance(rest, bool | dict):
            result["items"] = rest is not False and self._tidy(rest, depth)
        if isinstance(given.get("contains"), dict) and given.get("minContains") != 0:
            result["contains"] = self._tidy(given["contains"], depth)
        return result

    def _combined(self, given: Schema, depth: int) -> Schema:
        result: Schema = {}
        every = [self._tidy(each, depth) for key in ("allOf", "extends") for each in _listed(given.get(key))]
        # The alternatives of a `oneOf` often overlap, and the tool takes the first that fits.
        for key in ("anyOf", "oneOf"):
            if alternatives := [self._tidy(each, depth) for each in _listed(given.get(key))]:
                if "anyOf" in result:
                    every.append({"anyOf": alternatives})
                else:
                    result["anyOf"] = alternatives
        # Here, to leave out a rule would be to refuse more.
        if self._is_exact(given.get("not"), depth) and given["not"]:
            result["not"] = self._tidy(given["not"], depth)
        if "if" in given:
            parts = {key: self._tidy(given.get(key), depth) for key in ("if", "then", "else")}
            result |= parts if self._is_exact(given["if"], depth) else {"x-perhaps": list(parts.values())}
        return result | {"allOf": every} if every else result

    def _is_exact(self, given: Any, depth: int) -> bool:
        if not isinstance(given, dict) or depth > _MAX_DEPTH or not given.keys() <= _EXACT | _NOTES:
            return False
        if not given.keys() - _NOTES <= self._tidy(given, depth).keys():
            return False
        inner = [*given.get("properties", {}).values(), *_listed(given.get("anyOf"))]
        return all(self._is_exact(each, depth + 1) for each in inner + _listed(given.get("allOf")))

    def _find(self, reference: str) -> Any:
        """None for what is not in this schema: nothing is ever fetched."""
        if self._named is None:
            self._named = {"": self._root} | dict(_identified(self._root, 0))
        address, _, pointer = reference.partition("#")
        if pointer and not pointer.startswith("/"):
            return self._named.get(f"#{pointer}")
        found = self._named.get(address)
        for escaped in pointer.split("/")[1:]:
            step = unquote(escaped).replace("~1", "/").replace("~0", "~")
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            found = found.get(step) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else None


class _Shower(_Tidier):
    def __init__(self, root: object, descriptions: bool) -> None:
        super().__init__(root)
        self._texts = ("title", "description") if descriptions else ("title",)

    def whole(self) -> Schema:
        result = super().whole()
        for definition, reference in zip(result["$defs"].values(), self._references, strict=True):
            definition["x-name"] = unquote(re.split("[/#]", reference)[-1]) or definition.get("title", "")
        return result

    def _is_filled_in(self, field: Schema) -> bool:
        return False

    def _finished(self, result: Schema, given: Schema) -> Schema:
        rules = {key: given[key] for key in _QUOTED if given.get(key)}
        if given.get("not") in ({}, True):
            return {"not": {}}
        if "$ref" in given and "$ref" not in result and not given.keys() & {"type", "properties"}:
            result.pop("additionalProperties", None)  # a broken reference need not have meant an object
        if given.get("propertyNames") not in (None, True, {}, {"type": "string"}):
            rules["propertyNames"] = given["propertyNames"]
        if result.get("patternProperties"):
            rules["names like"] = list(result["patternProperties"])
        # A union cannot say that only one of some fields may be given.
        choices = [each for each in _listed(given.get("oneOf")) if isinstance(each, dict)]
        if len(choices) > 1 and all(each.keys() - _NOTES == {"required"} for each in choices):
            rules["only one of"] = [" + ".join(_texts(each["required"])) for each in choices]
        result |= {"x-rules": rules} if rules else {}
        if result.get("not") == {}:  # all that it held was a description
            del result["not"]
        notes = {key: given[key] for key in self._texts if isinstance(given.get(key), str)}
        notes |= {key: given[key] for key in ("default", "deprecated") if key in given}
        if _is_nullable(given):
            return {"anyOf": [result, {"type": ["null"]}]} | notes
        return result | notes


def _is_nullable(given: Schema) -> bool:
    return True in (given.get("nullable"), given.get("x-nullable"))


def _scalar(given: Schema) -> Schema:
    result = {key: given[key] for key in ("pattern", "format") if isinstance(given.get(key), str)}
    if "const" in given:
        result |= {"const": given["const"], "enum": [given["const"]]}
    elif isinstance(given.get("enum"), list) and given["enum"]:
        result["enum"] = given["enum"]
    kinds = ["null" if each is None else str(each).lower() for each in _listed(given.get("type"))]
    if kinds and all(each in _KINDS for each in kinds):
        offered = {kind_of(each) for each in result.get("enum", ())}
        allowed = {"number" if each == "integer" else each for each in kinds}
        result["type"] = [*kinds, "null"] if "null" in offered - allowed else kinds
        if offered and not offered & allowed:  # they contradict each other, and either may be the mistake
            result = {key: each for key, each in result.items() if key not in ("type", "enum", "const")}
    result |= {key: int(given[key]) for key in _COUNTS if _is_number(given.get(key)) and given[key] >= 0}
    for inclusive, exclusive in _LIMITS:
        if _is_number(given.get(inclusive)):
            result[exclusive if given.get(exclusive) is True else inclusive] = given[inclusive]  # draft 4
        if _is_number(given.get(exclusive)):
            result[exclusive] = given[exclusive]
    step: Any = given.get("multipleOf", given.get("divisibleBy"))
    if _is_number(step) and step > 0:
        result["multipleOf"] = step
    return result


def _cut_loops(schema: Schema, definitions: Schema, finished: dict[str, bool]) -> None:
    """Drops each reference that leads back to itself for the same value, which could never be checked."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in finished:
            finished[name] = False
            _cut_loops(definitions[name], definitions, finished)
            finished[name] = True
        elif not finished[name]:
            del schema["$ref"]
    for inner in (*schema.get("allOf", ()), *schema.get("anyOf", ()), *conditional(schema)):
        _cut_loops(inner, definitions, finished)


def _identified(node: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """The subschemas that a reference can name other than by a path."""
    if depth > _MAX_DEPTH or not isinstance(node, dict | list):
        return
    if isinstance(node, dict):
        for key, prefix in (("$id", ""), ("id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
            if isinstance(name := node.get(key), str) and name.rstrip("#"):
                yield prefix + name.rstrip("#"), node
    for child in node.values() if isinstance(node, dict) else node:
        yield from _identified(child, depth + 1)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list | tuple) else []
