"""Rewrites `asyncio.run`, and whatever leads to it, so that they can wait. See `blocking.py`.

    def main():                           @<plain>
        return asyncio.run(work())        async def main():
    main()                                    return <returned by>(await <call>(asyncio.run, work()))
                                          <returned by>(await <call>(main))

Lambdas, generators and the loops over them are changed likewise. To find those, we follow names through
assignments, arguments, results and decorators, without regard to scope. A wrong match only costs time, since
`<call>` and `<iterate>` treat any other object as usual.
"""

import ast
from collections.abc import Iterator
from typing import Any

from . import blocking, consumers

PLAIN, CALL, RETURNED_BY, ONLY = "<plain>", "<call>", "<returned by>", "<only>"
LAZY, ITERATE, COLLECT, ATTRIBUTE = "<lazy>", "<iterate>", "<collect>", "<attribute>"
HELPERS = {
    PLAIN: blocking.as_plain,
    CALL: consumers.call,
    RETURNED_BY: blocking.returned,
    LAZY: blocking.Lazy,
    ITERATE: blocking.iterate,
    ONLY: blocking.only,
    COLLECT: list,
    ATTRIBUTE: getattr,
}
"""The builtins that rewritten code uses."""

# These are kept from script to script, like the objects that they name.
_asyncio_names = {"asyncio"}
_carriers = {"run_until_complete"}
"""Names of what may wait when it is called or iterated over, or may hold such a thing."""
_makers: set[str] = set()
"""Names of functions that may return a carrier."""
_properties: set[str] = set()

_Scopes = dict[Any, list[Any]]


def await_blocking_calls(tree: ast.Module, source: str) -> None:
    if not any(name in source for name in ("run", *_carriers, *_makers)):
        return
    scopes = _nodes_by_scope(tree)
    for nodes in scopes.values():
        for node in nodes:
            _notice_asyncio(node)
    flow = _Flow(scopes)
    changes = [
        (scope, [each for each in nodes if flow.waits(each)])
        for scope, nodes in scopes.items()
        if scope in flow.waiting or isinstance(scope, ast.Module | ast.AsyncFunctionDef)
    ]
    for _, nodes in changes:
        for node in nodes:
            _make_wait(node)
    for scope, _ in changes:
        if scope in flow.waiting:
            _make_coroutine(scope)
    if flow.waiting or any(nodes for _, nodes in changes):
        ast.fix_missing_locations(tree)


def _nodes_by_scope(tree: ast.Module) -> _Scopes:
    """Without decorators, defaults, annotations and patterns, where `await` is of no use or not allowed."""
    scopes: _Scopes = {tree: []}
    owners: dict[ast.AST, ast.AST] = {}
    pending: list[tuple[ast.AST, Any]] = [(tree, each) for each in tree.body]
    while pending:
        scope, node = pending.pop()
        scopes[scope := owners.get(node, scope)].append(node)
        children: Any = ast.iter_child_nodes(node)
        if isinstance(node, ast.GeneratorExp):
            owners[node.generators[0].iter] = scope  # it is evaluated at once
            scope, scopes[node] = node, []
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            scope, scopes[node] = node, []
            children = node.body if isinstance(node.body, list) else [node.body]
        elif isinstance(node, ast.AnnAssign | ast.match_case):
            left_out = getattr(node, "annotation", None) or getattr(node, "pattern", None)
            children = [each for each in children if each is not left_out]
        pending += [(scope, each) for each in children if each._fields]
    return scopes


def _notice_asyncio(node: ast.AST) -> None:
    match node:
        case ast.alias(name="asyncio", asname=str(name)):
            _asyncio_names.add(name)
        case ast.ImportFrom(module="asyncio"):
            _carriers.update(each.asname or "run" for each in node.names if each.name in ("run", "*"))
        case ast.withitem(ast.Call(maker), ast.Name(name)) | ast.Assign([ast.Name(name)], ast.Call(maker)):
            if _name_of(maker) == "Runner":
                _asyncio_names.add(name)


