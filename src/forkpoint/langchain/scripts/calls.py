"""A script's calls, made as LangChain tool calls. Nothing here knows what kind of script it is."""

import asyncio
import base64
import dataclasses
import functools
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.types import Command, Interrupt

from forkpoint import values
from forkpoint.langchain.internals import GraphTask, Write, answers_taken, interrupt_id
from forkpoint.langchain.scripts import batched
from forkpoint.langchain.scripts.exposed import NOTHING, Exposed, Observed, observed
from forkpoint.langchain.scripts.overlay import Overlay
from forkpoint.tools import signatures
from forkpoint.tools.functions import describe_invalid
from forkpoint.tools.tool import AbortRun, Attempt, CallFailed, CallPaused, Tool

Handler = Callable[[ToolCallRequest], Any]
"""The middleware after ours, and then the tool. Async, unless the task is sync."""

_SCALARS = (str, int, float, type(None))


class Waiting(NamedTuple):
    """What is kept about a call that has paused itself."""

    namespace: str
    interrupts: list[Interrupt]
    answered: list[Any]
    """The answers to its own earlier interrupts, which it gets again when it runs again."""


class Reply(NamedTuple):
    text: str
    value: Any
    """The tool's own, or the text if there is none to be trusted."""


class _Request(ToolCallRequest):
    """Later middleware may put another tool in the request. That needs the call's own config too."""

    def override(self, **changes: Any) -> ToolCallRequest:
        if isinstance(tool := changes.get("tool"), BaseTool) and tool is not self.tool:
            changes["tool"] = Exposed(tool).twin
        return super().override(**changes)


