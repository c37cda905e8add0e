"""Counting what became of a script's calls, to tell its author in a few lines however many there were.

A model that is not told that 40 of its 50 mails went out will send them again. One that is not told of an
edit will report the amount that it asked for.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from forkpoint import values
from forkpoint.journal import Outcome

SOMEBODY = "A reviewer"

_EDITS_SHOWN = 5
_TOOLS_SHOWN = 12
_VALUE_CHARS = 60
_FIELDS_SHOWN = 4


@dataclass
class Tally:
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """By what happened, then by tool."""
    edits: list[str] = field(default_factory=list)
    """The first few, in words."""

    @property
    def any(self) -> bool:
        return bool(self.counts)

    def add(self, what: str, tool: str) -> None:
        by_tool = self.counts.setdefault(what, {})
        by_tool[tool] = by_tool.get(tool, 0) + 1

    def add_outcome(self, tool: str, how: str | None, outcome: Outcome, *, started: bool) -> None:
        """`how` is as in `journal.Divert`."""
        ok = outcome.ok
        if started and not ok:
            self.add("unsure" if is_unsure(outcome) else "failed", tool)
        elif how == "record":
            self.add("recorded" if ok else "recorded failure", tool)
        elif how in ("staged", "gated"):
            self.add("staged", tool)

    def add_verdict(self, tool: str, *, started: bool, ok: bool) -> None:
        """A person has settled an uncertain call. Unless `started` here, an earlier script started it."""
        self.add("confirmed" if ok else "given up", tool)
        if started and not ok:
            self.add("cut off", tool)

    def add_edit(self, tool: str, before: str, after: str, by: str | None) -> None:
        self.add("edited", tool)
        if len(self.edits) < _EDITS_SHOWN:
            self.edits.append(f"{by or SOMEBODY} edited a call to {tool}: {difference(before, after)}.")

    def notes(
        self,
        ran: Mapping[str, int],
        unfinished: Iterable[str],
        reads: Container[str],
        *,
        always: bool,
        count_ran: bool,
    ) -> list[str]:
        """`ran` counts the calls that started, and `unfinished` has the tool of each that has no outcome.

        Unless `always`, calls that went as written get no note.
        """

        def only_effects(by_tool: Mapping[str, int]) -> Counter[str]:
            return Counter({tool: count for tool, count in by_tool.items() if tool not in reads})

        def effects(what: str) -> Counter[str]:
            return only_effects(self.counts.get(what, {}))

        failed, unsure = effects("failed"), effects("unsure") + only_effects(Counter(unfinished))
        done = only_effects(ran) - failed - unsure - effects("cut off")
        if not count_ran:
            done = failed = unsure = Counter()
        unshown = sum(self.counts.get("edited", {}).values()) - len(self.edits)
        unusual = [
            *self.edits,
            f"{unshown:,} more calls were edited." if unshown else "",
            sentence("Rejected, and not run", self.counts.get("rejected")),
            sentence("Answered by a reviewer, and not run", self.counts.get("answered")),
            sentence("Cut off, and then answered by a reviewer", self.counts.get("confirmed")),
            sentence("Cut off and then rejected, but may have happened", effects("given up")),
            sentence("Done already by the earlier script, and not run again", effects("recorded")),
            sentence("Rejected or failed in the earlier script, and not run", effects("recorded failure")),
            sentence(
                "Only planned, and NOT run (their results were made-up stand-ins)", self.counts.get("staged")
            ),
        ]
        if not (any(unusual) or (always and (done or failed or unsure))):
            return []
        happened = [
            sentence("These effects happened", done),
            sentence("These ran and failed", failed),
            sentence("These started, and may or may not have happened", unsure),
        ]
        return [" ".join(filter(None, [*happened, *unusual]))]


def is_unsure(outcome: Outcome) -> bool:
    """Whether a call that failed may have taken effect all the same, as after a timeout."""
    error = None if outcome.ok else values.decode(outcome.value)
    return isinstance(error, dict) and bool(error.get("name") == "TimeoutError" or error.get("unsure"))


def difference(before: str, after: str) -> str:
    """How two sets of arguments differ, as in `amount was 50, and is now 5`."""
    old, new = values.decode(before), values.decode(after)
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return f"its arguments are now {_brief(new)}"
    changed = [name for name in old | new if name not in old or name not in new or old[name] != new[name]]
    parts = [
        f"{name:.{_VALUE_CHARS}} was {_brief(old[name]) if name in old else 'left out'}, "
        f"and is now {_brief(new[name]) if name in new else 'left out'}"
        for name in changed[:_FIELDS_SHOWN]
    ]
    more = [f"{len(changed) - len(parts)} more fields changed"] * (len(changed) > len(parts))
    return "; ".join(parts + more) or "nothing changed"


def _brief(value: object) -> str:
    text = values.dump_json(values.to_json(value))
    return text if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}…"


def sentence(opening: str, by_tool: Mapping[str, int] | None) -> str:
    if not by_tool:
        return ""
    listed = [f"{tool} ({count:,})" for tool, count in list(by_tool.items())[:_TOOLS_SHOWN]]
    more = [f"and {len(by_tool) - len(listed)} more tools"] * (len(by_tool) > len(listed))
    return f"{opening}: {', '.join(listed + more)}."
