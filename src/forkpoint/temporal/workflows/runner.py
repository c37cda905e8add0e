"""What running a script and running an agent share: decisions, forks, and continue-as-new."""

import abc
import asyncio
import contextlib
import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from forkpoint.checks import check_number
from forkpoint.driver.decisions import TYPES
from forkpoint.driver.effects.staging import Effects, is_staging
from forkpoint.driver.run import Run
from forkpoint.errors import ConflictError, UsageError
from forkpoint.temporal.wire import journals, payloads
from forkpoint.temporal.wire.names import DECIDE, FORK, LABELS_MEMO, PARENT_MEMO, PENDING, labels_memo
from forkpoint.temporal.wire.state import ADVICE, AWAITED, State, is_state
from forkpoint.temporal.workflows import handover
from forkpoint.temporal.workflows.notices import Notices
from forkpoint.temporal.workflows.replay_budget import LONG_TASK_TIMEOUT, ReplayBudget
from forkpoint.temporal.workflows.world import workflow_world

T = TypeVar("T")
_Capture = Callable[[bool], Awaitable[State]]

_TOO_FULL = 0.8
"""From here, a state that cannot be carried fails the workflow, before the server terminates it."""


class Runner(abc.ABC):
    def __init__(
        self, state: State, restart_args: Callable[[], Sequence[Any]], continue_as_new_after: int | None
    ) -> None:
        self._world = workflow_world()
        if not callable(restart_args):
            raise UsageError("restart_args is a function that returns a list, as in `lambda: [code]`.")
        if continue_as_new_after is not None:
            check_number("continue_as_new_after", continue_as_new_after, 1)
        if workflow.get_query_handler(PENDING):
            raise UsageError("A workflow has one runner. Use it again, or start a child workflow.")
        self._restart_args, self._most_events = restart_args, continue_as_new_after
        self._has_state = bool(state.fields)
        self._decisions: list[dict[str, Any]] = state.fields.get("decisions", [])
        """Accepted, and to be applied at the next pause."""
        self._work: asyncio.Task[Any] | None = None
        self._requests = 0
        """Forks, previews and claims that are under way. Continue-as-new would leave them unanswered."""
        self._answers_due = 0
        """Those of them for which `run` waits before it returns."""
        self._has_served = False
        self._next_try = 0.0
        """After a state that was too large to carry: how full history must be before it is taken again."""
        self._is_supervising = False
        self._budget = ReplayBudget(self._world)
        self._notices = Notices(self._world, self._newest_question)
        workflow.set_query_handler(PENDING, lambda: self._notices.shown(self._pending()))
        workflow.set_update_handler(DECIDE, self._accept, validator=self._check_decisions)
        workflow.set_update_handler(FORK, self._fork_on_request, validator=self._check_fork)
        workflow.set_signal_handler(DECIDE, self._accept_if_valid)

    async def continue_as_new(self) -> NoReturn:
        """Between two `run` calls: goes on in a new history, with `restart_args()` and the state."""
        if self._is_supervising:
            raise ConflictError("`run` is in progress, and continues as new by itself when it must.")
        while True:
            await self._try_continuing()

    async def fork(
        self,
        workflow_id: str,
        *,
        decisions: Mapping[str, Any] | None = None,
        hint: str | None = None,
        effects: Effects = "run",
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        """Starts a copy of this workflow that goes on from here, and outlives it.

        Args:
            workflow_id: For the copy. No workflow may have had it.
            decisions: On the calls that are pending, for the copy alone.
            hint: What the copy's model is told. Only for an agent.
            effects: With "stage", the copy only plans its effects until it commits. Only for scripts.
        """
        self._check_fork({"id": workflow_id, "decisions": decisions, "hint": hint, "effects": effects})
        self._requests += 1
        try:
            capture = functools.partial(self._capture_branch, hint, is_staging(effects))
            args, size = await self._branch_args([dict(decisions)] if decisions else [], capture)
            return await self._start_fork(workflow_id, args, size)
        finally:
            self._requests -= 1

    @contextlib.contextmanager
    def _answering(self) -> Iterator[None]:
        """Neither continue-as-new nor the end of `run` cuts the block off."""
        self._requests, self._answers_due = self._requests + 1, self._answers_due + 1
        try:
            yield
        finally:
            self._requests, self._answers_due = self._requests - 1, self._answers_due - 1

    async def _start_fork(
        self, id: str, args: list[Any], size: int
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        self._answers_due += 1
        try:
            await self._world.breathe_for(self._weight(size))
            send_later = handover.is_needed()
            info = workflow.info()
            child = await workflow.start_child_workflow(
                info.workflow_type,
                args=[*args[:-1], AWAITED] if send_later else args,
                id=id,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
                memo={PARENT_MEMO: info.workflow_id} | labels_memo(workflow.memo_value(LABELS_MEMO, None)),
            )
            if send_later:
                await handover.send(child, args[-1])
            return child
        except WorkflowAlreadyStartedError:
            raise ConflictError(f"There is a workflow {id!r} already. Choose another id.") from None
        finally:
            self._answers_due -= 1

    @abc.abstractmethod
    def _pending(self) -> list[dict[str, Any]]: ...

    @abc.abstractmethod
    def _newest_question(self) -> int:
        """The highest id that a pending call has, or 0."""

    @abc.abstractmethod
    def _interpreter(self) -> Run | None: ...

    @abc.abstractmethod
    def _check(self, decisions: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> None:
        """Raises unless `decisions` can be applied after `earlier` ones. Changes nothing."""

    @abc.abstractmethod
    def _check_branch(self, hint: object, stage: bool) -> None:
        """Raises unless such a fork can work."""

    @abc.abstractmethod
    def _has_advanced(self) -> bool:
        """Whether this run has done work. Without that, a low threshold would continue as new for ever."""

    @abc.abstractmethod
    def _still(self, *, forking: bool) -> contextlib.AbstractAsyncContextManager[bool]:
        """Waits until no call is running, and lets none start. False if `run` is about to return."""

    @abc.abstractmethod
    async def _capture(self, with_record: bool) -> State:
        """While still: the state for the next run of this workflow."""

    @abc.abstractmethod
    async def _capture_branch(self, hint: str | None, stage: bool, with_record: bool) -> State:
        """While still: the state for a fork."""

    @abc.abstractmethod
    async def _around(self, interpreter: State) -> State | None:
        """While a script computes: the whole state, given its interpreter's. None if more is going on."""

    def _weight(self, size: int) -> int:
        """How many bytes a fork's arguments count for. A replay must come to the same number."""
        return size

    async def _supervise(self, work: Coroutine[Any, Any, T]) -> T:
        """Awaits `work`, unless history grows too long, or too costly to replay, first."""
        try:
            if self._is_supervising:
                raise ConflictError("Another `run` is in progress. Await it first.")
            self._args()  # now, and not days later when they are first needed
            self._is_supervising = True
            try:
                if self._world.is_revised() and (
                    self._is_costly() or (self._is_long() and self._has_moved())
                ):
                    await self._try_continuing(
                        if_it_fits=True
                    )  # a script without calls gives no other chance
            finally:
                self._is_supervising = False
        except BaseException:
            work.close()
            raise
        with self._notices.kept_up():
            return await self._watch(asyncio.ensure_future(work))

    async def _watch(self, task: asyncio.Task[T]) -> T:
        self._work, self._is_supervising = task, True
        try:
            while not task.done():
                await workflow.wait_condition(lambda: task.done() or self._is_due())
                if not task.done():
                    await self._try_leaving_a_long_step()
                    await self._try_continuing(
                        if_it_fits=self._world.is_revised() and _fullness() < _TOO_FULL
                    )
            if self._answers_due:  # the workflow may end as soon as this returns
                await workflow.wait_condition(lambda: not self._answers_due)
            return task.result()
        except BaseException as error:
            # A workflow that is collected without having been evicted can await nothing.
            if not isinstance(error, GeneratorExit) and task.cancel():
                await asyncio.wait([task])
            raise
        finally:
            self._work, self._is_supervising = None, False

    def _args(self) -> Sequence[Any]:
        """Checked, since a workflow that does not find its state starts again, and repeats its calls."""
        args = self._restart_args()
        if not isinstance(args, list | tuple):
            raise UsageError(
                f"restart_args must return a list of the workflow's arguments, not {args!r:.80}."
            )
        if (start := self._world.start) is None:
            return args
        if not self._has_state and any(map(is_state, start.args)):
            raise UsageError(f"This workflow was handed a state that its runner was not given. {ADVICE}")
        _, *parameters = inspect.signature(start.run_fn).parameters.values()
        if len(parameters) != len(args) + 1 and all(each.kind != each.VAR_POSITIONAL for each in parameters):
            raise UsageError(
                f"restart_args returned {len(args)} argument(s) for a workflow with {len(parameters)} "
                f"parameter(s). It must return all but the state. {ADVICE}"
            )
        return args

    def _is_due(self) -> bool:
        return (self._is_long() and (self._has_advanced() or self._has_served)) or self._is_costly()

    def _is_long(self) -> bool:
        info = workflow.info()
        too_long = self._most_events is not None and info.get_current_history_length() >= self._most_events
        return (too_long or info.is_continue_as_new_suggested()) and _fullness() >= self._next_try

    def _is_costly(self) -> bool:
        return self._budget.is_spent(self._interpreter()) and self._has_moved() and self._world.is_revised()

    def _has_moved(self) -> bool:
        """Like `_has_advanced`, but a script that only computes counts too."""
        run = self._interpreter()
        return self._has_advanced() or (run is not None and journals.has_grown(run.journal))

    async def _try_continuing(self, *, if_it_fits: bool = False) -> None:
        """With `if_it_fits`, a state that is too large to carry is no error, and this history goes on."""
        await workflow.wait_condition(lambda: not self._requests)
        async with self._still(forking=False) as midway:
            if midway:
                state, size = await self._fitted(self._capture, self._args, self._decisions)
                if self._requests:  # one was asked for meanwhile, and must not be left unanswered
                    return
                if self._world.has_room(size):
                    self._continue(state)
                if not if_it_fits:
                    raise _too_large(state, size)
                self._budget.renew()
                self._next_try = min(_fullness() + 0.1, _TOO_FULL)
                return
        await self._until_returned(lambda work: work.done())

    async def _try_leaving_a_long_step(self) -> None:
        """A heap cannot be taken in mid-step, and the step alone may outlast the task timeout when replayed.

        So this goes on from the journal, as after a crash, in a history whose tasks may take longer.
        """
        run = self._interpreter()
        if not (run and self._is_costly() and self._budget.needs_longer_tasks()):
            return
        if not (replica := run._replica) or not (ledger := replica.ledger).script or ledger.running:
            return
        position = ledger.position
        if state := await self._around(await journals.pack_whole(run.journal)):
            size = await self._size(self._args(), state, self._decisions)
            if self._world.has_room(size) and ledger.position == position and not self._requests:
                self._continue(state, task_timeout=LONG_TASK_TIMEOUT)

    def _continue(self, state: State, **options: Any) -> NoReturn:
        if self._work:
            self._work.cancel()  # before it is free to start another call
        workflow.continue_as_new(args=_with_state(self._args(), state, self._decisions), **options)

    async def _size(self, args: Sequence[Any], state: State, decisions: list[dict[str, Any]]) -> int:
        """Recorded, since another release of zstd may compress the state to another size."""
        size = payloads.size_of(workflow.payload_converter(), _with_state(args, state, decisions))
        return await self._world.recorded(size)

    async def _fitted(
        self, capture: _Capture, args: Callable[[], Sequence[Any]], decisions: list[dict[str, Any]]
    ) -> tuple[State, int]:
        """The state and its size: with the latest script's record, unless there is no room for that."""
        for with_record in (True, False) if self._world.is_revised() else (False,):
            state = await capture(with_record)  # first, since signals may change the arguments meanwhile
            if self._world.has_room(size := await self._size(args(), state, decisions)):
                break
        return state, size

    async def _branch_args(self, decisions: list[dict[str, Any]], capture: _Capture) -> tuple[list[Any], int]:
        def args() -> Sequence[Any]:
            return now

        while True:
            async with self._still(forking=True) as midway:
                if midway:
                    for each in decisions:
                        self._check(each, [])
                    now = copy.deepcopy(self._args())  # this workflow goes on, and may change them
                    state, size = await self._fitted(capture, args, decisions)
                    if not self._world.has_room(size):
                        raise _too_large(state, size)
                    return _with_state(now, state, decisions), size
            await self._until_returned(lambda work: work is not self._work)

    async def _until_returned(self, returned: Callable[[asyncio.Task[Any]], bool]) -> None:
        if work := self._work:
            await workflow.wait_condition(lambda: returned(work))

    def _check_decisions(self, decisions: Any) -> None:
        self._check(_as_decisions(decisions), self._decisions)

    def _accept(self, decisions: Any) -> None:
        self._check_decisions(decisions)  # an update that came before the runner has met no validator
        self._decisions.append(decisions)

    def _accept_if_valid(self, decisions: Any = None, *surplus: Any) -> None:
        try:
            self._accept(decisions)
        except Exception as error:  # even from a tool's validator: history would bring it back for ever
            workflow.logger.warning(f"Ignored the signal {DECIDE}: {error}")

    def _check_fork(self, request: Any) -> None:
        request = fields_of(request, "A fork request", "id", "decisions", "hint", "effects")
        if not isinstance(id := request.get("id"), str) or not 0 < len(id) <= 200:
            raise UsageError(f"A fork needs a workflow id of 1 to 200 characters, not {id!r:.80}.")
        if request.get("decisions"):
            self._check(_as_decisions(request["decisions"]), [])
        self._check_branch(request.get("hint"), is_staging(request.get("effects", "run")))

    async def _fork_on_request(self, request: Any) -> str:
        self._check_fork(request)
        child = await self.fork(
            request["id"], **{name: each for name, each in request.items() if name != "id"}
        )
        self._has_served = self._world.is_revised()
        return child.id


def _fullness() -> float:
    """The part of the server's default limits that this history has used."""
    info = workflow.info()
    return max(info.get_current_history_length() / 51_200, info.get_current_history_size() / (50 * 2**20))


def _with_state(args: Sequence[Any], state: State, decisions: list[dict[str, Any]]) -> list[Any]:
    state.fields["decisions"] = decisions
    return [*args, state.dump()]


def _too_large(state: State, size: int) -> Exception:
    return payloads.too_large(f"The state of this workflow's {state.kind}", size)


def _as_decisions(value: Any) -> dict[str, Any]:
    return fields_of(value, "The decisions", *TYPES, "plan", "by")


def fields_of(value: Any, what: str, *known: str) -> dict[str, Any]:
    """Checks the argument of an update or a signal."""
    if not isinstance(value, Mapping):
        raise UsageError(f"{what} must be a JSON object, not {value!r:.80}.")
    if unknown := value.keys() - known:
        raise UsageError(f"{what} can have {', '.join(known)}, not {min(unknown)!r:.80}.")
    return dict(value)
