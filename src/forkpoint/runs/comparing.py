"""Runs side by side. Whole values are compared, and each is shown at the place where it differs."""

import bisect
from collections.abc import Sequence
from typing import Any

from forkpoint.runs import printing
from forkpoint.runs.kinds import Handle
from forkpoint.runs.views import View

MAX_RUNS = 50
_CONTEXT = 40
_MARKED = 120
_WHOLE = 300


async def compare(runs: Sequence[Handle], *, limit: int, only_differences: bool) -> dict[str, Any]:
    """Of their latest scripts, and of up to `limit` of the calls since they parted."""
    views = [await run.view() for run in runs]
    shared = shared_position(views)
    endings = [await _ending(run, view) for run, view in zip(runs, views, strict=True)]
    rows = [
        {"name": name, **_row([ending[index] for ending in endings])}
        for index, name in enumerate(["Result", "Output", "Script"])
    ]
    ids = {
        call.id
        for view in views
        for call in view.timeline.calls.values()
        if (call.end_position or shared + 1) > shared
    }
    differing = {id for id in ids if len({view.likeness(id) for view in views}) > 1}
    wanted = sorted(differing if only_differences else ids)
    return {
        "shared": shared,
        "rows": [row for row in rows if any(row["cells"])],
        "calls": [await _call_row(views, id) for id in wanted[:limit]],
        "more": max(len(wanted) - limit, 0),
        "differing": len(differing),
    }


def shared_position(views: Sequence[View]) -> int:
    """The last position that they all have in common. This needs none of their ancestors to exist."""
    common = 0
    while (
        all(common < len(view.forks) for view in views) and len({view.forks[common] for view in views}) == 1
    ):
        common += 1
    ends = [view.forks[common][0] - 1 if common < len(view.forks) else view.ledger.position for view in views]
    return min(ends) if common else 0


async def _ending(run: Handle, view: View) -> tuple[str | None, str | None, str | None]:
    if not view.timeline.scripts:
        return None, None, None
    script, result = view.timeline.scripts[-1], None
    end = await view.end_of(script)
    if run.kind == "agent":
        answer = await run.result()
        result = answer.value if answer else None
    elif end and end.failure:
        result = f"{end.failure.type}: {end.failure.message}"
    elif end:
        result = end.text if end.value is None else printing.whole_line(end.value)
    return result, (end.stdout if end else view.ledger.stdout) or None, script.script.source


async def _call_row(views: Sequence[View], id: int) -> dict[str, Any]:
    asked, results, states = list[str | None](), list[str | None](), list[str | None]()
    for view in views:
        call = view.timeline.calls.get(id)
        whole = await view.whole(call) if call else None
        asked.append(f"{whole.tool} {printing.whole_line(whole.args)}" if whole else None)
        results.append(printing.whole_line(whole.outcome.value) if whole and whole.outcome else None)
        states.append(call.state if call else None)
    return {"id": str(id), "states": states, "asked": _row(asked), "result": _row(results)}


def _row(texts: Sequence[str | None]) -> dict[str, Any]:
    distinct = {text for text in texts if text is not None}
    excerpts = {text: _excerpt(text, distinct - {text}) for text in distinct}
    return {
        "differs": len({*texts}) > 1,
        "cells": [None if text is None else excerpts[text] for text in texts],
    }


def _excerpt(text: str, others: set[str]) -> list[str]:
    """The text before, at and after the stretch that tells it from the most similar of the others."""
    if not others:
        return [_start(text, _WHOLE), "", ""]
    start, nearest = max((_common(text, other), other) for other in others)
    end = len(text) - _common(text[start:][::-1], nearest[start:][::-1])
    # To whole words, so that 250 and 259 are marked as numbers and not by their last digits.
    for _ in range(_CONTEXT):
        start -= start > 0 and text[start - 1].isalnum()
        end += end < len(text) and text[end].isalnum()
    head = text[:start]
    if len(head) > 3 * _CONTEXT:
        head = f"{head[:_CONTEXT]}…{head[-_CONTEXT:]}"
    return [head, _start(text[start:end], _MARKED), _start(text[end:], 2 * _CONTEXT)]


def _common(one: str, other: str) -> int:
    """The length of the start that they share."""
    return bisect.bisect(range(1, len(one) + 1), False, key=lambda size: one[:size] != other[:size])


def _start(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars]}…"
