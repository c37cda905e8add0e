"""Values as exact text for a person. A browser's JSON parser would round integers and has no NaN or bytes."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from forkpoint import values
from forkpoint.journal import Outcome

MAX_CHARS = 2**20
_PREVIEW_CHARS = 160
_LINE_CHARS = 60
_PLAIN_NAME = re.compile(r"[\w$-]+", re.ASCII)
# Decoding a larger value for one line of it would make a list of calls slow.
_DECODED_FOR_PREVIEW = 20_000


def exact(text: str) -> str:
    """A stored value, indented. It is JSON unless it holds bytes, NaN or an infinity, or had to be cut."""
    try:
        return exact_value(values.decode(text))
    except values.UNREADABLE:
        return _cut(text)


def exact_value(value: Any) -> str:
    """The same, of a value that has been decoded."""
    return _cut(_joined(_pieces(value, ""), MAX_CHARS))


def name(text: str) -> str:
    """A name that a script chose. One that could mislead is in quotes."""
    return text if _PLAIN_NAME.fullmatch(text) else exact_value(text)


def whole_line(text: str) -> str:
    """A stored value on one line. Two values give one line only if they are the same."""
    if len(text) <= _DECODED_FOR_PREVIEW:
        with contextlib.suppress(*values.UNREADABLE):
            return "".join(_pieces(values.decode(text), None))
    return text


def _cut(shown: str) -> str:
    if len(shown) > MAX_CHARS:
        return f"{shown[:MAX_CHARS]}\n… cut after {MAX_CHARS:,} characters"
    return shown


def preview(text: str) -> str:
    """The start of a stored value, on one line."""
    shown = text
    if len(text) <= _DECODED_FOR_PREVIEW:
        try:
            shown = _joined(_pieces(values.decode(text), None), _PREVIEW_CHARS)
        except values.UNREADABLE:
            shown = text
    return _shortened(shown)


def outcome_preview(outcome: Outcome) -> str:
    """Like `preview`, but a failure reads as errors usually do."""
    if not outcome.ok:
        with contextlib.suppress(*values.UNREADABLE):
            error = values.decode(outcome.value)
            return _shortened(values.visible(f"{error['name']}: {error['message']}"[: _PREVIEW_CHARS + 1]))
    return preview(outcome.value)


def _shortened(text: str) -> str:
    return text if len(text) <= _PREVIEW_CHARS else f"{text[:_PREVIEW_CHARS]}…"


def _joined(pieces: Iterator[str], limit: int) -> str:
    """Stops at the first piece beyond the limit."""
    kept = []
    for piece in pieces:
        kept.append(piece)
        limit -= len(piece)
        if limit < 0:
            break
    return "".join(kept)


def _pieces(value: Any, indent: str | None) -> Iterator[str]:
    if not isinstance(value, dict | list):
        yield _scalar(value)
        return
    if indent is not None and len(_joined(_pieces(value, None), _LINE_CHARS)) <= _LINE_CHARS:
        indent = None
    inner = None if indent is None else f"{indent}  "
    is_object = isinstance(value, dict)
    yield "{" if is_object else "["
    for index, item in enumerate(value):
        if index:
            yield ", " if inner is None else ","
        if inner is not None:
            yield f"\n{inner}"
        if is_object:
            yield f"{_scalar(item)}: "
        yield from _pieces(value[item] if is_object else item, inner)
    if indent is not None:
        yield f"\n{indent}"
    yield "}" if is_object else "]"


def _scalar(value: Any) -> str:
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes: {value[:MAX_CHARS].hex(' ')}>"
    if not isinstance(value, str):
        return json.dumps(value, default=values.to_json)
    return values.visible(json.dumps(value[:MAX_CHARS], ensure_ascii=False))
