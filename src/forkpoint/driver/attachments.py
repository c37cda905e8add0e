"""Images and files that a script sends to its reader, by returning them or with `attach(data, name)`.

They are found once, when the script ends, and are stored in its last entry. Its printed result then names
each one in place of the bytes. Every host passes on what is stored, as its own kind of content.

What counts as an image is decided by its bytes, whatever it claims to be. A provider refuses a whole request
for one broken image, and would go on refusing the conversation that holds it.
"""

import base64
import hashlib
import json
import mimetypes
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from forkpoint import values
from forkpoint.journal import Attached

MAX_BYTES = 3_000_000
"""For all that one script sends. As base64 it is below the 5 MB that providers take for an image."""
MAX_COUNT = 10

_PDF, _UNKNOWN = "application/pdf", "application/octet-stream"
_IS_WHOLE: dict[str, Callable[[bytes], bool]] = {
    "image/png": lambda data: data.startswith(b"\x89PNG\r\n\x1a\n") and b"IEND" in data,
    "image/jpeg": lambda data: data.startswith(b"\xff\xd8\xff") and b"\xff\xd9" in data,
    "image/gif": lambda data: data.startswith((b"GIF87a", b"GIF89a")) and data.rstrip(b"\0").endswith(b";"),
    "image/webp": lambda data: (
        data[:4] + data[8:12] == b"RIFFWEBP" and int.from_bytes(data[4:8], "little") + 8 <= len(data)
    ),
    _PDF: lambda data: data.startswith(b"%PDF-") and b"%%EOF" in data,
}
"""The types that models read."""
_EXTENSIONS = {"image/jpeg": ".jpg", "image/webp": ".webp", "text/plain": ".txt", _UNKNOWN: ".bin"}
_STARTS = ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR", "JVBERi0")
"""How those begin in base64."""
_LONG_BASE64 = re.compile(f"(?:{'|'.join(_STARTS)})[A-Za-z0-9+/=]{{1000,}}")
_DATA_URL = re.compile(r"data:([^;,]{0,200})[^,]{0,200};base64,")
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]{0,100}/[a-z0-9][a-z0-9.+_-]{0,100}")

# The fields of a content block, as MCP, LangChain and the model SDKs name them.
_DATA_KEYS = ("data", "base64", "blob")
_TYPE_KEYS = ("mimeType", "mime_type", "mediaType", "media_type")
_NAME_KEYS = ("filename", "name", "uri")
_BLOCK_TYPES = ("image", "audio", "video", "file", "base64")
_SIGNS = ('"bytes"', ";base64,", *_TYPE_KEYS, *_STARTS)
"""A value whose text has none of these holds no attachment, and need not be read."""


@dataclass(frozen=True, kw_only=True)
class Attachment:
    """An image or a file from a script."""

    name: str
    """Safe as the name of a file, and different from the script's others."""
    media_type: str
    data: bytes = field(repr=False)

    @property
    def is_image(self) -> bool:
        """A whole PNG, JPEG, GIF or WebP."""
        return self.is_readable and self.media_type != _PDF

    @property
    def is_readable(self) -> bool:
        """Such an image, or a PDF. Any other file is for the application, and not for a model."""
        return self.media_type in _IS_WHOLE

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def url(self) -> str:
        """A `data:` URL."""
        return f"data:{self.media_type};base64,{self.base64}"

    @classmethod
    def _of(cls, stored: Attached) -> Self:
        return cls(name=stored.name, media_type=stored.media_type, data=base64.b64decode(stored.base64))

    def _stored(self) -> Attached:
        id = hashlib.sha256(f"{self.name}\0{self.media_type}\0".encode() + self.data).hexdigest()[:32]
        return Attached(id, self.name, self.media_type, len(self.data), self.base64)


def attachments_json(stored: Iterable[Attached]) -> list[dict[str, Any]]:
    """Without their bytes."""
    return [{name: value for name, value in each._asdict().items() if name != "base64"} for each in stored]


def without_base64(text: str) -> str:
    """For an image that was printed, or whose result was too large to be read as a value."""
    return _LONG_BASE64.sub("[the base64 of an image or PDF: to see it, return it or attach() it]", text)


class Found(NamedTuple):
    attachments: tuple[Attached, ...] = ()
    text: str | None = None
    """The printed result, if it held any."""
    notes: tuple[str, ...] = ()


_NOTHING = Found()


