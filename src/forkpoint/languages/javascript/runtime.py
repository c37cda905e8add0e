"""Loads a JavaScript runtime: QuickJS, booted on our built-in JavaScript.

`source/js/bridge.js` is the guest's side of the conversation, and `source/glue.wat` drives the engine.
"""

import hashlib
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from forkpoint import values
from forkpoint.errors import ForkpointError
from forkpoint.journal import Failure
from forkpoint.languages.protocol import Runtime, Slices, finish
from forkpoint.languages.sources import Source
from forkpoint.languages.wasm.image import Image
from forkpoint.languages.wasm.instance import Guest
from forkpoint.languages.wasm.machine import WasmRuntime
from forkpoint.languages.wasm.modules import Module, Program, compiler


class JavaScript(WasmRuntime):
    # When even an error cannot be allocated, QuickJS throws null.
    exhausted = Failure("Error", "null", "")

    def __init__(self, source: Source) -> None:
        program = _program(source)
        super().__init__(source, program, finish(_boot(program, source)))
        self._rewriter = source.module("rewrite")

    def rewrite(self, source: str) -> str | Failure:
        try:
            code: str = self._rewriter.rewrite(source)
        except self._rewriter.SourceError as error:
            return Failure("SyntaxError", error.message, f"    at script:{error.line}:{error.column}")
        return code


def load(source: Source) -> Runtime:
    return JavaScript(source)


def _program(source: Source) -> Program:
    engine = source.rules["engine"]

    def from_text(name: str) -> Module:
        text = source.files[f"{name}.wat"].decode()
        return compiler().module(name, text, lambda: text)

    guest = compiler().module("quickjs", f"{engine['sha256']}{engine['edits']}", lambda: _binary(engine))
    modules = [
        (from_text("imports"), ("env", "wasi_snapshot_preview1")),
        (guest, ("guest",)),
        (from_text("glue"), ()),
    ]
    # The engine's Rust aborts when it cannot allocate.
    return Program(compiler().engine, modules, "guest", engine["control"], "memory", _answers(source))


def _answers(source: Source) -> Callable[[str], str] | None:
    """What the guest can ask for: a file of `js/on-demand` by its name, or data by a JSON array."""
    if "locales" not in source.rules:
        return None
    module = source.module("data")
    data = module.Data(source.rules, source.files)

    def answer(question: str) -> str:
        if file := source.files.get(f"js/on-demand/{question}.js"):
            return file.decode()
        try:
            return str(data.answer(question))
        except module.WrongPackage as package:
            # The script must not hear of this, or it would do something else where the package is right.
            raise ForkpointError(
                "A script needs data on locales or time zones, and the package is missing, or is not the "
                f"release that forkpoint's journals replay on. Install it with: pip install {package}"
            ) from package

    return answer


def _binary(engine: dict[str, Any]) -> bytes:
    # Finding the package, unlike importing it, does not load its Python layer.
    spec = importlib.util.find_spec("quickjs_rs")
    path = Path(spec.origin).with_name("_guest.wasm") if spec and spec.origin else None
    binary = path.read_bytes() if path and path.is_file() else b""
    if hashlib.sha256(binary).hexdigest() != engine["sha256"]:
        raise ForkpointError(
            "The JavaScript engine is missing, or is not the build that forkpoint's journals replay on. "
            f"Install it with: pip install --force-reinstall {engine['package']}"
        )
    for old, new in engine["edits"]:
        binary = binary.replace(bytes.fromhex(old), bytes.fromhex(new), 1)
    return binary


def _boot(program: Program, source: Source) -> Slices[Image]:
    files = {Path(name): data for name, data in source.files.items() if name.endswith(".js")}
    texts = {path.stem: data.decode() for path, data in files.items() if path.parent.name == "js"}
    guest = Guest(program)
    guest.fuel = source.rules["fuel"]["boot"]
    yield from guest.call("allocate_control")
    yield from guest.send(texts.pop("bridge").encode())
    yield from guest.call("boot")
    complaint = yield from guest.step(values.dump_json([["boot", texts]]).encode(), 0)
    assert not complaint, complaint
    return (yield from guest.freeze())
