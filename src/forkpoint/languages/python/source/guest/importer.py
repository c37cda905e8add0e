"""Imports modules from memory, since there are no files.

This runs before the rest of CPython has started. Until the bridge takes over, each step brings one file. It
is compressed here, so that the heap does not depend on the host's version of zlib.
"""

import sys
import zlib
from _frozen_importlib import ModuleSpec

_files = {}


class Library:
    """A finder and loader. Our own modules get a copy of the builtins, which a script may change."""

    @staticmethod
    def add(message):
        name, _, content = message.partition(b"\0")
        _files[name.decode()] = zlib.compress(content)
        return b""

    @staticmethod
    def names():
        return list(_files)

    @staticmethod
    def read(name):
        return zlib.decompress(_files[name])

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        stem = name.replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in _files:
                spec = ModuleSpec(name, cls, origin=f"/lib/{file}", is_package=file != f"{stem}.py")
                spec.has_location = True
                return spec
        return None

    @staticmethod
    def create_module(spec):
        return None

    @classmethod
    def exec_module(cls, module):
        origin = module.__spec__.origin
        if origin.startswith("/lib/_forkpoint/"):
            module.__builtins__ = _BUILTINS
        exec(compile(cls.read(origin.removeprefix("/lib/")), origin, "exec", dont_inherit=True), vars(module))

    @classmethod
    def get_source(cls, name):
        return cls.read(cls.find_spec(name).origin.removeprefix("/lib/")).decode()


_BUILTINS = dict(vars(sys.modules["builtins"]))
sys.meta_path.append(Library)
sys._library, sys._step = Library, Library.add
