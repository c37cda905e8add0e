"""`tools`, and the calls that a script makes through it."""

import asyncio
import builtins
import keyword
import re
import sys
import types
from collections import deque

from . import control, output, wire
from .blocking import CANNOT_WAIT
from .loop import loop

SCRIPT_FILE = "<script "
"""How the file name of every script begins."""


class ToolError(Exception):
    """The tool raised, or its result cannot cross."""


class RejectedError(Exception):
    """A person rejected the call."""


class CallLimit(Exception):
    """The script has made as many calls as it may."""


class BranchLimit(Exception):
    """The script has made as many branches as it may."""


OUR_ERRORS = {each.__name__: each for each in (ToolError, RejectedError, CallLimit, BranchLimit)}
_errors = OUR_ERRORS | {"TypeError": TypeError, "ReferenceError": NameError, "TimeoutError": TimeoutError}
for each in OUR_ERRORS.values():
    each.__module__ = "builtins"

_VALUE, _TAGGED, _FAILURE = range(3)
_Future, _frame = asyncio.Future, sys._getframe

unsent = deque()
"""Each call's line for the host, after the time before which it must not be sent."""
waiting = {}
"""By id, the calls that have no outcome yet."""
_next_id = 0
_end_id = _max_calls = None
_signatures = {}
_UNKNOWN = ((), False, None)
_installed = {}


class _Tool:
    """Makes a coroutine. As with any other, nothing happens until that is awaited."""

    def __init__(self, name, parameters=None):
        self.__name__, self.__qualname__ = name, f"tools.{name}"
        self._parameters = parameters
        self._fields = f"\t{wire.quote(name)}\t"
        self._is_coroutine_marker = _COROUTINE_MARK

    def __repr__(self):
        return f"<tool {self.__name__}>"

    def __call__(self, /, *args, **kwargs):
        if args:
            kwargs = self._by_name(args, kwargs)
        for name in kwargs:
            if name.endswith("_"):
                kwargs = self._without_underscores(kwargs)
                break
        frame = _frame(1)
        while frame and not frame.f_code.co_filename.startswith(SCRIPT_FILE):
            frame = frame.f_back
        place = frame and (frame.f_code, frame.f_lineno)
        coroutine = _perform(self, wire.encode_arguments(kwargs), place)
        coroutine.__qualname__ = self.__qualname__
        return coroutine

    def _signature(self):
        return _signatures.get(self.__name__, _UNKNOWN)

    def _by_name(self, args, kwargs):
        parameters, first_takes_dict, _ = self._signature()
        if self._parameters is not None:
            parameters = self._parameters
        elif len(args) == 1 and isinstance(args[0], dict) and not first_takes_dict:
            return {str(name): value for name, value in args[0].items()} | kwargs  # as in JavaScript
        if self.__name__ not in _signatures and self._parameters is None:
            return kwargs  # the host will say that there is no such tool
        if len(args) > len(parameters):
            raise TypeError(
                f"{self.__name__}({', '.join(parameters)}) takes {len(parameters)} positional argument(s), "
                f"but {len(args)} were given. Pass arguments by name."
            )
        named = dict(zip(parameters, args, strict=False))
        if twice := [name for name in named if name in kwargs]:
            raise TypeError(f"{self.__name__}() got multiple values for argument {twice[0]!r}")
        return named | kwargs

    def _without_underscores(self, kwargs):
        """A parameter named `from` is written `from_`."""
        parameters = self._signature()[0]
        return {
            name[:-1]
            if name[-1:] == "_" and name not in parameters and name[:-1] in parameters
            else name: value
            for name, value in kwargs.items()
        }


_COROUTINE_MARK = sys.modules["inspect"]._is_coroutine_mark


async def _perform(tool, arguments, place):
    global _next_id
    if not loop.may_wait:
        raise RuntimeError(CANNOT_WAIT)
    if _end_id is not None and _next_id >= _end_id:
        raise CallLimit(f"A script may make at most {_max_calls} calls. Split the work between scripts.")
    future = _Future(loop=loop)
    waiting[_next_id] = (future, tool, place)
    line = f"\t{place[1]}\n" if place else "\n"
    unsent.append((control.sleep_end(), f"c\t{_next_id}{tool._fields}{arguments}{line}"))
    _next_id += 1
    return await future


def settle(id, form, value):
    future, tool, place = waiting.pop(id)
    if future.cancelled():
        outcome = "failed" if form == _FAILURE else "finished"
        output.note(f"The script stopped waiting for a call to {tool.__name__}, which ran on and {outcome}.")
    elif form == _FAILURE:
        name = value["name"]
        if name not in _errors:
            _errors[name] = type(name, (ToolError,), {"__module__": "builtins"})
        error = _errors[name](value["message"])
        error.tool, error._called_at = tool.__name__, place
        future.set_exception(error)
    else:
        value = wire.decode(value) if form == _TAGGED else value
        shapes = _signatures.get(tool.__name__, _UNKNOWN)[2]
        future.set_result(wire.revive(value, shapes) if shapes else value)


class _Tools(types.ModuleType):
    """A module, so that `from tools import search` works too."""

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return _Tool(name)  # the host refuses the call, and suggests the nearest name

    def __getitem__(self, name):
        return vars(self).get(name) or _Tool(name)

    def __iter__(self):
        return iter(self.__all__)

    def __dir__(self):
        return self.__all__

    def __repr__(self):
        return f"<tools: {', '.join(self.__all__)}>"


def begin(settings):
    global _next_id, _end_id, _max_calls, _signatures
    _next_id, _max_calls, surface = settings["nextCallId"], settings["maxCalls"], settings["surface"]
    _end_id = None if _max_calls is None else _next_id + _max_calls
    _signatures = surface.get("signatures", {})

    tools = sys.modules["tools"] = _Tools("tools")
    by_own_name = {own: _Tool(own) for own in surface["tools"].values()}
    by_identifier = {_identifier(own): tool for own, tool in by_own_name.items()}
    by_shown_name = {shown: by_own_name[own] for shown, own in surface["tools"].items()}
    vars(tools).update(by_shown_name | by_identifier | by_own_name | OUR_ERRORS)
    tools.__all__ = list(by_own_name)

    # Among the builtins, a name gives way to the script's own, and is back once that is deleted.
    names = vars(builtins)
    for name in _installed:
        names.pop(name, None)
    _installed.clear()
    wanted = by_identifier | by_own_name | {name: _shortcut(*rest) for name, *rest in surface["shortcuts"]}
    _installed.update({name: value for name, value in wanted.items() if name not in names}, tools=tools)
    names.update(_installed)


def end():
    """What runs from here on, such as a `__repr__`, must not start a call that would outlive the script."""
    global _end_id
    _end_id = 0


def is_tool(name):
    return isinstance(vars(_installed["tools"]).get(name), _Tool)


def is_bare_tool(name):
    return isinstance(_installed.get(name), _Tool)


def _identifier(name):
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) else name


def _shortcut(tool, parameters):
    if tool is None:
        return lambda name, /, *args, **kwargs: _Tool(str(name))(*args, **kwargs)
    return _Tool(tool, parameters)
