"""Exceptions as the host records them, with tracebacks that show only the script's lines, and advice."""

import errno
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator

from . import calls
from .output import cut

NO_FILES = (
    "Scripts have no files of their own. Read and write files through a tool, and use io.StringIO where a "
    "function needs a file object."
)
_AWAIT = "A call of a tool or an async function needs `await`, as in `rows = await tools.search(...)`."
_NO_SYSTEM = "Scripts have no network and cannot start programs. Call a tool for that."
_JAVASCRIPT = re.compile(r"^\s*(const|let|var|(async )?function) |^\s*for \((const|let) |\) => ")
_MAX_FRAMES = 10


def describe(error: BaseException, limit: int) -> list[str]:
    """The type, the message and the stack."""
    return [cut(type(error).__name__, 100), cut(_message(error), limit), cut(_stack(error), 2000)]


def summary(error: BaseException) -> str:
    places = _places(error)
    return f"{type(error).__name__}: {cut(_message(error), 500)}" + (
        f" (line {places[-1][1]})" if places else ""
    )


def _message(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return str(error.msg)
    if isinstance(error, ModuleNotFoundError) and error.name:
        if error.name.partition(".")[0] in sys.stdlib_module_names:
            return (
                f"{error}. That part of the standard library is not available here. Use a tool in its place."
            )
        return (
            f"{error}. Scripts have only the standard library, and nothing can be installed. "
            "For the network and for other packages, call a tool, or use the sandbox if there is one."
        )
    try:
        # Python adds its suggestions, such as "Did you mean", only when it formats an exception.
        text = str(traceback.TracebackException(type(error), error, error.__traceback__, limit=0))
        return "\n".join([text, *map(str, getattr(error, "__notes__", ()))])
    except Exception:
        return "<the exception could not be printed>"


def _places(error: BaseException) -> list[tuple[str, int, str | None]]:
    """The file, the line and the function of each of the script's frames, outermost first."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    frames = [frame for frame in frames if frame[0].co_filename.startswith(calls.SCRIPT_FILE)]
    # A call that was made on one line may be awaited on another, as by `gather`.
    if (call := getattr(error, "_called_at", None)) and frames[-1:] != [call]:
        frames.append(call)
    places: list[tuple[str, int, str | None]] = [
        (code.co_filename, line, code.co_name) for code, line in frames
    ]
    if isinstance(error, SyntaxError) and str(error.filename).startswith(calls.SCRIPT_FILE):
        places.append((str(error.filename), error.lineno or 1, None))
    return places


def _stack(error: BaseException) -> str:
    places = _places(error)
    entries = []
    for file, line, function in places[:2] + places[2:][2 - _MAX_FRAMES :]:
        text = cut(linecache.getline(file, line or 0).strip(), 120)
        entry = f'  File "{file}", line {line}' + (f", in {function}" if function else "")
        entries.append(f"{entry}\n    {text}" if text else entry)
    if len(places) > _MAX_FRAMES:
        entries.insert(2, f"  [{len(places) - _MAX_FRAMES} more calls]")
    return "\n".join(entries)


def _hidden_tool(error: BaseException, message: str) -> str | None:
    """As after `orders = await orders()`, the second time or in a function."""
    if not (places := _places(error)) or not (isinstance(error, NameError) or "is not callable" in message):
        return None
    called = re.findall(r"(?<![\w.])(\w+)\(", linecache.getline(places[-1][0], places[-1][1] or 0))
    variables = vars(sys.modules["__main__"])
    for name in filter(calls.is_bare_tool, called):
        if f"'{name}'" in message or not callable(variables.get(name, callable)):
            return str(name)
    return None


def advice(error: BaseException) -> Iterator[str]:
    """Notes that say what else went wrong, and how to fix the script."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions[:3]:
            yield f"Among its errors: {summary(inner)}"
            yield from advice(inner)
        return
    if cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        yield f"Its cause: {summary(cause)}"
    message = _message(error)
    awaitables = ("'coroutine'", "coroutine object", "type coroutine", "_GatheringFuture", "'_asyncio.Task'")
    if isinstance(error, TypeError | AttributeError) and any(each in message for each in awaitables):
        yield _AWAIT
    elif isinstance(error, SyntaxError) and "'await' outside" in message:
        yield "Make that function `async def`, and await it. `await` also works at the top level."
    elif isinstance(error, SyntaxError) and _JAVASCRIPT.search(error.text or ""):
        yield "Scripts are in Python here, not JavaScript."
    elif isinstance(error, TypeError | UnboundLocalError) and (name := _hidden_tool(error, message)):
        yield f"The script's variable `{name}` hides the tool of that name. Write: await tools.{name}(...)"
    elif isinstance(error, AttributeError) and type(error.obj) is dict and error.name in error.obj:
        yield f"Results of tools are dicts: write [{error.name!r}] in place of .{error.name}"
    elif isinstance(error, AttributeError) and error.obj is os and error.name in ("system", "fork", "execv"):
        yield _NO_SYSTEM
    elif isinstance(error, RuntimeError) and "can't start new thread" in message:
        yield "There are no threads here. To make calls at once, use `await asyncio.gather(...)`."
    elif message == "unable to open database file":
        yield 'Scripts have no files of their own. Use sqlite3.connect(":memory:").'
    elif isinstance(cause or error, OSError):
        number = getattr(cause or error, "errno", None)
        if number == errno.ENOENT:
            yield NO_FILES
        elif number == errno.ENOTSUP:
            yield _NO_SYSTEM
