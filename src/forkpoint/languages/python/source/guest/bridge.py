"""The guest's side of the conversation with the host, which `languages/wasm/machine.py` describes.

Each operation is followed by every callback that it causes, so a script behaves the same however results
are batched. Then due timers fire. A pause is only a call whose outcome has not come, so there is no exception
that a script could catch.
"""

import asyncio
import builtins
import gc
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from . import calls, control, failures, library, output, rewrite, wire
from .attaching import attached
from .calls import settle, unsent
from .loop import drain, drop_timers, fire_timers, loop, next_timer, ready, tasks, timers, unretrieved
from .output import printed
from .rehearsal import rehearse

_LEAST_RECURSION_LIMIT = 200
_DEADLOCK = ["Deadlock", "The script awaits something that no call or timer can finish.", ""]
_Task, _set_running_loop = asyncio.Task, asyncio._set_running_loop

_module = types.ModuleType("__main__")
_scope = vars(_module)
_boot_module = sys.modules["__main__"]  # holds the importer

_settings: dict[str, Any] = {}
_main: asyncio.Task[None] | None = None
"""The task of the script that is running."""
_outcome: tuple[Any, BaseException | None] | None = None
"""Once that is done: its value, and its exception."""
_number = 0
_names: tuple[str, ...] = ()
_value: Any = None
_unawaited: dict[int, Any] = {}
"""Coroutines that have had their note. Freeing one would repeat it, in the very script that awaits anew."""


def boot() -> None:
    library.install()
    _scope["__builtins__"] = builtins
    sys.modules["__main__"] = _module
    vars(sys)["_step"] = step
    rehearse(step)
    _scope.clear()
    _scope.update(vars(types.ModuleType("__main__")), __builtins__=builtins)
    gc.collect()  # and never gc.freeze(), after which allocation takes quadratic time


def step(message: bytes) -> bytes:
    try:
        for operation in wire.scan(message.decode(), 0)[0]:
            kind = operation[0]
            if type(kind) is int:
                settle(kind, operation[1], operation[2])
            elif kind == "value":
                return _take_value(operation[1])
            else:
                _OPERATIONS[kind](*operation[1:])
            drain()
        if ready or timers:
            fire_timers()
        if _outcome and _outcome[1] and not calls.waiting and not _limit_in(_outcome[1]):
            _cancel_leftovers()
        return _lines().encode()
    except MemoryError:
        raise
    except BaseException as error:
        # Our own state is now unknown, so the script is undone as for a limit.
        text = f"The interpreter itself failed, with {type(error).__name__}: {error}"
        return f'l\t["InterpreterError",{wire.quote(text[:500])},""]\n'.encode()


def _begin(settings: dict[str, Any]) -> None:
    global _settings
    _settings = settings
    _set_running_loop(loop)
    _scope.pop("tools", None)
    tasks.clear()
    output.begin(settings["maxOutputChars"])
    calls.begin(settings)


def _start(source: str) -> None:
    global _main, _number
    _number += 1
    if unretrieved:
        output.note(f"A task of an earlier script failed: {failures.summary(unretrieved[0])}")
        unretrieved.clear()
    _main = _Task(_run(source, _number), loop=loop, name="script")


async def _run(source: str, number: int) -> None:
    global _outcome, _names
    value: Any = None
    failure: BaseException | None = None
    try:
        code = rewrite.compile_script(source, _scope)
        _names = code.co_names
        if (coroutine := eval(code, _scope)) is not None:
            await coroutine
        value = _scope.get(rewrite.RESULT)
        if _is_unstarted(value) or (isinstance(value, asyncio.Future) and value not in tasks):
            value = await value
    except SystemExit as exit:
        failure = None if exit.code in (None, 0) else exit
    except BaseException as error:
        failure = error
    if _main and number == _number:  # and not a deadlocked script that outlived its cancellation
        _outcome = (value, failure)


def _is_unstarted(value: object) -> bool:
    return type(value) is types.CoroutineType and inspect.getcoroutinestate(value) == inspect.CORO_CREATED


