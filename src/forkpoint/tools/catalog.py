"""Many tools in little room: an overview that fits a prompt, and a search for the rest."""

import asyncio
import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple

from forkpoint.errors import UsageError
from forkpoint.languages.registry import DEFAULT, notation
from forkpoint.tools.functions import as_tool
from forkpoint.tools.options import is_async
from forkpoint.tools.search.index import Index, Parts, parts_of
from forkpoint.tools.tool import Attempt, Tool, serving
from forkpoint.tools.toolbox import Toolbox

SEARCH_TOOL = "search_tools"
ROOM = 6000
"""The characters that an overview may take in a prompt."""

_SAMPLE_CHARS = 120

Ranker = Callable[[str, dict[str, str]], Iterable[str] | Awaitable[Iterable[str]]]
"""Takes a query, and each tool's text by its name. Returns names, best first."""


class _Search(NamedTuple):
    """The `Tool.search` of our search tool."""

    covers: frozenset[str]
    ranker: Ranker | None


class Catalog:
    def __init__(self, toolbox: Toolbox, language: str = DEFAULT, ranker: Ranker | None = None) -> None:
        """Without a `ranker`, it uses that of the search tool in the toolbox, if there is one."""
        self._toolbox, self._language = toolbox, language
        self._names = [name for name, tool in toolbox.tools.items() if not tool.hidden]
        self._search = _search_of(toolbox)
        self._ranker = ranker or (self._search.ranker if self._search else None)

    async def find(self, query: str) -> list[str]:
        """Tool names, best first. A tool's name finds only that tool, and no words find every tool."""
        written = query.strip().removeprefix("tools.")
        exact = self._toolbox.get(self._by_callee.get(f"tools.{written}", written))
        if exact and not exact.hidden:
            return [exact.name]
        if not query.strip(" *"):
            return list(self._names)
        return await self._ranked(self._ranker, query) if self._ranker else self._index.rank(query)

    async def _ranked(self, ranker: Ranker, query: str) -> list[str]:
        texts = {each.name: "\n".join(filter(None, each._replace(summary=""))) for each in self._parts}
        attempt = serving.get(None)
        in_thread = attempt.world.call_blocking if isinstance(attempt, Attempt) else asyncio.to_thread
        try:
            found = (
                ranker(query, dict(texts))
                if is_async(ranker)
                else await in_thread(ranker, query, dict(texts))
            )
            found = await found if inspect.isawaitable(found) else found
            names = [found] if isinstance(found, str) or not isinstance(found, Iterable) else list(found)
        except Exception as error:
            raise UsageError(f"The ranker failed: {type(error).__name__}: {error}") from error
        for name in names:
            if not isinstance(name, str) or name not in texts:
                raise UsageError(f"The ranker must return names of tools, best first, not {name!r:.80}.")
        return [str(name) for name in dict.fromkeys(names)]

    # Made on first use: most catalogs are only shown.

    @functools.cached_property
    def _by_callee(self) -> dict[str, str]:
        return {self._toolbox.callee(name, self._language): name for name in self._names}

    @functools.cached_property
    def _parts(self) -> list[Parts]:
        names = [name for name in self._names if not (self._search and name == SEARCH_TOOL)]
        return [parts_of(self._toolbox.tools[name]) for name in names]

    @functools.cached_property
    def _index(self) -> Index:
        return Index(self._parts)

    def entry(self, name: str) -> dict[str, Any]:
        return {
            "name": name,
            "signature": self.signature(name),
            "approval": bool(self._toolbox.tools[name].approval),
            "read_only": self._toolbox.tools[name].read_only,
        }

    def signature(self, *names: str, brief: bool = False) -> str:
        return self._toolbox.signature(*names, comments=True, brief=brief, language=self._language)

    @property
    def is_large(self) -> bool:
        """Whether the signatures are too long for a prompt."""
        return self._within(ROOM, self._names) is None

    def overview(self, room: int = ROOM, *, all_searchable: bool = False) -> str:
        """The most that fits: whole signatures, else brief ones, else names, else counts.

        A tool that the search tool does not know is shown whole in any case, unless `all_searchable` says
        that the model has a search of its own.
        """
        if (whole := self._within(room, self._names)) is not None:
            return whole or "There are no tools."
        is_known = self._search.covers.__contains__ if self._search and not all_searchable else bool
        names = [name for name in self._names if name != SEARCH_TOOL and is_known(name)]
        search = [self.signature(SEARCH_TOOL, brief=True)] if SEARCH_TOOL in self._names else []
        others = sorted(set(self._names) - {SEARCH_TOOL, *names})
        remark = notation(self._language).remark
        room -= sum(length(each) + 1 for each in search)
        heading = f"{remark} Shortened. {SEARCH_TOOL} gives the whole description of a tool and its fields."
        if (listed := self._within(room - len(heading) - 1, names, brief=True)) is None:
            heading = (
                f"{remark} There are {len(self._names):,} tools. "
                f"Use {SEARCH_TOOL} to find one and read its signature before you call it."
            )
            listed = self.names(room - len(heading) - 1, names)
        return "\n".join([*([self.signature(*others)] if others else []), heading, listed, *search])

    def names(self, room: int, names: Sequence[str] | None = None) -> str:
        """A line for each server. The smallest have all their names while those fit, the rest a few."""
        groups: dict[str, list[str]] = {}
        for name in [each for each in self._names if each != SEARCH_TOOL] if names is None else names:
            server = name.partition(".")[0][:40] if "." in name else "tools"
            groups.setdefault(server, []).append(self._toolbox.callee(name, self._language))
        remark = notation(self._language).remark
        lines = {server: f"{remark} {server} ({len(each):,})" for server, each in groups.items()}
        room -= sum(length(line) + 1 for line in lines.values())
        if room < 0:
            more = f"{remark} and more"
            while lines and room < len(more):
                room += length(lines.popitem()[1]) + 1
            return "\n".join([*lines.values(), more])
        for server in sorted(groups, key=lambda server: len(groups[server])):
            listed = f": {', '.join(each.removeprefix('tools.') for each in groups[server])}"
            if length(listed) > room:  # some names still show how the rest are worded
                listed = listed[: min(room, _SAMPLE_CHARS) - 3].rpartition(", ")[0] if room > 3 else ""
                listed += ", …" * bool(listed)
            if length(listed) <= room:
                lines[server] += listed
                room -= length(listed)
        return "\n".join(lines.values())

    def _within(self, room: int, names: list[str], *, brief: bool = False) -> str | None:
        """The signatures, if they fit. Of hundreds, it writes only enough to know that they do not."""
        count = 16
        while length(text := self.signature(*names[:count], brief=brief)) <= room:
            if count >= len(names):
                return text
            count *= 2
        return None


