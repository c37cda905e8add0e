"""Tools from the files that the user names."""

import contextlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from forkpoint.driver.functions import as_tool, is_decorated
from forkpoint.driver.tools import Tool
from forkpoint.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ToolSources:
    files: tuple[Path, ...] = ()
    configs: tuple[Path, ...] = ()
    ask: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.files or self.configs)

    def arguments(self) -> list[str]:
        """The options that give these tools again."""
        given = (("--tools", self.files), ("--mcp", self.configs), ("--ask", self.ask))
        return [word for flag, values in given for value in values for word in (flag, str(value))]

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[list[Tool]]:
        """The tools, with their MCP servers running until the block ends."""
        yield [as_tool(function) for path in self.files for function in functions_in(path)]


def functions_in(path: Path) -> list[Callable[..., Any]]:
    module = _import(path)
    return [
        value
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (is_decorated(value) or (inspect.isfunction(value) and value.__module__ == module.__name__))
    ]


def _import(path: Path) -> ModuleType:
    loader = importlib.machinery.SourceFileLoader(path.stem, str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        raise UsageError(f"The tools file {path} failed to import: {error}") from error
    return module
