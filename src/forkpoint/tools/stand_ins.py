"""A plausible result for a call that was not made, so that a preview can go on past it."""

import math
import re
import uuid
from fractions import Fraction
from typing import Any

from forkpoint.tools.checking import fits
from forkpoint.tools.schemas import target, tidy
from forkpoint.tools.signatures import Schema

_MAX_VALUES = 10_000
_MAX_DEPTH = 40
_MAX_ITEMS = 100
_MAX_CHARS = 10_000

# A script is likely to parse these, so they are valid even where that leaves no room for the marker.
_FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00",
    "ipv4": "192.0.2.1",
    "ipvanyaddress": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "decimal": "1",
    "int64": "1",
    "byte": "",
    "base64": "",
}
_ENDLESS: Any = object()
"""In place of a value that would have to contain itself."""


_UUID_START = "f957a2d1"
"""In place of the marker, for which a UUID has no room."""
_ALTERED = re.compile(r"fp[-_]stand(?![a-z])|fp[\W_]?stand[\W_]?in|stand[-_]in[-_]\d")


def has_marker(text: str) -> bool:
    """Whether a text holds part of a stand-in, even if a script has changed its case or cut off an end."""
    text = text.lower()
    return _UUID_START in text or ("stand" in text and _ALTERED.search(text) is not None)


def shaped(schema: Schema | None, marker: str) -> Any:
    """A value that fits a tool's return type, with `marker` in each string that may hold any text.

    Objects have all their fields and lists have one item, so that the code which reads them is exercised. A
    result of which nothing is known is the marker itself. The same schema and marker give the same value.
    """
    root = tidy(schema)
    value = _Maker(root, marker).value(root, (), 0)
    return None if value is _ENDLESS else value


class _Maker:
    def __init__(self, root: Schema, marker: str) -> None:
        self._root, self._marker = root, marker
        self._room = _MAX_VALUES

    def value(self, schema: Schema, path: tuple[str, ...], depth: int) -> Any:
        """`path` has the references that are being expanded."""
        self._room -= 1
        if self._room < 0 or depth > _MAX_DEPTH or schema.get("not") == {}:
            return _ENDLESS
        if reference := schema.get("$ref"):
            if reference in path:
                return _ENDLESS
            merged = _merged(_without(schema, "$ref"), target(self._root, reference))
            return self.value(merged, (*path, reference), depth)
        if parts := schema.get("allOf"):
            rest = _without(schema, "allOf") | {"allOf": parts[1:]}
            return self.value(_merged(rest, parts[0]), path, depth + 1)
        if "anyOf" in schema:
            # Null comes last: it would end the very code that the preview is meant to show.
            for each in sorted(schema["anyOf"], key=lambda each: each.get("type") == ["null"]):
                made = self.value(_merged(_without(schema, "anyOf"), each), path, depth + 1)
                if made is not _ENDLESS:
                    return made
            return _ENDLESS
        if "enum" in schema:
            return next((each for each in schema["enum"] if each is not None), None)
        match kind := _kind(schema):
            case "object":
                return self._object(schema, path, depth + 1)
            case "array":
                return self._array(schema, path, depth + 1)
            case "integer" | "number":
                return _number(schema, whole=kind == "integer")
            case "string":
                return self._text(schema)
        return True if kind == "boolean" else None

    def _object(self, schema: Schema, path: tuple[str, ...], depth: int) -> Any:
        required = schema.get("required", ())
        fields = {name: {} for name in required} | schema.get("properties", {})
        if not fields and schema.get("additionalProperties"):
            key = self.value({"type": ["string"]} | schema.get("propertyNames", {}), path, depth)
            fields = {key: schema["additionalProperties"]} if isinstance(key, str) else {}
        made = {name: self.value(inner, path, depth) for name, inner in fields.items()}
        if any(made[name] is _ENDLESS for name in required):
            return _ENDLESS
        return {name: each for name, each in made.items() if each is not _ENDLESS}

    def _array(self, schema: Schema, path: tuple[str, ...], depth: int) -> Any:
        first, rest, least = schema.get("prefixItems", []), schema.get("items", {}), schema.get("minItems", 0)
        count = min(max(least, len(first), 1), schema.get("maxItems", _MAX_ITEMS), _MAX_ITEMS)
        inner = [*first, *([] if rest is False else [rest] * count)][:count]
        made = [self.value(each, path, depth) for each in inner]
        if any(each is _ENDLESS for each in made):
            return _ENDLESS if least else []
        return made

    def _text(self, schema: Schema) -> str | bytes:
        form, marker = schema.get("format", ""), self._marker
        if form in _FORMATS:
            return _FORMATS[form]
        if form == "binary":
            return marker.encode()
        if form == "duration":
            return "PT1S"
        if form.startswith("uuid"):
            return str(uuid.UUID(_UUID_START + uuid.uuid5(uuid.NAMESPACE_OID, marker).hex[8:], version=4))
        if form in ("email", "idn-email"):
            return f"{marker}@example.com"
        if form in ("uri", "url", "iri", "uri-reference"):
            return f"https://example.invalid/{marker}"
        # The marker is never cut to fit: it is how a stand-in that was copied into a real call is caught.
        text = marker.ljust(min(schema.get("minLength", 0), _MAX_CHARS), "_")
        if "pattern" in schema and not fits(schema["pattern"], text) and _is_numeric(schema["pattern"]):
            return "1"
        return text


