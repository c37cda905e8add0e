"""The runs that `forkpoint worker` serves, from outside. A run's name is its workflow's id."""

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import client, common, exceptions
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.converter import DataConverter, ExternalStorage
from temporalio.deepagents._serde import build_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from forkpoint import errors, values
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.limits import Limits
from forkpoint.driver.results import Failure, Result, result_of
from forkpoint.driver.run import Run, Setup
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, NotFoundError, StoreError, UsageError
from forkpoint.journal import Entry
from forkpoint.temporal.wire import journals, names, payloads
from forkpoint.temporal.wire.state import State
from forkpoint.temporal.wire.storage import FolderDriver
from forkpoint.temporal.workflows import jobs
from forkpoint.tools.toolbox import Toolbox

_CONNECT_SECONDS = 20
_QUERY_TIMEOUT = timedelta(seconds=20)
_NO_WORKER = (RPCStatusCode.FAILED_PRECONDITION, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)


class NoWorkerError(BusyError):
    """Only a worker can say what a history means."""


def task_queue() -> str:
    return os.environ.get("TEMPORAL_TASK_QUEUE") or "forkpoint"


async def connect(address: str | None) -> client.Client:
    """All other settings come from Temporal's own environment variables and configuration file."""
    try:
        config = ClientConfig.load_client_connect_config()
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"Temporal's connection settings cannot be read: {error}") from error
    host = config["target_host"] = address or config.get("target_host") or "localhost:7233"
    folder = os.environ.get("FORKPOINT_PAYLOAD_DIR")
    storage = ExternalStorage(drivers=[FolderDriver(folder)]) if folder else None
    converter = build_data_converter(DataConverter(external_storage=storage))
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await client.Client.connect(**config, data_converter=converter)
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise StoreError(
            f"Cannot reach Temporal at {host}. Check the address, or start a server with "
            f"`temporal server start-dev`. ({str(error) or 'It did not answer.':.300})"
        ) from error


