"""The names in a call's arguments, at every depth.

A model that writes JavaScript says `dryRun` where the tool says `dry_run`. Most validators drop a name that
they do not know, and the purge is then real. So a name in the other case is converted, and any other is
refused unless the schema invites extra fields. A schema invites them if it says so, as with
`additionalProperties`, or if it names no fields at all, as for a free-form dict.
"""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from forkpoint.tools.checking import fits
from forkpoint.tools.schemas import conditional, kind_of, target
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import BadArguments, field_path
from forkpoint.tools.toolbox import camel_case

_MAX_SHAPES = 1000
_MAX_REFERENCES = 40
_MAX_PROBLEMS = 5

_Way = tuple[list[Schema], list[Schema]]
"""What a `_Shape` is made of."""


class _Problem(NamedTuple):
    path: tuple[str | int, ...]
    known: Sequence[str]
    twin: str | None = None
    """The name that it would be converted to, if that was given as well."""

    def __str__(self) -> str:
        if self.twin:
            return f"{field_path(self.path):.100}: it is another spelling of {self.twin}, which is also given"
        nearest = difflib.get_close_matches(str(self.path[-1])[:100], self.known, n=1)
        advice = f" (did you mean {nearest[0]}?)" if nearest else ""
        return f"{field_path(self.path):.100}: no such argument{advice}"


class _Reading(NamedTuple):
    """A value with its names converted. Among the alternatives of a union, the least `cost` wins."""

    value: Any
    misfits: int = 0
    problems: Sequence[_Problem] = ()
    renamed: int = 0

    @property
    def cost(self) -> tuple[int, int, int]:
        return self.misfits, len(self.problems), self.renamed


class _Shape:
    """One alternative of a schema: the subschemas that all apply, and those that may."""

    def __init__(self, sure: list[Schema], perhaps: list[Schema], *, is_root: bool) -> None:
        self.parts = parts = sure + perhaps
        self.kinds = [
            {"number" if each == "integer" else each for each in p["type"]} for p in sure if "type" in p
        ]
        self.required = {name for part in sure for name in part.get("required", ())}
        self.fields: dict[str, list[Schema]] = {n: [] for part in parts for n in part.get("required", ())}
        for part in parts:
            for name, inner in part.get("properties", {}).items():
                self.fields.setdefault(name, []).append(inner)
        self.tags = [
            (name, inner["enum"])
            for part in sure
            for name, inner in part.get("properties", {}).items()
            if "enum" in inner
        ]
        self.patterns = [each for part in parts for each in part.get("patternProperties", {}).items()]
        others = [part["additionalProperties"] for part in parts if "additionalProperties" in part]
        self.others = [each for each in others if each is not False]
        # At the top, `properties: {}` is a tool that takes nothing. Further down it is a free-form dict.
        lists = any(part.get("properties") or (is_root and "properties" in part) for part in sure)
        self.is_open = bool(self.others) or not (others or lists)
        self._spellings: dict[str, list[str]] = {}
        for name in self.fields:
            for spelling in {_folded(name), _folded(camel_case(name))}:
                self._spellings.setdefault(spelling, []).append(name)

    def own_name(self, name: str) -> str | None:
        """The field that a name means, if there is exactly one."""
        if name in self.fields:
            return name
        meant = self._spellings.get(_folded(name), [])
        if len(meant) > 1:
            meant = [each for each in meant if camel_case(each) == camel_case(name)]
        if len(meant) != 1 or any(fits(pattern, name) for pattern, _ in self.patterns):
            return None
        # Where any name is welcome, `ID` beside a field `id` is more likely data than a slip.
        return None if self.is_open and meant[0].lower() == name.lower() else meant[0]

    def of_extra(self, name: str) -> list[Schema] | None:
        """The schemas for a name that is no field's. None if it is not invited."""
        matching = [inner for pattern, inner in self.patterns if fits(pattern, name) is not False]
        return matching or (self.others if self.is_open else None)

    def of_item(self, index: int) -> list[Schema]:
        found = (
            part["prefixItems"][index] if index < len(part.get("prefixItems", ())) else part.get("items")
            for part in self.parts
        )
        return [each for each in found if each]


