"""`tools`, and the calls that a script makes through it."""

import asyncio
import builtins
import inspect
import keyword
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from . import output, wire
from .attaching import attach
from .blocking import CANNOT_WAIT
from .control import sleep_end
from .loop import loop
from .wire import encode_simple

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
_errors: dict[str, Any] = OUR_ERRORS | {
    "TypeError": TypeError,
    "ReferenceError": NameError,
    "TimeoutError": TimeoutError,
}
for each in OUR_ERRORS.values():
    each.__module__ = "builtins"

_VALUE, _TAGGED, _FAILURE = range(3)
_Future, _frame = asyncio.Future, sys._getframe

_Tool = Callable[..., Coroutine[Any, Any, Any]]
_Place = tuple[types.CodeType, int]

unsent: deque[tuple[int, str]] = deque()
"""Each call's line for the host, after the time before which it must not be sent."""
waiting: dict[int, tuple[asyncio.Future[Any], str, _Place | None]] = {}
"""By id, the calls that have no outcome yet."""
_next_id = _end_id = _max_calls = _script = 0
_signatures: dict[str, Any] = {}
_UNKNOWN = ((), False, None)
_installed: dict[str, Any] = {}
_COROUTINE_MARK = vars(inspect)["_is_coroutine_mark"]


def _tool(name: str, parameters: list[str] | None = None) -> _Tool:
    """A function that makes a coroutine. As with any other, nothing happens until that is awaited."""
    fields = f"\t{wire.quote(name)}\t"

    async def perform(arguments: str, place: _Place | None, script: int) -> Any:
        global _next_id
        if not loop.may_wait:
            raise RuntimeError(CANNOT_WAIT)
        if _next_id >= _end_id:
            raise CallLimit(f"A script may make at most {_max_calls} calls. Split the work between scripts.")
        future: asyncio.Future[Any] = _Future(loop=loop)
        waiting[_next_id] = (future, name, place)
        if place:
            unsent.append((sleep_end(), f"c\t{_next_id}{fields}{arguments}\t{place[1]}\n"))
        else:
            unsent.append((sleep_end(), f"c\t{_next_id}{fields}{arguments}\n"))
        _next_id += 1
        return await future

    def tool(*args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        if args:
            kwargs = _by_name(name, parameters, args, kwargs)
        arguments = encode_simple(kwargs) or wire.encode_arguments(_without_underscores(name, kwargs))
        frame: Any = _frame(1)
        while frame and not frame.f_code.co_filename.startswith(SCRIPT_FILE):
            frame = frame.f_back
        return perform(arguments, frame and (frame.f_code, frame.f_lineno), _script)

    tool.__name__ = perform.__name__ = name
    tool.__qualname__ = perform.__qualname__ = f"tools.{name}"
    vars(tool).update(_is_coroutine_marker=_COROUTINE_MARK, _is_tool=True)
    return tool


def _by_name(
    tool: str, own: list[str] | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """`own` are the parameters of a shortcut, which has others than its tool."""
    parameters, first_takes_dict, _ = _signatures.get(tool, _UNKNOWN)
    if own is not None:
        parameters = own
    elif len(args) == 1 and isinstance(args[0], dict) and not first_takes_dict:
        return {str(name): value for name, value in args[0].items()} | kwargs  # as in JavaScript
    elif tool not in _signatures:
        return kwargs  # the host will say that there is no such tool
    if len(args) > len(parameters):
        raise TypeError(
            f"{tool}({', '.join(parameters)}) takes {len(parameters)} positional argument(s), "
            f"but {len(args)} were given. Pass arguments by name."
        )
    named = dict(zip(parameters, args, strict=False))
    if kwargs and (twice := [name for name in named if name in kwargs]):
        raise TypeError(f"{tool}() got multiple values for argument {twice[0]!r}")
    return named | kwargs if kwargs else named


def _without_underscores(tool: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A parameter named `from` is written `from_`."""
    parameters = _signatures.get(tool, _UNKNOWN)[0]
    return {
        name[:-1] if name[-1:] == "_" and name not in parameters and name[:-1] in parameters else name: value
        for name, value in kwargs.items()
    }


def settle(id: int, form: int, value: Any) -> None:
    future, tool, place = waiting.pop(id)
    if future.cancelled():
        outcome = "failed" if form == _FAILURE else "finished"
        output.note(f"The script stopped waiting for a call to {tool}, which ran on and {outcome}.")
    elif form == _FAILURE:
        name = value["name"]
        if name not in _errors:
            _errors[name] = type(name, (ToolError,), {"__module__": "builtins"})
        error = _errors[name](value["message"])
        error.tool, error._called_at = tool, place
        if "content" in value:
            error._content = value["content"]
        future.set_exception(error)
    else:
        value = wire.decode(value) if form == _TAGGED else value
        shapes = _signatures.get(tool, _UNKNOWN)[2]
        future.set_result(wire.revive(value, shapes) if shapes else value)


class _Tools(types.ModuleType):
    """A module, so that `from tools import search` works too."""

    __all__: list[str]

    def __getattr__(self, name: str) -> _Tool:
        if name.startswith("_"):
            raise AttributeError(name)
        return _tool(name)  # the host refuses the call, and suggests the nearest name

    def __getitem__(self, name: str) -> Any:
        return vars(self).get(name) or _tool(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.__all__)

    def __dir__(self) -> list[str]:
        return self.__all__

    def __repr__(self) -> str:
        return f"<tools: {', '.join(self.__all__)}>"


def begin(settings: dict[str, Any]) -> None:
    global _next_id, _end_id, _max_calls, _signatures, _script
    _script += 1
    _next_id, _max_calls, surface = settings["nextCallId"], settings["maxCalls"], settings["surface"]
    _end_id = 2**53 if _max_calls is None else _next_id + _max_calls
    _signatures = surface.get("signatures", {})

    tools = sys.modules["tools"] = _Tools("tools")
    by_own_name = {own: _tool(own) for own in surface["tools"].values()}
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
    every = {"attach": attach, **wanted}  # a tool of that name comes first
    _installed.update({name: value for name, value in every.items() if name not in names}, tools=tools)
    names.update(_installed)


def end() -> None:
    """What runs from here on, such as a `__repr__`, must not start a call that would outlive the script."""
    global _end_id
    _end_id = 0


def is_of_earlier_script(coroutine: Any) -> bool:
    """Whether it is a tool's, and was made before the script that is running."""
    frame = coroutine.cr_frame
    return bool(frame and frame.f_globals is globals() and frame.f_locals.get("script", _script) != _script)


def is_tool(name: str) -> bool:
    return hasattr(vars(_installed["tools"]).get(name), "_is_tool")


def is_bare_tool(name: str) -> bool:
    return hasattr(_installed.get(name), "_is_tool")


def _identifier(name: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) else name


def _shortcut(tool: str | None, parameters: list[str]) -> _Tool:
    if tool is None:
        return lambda name, /, *args, **kwargs: _tool(str(name))(*args, **kwargs)
    return _tool(tool, parameters)
