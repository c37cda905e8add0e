"""The tools of one interpreter, and the names by which a script reaches them."""

import difflib
import re
import textwrap
from collections.abc import Iterable, Sequence

from forkpoint.errors import UsageError
from forkpoint.journal import BRANCH_TOOL, Shortcut, Surface
from forkpoint.languages.registry import DEFAULT, notation
from forkpoint.tools.signatures import function
from forkpoint.tools.tool import Tool

BRANCH = Shortcut("branch", BRANCH_TOOL, ["values"])

_MAX_SUMMARY_CHARS = 160


def camel_case(name: str) -> str:
    first, *rest = [word for word in re.split(r"[^A-Za-z0-9$]+", name) if word] or [name]
    return first + "".join(word[0].upper() + word[1:] for word in rest)


def summary(description: str) -> str:
    """The first sentence, or the first line of a list."""
    first = re.split(r"(?<=[^.\s]{2}[.!?])\s|\n\s*[\n*#-]", description.strip()[:1000], maxsplit=1)[0]
    return textwrap.shorten(first, _MAX_SUMMARY_CHARS, placeholder="…")


def about(tool: Tool, *, brief: bool = False) -> str:
    """For a signature: what the tool does, whether it has effects, and whether it waits."""
    marks = ["read-only" if tool.read_only else "has effects"]
    if tool.approval:
        marks.append("needs approval" if tool.approval is True else "may need approval")
    return f"{summary(tool.description) if brief else tool.description} [{', '.join(marks)}]"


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
        self._callees: dict[str, dict[str, str]] = {}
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

    def callee(self, name: str, language: str = DEFAULT) -> str:
        """How a script writes the function that calls a tool."""
        if name not in self._shown:
            return next((each.name for each in self.surface.shortcuts if each.tool == name), name)
        if language not in self._callees:
            self._callees[language] = notation(language).callees(self._shown)
        return self._callees[language][name]

    def signature(
        self, *names: str, comments: bool = False, brief: bool = False, language: str = DEFAULT
    ) -> str:
        """`brief` comments have one sentence on each tool, and only the defaults and limits of its fields."""
        functions = [
            function(
                self.callee(tool.name, language),
                *tool.schemas(),
                about(tool, brief=brief) if comments else "",
                descriptions=not brief,
            )
            for tool in map(self.tools.__getitem__, names)
        ]
        return notation(language).declare(functions, comments=comments)

    def explain_unknown(self, name: str, language: str = DEFAULT) -> str:
        by_key = {_folded(own): own for own in self._shown}
        message = f"There is no tool named {name!r:.100}."
        if nearest := difflib.get_close_matches(_folded(name[:100]), by_key, n=1, cutoff=0.5):
            return f"{message} Did you mean {self.callee(by_key[nearest[0]], language)}?"
        if not self._own:
            return f"{message} This interpreter has no tools."
        more = f", and more in {notation(language).all_tools}" if len(self._own) > 20 else ""
        callees = [self.callee(own, language) for own in list(self._shown)[:20]]
        names = [
            callee.removeprefix("tools.") if callee.startswith("tools.") else shown
            for callee, shown in zip(callees, self._own, strict=False)
        ]
        return f"{message} The tools are: {', '.join(names)}{more}."


def _folded(name: str) -> str:
    return camel_case(name).lower()


def _shown_names(names: Sequence[str]) -> dict[str, str]:
    """A tool's camelCase name, unless that is taken. Every tool's own name always works too."""
    wanted: dict[str, list[str]] = {}
    for name in names:
        wanted.setdefault(camel_case(name), []).append(name)
    shown: dict[str, str] = {}
    for camel, owners in wanted.items():
        usable = len(owners) == 1 and re.fullmatch(r"[A-Za-z_$][A-Za-z0-9_$]*", camel) and owners[0].isascii()
        shown |= {name: camel if usable else name for name in owners}
    return shown
