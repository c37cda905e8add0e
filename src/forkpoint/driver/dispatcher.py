"""Takes calls from asked to finished: validation, approval, concurrency, timeouts and recovery.

It runs no script and needs no machine. So it also makes the calls of a sandbox's programs, and those that
a LangChain model asks for with no script. Its owner alternates `start` and `collect` from one task, and
`wait`s when neither has anything to do. `steering.py` extends it for scripts whose calls may be answered
without their tools.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from forkpoint import values
from forkpoint.driver import contexts, expiry, tracing
from forkpoint.driver.admission import arguments_of, branch_problem, needs_approval, require_tools, shown_args
from forkpoint.driver.decisions import failed
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.limits import Limits
from forkpoint.driver.world import World
from forkpoint.journal import (
    BRANCH_TOOL,
    EXTERNAL,
    QUESTION,
    Ask,
    Calls,
    Divert,
    Entry,
    Failure,
    Hold,
    Outcome,
    Results,
)
from forkpoint.languages import registry
from forkpoint.tools.questions import Asking, Dialogue, Refused, asked_in
from forkpoint.tools.stand_ins import has_marker
from forkpoint.tools.tool import (
    AbortRun,
    Attempt,
    BadArguments,
    Caller,
    CallFailed,
    CallPaused,
    Tool,
    serving,
)
from forkpoint.tools.toolbox import Toolbox

Redactor = Callable[[str, Exception], str]
"""From a tool's name and its exception to the message that is recorded and shown to the script."""

# Validating or starting a call, as fuel: a flood of calls must not stall the event loop either.
_CALL_COST = 100_000


