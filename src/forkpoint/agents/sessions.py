"""Takes a model's scripts to their runs, so that a script which is sent twice runs once.

A *session* is an ordinary run. A script is known by the id of the model's call. Some calls have none, as
over MCP. Such a script is known by its text until its ending has been returned, and until then a record,
which outlasts the process, holds its id.
"""

import asyncio
import hashlib
import time
import weakref
from collections.abc import Mapping
from typing import Literal

from forkpoint.agents import replies
from forkpoint.agents.offer import Offer, Request
from forkpoint.agents.replies import Reply
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.nesting import Nest
from forkpoint.driver.run import Setup
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError
from forkpoint.runs.advancing import ScriptRun
from forkpoint.runs.kinds import Progress, Unfinished
from forkpoint.runs.scripts import ScriptRuns
from forkpoint.store.base import Record, Store
from forkpoint.tools.tool import BadArguments

_KEEP_SECONDS = 7 * 24 * 3600
_REPEATED = (
    "You had already sent this script, so it was not started again. To run it again, send it once more."
)


class Sessions:
    """For one event loop."""

    def __init__(self, store: Store, offer: Offer, setup: Setup, *, serving: bool, if_blocked: str) -> None:
        """`if_blocked` tells the model what to do about an earlier script that is in the way."""
        self.runs = ScriptRuns(store, setup, serving=serving)
        self._store, self._setup, self._offer, self._if_blocked = store, setup, offer, if_blocked
        self._uncollected = store.records("uncollected-scripts")
        self._pruned = False
        self._locks = weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    async def call(
        self,
        name: str,
        arguments: object,
        call_id: str | None = None,
        *,
        deadline: float | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Reply:
        """What the model can put right is a reply, and all else raises.

        At the `deadline`, a time of `time.monotonic`, the reply says that the script is still running.
        """
        try:
            request = self._offer.read(arguments)
        except BadArguments as error:
            return replies.refusal(error)
        async with self._lock(name, "arriving"):  # so that scripts which were sent together keep their order
            run = await self.runs.find_or_create(name, labels)
            by_text = None if call_id or request.preview else await self._known_by_text(run, request.code)
            id = by_text.fields["id"] if by_text else call_id or ""
            stands = None if request.preview else await _standing(run, id)
        progress = None
        try:
            if request.preview:
                return await self._preview(run, request, deadline)
            if stands is None:
                progress = await self._start(run, request, id, deadline)
        except ConflictError as error:
            return replies.refusal(error)
        if progress is None or isinstance(progress, Unfinished):
            progress = await run.script(request.code, id, wait=seconds_until(deadline))
        reply = await self._reply(run, progress)
        if by_text and reply.status in ("done", "error"):
            await self._uncollected.delete(by_text.key)
        return replies.noted(reply, _REPEATED) if by_text and stands == "ended" else reply

    async def call_nested(
        self, nest: Nest, arguments: object, call_id: str | None, labels: Mapping[str, str]
    ) -> Reply:
        """In the session that belongs to a tool's call. It ends the tool's attempt instead of pausing."""
        await nest.prepare(self._store, self._setup)
        id = call_id or nest.script_id(repr(arguments))
        reply = await self.call(nest.name, arguments, id, labels={**nest.labels, **labels})
        if reply.status == "refused":
            return reply
        run = await self.runs.find(nest.name)

        async def resume(decisions: Decisions | None) -> Reply:
            return await self.reply(run, await run.pass_down(decisions))

        async def position() -> int:
            return (await run.record()).position

        return await nest.pass_up(reply, resume, position)

    async def reply(self, run: ScriptRun, progress: Progress) -> Reply:
        """For how far the run's latest script has got. If that has ended, its text is free to run again."""
        reply = await self._reply(run, progress)
        if reply.status in ("done", "error") and (records := await self._uncollected.list(about=run.name)):
            id = await run.last_ended()
            await self._uncollected.delete(*(each.key for each in records if each.fields["id"] == id))
        return reply

    async def _reply(self, run: ScriptRun, progress: Progress) -> Reply:
        if not isinstance(progress, Unfinished):
            return replies.of_result(progress)
        if progress.status == "interrupted":
            raise NotFoundError(progress.note)
        return replies.still_running((await run.record()).pending)

    async def _known_by_text(self, run: ScriptRun, code: str) -> Record:
        if not self._pruned:
            self._pruned = True
            await self._uncollected.prune(before=int(time.time() - _KEEP_SECONDS) * 1000, max_blob_bytes=0)
        key = f"{run.id} {hashlib.sha256(code.encode(errors='surrogatepass')).hexdigest()}"
        current = await run.unfinished()
        continues = current is not None and current.source == code
        record = Record(key, {"id": current.id if current and continues else World().token()}, about=run.name)
        if await self._uncollected.add(record) or continues:
            return record
        return await self._uncollected.get(key) or record

    async def _start(
        self, run: ScriptRun, request: Request, id: str, deadline: float | None
    ) -> Progress | None:
        """None if it was sent twice, and has started while it waited here."""
        async with self._lock(run.name, "starting"):
            if await _standing(run, id):
                return None
            await self._await_turn(run, deadline)
            if request.repair:
                return await run.repair(request.code, id, allow_changed=request.allow_changed, wait=0)
            return await run.script(request.code, id, wait=0)

    async def _preview(self, run: ScriptRun, request: Request, deadline: float | None) -> Reply:
        async with self._lock(run.name, "starting"):
            await self._await_turn(run, deadline)
            try:
                async with asyncio.timeout(seconds_until(deadline)):
                    plan = await run.preview(
                        request.code, repair=request.repair, allow_changed=request.allow_changed
                    )
            except TimeoutError:
                return replies.refusal("The preview took too long, and was given up. It had no effect.")
        return replies.of_plan(plan)

    async def _await_turn(self, run: ScriptRun, deadline: float | None) -> None:
        status = (await run.settled(seconds_until(deadline))).status
        if status == "running" or await run.unfinished():
            state = {"running": "is still running", "paused": "waits for a decision"}.get(status)
            raise ConflictError(
                f"This script was not started, because an earlier one {state or 'has not finished'}. "
                f"{self._if_blocked}"
            )

    def _lock(self, name: str, purpose: str) -> asyncio.Lock:
        return self._locks.setdefault((name, purpose), asyncio.Lock())


async def _standing(run: ScriptRun, id: str) -> Literal["begun", "ended"] | None:
    if (current := await run.unfinished()) and current.id == id:
        return "begun"
    return "ended" if await run.has_ended(id) else None


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)
