"""Streams of events. They poll the store, so they also see what other processes write to it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from forkpoint.errors import NotFoundError
from forkpoint.runs.kinds import Handle, RunRecord
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.views import View
from forkpoint.runs.waiting import Watch
from forkpoint.runs.work import POLL_SECONDS, Work
from forkpoint.server.replies import EventStream, Refusal, event, notice_json, run_json

MAX_STREAMS = 256
_KEEP_ALIVE_SECONDS = 15

_Key = tuple[str, int]
"""A run's kind and id."""


class Watcher:
    def __init__(self, runs: StoredRuns, work: Work) -> None:
        self._source, self._work = runs, work
        self._runs: dict[_Key, RunRecord] = {}
        """Replaced and never changed, so a stream can keep the one that it last sent."""
        self._heads: dict[int, int] = {}
        self._revision: object = None
        self._looked = 0.0
        self._looking = asyncio.Lock()
        self._streams = 0

    def all_runs(self, seconds: float | None) -> EventStream:
        sent: dict[_Key, RunRecord] | None = None

        async def news() -> str:
            nonlocal sent
            runs = await self._current(fresh=sent is None)
            if runs is sent:
                return ""
            before = sent or {}
            events = [event("deleted", {"name": run.name}) for id, run in before.items() if id not in runs]
            events += [event("run", run_json(run)) for id, run in runs.items() if before.get(id) is not run]
            if sent is None:
                events.append(event("ready", {}))
            sent = runs
            return "".join(events)

        return self._stream(news, seconds)

    def one_run(self, run: Handle, after: int, seconds: float | None) -> EventStream:
        view, sent = View(run.read), None

        async def news() -> str | None:
            nonlocal after, sent
            try:
                record = run_json(await run.record())
                await view.catch_up()
            except NotFoundError:
                return None
            moments = view.moments(after, view.ledger.position)
            after += len(moments)
            events = [event("moment", moment, moment["position"]) for moment in moments]
            if record != sent:
                events.append(event("run", sent := record))
            return "".join(events)

        return self._stream(news, seconds, event("deleted", {"name": run.name}))

    def waiting_calls(self, labels: Mapping[str, str] | None, seconds: float | None) -> EventStream:
        batches, is_first = Watch(self._source, labels).follow(), True

        async def news() -> str:
            nonlocal is_first
            events = [event("pending", notice_json(each)) for each in await anext(batches)]
            events, is_first = events + [event("ready", {})] * is_first, False
            return "".join(events)

        return self._stream(news, seconds)

    async def _current(self, *, fresh: bool) -> dict[_Key, RunRecord]:
        """Streams share one look at the store, but a new one must see what its client has just done."""
        async with self._looking:
            if fresh or time.monotonic() - self._looked >= POLL_SECONDS / 2:
                await self._look()
                self._looked = time.monotonic()
        return self._runs

    async def _look(self) -> None:
        store, runs = self._source.store, self._runs
        # A writer that dies changes a run's status without writing anything.
        running = [key for key, run in runs.items() if run.status == "running"]
        stale = {id for kind, id in running if kind == "script"}
        revision, heads = await store.revision(), self._heads
        if revision != self._revision:
            heads = await store.heads()
            stale |= {id for id, head in heads.items() if self._heads.get(id) != head}
            gone = {runs[key].name for id in self._heads.keys() - heads if (key := ("script", id)) in runs}
            stale |= {id for (kind, id), run in runs.items() if kind == "script" and run.parent in gone}
        elif not running:
            return
        scripts = self._source.scripts
        if self._revision is None:
            found = [*await scripts.list()]
        else:
            found = [run for id in sorted(stale) for run in await scripts.list(after=id - 1, limit=1)]
        latest = {key: run for key, run in runs.items() if key[0] == "script" and key[1] in heads}
        for run in [*found, *await self._source.agents.list()]:
            old = runs.get(key := (run.kind, run._id))
            latest[key] = old if old and repr(old) == repr(run) else run  # by text, since NaN != NaN
        self._runs = runs if latest == runs else latest
        self._revision, self._heads = revision, heads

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
