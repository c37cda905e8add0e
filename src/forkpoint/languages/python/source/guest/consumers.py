"""Calls that may lead to `asyncio.run`. See `blocking.py`.

A builtin such as `map` or `sorted` cannot wait for the function or the generator that it is given, so each
has a twin here that can.
"""

import asyncio
import concurrent.futures
import functools
import itertools
import types
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, NoReturn

from . import blocking
from .blocking import Lazy, Stopped, can_wait, iterate, returned

_Items = AsyncGenerator[Any, None]
_Function = Callable[..., Any]

EAGER = {
    *("list", "tuple", "set", "frozenset", "dict", "sum", "sorted", "min", "max", "sort", "join", "extend"),
    *("update", "Counter", "deque", "fsum", "prod", "mean", "median", "writerows", "executemany"),
}
"""Names of functions that take every item of an iterator, so we may as well take them first."""
_CACHED = type(functools.cache(len))


async def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Pass the result to `blocking.returned`."""
    try:
        while type(function) in (types.MethodType, functools.partial):
            if type(function) is types.MethodType:
                function, args = function.__func__, (function.__self__, *args)
            else:
                function, args, kwargs = function.func, (*function.args, *args), function.keywords | kwargs
        if can_wait(function):
            return await blocking.coroutine_functions[function](*args, **kwargs)
        if type(function) is _CACHED and can_wait(function.__wrapped__):
            return await _cached(function, args, kwargs)
        if type(function) is type and can_wait(getattr(function, "__init__")):  # noqa: B009
            instance = function.__new__(function, *args, **kwargs)
            await _invoke(instance.__init__, *args, **kwargs)
            return instance
        if id(function) in _TWINS:
            return await _TWINS[id(function)](*args, **kwargs)
        if id(function) in _LAZY_TWINS and args:
            return Lazy(_LAZY_TWINS[id(function)](*args, **kwargs))
        if (name := getattr(function, "__name__", None)) in EAGER:
            args = tuple([await _list(each) if type(each) is Lazy else each for each in args])
            if name in ("sorted", "min", "max", "sort") and _is_builtin(function) and kwargs.get("key"):
                return await _with_keys(function, args, kwargs)
        return function(*args, **kwargs)
    except StopIteration as error:
        return Stopped(error)
    except RuntimeError as error:
        return blocking.stopped_by(error)


async def _invoke(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return returned(await call(function, *args, **kwargs))


def _is_builtin(function: object) -> bool:
    return type(function) is types.BuiltinFunctionType


async def _list(items: Iterable[Any]) -> list[Any]:
    return [item async for item in iterate(items)]


class _Miss(BaseException):
    pass


async def _cached(function: _Function, args: Any, kwargs: Any) -> Any:
    """A cache cannot be looked into. So it is called once to see if it misses, and again with the value."""

    def miss(coroutine: Any) -> NoReturn:
        raise _Miss(coroutine)

    def answered(answer: _Function) -> Any:
        blocking.answers.append(answer)
        try:
            return function(*args, **kwargs)
        finally:
            blocking.answers.clear()

    try:
        return answered(miss)
    except _Miss as missed:
        [coroutine] = missed.args
    value = await coroutine
    return answered(lambda unused: unused.close() or value)


async def _with_keys(function: Any, args: Any, kwargs: Any) -> Any:
    """These builtins ask for each item's key once, in order."""
    if len(args) == 1:
        args = (list(args[0]),)
    items = args[0] if len(args) == 1 else args or list(function.__self__)
    keys = iter([await _invoke(kwargs["key"], item) for item in items])
    return function(*args, **kwargs | {"key": lambda _: next(keys)})


async def _getattr(owner: Any, name: str, *default: Any) -> Any:
    found = getattr(type(owner), name, None)
    if isinstance(found, property):
        return await call(found.fget, owner)
    if isinstance(found, functools.cached_property) and name not in vars(owner):
        vars(owner)[name] = await _invoke(found.func, owner)
    return getattr(owner, name, *default)


async def _next(iterator: Any, *default: Any) -> Any:
    if type(iterator) is not Lazy:
        return next(iterator, *default)
    return await anext(iterator.items, default[0] if default else Stopped(StopIteration()))


async def _any(items: Iterable[Any]) -> bool:
    async for item in iterate(items):
        if item:
            return True
    return False


async def _all(items: Iterable[Any]) -> bool:
    return not await _any(Lazy(not item async for item in iterate(items)))


async def _zip(*iterables: Iterable[Any], strict: bool = False) -> _Items:
    sources = [iterate(each) for each in iterables]
    while True:
        row = []
        try:
            for source in sources:
                row.append(await anext(source))
        except StopAsyncIteration:
            if strict and (row or any([await anext(each, row) is not row for each in sources[1:]])):
                raise ValueError("zip() arguments differ in length") from None
            return
        yield tuple(row)


async def _map(function: _Function, *iterables: Iterable[Any], strict: bool = False) -> _Items:
    async for row in _zip(*iterables, strict=strict):
        yield await _invoke(function, *row)


async def _filter(function: _Function | None, items: Iterable[Any]) -> _Items:
    async for item in iterate(items):
        if await _invoke(function or bool, item):
            yield item


def _enumerate(iterable: Iterable[Any], start: int = 0) -> _Items:
    return _zip(itertools.count(start), iterable)


async def _islice(items: Iterable[Any], *bounds: int | None) -> _Items:
    numbered = _enumerate(items)
    for wanted in itertools.islice(itertools.count(), *bounds):
        async for index, item in numbered:
            if index == wanted:
                yield item
                break
        else:
            return


async def _chain(*iterables: Iterable[Any]) -> _Items:
    for items in iterables:
        async for item in iterate(items):
            yield item


class ThreadPoolExecutor(concurrent.futures.Executor):
    """There are no threads, so each function runs when it is submitted."""

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: _Function | None = None,
        initargs: Iterable[Any] = (),
    ) -> None:
        if initializer:
            initializer(*initargs)

    async def _submit(self, function: _Function, /, *args: Any, **kwargs: Any) -> Any:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            future.set_result(await _invoke(function, *args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future

    async def _map(self, function: _Function, *iterables: Iterable[Any], **options: object) -> Any:
        futures = [await self._submit(function, *row) async for row in _zip(*iterables)]
        return (future.result() for future in futures)

    submit: Any = blocking.as_plain(_submit)
    map: Any = blocking.as_plain(_map)


def run_in_executor(loop: Any, executor: object, function: _Function, *args: Any) -> Any:
    """A task takes the place of the thread."""
    return loop.create_task(_invoke(function, *args))


async def to_thread(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    return await asyncio.create_task(_invoke(function, *args, **kwargs))


# By id, since what a script calls need not be hashable.
_TWINS: dict[int, _Function] = {id(getattr): _getattr, id(next): _next, id(any): _any, id(all): _all}
_LAZY_TWINS: dict[int, _Function] = {
    id(zip): _zip,
    id(map): _map,
    id(filter): _filter,
    id(enumerate): _enumerate,
    id(itertools.islice): _islice,
    id(itertools.chain): _chain,
}
NAMES = EAGER | {"next", "any", "all", "zip", "map", "filter", "enumerate", "islice", "chain", "submit"}
"""Of the functions that `call` can make wait."""
