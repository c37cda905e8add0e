"""Held calls as LangGraph interrupts, and the answers to those as decisions.

Every question is an interrupt with an id of its own, which stays the same until it is answered. An approval
has the fields of both modes of `HumanInTheLoopMiddleware`, so that code written for either can read it.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from langgraph.config import get_config
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Interrupt

from forkpoint import journal
from forkpoint.driver.decisions import TYPES, VERBS, Decision, Decisions, check_by, require_fit
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.errors import ConflictError, UsageError
from forkpoint.journal import Entry
from forkpoint.langchain.internals import GraphTask, guards, hooks
from forkpoint.langchain.scripts.attempts import Calls

_UNCERTAIN = (
    "This call was running when its process stopped, and may have taken effect. Find out, then answer "
    '{"type": "retry"}, {"type": "respond", "message": RESULT} or {"type": "reject"}.'
)


def interrupts(calls: Calls, ledger: Ledger) -> list[Interrupt]:
    return [question for call in ledger.held() for question in questions(calls, ledger, call)]


def questions(calls: Calls, ledger: Ledger, call: OpenCall) -> list[Interrupt]:
    if call.detail:
        return calls.waiting(call.detail).interrupts
    id, args = calls.question_id(ledger, call), call.pending().args
    if call.reason == "branch":
        return [Interrupt({"type": "branch", "values": args["values"]}, id)]
    if call.reason == "uncertain":
        return [
            Interrupt(
                {"type": "uncertain_call", "name": call.tool, "args": args, "description": _UNCERTAIN}, id
            )
        ]
    value = {
        "type": "tool_approval",
        "tool_call_id": calls.tool_call_id(call.id),
        "name": call.tool,
        "args": args,
        "description": f"Tool execution requires approval\n\nTool: {call.tool}\nArgs: {args}",
    }
    allowed = _allowed(calls, call)
    schema = guards.answer_schema(tuple(allowed), call.tool)
    return [as_batch_of_one(Interrupt(value, id, response_schema=schema), allowed)]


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


def decisions(calls: Calls, ledger: Ledger, answers: dict[str, Any]) -> Decisions:
    """Raises UsageError, before anything is recorded, for an answer that does not fit."""
    passed_on: dict[str, str] = {}
    decided: list[tuple[str, Decision]] = []
    people: set[str] = set()
    for call in ledger.held():
        asked = questions(calls, ledger, call)
        given = {each.id: answers[each.id] for each in asked if each.id in answers}
        for question in asked:
            if question.id in given and _takes_decisions(question):
                people.update(_people_in(given[question.id]))
        if call.detail:  # the call checks those itself
            if given or calls.revisits(ledger, calls.waiting(call.detail)):
                passed_on[str(call.id)] = calls.pack(given)
        elif given:
            decided.append((str(call.id), _decision(asked[0], call.reason, given[asked[0].id])))
    return Decisions.of(decided, answers=passed_on, by=", ".join(sorted(people)) or None)


def fit_to_guard(question: Any, answer: Any) -> Any:
    """Either form of answer, in the form that a guard takes. Raises UsageError for one that does not fit."""
    match question:
        case {"type": "tool_approval", "name": tool}:
            return _read(answer, tool, "approval", None).as_answer(tool)
        case {"review_configs": list(reviews)}:
            given = answer.get("decisions", [answer]) if isinstance(answer, dict) else [answer]
            if not isinstance(given, list | tuple) or len(given) != len(reviews):
                raise UsageError(
                    f"This question is about {len(reviews)} call(s). "
                    'Answer {"decisions": [...]} with one decision for each, in order.'
                )
            return {"decisions": [_fit_to_review(*each) for each in zip(reviews, given, strict=True)]}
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
    except UsageError as error:
        hooks.keep_question_open(error)
        raise


class Announcer:
    """Puts each new question in the `custom` stream at once. Its interrupt waits for the calls beside it."""

    def __init__(self, calls: Calls, runtime: ToolRuntime[Any, Any], ledger: Ledger) -> None:
        self._calls, self._runtime, self._ledger = calls, runtime, ledger.clone()
        self._told = {each.id for each in interrupts(calls, ledger)}

    def listen(self, position: int, entry: Entry) -> None:
        """For `Setup.listener`."""
        if position == self._ledger.position + 1:
            self._ledger.apply(entry)
            if isinstance(entry, journal.Calls):
                self.tell(self._ledger, [self._ledger.calls[hold.id] for hold in entry.held])

    def tell(self, ledger: Ledger, held: Sequence[OpenCall]) -> None:
        for question in (each for call in held for each in questions(self._calls, ledger, call)):
            if question.id not in self._told:
                self._told.add(question.id)
                about = {"id": question.id, "value": question.value, "eval_id": self._runtime.tool_call_id}
                self._runtime.stream_writer({"type": "interrupt", **about})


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
    return answer | decision.as_answer(tool)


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
        "review_configs" in asked or asked.get("type") in ("tool_approval", "uncertain_call")
    )


def _people_in(answer: Any) -> list[str]:
    """Whoever an answer says has decided, with `"by"`."""
    if not isinstance(answer, dict):
        return []
    check_by(by := answer.get("by"))
    batch = answer["decisions"] if isinstance(answer.get("decisions"), list) else []
    return [*([by] if by else []), *(person for each in batch for person in _people_in(each))]


def _allowed(calls: Calls, call: OpenCall) -> list[str]:
    """If a guard names the tool too, this question stands for the guard's, and allows what that does."""
    rules = [rule["allowed_decisions"] for _, rule in guards.rules_for(calls.middleware, call.tool)]
    types = [TYPES[verb] for verb in VERBS["approval"]]
    return [type for type in types if all(type in rule for rule in rules)] or ["reject"]
