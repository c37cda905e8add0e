"""A workflow as the driver's world: its clock, its randomness, and its short tasks."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

from temporalio import exceptions, workflow
from temporalio.worker import ExecuteWorkflowInput

from forkpoint.driver import world
from forkpoint.errors import StoreError, UsageError
from forkpoint.journal import End, Entry, Failure, Results
from forkpoint.languages import registry
from forkpoint.languages.protocol import Runtime
from forkpoint.temporal.wire import names, payloads
from forkpoint.tools.tool import Tool

T = TypeVar("T")

TASK_FUEL = 500_000_000
"""What one workflow task may burn: a tenth of a nominal second, where the SDK allows two real ones.

It decides where a history has its timers, so it can change only behind a `workflow.patched`.
"""

_COMMAND_FUEL = 2_000_000
_ATTACHMENT_BYTES = 400_000
"""With no external storage. A result holds them twice, and each request to a model holds all so far."""
_LOCAL_TIMEOUT = timedelta(minutes=1)

SETTINGS = "__forkpoint_settings"
"""The name of the extern function through which the plugin tells a workflow about its worker."""


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    external_storage: bool
    adapt: Callable[[Tool], Tool]


class WorkflowWorld(world.World):
    """One for each workflow run, so that all its interpreters share the fuel of a task."""

    deterministic = True

    def __init__(self, settings: WorkerSettings) -> None:
        super().__init__()
        self._settings = settings
        self._task_time = 0
        self._resting: list[asyncio.Future[None]] = []
        self._pinned_at = self._commanded_at = 0
        self._one_local_activity = asyncio.Lock()
        self._is_revised: bool | None = None
        self.burnt = 0
        """What replaying this history would cost, as fuel."""
        self.start: ExecuteWorkflowInput | None = None
        """The workflow's method and its arguments, once it has been called."""

    @property
    def is_resting(self) -> bool:
        """Some work has used up this workflow task, and goes on in the next."""
        return bool(self._resting)

    def is_branch(self) -> bool:
        return workflow.memo_value(names.PARENT_MEMO, None) is not None

    def is_revised(self) -> bool:
        """False for the rest of a history that forkpoint's first release began."""
        if self._is_revised is None:  # kept, since a validator may ask too, and `patched` refuses that
            self._is_revised = workflow.patched(names.REVISION_2)
        return self._is_revised

    def now(self) -> int:
        self.pin_task()
        return workflow.time_ns() // 1_000_000

    def pin_task(self) -> None:
        """Has this workflow task end with a command, so that every replay sees it as it is now.

        A worker that replays for an update may merge a task that has none with the update's. A script would
        read a later time than other replays give it, and a decision would come before its call.
        """
        if not workflow.unsafe.is_read_only():
            self._pinned_at = workflow.time_ns()

    def note_command(self) -> None:
        self._commanded_at = workflow.time_ns()

    async def mark_pinned_tasks(self) -> NoReturn:
        """Runs beside the workflow. It decides where a history has these commands, as TASK_FUEL does."""
        while True:
            await workflow.wait_condition(lambda: self._pinned_at > self._commanded_at)
            await workflow.wait_condition(lambda: True)  # whatever else woke may yet make a command
            if self._pinned_at > self._commanded_at:
                workflow.upsert_memo({names.CLOCK_MEMO: self.now()})
                self.note_command()

    def token(self) -> str:
        return workflow.uuid4().hex

    def latest_runtime(self, language: str = registry.DEFAULT) -> str:
        # A new run records the newest. A replay passes over those that its history does not name, and one
        # that names none was made on the first.
        ids = registry.known(language)
        is_default = language == registry.DEFAULT
        usable = (
            id for id in ids[::-1] if is_default or id in registry.loaded or workflow.unsafe.is_replaying()
        )
        found = next((id for id in usable if workflow.patched(f"forkpoint-runtime-{id}")), None)
        if found is None and not is_default:  # as in every replay, since history then names none
            raise UsageError(_not_loaded(language))
        return found or ids[0]

    async def runtime(self, id: str) -> Runtime:
        if id not in registry.loaded and (language := registry.language_of(id)) != registry.DEFAULT:
            raise StoreError(_not_loaded(language))  # fails only the task, which another worker may take
        return registry.runtime(id)

    async def rewrite(self, runtime: Runtime, source: str) -> str | Failure:
        if not self.is_revised():
            return runtime.rewrite(source)
        code = payloads.unsqueeze(await self.run_locally(names.REWRITE, runtime.id, payloads.squeeze(source)))
        return code if isinstance(code, str) else Failure(*code)

    async def as_recorded(self, entry: Entry) -> Entry:
        """A script can read an error's message, and a newer pydantic may word it otherwise."""
        if isinstance(entry, End) and entry.told and not self.is_revised():
            return entry._replace(told=())  # release 0.1.0 had no notes on effects
        if not isinstance(entry, Results):
            return entry
        errors = {str(each.id): each.value for each in entry.outcomes if not each.ok}
        if not errors:
            return entry
        errors = await self.recorded(errors)
        outcomes = [each._replace(value=errors.get(str(each.id), each.value)) for each in entry.outcomes]
        return entry._replace(outcomes=outcomes)

    async def recorded(self, data: T) -> T:
        """JSON data as it was when this point was first reached, whatever a replay makes of it now."""
        if not self.is_revised():
            return data
        kept: T = payloads.unsqueeze(await self.run_locally(names.RECORD, payloads.squeeze(data)))
        return kept

    async def run_locally(self, activity: str, *args: Any) -> Any:
        """Runs an activity within this workflow task. History keeps its result, but not its arguments."""
        # Several that ran side by side would end one by one, but a replay would get their results together.
        async with self._one_local_activity:
            self._spent = self._spent_in_task() + _COMMAND_FUEL
            self.note_command()
            try:
                return await workflow.execute_local_activity(
                    activity, args=args, start_to_close_timeout=_LOCAL_TIMEOUT
                )
            except exceptions.FailureError as error:
                if exceptions.is_cancelled_exception(error):
                    raise asyncio.CancelledError from error
                raise
            finally:
                self._task_time = workflow.time_ns()  # the clock has moved, but the task is the same

    async def breathe(self, fuel: int) -> None:
        await self._spend(fuel)
        self.burnt += fuel

    async def breathe_for(self, size: int, weight: int = 1) -> None:
        """Before a command with `size` bytes of payload. All of one task's must fit in a gRPC message."""
        await self._spend(weight * _COMMAND_FUEL + size * TASK_FUEL // 2**20)

    async def call_blocking(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def adapt(self, tool: Tool) -> Tool:
        return self._settings.adapt(tool)

    def attachment_bytes(self) -> int | None:
        if not self.is_revised():
            return None
        return super().attachment_bytes() if self.has_room(payloads.LIMIT_BYTES + 1) else _ATTACHMENT_BYTES

    def has_room(self, size: int) -> bool:
        """For a payload. Recorded in history, so that a worker that is set up otherwise replays it alike."""
        if size <= payloads.LIMIT_BYTES:
            return True
        asked = self._settings.external_storage or workflow.unsafe.is_replaying()
        return asked and workflow.patched("forkpoint-external-storage")

    def require_room(self, what: str, values: Sequence[Any]) -> None:
        """Before `values` go into a command."""
        if not self.has_room(size := payloads.size_of(workflow.payload_converter(), values)):
            raise payloads.too_large(what, size)

    async def _spend(self, fuel: int) -> None:
        while self._spent_in_task() and self._spent + fuel > TASK_FUEL:
            await self._next_task()
        self._spent += fuel

    def _spent_in_task(self) -> int:
        if (time := workflow.time_ns()) != self._task_time:
            self._task_time, self._spent = time, 0
        return self._spent

    async def _next_task(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._resting:
            loop.call_later(0.001, self._wake)  # only a timer ends a task: sleep(0) does not
            self.note_command()
        self._resting.append(loop.create_future())
        await self._resting[-1]

    def _wake(self) -> None:
        resting, self._resting, self._spent = self._resting, [], 0
        for waiter in resting:
            if not waiter.done():
                waiter.set_result(None)


def _not_loaded(language: str) -> str:
    return (
        f"This worker has not loaded {language}, which takes longer than a workflow task may. Start every "
        f"worker with `forkpoint worker --language {language}`, or ForkpointPlugin(language={language!r})."
    )


def workflow_world() -> WorkflowWorld:
    if not workflow.in_workflow():
        raise UsageError("This works only inside a Temporal workflow.")
    # Each run has an event loop of its own, and what is kept on it is freed when the run is evicted.
    kept = vars(asyncio.get_running_loop())
    if SETTINGS not in kept:
        settings = workflow.extern_functions().get(SETTINGS)
        if settings is None:
            raise UsageError("This worker lacks forkpoint's plugin. Pass plugins=[ForkpointPlugin()].")
        kept[SETTINGS] = WorkflowWorld(settings())
    found: WorkflowWorld = kept[SETTINGS]
    return found


world.finders.append(lambda: workflow_world() if workflow.in_workflow() else None)
