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


class _Retried:
    """A rename waits for the sandbox's keeper, and a signal that comes meanwhile fails it before it begins.

    Not a function, which would turn into a method in the classes that keep `os.rename` as an attribute.
    """

    def __init__(self, name: str) -> None:
        self.__wrapped__, self.__name__ = getattr(os, name), name
        self.__doc__ = self.__wrapped__.__doc__
        os.supports_dir_fd.add(self)

    def __call__(self, *arguments: object, **options: object) -> object:
        while True:
            try:
                return self.__wrapped__(*arguments, **options)
            except InterruptedError:
                pass

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.__name__,)


def _see_installed_packages() -> None:
    """For what runs in the host's environment: the sandbox's scripts, and programs such as pytest."""
    prefix, _, packages = os.environ.get("FORKPOINT_PACKAGES", "").rpartition(":")
    if sys.prefix == prefix:
        site = sys.modules["site"]
        theirs = [sys.path.index(each) for each in site.getsitepackages() if each in sys.path]
        sys.path.insert(min(theirs, default=len(sys.path)), packages)
        site.addsitedir(packages)


def _run_hidden_namesake() -> None:
    for folder in sys.path:
        path = os.path.join(folder, "sitecustomize.py")
        if folder and path != __file__ and os.path.isfile(path):
            with open(path, "rb") as file:
                exec(compile(file.read(), path, "exec"), {"__name__": __name__, "__file__": path})
            return


if __name__ == "sitecustomize":
    vars(builtins).update(tool_call=tool_call, spawn_agent=spawn_agent)
    vars(os).update(rename=_Retried("rename"), replace=_Retried("replace"))
    _see_installed_packages()
    _run_hidden_namesake()
