"""A script's calls, made as LangChain tool calls. Nothing here knows what kind of script it is."""

import asyncio
import contextvars
import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, InterruptOnConfig, ToolCallRequest
from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand, is_invalid_resume

from forkpoint.driver.admission import needs_approval
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.world import current_world
from forkpoint.langchain.internals import GraphTask, Write, answers_taken, guards, interrupt_id
from forkpoint.langchain.internals.hooks import Halt
from forkpoint.langchain.scripts import pauses, scope
from forkpoint.langchain.scripts.attempts import Calls, Waiting
from forkpoint.langchain.scripts.effect_classes import UNKNOWN, classified, is_task_tool
from forkpoint.langchain.scripts.exposed import Exposed, Observed, observed
from forkpoint.langchain.scripts.outputs import Reply, reply_of, unwrap
from forkpoint.langchain.scripts.overlay import Overlay
from forkpoint.langchain.scripts.replacements import require_same_options
from forkpoint.langchain.scripts.scope import Scope
from forkpoint.tools.tool import AbortRun, Attempt, CallFailed, Tool

Handler = Callable[[ToolCallRequest], Any]
"""The middleware after ours, and then the tool. Async, unless the task is sync."""

_DELEGATED = "__forkpoint_delegated"
"""Stored like a write to the state, with a call's result: what its sub-agents did."""

_approved: contextvars.ContextVar[tuple[object, ToolCall] | None] = contextvars.ContextVar(
    "forkpoint_approved", default=None
)
"""The rules of the guard in whose place the driver has asked, and the call as it was approved."""


class _Request(ToolCallRequest):
    """Later middleware may put another tool in the request. That needs the call's own config too."""

    def override(self, **changes: Any) -> ToolCallRequest:
        if isinstance(tool := changes.get("tool"), BaseTool) and tool is not self.tool:
            require_same_options(self.tool, tool)
            changes["tool"] = Exposed(tool).twin
        return super().override(**changes)


