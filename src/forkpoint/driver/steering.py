"""Running a script while some of its calls are answered from a record instead of by their tools.

This one mechanism serves repairs, previews, approved plans, staged branches, commits and replays. Each call
goes through these steps, and stops at the first that takes it:

1. It matches a recorded call, and gets that outcome, or is another attempt at it.
2. It may be a changed form of an effect that has happened, and is put off.
3. It matches a line of an approved plan, and is decided as that line says.
4. It is an effect in a preview or a staged branch, and gets a stand-in.
5. It runs, with its usual approval.

Recorded outcomes come in their first order and with their first times, so that a race has the same winner and
generated ids and dates are the same. While recorded calls or approved lines are still to come, other results
do not move the script's clock.
"""

import dataclasses
import heapq
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, Literal

from forkpoint import values
from forkpoint.driver.admission import shown_args
from forkpoint.driver.decisions import rejection
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.ledger import OpenCall
from forkpoint.driver.matching import Earlier, Key, Records, key_of
from forkpoint.driver.tally import difference
from forkpoint.journal import (
    STAND_IN,
    Ask,
    Decided,
    Divert,
    Failure,
    Hold,
    Outcome,
    Release,
    Results,
)
from forkpoint.tools.questions import Dialogue
from forkpoint.tools.stand_ins import has_marker, shaped
from forkpoint.tools.tool import Attempt, Tool

NEAR_MISS = "ChangedCallError"
DIFFERENCE = "Difference"
UNANSWERED = "Unanswered"

_SHOWN_CHARS = 300
_UNNUMBERED = f"{STAND_IN}0"


