"""Gives every Python program in a sandbox `tool_call` and `spawn_agent` with no import."""

from __future__ import annotations

import builtins
import os
import sys


# The client is imported on first use, so that programs which call nothing start no slower.
def tool_call(name: str, input: object = None) -> object:
    """Returns the tool's result. Raises RuntimeError if the call fails."""
    return __import__("forkpoint_tools").tool_call(name, input)


def spawn_agent(description: str, type: str = "general-purpose") -> object:
    """Returns the sub-agent's answer. Raises RuntimeError if it fails."""
    return __import__("forkpoint_tools").spawn_agent(description, type)


def _run_hidden_namesake() -> None:
    for folder in sys.path:
        path = os.path.join(folder, "sitecustomize.py")
        if folder and path != __file__ and os.path.isfile(path):
            with open(path, "rb") as file:
                exec(compile(file.read(), path, "exec"), {"__name__": __name__, "__file__": path})
            return


if __name__ == "sitecustomize":
    vars(builtins).update(tool_call=tool_call, spawn_agent=spawn_agent)
    _run_hidden_namesake()