class Dispatcher:
    def __init__(
        self,
        *,
        ledger: Ledger,
        commit: Callable[[Entry], Awaitable[None]],
        toolbox: Toolbox,
        limits: Limits,
        world: World,
        redact: Redactor | None = None,
        language: str = registry.DEFAULT,
        caller: Caller = Caller(),  # noqa: B008 (it is immutable)
    ) -> None:
        """`commit` makes an entry durable and applies it to `ledger`."""
        self._ledger, self._commit, self._toolbox = ledger, commit, toolbox
        self._limits, self._world, self._redact = limits, world, redact
        self._gated = frozenset(ledger.surface.gated if ledger.surface else ())
        self._language, self._caller = language, caller
        self._loop = asyncio.get_running_loop()
        self._tracer = tracing.tracer(world)
        self._ready: deque[tuple[int, Tool, Any]] = deque()
        self._screened: list[tuple[Ask, Tool, Any, bool]] = []
        """Screened since the last `start`, with whether they need approval."""
        self._diverted: list[Divert] = []
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._holds: list[Hold] = []
        self._outcomes: list[Outcome] = []
        self._fatal: BaseException | None = None
        self._stopping = False
        self._waiter: asyncio.Future[bool] | None = None

    @property
    def quiet(self) -> bool:
        """No tool is running, and nothing has happened that is not committed."""
        return not (self._tasks or self._outcomes or self._holds or self._fatal or self._screened)

    @property
    def idle(self) -> bool:
        """Quiet, and no call is waiting for its turn."""
        return self.quiet and not self._ready

    @property
    def can_start(self) -> bool:
        return bool(self._ready) and len(self._tasks) < self._limits.concurrency

    @property
    def has_news(self) -> bool:
        return bool(self._outcomes or self._holds or self._fatal or self._screened)

    def adopt(self, calls: Sequence[OpenCall]) -> None:
        """Takes on open calls that nobody is working on: after a decision, a fork or a crash."""
        for call in calls:
            if call.state == "asked":
                self._admit(Ask(call.id, call.tool, call.args, call.line), gated=True)
            elif call.state == "running" and (tool := self._toolbox.get(call.tool)) and self._is_once(tool):
                self._holds.append(Hold(call.id, "uncertain"))
            elif call.state != "held":
                self._admit(Ask(call.id, call.tool, call.args), gated=False)

    def divert(self, divert: Divert) -> None:
        """Has the next `start` record that a call does not simply go to its tool."""
        self._diverted.append(divert)

    async def start(self, asked: Sequence[Ask] = (), *, launch: bool = True) -> None:
        """Records new calls, holds and starts in one commit, and only then starts the tools."""
        for index, ask in enumerate(asked):
            self._admit(ask, gated=True)
            if index % 100 == 99:
                await self._world.breathe(100 * _CALL_COST)
        while self._screened:
            ask, tool, arguments, waits = self._screened.pop(0)
            (self._ask_approval if waits else self._enqueue)(ask, tool, arguments)
        free = self._limits.concurrency - len(self._tasks) if launch and not self._fatal else 0
        starting = [self._ready.popleft() for _ in range(min(free, len(self._ready)))]
        if not (asked or starting or self._holds or self._diverted):
            return
        holds, self._holds = self._holds, []
        diverted, self._diverted = tuple(self._diverted), []
        calls, ids = self._ledger.calls, [each[0] for each in starting]
        # The commit changes these calls. The others are on their first attempt, which nobody was asked about.
        before = {
            id: (not call.owner, call.is_approved)
            for id in ids
            if (call := calls.get(id)) and call.state != "asked"
        }
        await self._commit(Calls(self._world.now(), list(asked), ids, holds, diverted))
        for id, tool, arguments in starting:
            is_first, is_approved = before.get(id, (True, False))
            attempt = self._attempt(calls[id], tool, is_first=is_first, is_approved=is_approved)
            self._tasks[id] = self._loop.create_task(self._serve(tool, arguments, attempt))

    async def collect(self) -> list[Outcome]:
        """Commits the outcomes that are ready as one entry, and returns them."""
        outcomes, self._outcomes = self._outcomes, []
        if outcomes:
            await self._commit(self._results(outcomes))
        if self._fatal:
            raise self._fatal
        return outcomes

    async def collect_recorded(self) -> None:
        """Like `collect`, at a moment when calls may have been asked for but not yet recorded."""
        if self.has_news and all(outcome.id in self._ledger.calls for outcome in self._outcomes):
            await Dispatcher.collect(self)

    def dead_end(self) -> Failure | None:
        """Why the script must be stopped, if it must."""
        return None

    def is_early(self, timer: int) -> bool:
        """Whether a timer of the script's fires now, without waiting for its time."""
        return False

    def tick(self, timer: int) -> Results:
        """The entry that wakes the script for a timer."""
        return Results(max(self._world.now(), timer), [])

    def interrupt(self, error: BaseException) -> None:
        """Has the owner's next `collect` raise, once it has saved what had finished."""
        self._fatal = self._fatal or error
        self.wake()

    def serves(self, task: object) -> bool:
        return task in self._tasks.values()

    async def wait(self, timeout: float | None = None) -> bool:
        """Until there is news or `wake` is called. False if the time ran out first."""
        if self.has_news:
            return True
        self._waiter = self._loop.create_future()
        if timeout is None:
            return await self._waiter
        timer = self._loop.call_later(timeout, self.wake, False)
        try:
            return await self._waiter
        finally:
            timer.cancel()

    def wake(self, news: bool = True) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(news)

    def withdraw(self) -> None:
        """Forgets the calls that have not started."""
        self._ready.clear()

    async def abandon(self) -> None:
        """Cancels running calls, which the journal then shows as cut off, and saves what had finished."""
        self._stopping, self._fatal = True, None
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        try:
            if tasks:
                await asyncio.gather(*tasks, return_exceptions=True)
        except asyncio.CancelledError:  # as by a second Ctrl-C
            await self._salvage()
            raise
        await self._salvage()

    async def _salvage(self) -> None:
        self._fatal = None
        self._outcomes = [outcome for outcome in self._outcomes if outcome.id in self._ledger.calls]
        with contextlib.suppress(Exception):  # the store may be the very thing that failed
            await Dispatcher.collect(self)

    def _is_once(self, tool: Tool) -> bool:
        # An external call that a crash cut off had not been shown to the application yet.
        return not tool.external and (tool.once or (tool.name in self._gated and not tool.approval))

    def _results(self, outcomes: list[Outcome]) -> Results:
        return Results(self._world.now(), outcomes)

    def _attempt(self, call: OpenCall, tool: Tool, *, is_first: bool, is_approved: bool) -> Attempt:
        return Attempt(
            call.id,
            tool.name,
            call.args,
            call.owner or "",
            self._world,
            call.detail,
            call.answer,
            is_first,
            call.key,
            is_approved,
            self._language,
            self._caller,
            None if call.how == "revert" else Dialogue(call.question, call.answer),
        )

    def _admit(self, ask: Ask, *, gated: bool, held: bool = False) -> None:
        """Sends a call on its way: refused, held, or ready to start. With `held`, it waits for a person."""
        if ask.tool == BRANCH_TOOL:
            if problem := branch_problem(ask, self._ledger, self._limits):
                self._outcomes.append(problem)
            else:
                self._holds.append(Hold(ask.id, "branch"))
            return
        tool = self._toolbox.get(ask.tool)
        if tool is None:
            require_tools(self._ledger, self._toolbox, [ask.tool])
            self._outcomes.append(
                failed(ask.id, "ReferenceError", self._toolbox.explain_unknown(ask.tool, self._language))
            )
            return
        try:
            arguments = tool.validate(arguments_of(ask.args))
        except BadArguments as error:
            signature = self._toolbox.signature(tool.name, language=self._language)
            message = f"Bad arguments for {tool.name}: {error}.\n{signature}"
            self._outcomes.append(failed(ask.id, "TypeError", message))
            return
        except Exception as error:  # from the tool's own validators
            self._outcomes.append(self._failure(ask.id, tool, error))
            return
        if not gated:
            self._enqueue(ask, tool, arguments)
        # An effect whose arguments hold a made-up result, as when a model has copied one, is always shown.
        elif held or tool.name in self._gated or (not tool.read_only and has_marker(ask.args)):
            self._ask_approval(ask, tool, arguments)
        elif tool.screen:
            self._tasks[ask.id] = self._loop.create_task(self._screen(ask, tool, arguments))
        elif tool.approval and needs_approval(tool, arguments):
            self._ask_approval(ask, tool, arguments)
        else:
            self._enqueue(ask, tool, arguments)

    def _enqueue(self, ask: Ask, tool: Tool, arguments: Any) -> None:
        self._ready.append((ask.id, tool, arguments))

    def _ask_approval(self, ask: Ask, tool: Tool, arguments: Any) -> None:
        expires = expiry.deadline(tool, self._world)
        self._hold(Hold(ask.id, "approval", args=shown_args(tool, ask.args), expires=expires))

    def _hold(self, hold: Hold) -> None:
        self._holds.append(hold)

    async def _screen(self, ask: Ask, tool: Tool, arguments: Any) -> None:
        try:
            self._screened.append((ask, tool, arguments, tool.screen is None or await tool.screen(arguments)))
        except Exception as error:
            self._outcomes.append(self._failure(ask.id, tool, error))
        finally:
            del self._tasks[ask.id]
            self.wake()

    async def _serve(self, tool: Tool, arguments: Any, attempt: Attempt) -> None:
        serving.set(attempt)
        contexts.withhold()
        try:
            if self._tracer is None:
                outcome = await self._invoke(tool, arguments, attempt)
            else:
                outcome = await tracing.traced_call(
                    self._tracer, attempt, lambda: self._invoke(tool, arguments, attempt)
                )
            self._outcomes.append(outcome)
        except CallPaused as pause:
            detail = None if pause.detail is None else values.encode(pause.detail, "detail")
            passed_up = pause.question.expires if pause.question else None
            expires = expiry.deadline(tool, self._world) if pause.reason == "approval" else passed_up
            args = shown_args(tool, attempt.args) if tool.external else None
            self._hold(Hold(attempt.id, pause.reason, detail, None, args, expires, pause.question))
        except AbortRun as abort:
            self._fatal = abort.cause
        except GeneratorExit:  # collected with its event loop, so there is nobody to wake
            self._waiter = None
            raise
        except BaseException as error:
            self._fatal = error
            raise
        finally:
            del self._tasks[attempt.id]
            if self._waiter:
                self.wake()

    async def _invoke(self, tool: Tool, arguments: Any, attempt: Attempt) -> Outcome:
        if tool.external:
            raise CallPaused(reason=EXTERNAL)
        try:
            if tool.timeout is None:
                value = await tool.invoke(arguments, attempt)
            else:
                value = await within_timeout(tool, tool.invoke(arguments, attempt))
        except CallPaused:
            raise
        except (Exception, SystemExit, asyncio.CancelledError, Asking, BaseExceptionGroup) as error:
            if question := asked_in(error):
                raise CallPaused(reason=QUESTION, question=question) from None
            if isinstance(error, BaseExceptionGroup) and not isinstance(error, Exception):
                raise
            # A cancellation that nobody asked of this task came out of the tool's own workings.
            task = asyncio.current_task()
            if self._stopping or (isinstance(error, asyncio.CancelledError) and task and task.cancelling()):
                raise asyncio.CancelledError from error
            cause = error if isinstance(error, Exception) else RuntimeError(f"The tool ended with {error!r}.")
            return self._failure(attempt.id, tool, cause)
        try:
            return Outcome(attempt.id, True, values.encode(value, "result"))
        except values.UnrepresentableError as error:
            return failed(attempt.id, "ToolError", f"{tool.name} ran, but its {error}.", unsure=True)
        except Exception as error:  # from the value's own serialiser
            return self._failure(attempt.id, tool, error, unsure=True)

    def _failure(self, id: int, tool: Tool, error: Exception, *, unsure: bool = False) -> Outcome:
        name = error.name if isinstance(error, CallFailed) else "ToolError"
        name = "RejectedError" if isinstance(error, Refused) else name
        try:
            message = str(self._redact(tool.name, error)) if self._redact else describe_exception(error)
        except Exception:  # what could not be redacted must not be recorded
            message = f"{tool.name} failed."
        if not isinstance(error, CallFailed):
            return failed(id, name, message, unsure=unsure)
        # `redact` has seen only the message.
        content = () if self._redact else error.content
        return failed(id, name, message, unsure=unsure or error.unsure, content=content)


def describe_exception(error: BaseException) -> str:
    text = str(error)
    return (
        text if text and not isinstance(error, KeyError) else f"{type(error).__name__}: {text}".rstrip(": ")
    )


async def within_timeout(tool: Tool, call: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(tool.timeout) as deadline:
            return await call
    except TimeoutError:
        if not deadline.expired():
            raise
        message = f"{tool.name} did not finish within {tool.timeout:g} s. It may still take effect."
        raise CallFailed(message, "TimeoutError") from None
