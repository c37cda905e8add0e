"""`asyncio.run` and `time.sleep`, in a Python that cannot block.

A step ends only when no function is running, so only a coroutine can wait. `suspending.py` therefore makes a
coroutine of each plain function that leads to `asyncio.run`, and awaits it wherever the script calls it. To
all other callers it still looks plain, and works for as long as it has nothing to wait for.

`time.sleep` needs none of that. It moves the script's clock, and the bridge keeps back whatever the script
does next until the host's clock has caught up. From outside, that cannot be told from a sleep.
"""

import functools
import inspect
import operator
import types
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, NamedTuple, Self

from . import control
from .loop import loop, order, tasks

CANNOT_WAIT = (
    "asyncio.run() cannot wait here, because a library or an operator called the function that it is in. "
    "Make that function `async def`, and use `await` in place of asyncio.run()."
)
_LONGEST_SLEEP = 2**28

coroutine_functions: weakref.WeakKeyDictionary[Any, Callable[..., Any]] = weakref.WeakKeyDictionary()
"""For each function that `as_plain` made, the one that can wait."""
answers: list[Callable[[Any], Any]] = []
"""If there is one, the next plain function gives it its coroutine, and returns what it returns."""


def as_plain(function: Callable[..., Any]) -> Callable[..., Any]:
    is_generator = inspect.isasyncgenfunction(function)

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        started = function(*args, **kwargs)
        return Lazy(started) if is_generator else answers.pop()(started) if answers else _finish(started)

    if not is_generator:
        coroutine_functions[plain] = function
    return plain


def _finish(awaitable: Any) -> Any:
    """Runs a coroutine to its end here and now, or raises if it has to wait."""
    start, could_wait, loop.may_wait = next(order), loop.may_wait, False
    try:
        while awaitable.send(None) is None:  # sleep(0)
            pass
    except StopIteration as done:
        return done.value
    except RuntimeError as error:
        return returned(stopped_by(error))
    finally:
        loop.may_wait = could_wait
    awaitable.close()
    for task, number in list(tasks.items()):
        if number > start:  # it would call tools for a result that nobody gets
            task.cancel()
    raise RuntimeError(CANNOT_WAIT)


class Stopped(NamedTuple):
    """A plain function may raise StopIteration, and a coroutine may not. So that is returned, in this."""

    error: StopIteration


def stopped_by(error: RuntimeError) -> Stopped:
    """Raises the error again, unless Python made it of a StopIteration that was leaving a coroutine."""
    if isinstance(error.__cause__, StopIteration) and error.args == ("coroutine raised StopIteration",):
        return Stopped(error.__cause__)
    raise error


def returned(value: Any) -> Any:
    if type(value) is Stopped:
        raise value.error
    return value


class Lazy:
    """An async generator that looks like a plain one."""

    def __init__(self, items: AsyncGenerator[Any, Any]) -> None:
        self.items = items

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        return _step(self.items.asend(value))

    def throw(self, *error: Any) -> Any:
        return _step(self.items.athrow(*error))

    def close(self) -> None:
        _finish(self.items.aclose())


def _step(awaitable: Any) -> Any:
    try:
        return _finish(awaitable)
    except StopAsyncIteration:
        raise StopIteration from None


def iterate(items: Iterable[Any]) -> AsyncIterator[Any]:
    """For `async for`, over anything that `for` takes."""
    iterator = iter(items)
    return iterator.items if type(iterator) is Lazy else _each(iterator)


async def _each(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


async def only(items: AsyncIterator[Any]) -> Any:
    return [item async for item in items].pop()


@as_plain
async def run(main: Awaitable[Any], *, debug: object = None, loop_factory: object = None) -> Any:
    if not inspect.isawaitable(main):
        raise ValueError(f"a coroutine was expected, got {main!r}")
    return await main


@as_plain
async def run_until_complete(self: object, future: Awaitable[Any]) -> Any:
    return await future


def can_wait(function: object) -> bool:
    return type(function) is types.FunctionType and function in coroutine_functions


def sleep(seconds: float, /) -> None:
    """Suspends the script for a number of seconds. The sleep survives a restart."""
    if not (seconds if isinstance(seconds, float) else operator.index(seconds)) >= 0:
        raise ValueError("sleep length must be non-negative")
    if seconds:
        control.sleep(round(min(seconds, _LONGEST_SLEEP) * 1e9))