class InnerCalls:
    def __init__(
        self,
        ours: AgentMiddleware[Any, Any, Any],
        task: GraphTask,
        request: ToolCallRequest,
        handler: Handler,
        config: RunnableConfig,
    ) -> None:
        """`request` and `handler` are those of the script's own tool call, and `config` is that tool's."""
        self.task, self.request, self._config = task, request, config
        self.overlay = Overlay(task, request.state)
        self.keep: Callable[[int, str], None] | None = None
        """Takes a call's id and its packed writes, to store them with its result."""
        self.refused: Exception | None = None
        """Why an answer did not fit its question. The call is still waiting."""
        self._serde = task.checkpointer.saver.serde if task.checkpointer else JsonPlusSerializer()
        guards = [each for each in task.middleware if isinstance(each, HumanInTheLoopMiddleware)]
        self._batched = {
            name: rule["allowed_decisions"]
            for guard in guards
            if guard.interrupt_mode == "batched"
            for name, rule in guard.interrupt_on.items()
        }
        for guard in reversed(task.unseeing_guards(ours)):
            wrap = guard.wrap_tool_call if task.sync else guard.awrap_tool_call
            handler = functools.partial(wrap, handler=handler)
        self._handler = handler

    def tool(self, exposed: Exposed, *, as_text: bool) -> Tool:
        """The driver's tool for one of the agent's."""

        async def invoke(args: dict[str, Any], attempt: Attempt) -> Any:
            reply = await self.call(exposed, args, attempt)
            return reply.text if as_text else reply.value

        return dataclasses.replace(
            describe(exposed, as_text=as_text),
            invoke=invoke,
            once=self.task.is_once(exposed.tool),
        )

    def call_id(self, attempt: Attempt) -> str:
        return f"{self.request.tool_call['id']}-{attempt.id}"

    async def call(
        self, exposed: Exposed, args: dict[str, Any], attempt: Attempt, extra: dict[str, Any] | None = None
    ) -> Reply:
        """Raises what `Tool.invoke` may. `extra` is added to `configurable` in the tool's runtime alone."""
        before = self.waiting(attempt.detail) if attempt.detail else None
        namespace = before.namespace if before else self.task.call_namespace(attempt.key)
        answers = self.unpack(values.decode(attempt.answer)) if attempt.answer else {}
        answered = list(before.answered) if before else []
        writes: list[Write] = []
        admit = None
        for question in before.interrupts if before else ():
            if question.id in answers and question.id == interrupt_id(namespace, len(answered)):
                answered.append(batched.decision(question, answers.pop(question.id)))
                if batched.is_approval(question):
                    admit = functools.partial(_require_heeded, exposed.tool.name, answered, writes)

        id, state = self.call_id(attempt), self.overlay.state
        config = self._config.copy()
        config["metadata"] = {**config.get("metadata", {}), "lc_tool_call_id": id}
        config["configurable"] = settings = self.task.call_settings(
            namespace=namespace,
            channels=self.overlay.channels,
            writes=writes,
            answered=answered,
            answers=answers,
            resuming=not attempt.is_first,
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
        try:
            if self.task.sync:
                output = await attempt.world.call_blocking(self._handler, request)
            else:
                output = await self._handler(request)
        except GraphInterrupt as pause:
            asked, own = list(pause.args[0]), interrupt_id(namespace, len(answered))
            if allowed := self._batched.get(exposed.tool.name):
                asked = [batched.question(each, allowed) if each.id == own else each for each in asked]
            raise CallPaused(self._pack_waiting(Waiting(namespace, asked, answered))) from None
        except ParentCommand:
            raise CallFailed(f"{exposed.tool.name} hands over to another agent. Call it directly.") from None
        except GraphBubbleUp as signal:
            raise AbortRun(signal) from None
        except Exception as error:
            if before and is_invalid_resume(error):
                self.refused = error
                raise CallPaused(self._pack_waiting(before)) from None
            self._record(attempt, writes)
            raise
        message, updates = _unwrap(output, id, state)
        self._record(attempt, writes + updates)
        return _reply(exposed, message, seen, answered)

    def waiting(self, detail: str) -> Waiting:
        namespace, interrupts, answered = self.unpack(values.decode(detail))
        return Waiting(
            namespace,
            [Interrupt(value, id, response_schema=schema) for id, value, schema in interrupts],
            answered,
        )

    def restore(self, effects: Sequence[str]) -> None:
        """Takes what `keep` was given before a pause or a crash."""
        for effect in effects:
            self.overlay.apply([(key, value) for key, value in self.unpack(effect)])

    def pack(self, value: object) -> str:
        """Whatever a checkpoint could hold, as text."""
        kind, data = self._serde.dumps_typed(value)
        return f"{kind}:{base64.b64encode(data).decode()}"

    def unpack(self, text: str) -> Any:
        kind, _, data = text.rpartition(":")
        return self._serde.loads_typed((kind, base64.b64decode(data)))

    def _pack_waiting(self, waiting: Waiting) -> str:
        interrupts = [[each.id, each.value, each.response_schema] for each in waiting.interrupts]
        return self.pack([waiting.namespace, interrupts, waiting.answered])

    def _record(self, attempt: Attempt, writes: list[Write]) -> None:
        if writes := self.overlay.relevant(writes):
            effect = self.pack(writes) if self.keep else ""
            self.overlay.apply(writes)
            if self.keep:
                self.keep(attempt.id, effect)


def describe(exposed: Exposed, *, as_text: bool) -> Tool:
    """A tool that can be listed but not called."""
    return Tool(
        name=exposed.tool.name,
        invoke=uncallable,
        validate=lambda args: exposed.validate(args),
        description=exposed.tool.description,
        schemas=lambda: (exposed.arguments, {"type": "string"} if as_text else exposed.returns),
    )


def uncallable(args: Any, attempt: Attempt) -> Awaitable[Any]:
    raise CallFailed(f"{attempt.tool} can be called only from a running script.")


def _require_heeded(tool: str, answered: list[Any], writes: list[Write]) -> None:
    """A guard's `when` is asked again after the pause, and other calls may have changed the state.

    If it no longer holds, LangChain skips the reviewer's answer and runs the tool.
    """
    approved = isinstance(answered[-1], dict) and answered[-1].get("type") == "approve"
    if not approved and answers_taken(writes) < len(answered):
        raise CallFailed(f"The user did not approve this call to {tool} as it stands.", "RejectedError")


def _unwrap(output: Any, id: str, state: dict[str, Any]) -> tuple[ToolMessage | None, list[Write]]:
    message, writes = None, []
    for part in output if isinstance(output, list) else [output]:
        if isinstance(part, ToolMessage):
            message = part
        elif isinstance(part, Command):
            if part.graph == Command.PARENT:
                raise CallFailed("This tool hands over to another agent, which a script cannot do.")
            for key, value in part._update_as_tuples():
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


def _reply(exposed: Exposed, message: ToolMessage | None, seen: Observed, answered: list[Any]) -> Reply:
    if message is None:
        return Reply("", None)
    text = message.content if isinstance(message.content, str) else str(message.text)
    decisions = [answer.get("type") for answer in answered if isinstance(answer, dict)]
    if message.status == "error":
        if seen.invalid:
            signature = signatures.signature(exposed.tool.name, exposed.arguments, None)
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
