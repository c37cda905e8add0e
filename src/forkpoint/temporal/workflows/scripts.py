"""Runs an interpreter's scripts to their end in a workflow, however long they wait or run."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from temporalio import exceptions, workflow

from forkpoint import journal
from forkpoint.driver import scripts
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.effects import staging
from forkpoint.driver.effects.preview import preview
from forkpoint.driver.effects.undo import revert
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.plans import Plan, grant_of, terms_of
from forkpoint.driver.record import Call
from forkpoint.driver.replica import Replica
from forkpoint.driver.results import Result, pending_json
from forkpoint.driver.run import Run
from forkpoint.errors import ConflictError, ForkpointError, NotFoundError, UsageError
from forkpoint.interpreter import Interpreter
from forkpoint.temporal.wire import answers, journals, names, payloads
from forkpoint.temporal.wire.state import State
from forkpoint.temporal.workflows.runner import Runner, fields_of
from forkpoint.temporal.workflows.world import workflow_world

_PAGE_CHARS = 2**20


class ScriptRunner(Runner):
    """Gives a workflow's interpreter approvals by update or signal, forks, and continue-as-new.

    `run`, `repair`, `resume`, `commit` and `revert` go on to the end, waiting for decisions on the way, so
    their result is never "paused". If the state was taken during one, calling it again continues it.

    Args:
        interpreter: A new one, made in this workflow.
        state: The workflow's last argument: None at first, and afterwards what forkpoint passed.
        restart_args: Returns the workflow's other arguments, such that it gets back to where it is now.
        continue_as_new_after: A number of history events. By default, when the server suggests it.
    """

    _ends_a_taken_script = True
    """Once a branch has committed the paused script, nothing can be decided here any more."""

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
        self._run = interpreter._run = Run(
            self._journal, world, dataclasses.replace(interpreter._setup, expires_calls=False)
        )
        self._position_before_work = self._journal.ledger.position
        self._quiet: Replica | None = None
        self._doing: str | None = carried.fields.get("doing")
        """The method that is in progress, or was when the state was taken."""
        self._plan: Plan | None = None
        super().__init__(carried, restart_args, continue_as_new_after)
        workflow.set_query_handler(names.JOURNAL, self._page)
        workflow.set_query_handler(names.ENTRY, self._piece)
        workflow.set_update_handler(names.PREVIEW, self._preview_on_request, validator=self._check_preview)
        workflow.set_update_handler(names.CLAIM, self._take_claim, validator=self._check_claim)

    @property
    def staged(self) -> bool:
        """Whether this workflow is a staged branch that has not committed."""
        return self._journal.ledger.stage is not None

    async def run(self, code: str) -> Result:
        """Runs a script. If the state was taken in the middle of one, `code` must be the same."""
        return await self._script(code)

    async def repair(self, code: str, *, allow_changed: bool = False) -> Result:
        """As `Interpreter.repair`."""
        return await self._script(code, repair=True, allow_changed=allow_changed)

    async def preview(
        self,
        code: str | None = None,
        *,
        reject: Iterable[str] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        repair: bool = False,
        allow_changed: bool = False,
    ) -> Plan:
        """As `Interpreter.preview`."""
        with self._answering():
            how: dict[str, Any] = {"repair": repair, "allow_changed": allow_changed, "earlier": self._plan}
            self._plan = await preview(self._run, code, reject=reject, edit=edit, **how)
            return self._plan

    async def resume(self, *, approve: Plan, by: str | None = None) -> Result:
        """Runs the script that `preview(code)` made this plan of."""
        if not isinstance(approve, Plan):
            raise UsageError(f"approve takes a plan. Decide on single calls with the update {names.DECIDE}.")
        has_begun = self._doing is not None and self._journal.ledger.script is not None
        decisions = None if has_begun else Decisions(approve=approve, by=by)
        return await self._to_end("resume", lambda: self._run.resume(decisions))

    async def plan(self) -> Plan:
        """As `Interpreter.plan`."""
        return await staging.plan(self._run)

    async def commit(self, *, approve: Plan | None = None, by: str | None = None) -> Result:
        """As `Interpreter.commit`. The parent may have ended, but the server must still have it."""
        name = workflow.info().workflow_id
        begin = functools.partial(staging.commit, approve=approve, by=by, ask_parent=_send_claim)
        return await self._to_end("commit", lambda: begin(self._run, name))

    async def revert(self, *, since: int | None = None, by: str | None = None) -> Result:
        """As `Interpreter.revert`."""
        return await self._to_end("revert", lambda: revert(self._run, since=since, by=by))

    async def calls(self) -> list[Call]:
        """Those of this history, and of the record that was carried into it."""
        return await self._run.calls()

    async def _script(self, code: str | None, id: str | None = None, **how: bool) -> Result:
        script, method = self._journal.ledger.script, "repair" if how else "run"
        # A repair that lets a commit go on is followed by the commit's other scripts.
        if code is None or (self._doing and script and script.redo and script.redo.kind == "commit"):
            return await self._to_end(method, self._run.resume)
        return await self._to_end(method, lambda: self._run.script(code, script.id if script else id, **how))

    async def _to_end(self, method: str, begin: Callable[[], Awaitable[Result]]) -> Result:
        async def work() -> Result:
            self._position_before_work = self._journal.ledger.position
            result = await begin()
            while result.status == "paused":
                await self._await_decisions()
                result = await (self._run.cancel() if self._is_taken() else self._run.resume())
            self._decisions.clear()  # their calls were withdrawn
            return result

        if self._is_supervising:
            raise ConflictError(f"Another `{self._doing}` is in progress. Await it first.")
        if self._doing not in (None, method):  # running the earlier script again would repeat its effects
            raise UsageError(
                f"This workflow's state was taken during `{self._doing}`, but it has called `{method}`. "
                f"restart_args must return arguments that lead straight back to `{self._doing}`."
            )
        self._doing = method
        try:
            return await self._supervise(work())
        finally:
            self._doing = None

    def _is_taken(self) -> bool:
        return self._ends_a_taken_script and self._journal.ledger.taken_by is not None

    async def _await_decisions(self) -> None:
        """Or the script's next timer or deadline, so that it can give up waiting."""
        async with self._run.quiet(None) as replica:
            await replica.ready()
            due = None if replica.ledger.taken_by else replica.due
        timeout = None if due is None else max(due - self._world.now(), 1) / 1000
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(lambda: bool(self._decisions) or self._is_taken(), timeout=timeout)
        if (
            self._journal.ledger.expires and not self._decisions
        ):  # those that were accepted in time come first
            await self._run.expire()
        while self._decisions:
            try:
                await self._run.decide(dataclasses.replace(_read(self._decisions[0]), in_time=True))
            except (ConflictError, NotFoundError, UsageError) as error:
                workflow.logger.warning(f"A decision no longer applies: {error}")
            del self._decisions[0]

    def _check_preview(self, request: Any) -> None:
        fields_of(
            request, "A preview request", "code", "repair", "allow_changed", "reject", "edit", "earlier"
        )

    async def _preview_on_request(self, request: Any) -> dict[str, Any]:
        self._check_preview(request)
        if earlier := request.get("earlier"):
            self._plan = Plan.load(earlier)
        plan = await self.preview(**{name: each for name, each in request.items() if name != "earlier"})
        self._has_served = True
        self._world.require_room("The plan", [answer := answers.of_plan(plan)])
        return answer

    def _check_claim(self, request: Any) -> None:
        staging.claiming(0, self._journal.ledger, answers.claim_in(request))

    async def _take_claim(self, request: Any) -> None:
        """Unlike `staging.claim`, it does not wait for the end of a script, which may be hours away."""
        with self._answering():
            async with self._run.quiet(None) as replica:
                entry = staging.claiming(self._world.now(), replica.ledger, answers.claim_in(request))
                if entry and entry.took_script and self._run._cuts.dispatcher:
                    raise ConflictError(
                        "The parent is running the script in which this branch was forked. Nothing was done."
                    )
                if entry:
                    await replica.commit(entry)

    def _pending(self) -> list[dict[str, Any]]:
        return pending_json(call.pending() for call in self._decided(self._decisions).held())

    def _newest_question(self) -> int:
        return max((call.id for call in self._journal.ledger.held()), default=0)

    def _interpreter(self) -> Run:
        return self._run

    def _check(self, decisions: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> None:
        ledger = self._decided(earlier)
        _read(decisions).require_in_time(workflow.time_ns() // 10**6, ledger)
        self._apply(decisions, ledger)

    def _decided(self, decisions: Sequence[dict[str, Any]]) -> Ledger:
        ledger = self._journal.ledger.clone()
        for each in decisions:
            with contextlib.suppress(ForkpointError):  # its call was withdrawn after it was accepted
                self._apply(each, ledger)
        return ledger

    def _apply(self, decisions: dict[str, Any], ledger: Ledger) -> None:
        given = _read(decisions)
        if plan := given.plan:
            grant, terms = grant_of(plan, ledger, given.by), terms_of(plan)
            if terms.code is not None or terms.clock is None:
                raise UsageError("This is not the plan of a paused script. Give it to resume() or commit().")
            ledger.apply(journal.Decided(ledger.time, [], [], grant=grant))
        elif entry := given.entry(ledger.time, ledger, self._run.setup.toolbox):
            ledger.apply(entry)

    def _check_branch(self, hint: object, stage: bool) -> None:
        if hint is not None:
            raise UsageError("A hint is for an agent's model, and this workflow runs a script.")

    def _has_advanced(self) -> bool:
        return self._journal.ledger.script is not None and journals.has_results(self._journal)

    @contextlib.asynccontextmanager
    async def _still(self, *, forking: bool) -> AsyncIterator[bool]:
        async with self._run.quiet(None) as self._quiet:
            ledger = self._journal.ledger
            yield not (self._work and ledger.script is None and ledger.position > self._position_before_work)

    async def _capture(self, with_record: bool) -> State:
        assert self._quiet is not None
        return await self._around(await journals.pack_heap(self._quiet, with_record=with_record))

    async def _capture_branch(self, hint: str | None, stage: bool, with_record: bool) -> State:
        assert self._quiet is not None
        if stage and not self._quiet.ledger.position:  # a branch needs a journal in which to claim the fork
            await self._quiet.commit(scripts.opening(self._world, self._run.setup))
        state, name = await self._capture(with_record), workflow.info().workflow_id
        return await self._around(await journals.as_branch(state, self._world, name, stage=stage))

    async def _around(self, interpreter: State) -> State:
        interpreter.fields["doing"] = self._doing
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


def _read(decisions: dict[str, Any]) -> Decisions:
    fields = dict(decisions)
    if "plan" in fields:
        if fields.get("approve"):
            raise UsageError("A plan is approved as it was shown, with no other decision.")
        fields["approve"] = Plan.load(fields.pop("plan"))
    return Decisions(**fields)


async def _send_claim(wanted: staging.Claim) -> None:
    try:
        await workflow.execute_activity(names.SEND_CLAIM, wanted, start_to_close_timeout=timedelta(minutes=1))
    except exceptions.ActivityError as error:
        if exceptions.is_cancelled_exception(error):
            raise asyncio.CancelledError from error
        raise answers.error_in(error.cause or error) from None
