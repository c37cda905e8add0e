"""Going through a store's runs by their ids, which outlast their names."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from forkpoint.driver.decisions import Decisions
from forkpoint.errors import ConflictError
from forkpoint.store.base import NESTED_RUNS, RunInfo, Store

UNFINISHED = ("running", "interrupted", "paused")
"""In the order in which a run tends to have them, so that one which changes meanwhile is still found."""

_PAGE = 200


async def every(store: Store, **conditions: Any) -> AsyncIterator[RunInfo]:
    after = 0
    while True:
        page = await store.runs(after=after, limit=_PAGE, **conditions)
        for info in page:
            yield info
        if len(page) < _PAGE:
            return
        after = page[-1].id


async def one(store: Store, id: int) -> RunInfo | None:
    return next((info for info in await store.runs(after=id - 1, limit=1) if info.id == id), None)


async def unfinished(store: Store, labels: Mapping[str, str] | None) -> dict[int, RunInfo]:
    """By id, oldest first."""
    found: dict[int, RunInfo] = {}
    for status in UNFINISHED:
        found |= {info.id: info async for info in every(store, status=status, labels=labels)}
    return dict(sorted(found.items()))


async def is_nested(store: Store, name: str) -> bool:
    """Whether it belongs to a call of another run. That run advances it, and shows its waiting calls."""
    return await store.records(NESTED_RUNS).get(name) is not None


async def require_decidable(store: Store, name: str, decisions: Decisions | None) -> None:
    """An approval in a nested run would have its effect without the outer run's knowing, or after its end."""
    is_given = decisions and (decisions.plan or any(decisions.each()))
    if is_given and (nested := await store.records(NESTED_RUNS).get(name)):
        raise ConflictError(
            f"The run {name!r} is nested in a call of {nested.about!r}, which shows what it waits for. "
            "Decide there. Nothing was decided."
        )
