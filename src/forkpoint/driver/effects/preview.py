"""Finding out what a script would do, on a copy of its run that is thrown away.

Reads run. Effects get stand-ins and are listed in a plan. Nothing is written to the run's journal.
"""

import contextlib
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from forkpoint import values
from forkpoint.driver import contexts, expiry, scripts
from forkpoint.driver.advance import fire_overdue_timers
from forkpoint.driver.checkpoints import ENTRY_COST, pace
from forkpoint.driver.decisions import Decision, Decisions, edited
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.matching import key_of
from forkpoint.driver.plans import (
    Plan,
    Step,
    Terms,
    doubts_about,
    lines_of,
    standing_lines,
    steps_of,
    terms_of,
    with_unmet,
)
from forkpoint.driver.replica import Replica, Trace
from forkpoint.driver.run import Run
from forkpoint.driver.timeline import Timeline
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.journal import STAND_IN, Decided, End, Entry, Grant, Line, Outcome, Redo, Script
from forkpoint.languages.protocol import LimitHit, Settle
from forkpoint.store.base import Journal, Snapshot, first_position

_COMPARED = re.compile(r"""[=!]==?\s*(["'])(.{0,80}?)\1""")
_LARGE = 10**9
_LOOP = 4


async def preview(
    run: Run,
    code: str | None = None,
    *,
    repair: bool = False,
    allow_changed: bool = False,
    reject: Iterable[str] | Mapping[str, str] = (),
    edit: Mapping[str, Mapping[str, Any]] | None = None,
    earlier: Plan | None = None,
) -> Plan:
    """Of a new script, or of the rest of the paused one.

    `reject` and `edit` name lines of the `earlier` plan. Without one they name those of a preview made first.
    """
    if not isinstance(code, str | None):
        raise UsageError("A script is a string.")
    if (repair and code is None) or (allow_changed and not repair):
        raise UsageError(
            "To preview a repair, give the corrected script. Only a repair can allow changed calls."
        )
    amendments = Decisions.of(Decisions(reject=reject, edit=edit).each())
    async with run.quiet() as replica:
        _require_previewable(replica.ledger, code, repairing=repair)
        origin = await replica.clone()
    ledger = origin.ledger
    terms = Terms(
        ledger.uid, ledger.position, [], [], run.world.now(), code, has_context=contexts.given() is not None
    )
    expiry.require_in_time(ledger.held(), run.world.now())
    if repair:
        terms = terms._replace(redo=scripts.repair_of(ledger, run.journal, allow_changed=allow_changed))
    elif code is not None:
        terms = terms._replace(redo=Redo("plan", None, run.world.token(), run.world.now()))

    wanted = dict(amendments.each())
    if not wanted:
        return await _rehearse(run, origin, terms, [])
    known = terms_of(earlier) if earlier else None
    if known and (known.uid, known.position, known.code) == (terms.uid, terms.position, code):
        if known.redo is None or (known.redo.kind == "repair") == repair:
            # The same clock and random stream, so that lines with dates and generated ids are the same.
            terms = terms._replace(clock=known.clock, redo=terms.redo if repair else known.redo)
    else:
        known = None
    if known is None or not wanted.keys() <= {step.id for step in known.steps}:
        known = terms_of(await _rehearse(run, origin, terms, []))
    amended = _amended(known.steps, wanted, standing_lines(ledger, terms), run)
    return with_unmet(await _rehearse(run, origin, terms, amended), amended, wanted)


def _require_previewable(ledger: Ledger, code: str | None, *, repairing: bool) -> None:
    if code is not None:
        scripts.require_free(ledger, repairing=repairing)
    elif not ledger.paused or ledger.is_reverting:
        raise ConflictError(
            "There is nothing to preview: no script is paused. Resume the run, or give a script."
        )
    ledger.require_not_taken()


def _amended(
    steps: Sequence[Step], wanted: Mapping[str, Decision], standing: Iterable[Line], run: Run
) -> list[Step]:
    if unknown := wanted.keys() - {step.id for step in steps}:
        raise NotFoundError(
            f"The plan has no line {min(map(str, unknown))!r:.80}. What the script reads may have "
            "changed. Preview it again, and use the ids in that plan."
        )
    amended = []
    settled = Counter(key_of(line.tool, line.args) for line in standing if line.verb != "approve")
    for step in steps:
        if (
            step.verb != "approve"
            and step.id not in wanted
            and settled[key := key_of(step.tool, step.asked_args)]
        ):
            settled[key] -= 1
            amended.append(step)
            continue
        verb, value = wanted.get(step.id, Decision("approve"))
        args = (
            edited(OpenCall(0, step.tool, step.args), value, run.setup.toolbox, step.id)
            if verb == "edit"
            else step.args
        )
        amended.append(
            step._replace(verb=verb, args=args, why=str(value) if verb == "reject" and value else None)
        )
    return amended


