"""Reads the files of a package, and refuses any but the release that this runtime was made with."""

import importlib.util
import io
from collections.abc import Sequence
from pathlib import Path

import xxhash


class WrongPackage(Exception):
    """Its text is the requirement to install."""


class Pinned:
    """The package is never imported, so nothing that a program does with it can change an answer."""

    def __init__(self, module: str, rules: dict[str, str]) -> None:
        spec = importlib.util.find_spec(module)
        self._folder = Path(spec.origin).parent if spec and spec.origin else None
        self._requirement, self._expected = rules["package"], rules["xxh3"]
        self._digests: dict[str, bytes] = {}

    def check(self, names: Sequence[str]) -> None:
        """Checks all the files that will ever be read."""
        digests = {name: xxhash.xxh3_128_digest(self.unchecked(name)) for name in names}
        found = xxhash.xxh3_128_hexdigest(b"".join(name.encode() + each for name, each in digests.items()))
        if found != self._expected:
            raise WrongPackage(self._requirement) from ValueError(f"its files have the hash {found}")
        self._digests = digests

    def read(self, name: str) -> bytes:
        content = self.unchecked(name)
        if xxhash.xxh3_128_digest(content) != self._digests[name]:  # it was upgraded while we ran
            raise WrongPackage(self._requirement)
        return content

    def unchecked(self, name: str) -> bytes:
        if self._folder is None:
            raise WrongPackage(self._requirement)
        try:
            # Temporal's sandbox forbids open(), and `langgraph dev` forbids buffered reads on its event loop.
            with io.FileIO(self._folder / name) as file:
                return file.readall()
        except FileNotFoundError as error:
            raise WrongPackage(self._requirement) from error
