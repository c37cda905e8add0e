"""Held calls as LangGraph interrupts, and the answers to those as decisions.

Every question is an interrupt with an id of its own, which stays the same until it is answered. An approval
has the fields of both modes of `HumanInTheLoopMiddleware`, so that code written for either can read it.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from langgraph.config import get_config
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Interrupt
from pydantic import ValidationError

from forkpoint import journal
from forkpoint.driver.decisions import MAX_BY_CHARS, TYPES, VERBS, Decision, Decisions, check_by, require_fit
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.errors import ConflictError, UsageError
from forkpoint.journal import Entry
from forkpoint.langchain.internals import GraphTask, guards, hooks
from forkpoint.langchain.scripts.attempts import Calls, Waiting
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.tools.stand_ins import has_marker
from forkpoint.tools.tool import BadArguments

_RESPOND = '{"type": "respond", "message": RESULT} or {"type": "reject"}.'
_DESCRIPTIONS = {
    "uncertain": "This call was running when its process stopped, and may have taken effect. Find out, then "
    f'answer {{"type": "retry"}}, {_RESPOND}',
    journal.EXTERNAL: f"The application makes this call. Answer {_RESPOND}",
    journal.QUESTION: f"This tool asks a question. Answer {_RESPOND}",
}
REASONS = {"uncertain_call": "uncertain", "external_call": journal.EXTERNAL, "question": journal.QUESTION}
"""By the `type` of an interrupt about a call, other than an approval: why the call waits."""
_TYPE_OF_REASON = {reason: type for type, reason in REASONS.items()}


def interrupts(calls: Calls, ledger: Ledger) -> list[Interrupt]:
    return [question for call in ledger.held() for question in questions(calls, ledger, call)]


def questions(calls: Calls, ledger: Ledger, call: OpenCall) -> list[Interrupt]:
    if call.detail:
        waiting = calls.waiting(call.detail)
        return [
            _with_repeat(each, call) if each is at_guard(waiting) else each for each in waiting.interrupts
        ]
    id, shown = calls.question_id(ledger, call), call.pending()
    tool, args, reason = shown.tool, shown.args, shown.reason
    if reason == "branch":
        return [Interrupt({"type": "branch", "values": args["values"]}, id)]
    if type := _TYPE_OF_REASON.get(reason):
        return [
            Interrupt({"type": type, "name": tool, "args": args, "description": _DESCRIPTIONS[reason]}, id)
        ]
    own: dict[str, Any] = {
        "type": "tool_approval",
        "tool_call_id": calls.tool_call_id(call.id),
        "name": tool,
        "args": args,
        "description": f"Tool execution requires approval\n\nTool: {tool}\nArgs: {args}",
    }
    guards_own, allowed = calls.guards_question(call), allowed_for(calls, tool)
    value, is_batched = guards_own or (own, True)
    schema = guards.answer_schema(allowed, value["name"], calls.tool_for(call.tool) if guards_own else None)
    asked = _with_repeat(Interrupt(value, id, response_schema=schema), call)
    return [as_batch_of_one(asked, allowed) if is_batched else asked]


def as_batch_of_one(asked: Interrupt, allowed: Sequence[str]) -> Interrupt:
    """An approval with the fields of plain `interrupt_on` too."""
    if not is_approval(asked):
        return asked
    action = {key: asked.value[key] for key in ("name", "args", "description")}
    review = {"action_name": action["name"], "allowed_decisions": list(allowed)}
    value = asked.value | {"action_requests": [action], "review_configs": [review]}
    return Interrupt(value, asked.id, response_schema=asked.response_schema)


def is_approval(asked: Interrupt) -> bool:
    return isinstance(asked.value, dict) and asked.value.get("type") == "tool_approval"


def at_guard(waiting: Waiting) -> Interrupt | None:
    """The question of a call that has paused itself, if one of its guards asks that."""
    own = (each for each in waiting.interrupts if each.id == waiting.own_id and is_approval(each))
    return next((each for each in own if guards.allowed_by(each.response_schema)), None)


def fits_a_plan(call: OpenCall) -> bool:
    """No plan covers a call with a question of its own, or one whose arguments hold a made-up result."""
    return call.reason == "approval" and not call.detail and not has_marker(call.args)


class _Answered(NamedTuple):
    id: str
    decision: Decision | None
    passed_on: str | None
    """The answers for the call's own questions, which it gets when it runs again."""
    people: list[str]


def decisions(calls: Calls, ledger: Ledger, answers: dict[str, Any]) -> Decisions:
    """Raises ValueError, before anything is recorded, for an answer that does not fit."""
    return _together(_answered(calls, ledger, answers))


