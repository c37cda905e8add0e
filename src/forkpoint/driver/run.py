"""One run, on any host: scripts, decisions and forks, one at a time.

`Interpreter` is a thin shell around this. A host supplies a `Journal`, a `World` and a `Toolbox`.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from forkpoint import journal
from forkpoint.driver import idle, tracing
from forkpoint.driver.advance import Cuts, advance, fire_overdue_timers
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.dispatcher import Dispatcher, Redactor, require_tools
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.limits import MAX_SCRIPT_CHARS, Limits, budget_of
from forkpoint.driver.replica import Replica
from forkpoint.driver.results import Result, result_of
from forkpoint.driver.surfaces import surface_of
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, NotFoundError, UsageError
from forkpoint.journal import Entry, Failure, Fork, Open, Outcome, Results, Script, Stopped
from forkpoint.languages import registry
from forkpoint.store.base import Journal, Snapshot
from forkpoint.tools.toolbox import Toolbox

FORK_TIMEOUT = 30.0

_advancing: contextvars.ContextVar[tuple[Dispatcher, ...]] = contextvars.ContextVar("advancing", default=())


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How scripts are run from now on. A host may replace a run's set-up between operations."""

    toolbox: Toolbox
    limits: Limits
    redact: Redactor | None = None
    keep_value: bool = True
    """False where only the text for the model is wanted, to keep the journal small."""
    listener: Callable[[int, Entry], None] | None = None
    """Told of each entry that this run commits, with its position. It must not block or raise."""
    language: str | None = None
    """None: the run's own, or JavaScript for a new run."""


