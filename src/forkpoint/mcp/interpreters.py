"""The runs that an MCP client works with, and how a script that it sends twice is run once.

An MCP request has no key of its own, so a script is known by its text until its ending has been given to the
client. Until then a record, which outlasts the server, holds the script's id.
"""

import asyncio
import contextlib
import hashlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from forkpoint.driver import names
from forkpoint.driver.limits import Limits
from forkpoint.driver.results import Result
from forkpoint.driver.run import Setup
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, NotFoundError
from forkpoint.runs.advancing import ScriptRun
from forkpoint.runs.kinds import Progress
from forkpoint.runs.scripts import ScriptRuns
from forkpoint.store import open_store
from forkpoint.store.base import Record, Store
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import Toolbox

_KEEP_SECONDS = 7 * 24 * 3600
_SECONDS_TO_STOP = 1  # clients kill a server about two seconds after closing its input
_REPEATED = (
    "You had already sent this script, so it was not started again. To run it again, send it once more."
)


class Interpreters:
    def __init__(self, store: Store, setup: Setup) -> None:
        self.runs = ScriptRuns(store, setup, serving=True)
        self.toolbox, self.path = setup.toolbox, store.location
        self.default_name = names.new_name(World(), "mcp")
        """Each server has its own, so that two clients of one store do not meet by accident."""
        self.uncollected = store.records("mcp-uncollected")
        self._arriving = asyncio.Lock()
        self._starting: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, name: str) -> ScriptRun:
        try:
            return await self.runs.find(name)
        except NotFoundError:
            if name != self.default_name:
                raise
        raise NotFoundError(
            "No script has run without a name since this server started. "
            "Give a name; `interpreters` lists them, including any from before a restart."
        )

    async def evaluate(self, name: str, code: str, deadline: float) -> tuple[ScriptRun, Progress]:
        """`deadline` is a time of `time.monotonic`."""
        async with self._arriving:  # so that scripts which were sent together start in their order
            run = await self.runs.find_or_create(name)
            key = f"{run.id} {hashlib.sha256(code.encode(errors='surrogatepass')).hexdigest()}"
            current = await run.unfinished()
            continues = current is not None and current.source == code
            record = Record(key, {"id": current.id if current and continues else World().token()}, about=name)
            if not await self.uncollected.add(record) and not continues:
                record = await self.uncollected.get(key) or record
            id = record.fields["id"]
            ended = await run.has_ended(id)
        if not (continues or ended):
            await self._start(run, code, id, deadline)
        progress = await run.script(code, id, wait=seconds_until(deadline))
        if ended and isinstance(progress, Result):
            progress = replace(progress, notes=[*progress.notes, _REPEATED])
        if isinstance(progress, Result) and progress.status != "paused":
            await self.uncollected.delete(key)
        return run, progress

    async def collected(self, run: ScriptRun) -> None:
        """The client is being given the ending of the run's latest script."""
        id = await run.last_ended()
        records = await self.uncollected.list(about=run.name)
        await self.uncollected.delete(*(each.key for each in records if each.fields["id"] == id))

    async def _start(self, run: ScriptRun, code: str, id: str, deadline: float) -> None:
        async with self._starting[run.id]:
            current = await run.unfinished()
            if (current and current.id == id) or await run.has_ended(id):
                return  # it was sent twice while it waited here
            if (await run.settled(seconds_until(deadline))).status == "running":
                raise BusyError(
                    "This script was not started, because an earlier one is still running. "
                    "Call `resume` to wait for that one, or `cancel` to give it up."
                )
            await run.script(code, id, wait=0)


def seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


@contextlib.asynccontextmanager
async def open_interpreters(
    *, store: str | None, tools: Sequence[Tool], limits: Limits, fsync: bool
) -> AsyncIterator[Interpreters]:
    setup = Setup(toolbox=Toolbox(tools), limits=limits)
    with contextlib.closing(await open_store(store, fsync=fsync)) as opened:
        interpreters = Interpreters(opened, setup)
        await interpreters.uncollected.prune(before=int(time.time() - _KEEP_SECONDS) * 1000, max_blob_bytes=0)
        try:
            yield interpreters
            await interpreters.runs.wind_down(_SECONDS_TO_STOP)
        finally:
            await interpreters.runs.close()
