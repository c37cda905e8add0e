"""The backend for runs on a Temporal server, which `forkpoint worker` carries out."""

import asyncio
from typing import Self

from temporalio.exceptions import TemporalError
from temporalio.service import RPCError

from forkpoint.cli.backend import Description, Relative, Settings
from forkpoint.cli.terminal import say
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.history import moments
from forkpoint.driver.results import Result
from forkpoint.errors import StoreError, UsageError
from forkpoint.store.names import check_name
from forkpoint.temporal.client.run import RemoteRun, connect
from forkpoint.temporal.wire.names import FORKED_AT_MEMO, JOB_WORKFLOW, PARENT_MEMO

_EXECUTIONS_SEARCHED = 5000


class TemporalBackend:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def __aenter__(self) -> Self:
        if self._settings.sources.ask:
            raise UsageError("On Temporal the worker has the tools. Give --ask to `forkpoint worker`.")
        if self._settings.sources:
            say("On Temporal the tools are those of `forkpoint worker`, so the ones given here are not used.")
        self._client = await connect(self._settings.temporal)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, RPCError):
            raise StoreError(f"Temporal refused the request: {error.message}") from error
        if isinstance(error, TemporalError):
            is_storage = type(error).__name__ == "ExternalStorageError"  # the SDK does not export it
            lead = "Check FORKPOINT_PAYLOAD_DIR." if is_storage else "Temporal failed:"
            raise StoreError(f"{lead} {error.cause or error}") from error

    async def run(self, name: str, code: str, id: str) -> Result:
        run = self._run(name)
        return await run.begin(code, id, self._settings.limits) or await run.follow(self._settings.watch, say)

    async def resume(self, name: str, decisions: Decisions) -> Result:
        run = self._run(name)
        await run.decide(decisions)
        return await run.follow(self._settings.watch, say)

    async def decide(self, name: str, decisions: Decisions) -> Result:
        return await self.resume(name, decisions)

    async def cancel(self, name: str) -> Result:
        return await self._run(name).cancel()

    async def fork(self, name: str, branch: str, at: int | None) -> None:
        check_name(branch)
        await self._run(name).fork(branch, at)

    async def describe(self, name: str) -> Description:
        run = self._run(name)
        latest = await run.journal()
        entries, start = latest.since(latest.start), latest.start
        while start and (earlier := await run.previous()):
            run, before = earlier, await earlier.journal()
            entries[:0], start = await before.read(before.start, start), before.start
        family = await self._family(name)
        return Description(
            status=next(each.status for each in family if each.name == name),
            result=latest.ledger.result(),
            history=list(moments(entries, after=start)),
            family=family,
        )

    def _run(self, name: str) -> RemoteRun:
        check_name(name)
        return RemoteRun(self._client, name)

    async def _family(self, name: str) -> list[Relative]:
        """A branch's memo names its parent. The server cannot search memos, so this reads the recent ones."""
        memos = {name: await (await self._run(name).describe()).memo()}
        query = f"WorkflowType = '{JOB_WORKFLOW}' AND ExecutionStatus != 'ContinuedAsNew'"
        async for each in self._client.list_workflows(query, limit=_EXECUTIONS_SEARCHED):
            memos.setdefault(each.id, await each.memo())
        line = [name]
        while (parent := memos[line[-1]].get(PARENT_MEMO)) in memos and parent not in line:
            line.append(parent)
        names = line[-1:]
        for parent in names:
            names += [
                id for id in reversed(memos) if memos[id].get(PARENT_MEMO) == parent and id not in names
            ]
        statuses = await asyncio.gather(*(RemoteRun(self._client, id).status() for id in names))
        return [
            Relative(
                name=id,
                status=status,
                parent=memos[id].get(PARENT_MEMO),
                forked_at=memos[id].get(FORKED_AT_MEMO),
            )
            for id, status in zip(names, statuses, strict=True)
        ]
