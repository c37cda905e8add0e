"""The store as a whole: every call that waits, and how many runs there are of each status.

Runs at rest, which are nearly all of a large store, are counted and searched by the store's indexes. Only
unfinished runs and agent runs are kept here, without their arguments, and each is read again only when it has
changed.
"""

import asyncio
import bisect
import heapq
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from forkpoint.driver.results import PendingCall
from forkpoint.errors import NotFoundError, StoreError
from forkpoint.runs.agents import AgentRun
from forkpoint.runs.kinds import RunRecord
from forkpoint.runs.latest import Latest
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.work import Work, finishes
from forkpoint.store.base import Record

T = TypeVar("T")

_PATIENCE_SECONDS = 2
_SLOW_SECONDS = 0.05
_KEPT_ANSWERS = 16
_FACETS = 200


class Wait(NamedTuple):
    """A waiting call, less its arguments. These sort oldest first."""

    since: int
    run: str
    order: int
    id: str
    tool: str


class Waiting(NamedTuple):
    run: RunRecord
    call: PendingCall
    wait: Wait


@dataclass(frozen=True, kw_only=True)
class Inbox:
    calls: list[Waiting]
    last: Wait | None
    """Where the page ends, if another follows."""
    total: int
    """How many calls pass the filters, on all pages."""
    tools: list[tuple[str, int]]
    """The commonest, each with how many calls there would be if it were the chosen tool."""
    labels: list[tuple[tuple[str, str], int]]
    unread: int = 0
    """How many runs have yet to be looked at, and so are missing from all this."""


@dataclass(frozen=True, kw_only=True)
class Listing:
    runs: list[RunRecord]
    waiting: list[int]
    """For each of those runs, how many of its calls wait."""
    next: tuple[int, int] | None
    counts: dict[str, int]
    unread: int


class _Known(NamedTuple):
    record: RunRecord
    waits: list[Wait]

    @property
    def group(self) -> str:
        """Its status, except that a run counts as paused while any of its calls waits."""
        return "paused" if self.waits else self.record.status


