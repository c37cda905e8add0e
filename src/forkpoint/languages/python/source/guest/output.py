"""What a script prints, and the notes that go with its reply."""

import io
import sys

from . import control

printed = []
"""The output of this step."""
notes = []
_MAX_NOTES = 10
_room = _limit = 0
_was_cut = False


class _Buffer(io.RawIOBase):
    def write(self, data):
        _stream.write(str(data, "utf-8", "replace"))
        return len(data)

    def writable(self):
        return True

    def close(self):
        """Does nothing, since later scripts print here too."""


class _Stream(io.TextIOBase):
    encoding, errors, buffer = "utf-8", "strict", _Buffer()

    def write(self, text):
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

    def writable(self):
        return True

    def close(self):
        """Does nothing, since later scripts print here too."""

    def reconfigure(self, **options):
        """Does nothing, since text is never encoded or buffered."""


_stream = _Stream()


def begin(limit):
    global _room, _limit, _was_cut
    _room = _limit = limit
    _was_cut = False
    notes.clear()
    sys.stdout = sys.stderr = sys.__stdout__ = sys.__stderr__ = _stream


def note(text):
    if text not in notes and len(notes) < _MAX_NOTES:
        notes.append(cut(text, 1000))


def final_notes():
    advice = "Keep large data in a variable and print a slice of it."
    return [*notes, f"Output was cut at {_limit} characters. {advice}"] if _was_cut else notes


def cut(text, limit):
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit} more characters)"
