"""`asyncio.run` and `time.sleep`, in a Python that cannot block.

A step ends only when no function is running, so only a coroutine can wait. The rewriter therefore makes a
coroutine of each plain function that leads to `asyncio.run`, and awaits it wherever it is called by name. To
all other callers it still looks plain, and works for as long as it has nothing to wait for.

`time.sleep` needs none of that. It moves the script's clock, and the bridge keeps back whatever the script
does next until the host's clock has caught up. From outside, that cannot be told from a sleep.
"""

import functools
import inspect
import operator
import types
import weakref

from . import control
from .loop import Loop, loop, tasks

CANNOT_WAIT = (
    "asyncio.run() cannot wait here, because its function was reached through a lambda, a generator, a "
    "decorator or a callback. Make that function `async def`, and use `await` in place of asyncio.run()."
)
_LONGEST_SLEEP = 2**28

_coroutine_functions = weakref.WeakKeyDictionary()


def as_plain(coroutine_function):
    @functools.wraps(coroutine_function)
    def plain(*args, **kwargs):
        coroutine = coroutine_function(*args, **kwargs)
        earlier_tasks, could_wait, loop.may_wait = set(tasks), loop.may_wait, False
        try:
            while coroutine.send(None) is None:  # sleep(0)
                pass
        except StopIteration as done:
            return done.value
        finally:
            loop.may_wait = could_wait
        coroutine.close()
        for task in list(tasks):
            if task not in earlier_tasks:  # it would call tools for a result that nobody gets
                task.cancel()
        raise RuntimeError(CANNOT_WAIT)

    _coroutine_functions[plain] = coroutine_function
    return plain


async def call(function, /, *args, **kwargs):
    """Stands in for a call of something that may have come from `as_plain`."""
    if type(function) is types.MethodType:
        function, args = function.__func__, (function.__self__, *args)
    if type(function) is types.FunctionType and function in _coroutine_functions:
        return await _coroutine_functions[function](*args, **kwargs)
    return function(*args, **kwargs)


@as_plain
async def run(main, *, debug=None, loop_factory=None):
    if not inspect.isawaitable(main):
        raise ValueError(f"a coroutine was expected, got {main!r}")
    return await main


@as_plain
async def _run_until_complete(self, future):
    return await future


Loop.run_until_complete = _run_until_complete


def sleep(seconds, /):
    """Suspends the script for a number of seconds. The sleep survives a restart."""
    if not (seconds if isinstance(seconds, float) else operator.index(seconds)) >= 0:
        raise ValueError("sleep length must be non-negative")
    if seconds:
        control.sleep(round(min(seconds, _LONGEST_SLEEP) * 1e9))
