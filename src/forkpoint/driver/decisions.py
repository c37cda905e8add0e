"""What a person may decide about a waiting call, on every host.

A call waits for a *reason*, and a decision is a *verb* with an optional value. `VERBS` says which fit which.
Hosts only translate their own forms of question and answer into these. Decisions are checked in full before
any is recorded. That an approval counts once is the ledger's rule: starting a call uses it up.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from forkpoint import values
from forkpoint.driver import expiry
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.plans import Plan
from forkpoint.driver.seen import require_same_wait
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.journal import EXTERNAL, QUESTION, Decided, Outcome, Release
from forkpoint.tools.questions import answer_text
from forkpoint.tools.tool import BadArguments
from forkpoint.tools.toolbox import Toolbox

VERBS: Mapping[str, tuple[str, ...]] = {
    "approval": ("approve", "edit", "reject", "results"),
    "uncertain": ("retry", "reject", "results"),
    "branch": ("results", "reject"),
    "interrupt": ("results",),
    EXTERNAL: ("results", "reject"),
    QUESTION: ("results", "reject"),
}
"""The verbs that fit each reason. They are named as the arguments of `Interpreter.resume` are."""

_ADVICE = {
    "approval": "it has not run yet. Approve, edit, reject or answer it.",
    "uncertain": "it was running when its process stopped, and may have taken effect. "
    "Find out, then retry it, give its result, or reject it.",
    "branch": "it offers branches. Run them all, or give one of its values as the result.",
    "interrupt": "it asks a question of its own. Give the answer as its result.",
    EXTERNAL: "the application makes this call. Give its result, or reject it.",
    QUESTION: "its tool asks a question. Give the answer as its result, or reject it.",
}

TYPES = {"approve": "approve", "edit": "edit", "reject": "reject", "results": "respond", "retry": "retry"}
"""Each verb as the `type` of an answer that is written as data, such as `{"type": "approve"}`."""

_VERB_OF_TYPE = {type: verb for verb, type in TYPES.items()}
MAX_BY_CHARS = 200


class Decision(NamedTuple):
    verb: str
    value: Any = None
    """The new arguments for `edit`, the result for `results`, and for `reject` the reason, if any."""

    @classmethod
    def read(cls, answer: Any) -> Self:
        """From data: `{"type": "approve"}`, or the same as a batch of one, `{"decisions": [...]}`."""
        match answer:
            case {"decisions": [one]}:
                return cls.read(one)
            case {"type": "edit", "edited_action": {"args": args}} | {"type": "edit", "args": args}:
                return cls("edit", args)
            case {"type": "respond", "message": result}:
                return cls("results", result)
            case {"type": "reject"}:
                return cls("reject", str(answer.get("message") or "") or None)
            case {"type": "approve" | "retry" as type}:
                return cls(_VERB_OF_TYPE[type])
        raise UsageError(
            f'{answer!r:.100} is not a decision about one call. Answer {{"type": "approve"}}, '
            '{"type": "edit", "edited_action": {"name": TOOL, "args": ARGS}}, {"type": "reject"}, '
            '{"type": "respond", "message": RESULT} or {"type": "retry"}.'
        )

    def as_answer(self, tool: str) -> dict[str, Any]:
        """The data that `read` reads, for a call to `tool`."""
        answer: dict[str, Any] = {"type": TYPES[self.verb]}
        if self.verb == "edit":
            answer["edited_action"] = {"name": tool, "args": self.value}
        elif self.verb == "results" or self.value:
            answer["message"] = self.value
        return answer


def require_fit(verb: str, call_id: object, reason: str, allowed: Iterable[str] | None = None) -> None:
    """Raises ConflictError unless a verb fits a call's reason. A host's own rule may allow fewer verbs."""
    fitting = VERBS.get(reason, ("reject", "results"))
    shown = "answer" if verb == "results" else verb
    if verb not in fitting:
        raise ConflictError(f"Cannot {shown} call {call_id}: {_ADVICE.get(reason, reason)}")
    if allowed is not None and verb not in (allowed := list(allowed)):
        raise ConflictError(f"Call {call_id} cannot be decided with {verb}, only {', '.join(allowed)}.")


def check_by(by: object) -> None:
    if by is not None and not (isinstance(by, str) and 0 < len(by) <= MAX_BY_CHARS and by.isprintable()):
        raise UsageError(
            f"by names who decided, in 1 to {MAX_BY_CHARS} printable characters, not {by!r:.80}."
        )


def failed(id: int, name: str, message: str, *, unsure: bool = False, content: Sequence[Any] = ()) -> Outcome:
    """`unsure`: the call may have taken effect all the same."""
    if len(message) > 20_000:
        message = f"{message[:20_000]}… ({len(message) - 20_000:,} more characters)"
    error: dict[str, object] = {"name": name, "message": message}
    if content:
        try:
            values.encode(content, "content")
            error["content"], more = values.to_json(content), "Catch it, and read its _content."
        except values.UnrepresentableError as problem:
            more = f"It is left out, since its {problem}."
        error["message"] = f"{message}\nMore came with this error. {more}"
    return Outcome(id, False, values.dump_json(error | {"unsure": True} if unsure else error))


def rejection(id: int, tool: str, why: object) -> Outcome:
    return failed(id, "RejectedError", f"The call to {tool} was rejected{f': {why}' if why else '.'}")


@dataclass(frozen=True, kw_only=True)
class Decisions:
    approve: Iterable[str] | Plan = ()
    reject: Iterable[str] | Mapping[str, str] = ()
    """A mapping gives the reason that the script is told."""
    edit: Mapping[str, Mapping[str, Any]] | None = None
    results: Mapping[str, Any] | None = None
    retry: Iterable[str] = ()
    answers: Mapping[str, Any] | None = None
    """Releases calls that raised `CallPaused`, each with its `Attempt.answer`. They may be edited too."""
    by: str | None = None
    """Who decided, for the record."""
    seen: int | None = None
    """The position at which they were shown the calls. See `driver/seen.py`."""
    in_time: bool = False
    """The host accepted them before any deadline, and has kept them since."""

    def __post_init__(self) -> None:
        check_by(self.by)
        for name in ("approve", "reject", "retry"):  # they may be read more than once
            if isinstance(ids := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(ids))
        if self.plan and (self.reject or self.edit or self.results or self.retry or self.answers):
            raise UsageError(
                "A plan is approved as it was shown, with no other decision. To leave out or edit calls, "
                "make those changes in another preview, and approve the new plan."
            )

    @property
    def plan(self) -> Plan | None:
        return self.approve if isinstance(self.approve, Plan) else None

    @classmethod
    def of(
        cls,
        each: Iterable[tuple[str, Decision]],
        *,
        answers: Mapping[str, Any] | None = None,
        by: str | None = None,
    ) -> Self:
        """From pairs of a call's id and its decision."""
        given: dict[str, Any] = {verb: {} for verb in TYPES}
        seen = set()
        for id, decision in each:
            if id in seen:
                raise UsageError(f"Call {id} was given more than one decision.")
            seen.add(id)
            given[decision.verb][id] = decision.value
        approve, retry = list(given.pop("approve")), list(given.pop("retry"))
        return cls(approve=approve, retry=retry, answers=answers, by=by, **given)

    def each(self) -> Iterator[tuple[str, Decision]]:
        """What `of` takes."""
        yield from ((id, Decision("approve")) for id in _ids("approve", self.approve))
        yield from ((id, Decision("retry")) for id in _ids("retry", self.retry))
        yield from ((id, Decision("edit", args)) for id, args in _items("edit", self.edit))
        for id in _ids("reject", self.reject):
            yield id, Decision("reject", self.reject[id] if isinstance(self.reject, Mapping) else None)
        yield from ((id, Decision("results", value)) for id, value in _items("results", self.results))

    def entry(self, time: int, ledger: Ledger, toolbox: Toolbox | None) -> Decided | None:
        """None if nothing was decided. Edits for a tool that is not here are checked when the call starts.

        A call whose approval has expired is rejected, whatever was decided. See also `require_in_time`.
        """
        seen: set[int] = set()

        def take(id: object, verb: str) -> OpenCall:
            call = _held_call(ledger, id)
            if call.id in seen:
                raise UsageError(f"Call {call.id} was given more than one decision.")
            require_same_wait(call.id, call.held_at, self.seen)
            require_fit(verb, call.pending_id, call.pending_reason)
            seen.add(call.id)
            return call

        released, outcomes = [], []
        answers = {id: values.encode(answer, "answer") for id, answer in _items("answers", self.answers)}
        for id, (verb, value) in self.each():
            call = take(id, verb)
            if call.reason == QUESTION:  # whatever was decided, it is for the tool to act on
                released.append(Release(call.id, None, _passed_down(call, Decision(verb, value), self.by)))
            elif verb == "reject":
                outcomes.append(rejection(call.id, call.pending().tool, value))
            elif verb == "results":
                outcomes.append(Outcome(call.id, True, values.encode(value, "result")))
            else:
                args = edited(call, value, toolbox) if verb == "edit" else None
                released.append(Release(call.id, args, answers.pop(id, None)))
        released += [Release(take(id, "approve").id, None, answer) for id, answer in answers.items()]
        if not seen:
            return None
        ledger.require_not_taken()
        late = {id for id in seen if expiry.has_expired(ledger.calls[id], time) and not self.in_time}
        expired = expiry.rejecting((ledger.calls[id] for id in sorted(late)), time)
        released = [each for each in released if each.id not in late] + expired.released
        outcomes = [each for each in outcomes if each.id not in late] + expired.outcomes
        return Decided(time, released, outcomes, expiry.BY if late == seen else self.by)

    def require_in_time(self, time: int, ledger: Ledger) -> None:
        """For a host that can tell a person that they are too late. It is never too late to reject."""
        if ledger.expires is None or self.in_time:
            return
        ids = None if self.plan else {str(id) for id, each in self.each() if each.verb != "reject"}
        meant = (call for call in ledger.held() if ids is None or call.pending_id in ids)
        expiry.require_in_time(meant, time)


