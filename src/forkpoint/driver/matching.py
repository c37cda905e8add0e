"""Matching the calls of a script that runs again against what earlier scripts recorded.

A call matches by its tool and its arguments as they were asked for. Matching is counted: two equal calls need
two records. A record that no call has matched yet is *unclaimed*.
"""

import bisect
import json
from collections import Counter, deque
from collections.abc import Container
from typing import NamedTuple

from forkpoint import values
from forkpoint.driver.tally import SOMEBODY, is_unsure
from forkpoint.driver.timeline import CallRecord, Timeline
from forkpoint.journal import Redo
from forkpoint.tools.toolbox import Toolbox

Key = tuple[str, str]

_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode
_parse = json.JSONDecoder().raw_decode


def key_of(tool: str, args: str) -> Key:
    """Equal for equal arguments, in whatever order their fields were written."""
    if "," not in args:
        return tool, "{}" if args == "null" else args
    try:
        return tool, _canonical(_parse(args)[0])
    except values.UNREADABLE:
        return tool, args


class Earlier(NamedTuple):
    """What a recorded call means for the call that matches it."""

    call: CallRecord
    action: str
    """`replay` its outcome; `run` the tool; `ask` a person first, since it may have taken effect; or, in a
    test, `wait`, since it never ended."""
    happened: bool
    """It has, or may have, taken effect. So a changed form of it must not run."""
    editor: str | None = None
    """Who edited its arguments, if a person did."""
    rejected: bool = False


