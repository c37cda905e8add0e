"""The tools of one interpreter, and the names by which a script reaches them."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence

from forkpoint.errors import UsageError
from forkpoint.journal import BRANCH_TOOL, Shortcut, Surface
from forkpoint.tools import signatures
from forkpoint.tools.tool import Tool

BRANCH = Shortcut("branch", BRANCH_TOOL, ["values"])


def camel_case(name: str) -> str:
    first, *rest = [word for word in re.split(r"[^A-Za-z0-9$]+", name) if word] or [name]
    return first + "".join(word[0].upper() + word[1:] for word in rest)


def about(tool: Tool) -> str:
    """The comment above a signature: what the tool does, whether it has effects, and whether it waits."""
    marks = ["read-only" if tool.read_only else "has effects"]
    if tool.approval:
        marks.append("needs approval" if tool.approval is True else "may need approval")
    return signatures.comment(f"{tool.description} [{', '.join(marks)}]")


class Toolbox:
    def __init__(self, tools: Iterable[Tool], shortcuts: Sequence[Shortcut] = (BRANCH,)) -> None:
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            if (
                not isinstance(tool.name, str)
                or not tool.name.isprintable()
                or tool.name in ("", BRANCH_TOOL)
            ):
                raise UsageError(f"{tool.name!r} cannot be the name of a tool.")
            if tool.name in self.tools:
                raise UsageError(f"Two tools are named {tool.name!r}. Rename one of them.")
            self.tools[tool.name] = tool
        self._shown = _shown_names(sorted(name for name, tool in self.tools.items() if not tool.hidden))
        self._own = {shown: own for own, shown in self._shown.items()}
        self._aliases = {
            spelling: name
            for name, tool in self.tools.items()
            if tool.alias
            for spelling in (tool.alias, camel_case(tool.alias))
        }
        gated = tuple(sorted(name for name, tool in self.tools.items() if tool.approval is True))
        reads = tuple(sorted(name for name, tool in self.tools.items() if tool.read_only))
        self.surface = Surface(self._own, list(shortcuts), gated, reads=reads)

    def get(self, name: str) -> Tool | None:
        """By its own name, or by the name shown to the model."""
        return self.tools.get(name) or self.tools.get(self._own.get(name) or self._aliases.get(name, ""))

    def callee(self, name: str) -> str:
        """How a script writes the function that calls a tool."""
        if name not in self._shown:
            return next((each.name for each in self.surface.shortcuts if each.tool == name), name)
        shown = self._shown[name]
        return f"tools.{shown}" if signatures.is_identifier(shown) else f"tools[{json.dumps(shown)}]"

    def signature(self, name: str, *, comments: bool = False) -> str:
        tool = self.tools[name]
        text = signatures.signature(self.callee(name), *tool.schemas(), comments=comments)
        return f"{about(tool)}\n{text}" if comments else text

    def explain_unknown(self, name: str) -> str:
        by_key = {_folded(own): own for own in self._shown}
        message = f"There is no tool named {name!r:.100}."
        if nearest := difflib.get_close_matches(_folded(name[:100]), by_key, n=1, cutoff=0.5):
            return f"{message} Did you mean {self.callee(by_key[nearest[0]])}?"
        if not self._own:
            return f"{message} This interpreter has no tools."
        more = ", and more in Object.keys(tools)" if len(self._own) > 20 else ""
        return f"{message} The tools are: {', '.join(list(self._own)[:20])}{more}."


def _folded(name: str) -> str:
    return camel_case(name).lower()


def _shown_names(names: Sequence[str]) -> dict[str, str]:
    """A tool's camelCase name, unless that is taken. Every tool's own name always works too."""
    wanted: dict[str, list[str]] = {}
    for name in names:
        wanted.setdefault(camel_case(name), []).append(name)
    shown: dict[str, str] = {}
    for camel, owners in wanted.items():
        usable = len(owners) == 1 and signatures.is_identifier(camel) and owners[0].isascii()
        shown |= {name: camel if usable else name for name in owners}
    return shown
