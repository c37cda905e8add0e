"""The tool calls of one command or script. The driver's dispatcher decides what becomes of each."""

import asyncio
import contextlib
import copy
import difflib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from forkpoint import journal, values
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.limits import Limits, budget_of
from forkpoint.driver.world import World
from forkpoint.journal import BRANCH_TOOL, Ask, Decided, Entry, Open, Outcome, Script
from forkpoint.languages.registry import DEFAULT
from forkpoint.sandbox.gateway import NOBODY_LISTENS, Answer, Request
from forkpoint.sandbox.limits import SandboxLimits
from forkpoint.tools.toolbox import Toolbox


class SandboxToolbox(Toolbox):
    """Its messages name tools as `tool_call` does, and not as JavaScript would."""

    def callee(self, name: str, language: str = DEFAULT) -> str:
        return name

    def explain_unknown(self, name: str, language: str = DEFAULT) -> str:
        message = f"There is no tool named {name!r:.100}."
        if nearest := difflib.get_close_matches(name[:100], self.tools, n=1, cutoff=0.5):
            return f"{message} Did you mean {nearest[0]}?"
        return f"{message} The tools are: {', '.join(list(self.tools)[:50]) or 'none'}."


@dataclass
class Numbering:
    """Shared by a sandbox's commands and scripts, so that a call's id says whose it is."""

    next_id: int = 1


class Cut(NamedTuple):
    """What a branch takes over. Only the main thread goes on there, and only its latest call can be open."""

    made: int
    key: str
    call: OpenCall | None
    answer: Answer | None


class Calls:
    def __init__(
        self, toolbox: Toolbox, limits: SandboxLimits, numbering: Numbering, cut: Cut | None = None
    ) -> None:
        self.toolbox = toolbox
        self.listener: Callable[[Entry], None] | None = None
        """Told of each entry of the dispatcher's, once the ledger has it."""
        self._max_calls = limits.max_calls
        self._numbering = numbering
        self._world = world = World()
        # Nothing is ever replayed, so the ledger is all of the journal that needs keeping.
        self.ledger = Ledger()
        driver_limits = Limits(concurrency=limits.concurrency)
        self.ledger.apply(Open(world.now(), journal.FORMAT, "sandbox", world.token()))
        self.ledger.apply(Script(world.now(), "", "", "", budget_of(driver_limits, keep_value=False), None))
        self._dispatcher = Dispatcher(
            ledger=self.ledger, commit=self._commit, toolbox=toolbox, limits=driver_limits, world=world
        )
        self._arrived: list[tuple[str, str, asyncio.Future[Answer]]] = []
        self._callers: dict[int, asyncio.Future[Answer]] = {}
        self._latest: tuple[str, asyncio.Future[Answer]] | None = None
        self._count = 0
        self._holds = 0
        self._quiet = asyncio.Event()
        self._closed = False
        if cut:
            self._take_over(cut)

    async def _commit(self, entry: Entry) -> None:
        self.ledger.apply(entry)
        if self.listener:
            self.listener(entry)

    @property
    def idle(self) -> bool:
        """Every call so far has finished or waits for a decision."""
        return self._dispatcher.idle and not self._arrived

    def running(self) -> list[str]:
        return sorted({call.tool for call in self.ledger.calls.values() if call.state == "running"})

    async def handle(self, request: Request) -> Answer:
        if self._latest and request.key == self._latest[0]:
            return await asyncio.shield(self._latest[1])
        if self._closed:
            return NOBODY_LISTENS
        if self._count >= self._max_calls:
            return Answer("error", f"The limit of {self._max_calls:,} tool calls was reached. Make fewer.")
        if request.tool == BRANCH_TOOL:
            return Answer("error", self.toolbox.explain_unknown(request.tool))
        try:
            arguments = values.encode(json.loads(request.arguments.removeprefix("\ufeff")), "input")
        except values.UnrepresentableError as error:
            return Answer("error", f"The input for {request.tool:.100} cannot be used: {error.reason}.")
        except (ValueError, RecursionError) as error:
            return Answer("error", f"The input for {request.tool:.100} is not valid JSON: {error}.")
        self._count += 1
        caller: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        if request.key:
            self._latest = request.key, caller
        self._arrived.append((request.tool, arguments, caller))
        self.wake()
        return await asyncio.shield(caller)

    async def advance(self) -> None:
        """Does all that can be done without waiting."""
        while True:
            arrived, self._arrived = self._arrived, []
            first = self.ledger.next_call_id = self._numbering.next_id
            self._numbering.next_id += len(arrived)
            asked = []
            for id, (tool, arguments, caller) in enumerate(arrived, first):
                asked.append(Ask(id, tool, arguments))
                self._callers[id] = caller
            self._quiet.clear()
            await self._dispatcher.start(asked, launch=not self._holds)
            self._deliver(outcomes := await self._dispatcher.collect())
            if not (outcomes or self._arrived or self._dispatcher.has_news):
                break
        if self._dispatcher.quiet:
            self._quiet.set()

    async def wait(self, timeout: float | None) -> bool:
        """Call this straight after `advance`. False if nothing happened in time."""
        return await self._dispatcher.wait(timeout)

    def wake(self) -> None:
        self._dispatcher.wake()

    def decide(self, entry: Decided) -> None:
        self.ledger.apply(entry)
        self._dispatcher.adopt([self.ledger.calls[release.id] for release in entry.released])
        self._deliver(entry.outcomes)

    def _deliver(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            self._callers.pop(outcome.id).set_result(_answer(outcome))

    @contextlib.contextmanager
    def held_back(self) -> Iterator[None]:
        """No tool starts meanwhile."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self.wake()

    async def until_quiet(self) -> None:
        while not (self._closed or self._dispatcher.quiet):
            self._quiet.clear()
            await self._quiet.wait()

    def cut(self) -> Cut:
        if not self._latest or self._closed:
            return Cut(self._count, "", None, None)
        key, caller = self._latest
        if caller.done():
            return Cut(self._count, key, None, caller.result())
        calls = (call for id, call in self.ledger.calls.items() if self._callers[id] is caller)
        # A call that has not reached the ledger is simply made again by the branch.
        return Cut(self._count, key, copy.copy(next(calls, None)), None)

    def _take_over(self, cut: Cut) -> None:
        self._count = cut.made
        caller: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        if cut.answer:
            caller.set_result(cut.answer)
        elif cut.call:
            call = self.ledger.calls[cut.call.id] = copy.copy(cut.call)
            self._callers[call.id] = caller
            self._dispatcher.adopt([call])
        else:
            return
        self._latest = cut.key, caller

    async def close(self) -> list[str]:
        """Withdraws the calls that have not started and cancels the rest. Returns the tools cut off."""
        self._closed = True
        self._dispatcher.withdraw()
        await self._dispatcher.abandon()
        cut_off = self.running()
        self.ledger.calls.clear()
        self._quiet.set()
        return cut_off

    def hang_up(self) -> None:
        """Answers whoever still waits. Separate from `close`, so that a stopped program cannot act on it."""
        for caller in (*self._callers.values(), *(each[2] for each in self._arrived)):
            caller.set_result(NOBODY_LISTENS)
        self._callers, self._arrived, self._latest = {}, [], None


def _answer(outcome: Outcome) -> Answer:
    value = values.decode(outcome.value)
    if not outcome.ok:
        return Answer("error", value["message"])
    return Answer.of(values.to_json(value) if values.is_tagged(outcome.value) else value)