def length(text: str) -> int:
    """As a client that is written in JavaScript counts it."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def with_search(tools: Iterable[Callable[..., Any] | Tool], *, ranker: Ranker | None = None) -> list[Tool]:
    """The tools, and a `search_tools` with which scripts find them. Pass the result wherever tools are taken.

    Args:
        tools: Functions, or what `mcp_tools` yields. If one of your own is called `search_tools`, it stays.
        ranker: Replaces the built-in ranking. It takes the query and a dict from each tool's name to its
            text, and returns names, best first. It may be async.
    """
    if ranker is not None and not callable(ranker):
        raise UsageError(f"ranker is a function that takes a query and the tools, not {ranker!r:.80}.")
    toolbox = Toolbox(map(as_tool, tools))
    if earlier := _search_of(toolbox):
        ranker = ranker or earlier.ranker
        toolbox = Toolbox(tool for name, tool in toolbox.tools.items() if name != SEARCH_TOOL)
    elif toolbox.get(SEARCH_TOOL) or toolbox.get("searchTools"):
        if ranker:
            raise UsageError(f"A tool is already called {SEARCH_TOOL}, so the ranker would not be used.")
        return list(toolbox.tools.values())
    catalog_in = functools.cache(lambda language: Catalog(toolbox, language, ranker))

    async def search_tools(query: str, limit: int = 5) -> list[dict[str, Any]]:
        """Finds tools by plain words or by name, best first, as {name, signature, approval, read_only}."""
        attempt = serving.get(None)
        catalog = catalog_in(attempt.language if isinstance(attempt, Attempt) else DEFAULT)
        return [catalog.entry(name) for name in (await catalog.find(query))[: max(limit, 0)]]

    search = _Search(frozenset(toolbox.tools), ranker)
    return [
        dataclasses.replace(as_tool(search_tools), read_only=True, search=search),
        *toolbox.tools.values(),
    ]


def _search_of(toolbox: Toolbox) -> _Search | None:
    return toolbox.tools[SEARCH_TOOL].search if SEARCH_TOOL in toolbox.tools else None
