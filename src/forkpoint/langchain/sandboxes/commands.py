"""A command of the model's, which lives on while it waits for an approval.

The command and its ledger stay on the sandboxes' own loop. Each run of the agent that gets to it makes a
*visit*, and lends it tools, which run on that run's own loop. Between visits, new calls wait at the door.
"""

import asyncio
import contextvars
import dataclasses
import json
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forkpoint import journal
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.world import World
from forkpoint.errors import BusyError
from forkpoint.langchain.internals import GraphTask
from forkpoint.langchain.sandboxes import loop
from forkpoint.langchain.sandboxes.backend import SandboxBackend
from forkpoint.langchain.sandboxes.protocol import InteractiveBackend
from forkpoint.langchain.scripts import scope
from forkpoint.sandbox import CommandResult, SandboxLimits
from forkpoint.sandbox.calls import Calls, Numbering, SandboxToolbox
from forkpoint.sandbox.execution import Execution
from forkpoint.sandbox.gateway import Request
from forkpoint.sandbox.jobs import ShellJob
from forkpoint.sandbox.output import Capture
from forkpoint.tools import tool as tools
from forkpoint.tools.tool import Attempt, CallFailed
from forkpoint.tools.toolbox import Toolbox


class Address(NamedTuple):
    """The tool call that a command belongs to. It is the same in every run that resumes that call."""

    thread: str
    namespace: str


Announce = Callable[[Ledger, Sequence[OpenCall]], None]
"""Told of calls as soon as they are held."""


@dataclass
class Visit:
    toolbox: Toolbox
    announce: Announce
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    context: contextvars.Context = field(default_factory=contextvars.copy_context)

    async def invoke(self, args: Any, attempt: Attempt) -> Any:
        async def there() -> Any:
            if (tool := self.toolbox.get(attempt.tool)) is None:
                raise CallFailed(self.toolbox.explain_unknown(attempt.tool))
            if ours := scope.current.get():
                attempt.caller = ours.caller
            tools.serving.set(attempt)
            try:
                return await tool.invoke(args, attempt)
            except SystemExit as error:  # which would stop the agent's loop
                raise CallFailed(f"The tool ended with {error!r}.") from None

        running = self.context.copy().run(asyncio.run_coroutine_threadsafe, there(), self.loop)
        return await asyncio.wrap_future(running)


class _BackendJob(ShellJob):
    def kill(self) -> None:
        self.ended.cancel()

    def exit_code(self) -> int:
        return int(self.ended.result())


_unfinished: dict[Address, "AgentCommand"] = {}


def find(address: Address, backend: InteractiveBackend) -> "AgentCommand | None":
    """Not one that paused in another sandbox than the backend has now."""
    command = _unfinished.get(address)
    return None if command and command.paused_in not in (None, _sandbox_id(backend)) else command


def _sandbox_id(backend: InteractiveBackend) -> str | None:
    """Saved files keep their id from one sandbox to the next, but a command does not go with them."""
    if isinstance(backend, SandboxBackend):
        return backend._sandboxes.sandbox_id(backend._thread())
    return backend.files_id()


def paused_under(task: GraphTask) -> list["AgentCommand"]:
    """The commands that a task's graph has left unfinished, and those of any other thread with its id."""
    return [
        command
        for address, command in _unfinished.copy().items()
        if address.thread == task.thread and address.namespace.startswith(task.graph)
    ]


async def abandon(commands: Sequence["AgentCommand"], task: GraphTask) -> None:
    """Ends those that the graph has moved on from. Another checkpointer may have a thread of the same id."""
    for command in commands:
        if task.checkpointer and await task.checkpointer.get(*command.checkpoint):
            loop.submit(command.give_up())


