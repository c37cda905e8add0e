"""Compiles a script, as a model wrote it, into code that behaves like a line of a forgiving REPL.

The changes are made to the syntax tree, so every line stays where it was. The names that they bring in are no
identifiers, so they cannot collide with a script's.
"""

import ast
import linecache
import types
from collections import deque
from typing import Any

from . import calls, markdown, output
from .suspending import await_blocking_calls

RESULT, RETURNED = "<result>", "<returned>"
_SOURCES_KEPT = 100
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)

_files: deque[str] = deque()
_count = 0


def compile_script(source: str, scope: dict[str, Any]) -> types.CodeType:
    """Running the code leaves the script's value in `RESULT`, if it has one. Raises SyntaxError."""
    global _count
    _count += 1
    file = f"{calls.SCRIPT_FILE}{_count}>"
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    tree: ast.Module | None
    try:
        tree = ast.parse(source, file)
    except SyntaxError:
        # Only now, since a fence inside a string is text.
        tree, source = None, markdown.code_in(source)
    _keep_source(file, source)
    tree = tree or ast.parse(source, file)

    _note_uncalled(tree.body)
    _keep_result(tree.body)
    _refuse_unawaited_calls(tree, source, file, scope)
    await_blocking_calls(tree, source)
    if "return" in source and _end_at_returns(tree.body):
        futures = [
            each for each in tree.body if isinstance(each, ast.ImportFrom) and each.module == "__future__"
        ]
        rest = [each for each in tree.body if each not in futures]
        once = ast.For(
            ast.Name(RETURNED, ast.Store()),
            ast.Tuple([ast.copy_location(ast.Constant(False), rest[0])], ast.Load()),
            rest,
            [],
        )
        tree.body = [*futures, _at(rest[0], once)]
    code: types.CodeType = compile(
        tree, file, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True
    )
    return code


def forget_scripts() -> None:
    global _count
    _count = 0


def _keep_source(file: str, source: str) -> None:
    """For tracebacks, which may pass through the functions of earlier scripts."""
    linecache.cache[file] = (len(source), None, [f"{line}\n" for line in source.split("\n")], file)
    _files.append(file)
    if len(_files) > _SOURCES_KEPT:
        linecache.cache.pop(_files.popleft(), None)


def _note_uncalled(body: list[ast.stmt]) -> None:
    """A `main`, or a lone function without parameters, is probably the script's work. Calling it unasked
    could have effects, so it only gets a note."""
    statements = [each for each in body if not isinstance(each, ast.Import | ast.ImportFrom)]
    for function in statements:
        if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) or function.decorator_list:
            continue
        name, given = function.name, function.args
        needs_arguments = (
            len(given.posonlyargs + given.args) > len(given.defaults) or None in given.kw_defaults
        )
        if name != "main" and (needs_arguments or len(statements) > 1):
            continue
        nodes = (node for each in statements if each is not function for node in ast.walk(each))
        if not any(isinstance(node, ast.Name) and node.id == name for node in nodes):
            wait = "await " if isinstance(function, ast.AsyncFunctionDef) else ""
            call = f"{wait}{name}({'...' if needs_arguments else ''})"
            output.note(
                f"Defined {name}, but nothing called it, so none of its code ran. To run it, send: {call}"
            )


def _keep_result(body: list[ast.stmt]) -> None:
    """The last expression counts also inside a final `if`, `try`, `with` or `match`."""
    last = body[-1] if body else None
    if isinstance(last, ast.Expr):
        body[-1] = _assignment(last, RESULT, last.value)
    elif isinstance(last, ast.Try | ast.TryStar):
        for block in (last.orelse or last.body, *(handler.body for handler in last.handlers)):
            _keep_result(block)
    elif isinstance(last, ast.If | ast.With | ast.AsyncWith | ast.Match):
        for block in _blocks(last):
            _keep_result(block)


def _end_at_returns(body: list[ast.stmt]) -> bool:
    """Turns each top-level `return` into a `break` out of every loop, the last of which holds the script.

    An exception would be simpler, but `except:` would catch it, and `with` would take it for a failure.
    """
    found = False
    changed: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.Return):
            found = True
            changed.append(_assignment(statement, RESULT, statement.value or ast.Constant(None)))
            changed += [_assignment(statement, RETURNED, ast.Constant(True)), _at(statement, ast.Break())]
            continue
        changed.append(statement)
        if not isinstance(statement, _FUNCTIONS) and sum(map(_end_at_returns, _blocks(statement))):
            found = True
            if isinstance(statement, _LOOPS):
                changed.append(_at(statement, ast.If(ast.Name(RETURNED, ast.Load()), [ast.Break()], [])))
    body[:] = changed
    return found


def _refuse_unawaited_calls(tree: ast.Module, source: str, file: str, scope: dict[str, Any]) -> None:
    """A statement that only calls a tool does nothing, so the script is refused before it half runs."""
    pending = list(reversed(tree.body))
    while pending:
        statement = pending.pop()
        if not isinstance(statement, ast.Expr):
            pending += [each for block in _blocks(statement) for each in block][::-1]
        elif isinstance(call := statement.value, ast.Call) and _is_tool(call.func, tree, scope):
            name, line = ast.unparse(call.func), source.split("\n")[call.lineno - 1]
            message = f"{name}(...) is never awaited, so it would not run. Write: await {name}(...)"
            raise SyntaxError(message, (file, call.lineno, call.col_offset + 1, line))


def _is_tool(function: ast.expr, tree: ast.Module, scope: dict[str, Any]) -> bool:
    match function:
        case ast.Attribute(value=ast.Name(id="tools" as name)) if calls.is_tool(function.attr):
            pass
        case ast.Name(id=name) if calls.is_bare_tool(name):
            pass
        case _:
            return False
    return name not in scope and not any(_binds(node, name) for node in ast.walk(tree))


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    if isinstance(node, ast.alias) and node.name == "*":
        return True
    return name in (getattr(node, "name", None), getattr(node, "asname", None), getattr(node, "arg", None))


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a statement."""
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, field, None) for field in ("body", "orelse", "finalbody")]
    return [block for block in own if block] + [clause.body for clause in clauses]


def _assignment(statement: ast.stmt, name: str, value: ast.expr) -> ast.stmt:
    if not hasattr(value, "lineno"):
        ast.copy_location(value, statement)
    target = ast.copy_location(ast.Name(name, ast.Store()), statement)
    return ast.copy_location(ast.Assign([target], value), statement)


def _at(statement: ast.stmt, new: ast.stmt) -> ast.stmt:
    """Gives a new statement, and the new nodes directly inside it, the place of an old one."""
    for node in (new, *ast.iter_child_nodes(new)):
        if not hasattr(node, "lineno"):
            ast.copy_location(node, statement)
    return new
