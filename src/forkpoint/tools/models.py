"""What pydantic knows about a tool's arguments and its result."""

import contextlib
import datetime
import decimal
import enum
import functools
import json
import pathlib
from collections.abc import Iterator
from typing import Any

from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import field_path


def accepted_schema(adapter: Any) -> Schema:
    """The schema of a `TypeAdapter`, with every name that it accepts. The usual one omits aliases."""
    schema: Schema = adapter.json_schema(schema_generator=_generator())
    return schema


def shown_schema(adapter: Any) -> Schema:
    """The schema of a `TypeAdapter` for a signature, in which a `Decimal` can be told from other numbers."""
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> Schema:
            return super().decimal_schema(schema) | {"format": "decimal"}

    schema: Schema = adapter.json_schema(schema_generator=Generator)
    return schema


def with_defaults(schema: Schema, defaults: dict[str, Any]) -> Schema:
    """For a signature. A default that is no plain value, such as a connection or a secret, is not shown."""
    fields = dict(schema.get("properties", {}))
    for name in fields.keys() & defaults.keys():
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            shown = json.loads(json.dumps(defaults[name], default=_plain, allow_nan=False))
            fields[name] = fields[name] | {"default": shown}
    return schema | {"properties": fields}


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | pathlib.PurePath):
        return str(value)
    raise TypeError


def returned_schema(annotation: Any) -> Schema | None:
    """None for a type that says nothing, or has no schema. That only makes a signature less exact."""
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> Schema:
            return {"type": "string", "format": "decimal"}

        def timedelta_schema(self, schema: Any) -> Schema:
            return {"type": "number", "format": "seconds"}  # as `values.encode` gives it

    try:
        return TypeAdapter(annotation).json_schema(mode="serialization", schema_generator=Generator) or None
    except Exception:
        return None


def restored(annotation: Any, value: Any) -> Any:
    """A recorded result as the type that the tool declares, or as it is if it does not fit that."""
    from pydantic import PydanticUserError, TypeAdapter

    with contextlib.suppress(PydanticUserError):
        adapter = TypeAdapter(annotation)
        with contextlib.suppress(ValueError):
            return adapter.validate_python(value, strict=False, by_alias=True, by_name=True)
        with contextlib.suppress(ValueError):  # where scripts get every result as text
            return adapter.validate_json(value, by_alias=True, by_name=True)
    return value


def describe_problems(problems: list[Any]) -> str:
    """The `errors()` of a ValidationError, in one line that names the fields."""
    return "; ".join(
        f"{field_path(problem['loc']):.100}: "
        f"{'no such argument' if problem['type'] == 'extra_forbidden' else problem['msg']}"
        for problem in problems[:5]
    )


@functools.cache
def _generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema  # slow to import

    class Generator(GenerateJsonSchema):
        by_name = False

        def emit_warning(self, kind: Any, detail: str) -> None:
            """Nobody reads this schema, so a default that JSON cannot hold is no loss."""

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            return {}

        def generate_inner(self, schema: Any) -> Schema:
            outer = self.by_name
            if "config" in schema:
                self.by_name = bool(schema["config"].get("validate_by_name"))
            try:
                return super().generate_inner(schema)
            finally:
                self.by_name = outer

        def model_fields_schema(self, schema: Any) -> Schema:
            return self._with_aliases(super().model_fields_schema(schema), schema["fields"])

        def typed_dict_schema(self, schema: Any) -> Schema:
            return self._with_aliases(super().typed_dict_schema(schema), schema["fields"])

        def dataclass_args_schema(self, schema: Any) -> Schema:
            fields = {each["name"]: each for each in schema["fields"] if each.get("init", True)}
            return self._with_aliases(super().dataclass_args_schema(schema), fields)

        def _with_aliases(self, result: Schema, fields: dict[str, Any]) -> Schema:
            listed = result.setdefault("properties", {})
            for name, field in fields.items():
                names = list(_aliases(field.get("validation_alias", name), name if self.by_name else None))
                shown: Schema = next((listed[each] for each, whole in names if whole and each in listed), {})
                listed |= {each: shown if whole else {} for each, whole in names}
                if len(names) > 1 or not names[0][1]:  # no one name is then required
                    either = {name, *(each for each, _ in names)}
                    result["required"] = [each for each in result.get("required", ()) if each not in either]
            if not listed:  # a class with no fields is no free-form dict
                result.setdefault("additionalProperties", False)
            return result

    return Generator


def _aliases(alias: Any, own: str | None) -> Iterator[tuple[str, bool]]:
    """Each name of a field, and whether it holds the field's whole value rather than a path to it."""
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    for path in [*paths, [own]] if own is not None and [own] not in paths else paths:
        yield path[0], len(path) == 1
