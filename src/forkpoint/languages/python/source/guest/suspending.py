"""Rewrites `asyncio.run`, and each plain function that leads to it, so that they can wait. See `blocking.py`.

    def main():                           @<plain>
        return asyncio.run(work())        async def main():
    main()                                    return await <call>(asyncio.run, work())
                                          await <call>(main)

Functions are matched by name. A wrong match is harmless, since `<call>` calls any other function as usual.
"""

import ast

PLAIN, CALL = "<plain>", "<call>"

_blocking_names = {"run_until_complete"}
"""Kept from script to script, like the functions that they name."""
_asyncio_names = {"asyncio"}


def await_blocking_calls(tree, source):
    if not any(name in source for name in ("run", *_blocking_names)):
        return
    scopes = _Scopes(tree)
    plain = [each for each in scopes.calls if type(each) is ast.FunctionDef and each not in scopes.generators]
    while found := [each for each in plain if any(map(_may_block, scopes.calls[each]))]:
        for function in found:
            plain.remove(function)
            _blocking_names.add(function.name)
            function.__class__ = ast.AsyncFunctionDef
            function.decorator_list.append(ast.copy_location(ast.Name(PLAIN, ast.Load()), function))
    for scope, calls in scopes.calls.items():
        if isinstance(scope, ast.Module | ast.AsyncFunctionDef):
            for call in filter(_may_block, calls):
                helper = ast.copy_location(ast.Name(CALL, ast.Load()), call)
                inner = ast.copy_location(ast.Call(helper, [call.func, *call.args], call.keywords), call)
                call.__class__, call.value = ast.Await, inner


def _may_block(call):
    match call.func:
        case ast.Attribute(value=ast.Name(id=module), attr="run") if module in _asyncio_names:
            return True
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name in _blocking_names
    return False


class _Scopes(ast.NodeVisitor):
    """Finds the calls that each scope makes itself, and what asyncio is imported as."""

    def __init__(self, tree):
        self.calls, self.generators = {tree: []}, set()
        self._scope = tree
        self.visit(tree)

    def visit_Call(self, node):
        self.calls[self._scope].append(node)
        self.generic_visit(node)

    def visit_Yield(self, node):
        self.generators.add(self._scope)
        self.generic_visit(node)

    def visit_FunctionDef(self, node):
        outer, self._scope, self.calls[node] = self._scope, node, []
        for child in node.body if isinstance(node, ast.stmt) else ast.iter_child_nodes(node):
            self.visit(child)
        self._scope = outer

    visit_YieldFrom = visit_Yield
    visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = visit_GeneratorExp = visit_FunctionDef

    def visit_Import(self, node):
        _asyncio_names.update(each.asname for each in node.names if each.name == "asyncio" and each.asname)

    def visit_ImportFrom(self, node):
        if node.module == "asyncio":
            _blocking_names.update(each.asname or "run" for each in node.names if each.name in ("run", "*"))

    def visit_withitem(self, node):
        match node:
            case ast.withitem(ast.Call(ast.Attribute(attr="Runner") | ast.Name("Runner")), ast.Name(name)):
                _asyncio_names.add(name)
        self.generic_visit(node)
