"""One interrupt for all the calls that a paused script would make, and the answers to it.

The plan that was shown is stored beside the journal, so any process approves exactly that. Leaving out or
editing a line stores a new plan, under a new interrupt id, and answers to the old one no longer count.
"""

import dataclasses
import itertools
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from langgraph.types import Interrupt

from forkpoint import values
from forkpoint.driver.decisions import TYPES, Decisions
from forkpoint.driver.effects.preview import preview
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.plans import Plan, Step, plan_json, terms_of
from forkpoint.driver.run import Setup
from forkpoint.errors import NotFoundError, UsageError
from forkpoint.journal import STAND_IN
from forkpoint.langchain.internals import interrupt_id
from forkpoint.langchain.scripts import pauses
from forkpoint.langchain.scripts.calls import InnerCalls
from forkpoint.langchain.scripts.sessions import Session
from forkpoint.tools.stand_ins import shaped
from forkpoint.tools.tool import Attempt

_FORMS = (
    '{"type": "approve"}, {"type": "reject"}, or '
    '{"type": "edit", "reject": [ID, ...], "edit": {ID: ARGS}, "restore": [ID, ...]}'
)
_FIELDS = {"approve": set(), "reject": {"message"}, "edit": {"reject", "edit", "restore"}}
_SUBAGENTS = (
    "the script starts sub-agents, which a preview does not run. Their calls are not in the plan, and will "
    "ask for approval if they need it."
)


class _Shown(NamedTuple):
    number: int
    """Among the plans of this pause."""
    plan: Plan
    people: list[str]
    """Who has left out or edited its lines."""


class _Amendments(NamedTuple):
    """By the id of a line."""

    reject: dict[str, str]
    edit: dict[str, Any]

    @classmethod
    def of(cls, plan: Plan) -> "_Amendments":
        steps = terms_of(plan).steps
        reject = {step.id: step.why or "" for step in steps if step.verb == "reject"}
        return cls(reject, {step.id: values.decode(step.args) for step in steps if step.verb == "edit"})

    def only(self, keep: Callable[[str], bool]) -> "_Amendments":
        return _Amendments(*({id: each for id, each in part.items() if keep(id)} for part in self))


