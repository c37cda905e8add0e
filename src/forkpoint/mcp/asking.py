"""Asks a person about waiting calls, through a form that the client shows and the model cannot fill in."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mcp import types

from forkpoint import values
from forkpoint.driver.decisions import VERBS, Decision, Decisions
from forkpoint.driver.plans import Plan, PlannedCall
from forkpoint.driver.results import PendingCall
from forkpoint.errors import ForkpointError
from forkpoint.runs.kinds import Handle

_CALLS_PER_FORM = 10
_MAX_SHOWN_CHARS = 20_000
"""For one call's arguments, and for a whole plan."""
_PREVIEW_SECONDS = 5
_CHOICES = {
    reason: [verb for verb in VERBS[reason] if verb not in ("edit", "results")]  # those need a value
    for reason in ("approval", "uncertain")
}
_WHOLE_PLAN, _ONE_BY_ONE = "approve the whole plan", "decide call by call"


def can_ask(capabilities: types.ClientCapabilities | None) -> bool:
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def asked_through(client: types.InitializeRequestParams | None) -> str:
    """Who decided, for the record. MCP does not say who the person is."""
    name = "".join(filter(str.isprintable, client.client_info.name[:100])) if client else ""
    return f"the user of {name or 'a client'}, over MCP"


@dataclass(frozen=True)
class Form:
    name: str
    """Of the interpreter."""
    calls: list[PendingCall]
    plan: Plan | None = None
    round: int = 1
    """How many forms this request has led to, with this one."""

    @classmethod
    def about(cls, name: str, pending: Sequence[PendingCall], round: int) -> "Form | None":
        """For the next calls. One too large to show whole is left to the command line or the page."""
        askable = (call for call in pending if call.reason in _CHOICES and _fits(_shown(call)))
        calls = [call for call, _ in zip(askable, range(_CALLS_PER_FORM), strict=False)]
        return cls(name, calls, round=round) if calls else None

    async def with_plan(self, run: Handle) -> "Form":
        """Also offers the rest of the script, if that saves a form and can be shown in full."""
        if all(call.reason == "approval" for call in self.calls):
            with contextlib.suppress(ForkpointError, TimeoutError):  # the calls can be decided without it
                async with asyncio.timeout(_PREVIEW_SECONDS):
                    plan = await run.preview()
                covered = sum(call.needs_approval and not call.uses_stand_in for call in plan.calls)
                if covered > len(self.calls) and _fits(_listed(plan)):
                    return replace(self, plan=plan)
        return self

    def request(self) -> types.ElicitRequestFormParams:
        lines = [f"A script in the interpreter {self.name!r} is waiting for you."]
        fields = {}
        for call in self.calls:
            doubt = " was cut off, and may already have taken effect" if call.reason == "uncertain" else ""
            lines.append(f"Call {call.id}{doubt}: {call.tool} {_shown(call)}{_repeats(call)}")
            fields[_field(call)] = _choice(f"Call {call.id}: {call.tool}", _CHOICES[call.reason])
        required = list(fields)
        if self.plan:
            lines.append(_listed(self.plan))
            title = f"All {len(self.plan.calls):,} calls of the plan"
            fields, required = {"plan": _choice(title, [_ONE_BY_ONE, _WHOLE_PLAN]), **fields}, []
        return types.ElicitRequestFormParams(
            message="\n\n".join(lines),
            requested_schema={"type": "object", "properties": fields, "required": required},
        )

    def decisions(self, answer: types.ElicitResult, by: str) -> Decisions | None:
        """None if nothing was chosen. Only an explicit choice lets a call run."""
        content = answer.content or {} if answer.action == "accept" else {}
        chosen = []
        for call in self.calls:
            choice = content.get(_field(call))
            if answer.action == "decline" and call.reason == "approval":
                choice = "reject"
            if isinstance(choice, str) and choice in _CHOICES[call.reason]:
                chosen.append((call.id, Decision(choice)))
        # A rejection changes what the script does, so the plan is then no longer what would happen.
        if self.plan and content.get("plan") == _WHOLE_PLAN and all(d.verb == "approve" for _, d in chosen):
            return Decisions(approve=self.plan, by=by)
        return Decisions.of(chosen, by=by) if chosen else None


def _listed(plan: Plan) -> str:
    lines = [f"Or approve the script's whole plan, which is these {len(plan.calls):,} calls:"]
    for call in plan.calls:
        later = " (Its arguments depend on an earlier result, so this does not approve it.)"
        lines.append(f"- {call.tool} {_shown(call)}{_repeats(call)}{later * call.uses_stand_in}")
    lines += [values.visible(f"The plan may be incomplete: {note}") for note in plan.notes]
    return "\n".join(lines)


def _choice(title: str, choices: list[str]) -> dict[str, object]:
    return {"type": "string", "title": title, "enum": choices}


def _field(call: PendingCall) -> str:
    return f"call_{call.id}"


def _repeats(call: PendingCall | PlannedCall) -> str:
    return f" (This repeats call {call.repeats}, which a failed script has made.)" if call.repeats else ""


def _shown(call: PendingCall | PlannedCall) -> str:
    text = json.dumps(values.to_json(call.args), ensure_ascii=False)
    return values.visible(text[: _MAX_SHOWN_CHARS + 1])


def _fits(text: str) -> bool:
    return len(text) <= _MAX_SHOWN_CHARS
