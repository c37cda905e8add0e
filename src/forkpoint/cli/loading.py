"""Scripts and tools, from the files that the user names."""

import codecs
import contextlib
import inspect
import sys
import traceback
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from forkpoint.cli.terminal import log_as_lines
from forkpoint.driver.limits import MAX_SCRIPT_CHARS
from forkpoint.errors import UsageError
from forkpoint.tools.catalog import Ranker, with_search
from forkpoint.tools.functions import as_tool, is_decorated, tool
from forkpoint.tools.patterns import gated, reading, require_matches
from forkpoint.tools.tool import Tool

STDIN = Path("-")

_MAX_FILE_BYTES = 4 * MAX_SCRIPT_CHARS


@dataclass(frozen=True, kw_only=True)
class ToolSources:
    files: tuple[Path, ...] = ()
    configs: tuple[Path, ...] = ()
    ask: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    ranker: Path | None = None

    def __bool__(self) -> bool:
        return bool(self.files or self.configs)

    def arguments(self) -> list[str]:
        """The options that give these tools again."""
        given = (
            ("--tools", self.files),
            ("--mcp", self.configs),
            ("--ask", self.ask),
            ("--read-only", self.read_only),
            ("--ranker", [self.ranker] if self.ranker else []),
        )
        return [word for flag, values in given for value in values for word in (flag, str(value))]

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[list[Tool]]:
        """The tools, with their MCP servers running until the block ends."""
        tools = [each for path in dict.fromkeys(self.files) for each in _tools_in(path)]
        rank = _rank_in(self.ranker) if self.ranker else None
        if self.configs:
            from forkpoint.mcp import mcp_tools  # an extra, and slow to import

            log_as_lines("mcp", "forkpoint.mcp")
            async with mcp_tools(
                *dict.fromkeys(self.configs), tools=tools, approval=self.ask, read_only=self.read_only
            ) as every:
                yield with_search(every, ranker=rank) if rank else every
        else:
            require_matches(tools, self.ask)
            require_matches(tools, self.read_only, "read-only")
            every = [gated(reading(each, self.read_only), self.ask) for each in tools]
            yield with_search(every, ranker=rank) if rank else every


def read_script(path: Path) -> str:
    """The same text however the file was saved, since a script is known by its text."""
    text = read_text(path, "script")
    if len(text) > MAX_SCRIPT_CHARS:
        what = _named(path, "script")
        raise UsageError(f"{what} has more than {MAX_SCRIPT_CHARS:,} characters. Fetch data through a tool.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, kind: str, max_bytes: int = _MAX_FILE_BYTES) -> str:
    """`kind` says in messages what the file is."""
    what = _named(path, kind)
    try:
        return _read(path, what, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{what} is not UTF-8 (byte 0x{error.object[error.start]:02x} on line {line}). Save it as UTF-8."
        ) from None


def _named(path: Path, kind: str) -> str:
    return f"The {kind} on stdin" if path == STDIN else f"The {kind} {path}"


def _read(path: Path, what: str, max_bytes: int = _MAX_FILE_BYTES) -> bytes:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"{what} cannot be read: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise UsageError(f"{what} is larger than {max_bytes // 2**20:,} MiB.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:4]:
        raise UsageError(f"{what} is not UTF-8: it is UTF-16, or not text. Save it as UTF-8.")
    return data


def _tools_in(path: Path) -> list[Tool]:
    module = _import(path)
    names = getattr(module, "__all__", None)
    if names is None:
        names = [name for name, value in vars(module).items() if name[0] != "_" and _is_own(value, module)]
    elif not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"In the tools file {path}, __all__ must be a list of names in quotes.")
    found: dict[int, Tool] = {}  # by identity, so that an alias is not a second tool
    for name in names:
        if not hasattr(module, name):
            raise UsageError(f"The tools file {path} lists {name!r} in __all__, but does not define it.")
        value = getattr(module, name)
        if callable(value) and not inspect.isclass(value) and id(value) not in found:
            named = is_decorated(value) or getattr(value, "__name__", "<lambda>") != "<lambda>"
            partial_of_tool = is_decorated(getattr(value, "func", None))
            found[id(value)] = as_tool(value if named or partial_of_tool else tool(name=name)(value))
    if not found:
        raise UsageError(
            f"The tools file {path} defines no public function. To use imported ones, list them in __all__."
        )
    return list(found.values())


def _rank_in(path: Path) -> Ranker:
    rank: Ranker | None = getattr(_import(path), "rank", None)
    if not callable(rank):
        raise UsageError(f"The file {path} defines no function rank(query, tools), which --ranker needs.")
    return rank


def _is_own(value: object, module: ModuleType) -> bool:
    """Whether this is a function that the file defines or decorates, rather than one that it imports."""
    if not inspect.isroutine(value):
        return False
    home = sys.modules.get(getattr(value, "__module__", None) or "")
    return home is module or (is_decorated(value) and getattr(home, value.__name__, None) is not value)


def _import(path: Path) -> ModuleType:
    """Much as `python FILE` would: modules beside it can be imported, and no bytecode is left behind."""
    source = _read(path, f"The tools file {path}")
    file = path.resolve()
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # last, so that a neighbour cannot shadow what we import later
    name = file.stem.replace(".", "_")
    while name in sys.modules or name in sys.stdlib_module_names or name == "mcp":
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise UsageError(f"The tools file {path} failed to import{_failure(error, file)}") from error
    return module


def _failure(error: BaseException, file: Path) -> str:
    if isinstance(error, SyntaxError) and error.filename == str(file):
        line, message = error.lineno, error.msg
    else:
        ours = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        line, message = ours[-1].lineno if ours else None, str(error)
    return f"{f' at line {line}' if line else ''}: {type(error).__name__}: {message}"
