"""Imports modules from memory, since there are no files.

This runs before the rest of CPython has started. Until the bridge takes over, each step brings one file. It
is compressed here, so that the heap does not depend on the host's version of zlib.
"""

import sys
import zlib
from _frozen_importlib import ModuleSpec

TYPE_CHECKING = False  # `typing` cannot be imported yet
if TYPE_CHECKING:
    from typing import Any

_files: dict[str, bytes] = {}


class Library:
    """A finder and loader. Our own modules get a copy of the builtins, which a script may change."""

    @staticmethod
    def add(message: bytes) -> bytes:
        name, _, content = message.partition(b"\0")
        _files[name.decode()] = zlib.compress(content)
        return b""

    @staticmethod
    def names() -> list[str]:
        return list(_files)

    @staticmethod
    def read(name: str) -> bytes:
        return zlib.decompress(_files[name])

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> "Any":
        loader: Any = cls
        stem = name.replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in _files:
                spec = ModuleSpec(name, loader, origin=f"/lib/{file}", is_package=file != f"{stem}.py")
                spec.has_location = True
                return spec
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @classmethod
    def exec_module(cls, module: "Any") -> None:
        origin = module.__spec__.origin
        if origin.startswith("/lib/_forkpoint/"):
            module.__builtins__ = _BUILTINS
        exec(compile(cls.read(origin.removeprefix("/lib/")), origin, "exec", dont_inherit=True), vars(module))

    @classmethod
    def get_source(cls, name: str) -> "Any":
        spec = cls.find_spec(name)
        return spec and cls.read(spec.origin.removeprefix("/lib/")).decode()


_BUILTINS = dict(vars(sys.modules["builtins"]))
sys.meta_path.append(Library)
vars(sys).update(_library=Library, _step=Library.add)
