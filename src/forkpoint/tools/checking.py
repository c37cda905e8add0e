"""Checks values against a tool's JSON Schema, leaving to the tool whatever is in doubt."""

import functools
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from forkpoint import values
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import BadArguments, field_path

# Syntax that JavaScript, Python and Rust all accept, but read differently.
_AMBIGUOUS = re.compile(r"&&|--|~~|\\[<>]|\[\^?\]|\[[^\]]*\[|^/\^")
_CLASSES = re.compile(r"\\[wWdDsSbB]")


def check_values(schema: Schema, args: dict[str, Any]) -> None:
    """Raises BadArguments. `schema` is tidy. Names that it does not have are the business of `Names`."""
    from jsonschema.exceptions import best_match

    try:
        error = best_match(_validator()(schema).iter_errors(values.to_json(args)))
    except RecursionError:  # the library takes several frames for each level of the value
        return
    while error is not None and error.validator == "anyOf":
        # "Not valid under any of the given schemas" says little if the only other choice was null.
        if not (meant := [each for each in error.context if each.validator_value != ["null"]]):
            break
        if len({each.relative_schema_path[0] for each in meant}) > 1:
            break
        error = meant[0]
    if error is not None:
        raise BadArguments(f"{field_path(error.absolute_path)}: {error.message:.300}")


def fits(pattern: str, text: str) -> bool | None:
    """Whether a schema's pattern matches. None if that depends on the tool's own language."""
    if (search := _compiled(pattern)) is None:
        return None
    if search(text) or search(text.removesuffix("\n")):
        return True
    return False if text.isascii() or (max(text) < "\ud800" and not _CLASSES.search(pattern)) else None


@functools.lru_cache(1000)
def _compiled(pattern: str) -> Callable[[str], bool] | None:
    # pydantic's engine knows `\p{L}` and `(?<name>...)`, which `re` does not, and takes linear time, so no
    # argument can stall the event loop. It has no lookaround or backreferences: those are left to the tool.
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    if _AMBIGUOUS.search(pattern):
        return None
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except (SchemaError, ValueError):
        return None


@functools.cache
def _validator() -> Any:
    import jsonschema  # slow to import

    def pattern(validator: Any, wanted: str, value: Any, schema: Schema) -> Iterator[Exception]:
        if isinstance(value, str) and fits(wanted, value) is False:
            yield jsonschema.ValidationError(f"{value!r:.100} does not match {wanted!r}")

    def multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[Exception]:
        if validator.is_type(value, "number"):
            times = Fraction(str(value)) / Fraction(str(step))
            # A sum such as 0.1 + 0.2 is a little off, and most tools allow for that.
            slack = (
                0
                if isinstance(value, int) and isinstance(step, int)
                else max(abs(times), Fraction(1)) / 10**13
            )
            if abs(times - round(times)) > slack:
                yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")

    def by_pattern(validator: Any, patterns: Schema, value: Any, schema: Schema) -> Iterator[Exception]:
        for name in value if isinstance(value, dict) else ():
            for wanted, inner in patterns.items():
                if fits(wanted, name):
                    yield from validator.descend(value[name], inner, path=name)

    def others(validator: Any, inner: Any, value: Any, schema: Schema) -> Iterator[Exception]:
        for name in value if inner and isinstance(value, dict) else ():
            patterns = schema.get("patternProperties", ())
            if name not in schema.get("properties", ()) and all(fits(p, name) is False for p in patterns):
                yield from validator.descend(value[name], inner, path=name)

    keywords = {
        "pattern": pattern,
        "multipleOf": multiple_of,
        "patternProperties": by_pattern,
        "additionalProperties": others,
    }
    return jsonschema.validators.extend(jsonschema.Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
