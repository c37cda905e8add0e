"""QuickJS in WebAssembly. Only this package knows wasmtime or the guest's exports."""

from forkpoint.languages.wasm.image import Image
from forkpoint.languages.wasm.instance import SLICE_FUEL, Fault, Guest, Slices
from forkpoint.languages.wasm.modules import GUEST_SHA256

__all__ = ["GUEST_SHA256", "SLICE_FUEL", "Fault", "Guest", "Image", "Slices"]
