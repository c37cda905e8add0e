"""Releases a runtime: `python -m forkpoint.languages.freeze LANGUAGE`.

It writes the language's editable source into an archive, and beside it a manifest of everything that a replay
depends on. A test makes the manifest again, and fails if it differs.
"""

import argparse
import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

from forkpoint.languages import registry
from forkpoint.languages.protocol import FUEL_PER_SECOND, SLICE_FUEL
from forkpoint.languages.sources import Source, released_folder
from forkpoint.languages.wasm.machine import WasmRuntime
from forkpoint.languages.wasm.modules import NATIVE_STACK_BYTES


def manifest(source: Source) -> dict[str, Any]:
    """Messages that the runtime's own code gives are fixed by the hashes of its files."""
    runtime = registry.runtime(source.id)
    assert isinstance(runtime, WasmRuntime)
    return source.rules | {
        "fuel": source.rules["fuel"] | {"per_second": FUEL_PER_SECOND, "per_slice": SLICE_FUEL},
        "native_stack_bytes": source.rules["engine"].get("native_stack_bytes", NATIVE_STACK_BYTES),
        "heap": hashlib.sha256(runtime.boot_hashes).hexdigest(),
        "files": {name: hashlib.sha256(data).hexdigest() for name, data in source.files.items()},
    }


def freeze(source: Source, folder: Path) -> Path:
    path = folder / f"{source.id}.zip"
    if path.exists():
        raise SystemExit(f"{source.id} is already released. Give source/runtime.toml the next id.")
    text = json.dumps(manifest(source), indent=2)
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "x") as archive:
        for name, data in source.files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)  # with no date
    path.with_suffix(".json").write_text(f"{text}\n", encoding="utf-8")
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="Freezes a language's editable source as a released runtime."
    )
    parser.add_argument("language", choices=registry.LANGUAGES)
    language = parser.parse_args().language
    print(freeze(Source(language), released_folder(language)))
