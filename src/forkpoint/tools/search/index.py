"""Ranks tools by BM25F: a term counts for more the rarer it is, and the more prominent its place."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from forkpoint.languages.forms import Form, Slot, arguments_of, reached, result_of
from forkpoint.tools.schemas import for_show
from forkpoint.tools.search.words import Meaning, Phrase, meanings, terms
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import summary

_MAX_PART_CHARS = 100_000
_MAX_QUERY_CHARS = 1000
_SATURATION = 1.5
_LENGTH_BIAS = 0.6
_SYNONYM = 0.8
"""What another word for a term counts, beside the term itself."""
_BLEND = 0.3
"""How far a term's own rarity counts, beside that of all the words for it."""


class Parts(NamedTuple):
    """All that a tool says of itself."""

    name: str
    summary: str
    description: str
    arguments: str
    """The names of its arguments at every depth, and the values of their enums."""
    remarks: str
    """The descriptions of its arguments."""
    result: str


_WEIGHTS = (3.0, 1.5, 0.7, 1.0, 0.6, 0.4)
"""In the order of `Parts`."""


def parts_of(tool: Tool) -> Parts:
    arguments, returns = tool.schemas()
    names, remarks = _texts(Slot(arguments_of(for_show(arguments))))
    result = " ".join(_texts(result_of(for_show(returns)))).strip()
    return Parts(tool.name, summary(tool.description), tool.description, names, remarks, result)


def _texts(whole: Slot) -> tuple[str, str]:
    forms: list[Form] = reached(whole.forms)
    names = [str(each) for form in forms for each in (form.name, *form.fields, *(form.choices or ()))]
    slots = [whole, *(slot for form in forms for slot in form.slots())]
    remarks = [*(form.about for form in forms), *(slot.about for slot in slots)]
    return " ".join(filter(None, dict.fromkeys(names))), " ".join(filter(None, dict.fromkeys(remarks)))


class Index:
    def __init__(self, tools: Iterable[Parts]) -> None:
        found = {parts.name: [set(terms(text[:_MAX_PART_CHARS])) for text in parts] for parts in tools}
        self._size = len(found)
        self._anywhere, self._in_headline = _Amounts(), _Amounts()
        for place, weight in enumerate(_WEIGHTS):
            lengths = [len(parts[place]) for parts in found.values() if parts[place]]
            usual = sum(lengths) / len(lengths) if lengths else 1
            for name, parts in found.items():
                share = weight / (1 - _LENGTH_BIAS + _LENGTH_BIAS * len(parts[place]) / usual)
                self._anywhere.add(name, parts[place], share)
                if place < 2:
                    self._in_headline.add(name, parts[place], share)

    def rank(self, query: str) -> list[str]:
        """The names of the tools that match at all, best first."""
        scores: dict[str, float] = {}
        for meaning in meanings(query[:_MAX_QUERY_CHARS]):
            for name, score in self._scores(meaning).items():
                if meaning.term or name in scores:
                    scores[name] = scores.get(name, 0) + score
        # Rounded, since the last digit of a logarithm differs between systems, and a replay must not.
        return sorted(scores, key=lambda name: (-round(scores[name], 6), len(name), name))

    def _scores(self, meaning: Meaning) -> dict[str, float]:
        own = self._anywhere.of((meaning.term,))
        # What a tool does is in its name or its first sentence. Further on, it speaks of other tools.
        source = self._in_headline if meaning.is_action else self._anywhere
        best = {name: _saturated(amount) for name, amount in own.items()}
        for phrase in meaning.others:
            for name, amount in source.of(phrase).items():
                best[name] = max(best.get(name, 0), _SYNONYM * _saturated(amount))
        # A rare word for a common thing tells little.
        rarity = self._rarity(len(best))
        rarer = _BLEND * self._rarity(len(own)) + (1 - _BLEND) * rarity
        return {name: max(rarity * each, rarer * _saturated(own.get(name, 0))) for name, each in best.items()}

    def _rarity(self, count: int) -> float:
        return math.log(1 + (self._size - count + 0.5) / (count + 0.5))


class _Amounts:
    """How much of each term each tool has."""

    def __init__(self) -> None:
        self._by_term: dict[str, dict[str, float]] = {}

    def add(self, tool: str, found: Iterable[str], share: float) -> None:
        for term in found:
            amounts = self._by_term.setdefault(term, {})
            amounts[tool] = amounts.get(tool, 0) + share

    def of(self, phrase: Phrase) -> dict[str, float]:
        every = [self._by_term.get(term, {}) for term in phrase]
        return {tool: least for tool in every[0] if (least := min(each.get(tool, 0) for each in every))}


def _saturated(amount: float) -> float:
    return amount / (amount + _SATURATION)
