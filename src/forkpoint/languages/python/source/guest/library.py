"""Fits the standard library to a Python that has no operating system, and loads its commonest modules.

An import is compiled at the script's expense, and then takes up room in each of its snapshots. What is loaded
here is free, and shared by every interpreter.
"""

import asyncio
import builtins
import concurrent.futures
import functools
import importlib
import io
import os
import random
import re
import sqlite3
import sys
import time
import warnings
import zoneinfo
from collections.abc import Callable
from typing import Any, NoReturn, Self

from . import blocking, calls, consumers, control, output, suspending
from .failures import NO_FILES
from .loop import loop

_COMMON = """
    _strptime base64 bisect calendar collections contextlib copy csv dataclasses datetime decimal difflib enum
    fnmatch fractions functools hashlib heapq hmac html itertools json logging math operator pathlib pprint re
    secrets sqlite3 statistics string textwrap typing unicodedata urllib.parse uuid encodings.ascii
    encodings.latin_1 encodings.utf_8_sig __future__
"""
_ZONE = "zoneinfo:"

_GLIBC_DIRECTIVES = {"k": ("_", "H"), "l": ("_", "I"), "P": ("#", "p")}

_library = vars(sys)["_library"]
_seed_random, _musl_strftime, _plain_connect = random.seed, time.strftime, sqlite3.connect
_script_chose_seed = False


def install() -> None:
    _replace(time, sleep=blocking.sleep, strftime=_strftime)
    _replace(io, open=_open)
    _replace(builtins, open=_open, input=_input, exit=sys.exit, quit=sys.exit, asyncio=asyncio)
    _replace(builtins, **calls.OUR_ERRORS, **suspending.HELPERS)
    _replace(sys, stdin=(nothing := _NoInput()), __stdin__=nothing, argv=["script"])
    _replace(warnings, _warn_unawaited_coroutine=note_unawaited)
    sys.unraisablehook = lambda failure: None  # such as of a generator that is collected scripts later

    _replace(asyncio, run=blocking.run, Runner=_Runner, to_thread=consumers.to_thread)
    _replace(asyncio, new_event_loop=lambda: loop, set_event_loop=lambda loop: None)
    _replace(
        type(loop), run_until_complete=blocking.run_until_complete, run_in_executor=consumers.run_in_executor
    )
    _replace(concurrent.futures, ThreadPoolExecutor=consumers.ThreadPoolExecutor)

    zoneinfo.reset_tzpath([])
    _replace(zoneinfo, available_timezones=_zones)
    _replace(sys.modules["zoneinfo._common"], load_tzdata=_load_zone)
    _replace(sqlite3, connect=_connect)
    _replace(random, seed=_noting_choice(random.seed), setstate=_noting_choice(random.setstate))
    for name in _COMMON.split():
        importlib.import_module(name)


def _replace(owner: object, **attributes: object) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def seed(words: list[int]) -> None:
    """For each script and each branch. A script that called `random.seed(42)` keeps its own sequence."""
    control.seed(words)
    if not _script_chose_seed:
        _seed_random(int.from_bytes(os.urandom(16)))


def note_unawaited(coroutine: Any) -> None:
    if calls.is_of_earlier_script(coroutine):  # this script would be taken to have forgotten it
        return
    name = coroutine.__qualname__
    output.note(f"{name}(...) was never awaited, so it did not run. Write: await {name}(...)")


def _noting_choice(function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def choose(*args: Any, **kwargs: Any) -> None:
        global _script_chose_seed
        _script_chose_seed = next(iter(args), kwargs.get("a") or kwargs.get("state")) is not None
        return function(*args, **kwargs)

    return choose


def _strftime(format: str, *moment: Any) -> str:
    """Our libc makes nothing of a whole format if it lacks one directive. Models expect those of glibc."""

    def directive(found: re.Match[str]) -> str:
        flag, letter = found[1], found[2]
        if letter in _GLIBC_DIRECTIVES:
            default, letter = _GLIBC_DIRECTIVES[letter]
            flag = flag or default
        if flag in ("^", "#"):
            text = _musl_strftime(f"%{letter}", *moment)
            return text.lower() if flag == "#" and letter in "pZ" else text.upper()
        return _musl_strftime(f"%{flag}{letter}", *moment) or ("" if letter in "zZ" else found[0])

    if re.search(r"%[-_0]?[klP]|%[#^]", format) or not (text := _musl_strftime(format, *moment)):
        return re.sub(r"%([-_0^#]?)(.)", directive, format)
    return text


def _connect(*args: Any, **kwargs: Any) -> Any:
    """Or SQLite would want a file for a large sort or a temporary table."""
    connection = _plain_connect(*args, **kwargs)
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def _open(file: object, *args: object, **kwargs: object) -> NoReturn:
    raise OSError(f"Cannot open {file!s:.200}. {NO_FILES}")


def _input(*args: object) -> NoReturn:
    raise EOFError("Scripts have no input. Put the value in the script, or get it from a tool.")


class _NoInput(io.TextIOBase):
    read = readline = _input


class _Runner:
    """`asyncio.Runner`, on the one loop."""

    run = staticmethod(blocking.run)

    def __init__(self, *, debug: object = None, loop_factory: object = None) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def close(self, *exception: object) -> None:
        pass

    __exit__ = close

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return loop


def _load_zone(key: str) -> io.BytesIO:
    try:
        return io.BytesIO(_library.read(_ZONE + key))
    except KeyError:
        raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}") from None


def _zones() -> set[str]:
    return {name.removeprefix(_ZONE) for name in _library.names() if name.startswith(_ZONE)}
