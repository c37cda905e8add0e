"""An open sandbox, on the event loop that opened it. `Sandbox` checks arguments and calls this."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from typing import Any

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.results import Result
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, UsageError
from forkpoint.sandbox.calls import Calls, Cut, Numbering
from forkpoint.sandbox.errors import SandboxError
from forkpoint.sandbox.execution import Execution, serving
from forkpoint.sandbox.gateway import NOBODY_LISTENS, Answer, Handler, Request
from forkpoint.sandbox.jobs import CommandJob, CommandResult, R, ScriptJob
from forkpoint.sandbox.limits import SandboxLimits
from forkpoint.sandbox.output import Capture, Relay
from forkpoint.sandbox.space import Image, Space
from forkpoint.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Moment:
    """All that a sandbox is made from."""

    image: Image
    toolbox: Toolbox
    limits: SandboxLimits
    next_call_id: int = 1
    script: Execution[Result] | None = None
    """The parent's latest script."""
    progress: tuple[Cut, float, Capture] | None = None
    """If that was unfinished: its calls, the time it had used, and what it had printed."""
    pause_ms: float = 0


@dataclass
class _SharedMoment:
    taking: asyncio.Task[Moment]
    users: int = 0


class LiveSandbox:
    def __init__(self, moment: Moment) -> None:
        self._toolbox, self._limits = moment.toolbox, moment.limits
        self._numbering = Numbering(moment.next_call_id)
        self.space = Space(moment.image.family, self._call_from_python)
        self._script: Execution[Result] | None = None
        self._unfinished: set[Execution[Any]] = set()
        # Held while the Python process is being started, given a script, or copied.
        self._python_turn = asyncio.Lock()
        self._next_moments: dict[float, _SharedMoment] = {}
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    async def spawn(cls, moment: Moment, hint: str | None = None) -> "LiveSandbox":
        live = cls(moment)
        try:
            async with moment.image.family.spawning:
                inherited = await live.space.fill(moment.image, hint)
        except BaseException:
            await live.close()
            raise
        live._script = script = moment.script
        if script and moment.progress:
            cut, spent, printed = moment.progress
            ended, printed = inherited or (script.job.ended, replace(printed))
            calls = Calls(moment.toolbox, moment.limits, live._numbering, cut)
            job = ScriptJob(ended, printed, live.space)
            live._script = live._track(Execution(job, calls, script.timeout, spent))
        return live

    async def _call_from_python(self, request: Request) -> Answer:
        return await self._script.calls.handle(request) if self._script else NOBODY_LISTENS

    def _track(self, execution: Execution[R]) -> Execution[R]:
        self._unfinished.add(execution)
        execution.task.add_done_callback(lambda _: self._unfinished.discard(execution))
        if self._closing:
            execution.cancel(_closed())
        return execution

    def _calls(self) -> Calls:
        return Calls(self._toolbox, self._limits, self._numbering)

    async def start_command(self, command: str, timeout: float | None = None) -> Execution[CommandResult]:
        calls, printed, gateway = self._calls(), Capture(self._limits.max_output_bytes), self.space.gateway
        address = gateway.open_address(calls.handle)
        try:
            job = CommandJob(await self.space.start_command(command, address, printed), printed)
        except BaseException:
            gateway.close_address(address)
            raise
        execution = self._track(Execution(job, calls, timeout or self._limits.timeout))
        execution.task.add_done_callback(lambda _: gateway.close_address(address))
        return execution

    async def relay_command(self, command: str, calls: Handler, on_output: Callable[[bytes], object]) -> int:
        """Runs a command whose calls, output and time are the caller's business. Cancelling kills it."""
        address, printed = self.space.gateway.open_address(calls), Relay(on_output)
        try:
            job = CommandJob(await self.space.start_command(command, address, printed), printed)
            try:
                await asyncio.shield(job.ended)
            except asyncio.CancelledError:
                await job.stop()
                raise
            finally:
                job.release()
            return job.exit_code()
        finally:
            self.space.gateway.close_address(address)

    async def start_script(self, code: str, timeout: float | None = None) -> Execution[Result]:
        while True:
            async with self._python_turn:
                earlier = self._script
                if not earlier or earlier.task.done():
                    python = await self.space.start_python()
                    printed = Capture(self._limits.max_output_bytes)
                    job = ScriptJob(python.run(code, self.space.python_address, printed), printed, self.space)
                    execution = Execution(job, self._calls(), timeout or self._limits.timeout)
                    self._script = self._track(execution)
                    return execution
            if earlier in serving.get():
                raise BusyError("A tool cannot run a script in the sandbox whose script is calling it.")
            await earlier.settle()
            if earlier.paused:
                raise ConflictError(
                    "An earlier script is paused. Resume or cancel it before running another."
                )

    def latest_script(self) -> Execution[Result]:
        if not self._script:
            raise ConflictError("There is nothing to wait for: this sandbox has run no Python.")
        return self._script

    def awaiting_decisions(self) -> list[Execution[Any]]:
        return [execution for execution in self._unfinished if execution.calls.ledger.held()]

    def resume(self, decisions: Decisions) -> Execution[Any]:
        """Applies decisions to the one command or script that they are about."""
        waiting = self.awaiting_decisions()
        owners = {call.id: each for each in waiting for call in each.calls.ledger.held()}
        held = {id: each.calls.ledger.calls[id] for id, each in owners.items()}
        ledger = Ledger(calls=held, next_call_id=self._numbering.next_id)
        entry = decisions.entry(World().now(), ledger, self._toolbox)
        decided = [each.id for each in entry.released] + [each.id for each in entry.outcomes] if entry else []
        concerned = {owners[id] for id in decided} or set(waiting)
        if not concerned:
            raise ConflictError("There is nothing to resume: no command or script is paused.")
        if len(concerned) > 1:
            raise UsageError("Several commands or scripts are paused. Name the calls of one at a time.")
        execution = concerned.pop()
        execution.resume(entry)
        return execution

    async def cancel(self) -> None:
        stopping = [execution for execution in self._unfinished if execution not in serving.get()]
        for execution in stopping:
            execution.cancel()
        for execution in stopping:
            await execution.settle()

    async def fork(self, hint: str | None, timeout: float) -> "LiveSandbox":
        """Forks that are asked for before the sandbox has been stopped share one stop."""
        if timeout not in self._next_moments:
            self._next_moments[timeout] = _SharedMoment(asyncio.create_task(self._shared_moment(timeout)))
        shared = self._next_moments[timeout]
        shared.users += 1
        branch = None
        try:
            try:
                branch = await LiveSandbox.spawn(await asyncio.shield(shared.taking), hint)
            finally:
                shared.users -= 1
                if not shared.users:
                    if self._next_moments.get(timeout) is shared:
                        del self._next_moments[timeout]
                    await asyncio.shield(_discard(shared.taking))
        except BaseException:
            if branch:
                await branch.close()
            raise
        return branch

    async def _shared_moment(self, timeout: float) -> Moment:
        async with self._python_turn:
            del self._next_moments[timeout]
            return await self._take_moment(timeout)

    async def moment(self, timeout: float) -> Moment:
        async with self._python_turn:
            return await self._take_moment(timeout)

    async def _take_moment(self, timeout: float) -> Moment:
        deadline = asyncio.get_running_loop().time() + timeout
        async with self._no_tool_running(deadline, timeout), contextlib.AsyncExitStack() as stack:
            began = time.perf_counter()
            try:
                async with asyncio.timeout_at(deadline):
                    halt = await stack.enter_async_context(self.space.halted())
            except TimeoutError:
                raise BusyError(
                    f"Cannot fork: Python did not stop within {timeout:g} s. It may be in a long call into "
                    "a C library. Try again, or allow more time."
                ) from None
            script, progress = self._script, None
            if script and not script.task.done():
                progress = script.calls.cut(), script.spent, replace(script.job.printed)
            next_call_id = self._numbering.next_id
            image = await self.space.copy(halt)
        pause_ms = (time.perf_counter() - began) * 1000
        return Moment(image, self._toolbox, self._limits, next_call_id, script, progress, pause_ms)

    @contextlib.asynccontextmanager
    async def _no_tool_running(self, deadline: float, timeout: float) -> AsyncIterator[None]:
        # A command that starts meanwhile is left alone: a running tool, such as a sub-agent, may need it.
        every = [execution.calls for execution in self._unfinished]
        with contextlib.ExitStack() as holds:
            for calls in every:
                holds.enter_context(calls.held_back())
            try:
                async with asyncio.timeout_at(deadline):
                    for calls in every:
                        await calls.until_quiet()
            except TimeoutError:
                running = ", ".join(sorted({tool for calls in every for tool in calls.running()}))
                raise BusyError(
                    f"Cannot fork: calls were still running after {timeout:g} s ({running}). "
                    "Try again, or allow more time."
                ) from None
            yield

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        for execution in self._unfinished:
            execution.cancel(_closed())
        await self.space.close()
        await asyncio.gather(*(each.task for each in self._unfinished), return_exceptions=True)


def _closed() -> SandboxError:
    return SandboxError("The sandbox was closed before this finished.")


async def _discard(taking: asyncio.Task[Moment]) -> None:
    taking.cancel()
    [moment] = await asyncio.gather(taking, return_exceptions=True)
    if isinstance(moment, Moment):
        await moment.image.discard()


async def outcome(execution: Execution[R]) -> R:
    """The next result of something that the caller set going, and so stops by being cancelled."""
    try:
        return await execution.result()
    except asyncio.CancelledError:
        execution.cancel()
        raise
