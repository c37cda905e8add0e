"""A plan: the effects that a preview or a staged branch would have had, for a person to approve at once."""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from forkpoint import journal, values
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.matching import key_of
from forkpoint.driver.results import Result
from forkpoint.driver.timeline import CallRecord
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.journal import Grant, Line, Redo
from forkpoint.tools.stand_ins import has_marker

_VERSION = 1
_ID_CHARS = 10
_CALLS_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class PlannedCall:
    """One line of a plan."""

    id: str
    """For `reject=` and `edit=` in the next preview. A call that is pending already has the same id there."""
    tool: str
    args: dict[str, Any]
    """As it will run: after any edit."""
    original_args: dict[str, Any]
    """As the script asks for it."""
    edited: bool
    needs_approval: bool
    line: int | None
    repeats: str | None
    """The id of a call with the same tool and arguments that a failed script has made already."""
    uses_stand_in: bool
    """Its arguments hold a made-up result. The real ones will differ, so the plan does not cover it."""


class Step(NamedTuple):
    id: str
    tool: str
    asked_args: str
    args: str
    verb: str
    """approve, edit or reject."""
    why: str | None
    gated: bool
    line: int | None
    repeats: int | None


class Terms(NamedTuple):
    """All that a plan is, as data."""

    uid: str
    position: int
    """With `uid`, the state of the run that it was made for."""
    steps: list[Step]
    doubts: list[str]
    """Why it may be incomplete."""
    clock: int | None = None
    code: str | None = None
    """The script that it previews, unless that has started already."""
    redo: Redo | None = None
    unmet: tuple[Line, ...] = ()
    """For calls that were left out or edited, and that the preview did not get to. The real run may."""
    has_context: bool = False
    """Its script was previewed with a context, and starts only with one."""


class Plan:
    """What a script would do. Pass it as `approve=` to let it do that."""

    def __init__(self, terms: Terms, result: Result | None = None) -> None:
        self._terms, self._result = terms, result

    @functools.cached_property
    def id(self) -> str:
        """Differs if anything about the plan does."""
        return hashlib.sha256(values.dump_json(self._terms).encode()).hexdigest()[:16]

    @functools.cached_property
    def calls(self) -> list[PlannedCall]:
        """The effects that approving it allows, in order."""
        return [_planned(step) for step in self._terms.steps if step.verb != "reject"]

    @functools.cached_property
    def left_out(self) -> list[PlannedCall]:
        """The calls that will be rejected."""
        return [_planned(step) for step in self._terms.steps if step.verb == "reject"]

    @property
    def incomplete(self) -> bool:
        """Whether the real run may well make other calls. `notes` says why."""
        return bool(self._terms.doubts)

    @property
    def notes(self) -> list[str]:
        return list(self._terms.doubts)

    @property
    def result(self) -> Result | None:
        """What the script came to with stand-ins. A plan that was loaded from text has none."""
        return self._result

    def dump(self) -> str:
        """As text, to approve it from another process."""
        return values.dump_json(["forkpoint-plan", _VERSION, self.id, self._terms])

    @classmethod
    def load(cls, text: str | bytes) -> Self:
        """Reads what `dump` wrote."""
        try:
            kind, version, id, fields = json.loads(text)
            if kind == "forkpoint-plan" and version > _VERSION:
                raise UsageError("This plan is from a newer release of forkpoint. Upgrade forkpoint.")
            plan = cls(journal.parse(Terms, fields))
        except UsageError:
            raise
        except values.UNREADABLE:
            raise UsageError("This is not a plan, or it is damaged. Preview again.") from None
        if plan.id != id:
            raise UsageError("This plan has been changed since it was made. Preview again.")
        return plan

    def __str__(self) -> str:
        counts = ", ".join(f"{tool} ({n:,})" for tool, n in Counter(call.tool for call in self.calls).items())
        lines = [
            f"This is only a plan. The script would make these calls: {counts or 'none with an effect'}."
        ]
        steps = [step for step in self._terms.steps if step.verb != "reject"]
        lines += [f"  {step.tool} {step.args:.200}" for step in steps[:_CALLS_SHOWN]]
        lines += [f"  and {len(steps) - _CALLS_SHOWN:,} more"] * (len(steps) > _CALLS_SHOWN)
        lines += [f"Left out: {len(self.left_out):,} call(s)."] * bool(self.left_out)
        lines += [f"The plan may be incomplete: {doubt}" for doubt in self._terms.doubts]
        return "\n".join(map(values.visible, lines))

    def __repr__(self) -> str:
        return f"<Plan {self.id}: {len(self.calls)} calls{', may be incomplete' * self.incomplete}>"


def terms_of(plan: Plan) -> Terms:
    return plan._terms


def plan_json(plan: Plan) -> dict[str, Any]:
    """A plan as strict JSON data, the same on the command line, over HTTP and in an interrupt."""
    return {
        "id": plan.id,
        "calls": [values.to_json(vars(call)) for call in plan.calls],
        "left_out": [values.to_json(vars(call)) for call in plan.left_out],
        "incomplete": plan.incomplete,
        "notes": plan.notes,
    }


