"""A frozen copy of a worker, from which any number of branches are made."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import sys
import warnings
from typing import Any, NamedTuple

from . import handles, isolation, linux, spawning, wire
from .inheritance import Inheritance
from .wire import Message


class Branch(NamedTuple):
    channel: socket.socket
    output: tuple[int, int]
    address: str


def identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def freeze(requests: int, parent: socket.socket, output: tuple[int, int], settings: Message) -> Branch | None:
    """Returns None in the worker that calls it, and returns again in every branch."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio._get_running_loop() if asyncio else None
    pools = _thread_pools()
    alarm = signal.getitimer(signal.ITIMER_REAL)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    collecting = gc.isenabled()
    # A collection would write to every object's page, and could run a finalizer on the parent's files.
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That threads are not inherited is in the manual.
            if _fork_away():
                return None
            branch = _serve(wire.connect(requests), parent, output, settings)
        if asyncio and loop:
            asyncio._set_running_loop(loop)  # asyncio disowns a loop after a fork.
        signal.setitimer(signal.ITIMER_REAL, *alarm)
        _forget_workers(pools)
        _reseed()
        return branch
    finally:
        if collecting:
            gc.enable()
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _fork_away() -> bool:
    """Forks twice, so that the copy is no child of the script's. True in the original."""
    middle = os.fork()
    if middle:
        with contextlib.suppress(ChildProcessError):  # The script may ignore SIGCHLD.
            os.waitpid(middle, 0)
        return True
    try:
        if linux.fork_into(0) == 0:
            return False
    except OSError:
        pass  # The host sees the channel close.
    os._exit(0)


def _serve(
    requests: socket.socket, parent: socket.socket, output: tuple[int, int], settings: Message
) -> Branch:
    try:
        os.setsid()
        parent.close()
        inheritance = Inheritance([requests.fileno()], output)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        gc.freeze()
        wire.send(requests, {}, [own := handles.open_process(os.getpid())])
        os.close(own)
        spawned = spawning.serve(requests, network=settings["network"])
        requests = wire.connect(spawned.channel)
        branch = _become_branch(requests, spawned, settings["shared"], inheritance)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL if on_child is None else on_child)
        return branch
    except BaseException as error:
        try:
            wire.send(requests, wire.failure(error))
        finally:
            os._exit(1)


def _become_branch(
    channel: socket.socket, spawned: spawning.Spawned, shared: list[str], inheritance: Inheritance
) -> Branch:
    isolation.map_user()
    isolation.enter_root(spawned.files, shared)
    os.close(spawned.files)
    linux.drop_capabilities()
    os.setsid()
    inheritance.restore(spawned.output)
    written_to = identity(spawned.output)
    processes = [handles.open_process(1), handles.open_process(os.getpid())]
    wire.send(channel, {}, processes)
    wire.close_all([spawned.output, *processes])
    # None of the script runs until the keeper has checked this process from outside.
    start, _ = wire.receive(channel)
    os.write(spawned.adopted, b".")
    os.close(spawned.adopted)
    return Branch(channel, written_to, start["address"])


def _thread_pools() -> list[Any]:
    """Each `ThreadPoolExecutor` that has a worker. A worker's first argument refers to its pool."""
    threading, futures = sys.modules.get("threading"), sys.modules.get("concurrent.futures.thread")
    if not threading or not hasattr(futures, "_worker"):
        return []
    # Not `threading.enumerate`, whose lock the interrupted script may hold.
    threads = list(threading._active.values())
    workers = [each for each in threads if getattr(each, "_target", None) is vars(futures)["_worker"]]
    pools = [reference() for each in workers for reference in getattr(each, "_args", ())[:1]]
    return [pool for pool in pools if pool is not None]


def _forget_workers(pools: list[Any]) -> None:
    """Or a pool would hand its work to idle threads that a branch does not have."""
    for pool in pools:
        pool._threads = set()
        pool._idle_semaphore = sys.modules["threading"].Semaphore(0)


def _reseed() -> None:
    """`random` does this for itself after a fork."""
    numpy_random = sys.modules.get("numpy.random")
    if hasattr(numpy_random, "seed"):
        numpy_random.seed(int.from_bytes(os.urandom(4), "little"))  # type: ignore[union-attr]
