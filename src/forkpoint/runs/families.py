"""A run's family as a tree, with what sets each branch apart and what came of it."""

import json
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

from forkpoint.driver.plans import Plan
from forkpoint.driver.record import Call
from forkpoint.driver.timeline import CallRecord
from forkpoint.errors import ForkpointError
from forkpoint.journal import BRANCH_TOOL
from forkpoint.runs import adoption, plans, printing
from forkpoint.runs.agents import AgentRun
from forkpoint.runs.kinds import Handle, RunRecord
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.versions import version_of
from forkpoint.runs.views import View

_KEPT = 4096
_CHARS = 200
_MAY_HAVE_RUN = ("done", "running", "uncertain", "cut_off")
_DECIDED = {"edit": "edited", "reject": "rejected", "results": "answered", "approve": "approved"}


def in_tree_order(family: Sequence[RunRecord]) -> list[tuple[RunRecord, int]]:
    """Each run with its depth, after its parent. Runs with no living ancestor are at the top."""
    names, children = {run.name for run in family}, defaultdict[str | None, list[RunRecord]](list)
    for run in family:
        children[run.parent if run.parent in names else None].append(run)
    found, stack = [], [(run, 0) for run in reversed(children[None])]
    while stack:
        run, depth = stack.pop()
        found.append((run, depth))
        stack += [(child, depth + 1) for child in reversed(children[run.name])]
    return found


class Portraits:
    """Keeps what it has worked out about each run until that run changes."""

    def __init__(self, runs: StoredRuns) -> None:
        self._runs = runs
        self._kept: OrderedDict[tuple[str, ...], dict[str, Any]] = OrderedDict()

    async def of(self, record: RunRecord) -> dict[str, Any]:
        key = (record.kind, record.name, version_of(record), record.status)
        if (portrait := self._kept.pop(key, None)) is None:
            try:
                kind = self._runs.agents if record.kind == "agent" else self._runs.scripts
                portrait = await _portrait(await kind.find(record.name), record)
            except ForkpointError as error:  # one damaged branch must not hide the rest
                return {"cause": None, "outcome": str(error), "effects": {}, "plan": None}
        self._kept[key] = portrait
        if len(self._kept) > _KEPT:
            self._kept.popitem(last=False)
        if record.kind == "agent" and await adoption.was_adopted(self._runs.agents, record.name):
            return portrait | {"adopted": True, "plan": None}
        return portrait


async def _portrait(run: Handle, record: RunRecord) -> dict[str, Any]:
    view = await run.view()
    if isinstance(run, AgentRun):
        *cut, hint = json.loads(run.origin) if run.origin else [None]
        is_branch, fork, staged = bool(cut), repr(cut), await run.is_staged()
    else:
        hint, is_branch, staged = None, record.forked_at is not None, view.ledger.stage is not None
        fork = repr(view.stage)
    start = view.forks[-1][0] if is_branch and view.forks else 0
    cause = {"kind": "hint", "text": hint[:_CHARS]} if hint else None
    return {
        "is_branch": is_branch,
        "cause": cause or (await _cause(view, start) if is_branch else None),
        "outcome": await _outcome(run, record, view),
        "effects": await _effects(run, record, view, start),
        "fork": fork,  # of the branches that share this, one may be committed or adopted
        "committed": record.kind == "script" and view.ledger.committed,
        "plan": _summed(await run.plan()) if staged and record.status != "running" else None,
    }


def _summed(plan: Plan) -> dict[str, Any]:
    return {"incomplete": plan.incomplete, "summary": [each._asdict() for each in plans.summary(plan)]}


async def _effects(run: Handle, record: RunRecord, view: View, start: int) -> Counter[str]:
    """By tool: the run's own effects that have happened or may have, and have not been taken back."""
    own: Sequence[Call | CallRecord]
    if record.kind == "agent":  # its sub-agents' calls and its reverts are in other journals
        calls = await run.calls()
        undone = {call.id for call in calls if call.reverted}
        own = [
            call
            for call in calls
            if call.started and call.started >= record.created and call.earlier not in undone
        ]
    else:
        own = [
            call
            for call in view.timeline.calls.values()
            if call.start_position > start and call.how != "revert"
        ]
    return Counter(
        call.tool for call in own if call.state in _MAY_HAVE_RUN and not (call.read_only or call.reverted)
    )


async def _cause(view: View, start: int) -> dict[str, str] | None:
    """The first thing that the branch was given and its parent was not."""
    script = next((each for each in view.timeline.scripts if each.position > start), None)
    until = script.position if script else view.ledger.position + 1
    for call in view.timeline.calls.values():
        if call.decision and call.position < start < (call.end_position or until) <= until:
            whole = await view.whole(call)
            if call.tool == BRANCH_TOOL and whole.outcome and whole.outcome.ok:
                return {"kind": "value", "text": printing.preview(whole.outcome.value)}
            answer = whole.outcome.value if call.decision == "results" and whole.outcome else whole.args
            text = f"{call.tool} {printing.preview(answer)}"
            return {"kind": _DECIDED.get(call.decision, "retried"), "text": text}
    if script is None:
        return None
    return {
        "kind": "script",
        "text": " ".join(script.script.source[: 4 * _CHARS].split())[:_CHARS],
    }


async def _outcome(run: Handle, record: RunRecord, view: View) -> str | None:
    if record.pending:
        tools = Counter(call.tool for call in record.pending)
        return "Waits at " + ", ".join(
            tool if n == 1 else f"{tool} ({n:,})" for tool, n in tools.most_common(3)
        )
    if record.kind == "agent":
        result = await run.result()
        return str(result.value or "")[:_CHARS] if result else None
    end = await view.end_of(view.timeline.scripts[-1]) if view.timeline.scripts else None
    if end is None:
        return None
    if end.failure:
        return f"{end.failure.type}: {end.failure.message}"[:_CHARS]
    return (end.shown or end.text)[:_CHARS] if end.value is None or end.shown else printing.preview(end.value)
