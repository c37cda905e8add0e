"""The runs on a Temporal server, which `forkpoint worker` carries out, for the commands."""

import contextlib
from typing import Self

from forkpoint.cli.backend import Description, Relative, Settings
from forkpoint.cli.terminal import say
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.results import Result
from forkpoint.errors import UsageError
from forkpoint.temporal.client.runs import TemporalRuns


def temporal_runs(settings: Settings) -> contextlib.AbstractAsyncContextManager[TemporalRuns]:
    if settings.sources.ask:
        raise UsageError("On Temporal the worker has the tools. Give --ask to `forkpoint worker`.")
    if settings.sources:
        say("On Temporal the tools are those of `forkpoint worker`, so the ones given here are not used.")
    return TemporalRuns.connect(settings.temporal, limits=settings.limits, watch=settings.watch, say=say)


class TemporalBackend:
    def __init__(self, settings: Settings) -> None:
        self._opening = temporal_runs(settings)

    async def __aenter__(self) -> Self:
        self._runs = await self._opening.__aenter__()
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._opening.__aexit__(*details)  # type: ignore[arg-type]

    async def run(self, name: str, code: str, id: str) -> Result:
        result = await (await self._runs.find_or_create(name)).script(code, id)
        assert isinstance(result, Result)
        return result

    async def resume(self, name: str, decisions: Decisions) -> Result:
        result = await (await self._runs.find(name)).resume(decisions)
        assert isinstance(result, Result)
        return result

    decide = resume

    async def cancel(self, name: str) -> Result:
        return await (await self._runs.find(name)).cancel()

    async def fork(self, name: str, branch: str, at: int | None) -> None:
        await (await self._runs.find(name)).fork(branch, at)

    async def describe(self, name: str) -> Description:
        run = await self._runs.find(name)
        return Description(
            status=(await run.record()).status,
            result=await run.result(),
            history=await run.history(),
            family=[
                Relative(name=each.name, status=each.status, parent=each.parent, forked_at=each.forked_at)
                for each in await run.family()
            ],
        )
