"""One workflow of `forkpoint worker`, in Temporal's terms: starting it, asking it, reading its journal."""

from datetime import timedelta
from typing import Any

from temporalio import client, common, exceptions
from temporalio.service import RPCError, RPCStatusCode

from forkpoint import errors, values
from forkpoint.driver.results import Failure, Result
from forkpoint.driver.run import Run
from forkpoint.errors import BusyError, ConflictError, NotFoundError, StoreError, UsageError
from forkpoint.journal import Entry, load
from forkpoint.temporal.client.connection import task_queue
from forkpoint.temporal.wire import journals, names, payloads
from forkpoint.temporal.wire.state import State
from forkpoint.temporal.workflows.jobs import Job

Description = client.WorkflowExecutionDescription

_QUERY_TIMEOUT = timedelta(seconds=20)
_NO_WORKER = (RPCStatusCode.FAILED_PRECONDITION, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)


class NoWorkerError(BusyError):
    """Only a worker can say what a history means."""


class Execution:
    """The latest history under a workflow id, or with `run_id`, a particular one."""

    def __init__(self, connection: client.Client, name: str, run_id: str | None = None) -> None:
        self._client, self._name = connection, name
        self.handle = connection.get_workflow_handle(name, run_id=run_id)

    async def find(self) -> Description | None:
        try:
            found = await self.handle.describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
                return None
            raise
        if found.workflow_type != names.JOB_WORKFLOW:
            raise ConflictError(f"{self._name!r} is a {found.workflow_type} workflow, not a forkpoint run.")
        return found

    async def describe(self) -> Description:
        if (found := await self.find()) is None:
            raise NotFoundError(
                f"There is no run named {self._name!r} in namespace {self._client.namespace}."
            )
        return found

    async def start(
        self, job: Job, run: Run | None, memo: dict[str, Any], *, after: Description | None = None
    ) -> None:
        """Goes on from `run`, which was read from the workflow `after`: this one's last, or its parent."""
        args = [job, run and (await journals.pack_whole(run.journal)).dump()]
        if run and self._excess(args):  # the heap may be smaller than all the results that led to it
            async with run.quiet() as replica:
                args = [job, (await journals.pack_heap(replica)).dump()]
        if size := self._excess(args):
            raise UsageError(payloads.too_large("The state of this run", size).message)
        policy, again = common.WorkflowIDReusePolicy, after is not None and after.id == self._name
        settings = after and after.raw_description.execution_config
        try:
            await self._client.start_workflow(
                names.JOB_WORKFLOW,
                args=args,
                id=self._name,
                task_queue=task_queue(),
                id_reuse_policy=policy.ALLOW_DUPLICATE if again else policy.REJECT_DUPLICATE,
                memo=memo,
                # It replays what that one computed, and so needs as long.
                task_timeout=settings.default_workflow_task_timeout.ToTimedelta() if settings else None,
            )
        except exceptions.WorkflowAlreadyStartedError:
            raise ConflictError(f"There is a run named {self._name!r} already.") from None

    async def update(self, name: str, argument: Any) -> None:
        await self.ask(names.JOB)  # an update would wait for a worker in silence
        try:
            await self.handle.execute_update(name, argument)
        except client.WorkflowUpdateFailedError as error:
            raise _ours(error.cause) from None

    async def outcome(self) -> tuple[Result | None, int]:
        """Waits for the end. The result, unless there was no script, and the position, if that is known."""
        try:
            outcome = await self.handle.result()
        except client.WorkflowFailureError as error:
            if isinstance(error.cause, exceptions.CancelledError):
                ledger = (await self.journal()).ledger
                if ledger.script is None and (result := ledger.result()):
                    return result, ledger.position
            raise _ours(error.cause, f"The workflow {self._name!r} ended early: ") from None
        if outcome is None:
            return None, 0
        result = Result(
            status=outcome["status"],
            value=outcome["value"],
            stdout=outcome["stdout"],
            error=outcome["error"] and Failure(**outcome["error"]),
            notes=outcome["notes"],
            _text=outcome["text"],
        )
        return result, outcome.get("position", 0)

    async def job(self) -> Job:
        """From history, which needs no worker."""
        started = await self._first_event()
        job: Job = (await self._client.data_converter.decode(started.input.payloads[:1]))[0]
        return job

    async def journal(self) -> journals.CarriedJournal:
        """What this history holds."""
        pinned = Execution(self._client, self._name, (await self.describe()).run_id)
        base = await pinned.page(None)
        carried = journals.CarriedJournal(base)
        while (position := carried.ledger.position) < base.fields["position"]:
            carried.extend(
                journals.entries_in(await pinned.page(position)) or [await pinned._entry(position + 1)]
            )
        return carried

    async def previous(self) -> "Execution | None":
        """The history that this one continues, if the server still has it."""
        run_id = (await self._first_event()).continued_execution_run_id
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
        converter = self._client.data_converter
        size = payloads.size_of(converter.payload_converter, args)
        return size if size > payloads.LIMIT_BYTES and converter.external_storage is None else 0


def _ours(cause: BaseException, lead: str = "") -> errors.ForkpointError:
    if not isinstance(cause, exceptions.ApplicationError):
        return ConflictError(f"{lead}{cause}")
    kinds = {kind.__name__: kind for kind in (UsageError, NotFoundError)}
    return kinds.get(cause.type or "", ConflictError)(f"{lead}{values.well_formed(cause.message)}")