def decisions_by_person(calls: Calls, ledger: Ledger, answers: dict[str, Any]) -> list[Decisions]:
    """The same, apart for each person, so that the record says who made which."""
    grouped: dict[str | None, list[_Answered]] = {}
    for each in _answered(calls, ledger, answers):
        grouped.setdefault(named(each.people), []).append(each)
    return [_together(group) for group in grouped.values()]


def named(people: Iterable[str]) -> str | None:
    """For `by`."""
    return ", ".join(sorted(set(people)))[:MAX_BY_CHARS] or None


def fit_to_guard(question: Any, answer: Any) -> Any:
    """Either form of answer, in the form that a guard takes. Raises UsageError for one that does not fit."""
    match question:
        case {"type": "tool_approval", "name": tool}:
            return _with_own_names(_read(answer, tool, "approval", None), tool).as_answer(tool)
        case {"review_configs": list(reviews)}:
            given = answer.get("decisions", [answer]) if isinstance(answer, dict) else [answer]
            if not isinstance(given, list | tuple) or len(given) != len(reviews):
                raise UsageError(
                    f"This question is about {len(reviews)} call(s). "
                    'Answer {"decisions": [...]} with one decision for each, in order.'
                )
            by = {"by": answer["by"]} if people_in(answer) and answer.get("by") else {}
            return {"decisions": [by | _fit_to_review(*each) for each in zip(reviews, given, strict=True)]}
    return answer


def verb_of(answer: Any) -> str | None:
    """None for an answer that is no decision, such as one to a tool's own question."""
    try:
        return Decision.read(answer).verb
    except UsageError:
        return None


@contextlib.contextmanager
def keeping_questions_open() -> Iterator[None]:
    """Around recording answers. One that is refused must not fail the call, or the sub-agent that made it."""
    try:
        yield
    except (UsageError, ValidationError) as error:
        hooks.keep_question_open(error)
        raise


class Announcer:
    """Puts each new question in the `custom` stream at once. Its interrupt waits for the calls beside it."""

    def __init__(
        self, calls: Calls, runtime: ToolRuntime[Any, Any], ledger: Ledger, *, plans: bool = False
    ) -> None:
        """With `plans`, approvals are not asked for one by one."""
        self._plans = plans
        self._calls, self._runtime, self._ledger = calls, runtime, ledger.clone()
        self._told = {each.id for each in interrupts(calls, ledger)}

    def listen(self, position: int, entry: Entry) -> None:
        """For `Setup.listener`."""
        if position == self._ledger.position + 1:
            self._ledger.apply(entry)
            if isinstance(entry, journal.Calls):
                self.tell(self._ledger, [self._ledger.calls[hold.id] for hold in entry.held])

    def tell(self, ledger: Ledger, held: Sequence[OpenCall]) -> None:
        apart = [call for call in held if not (self._plans and fits_a_plan(call))]
        self.announce([each for call in apart for each in questions(self._calls, ledger, call)])

    def announce(self, asked: Sequence[Interrupt]) -> None:
        for question in asked:
            if question.id not in self._told:
                self._told.add(question.id)
                about = {"id": question.id, "value": question.value, "eval_id": self._runtime.tool_call_id}
                self._runtime.stream_writer({"type": "interrupt", **about})


def _answered(calls: Calls, ledger: Ledger, answers: dict[str, Any]) -> list[_Answered]:
    found = []
    for call in ledger.held():
        asked = questions(calls, ledger, call)
        given = {each.id: answers[each.id] for each in asked if each.id in answers}
        people = [by for each in asked if _takes_decisions(each) for by in people_in(given.get(each.id))]
        if not call.detail:
            if given:
                if call.reason == "approval" and calls.guards_question(call):
                    _check_as_guard(calls, call, asked[0], given[asked[0].id])
                decision = _decision(asked[0], call.pending_reason, given[asked[0].id])
                found.append(_Answered(call.pending_id, decision, None, people))
            continue
        waiting = calls.waiting(call.detail)
        if (question := at_guard(waiting)) and question.id in given:
            _check_as_guard(calls, call, question, given[question.id])
            verb, value = decision = Decision.read(given[question.id])
            if verb in ("reject", "results"):
                found.append(_Answered(str(call.id), decision, None, people))
                continue
            if verb == "edit" and waiting.args is not None:
                unseen = {key: each for key, each in call.pending().args.items() if key not in waiting.args}
                found.append(
                    _Answered(str(call.id), Decision(verb, unseen | value), calls.pack(given), people)
                )
                continue
        if given or calls.revisits(ledger, waiting):  # the call checks those itself
            found.append(_Answered(str(call.id), None, calls.pack(given), people))
    return found


def _together(answered: Sequence[_Answered]) -> Decisions:
    return Decisions.of(
        [(each.id, each.decision) for each in answered if each.decision],
        answers={each.id: each.passed_on for each in answered if each.passed_on},
        by=named(person for each in answered for person in each.people),
    )