class Overview:
    def __init__(self, runs: StoredRuns, work: Work) -> None:
        self._runs, self._store, self._work = runs, runs.store, work
        self._latest = Latest(runs.store)
        self._scripts: dict[int, _Known] = {}
        self._agents: dict[int, _Known] = {}
        self._heads: dict[int, int] = {}
        self._reports: dict[int, Record] = {}
        self._running: set[int] = set()
        self._revision: object = None
        self._looking: asyncio.Task[None] | None = None
        self._rest_until = 0.0
        self._unread = 1
        """Until the first look has counted them, all that is known is that there may be some."""
        self._answers: dict[object, Any] = {}
        """Emptied by any change."""

    async def inbox(
        self, *, tool: str | None, labels: Mapping[str, str], after: tuple[int, str, int] | None, limit: int
    ) -> Inbox:
        """`after` is the first three fields of the last `Wait` on the previous page."""
        await self._catch_up()
        known = (each for kind in (self._scripts, self._agents) for each in kind.values())
        key = ("inbox", tool, *labels.items(), after, limit)
        return await self._answer(key, lambda: self._page(known, tool, labels, after, limit, self._unread))

    async def inbox_of(
        self,
        name: str,
        *,
        tool: str | None,
        labels: Mapping[str, str],
        after: tuple[int, str, int] | None,
        limit: int,
    ) -> Inbox:
        """The same for one run, at no cost for the others."""
        known = await self._known(await (await self._runs.find(name)).record())
        return await self._page([known], tool, labels, after, limit, 0)

    async def waiting(self) -> int:
        """How many calls wait in all."""

        async def count() -> int:
            return sum(len(each.waits) for kind in (self._scripts, self._agents) for each in kind.values())

        await self._catch_up(patience=0.1)
        return await self._answer("waiting", count)

    async def listing(
        self,
        *,
        text: str,
        labels: Mapping[str, str],
        status: str | None,
        before: tuple[int, int] | None,
        limit: int,
    ) -> Listing:
        """Newest first. `before` is the previous page's `next`: an id of each kind of run."""

        def matching(kind: dict[int, _Known]) -> list[_Known]:
            named = (each for each in kind.values() if text.lower() in each.record.name.lower())
            return [each for each in named if labels.items() <= each.record.labels.items()]

        def newest(found: Iterable[_Known], below: int) -> list[_Known]:
            wanted = (each for each in found if each.record._id < below and status in (None, each.group))
            return heapq.nlargest(limit + 1, wanted, key=lambda each: each.record._id)

        async def make() -> Listing:
            last = dict(zip(("script", "agent"), before or (2**62, 2**62), strict=True))
            scripts, agents = matching(self._scripts), matching(self._agents)
            counts = Counter(await self._store.count_at_rest(text, labels))
            counts.update(each.group for each in (*scripts, *agents))
            at_rest = await self._store.newest_at_rest(
                text, labels, status=status, before=last["script"], limit=limit + 1
            )
            at_rest = [info for info in at_rest if info.id not in self._scripts]
            scripts += [_Known(record, []) for record in await self._latest.records(at_rest)]
            pages = newest(scripts, last["script"]), newest(agents, last["agent"])
            page = [*heapq.merge(*pages, key=lambda each: each.record.created, reverse=True)]
            last |= {each.record.kind: each.record._id for each in page[:limit]}
            return Listing(
                runs=[each.record for each in page[:limit]],
                waiting=[len(each.waits) for each in page[:limit]],
                next=(last["script"], last["agent"]) if len(page) > limit else None,
                counts=counts,
                unread=self._unread,
            )

        await self._catch_up()
        return await self._answer(("runs", text, *labels.items(), status, before, limit), make)

    async def _page(
        self,
        known: Iterable[_Known],
        tool: str | None,
        labels: Mapping[str, str],
        after: tuple[int, str, int] | None,
        limit: int,
        unread: int,
    ) -> Inbox:
        tools, by_label, waits = Counter[str](), Counter[tuple[str, str]](), list[Wait]()
        for each in known:
            if each.waits and labels.items() <= each.record.labels.items():
                for wait in each.waits:
                    tools[wait.tool] += 1
                    if tool in (None, wait.tool):
                        waits.append(wait)
                        by_label.update(each.record.labels.items())
        waits.sort()
        start = 0 if after is None else bisect.bisect(waits, after, key=lambda wait: wait[:3])
        page = waits[start : start + limit]
        # Arguments are read afresh, with the version that they belong to.
        now: dict[Wait, Waiting] = {}
        for name in {wait.run for wait in page}:
            try:
                record = await (await self._runs.find(name)).record()
            except NotFoundError:
                continue
            calls = {call.id: call for call in record.pending}
            now |= {wait: Waiting(record, calls[wait.id], wait) for wait in (await self._known(record)).waits}
        return Inbox(
            calls=[now[wait] for wait in page if wait in now],
            last=page[-1] if start + limit < len(waits) else None,
            total=len(waits),
            tools=tools.most_common(_FACETS),
            labels=by_label.most_common(_FACETS),
            unread=unread,
        )

    async def _answer(self, key: object, make: Callable[[], Awaitable[T]]) -> T:
        answers = self._answers
        if key not in answers:
            made = await make()
            if len(answers) >= _KEPT_ANSWERS:
                del answers[next(iter(answers))]
            answers[key] = made
        answer: T = answers[key]
        return answer

    async def _catch_up(self, patience: float = _PATIENCE_SECONDS) -> None:
        """A look that is under way may have missed what the caller has just done, so another follows it."""
        for _ in range(2):
            if self._looking is None or self._looking.done():
                if time.monotonic() < self._rest_until:
                    return
                self._looking = self._work.start(self._look(), counted=False)
                if await finishes(looking := self._looking, patience) and not looking.cancelled():
                    looking.result()
                return
            if not await finishes(self._looking, patience):
                return

    async def _look(self) -> None:
        began, revision = time.process_time(), await self._store.revision()
        heads, reports = self._heads, self._reports
        if changed := revision != self._revision:
            heads = await self._store.unfinished_heads()
            reports = {record.id: record for record in await self._runs.agents.names.list()}
            self._answers = {}
        # A writer that dies changes a run's status without writing anything.
        stale = {id for id in self._running if id in heads}
        if changed:
            stale |= {id for id, head in heads.items() if self._heads.get(id) != head}
            self._scripts = {id: known for id, known in self._scripts.items() if id in heads}
            self._agents = {id: known for id, known in self._agents.items() if id in reports}
        # A store with very many unfinished runs is slow to survey, and must leave time for other work.
        rest = 4 * cost if (cost := time.process_time() - began) > _SLOW_SECONDS else 0
        self._unread = len(stale - self._scripts.keys()) + len(reports.keys() - self._agents.keys())
        for id in sorted(stale):
            self._unread -= id not in self._scripts
            infos = [info for info in await self._store.runs(after=id - 1, limit=1) if info.id == id]
            for record in await self._latest.records(infos):
                await self._note(self._scripts, record)
            await asyncio.sleep(0)
        self._running = {
            id for id in stale if id in self._scripts and self._scripts[id].record.status == "running"
        }
        for id, stored in reports.items():
            known = self._agents.get(id)
            self._unread -= known is None
            if (
                known is None
                or known.record.status == "running"
                or (changed and (known.waits or stored != self._reports.get(id)))
            ):
                await self._note(self._agents, await AgentRun(self._runs.agents, stored).described(stored))
                await asyncio.sleep(0)
        if changed:
            self._answers = {}
        self._revision, self._heads, self._reports = revision, heads, reports
        self._rest_until = time.monotonic() + rest

    async def _note(self, kind: dict[int, _Known], record: RunRecord) -> None:
        if kind.get(record._id) != (known := await self._known(record)):
            kind[record._id], self._answers = known, {}

    async def _known(self, record: RunRecord) -> _Known:
        try:
            since = await self._since(record) if record.pending else {}
        except (NotFoundError, StoreError):  # it was deleted or damaged meanwhile
            since = {}
        created = round(record.created.timestamp() * 1000)  # a branch's calls have waited in it since then
        waits = [
            Wait(max(since[call.id], created), record.name, _order(call), call.id, call.tool)
            for call in record.pending
            if call.id in since
        ]
        return _Known(replace(record, pending=[]), waits)

    async def _since(self, record: RunRecord) -> dict[str, int]:
        """When each call began to wait, if it has been waiting all the time since the record was made."""
        if record.kind == "agent":
            stored = await self._runs.agents.names.get(record.name)
            pending = (await self._runs.agents.report_in(stored))["pending"] if stored else {}
            return {id: call.get("since") or 0 for id, call in pending.items()}
        journal = await self._store.journal(record.name)
        ledger = await self._latest.ledger(journal)
        if ledger.taken_by:  # a branch has committed the script, so nothing can be decided here
            return {}
        held = [call for call in ledger.held() if call.held_at <= record.position]
        times = {at: (await journal.read(at - 1, at))[0].time for at in {call.held_at for call in held}}
        return {call.pending_id: times[call.held_at] for call in held}


def _order(call: PendingCall) -> int:
    """A script numbers its calls, and an agent gives them hexadecimal ids. Both sort as they should."""
    return int(call.id.partition(".")[0], 36)
