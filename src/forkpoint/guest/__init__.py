"""QuickJS in WebAssembly. Only this package knows wasmtime or the guest's exports."""

from forkpoint.guest.image import Image
from forkpoint.guest.instance import SLICE_FUEL, Fault, Guest, Slices
from forkpoint.guest.modules import GUEST_SHA256

__all__ = ["GUEST_SHA256", "SLICE_FUEL", "Fault", "Guest", "Image", "Slices"]