class Run:
    def __init__(self, store: Journal, world: World, setup: Setup) -> None:
        self.journal, self.world, self.setup = store, world, setup
        self._replica: Replica | None = None
        self._turn = asyncio.Lock()
        self._cuts = Cuts()
        self._interruption: BaseException | None = None
        self.offered: dict[str, Run] = {}
        """With no store to find them in: the branches that its scripts have offered, by name."""

    @property
    def was_interrupted(self) -> bool:
        return self._interruption is not None

    async def script(self, source: str, id: str | None = None) -> Result:
        """Starts a script. With a known id, continues it or returns its recorded result."""
        if not isinstance(source, str) or not isinstance(id, str | None):
            raise UsageError("A script and its id are strings.")
        async with self._writing() as replica:
            ledger = replica.ledger
            if id is not None and (ended := await self.journal.find(id)):
                require_same(id, ended[0].source, source)
                return result_of(ended[1])
            if ledger.script is None:
                await self._begin(replica, source, self.world.token() if id is None else id)
            elif ledger.script.id == id:
                require_same(ledger.script.id, ledger.script.source, source)
            else:
                state = "paused" if ledger.paused else "unfinished"
                raise ConflictError(
                    f"An earlier script is {state}. Resume or cancel it before running another."
                )
            return await self._advance(replica)

    async def resume(self, decisions: Decisions | None = None) -> Result:
        """Records decisions and carries on. With nothing left to do, returns the last result."""
        async with self._writing() as replica:
            ledger, toolbox = replica.ledger, self.setup.toolbox
            if entry := decisions and decisions.entry(self.world.now(), ledger, toolbox):
                require_tools(ledger, toolbox, [ledger.calls[release.id].tool for release in entry.released])
                await fire_overdue_timers(replica, self.world)
                await replica.commit(entry)
            if ledger.script is None and ledger.last_end is None:
                raise ConflictError("There is nothing to resume: this run has had no script.")
            return await self._advance(replica)

    async def decide(self, decisions: Decisions) -> None:
        """Records decisions without carrying on, for a process that does not have the tools."""
        async with self._writing() as replica:
            if entry := decisions.entry(self.world.now(), replica.ledger, self.setup.toolbox):
                await fire_overdue_timers(replica, self.world)
                await replica.commit(entry)

    async def cancel(self) -> Result:
        """Ends a paused or interrupted script as a limit would."""
        async with self._writing() as replica:
            ledger = replica.ledger
            if ledger.script is None:
                raise ConflictError("There is nothing to cancel: no script is paused or unfinished.")
            if ledger.stopped is None:
                failure = Failure("Cancelled", "The script was cancelled before it ended.")
                await replica.stop(Stopped(self.world.now(), failure, ledger.stdout))
            return await self._advance(replica)

    async def ledger(self) -> Ledger:
        """The state of the run, caught up with its journal. Only for reading."""
        async with self._reading() as replica:
            return replica.ledger

    async def fork(
        self, name: str | None = None, at: int | None = None, timeout: float = FORK_TIMEOUT
    ) -> "Run":
        branch = None
        if at is None:
            if self._cuts.dispatcher and self._cuts.dispatcher.serves(asyncio.current_task()):
                raise BusyError("A tool cannot wait for its own call to end. Fork at an earlier position.")
            async with self.quiet(timeout) as ours:
                if ours.ledger.running:  # in another process, or in one that died
                    at = ours.ledger.quiet_position
                else:
                    branch = await ours.clone()
        if branch is None:
            # Nothing after `at` is read, so this also rescues a run whose later entries are damaged.
            valid = type(at) is int and at > 0
            branch = await Replica.load(self.journal, self.world, at) if valid else None
            if branch is None or branch.ledger.position != at:
                raise NotFoundError(f"There is no position {at!r} in this run's history.")

        ledger, now = branch.ledger, self.world.now()
        entries: list[Entry] = [Fork(now, self.world.token()) if ledger.position else self._opening()]
        if ledger.running:
            entries.append(Results(now, await self._later_outcomes(ledger)))
        branch.adopt(await self.journal.fork(name, ledger.position, entries), entries)
        child = Run(branch.journal, self.world, self.setup)
        child._replica = branch
        child._rest()
        return child

    @contextlib.asynccontextmanager
    async def quiet(self, timeout: float | None = FORK_TIMEOUT) -> AsyncIterator[Replica]:
        """Holds new starts, waits for running calls, and keeps the run still until the block ends."""
        cuts = self._cuts
        cuts.wanted += 1
        try:
            async with self._reading() as replica:
                if cuts.dispatcher:
                    await self._await_quiet(timeout)
                    replica = await self._current()
                yield replica
        finally:
            cuts.wanted -= 1
            if cuts.dispatcher:
                cuts.dispatcher.wake()

    async def export(self) -> list[Snapshot]:
        """The whole state, as the base of a new `MemoryJournal`. Empty if there is none yet."""
        async with self.quiet(None) as replica:
            return await replica.export()

    def move(self, store: Journal, setup: Setup) -> None:
        """Between operations: goes on in a journal that has our entries, perhaps on another event loop."""
        self.journal, self.setup = store, setup
        self._turn, self._cuts = asyncio.Lock(), Cuts()
        if replica := self._replica:
            replica.journal = store

    def forget(self) -> None:
        """Drops everything that can be rebuilt from the journal."""
        self._replica = None

    def interrupt(self, error: BaseException) -> None:
        """For good: the script that is advancing, and any that waits its turn, raises `error`."""
        self._interruption = error
        if self._cuts.dispatcher:
            self._cuts.dispatcher.interrupt(error)

    def close(self) -> None:
        idle.wake(self)
        self.forget()

    async def _begin(self, replica: Replica, source: str, id: str) -> None:
        if replica.ledger.position == 0:
            await replica.commit(self._opening())
        code = await _rewrite(replica, self.world, source)
        setup = self.setup
        budget = budget_of(setup.limits, keep_value=setup.keep_value)
        described = surface_of(setup.toolbox, await self.world.runtime(replica.ledger.runtime))
        surface = None if described == replica.ledger.surface else described
        runnable = code if isinstance(code, str) else None
        await replica.commit(Script(self.world.now(), id, _kept(source), runnable, budget, surface))

    async def _advance(self, replica: Replica) -> Result:
        ledger, setup = replica.ledger, self.setup
        if (script := ledger.script) is not None:
            if script.code is None and ledger.stopped is None:
                refusal = await _rewrite(replica, self.world, script.source)
                if isinstance(refusal, str):
                    raise journal.damaged(ledger.script_position, "its script has lost its code")
                await replica.stop(Stopped(self.world.now(), refusal, ""), rebuild=False)
            if ledger.stopped is None:
                unheld = [call.tool for call in ledger.calls.values() if call.state != "held"]
                require_tools(ledger, setup.toolbox, unheld)
            await self._drive(replica)
            if replica.snapshot_is_due():
                await replica.snapshot()
        result = ledger.result()
        assert result is not None
        return result

    async def _drive(self, replica: Replica) -> None:
        if self._interruption:
            raise self._interruption
        setup, cuts = self.setup, self._cuts
        dispatcher = cuts.dispatcher = Dispatcher(
            ledger=replica.ledger,
            commit=replica.commit,
            toolbox=setup.toolbox,
            limits=setup.limits,
            world=self.world,
            redact=setup.redact,
        )
        token = _advancing.set((*_advancing.get(), dispatcher))
        try:
            with tracing.script_span(self.world, replica.ledger, getattr(self.journal, "name", None)):
                await advance(replica, dispatcher, cuts, self.world)
        except BaseException as error:
            self.forget()  # a step may have been cut off half-way
            if not isinstance(error, GeneratorExit):
                await dispatcher.abandon()
            raise
        finally:
            with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
                _advancing.reset(token)
            cuts.dispatcher = None
            if cuts.wanted:
                cuts.access.notify_all()

    @contextlib.asynccontextmanager
    async def _writing(self) -> AsyncIterator[Replica]:
        if self._cuts.dispatcher in _advancing.get():
            raise BusyError("A tool cannot run a script in the interpreter that is calling it. Use another.")
        async with self._turn:
            if self._interruption:
                raise self._interruption
            async with self.journal.own(), self._reading() as replica:
                position, replica.listener = replica.ledger.position, self.setup.listener
                try:
                    yield replica
                except BaseException as error:
                    refused = isinstance(error, UsageError | ConflictError | NotFoundError)
                    if not refused or replica.ledger.position != position:
                        self.forget()
                    raise

    @contextlib.asynccontextmanager
    async def _reading(self) -> AsyncIterator[Replica]:
        async with self._cuts.access:
            try:
                yield await self._current()
            finally:
                if self._cuts.dispatcher is None:
                    self._rest()

    async def _current(self) -> Replica:
        idle.wake(self)
        # Set aside meanwhile, so that a replay which fails or is cancelled leaves nothing half-done.
        replica, self._replica = self._replica, None
        if replica is None:
            replica = await Replica.load(self.journal, self.world)
        elif self._cuts.dispatcher is None:
            await replica.catch_up()
        self._replica = replica
        _require_language(replica.ledger, self.setup.language)
        return replica

    def _rest(self) -> None:
        if self._replica and (machine := self._replica.machine) and not self.world.deterministic:
            idle.rest(self, machine.own_bytes)

    def _opening(self) -> Open:
        runtime = self.world.latest_runtime(self.setup.language or registry.DEFAULT)
        return Open(self.world.now(), journal.FORMAT, runtime, self.world.token())

    async def _await_quiet(self, timeout: float | None) -> None:
        cuts = self._cuts
        try:
            async with asyncio.timeout(timeout):
                await cuts.access.wait_for(lambda: cuts.dispatcher is None or cuts.dispatcher.quiet)
        except TimeoutError:
            calls = self._replica.ledger.calls.values() if self._replica else ()
            running = ", ".join(sorted({call.tool for call in calls if call.state == "running"}))
            raise BusyError(
                f"Cannot fork: calls were still running after {timeout:g} s ({running}). "
                "Try again, or fork at an earlier position."
            ) from None

    async def _later_outcomes(self, ledger: Ledger) -> list[Outcome]:
        """What became of the calls that were running at a position, in the order it became of them."""
        waiting = {id: call for id, call in ledger.calls.items() if call.state == "running"}
        outcomes = []
        for entry in await self.journal.read(ledger.position):
            if isinstance(entry, Results | journal.Decided):
                outcomes += [outcome for outcome in entry.outcomes if waiting.pop(outcome.id, None)]
        if waiting:
            call = next(iter(waiting.values()))
            raise ConflictError(
                f"Cannot fork at position {ledger.position}: call {call.id} to {call.tool} was running there "
                "and has no result yet. Wait for it, or fork at another position."
            )
        return outcomes


async def _rewrite(replica: Replica, world: World, source: str) -> str | Failure:
    if len(source) > MAX_SCRIPT_CHARS:
        message = f"A script may have {MAX_SCRIPT_CHARS:,} characters. Fetch large data through a tool."
        return Failure("RangeError", message)
    return await world.rewrite((await replica.ready()).runtime, source)


def _require_language(ledger: Ledger, wanted: str | None) -> None:
    if wanted and ledger.runtime and (actual := registry.language_of(ledger.runtime)) != wanted:
        raise UsageError(
            f"This run is in {actual}, and a run keeps its language, so it cannot be opened in {wanted}. "
            f"Open it with the language {actual!r}, or start a run under another name."
        )


def _kept(source: str) -> str:
    return source[: MAX_SCRIPT_CHARS + 1]


def require_same(id: str, first: str, again: str) -> None:
    if _kept(first) != _kept(again):
        raise ConflictError(f"The id {id!r} belongs to a script with other code. Use a new id.")
