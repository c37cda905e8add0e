"""One workflow of `forkpoint worker`, in Temporal's terms: starting it, asking it, reading its journal."""

import uuid
from datetime import timedelta
from typing import Any

from temporalio import client, exceptions
from temporalio.api.enums.v1 import WorkflowIdReusePolicy as Reuse
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from forkpoint.driver.ledger import Ledger
from forkpoint.driver.limits import Limits
from forkpoint.driver.results import Result
from forkpoint.driver.run import Run, Setup
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, NotFoundError, StoreError, UsageError
from forkpoint.journal import Entry, load
from forkpoint.temporal.client.connection import task_queue
from forkpoint.temporal.wire import answers, journals, names, payloads
from forkpoint.temporal.wire.state import State
from forkpoint.temporal.workflows.jobs import Job
from forkpoint.tools.toolbox import Toolbox

Description = client.WorkflowExecutionDescription

_QUERY_TIMEOUT = timedelta(seconds=20)
_NO_WORKER = (RPCStatusCode.FAILED_PRECONDITION, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)


class NoWorkerError(BusyError):
    """Only a worker can say what a history means."""


class LocalRun(Run):
    """A copy of a workflow's run, on which the driver can work here. It has no tools."""

    def __init__(self, carried: journals.CarriedJournal, name: str, job: Job | None = None) -> None:
        limits = Limits(**job.get("limits", {})) if job else Limits()
        super().__init__(carried, World(), Setup(toolbox=Toolbox(()), limits=limits))
        self.carried, self._name = carried, name

    @property
    def name(self) -> str:
        return self._name

    async def ledger(self) -> Ledger:
        return self.carried.ledger  # without computing its scripts again

    def earlier(self, job: Job) -> list[str]:
        """For the job that follows this one."""
        return sorted({*job.get("earlier", ()), *self.carried.ended()})


