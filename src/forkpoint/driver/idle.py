"""Bounds the memory of interpreters that are doing nothing, by dropping the least recently used machines.

A machine is a cache of its journal, so its run only has to load it again.
"""

import os
import threading
import weakref
from collections import OrderedDict
from typing import Protocol

MAX_MACHINES = 256
MAX_BYTES = 2**30


class Sleeper(Protocol):
    def forget(self) -> None: ...


_idle: OrderedDict[int, tuple["weakref.ref[Sleeper]", int]] = OrderedDict()
_bytes = 0
# Forgetting happens under the lock, so a run that has called `wake` is never forgotten under its feet.
_mutex = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_mutex.acquire, after_in_parent=_mutex.release, after_in_child=_mutex.release)


def rest(run: Sleeper, size: int) -> None:
    global _bytes
    with _mutex:
        wake(run)
        _idle[id(run)] = (weakref.ref(run), size)
        _bytes += size
        while len(_idle) > MAX_MACHINES or (_bytes > MAX_BYTES and len(_idle) > 1):
            _, (reference, freed) = _idle.popitem(last=False)
            _bytes -= freed
            if (oldest := reference()) is not None:
                oldest.forget()


def wake(run: Sleeper) -> None:
    global _bytes
    with _mutex:
        if found := _idle.pop(id(run), None):
            _bytes -= found[1]