def _lines() -> str:
    if len(unsent) == 1 and not (unsent[0][0] or _outcome or printed or ready or timers):
        return unsent.pop()[1]  # most steps only make a call
    lines, now = [], control.host_time()
    while unsent and unsent[0][0] <= now:
        lines.append(unsent.popleft()[1])
    due = next_timer()
    if _outcome and (limit := _limit_in(_outcome[1])):
        lines.append(f"l\t{wire.dump(failures.describe(limit, 1000))}\n")
    elif _main and (asleep := unsent[0][0] if unsent else control.sleep_end()) > now:
        due = asleep if due is None else min(due, asleep)
    elif _main and not calls.waiting and (_outcome or due is None):
        lines.append(f"e\t{wire.dump(_reply())}\n")
        due = next_timer()
    if printed:
        lines.append(f"o\t{wire.quote(''.join(printed))}\n")
        printed.clear()
    if due is not None:
        lines.append(f"t\t{due}\n")
    return "".join(lines)


def _limit_in(error: BaseException | None) -> BaseException | None:
    """A limit that the script did not catch undoes it, without waiting for its other calls."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_limit_in, error.exceptions)), None)
    if isinstance(error, MemoryError):
        raise error
    return error if isinstance(error, calls.CallLimit) else None


def _reply() -> dict[str, Any]:
    global _main, _outcome, _value
    calls.end()
    sys.settrace(None)
    sys.setprofile(None)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _LEAST_RECURSION_LIMIT))
    limit = _settings["maxOutputChars"]
    value, error = _outcome or (None, None)
    reply: dict[str, Any]
    if _outcome is None:
        assert _main
        reply = {"failure": _DEADLOCK}
        _stop(_main)
    elif error is None:
        try:
            reply = {"text": output.cut(value if type(value) is str else repr(value), limit)}
        except MemoryError:
            raise
        except BaseException as unprintable:
            error = unprintable
    if error is not None:
        reply = {"failure": failures.describe(error, limit)}
        for text in failures.advice(error):
            output.note(text)
    _note_leftovers()
    _value = value if _settings["keepValue"] else None
    _main = _outcome = None
    _scope.pop(rewrite.RESULT, None)
    _scope.pop(rewrite.RETURNED, None)
    if attached:
        reply["attached"] = attached.copy()
        attached.clear()
    return reply | {"notes": output.final_notes()}


def _stop(task: asyncio.Task[None]) -> None:
    """Or a later script could finish what it waits for, and it would go on as part of that one."""
    task.cancel()
    drain()


def _cancel_leftovers() -> None:
    """A failed script's tasks must not wake in the next one, which may be making their calls itself."""
    if left := [task for task in tasks if not (task.done() or task.cancelling())]:
        output.note(f"{len(left)} task(s) had not finished when the script failed, and were cancelled.")
        for task in left:
            task.cancel()
        drain()


def _note_leftovers() -> None:
    running = [task for task in tasks if not task.done()]
    unretrieved.extend(
        error for task in tasks if task.done() and task._log_traceback and (error := task.exception())
    )
    for error in unretrieved[:3]:
        output.note(f"A task that nothing awaited failed: {failures.summary(error)}")
    unretrieved.clear()
    if running:
        output.note(f"{len(running)} task(s) have not finished, and will go on during a later script.")
    for key in [key for key, each in _unawaited.items() if not _is_unstarted(each)]:
        del _unawaited[key]
    for name in _names:
        items = held if type(held := _scope.get(name)) is list and held else [held]
        if _is_unstarted(items[0]) and id(items[0]) not in _unawaited:
            library.note_unawaited(items[0])
            _unawaited.update({id(each): each for each in items})


def _take_value(max_chars: int) -> bytes:
    global _value
    value, _value = _value, None
    try:
        return wire.encode_result(value, max_chars).encode()
    except BaseException:  # the host then takes the printed text
        return b""


_OPERATIONS: dict[str, Callable[..., None]] = {
    "seed": library.seed,
    "begin": _begin,
    "run": _start,
    "dropTimers": drop_timers,
}