class Records:
    def __init__(
        self, timeline: Timeline, redo: Redo, toolbox: Toolbox, since: int, unsettled: Container[int]
    ) -> None:
        """The timeline has the scripts in `redo.record`, then the script at the position `since` so far.

        That script's calls have claimed their records, except the `unsettled` ones, which will ask again.
        """
        self.kind, self.strict = redo.kind, redo.strict
        self._toolbox = toolbox
        # A commit or a test runs one script again as it was, so there even a failure is a result.
        self._own_after = redo.record[-1].after if redo.kind in ("commit", "test") else since
        self._unclaimed: dict[Key, deque[Earlier]] = {}
        self._happened: Counter[str] = Counter()
        self._overruled: Counter[str] = Counter()
        self._awaited = 0
        self.expected: dict[int, CallRecord] = {}
        """By id: calls that run in place of a recorded one, and get the time that it got."""

        found: dict[int, Earlier] = {}
        for call in timeline.calls.values():
            current = call.position > since
            settled = call.id not in unsettled if current else _took_its_record(call)
            before = (
                found.pop(call.earlier or 0, None) if settled and call.how in ("record", "again") else None
            )
            if current and before and call.outcome is None:
                self.expected[call.id] = before.call
            elif not current and (earlier := self._meaning(call, before, timeline)):
                found[call.id] = _with_decision(earlier, before)
        # Of equal calls, those that really happened are claimed first.
        for earlier in sorted(found.values(), key=lambda each: not each.happened):
            call = earlier.call
            self._unclaimed.setdefault(key_of(call.tool, call.asked_args), deque()).append(earlier)
            self._count(earlier, 1)

        reached = max((found_at for found_at in self._reached(timeline, since)), default=0)
        last = redo.record[-1].after if redo.record else since
        self._ticks = sorted((clock, at) for at, clock in timeline.ticks if at < since)
        self._seeds = deque(each for each in timeline.seeds if max(reached, last) < each[0] < since)

    @property
    def awaited(self) -> bool:
        """Whether calls are still to come whose arguments may depend on the clock being as it was."""
        return self._awaited > 0

    @property
    def behind(self) -> bool:
        """Whether the script has yet to get as far as the earlier one really got."""
        return self.kind == "test" or self._happened.total() > 0

    def claim(self, tool: str, args: str) -> Earlier | None:
        if not (equal := self._unclaimed.get(key_of(tool, args))):
            return None
        self._count(earlier := equal.popleft(), -1)
        return earlier

    def blocks(self, tool: str) -> bool:
        """Whether a call to this tool that matched nothing may be a changed form of one that happened."""
        return self.strict and self._happened[tool] > 0

    def overruled(self, tool: str) -> bool:
        """Whether such a call may be a changed form of one that a person rejected or edited."""
        return self.strict and self._overruled[tool] > 0

    def unclaimed(self) -> list[Earlier]:
        every = (earlier for equal in self._unclaimed.values() for earlier in equal)
        return sorted(every, key=lambda earlier: earlier.call.id)

    def tick_for(self, timer: int) -> tuple[int, int] | None:
        """The time and the position at which the earlier script was woken for a timer that is due then."""
        index = bisect.bisect_left(self._ticks, (timer, 0))
        return self._ticks[index] if index < len(self._ticks) else None

    def seed_by(self, position: int) -> str | None:
        """Once: the seed that a fork had given the earlier script by that position."""
        seed = None
        while self._seeds and self._seeds[0][0] <= position:
            seed = self._seeds.popleft()[1]
        return seed

    def _count(self, earlier: Earlier, step: int) -> None:
        if earlier.happened:
            self._happened[earlier.call.tool] += step
        if earlier.rejected or earlier.editor:
            self._overruled[earlier.call.tool] += step
        if earlier.happened or earlier.call.is_staged or self.kind == "test":
            self._awaited += step

    def _meaning(self, call: CallRecord, before: Earlier | None, timeline: Timeline) -> Earlier | None:
        """`before` is the record that this call had claimed in its turn."""
        tool, own = self._toolbox.get(call.tool), call.position > self._own_after
        effect = not (tool.read_only if tool else call.read_only)
        if self.kind == "test":
            return Earlier(call, "replay" if call.outcome else "wait", False)
        origin = origin_of(call, timeline)
        if call.how == "revert" or origin.reverted or (tool and origin.key in tool.reverted):
            return None
        if tool and origin.key in tool.staged_under:
            return Earlier(origin, "run", False)
        if call.how == "record":
            return before and before._replace(call=call) if call.outcome else None
        if call.is_staged:  # a call that was uncertain when it was staged still is
            doubt = bool(call.attempts or call.key)
            return Earlier(call, "ask" if doubt and tool and tool.once else "run", False) if own else None
        if call.outcome and (call.outcome.ok or own or call.decision == "reject"):
            return Earlier(call, "replay", effect and (call.outcome.ok or call.key is not None))
        if not call.attempts:
            return None
        if effect and ((call.outcome and is_unsure(call.outcome)) or (tool and tool.once)):
            return Earlier(call, "ask", True)
        return Earlier(call, "run", effect and call.outcome is None)

    @staticmethod
    def _reached(timeline: Timeline, since: int) -> list[int]:
        """The positions of the recorded outcomes that the current script has got past."""
        done = (call for call in timeline.calls.values() if call.position > since and call.outcome)
        return [
            earlier.end_position or 0 for call in done if (earlier := timeline.calls.get(call.earlier or 0))
        ]


def _took_its_record(call: CallRecord) -> bool:
    """False if it got nowhere, as when it was withdrawn or its tool refused its arguments."""
    if call.outcome is None or call.attempts:
        return bool(call.attempts)
    return call.how == "record" or call.decision in ("reject", "results")


def _with_decision(earlier: Earlier, before: Earlier | None) -> Earlier:
    """What a person decided about a call also holds for those that took its place."""
    call = earlier.call
    if call.decision is None and (before is None or call.how == "record"):
        return earlier
    editor = (call.decided_by or SOMEBODY) if call.decision == "edit" else before and before.editor
    return earlier._replace(editor=editor, rejected=call.decision == "reject")


def origin_of(call: CallRecord, timeline: Timeline) -> CallRecord:
    """The call that really ran, however many repairs have been answered from it since."""
    while call.how == "record" and call.earlier in timeline.calls:
        call = timeline.calls[call.earlier]
    return call