def grant_of(plan: Plan, ledger: Ledger, by: str | None) -> Grant:
    """The approval of a plan. Raises ConflictError if the run has moved on since the plan was made."""
    terms = plan._terms
    if (terms.uid, terms.position) != (ledger.uid, ledger.position):
        raise stale()
    ledger.require_not_taken()
    steps = _covered(terms.steps)
    return Grant([*lines_of(steps, standing_lines(ledger, terms)), *terms.unmet], by, terms.clock)


def stale() -> ConflictError:
    return ConflictError(
        "This plan is stale: it has been approved already, or the run has changed since it was made, or "
        "it is another run's. Nothing was done. Look at the run, and make a new plan if one is needed."
    )


def approvals(steps: Iterable[Step]) -> list[Line]:
    """What approving these lines of a plan grants."""
    return lines_of(_covered(steps), ())


def _covered(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if step.verb != "approve" or not has_marker(step.args)]


def standing_lines(ledger: Ledger, terms: Terms) -> list[Line]:
    """The unused lines of a plan approved earlier for the same script, or for one that it repairs."""
    if terms.redo and terms.redo.kind != "repair":
        return []
    return [line._replace(verb="approve") if line.verb == "ask" else line for line in ledger.plan.values()]


def lines_of(steps: Sequence[Step], standing: Iterable[Line]) -> list[Line]:
    """A line that was left out or edited earlier stays so, even if no step stands for it now."""
    lines = [_line_of(step) for step in steps]
    met = Counter(key_of(line.tool, line.args) for line in lines if line.verb != "approve")
    for line in standing:
        if line.verb != "approve":
            met[key := key_of(line.tool, line.args)] -= 1
            lines += [line] * (met[key] < 0)
    return lines


def with_unmet(plan: Plan, amended: Sequence[Step], wanted: Container[str]) -> Plan:
    """A plan that keeps to the `wanted` ones of the steps that it was previewed with, even if it lacks them.

    Raises NotFoundError if one of them may be in it with other arguments.
    """
    known, met = {step.id for step in amended}, {step.id for step in plan._terms.steps}
    unmet = [step for step in amended if step.id in wanted and step.id not in met]
    new = {step.tool for step in plan._terms.steps if step.id not in known}
    if changed := next((step for step in unmet if step.tool in new), None):
        raise NotFoundError(
            f"The script no longer makes the call {changed.id} to {changed.tool}, but it makes a new one to "
            "that tool, which may be the same with other arguments. What it reads may have changed. Preview "
            "it again and use the ids in that plan, or decide on its calls one by one."
        )
    lines = [
        _line_of(step) if step.verb == "reject" else Line(step.tool, step.asked_args, "ask") for step in unmet
    ]
    return Plan(plan._terms._replace(unmet=tuple(lines)), plan.result)


def _line_of(step: Step) -> Line:
    value = step.args if step.verb == "edit" else step.why
    return Line(step.tool, step.asked_args, step.verb, value)


def steps_of(calls: Iterable[CallRecord], pending: Container[int] = ()) -> list[Step]:
    """The lines for the calls that got stand-ins.

    A line's id derives from its tool and arguments. So it names the same call in the next preview, even if
    leaving out another line makes the script skip some calls.
    """
    steps, seen = [], Counter[str]()
    for call in calls:
        left_out = call.decision == "reject" and call.how != "record"
        if not (left_out or (call.is_staged and (call.how == "gated" or not call.read_only))):
            continue
        id = str(call.id)
        if call.id not in pending:
            id = (
                "p"
                + hashlib.sha256(
                    "\0".join(key_of(call.tool, call.asked_args)).encode("utf-8", "surrogatepass")
                ).hexdigest()[:_ID_CHARS]
            )
            seen[id] += 1
            id = id if seen[id] == 1 else f"{id}-{seen[id]}"
        verb = "reject" if left_out else "edit" if call.decision == "edit" else "approve"
        gated = call.how == "gated"
        steps.append(
            Step(id, call.tool, call.asked_args, call.args, verb, None, gated, call.line, call.earlier)
        )
    return steps


def doubts_about(steps: Iterable[Step], result: Result | None) -> list[str]:
    doubts = []
    if marked := sorted({step.tool for step in steps if has_marker(step.args) and step.verb != "reject"}):
        doubts.append(
            f"calls to {', '.join(marked)} use the made-up result of an earlier call. They will have other "
            "arguments, and will ask for approval again if they need it."
        )
    if result and result.error:
        doubts.append(f"the script ended with {result.error.type}: {result.error.message:.300}")
    elif result and result.pending:
        call = result.pending[0]
        doubts.append(f"the script waits at call {call.id} to {call.tool} ({call.reason}).")
    return doubts


def _planned(step: Step) -> PlannedCall:
    return PlannedCall(
        id=step.id,
        tool=step.tool,
        args=values.decode(step.args) or {},
        original_args=values.decode(step.asked_args) or {},
        edited=step.verb == "edit",
        needs_approval=step.gated,
        line=step.line,
        repeats=None if step.repeats is None else str(step.repeats),
        uses_stand_in=has_marker(step.args),
    )
