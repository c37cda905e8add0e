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

MAX_CHARS = 32 * 2**20
_MAX_DEPTH = 200
_SAFE_INTEGER = 2**53 - 1
_MAX_INTEGER = 10**4000
_TAG = "$fp"

quote = json.encoder.encode_basestring_ascii
_encode = json.encoder.c_make_encoder(None, None, quote, None, ":", ",", False, False, False)
_scan = json.JSONDecoder().scan_once


def dump(data):
    return "".join(_encode(data, 0))


def load(text):
    return _scan(text, 0)[0]


class _Refusal(Exception):
    path = ""


def encode(value, root, max_chars=MAX_CHARS):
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


def encode_arguments(arguments):
    """Most are a few numbers and short texts, which need no walk."""
    for value in arguments.values():
        kind = type(value)
        if not (kind is int and -_SAFE_INTEGER <= value <= _SAFE_INTEGER) and not (
            kind is str and len(value) < 1000
        ):
            return encode(arguments, "args")
    return encode(arguments, "args") if _TAG in arguments else "".join(_encode(arguments, 0))


_TOO_LARGE = f"it is larger than the limit of {MAX_CHARS:,} characters of JSON"
_room = 0
"""What is left by a lower bound on the text, so that a shared graph cannot unfold for ever."""


def _plain(value, depth):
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
    return _plain(simpler, depth + (type(simpler) not in (dict, list)))


def _array(items, depth):
    result = []
    try:
        for item in items:
            result.append(_plain(item, depth))
    except _Refusal as refusal:
        refusal.path = f"[{len(result)}]{refusal.path}"
        raise
    return result


def _object(fields, depth):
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


def _key_text(key):
    simple = key if key is None or type(key) in (int, float, bool) else _simpler(key)
    if isinstance(simple, str):
        return simple
    if simple is None or isinstance(simple, int | float):
        return json.dumps(simple)
    raise _Refusal(f"a {type(key).__name__} cannot be a key")


def _simpler(value):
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
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if inspect.isawaitable(value):
        raise _Refusal("it has not been awaited. Put `await` before the call that made it")
    raise _Refusal(
        f"it is a {type(value).__name__}. Use text, numbers, bytes, dates, lists, dicts or dataclasses"
    )


_UNTAG = {"int": int, "float": float, "bytes": base64.b64decode, "object": dict}
_scan_tagged = json.JSONDecoder(
    object_hook=lambda fields: _UNTAG[fields[_TAG]](fields["v"]) if _TAG in fields else fields
).scan_once


def decode(text):
    return _scan_tagged(text, 0)[0]


_FORMATS = {
    "decimal": (str, decimal.Decimal),
    "date": (str, datetime.date.fromisoformat),
    "date-time": (str, datetime.datetime.fromisoformat),
    "time": (str, datetime.time.fromisoformat),
    "uuid": (str, uuid.UUID),
    "seconds": (int | float, lambda seconds: datetime.timedelta(seconds=seconds)),
}


def revive(value, shapes, index=0):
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
