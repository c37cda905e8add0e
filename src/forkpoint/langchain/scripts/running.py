"""One visit to a script: it takes the answers that have come, and goes on to its end or its next pause."""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from langgraph.errors import GraphInterrupt

from forkpoint.agents.offer import Offer, Request
from forkpoint.driver import scripts
from forkpoint.driver.dispatcher import describe_exception
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.results import Failure, Result
from forkpoint.driver.run import Run, Setup
from forkpoint.driver.world import current_world
from forkpoint.errors import ConflictError
from forkpoint.journal import Redo
from forkpoint.langchain.journal import copies
from forkpoint.langchain.journal.records import Records
from forkpoint.langchain.scripts import pauses, standing, stopping, whole_files
from forkpoint.langchain.scripts.calls import InnerCalls
from forkpoint.langchain.scripts.effect_classes import note_on_subagents
from forkpoint.langchain.scripts.plans import PlanReview
from forkpoint.langchain.scripts.replaced import notes_on_old_code
from forkpoint.langchain.scripts.reverted import Reverted
from forkpoint.langchain.scripts.sessions import Session, Sessions, Unreadable
from forkpoint.langchain.scripts.staged_scripts import ScriptPhase
from forkpoint.langchain.scripts.standing import Failed
from forkpoint.tools.tool import Attempt, CallFailed, CallPaused, Tool
from forkpoint.tools.toolbox import Toolbox

_EMPTY_HEAP = 1
"""The position of a journal's first entry, where there are no variables."""


