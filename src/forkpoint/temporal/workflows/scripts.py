"""Runs an interpreter's scripts to their end in a workflow, however long they wait or run."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from temporalio import workflow

from forkpoint import journal
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.replica import Replica
from forkpoint.driver.results import Result, pending_json
from forkpoint.driver.run import Run
from forkpoint.errors import ConflictError, ForkpointError, NotFoundError, UsageError
from forkpoint.interpreter import Interpreter
from forkpoint.temporal.wire import journals, names, payloads
from forkpoint.temporal.wire.state import State
from forkpoint.temporal.workflows.runner import Runner
from forkpoint.temporal.workflows.world import workflow_world

_PAGE_CHARS = 2**20


class ScriptRunner(Runner):
    """Gives a workflow's interpreter approvals by update or signal, forks, and continue-as-new.

    Args:
        interpreter: A new one, made in this workflow.
        state: The workflow's last argument: None at first, and afterwards what forkpoint passed.
        restart_args: Returns the workflow's other arguments, such that it gets back to where it is now.
        continue_as_new_after: A number of history events. By default, when the server suggests it.
    """

    def __init__(
        self,
        interpreter: Interpreter,
        *,
        state: bytes | None,
        restart_args: Callable[[], Sequence[Any]],
        continue_as_new_after: int | None = None,
    ) -> None:
        world = workflow_world()
        if not isinstance(interpreter, Interpreter) or interpreter._world is not world:
            raise UsageError("ScriptRunner takes an Interpreter that was made in this workflow.")
        if interpreter._run is not None:
            raise UsageError("This interpreter is open already. Give ScriptRunner a new one.")
        carried = State.load(state, journals.KIND)
        self._journal = journals.CarriedJournal(carried)
        self._run = interpreter._run = Run(self._journal, world, interpreter._setup)
        self._position_before_work = self._journal.ledger.position
        self._quiet: Replica | None = None
        super().__init__(carried, restart_args, continue_as_new_after)
        workflow.set_query_handler(names.JOURNAL, self._page)
        workflow.set_query_handler(names.ENTRY, self._piece)

    async def run(self, code: str) -> Result:
        """Runs a script to its end, waiting for decisions on the way. The result is never "paused".

        If the state was taken in the middle of a script, this continues it, and `code` must be the same.
        """
        script = self._journal.ledger.script
        return await self._to_end(code, script.id if script else None)

    async def _to_end(self, code: str | None, id: str | None) -> Result:
        async def work() -> Result:
            self._position_before_work = self._journal.ledger.position
            result = await (self._run.resume() if code is None else self._run.script(code, id))
            while result.status == "paused":
                await self._await_decisions()
                result = await self._run.resume()
            self._decisions.clear()  # their calls were withdrawn
            return result

        return await self._supervise(work())

    async def _await_decisions(self) -> None:
        """Or the script's next timer, so that it can give up waiting."""
        async with self._run.quiet(None) as replica:
            await replica.ready()
            due = replica.next_wake
        timeout = None if due is None else max(due - self._world.now(), 1) / 1000
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(lambda: bool(self._decisions), timeout=timeout)
        while self._decisions:
            try:
                await self._run.decide(Decisions(**self._decisions[0]))
            except (ConflictError, NotFoundError, UsageError) as error:
                workflow.logger.warning(f"A decision no longer applies: {error}")
            del self._decisions[0]

    def _pending(self) -> list[dict[str, Any]]:
        return pending_json(call.pending() for call in self._decided(self._decisions).held())

    def _newest_question(self) -> int:
        return max((call.id for call in self._journal.ledger.held()), default=0)

    def _interpreter(self) -> Run:
        return self._run

    def _check(self, decisions: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> None:
        self._apply(decisions, self._decided(earlier))

    def _decided(self, decisions: Sequence[dict[str, Any]]) -> Ledger:
        ledger = self._journal.ledger.clone()
        for each in decisions:
            with contextlib.suppress(ForkpointError):  # its call was withdrawn after it was accepted
                self._apply(each, ledger)
        return ledger

    def _apply(self, decisions: dict[str, Any], ledger: Ledger) -> None:
        if entry := Decisions(**decisions).entry(ledger.time, ledger, self._run.setup.toolbox):
            ledger.apply(entry)

    def _check_branch(self, hint: object) -> None:
        if hint is not None:
            raise UsageError("A hint is for an agent's model, and this workflow runs a script.")

    def _has_advanced(self) -> bool:
        return self._journal.ledger.script is not None and journals.has_results(self._journal)

    @contextlib.asynccontextmanager
    async def _still(self, *, forking: bool) -> AsyncIterator[bool]:
        async with self._run.quiet(None) as self._quiet:
            ledger = self._journal.ledger
            yield not (self._work and ledger.script is None and ledger.position > self._position_before_work)

    async def _capture(self) -> State:
        assert self._quiet is not None
        return await journals.pack_heap(self._quiet)

    async def _capture_branch(self, hint: str | None) -> State:
        return await journals.as_branch(await self._capture(), self._world)

    async def _around(self, interpreter: State) -> State:
        return interpreter

    def _page(self, after: int | None = None, most_chars: int = _PAGE_CHARS) -> bytes:
        """For the command line: the entries after a position, or with None, only the base.

        An entry that is too large for any answer is left out. The client then asks for it in pieces.
        """
        store = self._journal
        lines: list[str] = []
        first = store.start if after is None else max(after, store.start)
        for entry in store.since(first) if after is not None and most_chars > 0 else ():
            most_chars -= len(line := journal.dump(entry))
            if most_chars < 0 and lines:
                break
            lines.append(line)

        def page(lines: list[str]) -> bytes:
            return journals.pack(
                store.base if after is None else [],
                lines,
                start=store.start,
                next=first + len(lines),
                position=store.ledger.position,
                pending_chars=sum(len(call.args) for call in store.ledger.held()),
                waiting=store.ledger.paused and not self._decisions and self._notices.are_all_shown(),
            ).dump()

        whole = page(lines)
        return whole if len(whole) <= payloads.LIMIT_BYTES else page([])

    def _piece(self, position: int, offset: int) -> str:
        """Part of one entry's text. Empty at its end."""
        return journal.dump(self._journal.since(position - 1)[0])[offset : offset + _PAGE_CHARS // 2]
