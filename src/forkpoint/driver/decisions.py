"""What a person decided about held calls, checked in full before any of it is recorded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from forkpoint import values
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.journal import Decided, Outcome, Release
from forkpoint.tools.tool import BadArguments
from forkpoint.tools.toolbox import Toolbox


def failed(id: int, name: str, message: str) -> Outcome:
    if len(message) > 20_000:
        message = f"{message[:20_000]}… ({len(message) - 20_000:,} more characters)"
    return Outcome(id, False, values.dump_json({"name": name, "message": message}))


@dataclass(frozen=True, kw_only=True)
class Decisions:
    approve: Iterable[str] = ()
    reject: Iterable[str] | Mapping[str, str] = ()
    """A mapping gives the reason that the script is told."""
    edit: Mapping[str, Mapping[str, Any]] | None = None
    results: Mapping[str, Any] | None = None
    retry: Iterable[str] = ()
    answers: Mapping[str, Any] | None = None
    """Releases calls that raised `CallPaused`, each with its `Attempt.answer`."""

    def entry(self, time: int, ledger: Ledger, toolbox: Toolbox | None) -> Decided | None:
        """None if nothing was decided. Edits for a tool that is not here are checked when the call starts."""
        seen: set[int] = set()

        def take(id: object, verb: str, *reasons: str) -> OpenCall:
            call = _held_call(ledger, id)
            if call.id in seen:
                raise UsageError(f"Call {call.id} was given more than one decision.")
            if reasons and call.reason not in reasons:
                raise ConflictError(f"Cannot {verb} call {call.id}: {_ADVICE.get(call.reason, call.reason)}")
            seen.add(call.id)
            return call

        released = [Release(take(id, "approve", "approval").id) for id in _ids("approve", self.approve)]
        released += [Release(take(id, "retry", "uncertain").id) for id in _ids("retry", self.retry)]
        for id, args in _items("edit", self.edit):
            call = take(id, "edit", "approval")
            released.append(Release(call.id, _edited(call, args, toolbox)))
        for id, answer in _items("answers", self.answers):
            released.append(Release(take(id, "answer", "approval").id, None, values.encode(answer, "answer")))

        outcomes = []
        for id in _ids("reject", self.reject):
            call = take(id, "reject")
            why = self.reject[id] if isinstance(self.reject, Mapping) else None
            message = f"The call to {call.pending().tool} was rejected{f': {why}' if why else '.'}"
            outcomes.append(failed(call.id, "RejectedError", message))
        for id, value in _items("results", self.results):
            outcomes.append(Outcome(take(id, "answer").id, True, values.encode(value, "result")))
        return Decided(time, released, outcomes) if seen else None


_ADVICE = {
    "approval": "it has not run yet. Approve, edit, reject or answer it.",
    "uncertain": "it was running when its process stopped, and may have taken effect. "
    "Find out, then retry it, give its result, or reject it.",
    "branch": "it offers branches. Run them all, or give one of its values as the result.",
}


def _held_call(ledger: Ledger, id: object) -> OpenCall:
    text = str(id)
    number = int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0
    call = ledger.calls.get(number)
    if call and call.state == "held" and not ledger.stopped:
        return call
    waiting = ", ".join(str(call.id) for call in ledger.held()[:20])
    hint = f"Waiting for a decision: {waiting}." if waiting else "No call is waiting for a decision."
    if 0 < number < ledger.next_call_id:
        raise ConflictError(f"Call {number} has already been decided, or needed no decision. {hint}")
    raise NotFoundError(f"There is no call with the id {id!r:.80}. {hint}")


def _edited(call: OpenCall, args: object, toolbox: Toolbox | None) -> str:
    if not isinstance(args, Mapping):
        raise UsageError(f"The new arguments of call {call.id} must be a mapping, not {args!r:.80}.")
    text = values.encode(args, "args")
    if toolbox and (tool := toolbox.get(call.tool)):
        try:
            tool.validate(values.decode(text))
        except BadArguments as error:
            raise UsageError(f"Bad arguments for call {call.id} to {call.tool}: {error}") from None
    return text


def _ids(name: str, ids: object) -> Iterable[Any]:
    if isinstance(ids, str) or not isinstance(ids, Iterable | None):
        raise UsageError(f"{name} takes a list of call ids, as in {name}=[call.id].")
    return ids or ()


def _items(name: str, mapping: object) -> Iterable[tuple[Any, Any]]:
    if not isinstance(mapping, Mapping | None):
        raise UsageError(f"{name} takes a mapping from call ids, as in {name}={{call.id: ...}}.")
    return mapping.items() if mapping else ()
