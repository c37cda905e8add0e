"""The files that make a runtime: one editable folder for each language, and an archive for each release.

javascript/source/              the next runtime. `runtime.toml` gives its id
javascript/released/ID.zip      that folder as it was released, made by `freeze.py`
javascript/released/ID.json     its manifest
"""

import functools
import importlib
import importlib.util
import os
import sys
import tomllib
import zipfile
import zipimport
from pathlib import Path
from types import ModuleType
from typing import Any

_RULES = "runtime.toml"
_SUFFIXES = (".js", ".py", ".toml", ".wat")


class Source:
    """A released runtime's files if there is an `archive`, and otherwise the editable ones."""

    def __init__(self, language: str, archive: Path | None = None) -> None:
        self.language, self.archive = language, archive
        self._folder = Path(__file__).with_name(language) / "source"

    @functools.cached_property
    def files(self) -> dict[str, bytes]:
        """By path, in order."""
        if self.archive:
            with zipfile.ZipFile(self.archive) as archive:
                return {name: archive.read(name) for name in sorted(archive.namelist())}
        paths = [path for path in self._folder.rglob("*") if path.suffix in _SUFFIXES]
        return dict(sorted((path.relative_to(self._folder).as_posix(), path.read_bytes()) for path in paths))

    @functools.cached_property
    def rules(self) -> dict[str, Any]:
        """What the host's side of the runtime goes by: the engine, constants and messages."""
        text = self.files[_RULES] if self.archive else (self._folder / _RULES).read_bytes()
        return tomllib.loads(text.decode())

    @property
    def id(self) -> str:
        return self.archive.stem if self.archive else str(self.rules["id"])

    @functools.cached_property
    def _is_unpacked(self) -> bool:
        """Whether the editable folder still has this release. Unlike a zip, it keeps its bytecode."""
        try:
            return all((self._folder / name).read_bytes() == data for name, data in self.files.items())
        except FileNotFoundError:
            return False

    def module(self, name: str) -> ModuleType:
        """Imports Python code of the runtime's own. It may use libraries, but nothing of forkpoint's."""
        if self.archive is None or self._is_unpacked:
            return importlib.import_module(f"{__package__}.{self.language}.source.{name}")
        full_name = f"{__package__}.{self.language}.released.{self.id}.{name}"
        if full_name not in sys.modules:
            spec = zipimport.zipimporter(str(self.archive)).find_spec(full_name)
            assert spec and spec.loader, f"{self.archive} has {name}"
            sys.modules[full_name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[full_name])
        return sys.modules[full_name]


def released_folder(language: str) -> Path:
    return Path(__file__).with_name(language) / "released"


@functools.cache
def sources(language: str) -> dict[str, Source]:
    """By runtime id, oldest first. Once an id is released, it means the archive."""
    folder = released_folder(language)
    names = os.listdir(folder) if folder.is_dir() else []  # `langgraph dev` forbids a glob on its event loop
    found = [Source(language), *(Source(language, folder / name) for name in names if name.endswith(".zip"))]
    return {each.id: each for each in sorted(found, key=lambda each: int(each.id.rpartition("-v")[2]))}
