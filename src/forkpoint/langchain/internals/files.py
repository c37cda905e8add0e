"""Finding the backend behind Deep Agents' `read_file`, which keeps it only in a closure."""

import inspect

from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain_core.tools import BaseTool


def backend_behind(tool: BaseTool) -> BackendProtocol | None:
    """None for any other tool."""
    function = getattr(tool, "func", None)
    if tool.name != "read_file" or not inspect.isfunction(function):
        return None
    owner = inspect.getclosurevars(function).nonlocals.get("self")
    return owner.backend if isinstance(owner, FilesystemMiddleware) else None
