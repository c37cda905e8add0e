"""The record of what tools have done, kept in a file so that it outlives any process."""

import asyncio
import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from forkpoint import UsageError, current_call

FOLDER_VARIABLE = "SUITE_FOLDER"


class Effect(NamedTuple):
    tool: str
    n: object
    """The argument by which scenarios tell one call from another."""
    key: str | None
    pid: int


def folder():
    """In a worker: the folder of the scenario that it serves."""
    return Path(os.environ[FOLDER_VARIABLE])


def record(tool, n, where=None):
    key = None
    with contextlib.suppress(UsageError):  # a model is no tool, and has no key
        key = current_call().idempotency_key
    with open((where or folder()) / "effects", "ab", buffering=0) as file:
        file.write(json.dumps([tool, n, key, os.getpid()]).encode() + b"\n")


async def perform(tool, n, until=""):
    """Has the effect. With `until`, the call then keeps running until the scenario releases that name."""
    record(tool, n)
    if until:
        await eventually((folder() / f"released-{until}").exists)


def read(folder):
    path = folder / "effects"
    return [Effect(*json.loads(line)) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


async def eventually(condition):
    """For what another process will do to a file. The scenario's own time limit ends the wait."""
    while not (found := condition()):
        await asyncio.sleep(0.02)
    return found
