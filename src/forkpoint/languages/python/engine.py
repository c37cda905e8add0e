"""Finds CPython, its standard library and the time zones in the packages that the `python` extra installs."""

import functools
import hashlib
import importlib.util
import io
import re
import tarfile
from pathlib import Path
from typing import Any

import zstandard

from forkpoint.errors import ForkpointError, MissingExtraError

_ZSTD_MAGIC = re.compile(re.escape(zstandard.FRAME_HEADER))
_MAX_FRAME_BYTES = 4 * 2**20


class Engine:
    """Reads nothing until it is asked, since most processes find all that they need in the cache."""

    def __init__(self, rules: dict[str, Any]) -> None:
        self._rules, self._zone_rules = rules["engine"], rules["time_zones"]
        # Checked even so, or a missing extra would go unnoticed until the day that the cache is cleared.
        self._folder, self._zone_folder = _folder_of("componentize_py"), _folder_of("tzdata")

    def libraries(self) -> list[bytes]:
        found = []
        for builds in self._rules["libraries"]:
            binary = next((self._frames[digest] for digest in builds if digest in self._frames), None)
            if binary is None:
                raise _wrong_build("Python engine", self._rules)
            found.append(binary)
        return found

    def standard_library(self) -> dict[str, bytes]:
        for frame in self._frames.values():
            if frame[257:262] == b"ustar":
                files = self._modules_in(frame)
                if _digest(files) == self._rules["standard_library"]:
                    return files
        raise _wrong_build("Python standard library", self._rules)

    def time_zones(self) -> dict[str, bytes]:
        names = sorted((self._zone_folder / "zones").read_text(encoding="ascii").split())
        files = {f"zoneinfo:{name}": (self._zone_folder / "zoneinfo" / name).read_bytes() for name in names}
        if _digest(files) != self._zone_rules["sha256"]:
            raise _wrong_build("time-zone data", self._zone_rules)
        return files

    @functools.cached_property
    def _frames(self) -> dict[str, bytes]:
        """What the wheel's native module holds compressed, by hash. That module is never loaded."""
        native = b"".join(path.read_bytes() for path in self._folder.glob("componentize_py.*"))
        frames = {}
        for start in (match.start() for match in _ZSTD_MAGIC.finditer(native)):
            try:
                decompressor = zstandard.ZstdDecompressor().decompressobj()
                frame = decompressor.decompress(native[start : start + _MAX_FRAME_BYTES])
            except zstandard.ZstdError:  # those four bytes were something else
                continue
            frames[hashlib.sha256(frame).hexdigest()] = frame
        return frames

    def _modules_in(self, archive: bytes) -> dict[str, bytes]:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            return {
                member.name: file.read()
                for member in sorted(tar, key=lambda member: member.name)
                if member.name.endswith(".py")
                and member.name.partition("/")[0] not in self._rules["left_out"]
                and (file := tar.extractfile(member))
            }


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise MissingExtraError.of("python", ImportError(f"No module named {package!r}"))
    return Path(spec.origin).parent


def _digest(files: dict[str, bytes]) -> str:
    parts = (b"%b\0%d\0%b" % (name.encode(), len(content), content) for name, content in files.items())
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _wrong_build(what: str, rules: dict[str, Any]) -> ForkpointError:
    return ForkpointError(
        f"The installed {what} is not the one that forkpoint's journals replay on. "
        f"Install it with: pip install --force-reinstall {rules['package']}"
    )