class InnerCalls(Calls):
    def __init__(
        self,
        ours: AgentMiddleware[Any, Any, Any],
        task: GraphTask,
        request: ToolCallRequest,
        handler: Handler,
        config: RunnableConfig,
    ) -> None:
        """`request` and `handler` are those of the script's own tool call, and `config` is that tool's."""
        super().__init__(task, task.middleware, task.checkpointer)
        self.request, self._config = request, config
        self._scope = scope.current.get() or Scope(None, task, task.namespace)
        self.caller = self._scope.caller
        self.overlay = Overlay(task, request.state)
        self.keep: Callable[[int, str], None] | None = None
        """Takes a call's id and its packed writes, to store them with its result."""
        self.delegating: set[str] = set()
        """The names of the script's tools that run sub-agents."""
        self.delegated = Counter[str]()
        """By tool, the effects of the sub-agents that its finished calls have run."""
        self.have_delegated: set[int] = set()
        """The ids of those calls, if they finished in this invocation."""
        self.cut_off: Container[int] = ()
        """The ids of the calls that were running at a crash, which lost the counts of their sub-agents."""
        self._tools: dict[str, Exposed] = {}
        for guard in reversed(task.unseeing_guards(ours)):
            wrap = guard.wrap_tool_call if task.sync else guard.awrap_tool_call
            handler = functools.partial(wrap, handler=handler)
        self._handler = handler

    def tool(self, exposed: Exposed, *, as_text: bool) -> Tool:
        """The driver's tool for one of the agent's."""
        described = classified(describe(exposed, as_text=as_text), exposed.tool, self.middleware)
        rules = guards.rules_for(self.middleware, exposed.tool.name)
        self._tools[described.name] = exposed
        # The driver asks in the guard's place, before the call starts. So a plan can cover the call, like any
        # other that needs approval. The guard of `task` asks for itself, as it sees other arguments.
        is_ours = bool(rules) and not is_task_tool(exposed.tool) and current_world().is_revised()

        def waits(args: dict[str, Any]) -> bool:
            if described.approval and needs_approval(described, args):
                return True
            return self._asking(self._request_about(exposed, args, 0)) is not None

        async def invoke(args: dict[str, Any], attempt: Attempt) -> Any:
            reply = await self.call(exposed, args, attempt, approved=is_ours and attempt.is_approved)
            return reply.text if as_text else reply.value

        always = described.approval is True or any(rule.get("when") is None for _, rule in rules)
        approval = (always or waits) if is_ours else described.approval
        return dataclasses.replace(described, invoke=invoke, approval=approval)

    def rehearsal(self) -> "InnerCalls":
        """For a preview. What its calls write is seen by its later calls, and by nobody else."""
        twin = copy.copy(self)
        twin.overlay, twin.keep, twin.delegated = self.overlay.copy(), None, Counter()
        return twin

    def tool_for(self, name: str) -> BaseTool | None:
        return self._tools[name].tool if name in self._tools else super().tool_for(name)

    def guards_question(self, call: OpenCall) -> tuple[dict[str, Any], bool] | None:
        if call.reason != "approval" or (exposed := self._tools.get(call.tool)) is None:
            return None
        request = self._request_about(exposed, call.pending().args, call.id)
        if (found := self._asking(request)) is None:
            return None
        return guards.question_about(*found, request), found[0].interrupt_mode == "batched"

    def _asking(self, request: ToolCallRequest) -> tuple[guards.Guard, InterruptOnConfig] | None:
        """The first guard that asks about a call. When in doubt, one does."""
        for guard, rule in guards.rules_for(self.middleware, request.tool_call["name"]):
            try:
                if rule.get("when") is None or rule["when"](request):
                    return guard, rule
            except Exception:
                return guard, rule
        return None

    def _request_about(
        self, exposed: Exposed, args: dict[str, Any], call: int, config: RunnableConfig | None = None
    ) -> ToolCallRequest:
        id, state = self.tool_call_id(call), self.overlay.state
        return _Request(
            tool_call=ToolCall(name=exposed.tool.name, args=args, id=id, type="tool_call"),
            tool=exposed.twin,
            state=state,
            runtime=dataclasses.replace(
                self.request.runtime, state=state, config=config or self._config, tool_call_id=id
            ),
        )

    def tool_call_id(self, call: int) -> str:
        return f"{self.request.tool_call['id']}-{call}"

    def question_id(self, ledger: Ledger, call: OpenCall) -> str:
        if call.reason == "approval" and ledger.script and ledger.script.id:
            return approval_id(ledger.script.id, call.id)
        return interrupt_id(self.task.call_namespace(f"{call.reason}-{call.pending_id}"), 0)

    def revisits(self, ledger: Ledger, waiting: Waiting) -> bool:
        # A branch takes back an answer that was being acted on, but the sub-agent's copy may be further on.
        is_new_branch = ledger.reseed and not waiting.asks_itself
        return (is_new_branch or not waiting.interrupts) and not current_world().deterministic

    async def call(
        self,
        exposed: Exposed,
        args: dict[str, Any],
        attempt: Attempt,
        extra: dict[str, Any] | None = None,
        *,
        approved: bool = False,
    ) -> Reply:
        """Raises what `Tool.invoke` may.

        Args:
            extra: Is added to `configurable` in the tool's runtime alone.
            approved: The driver has asked about this call, so its first guard need not.
        """
        if self.task.abandoned:
            raise AbortRun(Halt(KeyboardInterrupt()))
        resumed = self.resume(attempt, self.task.call_namespace(attempt.key))
        before, namespace, answered, answers = resumed
        args, approved = resumed.args(args), before.approved if before else approved
        writes: list[Write] = []
        admit = None
        if (
            before
            and len(answered) > len(before.answered)
            and any(map(pauses.is_approval, before.interrupts))
        ):
            admit = functools.partial(_require_heeded, exposed.tool.name, answered, writes)

        id, state = self.tool_call_id(attempt.id), self.overlay.state
        config = self._config.copy()
        config["metadata"] = {**config.get("metadata", {}), "lc_tool_call_id": id}
        config["configurable"] = settings = self.task.call_settings(
            namespace=namespace,
            channels=self.overlay.channels,
            writes=writes,
            answered=answered,
            answers=answers,
            resuming=not attempt.is_first,
            by_script=True,
        )
        shown: RunnableConfig = {**config, "configurable": settings | extra} if extra else config
        request = self._request_about(exposed, args, attempt.id, shown)
        # Each call is an asyncio task, so these are its own.
        var_child_runnable_config.set(config)
        observed.set(seen := Observed(config, attempt.world, asyncio.get_running_loop(), admit))
        rules = guards.rules_for(self.middleware, exposed.tool.name)
        asker = self._asking(request) if approved else None
        # If its rule has only now come true, a plan may cover a call that this guard lets nobody approve.
        if asker and {"approve", "edit"} & set(asker[1]["allowed_decisions"]):
            _approved.set((asker[0].interrupt_on, copy.deepcopy(request.tool_call)))
        else:
            _approved.set(None)
        inner = self._scope.inner(self.task, namespace, state)
        delegated = inner.effects[0]
        delegated.update(before.effects if before else {})
        if is_task_tool(exposed.tool) and attempt.id in self.cut_off:
            delegated[UNKNOWN] = 1
        try:
            with inner.entered():
                if self.task.sync:
                    output = await attempt.world.call_blocking(self._handler, request)
                else:
                    output = await self._handler(request)
        except GraphInterrupt as pause:
            waiting = resumed.paused(pause.args[0], args)._replace(approved=approved, effects=delegated)
            if batched := [rule for guard, rule in rules if guard.interrupt_mode == "batched"]:
                allowed = batched[-1]["allowed_decisions"]
                waiting.interrupts[:] = [
                    pauses.as_batch_of_one(each, allowed) if each.id == waiting.own_id else each
                    for each in waiting.interrupts
                ]
            raise self.pause(waiting) from None
        except ParentCommand:
            raise CallFailed(f"{exposed.tool.name} hands over to another agent. Call it directly.") from None
        except GraphBubbleUp as signal:
            raise AbortRun(signal) from None
        except Exception as error:
            if before and is_invalid_resume(error):
                self.refused = error
                raise self.pause(before) from None
            self._record(attempt, writes + await self._remembered(inner, attempt), delegated)
            raise
        message, updates = unwrap(output, id, state)
        self._record(attempt, writes + updates + await self._remembered(inner, attempt), delegated)
        if (
            self._scope.effects
            and seen.entered
            and not classified(exposed.described, exposed.tool, self.middleware).read_only
        ):
            self._scope.count_effect(exposed.described.name)
        return reply_of(exposed, message, seen, answered, attempt.language)

    async def _remembered(self, inner: Scope, attempt: Attempt) -> list[Write]:
        try:
            return await inner.remembered(self._scope, resumed=not attempt.is_first)
        except Exception as error:  # the checkpointer's, so not for the script to catch
            raise AbortRun(Halt(error)) from None

    def restore(self, effects: Sequence[str]) -> None:
        """Takes what `keep` was given before a pause or a crash."""
        for effect in effects:
            writes = self.unpack(effect)
            self.overlay.apply([(key, value) for key, value in writes if key != _DELEGATED])
            self.delegated.update(delegated_in(writes))

    def _record(self, attempt: Attempt, writes: list[Write], delegated: Counter[str]) -> None:
        writes = self.overlay.relevant(writes)
        kept = [*writes, (_DELEGATED, dict(delegated))] if delegated else writes
        effect = self.pack(kept) if kept and self.keep else ""
        self.overlay.apply(writes)
        self.delegated.update(delegated)
        self.have_delegated.update([attempt.id] if delegated else [])
        if effect and self.keep:
            self.keep(attempt.id, effect)