def _check_as_guard(calls: Calls, call: OpenCall, question: Interrupt, answer: Any) -> None:
    allowed, name = guards.allowed_by(question.response_schema), question.value["name"]
    fit = functools.partial(fit_to_guard, question.value)
    guards.check_answer(allowed, name, calls.tool_for(call.tool), answer, fit)


def _with_repeat(asked: Interrupt, call: OpenCall) -> Interrupt:
    if call.repeats is None:
        return asked
    warning = f"This repeats call {call.repeats}, which a failed script has made already."
    value = asked.value | {
        "repeats": str(call.repeats),
        "description": f"{warning}\n\n{asked.value['description']}",
    }
    if "action_requests" in value:
        value["action_requests"] = [
            each | {"description": value["description"]} for each in value["action_requests"]
        ]
    return Interrupt(value, asked.id, response_schema=asked.response_schema)


def _decision(question: Interrupt, reason: str, answer: Any) -> Decision:
    """About a call that the driver holds."""
    asked = question.value
    if reason == "branch":
        if answer not in asked["values"]:
            raise UsageError(f"The script offers the branches {asked['values']!r:.300}, not {answer!r:.100}.")
        return Decision("results", answer)
    allowed = asked["review_configs"][0]["allowed_decisions"] if "review_configs" in asked else None
    return _read(answer, asked["name"], reason, allowed)


def _read(answer: Any, tool: str, reason: str, allowed: Sequence[str] | None) -> Decision:
    """`allowed` has the types of answer that a guard allows."""
    decision = Decision.read(answer)
    try:
        verbs = None if allowed is None else [verb for verb, type in TYPES.items() if type in allowed]
        require_fit(decision.verb, f"to {tool}", reason, verbs)
    except ConflictError as error:
        raise UsageError(str(error)) from None
    if decision.verb == "edit" and _edited_tool(answer, tool) != tool:
        raise UsageError(
            f"An edit changes the arguments of this call to {tool}. It cannot name another tool."
        )
    return decision


def _fit_to_review(review: dict[str, Any], answer: Any) -> Any:
    """For one call of a batch, where an edit may name another of the agent's tools."""
    allowed, tool = review["allowed_decisions"], _edited_tool(answer, review["action_name"])
    if isinstance(answer, dict) and answer.get("type") in allowed and answer["type"] not in TYPES.values():
        return answer  # a subclass of the guard has decisions of its own
    decision = _read(answer, tool, "approval", allowed)
    if decision.verb == "edit" and not isinstance(decision.value, dict):
        raise UsageError(f"The new arguments of {tool} must be a mapping, not {decision.value!r:.80}.")
    if tool != review["action_name"] and tool not in (tools := GraphTask(get_config(), sync=False).tools):
        raise UsageError(f"The edit names the tool {tool!r:.80}. The agent has: {', '.join(tools):.300}.")
    return answer | _with_own_names(decision, tool).as_answer(tool)


def _with_own_names(decision: Decision, tool: str) -> Decision:
    """For an edit that a guard will apply. LangChain would drop a name that the tool does not have."""
    if decision.verb != "edit" or not isinstance(decision.value, dict):
        return decision
    if (own := GraphTask(get_config(), sync=False).tools.get(tool)) is None:
        return decision
    try:
        return Decision("edit", Exposed(own).described.own_names(decision.value))
    except BadArguments as error:
        raise UsageError(f"The new arguments of {tool} do not fit: {error}.") from None


def _edited_tool(answer: Any, tool: str) -> str:
    match answer:
        case {"decisions": [one]}:
            return _edited_tool(one, tool)
        case {"type": "edit", "edited_action": {"name": name}}:
            return str(name)
    return tool


def _takes_decisions(question: Interrupt) -> bool:
    asked = question.value
    return isinstance(asked, dict) and (
        "review_configs" in asked or asked.get("type") in ("tool_approval", *REASONS)
    )


def people_in(answer: Any) -> list[str]:
    """Whoever an answer says has decided, with `"by"`."""
    if not isinstance(answer, dict):
        return []
    check_by(by := answer.get("by"))
    batch = answer["decisions"] if isinstance(answer.get("decisions"), list) else []
    return [*([by] if by else []), *(person for each in batch for person in people_in(each))]


def allowed_for(calls: Calls, tool: str) -> list[str]:
    """The types of answer to the driver's question. It stands for a guard's, and allows what guards do."""
    name = own.name if (own := calls.tool_for(tool)) else tool
    rules = [rule["allowed_decisions"] for _, rule in guards.rules_for(calls.middleware, name)]
    types = [TYPES[verb] for verb in VERBS["approval"]]
    return [type for type in types if all(type in rule for rule in rules)] or ["reject"]
