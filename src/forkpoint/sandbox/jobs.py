"""The two things that a sandbox runs: how each is stopped, and how its end reads as a result."""

import asyncio
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from forkpoint.driver.results import Failure, PendingCall, Result
from forkpoint.sandbox.channel import Reply
from forkpoint.sandbox.errors import SandboxError
from forkpoint.sandbox.output import Capture, OutputPipe
from forkpoint.sandbox.python_process import PythonProcess
from forkpoint.sandbox.space import Command, Space

R = TypeVar("R")

# As from the `timeout` program.
_TIMED_OUT = 124
_SECONDS_TO_STOP = 1.0
_STATE_LOST = "Its variables are gone, its files remain, and the next script starts a new process."


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    """The state of a command."""

    status: Literal["done", "paused"]
    output: str
    """Standard output and standard error together, so far."""
    exit_code: int | None = None
    """None while paused."""
    truncated: bool = False
    timed_out: bool = False
    pending: list[PendingCall] = field(default_factory=list)


class Job(ABC, Generic[R]):
    def __init__(self, ended: asyncio.Future[Any], printed: Capture, pipe: OutputPipe | None) -> None:
        self.ended = ended
        self.printed = printed
        self._pipe = pipe

    def _output(self) -> str:
        if self._pipe:
            self._pipe.drain()
        return self.printed.text()

    def release(self) -> None:
        """What background processes print from now on is dropped."""
        if self._pipe and self._pipe.capture is self.printed:
            self._pipe.drain()
            self._pipe.capture = None

    @abstractmethod
    async def stop(self) -> None: ...

    @abstractmethod
    def paused(self, pending: list[PendingCall]) -> R: ...

    @abstractmethod
    def finished(self) -> R: ...

    @abstractmethod
    def stopped(self, why: str, *, timed_out: bool) -> R: ...


class ShellJob(Job[CommandResult]):
    """A command, wherever it runs."""

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def exit_code(self) -> int: ...

    async def stop(self) -> None:
        self.kill()
        await asyncio.wait([self.ended], timeout=10 * _SECONDS_TO_STOP)

    def paused(self, pending: list[PendingCall]) -> CommandResult:
        output = self._output()
        return CommandResult(
            status="paused", output=output, truncated=self.printed.truncated, pending=pending
        )

    def finished(self) -> CommandResult:
        return self._done(self._output(), self.exit_code())

    def stopped(self, why: str, *, timed_out: bool) -> CommandResult:
        output = self._output()
        separator = "\n" if output and not output.endswith("\n") else ""
        return self._done(f"{output}{separator}[{why}]\n", _TIMED_OUT if timed_out else 137, timed_out)

    def _done(self, output: str, exit_code: int, timed_out: bool = False) -> CommandResult:
        truncated = self.printed.truncated
        return CommandResult(
            status="done", output=output, exit_code=exit_code, truncated=truncated, timed_out=timed_out
        )


class CommandJob(ShellJob):
    def __init__(self, command: Command, printed: Capture) -> None:
        super().__init__(command.ended, printed, command.output)
        self._command = command

    def kill(self) -> None:
        self._command.kill()

    def exit_code(self) -> int:
        reply = self._command.ended.result()
        if not reply or "exit_code" not in reply.message:
            cause = reply.message.get("failed") if reply else "its shell was ended from outside"
            raise SandboxError(f"The sandbox could not run the command: {cause}.")
        return int(reply.message["exit_code"])


class ScriptJob(Job[Result]):
    def __init__(self, ended: asyncio.Future[Reply | None], printed: Capture, space: Space) -> None:
        self._python: PythonProcess | None = space.python
        super().__init__(ended, printed, self._python.output if self._python else None)
        self._space = space

    async def stop(self) -> None:
        if self._python and not self.ended.done():
            self._python.interrupt()
            await asyncio.wait([self.ended], timeout=_SECONDS_TO_STOP)
        if not self.ended.done():
            await self._space.stop_python()

    def paused(self, pending: list[PendingCall]) -> Result:
        return Result(status="paused", stdout=self._output(), pending=pending)

    def finished(self) -> Result:
        reply = self.ended.result()
        if reply is None:
            return self._failed("ProcessDied", f"The Python process exited or was killed. {_STATE_LOST}")
        # The script could have written this itself, so nothing about it is taken on trust.
        outcome = {name: str(text) for name, text in reply.message.items()}
        if "error" in outcome:
            return self._failed(outcome["error"], outcome.get("message", ""), outcome.get("stack", ""))
        text = outcome.get("text", "")
        try:
            value = json.loads(outcome.get("value", "null"))
        except (ValueError, RecursionError):
            value = text
        notes = ["The result was cut. Return less of it."] if reply.message.get("cut") else []
        return Result(status="done", value=value, stdout=self._output(), notes=notes, _text=text)

    def stopped(self, why: str, *, timed_out: bool) -> Result:
        reply = self.ended.result()
        state = "Its variables are kept." if reply else f"Python had to be killed. {_STATE_LOST}"
        stack = str(reply.message.get("stack", "")) if reply else ""
        return self._failed("TimeoutError" if timed_out else "Cancelled", f"{why} {state}", stack)

    def _failed(self, kind: str, message: str, stack: str = "") -> Result:
        failure = Failure(type=kind, message=message, stack=stack.rstrip())
        return Result(status="error", stdout=self._output(), error=failure)