def approval_id(script: str, call: int) -> str:
    """Of the interrupt. It derives from the script's id, which outlasts `update_state`."""
    return interrupt_id(f"{script}|approval-{call}", 0)


def delegated_in(writes: Sequence[Write]) -> dict[str, int]:
    """Of one call, given what was kept with its result."""
    return next((counts for key, counts in writes if key == _DELEGATED), {})


def approve(guard: guards.Guard | None, call: ToolCall) -> None:
    """For the running attempt: the driver has asked about this call in that guard's place."""
    _approved.set((guard.interrupt_on, copy.deepcopy(call)) if guard else None)


def is_approved(guard: guards.Guard, call: ToolCall) -> bool:
    """False if middleware has changed the call on its way to the guard, which then asks about that."""
    approved = _approved.get()
    return approved is not None and approved[0] is guard.interrupt_on and approved[1] == call


def describe(exposed: Exposed, *, as_text: bool) -> Tool:
    """A tool that can be listed but not called."""
    if not as_text:
        return exposed.described
    return dataclasses.replace(exposed.described, schemas=lambda: (exposed.arguments, {"type": "string"}))


def _require_heeded(tool: str, answered: list[Any], writes: list[Write]) -> None:
    """A guard's `when` is asked again after the pause, and other calls may have changed the state.

    If it no longer holds, LangChain skips the reviewer's answer and runs the tool.
    """
    if pauses.verb_of(answered[-1]) != "approve" and answers_taken(writes) < len(answered):
        raise CallFailed(f"The user did not approve this call to {tool} as it stands.", "RejectedError")
