"""Held calls as LangGraph interrupts, and the answers to those as decisions.

Every question is an interrupt with an id of its own, which stays the same until it is answered.
"""

from typing import Any

from langgraph.types import Interrupt

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.errors import UsageError
from forkpoint.langchain.internals import interrupt_id
from forkpoint.langchain.scripts.calls import InnerCalls

_UNCERTAIN = (
    "This call was running when its process stopped, and may have taken effect. Find out, then answer "
    '{"type": "retry"}, {"type": "respond", "message": RESULT} or {"type": "reject"}.'
)


def interrupts(calls: InnerCalls, ledger: Ledger) -> list[Interrupt]:
    return [question for call in ledger.held() for question in _questions(calls, call)]


def decisions(calls: InnerCalls, ledger: Ledger, answers: dict[str, Any]) -> Decisions:
    """Raises UsageError, before anything is recorded, for an answer that does not fit."""
    passed_on: dict[str, str] = {}
    results: dict[str, Any] = {}
    rejected: dict[str, str] = {}
    retried: list[str] = []
    for call in ledger.held():
        questions, id = _questions(calls, call), str(call.id)
        if not (given := {each.id: answers[each.id] for each in questions if each.id in answers}):
            continue
        if call.detail:
            passed_on[id] = calls.pack(given)
            continue
        [answer] = given.values()
        if call.reason == "branch":
            if answer not in (offered := questions[0].value["values"]):
                raise UsageError(f"The script offers the branches {offered!r:.300}, not {answer!r:.100}.")
            results[id] = answer
            continue
        match answer:
            case {"type": "retry"}:
                retried.append(id)
            case {"type": "respond", "message": result}:
                results[id] = result
            case {"type": "reject"}:
                rejected[id] = str(answer.get("message") or "")
            case _:
                raise UsageError(f"{answer!r:.100} is no answer about the call to {call.tool}. {_UNCERTAIN}")
    return Decisions(answers=passed_on, results=results, reject=rejected, retry=retried)


def _questions(calls: InnerCalls, call: OpenCall) -> list[Interrupt]:
    if call.detail:
        return calls.waiting(call.detail).interrupts
    args = call.pending().args
    if call.reason == "branch":
        value = {"type": "branch", "values": args["values"]}
    else:
        value = {"type": "uncertain_call", "name": call.tool, "args": args, "description": _UNCERTAIN}
    return [Interrupt(value, interrupt_id(calls.task.call_namespace(f"{call.reason}-{call.id}"), 0))]
