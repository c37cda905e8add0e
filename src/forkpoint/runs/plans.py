"""Plans for those who approve them: keeping one under its id, amending it, and summing it up."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from forkpoint import values
from forkpoint.driver.limits import Limits
from forkpoint.driver.plans import Plan, plan_json, terms_of
from forkpoint.driver.setup import Setup
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.runs.kinds import Handle
from forkpoint.runs.needs import ToolMissing
from forkpoint.runs.totals import Leaves, leaves, totals_of
from forkpoint.store.base import PLANS, Record, StoredJournal

KEPT_PLANS = 20
"""For each run. Older ones are deleted."""

_SCRIPT_LIMITS = ("compute_seconds", "memory_bytes", "max_calls", "max_output_chars")


class KeptPlans:
    """The plans of one run that have been shown. They are deleted with the run."""

    def __init__(self, journal: StoredJournal) -> None:
        self._journal, self._records = journal, journal.store.records(PLANS)

    async def keep(self, plan: Plan, setup: Setup) -> Plan:
        """`setup` is what it was previewed with."""
        fields = {
            "limits": {name: getattr(setup.limits, name) for name in _SCRIPT_LIMITS},
            "asks": {name: bool(tool.approval) for name, tool in setup.toolbox.tools.items()},
        }
        name, key = self._journal.name, self._key(plan.id)
        await self._records.add(Record(key, fields, plan.dump().encode(), about=name))
        try:
            await self._journal.info()
        except NotFoundError:  # the run was deleted meanwhile
            await self._records.delete(key)
            raise
        if older := (await self._records.list(about=name))[:-KEPT_PLANS]:
            await self._records.delete(*(record.key for record in older))
        return plan

    async def get(self, id: str) -> Plan:
        record = await self._records.get(self._key(id))
        if record is None or record.blob is None:
            raise NotFoundError(
                f"The run {self._journal.name!r} has no plan with the id {id!r:.80}. "
                f"Only its latest {KEPT_PLANS} plans are kept. Preview it again."
            )
        return Plan.load(record.blob)

    async def setup_for(self, plan: Plan, ours: Setup) -> Setup:
        """How to start the script that a plan previews: with the limits and the tools that it had then."""
        if (record := await self._records.get(self._key(plan.id))) is None:
            return ours  # it was made by an `Interpreter`
        for name, asks in record.fields["asks"].items():
            if (tool := ours.toolbox.get(name)) is None:
                raise ToolMissing(f"The plan was made with other tools, such as {name!r}. Nothing was done.")
            if asks and not tool.approval:
                raise ConflictError(
                    f"When the plan was made, calls to {name!r} needed approval. Here they do not, so one "
                    "that is not in the plan would run unseen. Give the same --ask. Nothing was done."
                )
        limits: Limits = dataclasses.replace(ours.limits, **record.fields["limits"])
        return ours if limits == ours.limits else dataclasses.replace(ours, limits=limits)

    def _key(self, id: str) -> str:
        return f"{self._journal.id} {id}"


async def amend(
    run: Handle,
    plan: Plan,
    reject: Mapping[str, str],
    edit: Mapping[str, Mapping[str, Any]],
    restore: Collection[str] = (),
) -> Plan:
    """Previews again with these lines left out or edited, as well as those that were so in `plan`.

    The lines to `restore` go back to how the script asks for them.
    """
    terms = terms_of(plan)
    if terms.clock is None:
        raise UsageError(
            "The plan of a staged branch cannot be amended. Commit the branch without its plan, and then "
            "decide on each call that needs approval."
        )
    if (await run.record()).position != terms.position:
        raise ConflictError(
            "This plan is stale: it has been approved already, or the run has changed since it was made. "
            "Nothing was done. Make a new plan if one is needed."
        )
    if unknown := {*restore} - {step.id for step in terms.steps}:
        raise NotFoundError(f"The plan has no line {min(unknown)!r:.80} to restore.")
    changed = {*reject, *edit, *restore}
    unchanged = [step for step in terms.steps if step.id not in changed]
    repair = terms.redo is not None and terms.redo.kind == "repair"
    return await run.preview(
        terms.code,
        repair=repair,
        allow_changed=repair and terms.redo is not None and not terms.redo.strict,
        reject={**{step.id: step.why or "" for step in unchanged if step.verb == "reject"}, **reject},
        edit={**{step.id: values.decode(step.args) for step in unchanged if step.verb == "edit"}, **edit},
        earlier=plan,
    )


def is_staged(plan: Plan) -> bool:
    """Whether it is a staged branch's, which a commit approves."""
    return terms_of(plan).clock is None


class ToolSummary(NamedTuple):
    tool: str
    calls: int
    totals: dict[str, str]
    """By argument, as exact decimal text. See `totals_of`."""


def summary(plan: Plan) -> list[ToolSummary]:
    """What the plan comes to, for each tool."""
    by_tool = defaultdict[str, list[Leaves]](list)
    for call in plan.calls:
        by_tool[call.tool].append(leaves(call.args))
    return [ToolSummary(tool, len(calls), totals_of(calls)) for tool, calls in by_tool.items()]


def summed_json(plan: Plan) -> dict[str, Any]:
    return plan_json(plan) | {"summary": [each._asdict() for each in summary(plan)]}