class Steering(Dispatcher):
    def __init__(
        self,
        *,
        records: Records | None,
        past: Records | None,
        previewing: bool,
        allow_changed: str,
        **dispatcher: Any,
    ) -> None:
        """`past` has the calls of failed scripts that this one does not repair, to point out repeats.

        `allow_changed` says how this host's user lets changed calls run.
        """
        super().__init__(**dispatcher)
        self._records, self._past, self._allow_changed = records, past, allow_changed
        self._previewing = previewing
        self._staging = previewing or self._ledger.stage is not None
        self._recalled: list[tuple[int, int, int, Outcome]] = []
        """A heap of recorded outcomes that are due: the rank, position and time of each."""
        self._put_off: dict[str, list[Ask]] = {}
        self._difference: Failure | None = None
        self._repeats: dict[int, int] = {}
        self._lines: dict[Key, deque[int]] = {}
        self._stops: Counter[str] = Counter()
        """By tool: unused lines that would keep a call from running as it was asked for."""
        self._planned: list[tuple[Ask, int]] = []
        self._stand_ins: dict[str, str] = {}
        for index, line in self._ledger.plan.items():
            self._lines.setdefault(key_of(line.tool, line.args), deque()).append(index)
            self._stops[line.tool] += line.verb != "approve"

    @property
    def idle(self) -> bool:
        return super().idle and not self._recalled

    @property
    def has_news(self) -> bool:
        return bool(self._recalled) or super().has_news

    def adopt(self, calls: Sequence[OpenCall]) -> None:
        for call in calls:
            ask, tool = Ask(call.id, call.tool, call.args), self._toolbox.get(call.tool)
            if call.repeats:
                self._repeats[call.id] = call.repeats
            # A read that paused itself, such as a sub-agent, has a question of its own.
            asks_itself = call.detail is not None and tool is not None and tool.read_only
            if call.state != "held" or call.reason != "approval" or asks_itself:
                super().adopt([call])
            elif self._take_line(ask, call.asked_args or call.args) != "decided" and self._staging:
                super()._admit(ask, gated=True, held=True)

    async def start(self, asked: Sequence[Ask] = (), *, launch: bool = True) -> None:
        await super().start(asked, launch=launch)
        # A rejection is an event. The script must be given it before any more calls are recorded.
        if self._planned and not (await self._decide_as_planned()).outcomes:
            await super().start(launch=launch)

    async def collect(self) -> list[Outcome]:
        if not self._recalled or self._fatal:
            return await super().collect()
        assert self._records is not None
        _, position, clock, _ = self._recalled[0]
        outcomes = []
        while self._recalled and self._recalled[0][1] == position:
            outcomes.append(heapq.heappop(self._recalled)[3])
        await self._commit(Results(self._world.now(), outcomes, clock, self._records.seed_by(position)))
        return outcomes

    def withdraw(self) -> None:
        super().withdraw()
        self._recalled.clear()
        self._planned.clear()

    def dead_end(self) -> Failure | None:
        if self._difference:
            return self._difference
        if self._records is None or not self.idle:
            return None
        if self._records.kind == "test" and self._ledger.calls:
            return Failure(UNANSWERED, "The script waits for a call that never ended in the record.")
        if not self._put_off or self._ledger.held():
            return None
        ask = min(ask for asks in self._put_off.values() for ask in asks)
        done = next(
            each.call for each in self._records.unclaimed() if each.happened and each.call.tool == ask.tool
        )
        message = (
            f"The repair stopped, because a call to {ask.tool} matches none that the failed script made, "
            f"and may be a changed form of one that has happened.\n"
            f"Asked for now: {_shown(ask.args)}\nHappened before: {_shown(done.asked_args)}\n"
            f"({difference(done.asked_args, ask.args)})\n"
            "Either repair again and keep the finished calls exactly as they were, or send an ordinary "
            "script for only what is missing. To run the changed calls as well, repair with "
            f"{self._allow_changed}."
        )
        return Failure(NEAR_MISS, message, f"    at script:{ask.line}" if ask.line else "")

    def is_early(self, timer: int) -> bool:
        if self._previewing and not self._ledger.calls:
            return True
        tick = self._records.tick_for(timer) if self._records else None
        if tick is None or self._records is None:
            return False
        return tick[1] < self._recalled[0][1] if self._recalled else self.idle and self._records.behind

    def tick(self, timer: int) -> Results:
        if (
            self._records
            and (self._recalled or self._records.awaited)
            and (tick := self._records.tick_for(timer))
        ):
            return Results(self._world.now(), [], tick[0], self._records.seed_by(tick[1]))
        if self._clock() is None:
            return super().tick(timer)
        return Results(self._world.now(), [], timer, self._seed())

    def _results(self, outcomes: list[Outcome]) -> Results:
        clock, seed = self._clock(), self._seed()
        for outcome in outcomes if self._records and self._records.expected else ():
            assert self._records is not None
            if (before := self._records.expected.pop(outcome.id, None)) and before.end_position:
                clock = clock and max(clock, before.clock)
                seed = self._records.seed_by(before.end_position) or seed
        return Results(self._world.now(), outcomes, clock, seed)

    def _clock(self) -> int | None:
        """The time at which the script's clock stands still, if it does."""
        ledger, records = self._ledger, self._records
        if ledger.plan_clock is not None and (ledger.plan or self._previewing):
            # A repair gets through its record first, as it did in the preview.
            return ledger.clock if records and records.awaited else max(ledger.clock, ledger.plan_clock)
        return (
            ledger.clock
            if records and records.awaited and (records.strict or records.kind != "repair")
            else None
        )

    def _seed(self) -> str | None:
        """A fork's seed depends on where its first result falls, which a preview cannot know."""
        ledger = self._ledger
        return f"{ledger.uid}:{ledger.forked_at}" if ledger.reseed and ledger.plan_clock is not None else None

    def _admit(self, ask: Ask, *, gated: bool, held: bool = False) -> None:
        if not gated:
            return super()._admit(ask, gated=False)
        known, records = self._ledger.calls.get(ask.id), self._records
        as_asked = (known and known.asked_args) or ask.args
        overruled = False
        if records and (earlier := records.claim(ask.tool, as_asked)):
            if self._follow(ask, earlier):
                return None
            ask = ask._replace(args=earlier.call.args)
        elif records and records.kind == "test":
            self._difference = self._difference or _unexpected(ask, records)
            return None
        elif records and records.blocks(ask.tool):
            return self._put_off.setdefault(ask.tool, []).append(ask)
        elif records:
            overruled = records.overruled(ask.tool)
        elif self._past and (earlier := self._past.claim(ask.tool, as_asked)) and earlier.happened:
            self._repeats[ask.id] = earlier.call.id
        taken = self._take_line(ask, as_asked) if self._lines else None
        # With real results, a call that was left out of the plan may come with other arguments.
        doubtful = overruled or (taken is None and self._stops[ask.tool] > 0 and not self._previewing)
        return (
            None if taken == "decided" else super()._admit(ask, gated=True, held=doubtful or taken == "ask")
        )

    def _follow(self, ask: Ask, earlier: Earlier) -> bool:
        """Does what a record says. False if the call is to go on its way."""
        records, call = self._records, earlier.call
        assert records is not None
        edited = call.args if call.args != call.asked_args else None
        if earlier.action == "replay" and call.outcome and call.end_position:
            self.divert(Divert(ask.id, "record", call.id, None, edited, earlier.editor))
            outcome = Outcome(ask.id, call.outcome.ok, call.outcome.value)
            heapq.heappush(self._recalled, (call.rank, call.end_position, call.clock, outcome))
        else:
            self.divert(Divert(ask.id, "again", call.id, call.key, edited, earlier.editor))
            records.expected[ask.id] = call
        if earlier.action == "ask":
            self._hold(Hold(ask.id, "uncertain"))
        if ask.tool in self._put_off and not records.blocks(ask.tool):
            for each in self._put_off.pop(ask.tool):
                self._admit(each, gated=True)
        return earlier.action != "run"

    def _take_line(self, ask: Ask, as_asked: str) -> Literal["decided", "ask"] | None:
        if not (equal := self._lines.get(key_of(ask.tool, as_asked))):
            return None
        line = self._ledger.plan[index := equal.popleft()]
        self._stops[line.tool] -= line.verb != "approve"
        if line.verb == "ask":
            return "ask"
        if line.verb == "approve" and self._previewing:
            return None  # the line only keeps its place among equal calls
        self._planned.append((ask, index))
        return "decided"

    async def _decide_as_planned(self) -> Decided:
        planned, self._planned = self._planned, []
        ledger = self._ledger
        lines = [(ask, ledger.plan[index]) for ask, index in planned]
        released = [Release(ask.id, line.value) for ask, line in lines if line.verb != "reject"]
        refused = [rejection(ask.id, ask.tool, line.value) for ask, line in lines if line.verb == "reject"]
        entry = Decided(
            self._world.now(),
            released,
            refused,
            ledger.plan_by,
            clock=self._clock(),
            seed=self._seed() if refused else None,
            used=tuple(index for _, index in planned),
        )
        await self._commit(entry)
        super().adopt([ledger.calls[release.id] for release in released])
        return entry

    def _hold(self, hold: Hold) -> None:
        super()._hold(hold._replace(repeats=self._repeats.get(hold.id)))

    def _enqueue(self, ask: Ask, tool: Tool, arguments: Any) -> None:
        call = self._ledger.calls.get(ask.id) if self._staging else None
        decided = call is not None and call.state == "released"
        # A read cannot be asked about what does not exist, and an edit in a preview approves nothing.
        if self._staging and (not tool.read_only or has_marker(ask.args) or (decided and self._previewing)):
            asks = call is not None and decided and bool(call.reason or tool.approval or tool.screen)
            self._stand_in(ask, tool, arguments, gated=asks)
        else:
            super()._enqueue(ask, tool, arguments)

    def _ask_approval(self, ask: Ask, tool: Tool, arguments: Any) -> None:
        if self._staging:
            self._stand_in(ask, tool, arguments, gated=True)
        else:
            super()._ask_approval(ask, tool, arguments)

    def _attempt(self, call: OpenCall, tool: Tool, *, is_first: bool, is_approved: bool) -> Attempt:
        attempt = super()._attempt(call, tool, is_first=is_first, is_approved=is_approved)
        earlier = self._records.expected.get(call.id) if self._records else None
        if earlier and earlier.question and call.question is None:
            attempt.dialogue = Dialogue.after(earlier.question)
        if self._previewing:  # the real run will use the same ids
            attempt.given_key = f"{self._world.token()}-{call.id}"
        return attempt

    def _stand_in(self, ask: Ask, tool: Tool, arguments: Any, *, gated: bool) -> None:
        id, shown = ask.id, shown_args(tool, ask.args) if gated else None
        self.divert(Divert(id, "gated" if gated else "staged", self._repeats.get(id), None, shown))
        if tool.stand_in:
            owner = f"{STAND_IN}{self._ledger.uid}"
            attempt = Attempt(id, tool.name, ask.args, owner, self._world, caller=self._caller)
            harmless = dataclasses.replace(tool, invoke=tool.stand_in, external=False)
            self._tasks[id] = self._loop.create_task(self._serve(harmless, arguments, attempt))
            return
        if tool.name not in self._stand_ins:
            self._stand_ins[tool.name] = values.encode(shaped(tool.schemas()[1], _UNNUMBERED))
        self._outcomes.append(
            Outcome(id, True, self._stand_ins[tool.name].replace(_UNNUMBERED, f"{STAND_IN}{id}"))
        )


def _unexpected(ask: Ask, records: Records) -> Failure:
    left = [each.call for each in records.unclaimed()]
    expected = next((call for call in left if call.tool == ask.tool), left[0] if left else None)
    recorded = (
        f"a call to {expected.tool} with {_shown(expected.asked_args)}" if expected else "no further call"
    )
    message = f"The script calls {ask.tool} with {_shown(ask.args)}. The record has {recorded}."
    return Failure(DIFFERENCE, message, f"    at script:{ask.line}" if ask.line else "")


def _shown(args: str) -> str:
    return args if len(args) <= _SHOWN_CHARS else f"{args[:_SHOWN_CHARS]}…"
