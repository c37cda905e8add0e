"""A paused agent's interrupts as pending calls, so that they are decided just as a script's are.

An interrupt's id derives from a checkpoint's, which LangGraph takes from the real clock, so it differs at
each replay. Calls are numbered here instead, in an order that a replay repeats.
"""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from forkpoint import values
from forkpoint.driver.decisions import TYPES, Decision, Decisions, require_fit
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.errors import UsageError
from forkpoint.langchain.scripts.pauses import REASONS
from forkpoint.temporal.workflows.runner import fields_of
from forkpoint.tools.tool import BadArguments, schema_validator

_VERBS = {type: verb for verb, type in TYPES.items()}


@dataclass(kw_only=True)
class Question:
    """Histories keep these fields."""

    id: int = 0
    interrupt: str
    tool: str
    args: dict[str, Any]
    reason: str
    verbs: list[str] = field(default_factory=lambda: list(TYPES))
    schema: dict[str, Any] | None = None
    batched: bool = False
    """One of several that LangGraph takes answers to only all at once."""
    plan: str | None = None
    """The id of the plan that it asks about, if it is about more than one call."""
    answer: list[Any] = field(default_factory=list)
    """Empty until it is decided."""


class Questions:
    def __init__(self, stored: Mapping[str, Any] | None = None) -> None:
        self._open = [Question(**each) for each in stored["open"]] if stored else []
        self._next_id: int = stored["next_id"] if stored else 1

    def dump(self, *, branch: bool) -> dict[str, Any]:
        """An approval counts once, so a branch gets none of the answers to a batch that is not complete."""
        asked = [replace(each, answer=[]) if branch else each for each in self._open]
        return {"open": [asdict(each) for each in asked], "next_id": self._next_id}

    def pending(self) -> list[dict[str, Any]]:
        return [
            {
                "id": str(each.id),
                "tool": each.tool,
                "args": each.args,
                "reason": "plan" if each.plan else each.reason,
            }
            for each in self._open
            if not each.answer
        ]

    def replace(self, interrupts: Sequence[Interrupt]) -> None:
        """With all that the graph is waiting for now. What it was waiting for already keeps its number."""
        waiting = {each.id: list(_questions_in(each)) for each in interrupts}
        self._open = [each for each in self._open if each.interrupt in waiting]
        for each in self._open:
            waiting.pop(each.interrupt, None)
        # LangGraph lists a sub-agent's interrupts in the order of a set.
        for asked in sorted(waiting.values(), key=lambda all: json.dumps([[q.tool, q.args] for q in all])):
            for each in asked:
                each.id, self._next_id = self._next_id, self._next_id + 1
                self._open.append(each)

    def decided(self, decisions: Sequence[Mapping[str, Any]]) -> "Questions":
        """A copy with these answers. Raises for one that does not fit."""
        after = copy.copy(self)
        after._open = [copy.copy(each) for each in self._open]
        for each in decisions:
            after._decide(each)
        return after

    def answers(self) -> dict[str, Any]:
        """For `Command(resume=...)`: the interrupts that are answered in full."""
        grouped: dict[str, list[Question]] = {}
        for each in self._open:
            grouped.setdefault(each.interrupt, []).append(each)
        return {
            id: {"decisions": [each.answer[0] for each in asked]} if asked[0].batched else asked[0].answer[0]
            for id, asked in grouped.items()
            if all(each.answer for each in asked)
        }

    def close(self, interrupts: Mapping[str, Any]) -> None:
        self._open = [each for each in self._open if each.interrupt not in interrupts]

    def _decide(self, decisions: Mapping[str, Any]) -> None:
        undecided = {each.id: each for each in self._open if not each.answer}
        held = {id: OpenCall(id, each.tool, "{}", "held", each.reason) for id, each in undecided.items()}
        given = Decisions(**decisions)
        given.entry(0, Ledger(calls=held, next_call_id=self._next_id), None)
        for id, decision in given.each():
            question = undecided[int(id)]
            question.answer = [_answer(question, decision, given.by)]


def _questions_in(interrupt: Interrupt) -> Iterator[Question]:
    id, schema = interrupt.id, interrupt.response_schema
    schema = schema if isinstance(schema, dict) else None
    value = values.to_json(to_jsonable_python(interrupt.value, bytes_mode="base64", fallback=str))
    match value:
        case {"type": "tool_approval", "name": str(tool), "args": dict(args)}:
            yield Question(interrupt=id, tool=tool, args=args, reason="approval", schema=schema)
        case {"action_requests": [_, *_] as requests, "review_configs": list(configs)}:
            for request, config in zip(requests, configs, strict=True):
                verbs = [_VERBS[each] for each in config["allowed_decisions"]]
                tool, args = request["name"], request["args"]
                yield Question(
                    interrupt=id, tool=tool, args=args, reason="approval", verbs=verbs, batched=True
                )
        case {"type": "plan", "id": str(plan), "calls": list()}:
            args = {name: each for name, each in value.items() if name != "type"}
            verbs = ["approve", "edit", "reject"]
            yield Question(interrupt=id, tool="plan", args=args, reason="approval", verbs=verbs, plan=plan)
        case {"type": str(type), "name": str(tool), "args": dict(args)} if type in REASONS:
            yield Question(interrupt=id, tool=tool, args=args, reason=REASONS[type])
        case {"type": "branch", "values": list(offered)}:
            args, schema = {"values": offered}, {"enum": offered}
            yield Question(
                interrupt=id, tool="branch", args=args, reason="branch", verbs=["results"], schema=schema
            )
        case _:
            args = {"value": value}
            yield Question(
                interrupt=id,
                tool="interrupt",
                args=args,
                reason="interrupt",
                verbs=["results"],
                schema=schema,
            )


def _answer(question: Question, decision: Decision, by: str | None) -> Any:
    """The decision in the form that the interrupt takes."""
    verb, answer = decision
    require_fit(verb, question.id, question.reason, question.verbs)
    if is_about_a_call := question.reason not in ("branch", "interrupt"):
        if verb == "results" and question.reason == "approval" and not isinstance(answer, str):
            decision = Decision(verb, values.dump_json(answer))  # LangChain takes only text
        answer = decision.as_answer(question.tool)
    if question.plan:
        if verb == "edit":
            answer = {"type": "edit"} | fields_of(
                decision.value, "An edit of a plan", "reject", "edit", "restore"
            )
        answer["plan"] = question.plan
    call = f"call {question.id} to {question.tool}"
    if answer is None:
        raise UsageError(f"LangGraph does not take null as the answer to {call}.")
    if question.schema:
        try:
            schema_validator(_for_type(question.schema, question, verb))(answer)
        except BadArguments as error:
            raise UsageError(f"This decision does not fit {call}: {error}") from None
    return {**answer, "by": by} if by and is_about_a_call else answer


def _for_type(schema: dict[str, Any], question: Question, verb: str) -> dict[str, Any]:
    """Only the alternative that was meant, so that an error is about that one."""
    if (alternatives := schema.get("discriminator", {}).get("mapping")) is None:
        return schema
    require_fit(verb, question.id, question.reason, [_VERBS.get(each, each) for each in alternatives])
    return {"$ref": alternatives[TYPES[verb]], "$defs": schema.get("$defs", {})}