def find(value: str | None, attached: Iterable[str], max_bytes: int, max_chars: int) -> Found:
    """In a script's result, and in the arguments of each of its `attach` calls. Those are `values` texts."""
    may_hold = value is not None and any(map(value.__contains__, _SIGNS))
    if not (attached or may_hold):
        return _NOTHING
    finder, text = _Finder(max_bytes), None
    for arguments in attached:
        finder.attach(*values.decode(arguments))
    notes = [f"Attached: {', '.join(map(_label, finder.kept))}."] if finder.kept else []
    if value and may_hold:
        before, shown = finder.count, finder.replaced(values.decode(value), {}, "")
        if finder.count > before:
            text = shown if isinstance(shown, str) else json.dumps(values.to_json(shown), ensure_ascii=False)
            if len(text) > max_chars:
                text = f"{text[:max_chars]}… ({len(text) - max_chars} more characters)"
    if finder.unusable:
        notes.append(
            f"{finder.unusable} attach() call(s) sent nothing. It takes bytes, an image or file from a tool, "
            'or text with a name, as in attach(csv, "report.csv"). It reads no path.'
        )
    if finder.left_out:
        notes.append(
            f"{finder.left_out:,} image(s) or file(s) were not attached: a script may send {MAX_COUNT}, of "
            f"{max_bytes:,} bytes in all. Send smaller ones, or the rest from another script."
        )
    return Found(tuple(each._stored() for each in finder.kept), text, tuple(notes))


class _Finder:
    def __init__(self, room: int) -> None:
        self._room = room
        self.kept: list[Attachment] = []
        self.count = self.left_out = self.unusable = 0

    def attach(self, data: Any, name: Any) -> None:
        before, name = self.count, name if isinstance(name, str) else ""
        self.replaced(data, {}, "", name)
        if self.count > before:
            return
        if isinstance(data, bytes) or (isinstance(data, str) and name):
            self._keep(data if isinstance(data, bytes) else values.well_formed(data).encode(), "", name)
        else:
            self.unusable += 1

    def replaced(self, value: Any, parent: dict[str, Any], key: str, name: str = "") -> Any:
        """The value with a label in place of each attachment's bytes. It is `parent[key]`."""
        if isinstance(value, dict):
            return {key: self.replaced(item, value, key, name) for key, item in value.items()}
        if isinstance(value, list):
            return [self.replaced(item, {}, "", name) for item in value]
        if not isinstance(value, str | bytes):
            return value
        block = parent if key in _DATA_KEYS else {}
        claimed = _first_text(block, _TYPE_KEYS)
        is_file = bool(claimed) and (key != "data" or block.get("type") in _BLOCK_TYPES)
        data: bytes | None = None
        if isinstance(value, bytes):
            data, is_file = value, bool(claimed)
        elif url := _DATA_URL.match(value):
            data, claimed, is_file = _decoded(value[url.end() :]), url[1], True
        elif is_file or value.startswith(_STARTS):
            data = _decoded(value)
        if not data or not (is_file or _readable_type(data)):
            return value
        return self._keep(data, claimed, name or _first_text(block, _NAME_KEYS))

    def _keep(self, data: bytes, claimed: str, name: str) -> str:
        self.count += 1
        media_type = _readable_type(data) or _other_type(claimed, name)
        name = _safe(name)
        for earlier in self.kept:
            if earlier.data == data and name in ("", earlier.name):
                return f"[attached: {_label(earlier)}]"
        if len(data) > self._room or len(self.kept) >= MAX_COUNT:
            self.left_out += 1
            return f"[not attached: {media_type}, {len(data):,} bytes]"
        if not name:
            kind = "image" if media_type.startswith("image/") else "file"
            name = f"{kind}-{len(self.kept) + 1}{_extension(media_type)}"
        while name.casefold() in (each.name.casefold() for each in self.kept):
            name = f"{len(self.kept) + 1}-{name}"
        self._room -= len(data)
        self.kept.append(kept := Attachment(name=name, media_type=media_type, data=data))
        return f"[attached: {_label(kept)}]"


def _label(attachment: Attachment) -> str:
    unseen = "" if attachment.is_readable else ", for the user only"
    return f"{attachment.name} ({attachment.media_type}, {len(attachment.data):,} bytes{unseen})"


def _readable_type(data: bytes) -> str | None:
    return next((media_type for media_type, is_whole in _IS_WHOLE.items() if is_whole(data)), None)


def _other_type(claimed: str, name: str) -> str:
    # The table, since the module's functions read the system's files, which a workflow must not.
    by_name = mimetypes.types_map.get(posixpath.splitext(name)[1].lower(), _UNKNOWN)
    media_type = claimed.partition(";")[0].strip().lower() or by_name
    return media_type if _MEDIA_TYPE.fullmatch(media_type) and media_type not in _IS_WHOLE else _UNKNOWN


def _extension(media_type: str) -> str:
    known = (extension for extension, each in mimetypes.types_map.items() if each == media_type)
    return _EXTENSIONS.get(media_type) or next(known, ".bin")


def _safe(name: str) -> str:
    """The last part of a path or an address, which cannot hide, leave its folder or pass for an option."""
    last = re.split(r"[/\\]", name[-1000:])[-1]
    return re.sub(r"[^\w. -]", "_", last)[-60:].strip(". -")


def _first_text(block: dict[str, Any], keys: Iterable[str]) -> str:
    return next((text for key in keys if isinstance(text := block.get(key), str)), "")


def _decoded(text: str) -> bytes | None:
    """Base64 as tools really write it: perhaps in lines, for a URL, or without its padding."""
    compact = "".join(text.splitlines()).rstrip("=")
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), b"-_", validate=True)
    except ValueError:
        return None
