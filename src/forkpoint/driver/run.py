"""One run, on any host: scripts, decisions and forks, one at a time.

`Interpreter` is a thin shell around this. A host supplies a `Journal`, a `World` and a `Toolbox`.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator

from forkpoint.driver import contexts, expiry, forks, idle, results, scripts, tracing
from forkpoint.driver.advance import Cuts, fire_overdue_timers
from forkpoint.driver.decisions import Decisions, check_by
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.drivers import driver_for
from forkpoint.driver.events import Events
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.mailbox import Mailbox, request
from forkpoint.driver.record import Call, calls_of
from forkpoint.driver.replica import Replica
from forkpoint.driver.results import Result, result_of
from forkpoint.driver.scripts import require_same as require_same
from forkpoint.driver.seen import require_same_script, require_unchanged
from forkpoint.driver.setup import Setup as Setup
from forkpoint.driver.timeline import Timeline
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, NotFoundError, UsageError
from forkpoint.journal import Commit, Decided, End, Entry, Failure, Fork, Stopped
from forkpoint.store.base import NESTED_RUNS, Journal, Snapshot, StoredJournal, first_position
from forkpoint.tools.tool import Caller
from forkpoint.tools.toolbox import Toolbox

FORK_TIMEOUT = 30.0
_POLL_SECONDS = 0.02
_CANCELLED = Failure("Cancelled", "The script was cancelled before it ended.")

_advancing: contextvars.ContextVar[tuple[Dispatcher, ...]] = contextvars.ContextVar("advancing", default=())


class Run:
    def __init__(
        self,
        store: Journal,
        world: World,
        setup: Setup,
        replica: Replica | None = None,
        *,
        previewing: bool = False,
    ) -> None:
        self.journal, self.world, self.setup = store, world, setup
        self._replica, self._previewing = replica, previewing
        self._turn = asyncio.Lock()
        self._cuts = Cuts()
        self._mailbox: Mailbox | None = None
        self._interruption: BaseException | None = None
        self.offered: dict[str, Run] = {}
        """With no store to find them in: the branches that its scripts have offered, by name."""
        self.staged_parent: Run | None = None
        """Likewise: the run in which this staged branch must claim its fork."""
        self.is_branch = False
        """Set by `fork`. The journal of an empty run's branch does not say that it is one."""

    @property
    def name(self) -> str | None:
        """By which another process finds this run, if one can."""
        return self.journal.name if isinstance(self.journal, StoredJournal) else None

    def caller(self, ledger: Ledger) -> Caller:
        """What its tools are told, in the operation that is under way."""
        store, in_branch, given = self.journal, self.setup.in_branch, contexts.given()
        context = self.setup.context if given is None else given
        if in_branch is None:
            in_branch = bool(self.is_branch or ledger.forked_at or getattr(store, "parent_id", None))
        home, name = getattr(store, "store", None), getattr(store, "name", None)
        run = (home.location, name) if home and name else None
        return Caller(getattr(store, "labels", self.setup.labels), context, in_branch, run)

    def usable(self) -> "Run":
        """This run, or another on its journal if it has been interrupted for good."""
        if self._interruption is None:
            return self
        again = Run(self.journal, self.world, self.setup)
        again.offered, again.staged_parent, again.is_branch = self.offered, self.staged_parent, self.is_branch
        return again

    async def script(
        self,
        source: str,
        id: str | None = None,
        *,
        repair: bool = False,
        allow_changed: bool = False,
        seen: int | None = None,
    ) -> Result:
        """Starts a script. With a known id, continues it or returns its recorded result.

        A `repair` takes the place of the latest script, which has failed. Calls that it shares with that one
        are answered from the record. Unless `allow_changed`, it stops at one that may be a changed form.
        """
        if not isinstance(source, str) or not isinstance(id, str | None):
            raise UsageError("A script and its id are strings.")
        if allow_changed and not repair:
            raise UsageError("allow_changed is for a repair.")
        async with contextlib.AsyncExitStack() as stack:
            try:
                replica = await stack.enter_async_context(self.writing())
            except BusyError:  # its owner may be about to let go, or be running a later script
                if recorded := await self._recorded(id, source, None):
                    return recorded
                raise
            ledger = replica.ledger
            if recorded := await self._recorded(id, source, ledger):
                return recorded
            if ledger.script is not None and ledger.script.id == id:
                require_same(ledger.script.id, ledger.script.source, source)
            else:
                require_unchanged(ledger.position, seen)
                scripts.require_free(ledger, repairing=repair)
                redo = (
                    scripts.repair_of(ledger, self.journal, allow_changed=allow_changed) if repair else None
                )
                id = self.world.token() if id is None else id
                await scripts.begin(replica, self.world, self.setup, source, id, redo)
            return await self.carry_on(replica)

    async def resume(self, decisions: Decisions | None = None) -> Result:
        """Records decisions and carries on. With nothing left to do, returns the last result."""
        async with self.writing() as replica:
            ledger = replica.ledger
            await scripts.record(replica, self.world, self.setup, decisions, with_tools=True)
            if ledger.script is None and ledger.last_end is None:
                raise ConflictError("There is nothing to resume: this run has had no script.")
            return await self.carry_on(replica)

    async def decide(self, decisions: Decisions) -> None:
        """Records decisions without carrying on. If the script is advancing, its owner records them."""
        async with contextlib.AsyncExitStack() as stack:
            if replica := await self._writing_if_free(stack):
                await scripts.record(replica, self.world, self.setup, decisions, with_tools=False)
                return
        ledger = await self.ledger()
        if decisions.plan:
            raise BusyError("The script is running, so no plan of it is current. Wait for it to pause.")
        decisions.require_in_time(now := self.world.now(), ledger)
        entry = decisions.entry(now, ledger, self.setup.toolbox)
        if entry and entry not in await self._post(ledger, entry):
            raise ConflictError("Someone else decided first, or the script has ended. Nothing was decided.")

    async def expire(self) -> None:
        """Rejects the calls whose approval has expired, so that answers which come too late fit no call."""
        async with self.writing() as replica:
            if expired := expiry.rejections(replica.ledger, self.world.now()):
                await fire_overdue_timers(replica, self.world)
                await replica.commit(expired)

    async def cancel(self) -> Result:
        """Ends a paused or interrupted script as a limit would, or gives up the rest of a commit."""
        async with self.writing() as replica:
            return await self._cancel(replica)

    async def stop(self, *, seen: int | None = None, by: str | None = None) -> Result:
        """`cancel`, also of a script that is advancing in any process. Its running calls finish first."""
        check_by(by)
        async with contextlib.AsyncExitStack() as stack:
            if replica := await self._writing_if_free(stack):
                require_same_script(replica.ledger, seen)
                return await self._cancel(replica, by)
        ledger = await self.ledger()
        require_same_script(ledger, seen)
        if (script := ledger.script) is None:
            raise _nothing_to_cancel()
        await self._post(ledger, Stopped(self.world.now(), _CANCELLED, "", by=by))
        while not (ended := await self.journal.find(script.id)):
            async with contextlib.AsyncExitStack() as stack:
                if (replica := await self._writing_if_free(stack)) and replica.ledger.script == script:
                    return await self._cancel(replica, by)
            await asyncio.sleep(_POLL_SECONDS)
        return await self._with_calls(result_of(ended[1]), await self.ledger(), ended[1])

    async def calls(self) -> list[Call]:
        """Of every script that the journal has."""
        start = first_position(self.journal)
        ledger = await self.ledger() if start else Ledger()
        timeline = Timeline(
            await self.journal.read(start), after=start, uid=ledger.uid, surface=ledger.surface
        )
        return calls_of(timeline.calls.values())

    async def ledger(self) -> Ledger:
        """The state of the run, caught up with its journal. Only for reading."""
        async with self._reading() as replica:
            return replica.ledger

    async def fork(
        self,
        name: str | None = None,
        at: int | None = None,
        timeout: float = FORK_TIMEOUT,
        *,
        stage: bool = False,
    ) -> "Run":
        """In a `stage`d branch, effects get stand-ins. So they do in any branch of one."""
        if stage and (await self.ledger()).position == 0:
            async with self.writing() as replica:  # it needs a journal in which a branch can claim the fork
                if replica.ledger.position == 0:
                    await replica.commit(scripts.opening(self.world, self.setup))
        branch, uid = None, (await self.ledger()).uid if stage else None
        if at is None:
            if self._cuts.dispatcher and self._cuts.dispatcher.serves(asyncio.current_task()):
                raise BusyError("A tool cannot wait for its own call to end. Fork at an earlier position.")
            async with self.quiet(timeout) as ours:
                if ours.ledger.running:  # in another process, or in one that died
                    at = ours.ledger.quiet_position
                else:
                    branch = await ours.clone()
        if branch is None:
            branch = await forks.state_at(self.journal, self.world, at)

        ledger = branch.ledger
        first = (
            scripts.forking(ledger, self.world, self.name, stage=stage, uid=uid)
            if ledger.position
            else scripts.opening(self.world, self.setup)
        )
        await forks.branch_off(branch, self.journal, name, first)
        child = Run(branch.journal, self.world, self.setup, branch)
        child.is_branch = True
        if ledger.stage and self.name is None:
            child.staged_parent = self if isinstance(first, Fork) and first.stage else self.staged_parent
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
                    await cuts.await_quiet(timeout, replica)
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

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[Replica]:
        """The run's turn and its journal, for one operation."""
        if self._cuts.dispatcher in _advancing.get():
            raise BusyError("A tool cannot run a script in the interpreter that is calling it. Use another.")
        async with self._turn:
            if self._interruption:
                raise self._interruption
            async with self.journal.own() as inbox, self._reading() as replica:
                position, replica.listener = replica.ledger.position, self.setup.listener
                if on_call := self.setup.on_call:
                    replica.listener = Events(on_call, self.name, replica.ledger, replica.listener)
                self._mailbox = mailbox = Mailbox(inbox) if inbox else None
                try:
                    if mailbox and replica.ledger.script is not None:
                        await mailbox.empty(replica)
                    yield replica
                except BaseException as error:
                    refused = isinstance(error, UsageError | ConflictError | NotFoundError)
                    if not refused or replica.ledger.position != position:
                        self.forget()
                    raise

    async def carry_on(self, replica: Replica) -> Result:
        """Within `writing`: takes the script, and the rest of a commit, to the end or the next pause."""
        ledger = replica.ledger
        while ledger.script is not None or (ledger.to_commit and not ledger.halted):
            if ledger.script is None:
                await scripts.begin_again(replica, self.world)
            if await scripts.prepare(replica, self.world, self.setup):
                await self._drive(replica)
                if ledger.script is None and ledger.last_end and ledger.last_end.failure == _CANCELLED:
                    await self._cancel_nested()
            if replica.snapshot_is_due() and not self._previewing:
                await replica.snapshot()
            if ledger.script is not None or self._previewing:
                break
        result = ledger.result()
        assert result is not None
        return await self._with_calls(result, ledger, None if ledger.script else ledger.last_end)

    async def _recorded(self, id: str | None, source: str, ledger: Ledger | None) -> Result | None:
        """The result of the script with this id, if it has ended."""
        if id is None or not (ended := await self.journal.find(id)):
            return None
        require_same(id, ended[0].source, source)
        return await self._with_calls(result_of(ended[1]), ledger or await self.ledger(), ended[1])

    async def _with_calls(self, result: Result, ledger: Ledger, end: End | None) -> Result:
        if not self.setup.keep_value:
            return result
        return result._with_calls(await scripts.calls_finder(self.journal, ledger, end))

    async def _cancel(self, replica: Replica, by: str | None = None) -> Result:
        ledger = replica.ledger
        if ledger.script is None and ledger.to_commit:
            message = f"The rest of the commit was given up: {len(ledger.to_commit):,} script(s) did not run."
            await replica.begin(Commit(self.world.now(), None, []))
            return Result(status="error", error=results.Failure(type=_CANCELLED.type, message=message))
        if ledger.script is None:
            raise _nothing_to_cancel()
        if ledger.stopped is None:
            await replica.stop(Stopped(self.world.now(), _CANCELLED, ledger.stdout, by=by))
        return await self.carry_on(replica)

    async def _cancel_nested(self) -> None:
        """Only a cancelled script's calls would have carried on the runs that are nested in them."""
        if not isinstance(self.journal, StoredJournal) or self._previewing:
            return
        store, setup = self.journal.store, Setup(toolbox=Toolbox(()), limits=self.setup.limits)
        for nested in await store.records(NESTED_RUNS).list(about=self.journal.name):
            with contextlib.suppress(ConflictError, NotFoundError):  # it has just ended, or has gone
                if (await store.get(nested.key)).status in ("paused", "interrupted"):
                    with contextlib.closing(Run(await store.journal(nested.key), self.world, setup)) as run:
                        await run.cancel()

    async def _writing_if_free(self, stack: contextlib.AsyncExitStack) -> Replica | None:
        """None if the run has an owner to whom a request can be posted."""
        if not isinstance(self.journal, StoredJournal):
            return await stack.enter_async_context(self.writing())
        with contextlib.suppress(BusyError):
            return None if self._turn.locked() else await stack.enter_async_context(self.writing())
        return None

    async def _post(self, ledger: Ledger, entry: Decided | Stopped) -> list[Entry]:
        """Returns the entries that were committed until the request had been dealt with."""
        assert isinstance(self.journal, StoredJournal)
        inbox, position = self.journal.inbox, ledger.position
        id = await inbox.post(request(ledger, entry))
        while any(message.id == id for message in await inbox.read()):
            await asyncio.sleep(_POLL_SECONDS)
            async with contextlib.AsyncExitStack() as stack:
                if replica := await self._writing_if_free(stack):  # its owner has stopped, or died
                    await Mailbox(inbox).empty(replica)
        return await self.journal.read(position)

    async def _drive(self, replica: Replica) -> None:
        if self._interruption:
            raise self._interruption
        cuts, mailbox = self._cuts, self._mailbox
        caller = self.caller(replica.ledger)
        dispatcher, loop = await driver_for(
            replica, self.world, self.setup, caller, previewing=self._previewing
        )
        cuts.dispatcher = dispatcher
        token = _advancing.set((*_advancing.get(), dispatcher))
        try:
            if mailbox:
                mailbox.watch(dispatcher.wake)
            with tracing.script_span(self.world, replica.ledger, getattr(self.journal, "name", None)):
                await loop(cuts, mailbox)
        except BaseException as error:
            self.forget()  # a step may have been cut off half-way
            if not isinstance(error, GeneratorExit):
                await dispatcher.abandon()
                with contextlib.suppress(Exception):  # the store may be the very thing that failed
                    await replica.flush()
            raise
        finally:
            if mailbox:
                mailbox.close()
            with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
                _advancing.reset(token)
            cuts.dispatcher = None
            if cuts.wanted:
                cuts.access.notify_all()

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
        scripts.require_language(replica.ledger, self.setup.language)
        return replica

    def _rest(self) -> None:
        if self._replica and (machine := self._replica.machine) and not self.world.deterministic:
            idle.rest(self, machine.own_bytes)


def _nothing_to_cancel() -> ConflictError:
    return ConflictError("There is nothing to cancel: no script is paused or unfinished.")
