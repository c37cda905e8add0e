"""What a script prints, and the notes that go with its reply."""

import io
import sys
from typing import Any

from . import control

printed: list[str] = []
"""The output of this step."""
notes: list[str] = []
_MAX_NOTES = 10
_room = _limit = 0
_was_cut = False


class _Buffer(io.RawIOBase):
    def write(self, data: Any) -> int:
        _stream.write(str(data, "utf-8", "replace"))
        return len(data)

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Does nothing, since later scripts print here too."""


class _Stream(io.TextIOBase):
    encoding, errors, buffer = "utf-8", "strict", _Buffer()

    def write(self, text: str) -> int:
        global _room, _was_cut
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        kept = text
        if len(text) > _room:
            kept = "" if _was_cut else f"{text[:_room]}…\n"
            _was_cut = True
        if kept:
            _room = max(_room - len(kept), 0)
            printed.append(kept)
            control.copy_output(kept)
        return len(text)

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Does nothing, since later scripts print here too."""

    def reconfigure(self, **options: object) -> None:
        """Does nothing, since text is never encoded or buffered."""


_stream = _Stream()


def begin(limit: int) -> None:
    global _room, _limit, _was_cut
    _room = _limit = limit
    _was_cut = False
    notes.clear()
    vars(sys).update(stdout=_stream, stderr=_stream, __stdout__=_stream, __stderr__=_stream)


def note(text: str) -> None:
    if text not in notes and len(notes) < _MAX_NOTES:
        notes.append(cut(text, 1000))


def final_notes() -> list[str]:
    advice = "Keep large data in a variable and print a slice of it."
    return [*notes, f"Output was cut at {_limit} characters. {advice}"] if _was_cut else notes


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit} more characters)"