class Execution:
    """The latest history under a workflow id, or with `run_id`, a particular one."""

    def __init__(
        self,
        connection: client.Client,
        name: str,
        run_id: str | None = None,
        *,
        kind: str | None = names.JOB_WORKFLOW,
    ) -> None:
        """`kind` is the type that the workflow must have, if any."""
        self._client, self._name, self._kind = connection, name, kind
        self.handle = connection.get_workflow_handle(name, run_id=run_id)
        context = WorkflowSerializationContext(namespace=connection.namespace, workflow_id=name)
        self._converter = connection.data_converter.with_context(context)

    async def find(self) -> Description | None:
        try:
            found = await self.handle.describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
                return None
            raise
        if self._kind not in (None, found.workflow_type):
            raise ConflictError(f"{self._name!r} is a {found.workflow_type} workflow, not a forkpoint run.")
        return found

    async def describe(self) -> Description:
        if (found := await self.find()) is None:
            raise NotFoundError(
                f"There is no run named {self._name!r} in namespace {self._client.namespace}."
            )
        return found

    async def start(
        self,
        job: Job,
        run: Run | None,
        memo: dict[str, Any],
        *,
        after: Description | None = None,
        queue: str | None = None,
    ) -> "Execution":
        """Goes on from `run`, which was read from the workflow `after`: this one's last, or its parent."""
        job["token"] = uuid.uuid4().hex
        args = [job, run and (await journals.pack_whole(run.journal)).dump()]
        for with_record in (True, False):  # the heap may be smaller than all the results that led to it
            if run and self._excess(args):
                async with run.quiet() as replica:
                    args = [job, (await journals.pack_heap(replica, with_record=with_record)).dump()]
        if size := self._excess(args):
            raise UsageError(payloads.too_large("The state of this run", size).message)
        config = after.raw_description.execution_config if after else None
        previous = after.run_id if after and after.id == self._name else None
        # Not `start_workflow`, which takes no request id. If another command has gone on from `previous`, the
        # server answers with that one's workflow, even once it has ended. Ours would forget what it did.
        request = StartWorkflowExecutionRequest(
            namespace=self._client.namespace,
            workflow_id=self._name,
            identity=self._client.identity,
            request_id=str(uuid.uuid5(uuid.NAMESPACE_OID, previous or job["token"])),
            workflow_id_reuse_policy=Reuse.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
            if previous
            else Reuse.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
            # It replays what that one computed, and so needs as long.
            workflow_task_timeout=config.default_workflow_task_timeout if config else None,
        )
        request.workflow_type.name, request.task_queue.name = (
            self._kind or names.JOB_WORKFLOW,
            queue or task_queue(),
        )
        request.input.payloads.extend(await self._converter.encode(args))
        for key, value in (memo | {names.PREVIOUS_MEMO: previous} if previous else memo).items():
            request.memo.fields[key].CopyFrom((await self._converter.encode([value]))[0])
        try:
            started = await self._client.workflow_service.start_workflow_execution(request, retry=True)
        except RPCError as error:
            if error.status != RPCStatusCode.ALREADY_EXISTS:
                raise
            raise ConflictError(f"There is a run named {self._name!r} already.") from None
        ours = Execution(self._client, self._name, started.run_id, kind=self._kind)
        if previous and (await ours.input()).get("token") != job["token"]:
            raise ConflictError(f"Another command has just changed the run {self._name!r}. Nothing was done.")
        return ours

    async def keep(self, run: LocalRun, after: Description) -> None:
        """For a run whose workflow has ended: stores the entries that were added to it here."""
        job = Job(code=None, tools=[], earlier=run.earlier(await self.input()))
        await self.start(job, run, dict(await after.memo()), after=after, queue=after.task_queue)

    async def update(self, name: str, argument: Any) -> Any:
        await self.page(0, 0)  # an update would wait for a worker in silence
        try:
            return await self.handle.execute_update(name, argument)
        except client.WorkflowUpdateFailedError as error:
            raise answers.error_in(error.cause) from None

    async def outcome(self, *, asked: bool = False) -> tuple[Result | None, int]:
        """Waits for the end. The result, unless there was no script, and the position, if that is known.

        If its job was refused, the caller that `asked` for it gets the error, and others the result before.
        """
        try:
            outcome = await self.handle.result() or {}
        except client.WorkflowFailureError as error:
            if isinstance(error.cause, exceptions.CancelledError):
                ledger = (await self.journal()).ledger
                if ledger.script is None and (result := ledger.result()):
                    return result, ledger.position
            raise answers.error_in(error.cause, f"The workflow {self._name!r} ended early: ") from None
        if asked and (refused := outcome.get("refused")):
            raise answers.error_in(exceptions.ApplicationError(refused[1], type=refused[0]))
        return answers.result_in(outcome) if "status" in outcome else None, outcome.get("position", 0)

    async def input(self) -> Any:
        """Its first argument. That is in history, and so needs no worker."""
        started = await self._first_event()
        return (await self._converter.decode(started.input.payloads[:1]))[0]

    async def journal(self) -> journals.CarriedJournal:
        """What this history holds."""
        pinned = Execution(self._client, self._name, (await self.describe()).run_id, kind=self._kind)
        base = await pinned.page(None)
        carried = journals.CarriedJournal(base)
        while (position := carried.last) < base.fields["position"]:
            carried.extend(
                journals.entries_in(await pinned.page(position)) or [await pinned._entry(position + 1)]
            )
        return carried

    async def previous(self) -> "Execution | None":
        """The history that this one continues, if the server still has it."""
        run_id = (await self._first_event()).continued_execution_run_id
        run_id = run_id or await (await self.describe()).memo_value(names.PREVIOUS_MEMO, None)
        earlier = Execution(self._client, self._name, run_id)
        return earlier if run_id and await earlier.find() else None

    async def page(self, after: int | None, most_chars: int = 2**20) -> State:
        return State.load(await self.ask(names.JOURNAL, after, most_chars), journals.KIND)

    async def ask(self, query: str, *args: Any) -> Any:
        try:
            return await self.handle.query(query, args=args, rpc_timeout=_QUERY_TIMEOUT)
        except client.WorkflowQueryFailedError as error:
            raise StoreError(f"The worker cannot read the run {self._name!r}: {error.message:.500}") from None
        except RPCError as error:
            if error.status not in _NO_WORKER:
                raise
            raise NoWorkerError(
                f"No worker is answering for the run {self._name!r} ({error.message:.200}). "
                "Start one with `forkpoint worker --tools FILE`."
            ) from None

    async def _entry(self, position: int) -> Entry:
        """One that is too large for a page."""
        text = ""
        while piece := await self.ask(names.ENTRY, position, len(text)):
            text += piece
        return load(text, position)

    async def _first_event(self) -> Any:
        first = await anext(self.handle.fetch_history_events(page_size=1))
        return first.workflow_execution_started_event_attributes

    def _excess(self, args: list[Any]) -> int:
        """The size of arguments that the server would refuse, or else 0."""
        converter = self._converter
        size = payloads.size_of(converter.payload_converter, args)
        return size if size > payloads.LIMIT_BYTES and converter.external_storage is None else 0