class RemoteRun:
    def __init__(self, connection: client.Client, name: str, run_id: str | None = None) -> None:
        self._client, self._name = connection, name
        self._handle = connection.get_workflow_handle(name, run_id=run_id)

    async def find(self) -> client.WorkflowExecutionDescription | None:
        try:
            found = await self._handle.describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
                return None
            raise
        if found.workflow_type != names.JOB_WORKFLOW:
            raise ConflictError(f"{self._name!r} is a {found.workflow_type} workflow, not a forkpoint run.")
        return found

    async def describe(self) -> client.WorkflowExecutionDescription:
        if (found := await self.find()) is None:
            raise NotFoundError(
                f"There is no run named {self._name!r} in namespace {self._client.namespace}."
            )
        return found

    async def begin(self, code: str, id: str, limits: Limits) -> Result | None:
        """Starts a script, unless it has been started. Returns its result if it has ended."""
        job = jobs.Job(code=code, id=id, limits=dataclasses.asdict(limits))
        if (found := await self.find()) is None:
            with contextlib.suppress(ConflictError):  # the same command got there first, or else:
                await self._start(job, None, {}, again=False)
                return None
            found = await self.describe()
        before = await self._job(found)
        ended = found.status != Status.RUNNING
        if before.get("id") == id and found.status in (Status.RUNNING, Status.COMPLETED):
            if before["code"] not in (code, None):
                raise ConflictError(f"The id {id!r} belongs to a script with other code. Use a new id.")
            return None

        carried = await self.journal()
        if recorded := await carried.find(id):
            if recorded[0].source != code:
                raise ConflictError(f"The id {id!r} belongs to a script with other code. Use a new id.")
            return result_of(recorded[1])
        ledger = carried.ledger
        if ledger.last_end and ledger.last_end.id == id:
            return result_of(ledger.last_end)
        job["earlier"] = sorted({*before.get("earlier", ()), *carried.ended()})
        if id in job["earlier"]:
            raise ConflictError(
                f"The script {id!r} has run, but its result is in an earlier history of this workflow. "
                "To run it again, give it a new --id."
            )
        if not ended or ledger.script:
            advice = "Cancel it" if ended else "Resume or cancel it"
            raise ConflictError(f"An earlier script is unfinished. {advice} before running another.")
        await self._start(job, await journals.pack_whole(carried), dict(await found.memo()), again=True)
        return None

    async def decide(self, decisions: Decisions) -> None:
        given = {
            verb: each if isinstance(each, dict) else list(each)
            for verb, each in vars(decisions).items()
            if each
        }
        found = await self.describe()
        if given and found.status != Status.RUNNING:
            raise ConflictError(f"The run {self._name!r} has ended, so no call is waiting for a decision.")
        if given:
            await self._ask(names.JOB)  # an update would wait for a worker in silence
            try:
                await self._handle.execute_update(names.DECIDE, given)
            except client.WorkflowUpdateFailedError as error:
                raise _ours(error.cause) from None

    async def follow(self, watch: Callable[[Entry], None] | None, complain: Callable[[str], None]) -> Result:
        """Waits for the end or the next pause."""
        ending = asyncio.ensure_future(self._outcome())
        delay, seen, complained = 0.05, 0, False
        try:
            while not (await asyncio.wait([ending], timeout=delay))[0]:
                delay = min(delay * 1.5, 0.5)
                asking = asyncio.ensure_future(self._page(seen, 2**20 if watch else 0))
                await asyncio.wait([asking, ending], return_when=asyncio.FIRST_COMPLETED)
                if asking.cancel():
                    break
                try:
                    page = asking.result()
                except NoWorkerError as error:
                    if not complained:
                        complain(f"{error} Waiting.")
                    complained = True
                    continue
                seen = page.fields["next"]
                if watch:
                    for entry in journals.entries_in(page):
                        watch(entry)
                if page.fields["waiting"] and (result := (await self.journal()).ledger.result()):
                    return result
            return await ending
        finally:
            ending.cancel()

    async def cancel(self) -> Result:
        found = await self.describe()
        if found.status == Status.RUNNING:
            await self._ask(names.JOB)
            await self._handle.cancel()
            return await self._outcome()
        carried = await self.journal()  # it may have been terminated, or have failed, in mid-script
        result = await _local(carried).cancel()
        job = jobs.Job(code=None, tools=[], earlier=(await self._job(found)).get("earlier", []))
        await self._start(job, await journals.pack_whole(carried), dict(await found.memo()), again=True)
        await self._outcome()
        return result

    async def fork(self, branch: str, at: int | None) -> None:
        """The same driver cuts the journal here, so the parent may have ended, and is not disturbed."""
        source, carried = self, await self.journal()
        job: jobs.Job = await self._ask(names.JOB)
        while (
            at is not None and at < carried.start and (source := await source.previous() or self) is not self
        ):
            carried = await source.journal()
        child = await _local(carried).fork(branch, at)
        ledger = await child.ledger()
        if at is not None and not (ledger.script and ledger.script.id == job.get("id")):
            job = jobs.Job(code=None, limits=job.get("limits", {}))
        memo = {names.PARENT_MEMO: self._name, names.FORKED_AT_MEMO: at or carried.ledger.quiet_position}
        state = await journals.pack_whole(child.journal)
        await RemoteRun(self._client, branch)._start(job, state, memo, again=False)

    async def journal(self) -> journals.CarriedJournal:
        """What the workflow's present history holds."""
        pinned = RemoteRun(self._client, self._name, (await self.describe()).run_id)
        page = await pinned._page(None)
        carried, position = journals.CarriedJournal(page), page.fields["position"]
        while carried.ledger.position < position:
            carried.extend(journals.entries_in(await pinned._page(carried.ledger.position)))
        return carried

    async def previous(self) -> "RemoteRun | None":
        """The history that this one continues, if the server still has it."""
        run_id = (await self._first_event()).continued_execution_run_id
        earlier = RemoteRun(self._client, self._name, run_id)
        return earlier if run_id and await earlier.find() else None

    async def status(self) -> str:
        if (await self.describe()).status == Status.RUNNING:
            with contextlib.suppress(NoWorkerError):
                return "paused" if (await self._page(0, 0)).fields["waiting"] else "running"
            return "running"
        try:
            return (await self._outcome()).status
        except errors.ForkpointError:
            return "interrupted"

    async def _outcome(self) -> Result:
        try:
            outcome = await self._handle.result()
        except client.WorkflowFailureError as error:
            if isinstance(error.cause, exceptions.CancelledError):
                ledger = (await self.journal()).ledger
                if ledger.script is None and (result := ledger.result()):
                    return result
            raise _ours(error.cause, f"The workflow {self._name!r} ended early: ") from None
        if outcome is None:
            raise ConflictError("There is nothing to resume: this run has had no script.")
        return Result(
            status=outcome["status"],
            value=outcome["value"],
            stdout=outcome["stdout"],
            error=outcome["error"] and Failure(**outcome["error"]),
            notes=outcome["notes"],
            _text=outcome["text"],
        )

    async def _start(self, job: jobs.Job, state: State | None, memo: dict[str, Any], *, again: bool) -> None:
        args, converter = [job, state and state.dump()], self._client.data_converter
        size = payloads.size_of(converter.payload_converter, args)
        if size > payloads.LIMIT_BYTES and converter.external_storage is None:
            raise UsageError(payloads.too_large("The state of this run", size).message)
        policy = common.WorkflowIDReusePolicy
        try:
            await self._client.start_workflow(
                names.JOB_WORKFLOW,
                args=args,
                id=self._name,
                task_queue=task_queue(),
                id_reuse_policy=policy.ALLOW_DUPLICATE if again else policy.REJECT_DUPLICATE,
                memo=memo,
            )
        except exceptions.WorkflowAlreadyStartedError:
            raise ConflictError(f"There is a run named {self._name!r} already.") from None

    async def _job(self, found: client.WorkflowExecutionDescription) -> jobs.Job:
        """From history, which needs no worker."""
        started = await RemoteRun(self._client, self._name, found.run_id)._first_event()
        job: jobs.Job = (await self._client.data_converter.decode(started.input.payloads[:1]))[0]
        return job

    async def _first_event(self) -> Any:
        first = await anext(self._handle.fetch_history_events(page_size=1))
        return first.workflow_execution_started_event_attributes

    async def _page(self, after: int | None, most_chars: int = 2**20) -> State:
        return State.load(await self._ask(names.JOURNAL, after, most_chars), journals.KIND)

    async def _ask(self, query: str, *args: Any) -> Any:
        try:
            return await self._handle.query(query, args=args, rpc_timeout=_QUERY_TIMEOUT)
        except client.WorkflowQueryFailedError as error:
            raise StoreError(f"The worker cannot read the run {self._name!r}: {error.message:.500}") from None
        except RPCError as error:
            if error.status not in _NO_WORKER:
                raise
            raise NoWorkerError(
                f"No worker is answering for the run {self._name!r} ({error.message:.200}). "
                "Start one with `forkpoint worker --tools FILE`."
            ) from None


def _local(carried: journals.CarriedJournal) -> Run:
    return Run(carried, World(), Setup(toolbox=Toolbox(()), limits=Limits()))


def _ours(cause: BaseException, lead: str = "") -> errors.ForkpointError:
    if not isinstance(cause, exceptions.ApplicationError):
        return ConflictError(f"{lead}{cause}")
    kinds = {kind.__name__: kind for kind in (UsageError, NotFoundError)}
    return kinds.get(cause.type or "", ConflictError)(f"{lead}{values.well_formed(cause.message)}")