class Visit:
    def __init__(
        self,
        offer: Offer,
        request: Request,
        calls: InnerCalls,
        toolbox_of: Callable[[InnerCalls], Toolbox],
        *,
        plans: bool,
    ) -> None:
        """With `plans`, a person is asked about all the script's calls at once."""
        self._offer, self._request, self._calls = offer, request, calls
        self.phase = ScriptPhase(calls)
        self._toolbox_of, self._plans = toolbox_of, plans and self.phase.is_usual
        self._state = calls.overlay.state
        self._failed = standing.failed_in(self._state)
        is_dropped = offer.lifetime == "call" or self._failed.get("dropped", False)
        self._afresh = is_dropped and not (request.repair or self.phase.step)
        self._reverted = Reverted()

    async def run(self, sessions: Sessions) -> tuple[Result, dict[str, Any]]:
        """The script's result, and our own part of the graph's update. A pause is raised."""
        calls, mode, state = self._calls, self._offer.lifetime, self._state
        if self._request.repair:
            calls.restore(self._failed.get("unapplied", ()))
            calls.delegated.clear()
        setup, head = self._setup(calls), self.phase.head(standing.head_in(state, mode))
        try:
            async with sessions.open(
                calls, setup, self._request.code, head, mode, afresh=self._afresh
            ) as session:
                if session.records and calls.task.is_root and (self._failed or self.phase.step):
                    await self._leave_out_reverted(session.run, session.records)
                await self.phase.prepare(session.run, session.script_id)
                if refusal := await self._refusal(session):
                    return refusal, {}
                result = await self._advance(session)
                notes = await whole_files.notes_on_cut_reads(session.run)
                if session.records and calls.task.is_root and not session.run.world.deterministic:
                    notes += await notes_on_old_code(
                        calls, session.run, session.records, head, session.script_id
                    )
                if notes:
                    result = dataclasses.replace(result, notes=[*result.notes, *notes])
                ledger = await session.run.ledger()
                before, head = head, session.close()
        except Unreadable as stop:
            # Variables that were dropped anyway must not keep later scripts from running.
            kept = "" if self._failed.get("dropped") else stop.head
            return stop.result, standing.after(state, mode, kept, None)
        if result.error and calls.delegated:
            result = with_subagents(result, calls.delegated, self._offer)
        elif self.phase.step and calls.delegated:
            result = dataclasses.replace(result, notes=[*result.notes, note_on_subagents(calls.delegated)])
        staged = await self.phase.ended(before, head)
        delegated = calls.delegated + Counter(self._failed.get("delegated", {}))
        return result, standing.after(
            state, mode, head, Failed(delegated=dict(delegated)) if ledger.failed else None
        ) | staged

    def _setup(self, calls: InnerCalls) -> Setup:
        offer, toolbox = self._offer, self._toolbox_of(calls)
        toolbox.tools = {name: current_world().adapt(tool) for name, tool in toolbox.tools.items()}
        for name in calls.delegating:
            # A sub-agent that has had effects would have them again, so its call is matched as an effect is.
            toolbox.tools[name] = dataclasses.replace(
                toolbox.tools[name],
                invoke=functools.partial(_delegate, toolbox.tools[name], calls),
                read_only=not self._failed.get("delegated"),
                delegates=True,
            )
        self.phase.hand_down(toolbox)
        self._mark_reverted(toolbox)
        return Setup(
            toolbox=toolbox,
            limits=offer.limits,
            keep_value=False,
            language=offer.language,
            wording=offer.wording,
            labels=calls.caller.labels,
            in_branch=calls.caller.in_branch,
            context=calls.caller.context,
        )

    async def _leave_out_reverted(self, run: Run, records: Records) -> None:
        if not run.world.deterministic:
            await self._reverted.read(records, self._state)
            self._mark_reverted(run.setup.toolbox)

    def _mark_reverted(self, toolbox: Toolbox) -> None:
        if keys := self._reverted.keys:
            toolbox.tools = {
                name: dataclasses.replace(each, reverted=keys) for name, each in toolbox.tools.items()
            }

    async def _refusal(self, session: Session) -> Result | None:
        """For a repair that cannot start. The model can act on this; an exception would end the agent."""
        run = session.run
        if self._request.repair and not await _has_begun(session):
            try:
                scripts.repair_of(await run.ledger(), run.journal, allow_changed=False)
                effects = self._failed.get("delegated", {})
                await self._reverted.require_answers_hold(run, self._calls.delegating, effects)
            except ConflictError as error:
                return Result(status="error", error=Failure(type="ConflictError", message=str(error)))
        return None

    async def _advance(self, session: Session) -> Result:
        run, calls, request = session.run, self._calls, self._request
        task = calls.task
        findable = task.checkpointer is not None and not task.under_script and not run.world.deterministic
        review = PlanReview(calls, session, self._setup) if self._plans else None
        with copies.running(task.checkpointer.thread, run) if findable else contextlib.nullcontext():
            ledger = await run.ledger()
            calls.cut_off = {call.id for call in ledger.calls.values() if call.state == "running"}
            announcer = pauses.Announcer(calls, calls.request.runtime, ledger, plans=self._plans)
            run.setup = dataclasses.replace(run.setup, listener=announcer.listen)
            with stopping.when_abandoned(task, lambda: stopping.stop_run(run)):
                if ledger.expires:  # an answer that is too late must not end the agent with an error
                    await run.expire()
                if not (review and await review.take_answer()):
                    await self._take_answers(session, ledger)
                if self._afresh and ledger.last_end and not await _has_begun(session):
                    await self._begin_afresh(session)
                if self.phase.step:
                    result = await self.phase.commit(run)
                else:
                    result = await run.script(
                        request.code,
                        session.script_id,
                        repair=request.repair,
                        allow_changed=request.allow_changed,
                    )
                if result.status != "paused":
                    return result
                waiting = await review.questions() if review else pauses.interrupts(calls, await run.ledger())
            announcer.announce(waiting if review else [])
        session.close()
        raise calls.refused or GraphInterrupt(waiting)

    async def _take_answers(self, session: Session, ledger: Ledger) -> None:
        calls, run = self._calls, session.run
        apart = [call for call in ledger.held() if not (self._plans and pauses.fits_a_plan(call))]
        asked = [each.id for call in apart or ledger.held() for each in pauses.questions(calls, ledger, call)]
        answers = await calls.task.answers(asked)
        with pauses.keeping_questions_open():
            every = pauses.decisions_by_person(calls, ledger, answers)
            for decisions in every[1:]:  # so that none is recorded unless all fit
                decisions.entry(0, ledger, run.setup.toolbox)
            for decisions in every:
                await run.decide(decisions)

    async def _begin_afresh(self, session: Session) -> None:
        """With no variables, but in the failed script's journal, so that a repeated call is pointed out."""
        run, world = session.run, session.run.world
        async with run.writing() as replica:
            redo = Redo("plan", _EMPTY_HEAP, world.token(), world.now())
            await scripts.begin(replica, world, run.setup, self._request.code, session.script_id, redo)


def shown(result: Result, offer: Offer) -> str:
    return str(result if offer.console else dataclasses.replace(result, stdout=""))


def with_subagents(result: Result, delegated: Counter[str], offer: Offer) -> Result:
    """The driver's notes leave out sub-agents, whose calls have journals of their own."""
    notes, how = [*result.notes, note_on_subagents(delegated)], offer.wording.repair
    if how and not any(how in note for note in notes):
        notes.append(
            f"To finish the job, correct the script and {how}, as the very next script. Sub-agents that have "
            "finished then give their recorded answers. Sent as an ordinary script, it would run them again."
        )
    return dataclasses.replace(result, notes=notes)


async def _has_begun(session: Session) -> bool:
    run = session.run
    return (await run.ledger()).script is not None or await run.journal.find(session.script_id) is not None


async def _delegate(tool: Tool, calls: InnerCalls, args: Any, attempt: Attempt) -> Any:
    """If a sub-agent fails after an effect, a repair must ask before starting it again."""
    try:
        return await tool.invoke(args, attempt)
    except CallPaused:
        raise
    except Exception as error:
        if attempt.id not in calls.have_delegated:
            raise
        name = error.name if isinstance(error, CallFailed) else "ToolError"
        raise CallFailed(describe_exception(error), name, unsure=True) from error
