"""A JSON Schema as types, in no particular language. Each notation only has to spell them.

A schema combines rules freely: fields of its own beside `oneOf`, `allOf` beside `$ref`. Here they are
multiplied out. A *slot* is a place for a value, such as a field or the items of a list. It has some *forms*,
and a value fits if it has any one of them. A form is of one kind, with every rule that applies to it.

    {"properties": {"id": {"type": "string"}}, "oneOf": [{"required": ["id"]}, {"required": ["url"]}]}

is a slot with two forms: an object that needs `id`, and one that needs `url` and may have `id`.
"""

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Schema = dict[str, Any]

NO_DEFAULT: Any = object()

_MAX_FORMS = 5000
_MAX_PRODUCT = 32
_MAX_SHOWN_CHARS = 300
_LEAST = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_MOST = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_RULES = {
    "string": ("minLength", "maxLength", "pattern"),
    "number": ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
}
_RULES |= {"any": tuple(itertools.chain(*_RULES.values())), "integer": _RULES["number"]}
_IMPLIED = {
    "object": {"properties", "required", "additionalProperties", "patternProperties"},
    "array": {"items", "prefixItems"},
}
_NOT_RULES = {"description", "title", "default", "deprecated", "$ref", "$defs", "allOf", "anyOf", "x-name"}
_OBJECT: Schema = {"type": ["object"]}
_TOO_MANY: Schema = {"x-rules": {"not every combination of fields is valid": True}}


@dataclass(eq=False)
class Form:
    kind: str
    """A JSON Schema type, or "any"."""
    name: str = ""
    """What the schema calls it, if anything."""
    about: str = ""
    choices: list[Any] | None = None
    format: str = ""
    is_only_text: bool = False
    """It is a string, and its format does not also allow a number, as that of a decimal argument does."""
    rules: list[str] = field(default_factory=list)
    """What types cannot say, in the schema's own words, such as "maxLength 80"."""
    fields: dict[str, "Slot"] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    first: list["Slot"] = field(default_factory=list)
    """A tuple's items, of which `least` must be there."""
    least: int = 0
    rest: "Slot | None" = None
    """An array's further items, or an object's further fields. None if it takes none."""

    @property
    def has_typed_rest(self) -> bool:
        return self.rest is not None and all(each.kind != "any" for each in self.rest.forms)

    def slots(self) -> list["Slot"]:
        return [*self.fields.values(), *self.first, *([self.rest] if self.rest else [])]


class Slot(NamedTuple):
    forms: list[Form]
    about: str = ""
    default: Any = NO_DEFAULT


def arguments_of(schema: Schema) -> list[Form]:
    """The forms of a tool's arguments, which are all objects. `schema` is from `tools.schemas.for_show`."""
    forms = _Reader(schema).whole([schema, _OBJECT], is_arguments=True).forms
    if len(forms) == 1:  # frameworks copy the tool's own name and description here
        forms[0].name = forms[0].about = ""
    return forms or [Form("object", rest=Slot([Form("any")]))]


def result_of(schema: Schema | None) -> Slot:
    return _Reader(schema or {}).whole([schema or {}], is_arguments=False)


def reached(forms: Sequence[Form]) -> list[Form]:
    """These forms and all within them, each once."""
    found, seen = list(dict.fromkeys(forms)), set(forms)
    for form in found:  # which grows meanwhile
        for inner in (each for slot in form.slots() for each in slot.forms):
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return found


