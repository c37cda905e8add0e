"""Arguments, plans and the record, laid out for a person: each field by itself, as exact text."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from forkpoint import values
from forkpoint.driver.plans import Plan, PlannedCall, terms_of
from forkpoint.driver.record import Call
from forkpoint.runs import plans, printing, totals

_NESTED_FIELDS = 20
_FIELDS = 200
_COLUMNS = 30
_ALL = "(all arguments)"


def fields_of(args: Any) -> dict[str, str]:
    """A field within an object is named as in `price.net`. A name that could mislead is in quotes."""
    if not isinstance(args, dict) or len(args) > _FIELDS:
        return {_ALL: printing.exact_value(args)}
    return dict(_fields(args, ""))


def _fields(args: dict[str, Any], path: str) -> Iterator[tuple[str, str]]:
    for key, value in args.items():
        name = path + printing.name(key)
        if isinstance(value, dict) and 0 < len(value) <= _NESTED_FIELDS:
            yield from _fields(value, f"{name}.")
        else:
            yield name, printing.exact_value(value)


def listed(args: Any, original: Any = None) -> list[dict[str, str | None]]:
    """Each field's `name` and `text`. One that differs in the `original` arguments also has `was`."""
    now = fields_of(args)
    before = now if original is None else fields_of(original)
    return [
        {"name": name, "text": now.get(name)}
        | ({"was": before.get(name)} if before.get(name) != now.get(name) else {})
        for name in {**now, **before}
    ]


def plan_tables(plan: Plan) -> dict[str, Any]:
    """One table for each tool, with a column for each argument."""
    terms, by_tool = terms_of(plan), defaultdict[str, list[dict[str, Any]]](list)
    left_out = {call.id for call in plan.left_out}
    calls = {call.id: call for call in (*plan.calls, *plan.left_out)}
    for number, step in enumerate(terms.steps, 1):
        by_tool[step.tool].append(_line(calls[step.id], number) | {"left_out": step.id in left_out})
    summaries, tables = {each.tool: each for each in plans.summary(plan)}, []
    for tool, lines in by_tool.items():
        columns = [*dict.fromkeys(field["name"] for line in lines for field in line["fields"])]
        if len(columns) > _COLUMNS:
            columns = [_ALL]
            lines = [line | {"fields": [{"name": _ALL, "text": line["args_text"]}]} for line in lines]
        summary = summaries.get(tool, plans.ToolSummary(tool, 0, {}))
        amounts = totals.amounts_in([totals.leaves(call.args) for call in plan.calls if call.tool == tool])
        sums = [_totals_under(name, summary) if name in amounts else None for name in columns]
        tables.append(
            {"tool": tool, "calls": summary.calls, "columns": columns, "totals": sums, "lines": lines}
        )
    return {
        "id": plan.id,
        "position": terms.position,
        "staged": plans.is_staged(plan),
        "code": terms.code,
        "repair": terms.redo is not None and terms.redo.kind == "repair",
        "calls": len(plan.calls),
        "left_out": len(left_out),
        "notes": plan.notes,
        "summary": [each._asdict() for each in summaries.values()],
        "tables": tables,
    }


def _totals_under(column: str, summary: plans.ToolSummary) -> list[tuple[str, str]]:
    """Each with the calls that it is of, if that is not all. There are none if the amounts do not add up."""
    return [
        (name.removeprefix(column).strip(), total)
        for name, total in summary.totals.items()
        if name == column or name.startswith(f"{column} (")
    ]


def _line(call: PlannedCall, number: int) -> dict[str, Any]:
    return {
        "id": call.id,
        "number": number,
        "fields": listed(call.args, call.original_args if call.edited else None),
        "args_text": printing.exact_value(call.args),
        "edited": call.edited,
        "repeats": call.repeats,
        "uses_stand_in": call.uses_stand_in,
    }


def result_of(call: Call) -> str | None:
    match call.state, call.result:
        case "failed", {"name": str(name), "message": str(message)}:
            return f"{name}: {message}"
        case "done" | "staged" | "failed", result:
            return printing.exact_value(result)
    return None


def mentions(wanted: str, *parts: Any) -> bool:
    """Whether a text is anywhere in these values, in either case, as they are shown or as they are."""
    shown = " ".join(
        part if isinstance(part, str) else json.dumps(values.to_json(part), ensure_ascii=False)
        for part in parts
    ).casefold()
    return any(form.casefold() in shown for form in (wanted, json.dumps(wanted, ensure_ascii=False)[1:-1]))


def record_mentions(wanted: str, call: Call) -> bool:
    about = f"#{call.id} {call.tool} {call.state} {call.decided_by or ''}"
    return mentions(wanted, about, call.args, call.original_args, call.result)
