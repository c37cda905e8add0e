"""Streams of events. They poll the store, so they also see what other processes write to it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from forkpoint.errors import NotFoundError
from forkpoint.server.replies import EventStream, Refusal, event
from forkpoint.server.views import View, run_json
from forkpoint.server.work import Work
from forkpoint.store.base import RunInfo, Store, StoredJournal

POLL_SECONDS = 0.1
MAX_STREAMS = 256
_KEEP_ALIVE_SECONDS = 15


class Watcher:
    def __init__(self, store: Store, work: Work) -> None:
        self._store, self._work = store, work
        self._runs: dict[int, RunInfo] = {}
        """Replaced and never changed, so a stream can keep the one that it last sent."""
        self._heads: dict[int, int] = {}
        self._unsettled: set[int] = set()
        self._revision: object = None
        self._looked = 0.0
        self._looking = asyncio.Lock()
        self._streams = 0

    def all_runs(self, seconds: float | None) -> EventStream:
        sent: dict[int, RunInfo] | None = None

        async def news() -> str:
            nonlocal sent
            runs = await self._current(fresh=sent is None)
            if runs is sent:
                return ""
            before = sent or {}
            events = [event("deleted", {"name": run.name}) for id, run in before.items() if id not in runs]
            events += [event("run", run_json(run)) for id, run in runs.items() if before.get(id) != run]
            if sent is None:
                events.append(event("ready", {}))
            sent = runs
            return "".join(events)

        return self._stream(news, seconds)

    def one_run(self, source: StoredJournal, after: int, seconds: float | None) -> EventStream:
        view, sent = View(source), None

        async def news() -> str | None:
            nonlocal after, sent
            try:
                await view.catch_up()
                info = await source.info()
            except NotFoundError:
                return None
            moments = view.moments(after, view.ledger.position)
            after += len(moments)
            events = [event("moment", moment, moment["position"]) for moment in moments]
            if info != sent and info.position <= after:
                events.append(event("run", run_json(sent := info)))
            return "".join(events)

        return self._stream(news, seconds, event("deleted", {"name": source.name}))

    async def _current(self, *, fresh: bool) -> dict[int, RunInfo]:
        """Streams share one look at the store, but a new one must see what its client has just done."""
        async with self._looking:
            if fresh or time.monotonic() - self._looked >= POLL_SECONDS / 2:
                await self._look()
                self._looked = time.monotonic()
        return self._runs

    async def _look(self) -> None:
        # A writer that dies changes a run's status without writing anything.
        stale, runs = set(self._unsettled), self._runs
        revision, heads = await self._store.revision(), self._heads
        if revision != self._revision:
            heads = await self._store.heads()
            stale |= {id for id, head in heads.items() if self._heads.get(id) != head}
            if gone := {run.name for id, run in runs.items() if id not in heads}:
                stale |= {id for id, run in runs.items() if run.parent in gone}
                runs = {id: run for id, run in runs.items() if id in heads}
        changed = {}
        for count, id in enumerate(sorted(stale), 1):
            for info in await self._store.runs(after=id - 1, limit=1):
                if info.id == id and info != runs.get(id):
                    changed[id] = info
            if count % 100 == 0:
                await asyncio.sleep(0)
        self._runs = runs | changed if changed else runs
        self._revision, self._heads = revision, heads
        self._unsettled = {id for id in stale if id in self._runs and self._runs[id].status == "running"}

    def _stream(
        self, news: Callable[[], Awaitable[str | None]], seconds: float | None, last: str = ""
    ) -> EventStream:
        """`news` gives the events since it was last called, or None to end the stream with `last`."""
        if self._streams >= MAX_STREAMS:
            raise Refusal(429, "too_many", f"The server has {MAX_STREAMS} open streams. Close one.")

        async def follow() -> AsyncIterator[str]:
            began = spoke = time.monotonic()
            self._streams += 1
            try:
                while not self._work.stopping:
                    if (events := await news()) is None:
                        yield last
                        return
                    if events or time.monotonic() - spoke > _KEEP_ALIVE_SECONDS:
                        yield events or ": still here\n\n"
                        spoke = time.monotonic()
                    if seconds is not None and time.monotonic() - began >= seconds:
                        return
                    await asyncio.sleep(POLL_SECONDS)
            finally:
                self._streams -= 1

        return EventStream(follow())
