"""What a paused script asks of a person under a framework, and what their answers come to.

A framework knows one call of the script tool, which may pause many times. So each *question* has an id that
names the script, the inner call and the moment at which that began to wait. An answer counts only for the
question that has its id. One that is sent twice finds its question gone, and decides nothing.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from forkpoint import values
from forkpoint.driver import scripts
from forkpoint.driver.decisions import Decision, Decisions, check_by
from forkpoint.driver.effects.preview import preview
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.plans import Plan, plan_json, terms_of
from forkpoint.driver.results import PendingCall, Result
from forkpoint.driver.run import Run
from forkpoint.errors import UsageError
from forkpoint.store.base import PLANS, Record, StoredJournal
from forkpoint.tools.stand_ins import has_marker

PLAN = "plan"
"""The tool and the reason of a question about a whole plan."""

_SCRIPT_CHARS = 8


class Question(NamedTuple):
    id: str
    """Letters, digits and hyphens."""
    call: PendingCall
    detail: Any = None
    """What the tool said when it paused itself."""


class Answer(NamedTuple):
    decision: Decision
    by: str | None = None


class Review:
    """Of one script."""

    def __init__(self, run: Run, script: str, *, plans: bool) -> None:
        """With `plans`, one question covers all the effects that the rest of the script would have."""
        assert isinstance(run.journal, StoredJournal)
        self._run, self._journal, self._script, self._plans = run, run.journal, script, plans
        self._records = run.journal.store.records(PLANS)

    async def questions(self) -> list[Question]:
        ledger = await self._run.ledger()
        if not self._is_at_plan(ledger):
            # Those that no plan can cover come first, since they may change it.
            held = [call for call in ledger.held() if not (self._plans and self._fits_a_plan(call))]
            return [
                Question(self._id(call), call.pending(), call.detail and values.decode(call.detail))
                for call in held
            ]
        if (plan := await self._shown(ledger)) is None:
            made = await preview(self._run)
            await self._records.add(self._record(ledger, made))
            plan = await self._shown(ledger) or made  # another worker may have been first
        id = self._plan_id(plan)
        return [Question(id, PendingCall(id=id, tool=PLAN, args=plan_json(plan), reason=PLAN))]

    async def carry_on(self, answers: Mapping[str, Answer]) -> Result | None:
        """Takes those answers that are to open questions. None if the script has ended already."""
        run = self._run
        for answer in answers.values():
            check_by(answer.by)
        if any(call.expires for call in (await run.ledger()).held()):
            await run.expire()
        decided = await self._about_plan(answers) if answers else []
        async with run.writing() as replica:
            ledger = replica.ledger
            if ledger.script is None or ledger.script.id != self._script:
                return None
            decided = decided or self._about_calls(ledger, answers)
            for decisions in decided[1:]:  # none is recorded unless all fit
                decisions.entry(run.world.now(), ledger, run.setup.toolbox)
            for decisions in decided:
                await scripts.record(replica, run.world, run.setup, decisions, with_tools=True)
            return await run.carry_on(replica)

    def _about_calls(self, ledger: Ledger, answers: Mapping[str, Answer]) -> list[Decisions]:
        by_person: dict[str | None, list[tuple[str, Decision]]] = {}
        for call in ledger.held():
            if answer := answers.get(self._id(call)):
                pending = call.pending()
                by_person.setdefault(answer.by, []).append(
                    (pending.id, _typed(answer.decision, pending.args))
                )
        return [Decisions.of(each, by=by) for by, each in by_person.items()]

    async def _about_plan(self, answers: Mapping[str, Answer]) -> list[Decisions]:
        ledger = await self._run.ledger()
        plan = await self._shown(ledger) if self._is_at_plan(ledger) else None
        if plan is None or (answer := answers.get(self._plan_id(plan))) is None:
            return []
        (verb, value), terms = answer.decision, terms_of(plan)
        if verb == "approve":
            return [Decisions(approve=plan, by=answer.by)]
        if verb == "reject":
            steps = [step._replace(verb="reject", why=value) for step in terms.steps]
            return [Decisions(approve=Plan(terms._replace(steps=steps)), by=answer.by)]
        if verb != "edit" or not isinstance(value, Mapping) or not value or value.keys() - {"reject", "edit"}:
            raise UsageError(
                "A plan is approved, rejected, or edited with the arguments "
                '{"reject": [ID, ...], "edit": {ID: ARGS}}, where each ID is that of one of its calls.'
            )
        await self._records.update(self._record(ledger, await self._amended(plan, value)))
        return []

    async def _amended(self, plan: Plan, changes: Mapping[str, Any]) -> Plan:
        """Lines that were left out or edited earlier stay so."""
        standing = {
            step.id: Decision(step.verb, step.why if step.verb == "reject" else values.decode(step.args))
            for step in terms_of(plan).steps
            if step.verb != "approve"
        }
        given = Decisions.of(Decisions(reject=changes.get("reject") or (), edit=changes.get("edit")).each())
        shown = {call.id: call.args for call in (*plan.calls, *plan.left_out)}
        both = Decisions.of(
            (standing | {id: _typed(each, shown.get(id)) for id, each in given.each()}).items()
        )
        return await preview(self._run, reject=both.reject, edit=both.edit, earlier=plan)

    def _is_at_plan(self, ledger: Ledger) -> bool:
        held = ledger.held()
        return self._plans and ledger.paused and bool(held) and all(map(self._fits_a_plan, held))

    def _fits_a_plan(self, call: OpenCall) -> bool:
        """A preview goes past a call with a stand-in, and a read that paused itself gets none."""
        tool = self._run.setup.toolbox.get(call.tool)
        asks_itself = call.detail is not None and tool is not None and tool.read_only
        return call.reason == "approval" and not asks_itself and not has_marker(call.args)

    async def _shown(self, ledger: Ledger) -> Plan | None:
        record = await self._records.get(self._key(ledger))
        return Plan.load(record.blob) if record and record.blob else None

    def _record(self, ledger: Ledger, plan: Plan) -> Record:
        return Record(self._key(ledger), {}, plan.dump().encode(), about=self._journal.name)

    def _key(self, ledger: Ledger) -> str:
        return f"{self._journal.id} shown at {ledger.position}"

    def _id(self, call: OpenCall) -> str:
        return f"{call.id}-{call.held_at}-{self._script[:_SCRIPT_CHARS]}"

    def _plan_id(self, plan: Plan) -> str:
        return f"{PLAN}-{plan.id}"


def _typed(decision: Decision, args: object) -> Decision:
    """Arguments are shown as JSON, with bytes in base64. What an edit leaves as shown keeps its type."""

    def kept(new: Any, old: Any) -> Any:
        if isinstance(new, Mapping) and isinstance(old, dict):
            return {name: kept(each, old.get(name)) for name, each in new.items()}
        if isinstance(new, list) and isinstance(old, list):
            return [kept(each, old[i] if i < len(old) else None) for i, each in enumerate(new)]
        return old if isinstance(new, str) and new == values.to_json(old) else new

    return Decision("edit", kept(decision.value, args)) if decision.verb == "edit" else decision
