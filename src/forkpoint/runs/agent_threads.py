"""Makes sure that no agent's thread outlives its run, though names and threads are written apart.

A thread has no name for a moment while it is being forked or deleted, and a kill would leave it so for ever.
So it is first noted as *loose*, together with the run whose data it holds. Once that run has gone, the next
deletion takes the thread too.
"""

import asyncio
import importlib
import json
from collections.abc import Mapping
from typing import Any, Protocol

from forkpoint.errors import MissingExtraError
from forkpoint.store.base import AGENT_DECISIONS, AGENT_RUNS, Record, Store


class Source(Protocol):
    name: str
    thread: str


class LooseThreads:
    def __init__(self, store: Store) -> None:
        self._store, self._notes = store, store.records("loose-threads")

    async def note(self, sources: Mapping[str, Source]) -> None:
        """For each thread, the run whose data it holds. The caller owns those runs."""
        if sources:
            await _saver_module()  # if the thread could not be deleted, its name must not be
        for thread, run in sources.items():
            note = Record(thread, {"run": run.name, "thread": run.thread})
            if not await self._notes.add(note):
                await self._notes.update(note)

    async def keep(self, *threads: str) -> None:
        """They have names of their own now."""
        await self._notes.delete(*threads)

    async def sweep(self) -> None:
        if not (notes := await self._notes.list()):
            return
        # Read after the notes, and in one go: a fork adds its names while its parent is still there.
        named = {record.fields.get("thread") for record in await self._store.records(AGENT_RUNS).list()}
        if not (notes := [note for note in notes if note.fields["thread"] not in named]):
            return
        decisions = self._store.records(AGENT_DECISIONS)
        async with (await _saver_module()).open_saver(self._store) as saver:
            for note in notes:
                if note.key not in named:
                    await saver.adelete_thread(note.key)
                    stored = await decisions.list(about=note.fields["run"])
                    await decisions.delete(*(each.key for each in stored if each.key.startswith(note.key)))
                await self._notes.delete(note.key)


def ancestors_in(record: Record) -> list[str]:
    """The threads that an agent run descends from, nearest first. Release 0.1.0 recorded only the nearest."""
    if "ancestors" in record.fields:
        return [*record.fields["ancestors"]]
    return json.loads(origin)[:1] if (origin := record.fields.get("origin")) else []


async def _saver_module() -> Any:
    try:
        return await asyncio.to_thread(importlib.import_module, "forkpoint.runs.agent_saver")
    except ImportError as error:
        raise MissingExtraError.of("langchain", error) from error
