"""Unicode's locale data, CLDR, from the files of the package Babel.

A file is a pickled tree that holds what a locale has besides its parent's. A branch may be an *alias* of
another branch, as the narrow names of months often are of the short ones.
"""

import functools
import io
import pickle
import tomllib
from typing import Any

from .pinned import Pinned

_GLOBAL = "global.dat"
_FILES_KEPT = 12


class _Stored:
    """Stands for each of Babel's classes: an alias, a pattern or a plural rule."""

    def __setstate__(self, state: Any) -> None:
        self.alias = state.get("keys") if isinstance(state, dict) else None
        self.value = state.get("pattern") if isinstance(state, dict) else state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Stored


class Locales:
    def __init__(self, rules: dict[str, Any], amendments: bytes) -> None:
        self._files = Pinned("babel", rules)
        self._amendments_text = amendments
        self._names = {tag: tag.replace("-", "_") for tag in rules["tags"]} | rules["tags_with_scripts"]
        self._parents: dict[str, str] = rules["parents"]
        self.tags = sorted(self._names)
        self._tree = functools.lru_cache(_FILES_KEPT)(self._load)

    def find(self, tag: str, path: list[str]) -> Any:
        """A branch of a locale's tree as plain data, or None. A path that starts with "" is in no locale."""
        if path[0] == "":
            return self._global[path[1]].get(path[2])
        layers = [(self._amendments.get(name, {}), self._tree(_file(name))) for name in self._lineages[tag]]
        return _merged([tree for both in layers for tree in both], path)

    def zone(self, name: str) -> dict[str, Any]:
        """The id that CLDR has for a zone, and the group whose names it shares, such as Europe_Central."""
        id = self._global["zone_aliases"].get(name, name)
        return {"id": id, "group": self._global["meta_zones"].get(id)}

    @functools.cached_property
    def _amendments(self) -> dict[str, Any]:
        return tomllib.loads(self._amendments_text.decode())

    @functools.cached_property
    def _global(self) -> Any:
        _ = self._lineages  # which checks the files
        return self._load(_GLOBAL)

    @functools.cached_property
    def _lineages(self) -> dict[str, list[str]]:
        """Each locale and its ancestors, up to the root."""
        lineages = {}
        for tag, name in self._names.items():
            names = [name]
            while names[-1] != "root":
                names.append(self._parents.get(names[-1]) or names[-1].rpartition("_")[0] or "root")
            lineages[tag] = names
        self._files.check([_GLOBAL, *sorted({_file(name) for names in lineages.values() for name in names})])
        return lineages

    def _load(self, file: str) -> Any:
        return _Unpickler(io.BytesIO(self._files.read(file))).load()


def _file(name: str) -> str:
    return f"locale-data/{name}.dat"


def _merged(trees: list[Any], path: list[Any]) -> Any:
    branches = _branches(trees, path)
    if not branches:
        return None
    if isinstance(branches[0], dict):
        keys = dict.fromkeys(key for each in branches if isinstance(each, dict) for key in each)
        # Babel numbers the months, and TOML can only name them. A name comes first, and so wins.
        return {str(key): _merged(trees, [*path, key]) for key in reversed(keys)}
    return branches[0].value if isinstance(branches[0], _Stored) else branches[0]


def _branches(trees: list[Any], path: list[Any]) -> list[Any]:
    """What each file has at a path, and then what aliases lead to, with the one that counts most first."""
    found: list[Any] = []
    for node in trees:
        for depth in range(len(path) + 1):
            if isinstance(node, _Stored) and node.alias:
                return found + _branches(trees, [*node.alias, *path[depth:]])
            if depth < len(path):
                node = node.get(path[depth]) if isinstance(node, dict) else None
        if node is not None:
            found.append(node)
    return found