def _passed_down(call: OpenCall, decision: Decision, by: str | None) -> str:
    verb, value = decision
    if verb == "edit":
        edited(call, value, None, call.pending_id)  # only the nested run has the tool to check them
    return answer_text(verb, str(value) if verb == "reject" and value else value, by)


def _held_call(ledger: Ledger, id: object) -> OpenCall:
    text = str(id).partition(".")[0]
    number = int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0
    call = ledger.calls.get(number)
    is_meant = call and (call.pending_id == str(id) or (call.reason != QUESTION and text == str(id)))
    if call and is_meant and call.state == "held" and not ledger.stopped:
        return call
    waiting = ", ".join(call.pending_id for call in ledger.held()[:20])
    hint = f"Waiting for a decision: {waiting}." if waiting else "No call is waiting for a decision."
    if 0 < number < ledger.next_call_id:
        raise ConflictError(f"Call {id!s:.80} has already been decided, or needed no decision. {hint}")
    raise NotFoundError(f"There is no call with the id {id!r:.80}. {hint}")


def edited(call: OpenCall, args: object, toolbox: Toolbox | None, shown_id: str | None = None) -> str:
    """The text of a call's new arguments, once they have been checked."""
    id = shown_id or call.id
    if not isinstance(args, Mapping):
        raise UsageError(f"The new arguments of call {id} must be a mapping, not {args!r:.80}.")
    text = values.encode(args, "args")
    if toolbox and (tool := toolbox.get(call.tool)):
        try:
            tool.validate(values.decode(text))
        except BadArguments as error:
            raise UsageError(f"Bad arguments for call {id} to {call.tool}: {error}") from None
    return text


def _ids(name: str, ids: object) -> Iterable[Any]:
    if isinstance(ids, str) or not isinstance(ids, Iterable | None):
        raise UsageError(f"{name} takes a list of call ids, as in {name}=[call.id].")
    return ids or ()


def _items(name: str, mapping: object) -> Iterable[tuple[Any, Any]]:
    if not isinstance(mapping, Mapping | None):
        raise UsageError(f"{name} takes a mapping from call ids, as in {name}={{call.id: ...}}.")
    return mapping.items() if mapping else ()
