"""Values as they cross to and from the host. `forkpoint/values.py` is the other end, and describes them."""

import base64
import dataclasses
import datetime
import decimal
import enum
import fractions
import inspect
import json
import math
import pathlib
import uuid
from collections import deque
from collections.abc import Mapping, MappingView, Set
from typing import Any

MAX_CHARS = 32 * 2**20
_MAX_DEPTH = 200
_SAFE_INTEGER = 2**53 - 1
_MAX_INTEGER = 10**4000
_TAG = "$fp"
_TAGS = {
    decimal.Decimal: "decimal",
    datetime.date: "date",
    datetime.datetime: "date-time",
    datetime.time: "time",
    datetime.timedelta: "seconds",
    uuid.UUID: "uuid",
}

quote = json.encoder.encode_basestring_ascii
_encode = vars(json.encoder)["c_make_encoder"](None, None, quote, None, ":", ",", False, False, False)
scan = vars(json.JSONDecoder())["scan_once"]
"""From a text and a position, to the value there and its end."""


def dump(data: object) -> str:
    return "".join(_encode(data, 0))


class _Refusal(Exception):
    path = ""


def encode(value: object, root: str, max_chars: int = MAX_CHARS) -> str:
    """Raises TypeError, with a path that begins with `root`."""
    global _room
    _room = max_chars
    try:
        text = dump(_plain(value, 0))
        if len(text) > max_chars:
            raise _Refusal(_TOO_LARGE)
    except _Refusal as refusal:
        raise TypeError(f"{root}{refusal.path:.120} cannot be passed to a tool: {refusal}.") from None
    return text


def encode_result(value: object, max_chars: int) -> str:
    """A script's result has no annotation to say what was a `Decimal` or a date, so those are tagged."""
    global _tags_types
    _tags_types = True
    try:
        return encode(value, "result", min(max_chars, MAX_CHARS))
    finally:
        _tags_types = False


def encode_arguments(arguments: dict[str, Any]) -> str:
    for name in arguments:
        if len(_keys) < _MAX_KEYS and name != _TAG and len(name) < 100 and not name.endswith("_"):
            _keys[name] = f"{quote(name)}:"
    return encode(arguments, "args")


def encode_simple(arguments: dict[str, Any]) -> str | None:
    """The same text, sooner, for a few numbers and short texts under names that were used before."""
    text = "{"
    for name, value in arguments.items():
        kind = type(value)
        if name not in _keys:
            return None
        if kind is int and -_SMALL_INTEGER < value < _SMALL_INTEGER:
            text = f"{text}{_keys[name]}{value},"
        elif kind is str and len(value) < 1000:
            text = f"{text}{_keys[name]}{quote(value)},"
        else:
            return None
    return text[:-1] + "}" if arguments else "{}"


_keys: dict[str, str] = {}
_MAX_KEYS = 200
_SMALL_INTEGER = 2**30 - 1
_tags_types = False
_TOO_LARGE = f"it is larger than the limit of {MAX_CHARS:,} characters of JSON"
_room = 0
"""What is left by a lower bound on the text, so that a shared graph cannot unfold for ever."""


def _plain(value: Any, depth: int) -> Any:
    global _room
    kind = type(value)
    if kind is str:
        _room -= len(value)
        return value
    if kind is int:
        if -_SAFE_INTEGER <= value <= _SAFE_INTEGER:
            return value
        if abs(value) >= _MAX_INTEGER:
            raise _Refusal("it has more than 4,000 digits")
        return {_TAG: "int", "v": str(value)}
    if value is None or kind is bool:
        return value
    if kind is float:
        if math.isfinite(value):
            return value
        return {_TAG: "float", "v": "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"}
    if depth >= _MAX_DEPTH:
        raise _Refusal(f"it contains itself, or is nested more than {_MAX_DEPTH} deep")
    if kind is dict or kind is list:
        _room -= 2 + 2 * len(value)
        if _room < 0:
            raise _Refusal(_TOO_LARGE)
        return _object(value, depth + 1) if kind is dict else _array(value, depth + 1)
    if isinstance(value, bytes | bytearray | memoryview):
        _room -= len(value)
        return {_TAG: "bytes", "v": base64.b64encode(value).decode()}
    simpler = _simpler(value)
    if _tags_types and kind in _TAGS:
        _room -= 20
        return {_TAG: _TAGS[kind], "v": simpler}
    return _plain(simpler, depth + (type(simpler) not in (dict, list)))


