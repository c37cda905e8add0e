"""Finding a tool among hundreds, so that a prompt need not list them."""

import dataclasses
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from forkpoint.languages.registry import DEFAULT, notation
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import Attempt, Tool, serving
from forkpoint.tools.toolbox import Toolbox

SEARCH_TOOL = "search_tools"

_MAX_OVERVIEW_CHARS = 6000
_MAX_GROUPS = 40
_NAME_WEIGHT = 3


class Catalog:
    def __init__(self, toolbox: Toolbox, language: str = DEFAULT) -> None:
        self._toolbox, self._language = toolbox, language
        self._weights = {
            name: dict.fromkeys(_words(tool.description), 1) | dict.fromkeys(_words(name), _NAME_WEIGHT)
            for name, tool in toolbox.tools.items()
            if not tool.hidden
        }
        self._by_callee = {toolbox.callee(name, language): name for name in self._weights}
        self._spread = Counter(word for weights in self._weights.values() for word in weights)

    def search(self, query: str) -> list[str]:
        """Tool names, best first. A tool's name finds only that tool, and no words find every tool."""
        written = query.strip().removeprefix("tools.")
        exact = self._toolbox.get(self._by_callee.get(f"tools.{written}", written))
        if exact and not exact.hidden:
            return [exact.name]
        if not query.strip(" *"):
            return list(self._weights)
        rarity = {
            word: math.log(1 + len(self._weights) / self._spread[word])
            for word in _words(query[:1000])
            if word in self._spread
        }
        scores = {
            name: sum(weights.get(word, 0) * rare for word, rare in rarity.items())
            for name, weights in self._weights.items()
        }
        return sorted((name for name in scores if scores[name]), key=lambda name: (-scores[name], len(name)))

    def entry(self, name: str) -> dict[str, Any]:
        return {
            "name": name,
            "signature": self.signature(name),
            "approval": bool(self._toolbox.tools[name].approval),
            "read_only": self._toolbox.tools[name].read_only,
        }

    def signature(self, *names: str) -> str:
        return self._toolbox.signature(*names, comments=True, language=self._language)

    @functools.cached_property
    def is_large(self) -> bool:
        """Whether the signatures are too long for a prompt."""
        sizes = itertools.accumulate(len(self.signature(name)) for name in self._weights)
        return any(size > _MAX_OVERVIEW_CHARS for size in sizes)

    def overview(self) -> str:
        """Every signature if they are few. Otherwise how many tools each server has."""
        return self._summary() if self.is_large else self.signature(*self._weights) or "There are no tools."

    def _summary(self) -> str:
        groups = Counter(name.partition(".")[0][:40] for name in self._weights)
        listed = [name if count == 1 else f"{name} ({count})" for name, count in groups.most_common()]
        more = ", and more" if len(listed) > _MAX_GROUPS else ""
        text = (
            f"{notation(self._language).remark} "
            f"There are {len(self._weights):,} tools: {', '.join(listed[:_MAX_GROUPS])}{more}. "
            f"Use {SEARCH_TOOL} to find one and read its signature before you call it."
        )
        if SEARCH_TOOL in self._weights:  # scripts can search too
            text += f"\n{self.signature(SEARCH_TOOL)}"
        return text


def with_search(tools: Sequence[Tool]) -> list[Tool]:
    """The tools, and one that searches them, unless its name is taken."""
    toolbox = Toolbox(tools)
    if toolbox.get(SEARCH_TOOL) or toolbox.get("searchTools"):
        return list(tools)
    catalog_in = functools.cache(functools.partial(Catalog, toolbox))

    async def search_tools(query: str, limit: int = 5) -> list[dict[str, Any]]:
        """Finds tools by keywords or by name, best first, as {name, signature, approval, read_only}."""
        attempt = serving.get(None)
        catalog = catalog_in(attempt.language if isinstance(attempt, Attempt) else DEFAULT)
        return [catalog.entry(name) for name in catalog.search(query)[: max(limit, 0)]]

    return [dataclasses.replace(as_tool(search_tools), read_only=True), *tools]


def _words(text: str) -> set[str]:
    """In lower case and roughly stemmed, so that "creating files" finds createFile."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", text).lower())
    return {re.sub(r"(?<=\w{3})(?:ies|ing|ed|es|[ey]|(?<!s)s)$", "", word) for word in words}
