"""Running one script as a notebook runs a cell: names persist, and a last expression is the result."""

from __future__ import annotations

import ast
import contextlib
import importlib
import json
import linecache
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from .wire import Message

tools = importlib.import_module("forkpoint_tools")

_COROUTINE_FLAG = 0x80
_LARGEST_VALUE = 32 * 1024 * 1024


class Interrupted(BaseException):
    """Raised in a script whose time is up. `except Exception` lets it through."""


class Session:
    def __init__(self) -> None:
        # A real __main__, so that pickle and multiprocessing find what scripts define.
        self._own_main = sys.modules["__main__"]
        self._module = sys.modules["__main__"] = types.ModuleType("__main__")
        self._count = 0
        self._loop: Any = None
        self.running = False

    def run(self, code: str, limit: int, on_start: Callable[[], None]) -> Message:
        self._count += 1
        name = f"<script {self._count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        if "import" in code:
            # A command may have written a module since. In a branch, this copies many shared pages.
            importlib.invalidate_caches()
        try:
            try:
                self.running = True
                on_start()
                outcome = _describe(self._evaluate(code, name), limit)
            finally:
                self.running = False
        except BaseException as error:
            self.running = False
            succeeded = isinstance(error, SystemExit) and error.code in (0, None)
            outcome = _describe(None, limit) if succeeded else _describe_error(error, limit)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        return outcome

    def _evaluate(self, code: str, name: str) -> object:
        tree = ast.parse(code, name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr):
            return self._execute(tree, name, "exec")
        tree.body.pop()
        self._execute(tree, name, "exec")
        return self._execute(ast.Expression(last.value), name, "eval")

    def _execute(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> object:
        compiled = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(compiled, vars(self._module))
        if not compiled.co_flags & _COROUTINE_FLAG:
            return value
        self._loop = self._loop or importlib.import_module("asyncio").new_event_loop()
        task = self._loop.create_task(value)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()  # Or an interrupted script would carry on during the next one.


def _describe(value: object, limit: int) -> Message:
    """The value as JSON if it is JSON, or else its repr; and the text that a model reads."""
    text = value if isinstance(value, str) else repr(value)
    try:
        encoded = json.dumps(value, default=tools._plain)
    except (TypeError, ValueError, RecursionError):
        encoded = json.dumps(text)
    if len(encoded) > _LARGEST_VALUE:
        raise ValueError("The script's value is over 32 MiB. Write it to a file, or return less of it.")
    return {"value": encoded, "text": text[:limit], "cut": len(text) > limit}


def _describe_error(error: BaseException, limit: int) -> Message:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith("/.forkpoint/")]
    if isinstance(error, SyntaxError) and str(error.filename).startswith("<script"):
        own = []
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, MemoryError) and not message:
        message = "The process reached its memory limit. Delete what you no longer need, or work in pieces."
    stack = "".join(traceback.format_list(own[-20:]))
    return {"error": type(error).__name__, "message": message[:limit], "stack": stack[-limit:]}
