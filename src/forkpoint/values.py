"""Values as they cross between Python and a script, and as journals store them.

A value is one JSON text. What JSON lacks is an object tagged with the key `$fp`:

    {"$fp": "int", "v": "9007199254740993"}      an integer that a double cannot hold
    {"$fp": "float", "v": "NaN"}                 also "Infinity" and "-Infinity"
    {"$fp": "bytes", "v": "aGk="}
    {"$fp": "object", "v": [["$fp", 1]]}         data that happens to use the tag's key

The result of a Python script may also have the tags `decimal`, `date`, `date-time`, `time` and `uuid`, each
with its text, and `seconds` for a timedelta. Elsewhere those cross untagged, and a tool's annotations restore
them.

Each language's `source` folder has the other end, under the name `wire`.
"""

import base64
import dataclasses
import datetime
import decimal
import enum
import json
import math
import pathlib
import uuid
from collections import deque
from collections.abc import Mapping, MappingView, Set
from typing import Any

from forkpoint.errors import UsageError

MAX_VALUE_CHARS = 32 * 2**20
MAX_DEPTH = 200
MAX_INTEGER_DIGITS = 4000

TAG = "$fp"
_QUOTED_TAG = f'"{TAG}"'
_MAX_SAFE_INTEGER = 2**53 - 1
_MAX_INTEGER = 10**MAX_INTEGER_DIGITS
_TEXT_OR_SECONDS = (decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, uuid.UUID)
_TOO_LARGE = f"it is larger than the limit of {MAX_VALUE_CHARS:,} characters of JSON"


class UnrepresentableError(UsageError):
    """A value that cannot cross. The path is filled in while the walk unwinds."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = ""

    def __str__(self) -> str:
        path = self.path if len(self.path) < 120 else f"{self.path[:120]}…"
        return f"{path or 'the value'} cannot be passed to a script: {self.reason}"


def encode(value: object, root: str = "value") -> str:
    """The text of a value. `root` starts the path in the message if it cannot cross."""
    if type(value) is int and -_MAX_SAFE_INTEGER <= value <= _MAX_SAFE_INTEGER:
        return str(value)
    try:
        walk = _Walk()
        plain = walk.plain(value, 0)
        walk.spend(0)  # text is counted without being checked
        text = dump_json(plain)
        if len(text) > MAX_VALUE_CHARS:
            raise UnrepresentableError(f"{_TOO_LARGE} ({len(text):,})")
    except UnrepresentableError as error:
        error.path = root + error.path
        raise
    return text


UNREADABLE = (ValueError, TypeError, LookupError, RecursionError, ArithmeticError, AttributeError)
"""What `decode` raises for a text that `encode` could not have made."""


def decode(text: str) -> Any:
    return (_TAGGED if _QUOTED_TAG in text else _UNTAGGED).raw_decode(text)[0]


def is_tagged(text: str) -> bool:
    """Whether a plain JSON parser might not be enough for this text."""
    return _QUOTED_TAG in text


def to_json(value: Any) -> Any:
    """A decoded value for readers of strict JSON: bytes become base64, NaN and the infinities null."""
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, _TEXT_OR_SECONDS):
        return _simpler(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def well_formed(text: str) -> str:
    """Text that UTF-8 can encode: each lone surrogate becomes U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def visible(text: str) -> str:
    """Spells out what is invisible or would reorder text, so that what is approved is what was seen."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


class _Walk:
    """Turns one value into what `json` can dump, giving up early on one that is too large."""

    def __init__(self) -> None:
        # A lower bound on the length of the text, so that a shared graph cannot unfold for ever.
        self._room = MAX_VALUE_CHARS

    def spend(self, chars: int) -> None:
        self._room -= chars
        if self._room < 0:
            raise UnrepresentableError(_TOO_LARGE)

    def plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self._room -= len(value)
            return value
        if kind is int:
            if -_MAX_SAFE_INTEGER <= value <= _MAX_SAFE_INTEGER:
                return value
            tagged = _wide_integer(value)
            self.spend(len(tagged["v"]))
            return tagged
        if value is None or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else {TAG: "float", "v": json.dumps(value)}
        if depth >= MAX_DEPTH:
            raise UnrepresentableError(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        if kind is dict or kind is list:
            self.spend(2 + 2 * len(value))
            return self._object(value, depth + 1) if kind is dict else self._array(value, depth + 1)
        if isinstance(value, bytes | bytearray | memoryview):
            self.spend(len(value))
            return {TAG: "bytes", "v": base64.b64encode(bytes(value)).decode()}
        simpler = _simpler(value)
        # Only a container adds a level, but an object that converts to its own kind must still end.
        return self.plain(simpler, depth + (type(simpler) not in (dict, list)))

    def _array(self, items: list[Any], depth: int) -> list[Any]:
        result: list[Any] = []
        try:
            for item in items:
                result.append(self.plain(item, depth))
        except UnrepresentableError as error:
            error.path = f"[{len(result)}]{error.path}"
            raise
        return result

    def _object(self, fields: dict[Any, Any], depth: int) -> dict[str, Any]:
        result = {}
        for key, item in fields.items():
            try:
                name = key if type(key) is str else _key_text(key)
                self._room -= len(name)
                if name in result:
                    raise UnrepresentableError("two keys have the same text")
                result[name] = self.plain(item, depth)
            except UnrepresentableError as error:
                step = f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"
                error.path = step + error.path
                raise
        return {TAG: "object", "v": list(result.items())} if TAG in result else result


def _wide_integer(value: int) -> dict[str, str]:
    if abs(value) >= _MAX_INTEGER:
        raise UnrepresentableError(f"it has more than {MAX_INTEGER_DIGITS:,} digits")
    return {TAG: "int", "v": str(value)}


def _key_text(key: object) -> str:
    simple = key if key is None or type(key) in (int, float, bool) else _simpler(key)
    if isinstance(simple, str):
        return simple
    if simple is None or isinstance(simple, int | float):
        return json.dumps(simple)
    raise UnrepresentableError(f"a {type(key).__name__} cannot be the key of an object")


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
    if isinstance(value, decimal.Decimal | uuid.UUID | pathlib.PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | Set | deque | MappingView):
        return list(value)  # type: ignore[arg-type]
    if not isinstance(value, type):
        if hasattr(value, "__pydantic_serializer__") and hasattr(value, "model_dump"):
            return value.model_dump(by_alias=True)
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if type(value).__module__.startswith(("pydantic", "ipaddress")):
            return str(value)
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            return value.tolist()
    raise UnrepresentableError(
        f"it is a {type(value).__name__}. Use text, numbers, bytes, dates, lists, dicts, "
        "dataclasses or pydantic models"
    )


def _untag(fields: dict[str, Any]) -> Any:
    match fields.get(TAG):
        case None:
            return fields
        case "int":
            return int(fields["v"])
        case "float":
            return float(fields["v"])
        case "bytes":
            return base64.b64decode(fields["v"])
        case "object":
            return dict(fields["v"])
        case "decimal":
            return decimal.Decimal(fields["v"])
        case "date":
            return datetime.date.fromisoformat(fields["v"])
        case "date-time":
            return datetime.datetime.fromisoformat(fields["v"])
        case "time":
            return datetime.time.fromisoformat(fields["v"])
        case "seconds":
            return datetime.timedelta(seconds=fields["v"])
        case "uuid":
            return uuid.UUID(fields["v"])
    raise ValueError(f"unknown tag {fields[TAG]!r}")


dump_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_UNTAGGED = json.JSONDecoder()
_TAGGED = json.JSONDecoder(object_hook=_untag)
