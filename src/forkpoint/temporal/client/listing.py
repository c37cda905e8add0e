"""Which runs a server has, and how they are related. A run's name is its workflow's id."""

import asyncio
import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from temporalio.client import Client
from temporalio.client import WorkflowExecutionStatus as Status

from forkpoint.driver.results import pending_from
from forkpoint.errors import ForkpointError
from forkpoint.runs.kinds import RunRecord
from forkpoint.temporal.client.execution import Description, Execution, NoWorkerError
from forkpoint.temporal.wire import names

_AT_ONCE = 16
_ANCESTORS_KEPT = 8
_MOST_PENDING_CHARS = 2**20
_SEARCHED_FOR_FAMILY = 5000


class Listed(NamedTuple):
    created: datetime
    ancestors: list[list[Any]]
    """The name of each, nearest first, and the position at which this run's line left it."""
    run_ids: list[str]
    """Of its histories: one for each script, and one more for each continue-as-new."""


def ancestors_in(memo: dict[str, Any]) -> list[list[Any]]:
    if names.PARENT_MEMO not in memo:
        return []
    return [[memo[names.PARENT_MEMO], memo.get(names.FORKED_AT_MEMO)], *memo.get(names.ANCESTORS_MEMO, [])]


def memo_for_branch(parent: str, its_memo: dict[str, Any], at: int) -> dict[str, Any]:
    """With the parent's own ancestors, so that a family stays together when the parent is deleted."""
    earlier = ancestors_in(its_memo)[:_ANCESTORS_KEPT]
    lineage = {names.PARENT_MEMO: parent, names.FORKED_AT_MEMO: at, names.ANCESTORS_MEMO: earlier}
    return lineage | names.labels_memo(its_memo.get(names.LABELS_MEMO))


async def search(client: Client, name: str | None = None, *, most: int | None = None) -> dict[str, Listed]:
    """Oldest first. The server's index may be a moment behind."""
    query = f"WorkflowType = '{names.JOB_WORKFLOW}'"
    if name is not None:
        query += " AND WorkflowId = '{}'".format(name.replace("\\", "\\\\").replace("'", "\\'"))
    found: dict[str, Listed] = {}
    for each in sorted(
        [e async for e in client.list_workflows(query, limit=most)], key=lambda e: e.start_time
    ):
        if each.id not in found:
            found[each.id] = Listed(each.start_time, ancestors_in(dict(await each.memo())), [])
        found[each.id].run_ids.append(each.run_id)
    return found


async def family_of(client: Client, found: Description) -> list[RunRecord]:
    """A branch's memo names its parent. The server cannot search memos, so this reads the recent ones."""
    known = await search(client, most=_SEARCHED_FOR_FAMILY)
    known.setdefault(found.id, Listed(found.start_time, ancestors_in(dict(await found.memo())), []))
    neighbours = defaultdict(list)
    for name, listed in known.items():
        for ancestor, _ in listed.ancestors:  # deleted ones too, which still make siblings
            neighbours[name].append(ancestor)
            neighbours[ancestor].append(name)
    related, unvisited = {found.id}, [found.id]
    while unvisited:
        unvisited += (new := set(neighbours[unvisited.pop()]) - related)
        related |= new
    return await records(client, known, [name for name in known if name in related])


async def records(client: Client, known: dict[str, Listed], wanted: Iterable[str]) -> list[RunRecord]:
    """Of those that still exist."""
    slots, has_worker = asyncio.Semaphore(_AT_ONCE), True

    async def record(name: str) -> RunRecord | None:
        nonlocal has_worker
        async with slots:
            execution, listed = Execution(client, name), known[name]
            if (found := await execution.find()) is None:
                return None
            parent, at = next((each for each in listed.ancestors if each[0] in known), (None, None))
            run = RunRecord(
                name=name,
                status="running",
                labels=await found.memo_value(names.LABELS_MEMO, {}),
                parent=parent,
                forked_at=at,
                created=listed.created,
                updated=found.close_time or found.start_time,
                _id=int(listed.created.timestamp() * 10**6),
            )
            try:  # with no worker, each question would wait for its timeout
                if has_worker or found.status != Status.RUNNING:
                    return dataclasses.replace(run, **await progress(execution, found))
            except NoWorkerError:
                has_worker = False
            except ForkpointError:  # the worker cannot read it
                return dataclasses.replace(run, status="unknown")
            return run

    return [run for run in await asyncio.gather(*map(record, wanted)) if run]


async def progress(execution: Execution, found: Description) -> dict[str, Any]:
    """The fields of a run's record that say how far it is. Until it has ended, a worker must answer."""
    if found.status == Status.RUNNING:
        fields = (await execution.page(0, 0)).fields
        if fields.get("pending_chars", 0) < _MOST_PENDING_CHARS:
            pending = [pending_from(call) for call in await execution.ask(names.PENDING)]
        else:  # too much for one answer
            held = (await execution.journal()).ledger.held() if fields["waiting"] else []
            pending = [call.pending() for call in held]
        return {
            "status": "paused" if fields["waiting"] else "running",
            "position": fields["position"],
            "pending": pending,
        }
    try:
        result, position = await execution.outcome()
    except ForkpointError:
        return {"status": "interrupted"}
    return {"status": result.status if result else "new", "position": position}