class AgentCommand:
    def __init__(
        self,
        address: Address,
        checkpoint: tuple[str, str],
        backend: InteractiveBackend,
        text: str,
        limits: SandboxLimits,
        timeout: float,
    ) -> None:
        self.checkpoint = checkpoint
        """The namespace and the id of the checkpoint that holds its tool call."""
        self.ledger = Ledger()
        """As it was when the latest visit ended."""
        self.paused_in: str | None = None
        self.effects: list[str] = []
        """What its calls have written to the graph's state, which the graph gets when it ends."""
        self._address, self._backend, self._text = address, backend, text
        self._limits, self._timeout = limits, timeout
        self._execution: Execution[CommandResult] | None = None
        self._visit: Visit | None = None
        self._door = asyncio.Event()

    def visit(
        self, toolbox: Toolbox, decisions: Decisions, announce: Announce
    ) -> Coroutine[Any, Any, CommandResult]:
        """Starts it or carries it on, until it ends or pauses. Cancelling that ends it."""
        return loop.run(self._attend(Visit(toolbox, announce), decisions))

    async def give_up(self) -> None:
        if self._execution and not self._visit:
            self._execution.cancel()

    async def _attend(self, visit: Visit, decisions: Decisions) -> CommandResult:
        if self._visit:
            raise BusyError(
                f"Another run is carrying on this command in thread {self._address.thread!r}. "
                "Run a thread in one place at a time."
            )
        execution = self._execution = self._execution or self._start(visit.toolbox)
        calls = execution.calls
        entry = decisions.entry(World().now(), calls.ledger, None)
        self._visit = visit
        self._door.set()
        try:
            if entry:
                execution.resume(entry)
            await asyncio.sleep(0)  # for the calls at the door
            await execution.settle()
            # A call that came just now would run when there is nobody to run it.
            while not (execution.task.done() or (execution.paused and calls.idle)):
                await asyncio.sleep(0)
                await execution.settle()
            self.ledger, self.paused_in = calls.ledger.clone(), _sandbox_id(self._backend)
            return await execution.result()
        except asyncio.CancelledError:
            self._forget()
            execution.cancel()
            raise
        finally:
            self._visit = None
            if execution.paused:
                self._door.clear()

    def _start(self, toolbox: Toolbox) -> Execution[CommandResult]:
        lent = [dataclasses.replace(tool, invoke=self._invoke) for tool in toolbox.tools.values()]
        calls = Calls(SandboxToolbox(lent, shortcuts=()), self._limits, Numbering())

        def listen(entry: journal.Entry) -> None:
            if (visit := self._visit) and isinstance(entry, journal.Calls) and entry.held:
                ledger = calls.ledger.clone()
                held = [ledger.calls[hold.id] for hold in entry.held]
                visit.loop.call_soon_threadsafe(visit.announce, ledger, held, context=visit.context.copy())

        calls.listener = listen
        printed = Capture(self._limits.max_output_bytes)

        async def call_tool(name: str, input: str) -> Any:
            while not self._door.is_set():
                await self._door.wait()
            form, body = await calls.handle(Request("", name, input))
            if form == "error":
                raise RuntimeError(body)
            return json.loads(body) if form == "json" else body

        def on_end(running: asyncio.Task[int]) -> None:
            if not running.cancelled() and (error := running.exception()):
                execution.cancel(error)

        running = asyncio.create_task(self._run(call_tool, printed.add))
        running.add_done_callback(on_end)
        execution = Execution(_BackendJob(running, printed, None), calls, self._timeout)
        execution.task.add_done_callback(self._forget)
        _unfinished[self._address] = self
        return execution

    async def _run(self, call_tool: Callable[[str, str], Any], on_output: Callable[[bytes], None]) -> int:
        return await self._backend.run_interactive(self._text, call_tool=call_tool, on_output=on_output)

    async def _invoke(self, args: Any, attempt: Attempt) -> Any:
        if self._visit is None:
            raise CallFailed("The agent has stopped, so this call was not made.")
        return await self._visit.invoke(args, attempt)

    def _forget(self, _: object = None) -> None:
        self._door.set()
        if _unfinished.get(self._address) is self:
            del _unfinished[self._address]