def _is_numeric(pattern: str) -> bool:
    """Whether a pattern asks for a number, as pydantic's for a `Decimal` does."""
    known = fits(pattern, "1")
    return known if known is not None else r"[+-]?" in pattern and r"\d" in pattern


def _kind(schema: Schema) -> str:
    if "type" in schema:
        return next((each for each in schema["type"] if each != "null"), "null")
    if schema.keys() & {"properties", "required"}:
        return "object"
    if schema.keys() & {"items", "prefixItems"}:
        return "array"
    return "number" if schema.keys() & {"minimum", "maximum", "multipleOf"} else "string"


def _number(schema: Schema, *, whole: bool) -> int | float:
    """The allowed number that is nearest to 1, which is safe to divide by."""
    limits = {
        key: Fraction(str(schema[key])) for key in schema if key.lower().endswith(("minimum", "maximum"))
    }
    low = max((each for key, each in limits.items() if key.endswith("inimum")), default=None)
    high = min((each for key, each in limits.items() if key.endswith("aximum")), default=None)
    step = Fraction(str(schema.get("multipleOf", 1)))
    step = Fraction(step.numerator) if whole else step
    times = max(round(1 / step), 1)
    if low is not None:
        excluded = limits.get("exclusiveMinimum") == low
        times = max(times, math.floor(low / step) + 1 if excluded else math.ceil(low / step))
    if high is not None:
        excluded = limits.get("exclusiveMaximum") == high
        times = min(times, math.ceil(high / step) - 1 if excluded else math.floor(high / step))
    number = times * step
    if low is not None and high is not None and not whole and "multipleOf" not in schema and number <= low:
        number = (low + high) / 2  # no whole number lies between them
    return int(number) if number.denominator == 1 else float(number)


def _without(schema: Schema, keyword: str) -> Schema:
    return {key: each for key, each in schema.items() if key != keyword}


def _merged(one: Schema, other: Schema) -> Schema:
    """A schema for a value that should fit both."""
    merged = other | one
    if "properties" in one and "properties" in other:
        ours, theirs = one["properties"], other["properties"]
        merged["properties"] = ours | {name: _merged(ours.get(name, {}), theirs[name]) for name in theirs}
    merged["required"] = [*one.get("required", ()), *other.get("required", ())]
    clashing = [{key: other[key]} for key in ("$ref", "anyOf") if key in one and key in other]
    merged["allOf"] = [*one.get("allOf", ()), *other.get("allOf", ()), *clashing]
    return {key: each for key, each in merged.items() if each != [] or key not in ("required", "allOf")}
