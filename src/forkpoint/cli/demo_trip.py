"""The demo's task: two tools over a small made-up guide, and a scripted model that needs no key."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

SYSTEM_PROMPT = "You plan trips. Look facts up with your tools, one call at a time, then give a short plan."
TASK = "Plan two days in Kyoto and Osaka. Check the weather in both, then find places to visit."
HINTS = {
    "thorough": "Be thorough: fill both days, and include meals and transport.",
    "minimal": "Lean minimal: one stop a day, and no more research.",
    "cost": "Keep the cost down: prefer what is free or cheap.",
}

_CITIES = ("Kyoto", "Osaka")
_SKIES = {"kyoto": ("sunny", 19), "osaka": ("rain", 16)}
_GUIDE = [
    dict(zip(("name", "city", "kind", "indoors", "yen"), row, strict=True))
    for row in (
        ("Kinkaku-ji", "Kyoto", "sights", False, 500),
        ("Fushimi Inari", "Kyoto", "sights", False, 0),
        ("Kyoto National Museum", "Kyoto", "sights", True, 700),
        ("Osaka Castle Park", "Osaka", "sights", False, 0),
        ("Kaiyukan Aquarium", "Osaka", "sights", True, 2700),
        ("Museum of Housing and Living", "Osaka", "sights", True, 600),
        ("kaiseki in Gion", "Kyoto", "food", True, 9000),
        ("Nishiki Market", "Kyoto", "food", True, 1200),
        ("okonomiyaki in Namba", "Osaka", "food", True, 1500),
        ("Shinkansen", "between", "transport", True, 1450),
        ("Hankyu line", "between", "transport", True, 410),
    )
]


def weather(city: str) -> str:
    """The forecast for Kyoto or Osaka."""
    if (found := _SKIES.get(city.strip().lower())) is None:
        return f"No forecast for {city}. There is one for Kyoto and one for Osaka."
    return json.dumps({"city": city.strip().title(), "sky": found[0], "celsius": found[1]})


def search(query: str) -> str:
    """Searches a guide to Kyoto and Osaka for sights, food or transport, with prices in yen."""
    text = query.lower()
    kinds = [kind for kind in ("sights", "food", "transport") if kind in text] or ["sights"]
    elsewhere = [city for city in _CITIES if city.lower() not in text]
    left_out = elsewhere if len(elsewhere) == 1 else []
    return json.dumps([each for each in _GUIDE if each["kind"] in kinds and each["city"] not in left_out])


class ScriptedPlanner(BaseChatModel):
    """Not a language model. By fixed rules it picks the next call, or plans from the results it was sent."""

    seconds_per_reply: float = 0

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=_reply(messages))])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        await asyncio.sleep(self.seconds_per_reply)
        return self._generate(messages)


def _reply(messages: list[BaseMessage]) -> AIMessage:
    said = " ".join(message.text.lower() for message in messages if isinstance(message, HumanMessage))
    style = next((name for name in HINTS if name in said), "plain")
    topics = {"thorough": ["food", "transport"], "cost": ["transport"], "minimal": [], "plain": ["food"]}
    calls = [("weather", {"city": city}) for city in _CITIES]
    calls += [("search", {"query": topic}) for topic in ("sights", *topics[style])]
    results = [json.loads(message.text) for message in messages if isinstance(message, ToolMessage)]
    if len(results) < len(calls):
        name, args = calls[len(results)]
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{len(results) + 1}"}])
    return AIMessage(_plan(style, results[:2], [place for found in results[2:] for place in found]))


def _plan(style: str, forecasts: list[dict[str, Any]], places: list[dict[str, Any]]) -> str:
    if style == "cost":
        places = sorted(places, key=lambda place: place["yen"])
    lines, chosen = [], []
    for day, forecast in enumerate(forecasts, 1):
        dry = forecast["sky"] != "rain"
        here = [place for place in places if place["city"] == forecast["city"] and (dry or place["indoors"])]
        stops = [place for place in here if place["kind"] == "sights"][
            : {"thorough": 3, "plain": 2}.get(style, 1)
        ]
        stops += [place for place in here if place["kind"] == "food"][: 2 if style == "thorough" else 1]
        names = ", ".join(place["name"] for place in stops)
        lines.append(f"Day {day}, {forecast['city']} ({forecast['sky']}): {names}.")
        chosen += stops
    if train := next((place for place in places if place["kind"] == "transport"), None):
        lines.append(f"Take the {train['name']}.")
        chosen.append(train)
    return "\n".join([*lines, f"Total: {sum(place['yen'] for place in chosen):,} yen."])