class Names:
    def __init__(self, schema: Schema) -> None:
        """`schema` is tidy."""
        self._root = schema
        self._shapes: dict[tuple[int, ...], list[_Shape]] = {}

    def convert(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments under the tool's own names. Raises BadArguments for a name that it does not have."""
        try:
            reading = self._read(args, [self._root], {})
        except RecursionError:
            raise BadArguments("they are nested too deeply") from None
        if reading.problems:
            raise BadArguments("; ".join(map(str, reading.problems[:_MAX_PROBLEMS])))
        converted: dict[str, Any] = reading.value
        return converted

    def _read(self, value: Any, schemas: list[Schema], seen: dict[tuple[int, ...], _Reading]) -> _Reading:
        key = tuple(map(id, schemas))
        if key not in self._shapes:
            is_root = schemas[0] is self._root
            self._shapes[key] = [_Shape(*each, is_root=is_root) for each in self._ways(schemas, ())]
        # Without `seen`, each level of a recursive union would multiply the work.
        if (known := seen.get((id(value), *key))) is None:
            kind, read = kind_of(value), self._object if isinstance(value, dict) else self._array
            shapes = [shape for shape in self._shapes[key] if all(kind in each for each in shape.kinds)]
            readings = [read(value, shape, seen) for shape in shapes] or [_Reading(value, misfits=1)]
            known = readings[0] if len(readings) == 1 else min(readings, key=lambda each: each.cost)
            seen[id(value), *key] = known
        return known

    def _object(self, value: dict[str, Any], shape: _Shape, seen: dict[Any, _Reading]) -> _Reading:
        result: dict[str, Any] = {}
        problems: list[_Problem] = []
        misfits = renamed = 0
        for given, item in value.items():
            own, twin = shape.own_name(given), None
            if own is not None and own != given and (own in value or own in result):
                own, twin = None, own
            name, schemas = (given, shape.of_extra(given)) if own is None else (own, shape.fields[own])
            if schemas is None:
                problems.append(_Problem((given,), () if problems[_MAX_PROBLEMS:] else [*shape.fields], twin))
            elif schemas and isinstance(item, dict | list):
                inner = self._read(item, schemas, seen)
                item, misfits, renamed = inner.value, misfits + inner.misfits, renamed + inner.renamed
                problems += _under(given, inner)
            result[name] = item
            renamed += name != given
        misfits += len(shape.required - result.keys())
        # A tag such as `kind: "card"` says which alternative is meant, whatever else is wrong.
        misfits += 1000 * sum(name in result and result[name] not in tags for name, tags in shape.tags)
        return _Reading(result, misfits, problems, renamed)

    def _array(self, value: list[Any], shape: _Shape, seen: dict[Any, _Reading]) -> _Reading:
        result = list(value)
        problems: list[_Problem] = []
        misfits = renamed = 0
        for index, item in enumerate(value):
            if isinstance(item, dict | list) and (schemas := shape.of_item(index)):
                inner = self._read(item, schemas, seen)
                result[index], misfits, renamed = (
                    inner.value,
                    misfits + inner.misfits,
                    renamed + inner.renamed,
                )
                problems += _under(index, inner)
        return _Reading(result, misfits, problems, renamed)

    def _ways(self, schemas: Sequence[Schema], path: tuple[str, ...]) -> list[_Way]:
        """The alternatives for a value that must fit all of these. `path` has the references on the way."""
        factors: list[list[_Way]] = []
        for schema in schemas:
            perhaps = [each for inner in conditional(schema) for each in self._within(inner, set())]
            factors.append([([schema], perhaps)])
            if "allOf" in schema:
                factors.append(self._ways(schema["allOf"], path))
            if (reference := schema.get("$ref")) and reference not in path and len(path) < _MAX_REFERENCES:
                factors.append(self._ways([target(self._root, reference)], (*path, reference)))
            if "anyOf" in schema:
                ways = [way for each in schema["anyOf"] for way in self._ways([each], path)]
                if not any("type" in part for sure, _ in ways for part in sure):
                    # These are no types to choose from but further rules, of which several may hold at once.
                    ways += [_joined(pair) for pair in itertools.combinations(ways[:8], 2)] + [_joined(ways)]
                factors.append(ways)
        every = list(itertools.islice(itertools.product(*factors), _MAX_SHAPES + 1))
        if len(every) > _MAX_SHAPES:  # too many to try, so a name of any of them will do
            parts = [part for schema in schemas for part in self._within(schema, set())]
            return [([{"additionalProperties": False}], parts)]
        return [_joined(ways) for ways in every]

    def _within(self, schema: Schema, visited: set[str]) -> Iterator[Schema]:
        """A schema and all that may apply to the same value."""
        yield schema
        inner = [*schema.get("allOf", ()), *schema.get("anyOf", ()), *conditional(schema)]
        if (reference := schema.get("$ref")) and reference not in visited:
            visited.add(reference)
            inner.append(target(self._root, reference))
        for each in inner:
            yield from self._within(each, visited)


def _joined(ways: Sequence[_Way]) -> _Way:
    return [part for sure, _ in ways for part in sure], [part for _, perhaps in ways for part in perhaps]


def _under(step: str | int, reading: _Reading) -> list[_Problem]:
    return [each._replace(path=(step, *each.path)) for each in reading.problems[:_MAX_PROBLEMS]]


def _folded(name: str) -> str:
    """The same for `dry_run`, `dryRun` and `Dry-Run`. A leading underscore, as in `_id`, is kept."""
    return name[:1].lower() + re.sub(r"[-_ ]", "", name[1:]).lower()
