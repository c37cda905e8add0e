"""Fits the standard library to a Python that has no operating system, and loads its commonest modules.

An import is compiled at the script's expense, and then takes up room in each of its snapshots. What is loaded
here is free, and shared by every interpreter.
"""

import asyncio
import builtins
import functools
import importlib
import io
import os
import random
import sys
import time
import warnings
import zoneinfo

from . import blocking, calls, control, output, suspending
from .failures import NO_FILES
from .loop import loop

_COMMON = """
    _strptime base64 bisect calendar collections contextlib copy csv dataclasses datetime decimal difflib enum
    fnmatch fractions functools hashlib heapq hmac html itertools json logging math operator pathlib pprint re
    secrets sqlite3 statistics string textwrap typing unicodedata urllib.parse uuid encodings.ascii
    encodings.latin_1 encodings.utf_8_sig __future__
"""
_ZONE = "zoneinfo:"

_seed_random = random.seed
_script_chose_seed = False


def install():
    time.sleep = blocking.sleep
    builtins.open = io.open = _open
    builtins.input, builtins.exit, builtins.quit = _input, sys.exit, sys.exit
    sys.stdin = sys.__stdin__ = _NoInput()
    sys.argv = ["script"]
    vars(builtins).update(calls.OUR_ERRORS, asyncio=asyncio)
    vars(builtins).update({suspending.PLAIN: blocking.as_plain, suspending.CALL: blocking.call})
    warnings._warn_unawaited_coroutine = note_unawaited
    sys.unraisablehook = lambda failure: None  # such as of a generator that is collected scripts later

    asyncio.run, asyncio.Runner = blocking.run, _Runner
    asyncio.new_event_loop, asyncio.set_event_loop = lambda: loop, lambda loop: None

    zoneinfo.reset_tzpath([])
    zoneinfo._common.load_tzdata, zoneinfo.available_timezones = _load_zone, _zones

    random.seed, random.setstate = _noting_choice(random.seed), _noting_choice(random.setstate)
    for name in _COMMON.split():
        importlib.import_module(name)


def seed(words):
    """For each script and each branch. A script that called `random.seed(42)` keeps its own sequence."""
    control.seed(words)
    if not _script_chose_seed:
        _seed_random(int.from_bytes(os.urandom(16)))


def note_unawaited(coroutine):
    name = coroutine.__qualname__
    output.note(f"{name}(...) was never awaited, so it did not run. Write: await {name}(...)")


def _noting_choice(function):
    @functools.wraps(function)
    def choose(*args, **kwargs):
        global _script_chose_seed
        _script_chose_seed = next(iter(args), kwargs.get("a") or kwargs.get("state")) is not None
        return function(*args, **kwargs)

    return choose


def _open(file, *args, **kwargs):
    raise OSError(f"Cannot open {file!s:.200}. {NO_FILES}")


def _input(*args):
    raise EOFError("Scripts have no input. Put the value in the script, or get it from a tool.")


class _NoInput(io.TextIOBase):
    read = readline = _input


class _Runner:
    """`asyncio.Runner`, on the one loop."""

    run = staticmethod(blocking.run)

    def __init__(self, *, debug=None, loop_factory=None):
        pass

    def __enter__(self):
        return self

    def close(self, *exception):
        pass

    __exit__ = close

    def get_loop(self):
        return loop


def _load_zone(key):
    try:
        return io.BytesIO(sys._library.read(_ZONE + key))
    except KeyError:
        raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}") from None


def _zones():
    return {name.removeprefix(_ZONE) for name in sys._library.names() if name.startswith(_ZONE)}
