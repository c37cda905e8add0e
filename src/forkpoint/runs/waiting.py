"""Noticing each call that begins to wait for a person, in whichever process its script is running.

It is read from the store and not told by the worker, so no crash can come between the wait and its notice.
"""

import asyncio
import contextlib
import inspect
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from forkpoint import values
from forkpoint.driver.results import PendingCall, pending_json
from forkpoint.errors import BusyError, NotFoundError, StoreError
from forkpoint.runs.finding import UNFINISHED, one, unfinished
from forkpoint.runs.kinds import RunRecord, Selection
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.work import POLL_SECONDS
from forkpoint.store.base import Record
from forkpoint.tools.options import is_async

log = logging.getLogger("forkpoint.runs")

_REST_FACTOR = 10
"""A look is followed by a rest this many times as long, so that a large store does not use up a core."""
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 60.0


@dataclass(frozen=True, kw_only=True)
class Waiting:
    """A call that waits for a decision."""

    run: RunRecord
    call: PendingCall
    key: str
    """The same in every process, and different for any other wait in the store, even of the same call."""


class Watch:
    """The calls that are waiting. Looking again reads the journals of only those runs that have changed."""

    def __init__(self, runs: StoredRuns, labels: Mapping[str, str] | None = None) -> None:
        self._runs, self._store, self._wanted = runs, runs.store, Selection(labels=labels)
        self._records: dict[int, RunRecord] = {}
        self._waiting: dict[str, Waiting] = {}
        self._revision: object = None
        self._cost = 0.0

    async def look(self) -> dict[str, Waiting]:
        """By key, with the oldest runs first."""
        began, revision = time.monotonic(), await self._store.revision()
        if revision == self._revision:
            self._cost = 0
            return self._waiting
        infos, known = await unfinished(self._store, self._wanted.labels), self._records
        for id in known.keys() - infos.keys():  # its status may have changed between two of those listings
            if (info := await one(self._store, id)) and info.status in UNFINISHED:
                infos[id] = info
        changed = [
            info for id, info in infos.items() if id not in known or known[id].position != info.position
        ]
        fresh = {record._id: record for record in await self._runs.scripts.host.latest.records(changed)}
        self._records = {id: fresh.get(id) or known[id] for id in infos}
        for id in [id for id, record in fresh.items() if record.status == "damaged"]:
            del self._records[id]  # the store may only have been out of reach
        records = [*self._records.values(), *await self._runs.agents.list(wanted=self._wanted)]
        self._waiting = {each.key: each for record in records for each in _waiting_in(record)}
        self._revision, self._cost = revision, time.monotonic() - began
        return self._waiting

    async def rest(self) -> None:
        await asyncio.sleep(max(POLL_SECONDS, self._cost * _REST_FACTOR))

    async def follow(self) -> AsyncIterator[list[Waiting]]:
        """First all that wait, and then for ever those that are new, which may be none."""
        told: dict[str, Waiting] = {}
        while True:
            waiting = await self.look()
            yield [] if waiting is told else [each for key, each in waiting.items() if key not in told]
            told = waiting
            await self.rest()

    async def still_waits(self, key: str) -> bool:
        """As of now. A key that has gone never comes back."""
        kind, id, _ = key.split("-", 2)
        if kind == "agent":
            records = await self._runs.agents.list(after=int(id) - 1, limit=1)
        else:
            records = await self._runs.scripts.list(after=int(id) - 1, limit=1)
        if any(record._id == int(id) and record.status == "damaged" for record in records):
            return True  # or the store is out of reach
        return any(each.key == key for record in records for each in _waiting_in(record))


def _waiting_in(run: RunRecord) -> list[Waiting]:
    return [
        Waiting(run=run, call=call, key=f"{run.kind}-{run._id}-{call.id}-{asked}")
        for call, asked in zip(run.pending, run._asked, strict=True)
    ]


class Announcer:
    """Calls a hook for each waiting call, until it has once returned for that call, in any process.

    A record notes that it has. Whoever is calling the hook owns the record, so workers do not both call it.
    """

    def __init__(
        self, runs: StoredRuns, hook: Callable[[Waiting], object], name: str, labels: Mapping[str, str] | None
    ) -> None:
        self._watch, self._hook = Watch(runs, labels), hook
        self._notes = runs.store.records(f"announced {values.dump_json(name)}")
        self._done: set[str] = set()
        self._retries: dict[str, tuple[float, float]] = {}
        """For a call whose hook has failed: when to try again, and how long that wait is."""

    async def run(self) -> None:
        noted = {note.key for note in await self._notes.list()}
        while True:
            try:
                waiting = await self._watch.look()
                for key in noted - waiting.keys():
                    if not await self._watch.still_waits(key):  # another worker may watch other labels
                        await self._notes.delete(key)
                    self._done.discard(key)
                    self._retries.pop(key, None)
                noted = set(waiting)
                for key in [key for key in waiting if key not in self._done]:
                    if self._retries.get(key, (0, 0))[0] <= time.monotonic():
                        await self._announce(waiting[key])
            except StoreError as error:
                log.warning("Waiting calls cannot be announced until the store is back: %s", error)
                await asyncio.sleep(_FIRST_RETRY_SECONDS)
            await self._watch.rest()

    async def _announce(self, waiting: Waiting) -> None:
        key, notes = waiting.key, self._notes
        note = await notes.get(key)
        if note and note.fields["done"]:
            return self._done.add(key)
        if note is None:
            await notes.add(Record(key, {"done": False}))
        with contextlib.suppress(BusyError, NotFoundError):  # another worker is at it, or the call has gone
            async with notes.own(key):
                note = await notes.get(key)
                if note and not note.fields["done"] and await self._watch.still_waits(key):
                    if not await self._call_hook(waiting):
                        return None
                    await notes.update(Record(key, {"done": True}))
                self._done.add(key)
        return None

    async def _call_hook(self, waiting: Waiting) -> bool:
        try:
            hook = self._hook
            called = hook(waiting) if is_async(hook) else await asyncio.to_thread(hook, waiting)
            if inspect.isawaitable(called):
                await called
        except Exception:
            wait = self._retries.get(waiting.key, (0, 0))[1] * 2
            wait = min(wait or _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
            self._retries[waiting.key] = time.monotonic() + wait, wait
            message = "The hook failed for call %s of the run %r. It is called again in %g s."
            log.exception(message, waiting.call.id, waiting.run.name, wait)
            return False
        return True


def announced_json(each: Waiting) -> dict[str, Any]:
    [call] = pending_json([each.call])
    return {"key": each.key, "name": each.run.name, "labels": dict(each.run.labels), "call": call}