class PlanReview:
    def __init__(self, calls: InnerCalls, session: Session, setup_of: Callable[[InnerCalls], Setup]) -> None:
        self._calls, self._session, self._run, self._setup_of = calls, session, session.run, setup_of

    async def questions(self) -> list[Interrupt]:
        """For a paused script. Questions that no plan can cover come first, since they may change it."""
        ledger = await self._run.ledger()
        if apart := [call for call in ledger.held() if not pauses.fits_a_plan(call)]:
            return [each for call in apart for each in pauses.questions(self._calls, ledger, call)]
        if (shown := await self._shown(ledger)) is None:
            shown = await self._show(ledger, _Shown(0, await self._preview(), []))
        elif not _same(shown.plan, plan := await self._current(shown.plan, ledger)):
            shown = await self._show(ledger, _Shown(shown.number + 1, plan, shown.people))
        value = {"type": "plan", **plan_json(shown.plan), "description": str(shown.plan)}
        return [Interrupt(value, self._id(ledger, shown))]

    async def take_answer(self) -> bool:
        """False if the script is not waiting at a plan. Raises UsageError for an answer that does not fit."""
        ledger = await self._run.ledger()
        waits = ledger.paused and ledger.held() and all(map(pauses.fits_a_plan, ledger.held()))
        if not waits or (shown := await self._shown(ledger)) is None:
            return False
        for answer in (await self._calls.task.answers([self._id(ledger, shown)])).values():
            with pauses.keeping_questions_open():
                await self._act(ledger, shown, _read(answer, shown.plan), pauses.people_in(answer))
        return True

    async def _act(self, ledger: Ledger, shown: _Shown, answer: dict[str, Any], people: list[str]) -> None:
        people = [*shown.people, *people]
        if answer["type"] == "edit":
            amendments = self._amended(shown.plan, answer)
            await self._show(
                ledger, _Shown(shown.number + 1, await self._again(shown.plan, amendments), people)
            )
            return
        is_approved, why = answer["type"] == "approve", str(answer.get("message") or "") or None
        for step in terms_of(shown.plan).steps:
            if step.gated and (step.verb == "approve" or not is_approved):
                self._require_allowed(step, answer["type"])
        plan = await self._current(shown.plan, ledger)
        if not is_approved:
            terms = terms_of(plan)
            plan = Plan(terms._replace(steps=[step._replace(verb="reject", why=why) for step in terms.steps]))
        elif not _same(shown.plan, plan):
            await self._show(ledger, _Shown(shown.number + 1, plan, shown.people))
            return
        await self._run.decide(Decisions(approve=plan, by=pauses.named(people)))

    def _amended(self, plan: Plan, answer: dict[str, Any]) -> _Amendments:
        """Those of the plan, with the answer's over them."""
        steps = {step.id: step for step in terms_of(plan).steps}
        given = Decisions(
            approve=answer.get("restore") or (), reject=answer.get("reject") or (), edit=answer.get("edit")
        )
        changes = {str(id): decision for id, decision in Decisions.of(given.each()).each()}
        if not changes:
            raise UsageError(f"This edit changes no line of the plan. Answer {_FORMS}.")
        amendments = _Amendments.of(plan).only(lambda id: id not in changes)
        for id, (verb, value) in changes.items():
            if id not in steps:
                raise UsageError(f"The plan has no line {id!r:.80}. Use an id in its `calls` or `left_out`.")
            if verb != "approve":
                self._require_allowed(steps[id], TYPES[verb])
                (amendments.edit if verb == "edit" else amendments.reject)[id] = value
        return amendments

    def _require_allowed(self, step: Step, type: str) -> None:
        if type not in (allowed := pauses.allowed_for(self._calls, step.tool)):
            raise UsageError(
                f"The guard of {step.tool} does not allow {type!r} for line {step.id} of the plan, only "
                f"{', '.join(map(repr, allowed))}. Nothing was decided."
            )

    async def _current(self, plan: Plan, ledger: Ledger) -> Plan:
        """A plan is for one position of a journal. A fork, `update_state` or a timer moves that on."""
        terms = terms_of(plan)
        if (terms.uid, terms.position) == (ledger.uid, ledger.position):
            return plan
        return await self._again(plan, _Amendments.of(plan))

    async def _again(self, earlier: Plan, amendments: _Amendments) -> Plan:
        try:
            return await self._preview(amendments, earlier)
        except NotFoundError:  # the script no longer comes to some of those lines
            plain = await self._preview()
            ids = {step.id for step in terms_of(plain).steps}
            return await self._preview(amendments.only(ids.__contains__), plain)

    async def _preview(self, amendments: _Amendments | None = None, earlier: Plan | None = None) -> Plan:
        run, real, delegates = self._run, self._run.setup, False

        async def pretend(args: dict[str, Any], attempt: Attempt) -> Any:
            nonlocal delegates
            delegates = True
            return shaped(args.get("responseSchema") or {"type": "string"}, f"{STAND_IN}{attempt.id}")

        run.setup = self._setup_of(self._calls.rehearsal())
        tools = run.setup.toolbox.tools
        for name in self._calls.delegating:
            tools[name] = dataclasses.replace(tools[name], read_only=False, stand_in=pretend)
        try:
            reject, edit = amendments or _Amendments({}, {})
            plan = await preview(run, reject=reject, edit=edit, earlier=earlier)
        finally:
            run.setup = real
        terms = terms_of(plan)
        return Plan(terms._replace(doubts=[*terms.doubts, _SUBAGENTS])) if delegates else plan

    async def _shown(self, ledger: Ledger) -> _Shown | None:
        """The latest plan of this pause."""
        latest = None
        for number in itertools.count():
            if (text := await self._session.shelf.get(self._name(ledger, number))) is None:
                break
            latest = text
        if latest is None:
            return None
        dumped, people = json.loads(latest)
        return _Shown(number - 1, Plan.load(dumped), people)

    async def _show(self, ledger: Ledger, shown: _Shown) -> _Shown:
        text = values.dump_json([shown.plan.dump(), shown.people])
        await self._session.shelf.put(self._name(ledger, shown.number), text)
        return shown

    def _name(self, ledger: Ledger, number: int) -> str:
        """The same after a fork or `update_state`, which leave the waiting calls as they are."""
        return f"{self._session.script_id}.plan:{max(call.held_at for call in ledger.held())}-{number}"

    def _id(self, ledger: Ledger, shown: _Shown) -> str:
        return interrupt_id(self._name(ledger, shown.number), 0)


def _same(one: Plan, other: Plan) -> bool:
    return terms_of(one).steps == terms_of(other).steps


def _read(answer: Any, plan: Plan) -> dict[str, Any]:
    match answer:
        case {"decisions": [one]}:
            return _read(one, plan)
        case {"type": "approve" | "reject" | "edit" as type} if isinstance(answer, Mapping):
            # An approval that also names lines to leave out must not be taken for a whole one.
            if unknown := answer.keys() - {"type", "by", "plan", *_FIELDS[type]}:
                raise UsageError(
                    f"An answer of type {type!r} has no {min(map(str, unknown))!r:.80}. Answer {_FORMS}."
                )
            if answer.get("plan", plan.id) != plan.id:
                raise UsageError(
                    f"The plan {answer['plan']!r:.80} is stale: the script waits at the plan {plan.id!r}. "
                    "Nothing was decided. Look at that one, and answer again."
                )
            return dict(answer)
    raise UsageError(f"{answer!r:.100} is not a decision about a plan. Answer {_FORMS}.")
