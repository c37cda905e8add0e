"""The runs on a Temporal server, as a kind of run for the commands."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Self

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from forkpoint.driver.limits import Limits
from forkpoint.errors import BusyError, StoreError
from forkpoint.journal import Entry
from forkpoint.runs.kinds import ALL, Kind, RunRecord, Selection
from forkpoint.store.names import require_labels
from forkpoint.temporal.client import connection, listing, notes
from forkpoint.temporal.client.execution import Execution
from forkpoint.temporal.client.run import RemoteRun, Site
from forkpoint.temporal.wire.names import LABELS_MEMO

_SECONDS_IN_SILENCE, _SECONDS_TO_DELETE = 3, 300


class TemporalRuns(Kind):
    def __init__(self, site: Site) -> None:
        self._site, self._client = site, site.client

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(
        cls,
        address: str | None,
        *,
        limits: Limits = Limits(),  # noqa: B008 (it is immutable)
        language: str | None = None,
        watch: Callable[[Entry], None] | None = None,
        say: Callable[[str], None] = lambda text: None,
    ) -> AsyncIterator[Self]:
        """See `Site` for the arguments. Temporal's errors leave the block as forkpoint's."""
        client = await connection.connect(address)
        with connection.errors_explained():
            yield cls(Site(client=client, limits=limits, language=language, watch=watch, say=say))

    async def find(self, name: str) -> RemoteRun:
        run = RemoteRun(self._site, name)
        await Execution(self._client, name).describe()
        return run

    async def find_or_create(self, name: str, labels: Mapping[str, str] | None = None) -> RemoteRun:
        run = RemoteRun(self._site, name, labels)
        if labels and (found := await Execution(self._client, name).find()):
            require_labels(name, await found.memo_value(LABELS_MEMO, {}), labels)
        return run

    async def list(
        self, *, after: int = 0, limit: int | None = None, wanted: Selection = ALL
    ) -> Sequence[RunRecord]:
        known = await listing.search(self._client)
        runs = await listing.records(self._client, known, known)
        return [run for run in runs if run._id > after and wanted.has(run)][:limit]

    async def delete(self, *names: str) -> None:
        for name in names:
            await self.find(name)
            execution = Execution(self._client, name)
            if (await listing.progress(execution, await execution.describe()))["status"] == "running":
                raise BusyError(f"The run {name!r} is running. Cancel its script first.")
        await asyncio.gather(*map(self._delete, names))
        # Until a run has gone, the same `run` command would find it and print its old result.
        note = "Waiting for the server, which may take a minute to delete a run that has just ended."
        timer = asyncio.get_running_loop().call_later(_SECONDS_IN_SILENCE, self._site.say, note)
        try:
            async with asyncio.timeout(_SECONDS_TO_DELETE):
                for name in names:
                    while await Execution(self._client, name).find():
                        await asyncio.sleep(0.2)
        except TimeoutError:
            raise StoreError(f"The server has agreed to delete {name!r}, but has not done so yet.") from None
        finally:
            timer.cancel()

    async def _delete(self, name: str) -> None:
        latest = Execution(self._client, name)
        run_ids = [id for each in (await listing.search(self._client, name)).values() for id in each.run_ids]
        ours = [(name, id) for id in dict.fromkeys([*run_ids, (await latest.describe()).run_id])]
        about = self._client.list_workflows(f"WorkflowId STARTS_WITH '{notes.prefix(name)}'")
        # A claim holds only names, and must outlast the run, or a second branch could commit meanwhile.
        unclaimed = [(each.id, each.run_id) async for each in about if "-claim-" not in each.id]
        for id, run_id in [*ours, *unclaimed]:
            request = DeleteWorkflowExecutionRequest(
                namespace=self._client.namespace,
                workflow_execution=WorkflowExecution(workflow_id=id, run_id=run_id),
            )
            try:
                await self._client.workflow_service.delete_workflow_execution(request, retry=True)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