def _array(items: list[Any], depth: int) -> list[Any]:
    result: list[Any] = []
    try:
        for item in items:
            result.append(_plain(item, depth))
    except _Refusal as refusal:
        refusal.path = f"[{len(result)}]{refusal.path}"
        raise
    return result


def _object(fields: dict[Any, Any], depth: int) -> dict[str, Any]:
    result = {}
    for key, item in fields.items():
        try:
            result[key if type(key) is str else _key_text(key)] = _plain(item, depth)
        except _Refusal as refusal:
            refusal.path = f"[{key!r}]{refusal.path}"
            raise
    if len(result) != len(fields):
        raise _Refusal("two of its keys have the same text")
    return {_TAG: "object", "v": list(result.items())} if _TAG in result else result


def _key_text(key: object) -> str:
    simple = key if key is None or type(key) in (int, float, bool) else _simpler(key)
    if isinstance(simple, str):
        return simple
    if simple is None or isinstance(simple, int | float):
        return json.dumps(simple)
    raise _Refusal(f"a {type(key).__name__} cannot be a key")


def _simpler(value: Any) -> Any:
    """One step towards a plain value."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, decimal.Decimal | fractions.Fraction | uuid.UUID | pathlib.PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | range | Set | deque | MappingView):
        return list(value)  # type: ignore[arg-type]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if inspect.isawaitable(value):
        raise _Refusal("it has not been awaited. Put `await` before the call that made it")
    raise _Refusal(
        f"it is a {type(value).__name__}. Use text, numbers, bytes, dates, lists, dicts or dataclasses"
    )


_UNTAG: dict[str, Any] = {"int": int, "float": float, "bytes": base64.b64decode, "object": dict}


def _untag(fields: dict[str, Any]) -> Any:
    return _UNTAG[fields[_TAG]](fields["v"]) if _TAG in fields else fields


_scan_tagged = vars(json.JSONDecoder(object_hook=_untag))["scan_once"]


def decode(text: str) -> Any:
    return _scan_tagged(text, 0)[0]


_FORMATS: dict[str, tuple[Any, Any]] = {
    "decimal": (str, decimal.Decimal),
    "date": (str, datetime.date.fromisoformat),
    "date-time": (str, datetime.datetime.fromisoformat),
    "time": (str, datetime.time.fromisoformat),
    "uuid": (str, uuid.UUID),
    "seconds": (int | float, lambda seconds: datetime.timedelta(seconds=seconds)),
}


def revive(value: Any, shapes: list[dict[str, Any]], index: int = 0) -> Any:
    """Gives a result the types that its tool declares. `python/shapes.py` says what a shape is.

    A value that does not fit its shape stays as it is.
    """
    shape = shapes[index]
    if type(value) is list:
        first, rest = shape.get("first", ()), shape.get("items")
        for at, item in enumerate(value):
            if (inner := first[at] if at < len(first) else rest) is not None:
                value[at] = revive(item, shapes, inner)
    elif type(value) is dict:
        fields, rest = shape.get("fields", {}), shape.get("values")
        for name in value if rest is not None else fields:
            if name in value and (inner := fields.get(name, rest)) is not None:
                value[name] = revive(value[name], shapes, inner)
    else:
        for format in shape.get("formats", ()):
            kind, convert = _FORMATS[format]
            try:
                if isinstance(value, kind):
                    return convert(value)
            except (ValueError, ArithmeticError):
                continue
    return value
