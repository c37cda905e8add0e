"""The IANA time zones, from the TZif files (RFC 8536) in the package `tzdata`."""

import functools
import struct
from typing import Any

from .pinned import Pinned

_HEADER = struct.Struct(">20x6I")
_TYPE = struct.Struct(">i?x")


class Zones:
    def __init__(self, rules: dict[str, str]) -> None:
        self._files = Pinned("tzdata", rules)

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """By their lower-case spellings."""
        names = sorted(self._files.unchecked("zones").decode("ascii", "replace").split())
        self._files.check([f"zoneinfo/{name}" for name in names])
        return {name.lower(): name for name in names if name != "Factory"}

    def offsets(self, name: str) -> dict[str, Any]:
        """When the clocks changed, in seconds since 1970, and the POSIX rule for the time after that.

        `states` has [seconds east of UTC, is summer time] for before the first change and after each.
        `zoneinfo` cannot list the changes, and its code differs between versions of Python.
        """
        file = self._files.read(f"zoneinfo/{name}")
        # An old form of the table, with times of 32 bits, comes first.
        is_ut, is_standard, leaps, changes, types, letters = _HEADER.unpack_from(file)
        at = _HEADER.size + is_ut + is_standard + 8 * leaps + 5 * changes + 6 * types + letters
        changes = _HEADER.unpack_from(file, at)[3]
        times = struct.unpack_from(f">{changes}q", file, at + _HEADER.size)
        at += _HEADER.size + 8 * changes
        states = [_TYPE.unpack_from(file, at + changes + 6 * each) for each in (0, *file[at : at + changes])]
        return {"changes": times, "states": states, "rule": file.split(b"\n")[-2].decode()}