class _Flow:
    """Adds to the sets of names until nothing more follows from them."""

    def __init__(self, scopes: _Scopes) -> None:
        self.waiting: set[Any] = set()
        """The plain functions, lambdas and generator expressions that must become coroutines."""
        self._given: set[tuple[str, object]] = set()
        """The name of each function that is passed a carrier, and that argument's number or name."""
        self._called = {
            _name_of(each.func) for own in scopes.values() for each in own if type(each) is ast.Call
        }
        known = -1
        while known < (known := self._size()):
            for scope, nodes in scopes.items():
                self._follow_scope(scope, nodes)

    def _size(self) -> int:
        return sum(map(len, (self.waiting, self._given, _carriers, _makers)))

    def waits(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(function):
                is_consumer = _name_of(function) in consumers.NAMES
                return self._carries(function) or (is_consumer and self._passes_carrier(node))
            case (
                ast.For(iter=items)
                | ast.comprehension(iter=items, is_async=0)
                | ast.Starred(items, ast.Load())
                | ast.Assign([ast.Tuple() | ast.List()], items)
            ):
                return self._carries(items)
            case ast.Expr(ast.YieldFrom(items)):
                return self._carries(items)
            case ast.Attribute(attr=name, ctx=ast.Load()):
                return name in _properties
        return False

    def _carries(self, node: ast.AST | None) -> bool:
        match node:
            case ast.Attribute(ast.Name(module), "run") if module in _asyncio_names:
                return True
            case ast.Name(name) | ast.Attribute(attr=name):
                return name in _carriers
            case ast.Call(ast.Attribute(owner, "get" | "pop" | "items" | "values")) if self._carries(owner):
                return True
            case ast.Call(function):
                name = _name_of(function)
                return name in _makers or (name not in consumers.EAGER and self._passes_carrier(node))
            case ast.Subscript() | ast.Starred() | ast.Await() | ast.NamedExpr() | ast.DictComp():
                return self._carries(node.value)
            case ast.ListComp(item):
                return self._carries(item)
            case ast.List() | ast.Tuple() | ast.Dict() | ast.IfExp() | ast.BoolOp():
                return any(map(self._carries, ast.iter_child_nodes(node)))
        return node in self.waiting

    def _passes_carrier(self, call: ast.Call) -> bool:
        return any(map(self._carries, [*call.args, *(each.value for each in call.keywords)]))

    def _follow_node(self, node: ast.AST, function_name: str) -> None:
        match node:
            case ast.Call(function, args, keywords) if self._passes_carrier(node):
                places = [*enumerate(args), *((each.arg, each.value) for each in keywords)]
                self._given.update((_name_of(function), at) for at, each in places if self._carries(each))
                if isinstance(function, ast.Attribute) and function.attr == "append":
                    _carriers.update(_names_bound(function.value))
            case ast.Return(value) if function_name and self._carries(value):
                _makers.add(function_name)
            case ast.Assign(targets, value) if self._carries(value):
                _carriers.update(each for target in targets for each in _names_bound(target))
            case ast.AnnAssign(target, value=value) | ast.NamedExpr(target, value) if self._carries(value):
                _carriers.update(_names_bound(target))
            case ast.For(target, items) | ast.comprehension(target, items) if self._carries(items):
                # Most items are only data, and everything that is made from them would count as well.
                _carriers.update(self._called.intersection(_names_bound(target)))

    def _follow_parameters(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        if places := {at for name, at in self._given if name == function.name}:
            inner = {each.arg for each in ast.walk(function) if isinstance(each, ast.arg)}
            own = [each.arg for each in function.args.posonlyargs + function.args.args]
            own = own[1:] if own[:1] in (["self"], ["cls"]) else own
            _carriers.update(name for at, name in enumerate(own) if at in places)
            _carriers.update(inner & (places | self._called))  # inner ones, for a decorator with arguments

    def _follow_scope(self, scope: Any, nodes: list[Any]) -> None:
        name = getattr(scope, "name", "")
        for node in nodes:
            self._follow_node(node, name)
        if isinstance(scope, ast.ClassDef):
            waiting = [getattr(each, "name", "") for each in nodes if each in self.waiting]
            if "__init__" in waiting or any(map(self._carries, scope.bases)):
                _carriers.add(name)
        elif name:
            self._follow_parameters(scope)
        if scope not in self.waiting and _can_become_coroutine(scope, nodes) and any(map(self.waits, nodes)):
            self.waiting.add(scope)
            if name:
                self._declare(scope, nodes)

    def _declare(self, function: ast.FunctionDef, nodes: list[Any]) -> None:
        _carriers.add(function.name)
        if any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes):
            _makers.add(function.name)
        for decorator in function.decorator_list:
            name = _name_of(decorator.func if isinstance(decorator, ast.Call) else decorator)
            self._given.add((name, None if isinstance(decorator, ast.Call) else 0))
            if name in ("property", "cached_property") and not function.name.startswith("__"):
                _properties.add(function.name)


def _can_become_coroutine(scope: ast.AST, nodes: list[Any]) -> bool:
    if not isinstance(scope, ast.FunctionDef | ast.Lambda | ast.GeneratorExp):
        return False
    yields = [each for each in nodes if isinstance(each, ast.Yield | ast.YieldFrom)]
    if isinstance(scope, ast.FunctionDef) and yields:
        # An async generator can neither return a value nor get one from `yield from`.
        statements = [each.value for each in nodes if isinstance(each, ast.Expr)]
        returns = any(isinstance(each, ast.Return) and each.value for each in nodes)
        return not returns and all(type(each) is ast.Yield or each in statements for each in yields)
    is_async = any(isinstance(each, ast.Await) or getattr(each, "is_async", 0) for each in nodes)
    return not (yields or is_async)


def _name_of(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _names_bound(target: ast.AST) -> Iterator[str]:
    if isinstance(target, ast.Tuple | ast.List):
        for each in target.elts:
            yield from _names_bound(each)
    elif isinstance(target, ast.Subscript | ast.Starred):
        yield from _names_bound(target.value)
    elif name := _name_of(target):
        yield name


def _make_wait(node: Any) -> None:
    if isinstance(node, ast.Call):
        _become(node, _awaited(node, node.func, *node.args, keywords=node.keywords))
    elif isinstance(node, ast.Attribute):
        _become(node, _awaited(node, _load(ATTRIBUTE), node.value, ast.Constant(node.attr)))
    elif isinstance(node, ast.Starred | ast.Assign):
        node.value = _awaited(node, _load(COLLECT), node.value)
    elif isinstance(node, ast.For):
        _become(node, ast.AsyncFor(node.target, _helper(ITERATE, node.iter), node.body, node.orelse))
    elif isinstance(node, ast.comprehension):
        node.iter, node.is_async = _helper(ITERATE, node.iter), 1


def _make_coroutine(scope: Any) -> None:
    if isinstance(scope, ast.FunctionDef):
        scope.decorator_list.append(_load(PLAIN))
        _replace_yield_from(scope)
        _become(scope, ast.AsyncFunctionDef(**dict(ast.iter_fields(scope))))
    elif isinstance(scope, ast.GeneratorExp):
        _become(scope, _helper(LAZY, ast.GeneratorExp(scope.elt, scope.generators)))
    else:  # there is no async lambda, but a generator expression may await anywhere
        once = ast.comprehension(ast.Name("<once>", ast.Store()), ast.Constant("1"), [], 0)
        body = _helper(ONLY, ast.GeneratorExp(scope.body, [once]))
        _become(scope, _helper(PLAIN, ast.Lambda(scope.args, body)))


def _replace_yield_from(parent: ast.AST) -> None:
    for node in ast.iter_child_nodes(parent):
        match node:
            case ast.Expr(ast.YieldFrom(items)):
                body: list[ast.stmt] = [ast.Expr(ast.Yield(_load("<item>")))]
                _become(
                    node, ast.AsyncFor(ast.Name("<item>", ast.Store()), _helper(ITERATE, items), body, [])
                )
            case ast.FunctionDef() | ast.ClassDef() | ast.expr():
                pass
            case _:
                _replace_yield_from(node)


def _become(node: Any, other: ast.AST) -> None:
    """Changes a node in place, so that its parent need not be known. It keeps its position."""
    node.__class__ = type(other)
    vars(node).update(ast.iter_fields(other))


def _awaited(place: ast.AST, *arguments: ast.expr, keywords: Any = ()) -> ast.Call:
    call = ast.Call(_load(CALL), list(arguments), list(keywords))
    return ast.copy_location(_helper(RETURNED_BY, ast.Await(call)), place)


def _helper(name: str, argument: ast.expr) -> ast.Call:
    return ast.Call(_load(name), [argument], [])


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())