async def _rehearse(run: Run, origin: Replica, terms: Terms, amended: Sequence[Step]) -> Plan:
    world, before = run.world, origin.ledger
    scratch = _Scratch(run.journal, before.position)
    copy = await origin.clone()
    copy.journal = scratch
    caller = run.caller(before)
    setup = dataclasses.replace(
        run.setup, listener=None, on_call=None, labels=caller.labels, in_branch=caller.in_branch
    )
    standing = standing_lines(before, terms)
    grant = Grant(lines_of(amended, standing) if amended else standing, None, terms.clock)
    if terms.code is None:
        await fire_overdue_timers(copy, world, terms.clock)
        await copy.commit(Decided(world.now(), [], [], clock=terms.clock, grant=grant))
    else:
        await scripts.begin(copy, world, setup, terms.code, "preview", terms.redo, grant)
    start = await copy.clone()
    trace: Trace = []
    copy.trace = trace
    with contextlib.closing(Run(scratch, world, setup, copy, previewing=True)) as rehearsal:
        result = await rehearsal.resume()

    timeline = Timeline(after=before.position, uid=before.uid, surface=before.surface)
    timeline.take_up(before.calls.values())
    for entry in scratch.entries:
        timeline.add(entry)
    reasons = {step.id: step.why for step in amended if step.why}
    steps = steps_of(timeline.calls.values(), before.calls)
    steps = [step._replace(why=reasons.get(step.id)) for step in steps] if reasons else steps
    doubts = doubts_about(steps, result)
    if not doubts and await _depends_on_stand_ins(start, trace, timeline, world):
        doubts.append("what the script does next depends on the results of calls that have not been made.")
    return Plan(terms._replace(steps=steps, doubts=doubts), result)


async def _depends_on_stand_ins(start: Replica, steps: Trace, timeline: Timeline, world: World) -> bool:
    """Plays the preview again with very different stand-ins. If the script then makes other calls, it does.

    Each call site gets both a low and a high stand-in. A loop can have them in turn, in one play.
    """
    script = start.ledger.script
    compared = next((text for _, text in reversed(_COMPARED.findall(script.source if script else ""))), None)
    sites: dict[tuple[str, int | None], list[Outcome]] = {}
    for call in timeline.calls.values():
        if call.is_staged and call.outcome and call.outcome.ok and call.outcome.value != "null":
            sites.setdefault((call.tool, call.line), []).append(call.outcome)
    other = functools.cache(functools.partial(_other, compared=compared))
    plays = 0 if not sites else 1 if min(map(len, sites.values())) >= _LOOP else 2
    for play in range(plays):
        others = {
            outcome.id: Outcome(outcome.id, True, other(outcome.value, (index + play) % 2 == 1))
            for outcomes in sites.values()
            for index, outcome in enumerate(outcomes)
        }
        machine = await pace(world, (await start.ready()).fork())
        try:
            for event, asked in steps:
                if isinstance(event, Settle):
                    event = Settle(
                        event.time, event.seed, [others.get(each.id, each) for each in event.outcomes]
                    )
                machine.asked = []
                await pace(world, machine.feed(event))
                await world.breathe(ENTRY_COST)
                if machine.asked != asked:
                    return True
        except LimitHit:
            return True
        if machine.reply is None or machine.reply.failure:
            return True
    return False


def _other(stand_in: str, high: bool, compared: str | None) -> str:
    """Low is empty, zero and false. High is large and true, and the text that the script compares with."""

    def change(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: change(item) for key, item in value.items()}
        if isinstance(value, list):
            return [change(item) for item in value] if high else []
        if isinstance(value, bool):
            return high
        if isinstance(value, int | float):
            return type(value)(_LARGE if high else 0)
        if isinstance(value, str) and high:
            return value if compared is None else compared
        return "" if isinstance(value, str) and STAND_IN in value else value

    value = values.decode(stand_in)
    # Of a bare marker nothing is known, so any use of its parts counts.
    unknown = not high and isinstance(value, str) and value.startswith(STAND_IN)
    return values.encode(None if unknown else change(value))


class _Scratch:
    """A journal that reads its beginning from another, and keeps its own entries in memory."""

    def __init__(self, base: Journal, position: int) -> None:
        self._base, self._position = base, position
        self.start = first_position(base)
        self.entries: list[Entry] = []

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        last = self._position + len(self.entries) if upto is None else upto
        inherited = await self._base.read(after, min(last, self._position)) if after < self._position else []
        return inherited + self.entries[max(after - self._position, 0) : max(last - self._position, 0)]

    async def append(self, position: int, entry: Entry) -> None:
        self.entries.append(entry)

    async def find(self, script_id: str) -> tuple[Script, End] | None:
        return None

    def own(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    async def snapshots(self, upto: int | None) -> list[Snapshot]:
        return await self._base.snapshots(self._position if upto is None else min(upto, self._position))

    async def save_snapshot(self, snapshot: Snapshot) -> bool:
        return False

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> Journal:
        raise UsageError("A preview cannot be forked.")
