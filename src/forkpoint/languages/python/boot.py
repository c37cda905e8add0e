"""Makes CPython's machine code and a new interpreter's memory, or finds them in the cache."""

import functools
import re
from pathlib import Path
from typing import Any

import xxhash

from forkpoint.languages.protocol import Slices, finish
from forkpoint.languages.python.engine import Engine
from forkpoint.languages.sources import Source
from forkpoint.languages.wasm.cache import cached
from forkpoint.languages.wasm.image import Image
from forkpoint.languages.wasm.instance import Fault, Guest
from forkpoint.languages.wasm.modules import Program, compiler, from_text


class Boot:
    def __init__(self, source: Source) -> None:
        self._source, self._rules = source, source.rules["engine"]
        self._engine = Engine(source.rules)
        self._glue = source.files["glue.wat"].decode()
        self._exports = re.findall(r'\(import "python" "(?!memory|initialize)(\w+)"', self._glue)

    @functools.cached_property
    def program(self) -> Program:
        # Processors differ in the bits of a NaN that they make, and a script can look at those.
        build = compiler(canonical_nans=True, native_stack_bytes=self._rules["native_stack_bytes"])
        python = build.module(
            "cpython",
            f"{self._digest('link/', 'system.wat')}{self._rules['libraries']}{self._exports}",
            lambda: self._linked.module,
            "Compiling Python. This happens once on a machine, and takes about 15 seconds.",
        )
        glue = build.module("cpython-glue", self._glue, lambda: self._glue)
        modules = [(python, ("python",)), (glue, ())]
        return Program(build.engine, modules, "python", self._rules["stack_bytes"], abort_means="abort")

    def image(self) -> Image:
        progress = "Starting Python for the first time on this machine. This takes a few seconds."
        return cached("cpython-heap", self._digest(""), self._heap, _image_of, progress)

    def _digest(self, *prefixes: str) -> str:
        files = [content for name, content in self._source.files.items() if name.startswith(prefixes)]
        return xxhash.xxh3_128_hexdigest(b"\0".join(files))

    @functools.cached_property
    def _linked(self) -> Any:
        libraries = [from_text(self._source.files["system.wat"].decode()), *self._engine.libraries()]
        return self._source.module("link").link(libraries, self._exports, self._rules["stack_bytes"])

    def _heap(self) -> bytes:
        guest, stack_bytes = Guest(self.program), self._rules["stack_bytes"]
        guest.fuel = self._source.rules["fuel"]["boot"]
        guest.memory(stack_bytes, len(self._linked.data))[:] = self._linked.data
        try:
            finish(self._boot(guest))
        except Fault as fault:
            fault.add_note(guest.last_words())
            raise
        return bytes(stack_bytes) + guest.memory(stack_bytes, guest.size - stack_bytes)

    def _boot(self, guest: Guest) -> Slices[None]:
        """CPython starts in two phases. The second imports modules, so the importer goes in between."""
        ours = {
            name.replace("guest/", "_forkpoint/"): content
            for name, content in self._source.files.items()
            if name.startswith("guest/")
        }
        yield from guest.call("initialize")
        yield from self._start(guest, main=False)
        yield from _connect(guest, ours.pop("_forkpoint/importer.py"))
        files = self._engine.standard_library() | self._engine.time_zones() | ours
        for name, content in (files | {"_forkpoint/__init__.py": b""}).items():
            yield from guest.step(b"%b\0%b" % (name.encode(), content), 0)
        yield from self._start(guest, main=True)
        yield from _connect(guest, b"import _forkpoint.bridge; _forkpoint.bridge.boot()")

    def _start(self, guest: Guest, *, main: bool) -> Slices[None]:
        options = self._rules["options"] | {"_init_main": main}
        yield from guest.send(b"".join(b"%c%b\0" % (value, name.encode()) for name, value in options.items()))
        yield from guest.call("start")


def _connect(guest: Guest, code: bytes) -> Slices[None]:
    yield from guest.send(code + b"\0")
    yield from guest.call("connect")


def _image_of(heap: memoryview, _: Path | None) -> Image:
    image = Image()
    image.append(heap)
    return image
