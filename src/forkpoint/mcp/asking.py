"""Asks a person about waiting calls, through a form that the client shows and the model cannot fill in."""

import json
from collections.abc import Sequence

from mcp import types

from forkpoint import values
from forkpoint.driver.decisions import VERBS, Decision, Decisions
from forkpoint.driver.results import PendingCall

_CALLS_PER_FORM = 10
_MAX_ARGUMENT_CHARS = 20_000
_CHOICES = {
    reason: [verb for verb in VERBS[reason] if verb not in ("edit", "results")]  # those need a value
    for reason in ("approval", "uncertain")
}


def can_ask(capabilities: types.ClientCapabilities | None) -> bool:
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def questions(pending: Sequence[PendingCall]) -> list[PendingCall]:
    """The next calls to ask about. One too large to show whole is left to the command line or the page."""
    askable = (
        call for call in pending if call.reason in _CHOICES and len(_shown(call)) <= _MAX_ARGUMENT_CHARS
    )
    return [call for call, _ in zip(askable, range(_CALLS_PER_FORM), strict=False)]


def form(name: str, calls: Sequence[PendingCall]) -> types.ElicitRequestFormParams:
    lines = [f"A script in the interpreter {name!r} is waiting for you."]
    for call in calls:
        doubt = " was cut off, and may already have taken effect" if call.reason == "uncertain" else ""
        lines.append(f"Call {call.id}{doubt}: {call.tool} {_shown(call)}")
    fields = {
        _field(call): {
            "type": "string",
            "title": f"Call {call.id}: {call.tool}",
            "enum": _CHOICES[call.reason],
        }
        for call in calls
    }
    return types.ElicitRequestFormParams(
        message="\n\n".join(lines),
        requested_schema={"type": "object", "properties": fields, "required": list(fields)},
    )


def decisions(calls: Sequence[PendingCall], answer: types.ElicitResult) -> Decisions | None:
    """None if nothing was chosen. Only an explicit choice lets a call run."""
    chosen = []
    for call in calls:
        choice = (answer.content or {}).get(_field(call)) if answer.action == "accept" else None
        if answer.action == "decline" and call.reason == "approval":
            choice = "reject"
        if isinstance(choice, str) and choice in _CHOICES[call.reason]:
            chosen.append((call.id, Decision(choice)))
    return Decisions.of(chosen) if chosen else None


def _field(call: PendingCall) -> str:
    return f"call_{call.id}"


def _shown(call: PendingCall) -> str:
    text = json.dumps(values.to_json(call.args), ensure_ascii=False)
    return values.visible(text[: _MAX_ARGUMENT_CHARS + 1])
