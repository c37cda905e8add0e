"""Runs each everyday script on this CPython, in a process of its own, and prints what they print as JSON."""

import ast
import asyncio
import contextlib
import io
import json
import multiprocessing
import re
import sys
import types
from pathlib import Path

from tests.language.everyday.shop import TOOLS


def scripts():
    """By name. In a `.txt` file here, a line such as `### name` begins a script."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.txt")):
        _, *parts = re.split(r"(?m)^### (.+)\n", path.read_text(encoding="utf-8"))
        found |= {f"{path.stem}: {name}": code for name, code in zip(parts[::2], parts[1::2], strict=True)}
    return found


def output_of(code):
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.tools = types.SimpleNamespace(**{each.__name__: each for each in TOOLS})
    with contextlib.redirect_stdout(io.StringIO()) as output:
        compiled = compile(code, "<script>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if coroutine := eval(compiled, vars(module)):
            asyncio.run(coroutine)
    return output.getvalue()


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        outputs = pool.map(output_of, scripts().values(), chunksize=1)
    print(json.dumps(dict(zip(scripts(), outputs, strict=True))))
