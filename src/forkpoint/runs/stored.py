"""All the runs of one store, whatever their kind."""

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from forkpoint.driver.run import Setup
from forkpoint.errors import NotFoundError
from forkpoint.runs.agent_effects import EquippedRuns
from forkpoint.runs.agents import OpenThreads
from forkpoint.runs.kinds import ALL, Handle, Kind, RunRecord, Selection
from forkpoint.runs.scripts import ScriptRuns
from forkpoint.runs.work import Work
from forkpoint.store.base import Store

_SCRIPT_IDS = 2**32


class StoredRuns(Kind):
    """A script run and an agent run may have one name. The name then means the script run."""

    def __init__(
        self,
        store: Store,
        setup: Setup | None = None,
        *,
        work: Work | None = None,
        serving: bool = False,
        threads: OpenThreads | None = None,
    ) -> None:
        """Closing this closes the store. The other arguments are those of `ScriptRuns` and `AgentRuns`."""
        self.store = store
        self.scripts = ScriptRuns(store, setup, work=work, serving=serving)
        self.agents = EquippedRuns(store, threads, self.scripts.host.setup.toolbox, self.scripts.host.work)

    async def find(self, name: str) -> Handle:
        try:
            return await self.scripts.find(name)
        except NotFoundError:
            if agent := await self.agents.look_up(name):
                return agent
            raise

    async def find_or_create(self, name: str, labels: Mapping[str, str] | None = None) -> Handle:
        return await self.scripts.find_or_create(name, labels)

    async def list(
        self, *, after: int = 0, limit: int | None = None, wanted: Selection = ALL
    ) -> Sequence[RunRecord]:
        """Each kind counts its own ids, so a record's `_id` here holds the latest id of both."""
        last = dict(zip(("agent", "script"), divmod(after, _SCRIPT_IDS), strict=True))
        scripts = await self.scripts.list(after=last["script"], limit=limit, wanted=wanted)
        agents = await self.agents.list(after=last["agent"], limit=limit, wanted=wanted)
        records = []
        for record in itertools.islice(heapq.merge(scripts, agents, key=lambda each: each.created), limit):
            last[record.kind] = record._id
            records.append(replace(record, _id=last["agent"] * _SCRIPT_IDS + last["script"]))
        return records

    async def delete(self, *names: str) -> None:
        found = {name: await self.find(name) for name in names}
        scripts = [name for name, run in found.items() if run.kind == "script"]
        async with self.agents.deleting(*(found.keys() - scripts)):
            await self.scripts.delete(*scripts)

    async def scrub(self) -> None:
        await self.agents.loose_threads.sweep()
        await self.store.scrub()

    async def close(self) -> None:
        try:
            await self.scripts.close()
            await self.agents.close()
        finally:
            self.store.close()
