"""The editable source of the next Python runtime. See `languages/sources.py`.

`link` runs on the host, and makes one WebAssembly module of CPython's libraries and `system.wat`. `glue.wat`
drives that module. The files in `guest` run inside it, as the package `_forkpoint`.
"""