def literal(value: object) -> str:
    """As JSON, on one line, and with no character that cannot be seen."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def shortened(value: object) -> str:
    text = literal(value)
    return text if len(text) <= _MAX_SHOWN_CHARS else f"{text[:_MAX_SHOWN_CHARS]}…"


def kind_of(value: object) -> str:
    for kinds, name in ((dict, "object"), (list, "array"), (bool, "boolean"), (int, "integer")):
        if isinstance(value, kinds):
            return name
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return "null" if value is None else "string"


class _Way(NamedTuple):
    """One alternative of a schema."""

    sure: list[Schema]
    """The subschemas that all apply."""
    perhaps: list[Schema]
    """Those that apply under some condition. Their fields are shown as optional."""


class _Reader:
    def __init__(self, root: Schema) -> None:
        self._definitions = root.get("$defs", {})
        self._ways_of: dict[int, list[_Way]] = {}
        self._slots: dict[tuple[int, ...], Slot] = {}
        self._forms: dict[tuple[object, ...], Form] = {}
        self._unfilled: list[tuple[Form, _Way]] = []

    def whole(self, schemas: list[Schema], *, is_arguments: bool) -> Slot:
        slot = self._slot(schemas)
        for form, way in self._unfilled:  # which grows meanwhile
            if form.kind == "array":
                self._fill_array(form, way.sure)
            else:
                self._fill_object(form, way, is_root=is_arguments and form in slot.forms)
        return slot

    def _slot(self, schemas: list[Schema]) -> Slot:
        """For a value that must fit all of these."""
        key = tuple(map(id, schemas))
        if key not in self._slots:
            ways = self._combined([self._ways(each) for each in schemas])
            forms = [form for way in ways for form in self._forms_of(way, key)]
            parts = [part for way in ways for part in way.sure]
            # A description belongs to the form if it stands beside rules that other slots may share.
            own = [part for part in parts if id(part) in key or not _has_rules(part)]
            shared = [part for part in parts if all(any(part is p for p in way.sure) for way in ways[:9])]
            default = next((part["default"] for part in shared if "default" in part), NO_DEFAULT)
            self._slots[key] = Slot(list(dict.fromkeys(forms)), _described(own), default)
        return self._slots[key]

    def _ways(self, schema: Schema) -> list[_Way]:
        if id(schema) not in self._ways_of:
            conditional = [schema[key] for key in ("if", "then", "else") if key in schema]
            conditional += [*schema.get("x-perhaps", ()), *schema.get("dependentSchemas", {}).values()]
            perhaps = _joined([way for each in conditional for way in self._ways(each)])
            factors = [[] if schema.get("not") == {} else [_Way([schema], perhaps.sure + perhaps.perhaps)]]
            factors += [self._ways(each) for each in schema.get("allOf", ())]
            if "$ref" in schema:
                factors.append(self._ways(self._definitions[schema["$ref"].rpartition("/")[2]]))
            if "anyOf" in schema:
                ways = (way for each in schema["anyOf"] for way in self._ways(each))
                factors.append(list({_key(way): way for way in ways}.values()))
            self._ways_of[id(schema)] = self._combined(factors)
        return self._ways_of[id(schema)]

    def _combined(self, factors: list[list[_Way]]) -> list[_Way]:
        ways = [_Way([], [])]
        for factor in factors:
            if min(len(ways), len(factor)) > 1 and len(ways) * len(factor) > _MAX_PRODUCT:
                every = _joined(factor)  # too many to write out
                factor = [_Way([_TOO_MANY], every.sure + every.perhaps)]
            ways = [_joined(pair) for pair in itertools.product(ways, factor)]
        return ways

    def _forms_of(self, way: _Way, slot: tuple[int, ...]) -> Iterator[Form]:
        parts = [part for part in way.sure if _has_rules(part)]
        choices = _choices(parts)
        for kind in _kinds(parts, choices):
            fitting = None if choices is None else [each for each in choices if _is_of(each, kind)]
            if fitting == []:
                continue
            if (key := (kind, *_key(way))) not in self._forms:
                if len(self._forms) >= _MAX_FORMS:
                    yield Form("any")
                    return
                formats = [part["format"] for part in parts if "format" in part and kind != "null"]
                form = self._forms[key] = Form(
                    kind,
                    name=_name(way.sure, kind),
                    about=_described([part for part in parts if id(part) not in slot]),
                    choices=None if kind == "null" else fitting,
                    format=formats[0] if formats else "",
                    is_only_text=kind == "string" and any("format" in p and "type" in p for p in parts),
                    rules=_rules(parts, kind, has_format=bool(formats)) if choices is None else [],
                )
                if kind in ("array", "object") and choices is None:
                    self._unfilled.append((form, way))
            yield self._forms[key]

    def _fill_array(self, form: Form, parts: list[Schema]) -> None:
        def at(index: int) -> Slot | None:
            found = [
                part["prefixItems"][index] if index < len(part.get("prefixItems", ())) else part.get("items")
                for part in parts
            ]
            if index >= most or any(each is False for each in found):
                return None
            return self._slot([each for each in found if each is not None])

        most = min((part["maxItems"] for part in parts if "maxItems" in part), default=math.inf)
        length = max(len(part.get("prefixItems", ())) for part in parts)
        form.first = [slot for index in range(length) if (slot := at(index))]
        form.rest = at(length)
        form.least = min(len(form.first), max(part.get("minItems", 0) for part in parts))
        if form.first:  # the tuple itself says these
            said = (f"minItems {form.least}", f"maxItems {len(form.first)}")
            form.rules = [rule for rule in form.rules if rule not in said]

    def _fill_object(self, form: Form, way: _Way, *, is_root: bool) -> None:
        sure, every = way.sure, way.sure + way.perhaps
        form.required = {name for part in sure for name in part.get("required", ())}
        for key in ("properties", "required"):
            for name in (name for part in every for name in part.get(key, ()) if name not in form.fields):
                found = [schema for part in sure if (schema := _of_field(part, name)) is not None]
                if not any(name in part.get("properties", ()) for part in sure):
                    possible = [p["properties"][name] for p in way.perhaps if name in p.get("properties", ())]
                    if possible:
                        form.fields[name] = _either([self._slot([*found, each]) for each in possible])
                        continue
                form.fields[name] = self._slot(found)
        others = [part["additionalProperties"] for part in sure if "additionalProperties" in part]
        further = [self._slot([each]) for p in sure for each in p.get("patternProperties", {}).values()]
        # As arguments are checked: at the top, `properties: {}` takes nothing, and further down anything.
        lists = any(part.get("properties") or (is_root and "properties" in part) for part in sure)
        if any(each is not False for each in others) or not (others or lists or further):
            further.append(self._slot([each for each in others if each is not False]))
        form.rest = _either(further) if further else None


def _has_rules(part: Schema) -> bool:
    return not part.keys() <= _NOT_RULES


def _key(way: _Way) -> tuple[int, ...]:
    return tuple(id(part) for part in way.sure if _has_rules(part))


def _joined(ways: Sequence[_Way]) -> _Way:
    sure = {id(part): part for way in ways for part in way.sure}
    return _Way(list(sure.values()), list({id(p): p for way in ways for p in way.perhaps}.values()))


def _either(slots: list[Slot]) -> Slot:
    forms = list(dict.fromkeys(form for slot in slots for form in slot.forms))
    return (
        slots[0] if len(slots) == 1 else Slot(forms, " ".join(dict.fromkeys(s.about for s in slots)).strip())
    )


def _of_field(part: Schema, name: str) -> Schema | None:
    if name in part.get("properties", ()):
        found: Schema = part["properties"][name]
        return found
    return None if part.get("patternProperties") else part.get("additionalProperties") or None


def _choices(parts: list[Schema]) -> list[Any] | None:
    listed = [{literal(each): each for each in part["enum"]} for part in parts if "enum" in part]
    if not listed:
        return None
    return [value for text, value in listed[0].items() if all(text in each for each in listed)]


def _kinds(parts: list[Schema], choices: list[Any] | None) -> list[str]:
    stated = [part["type"] for part in parts if "type" in part]
    if stated:
        named = dict.fromkeys(kind for each in stated for kind in each)
        kinds = [
            k for k in named if all(k in each or (k == "integer" and "number" in each) for each in stated)
        ]
    elif choices is not None:
        kinds = list(dict.fromkeys(map(kind_of, choices)))
    else:  # an author who lists fields means an object
        kinds = [kind for kind, keys in _IMPLIED.items() if any(keys & part.keys() for part in parts)] or [
            "any"
        ]
    return [kind for kind in kinds if kind != "integer" or "number" not in kinds]


def _is_of(value: object, kind: str) -> bool:
    return kind_of(value) == kind or (kind == "number" and kind_of(value) == "integer")


def _name(parts: list[Schema], kind: str) -> str:
    """That of the innermost definition. pydantic gives a title to every field, so only an object's counts."""
    titles = [part["title"] for part in parts if "title" in part and part.get("properties")]
    names = [part["x-name"] for part in parts if "x-name" in part]
    return "" if kind == "null" else str((names[-1:] or titles[-1:] or [""])[0])


def _described(parts: list[Schema]) -> str:
    texts = [part.get("description", "") for part in parts]
    texts += ["Deprecated." for part in parts if part.get("deprecated")]
    return " ".join(" ".join(dict.fromkeys(texts)).split())


def _rules(parts: list[Schema], kind: str, *, has_format: bool) -> list[str]:
    found: list[tuple[str, Any]] = []
    for key in _RULES.get(kind, ()):
        given = [part[key] for part in parts if key in part]
        if given and key in _LEAST + _MOST:
            limit = max(given) if key in _LEAST else min(given)
            # Generators state the range of all integers, and that a length is not negative.
            given = [limit] * (abs(limit) != 2**53 - 1 and (limit != 0 or not re.match("min[A-Z]", key)))
        if key == "pattern" and has_format:  # they spell formats out as patterns, too
            given = [each for each in given if len(each) < 25]
        found += [(key, each) for each in given]
    if kind != "null":
        found += [rule for part in parts for rule in part.get("x-rules", {}).items()]
    return list(dict.fromkeys(key if each is True else f"{key} {shortened(each)}" for key, each in found))
