"""A script's calls, made as LangChain tool calls. Nothing here knows what kind of script it is."""

import asyncio
import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.types import Command

from forkpoint import values
from forkpoint.driver.dispatcher import needs_approval
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.world import current_world
from forkpoint.langchain.internals import GraphTask, Write, answers_taken, guards, interrupt_id
from forkpoint.langchain.internals.hooks import Halt
from forkpoint.langchain.internals.task import writes_in
from forkpoint.langchain.scripts import pauses, scope
from forkpoint.langchain.scripts.attempts import Calls, Waiting
from forkpoint.langchain.scripts.exposed import NOTHING, Exposed, Observed, observed
from forkpoint.langchain.scripts.overlay import Overlay
from forkpoint.langchain.scripts.replacements import require_same_options
from forkpoint.langchain.scripts.scope import Scope
from forkpoint.tools import signatures
from forkpoint.tools.functions import describe_invalid
from forkpoint.tools.tool import AbortRun, Attempt, CallFailed, Tool

Handler = Callable[[ToolCallRequest], Any]
"""The middleware after ours, and then the tool. Async, unless the task is sync."""

TASK = "task"

_SCALARS = (str, int, float, type(None))


class Reply(NamedTuple):
    text: str
    value: Any
    """The tool's own, or the text if there is none to be trusted."""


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
        self.overlay = Overlay(task, request.state)
        self.keep: Callable[[int, str], None] | None = None
        """Takes a call's id and its packed writes, to store them with its result."""
        for guard in reversed(task.unseeing_guards(ours)):
            wrap = guard.wrap_tool_call if task.sync else guard.awrap_tool_call
            handler = functools.partial(wrap, handler=handler)
        self._handler = handler

    def tool(self, exposed: Exposed, *, as_text: bool) -> Tool:
        """The driver's tool for one of the agent's."""
        described = with_once(describe(exposed, as_text=as_text), exposed.tool, self.middleware)
        rules = guards.rules_for(self.middleware, exposed.tool.name)
        # A person is asked once: by the guard if that asks about every call, and else by the driver first.
        if any(rule.get("when") is None for _, rule in rules):
            described = dataclasses.replace(described, approval=False)

        async def invoke(args: dict[str, Any], attempt: Attempt) -> Any:
            approved = bool(rules and described.approval) and needs_approval(described, args)
            reply = await self.call(exposed, args, attempt, approved=approved)
            return reply.text if as_text else reply.value

        return dataclasses.replace(described, invoke=invoke)

    def tool_call_id(self, call: int) -> str:
        return f"{self.request.tool_call['id']}-{call}"

    def question_id(self, ledger: Ledger, call: OpenCall) -> str:
        name = f"{call.reason}-{call.id}"
        if call.reason == "approval" and ledger.script and ledger.script.id:
            return interrupt_id(f"{ledger.script.id}|{name}", 0)  # which outlasts `update_state`
        return interrupt_id(self.task.call_namespace(name), 0)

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
            approved: The driver has asked about this call, so no guard need.
        """
        if self.task.abandoned:
            raise AbortRun(Halt(KeyboardInterrupt()))
        resumed = self.resume(attempt, self.task.call_namespace(attempt.key))
        before, namespace, answered, answers = resumed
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
        request = _Request(
            tool_call=ToolCall(name=exposed.tool.name, args=args, id=id, type="tool_call"),
            tool=exposed.twin,
            state=state,
            runtime=dataclasses.replace(self.request.runtime, state=state, config=shown, tool_call_id=id),
        )
        # Each call is an asyncio task, so these are its own.
        var_child_runnable_config.set(config)
        observed.set(seen := Observed(config, attempt.world, asyncio.get_running_loop(), admit))
        rules = guards.rules_for(self.middleware, exposed.tool.name)
        if approved and not before:
            answered += [{"type": "approve"} for _, rule in rules if rule["when"](request)]
        inner = self._scope.inner(self.task, namespace, state)
        try:
            with inner.entered():
                if self.task.sync:
                    output = await attempt.world.call_blocking(self._handler, request)
                else:
                    output = await self._handler(request)
        except GraphInterrupt as pause:
            waiting = resumed.paused(pause.args[0])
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
            self._record(attempt, writes + await self._remembered(inner, attempt))
            raise
        message, updates = _unwrap(output, id, state)
        self._record(attempt, writes + updates + await self._remembered(inner, attempt))
        return _reply(exposed, message, seen, answered, attempt.language)

    async def _remembered(self, inner: Scope, attempt: Attempt) -> list[Write]:
        try:
            return await inner.remembered(self._scope, resumed=not attempt.is_first)
        except Exception as error:  # the checkpointer's, so not for the script to catch
            raise AbortRun(Halt(error)) from None

    def restore(self, effects: Sequence[str]) -> None:
        """Takes what `keep` was given before a pause or a crash."""
        for effect in effects:
            self.overlay.apply([(key, value) for key, value in self.unpack(effect)])

    def _record(self, attempt: Attempt, writes: list[Write]) -> None:
        if writes := self.overlay.relevant(writes):
            effect = self.pack(writes) if self.keep else ""
            self.overlay.apply(writes)
            if self.keep:
                self.keep(attempt.id, effect)


def describe(exposed: Exposed, *, as_text: bool) -> Tool:
    """A tool that can be listed but not called."""
    if not as_text:
        return exposed.described
    return dataclasses.replace(exposed.described, schemas=lambda: (exposed.arguments, {"type": "string"}))


def with_once(described: Tool, tool: BaseTool, middleware: Sequence[object]) -> Tool:
    """A guarded tool is not retried unasked. A sub-agent is, since each of its calls has its own journal."""
    if is_task_tool(tool) or described.read_only or Exposed(tool).options.once is not None:
        return described
    return dataclasses.replace(described, once=described.once or guards.is_once(middleware, tool))


def is_task_tool(tool: BaseTool | None) -> bool:
    fields = getattr(tool and tool.args_schema, "model_fields", {})
    return tool is not None and tool.name == TASK and {"description", "subagent_type"} <= fields.keys()


def _require_heeded(tool: str, answered: list[Any], writes: list[Write]) -> None:
    """A guard's `when` is asked again after the pause, and other calls may have changed the state.

    If it no longer holds, LangChain skips the reviewer's answer and runs the tool.
    """
    if pauses.verb_of(answered[-1]) != "approve" and answers_taken(writes) < len(answered):
        raise CallFailed(f"The user did not approve this call to {tool} as it stands.", "RejectedError")


def _unwrap(output: Any, id: str, state: dict[str, Any]) -> tuple[ToolMessage | None, list[Write]]:
    message, writes = None, []
    for part in output if isinstance(output, list) else [output]:
        if isinstance(part, ToolMessage):
            message = part
        elif isinstance(part, Command):
            if part.graph == Command.PARENT:
                raise CallFailed("This tool hands over to another agent, which a script cannot do.")
            for key, value in writes_in(part):
                if key == "messages":
                    every = convert_to_messages(value if isinstance(value, list) else [value])
                    ours = (m for m in every if isinstance(m, ToolMessage) and m.tool_call_id == id)
                    message = next(ours, message)
                elif key == "files" and isinstance(value, dict):
                    # A sub-agent returns every file, and so would undo the edits of one beside it.
                    old = state.get("files") or {}
                    writes.append(
                        (key, {path: file for path, file in value.items() if old.get(path) != file})
                    )
                else:
                    writes.append((key, value))
    return message, writes


def _reply(
    exposed: Exposed, message: ToolMessage | None, seen: Observed, answered: list[Any], language: str
) -> Reply:
    if message is None:
        return Reply("", None)
    text = message.content if isinstance(message.content, str) else str(message.text)
    decisions = [pauses.verb_of(answer) for answer in answered]
    if message.status == "error":
        if seen.invalid:
            signature = signatures.signature(exposed.tool.name, exposed.arguments, None, language=language)
            problem = describe_invalid(seen.invalid)
            raise CallFailed(f"Bad arguments for {exposed.tool.name}: {problem}.\n{signature}", "TypeError")
        raise CallFailed(text, "RejectedError" if "reject" in decisions and not seen.entered else "ToolError")

    content = message.content
    # The notice that a reviewer edited the call is for a model. To a script it would be part of the result.
    if "edit" in decisions and isinstance(seen.content, str) and text.endswith(seen.content):
        content = text = seen.content
    if seen.value is NOTHING or isinstance(seen.value, ToolMessage) or content != seen.content:
        return Reply(text or _blocks(content), content)
    value = seen.value[0] if exposed.tool.response_format == "content_and_artifact" else seen.value
    if isinstance(value, _SCALARS) or not isinstance(content, str) or _is_json(content):
        return Reply(text or _blocks(content), value)
    # LangChain has fallen back on `str(value)`, as it does for a pydantic model. No script could parse that.
    try:
        plain = values.to_json(values.decode(values.encode(value)))
    except values.UnrepresentableError:
        return Reply(text, text)
    return Reply(json.dumps(plain, ensure_ascii=False) if isinstance(plain, dict | list) else text, value)


def _is_json(text: str) -> bool:
    """Of an object or an array."""
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _blocks(content: str | list[Any]) -> str:
    """For content that has no text, such as an image or an empty list."""
    return "" if isinstance(content, str) else values.encode(content)
