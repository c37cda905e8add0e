"""What every language that runs in WebAssembly shares. Only this package knows wasmtime."""
